#!/bin/bash
# Unpacks Debian 12 packages into a folder, on any Debian-like host and without root.
#
#   download.sh "PACKAGE..." FOLDER
#
# A kernel's metapackage stands for the kernel that it depends on.
set -euo pipefail

# mmdebstrap installs nothing here. It lends its hook a private apt state, with Debian's default
# mirrors and keys.
# shellcheck disable=SC2016  # expanded by the hook's shell
hook='set -e
    export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
    apt-get --error-on=any update
    kernel=$(apt-cache depends $PACKAGES | sed -n "s/.*Depends: \(linux-image-.*\)/\1/p")
    apt-get download ${kernel:-$PACKAGES}'

echo "I: downloading $1"
mkdir -p "$2"
cd "$2"
PACKAGES=$1 mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=amd64 \
    --skip=check/chrootless,update --setup-hook="$hook" bookworm /dev/null
for package in ./*.deb; do
    dpkg-deb --extract "$package" .
done
rm ./*.deb
