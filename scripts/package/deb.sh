#!/bin/bash
# Packs a build as FOLDER/hutch_VERSION_amd64.deb, and prints that path. It needs no root.
#
#   deb.sh BUILD VERSION FOLDER
#
# DEB_COMPRESSION is zstd (the default), xz, gzip or none.
set -euo pipefail
umask 022

here=$(dirname "$0")
build=$1 version=$2
output=$3/hutch_${version}_amd64.deb
mkdir -p "$3"
scratch=$(realpath "$(mktemp -d "$3/deb.XXXXXX")")
trap 'rm -rf "$scratch"' EXIT
root=$scratch/debian/hutch

# Where Debian's policy differs from a plain install.
arrange() {
    rm "$root/usr/share/hutch/files" "$root/usr/share/doc/hutch/LICENSE"
    mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
    install -D -m 644 "$here/hutch.conf" "$root/etc/hutch/hutch.conf"
    install -m 644 "$here/debian/copyright" "$root/usr/share/doc/hutch/"
    strip "$root"/usr/bin/* "$root"/usr/libexec/hutch/*
    gzip -9n "$root"/usr/share/man/*/*
}

# dpkg-shlibdeps wants to be in a source package, though it reads nothing from it.
libraries() {
    local program dynamic=()
    for program in "$root"/usr/bin/* "$root"/usr/libexec/hutch/*; do
        [[ $(readelf --dynamic "$program") != *NEEDED* ]] || dynamic+=("$program")
    done
    touch "$scratch/debian/control"
    (cd "$scratch" && dpkg-shlibdeps -O "${dynamic[@]}") | sed -n 's/^shlibs:Depends=//p'
}

describe() {
    local depends
    install -d "$root/DEBIAN"
    depends=$(libraries)
    install -m 755 "$here"/debian/{postinst,prerm,postrm} "$root/DEBIAN/"
    echo /etc/hutch/hutch.conf >"$root/DEBIAN/conffiles"
    (cd "$root" && find usr -type f -exec md5sum {} +) >"$root/DEBIAN/md5sums"
    sed "s/@VERSION@/$version/; s/@SIZE@/$(du -sk --apparent-size "$root" | cut -f1)/
        s/@LIBRARIES@/$depends/" "$here/debian/control" >"$root/DEBIAN/control"
}

DESTDIR=$root PREFIX=/usr "$here/install.sh" "$build" >/dev/null
arrange
describe
dpkg-deb --root-owner-group "-Z${DEB_COMPRESSION:-zstd}" --build "$root" "$scratch/hutch.deb" >/dev/null
mv "$scratch/hutch.deb" "$output"
echo "$output"
