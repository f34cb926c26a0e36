#!/bin/bash
# Turns a root tar into SHA256.img, in the current folder.
#
#   import.sh HUTCH-IMPORT ROOT-TAR
set -euo pipefail

echo "I: writing the filesystem"
digest=$("$1" 3<"$2" 4<>image 5>&1 | sed -n 's/.*"digest": *"\([0-9a-f]\{64\}\)".*/\1/p')
chmod 444 image
sync image
mv image "${digest:?}.img"
