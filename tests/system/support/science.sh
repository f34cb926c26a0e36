#!/bin/bash
# Packs Debian's NumPy, pandas and matplotlib, with the libraries that the default image lacks, as
# science.tar in the current folder. Unpack it at the root of a sandbox. For guest/cached.sh.
set -euo pipefail

packages=(
    python3-{numpy,pandas,pandas-lib,matplotlib,pil,contourpy,cycler,kiwisolver,fonttools}
    python3-{dateutil,tz,six,pyparsing,packaging} tzdata python-matplotlib-data fonts-dejavu-core
    libblas3 liblapack3 libgfortran5 libfreetype6 libpng16-16 libqhull-r8.0 libjpeg62-turbo
    libopenjp2-7 libimagequant0 libtiff6 libxcb1 libxau6 libxdmcp6 libbsd0 libwebp7 liblerc4
    libjbig0 libdeflate0
)

"$(dirname "$0")/../../../guest/download.sh" "${packages[*]}" root
# update-alternatives would have done this.
mv root/usr/lib/x86_64-linux-gnu/{blas,lapack}/* root/usr/lib/x86_64-linux-gnu/
find root -type d \( -name tests -o -name doc \) -prune -exec rm -r {} +
# An emulated guest would take minutes to compile them.
if command -v python3.11 >/dev/null; then
    python3.11 -m compileall -q -s root -p / --invalidation-mode unchecked-hash root/usr/lib/python3
fi
tar --create --file=science.tar --owner=0 --group=0 --numeric-owner --directory=root etc usr
rm -r root
