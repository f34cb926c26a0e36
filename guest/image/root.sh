#!/bin/bash
# Builds the default image's root filesystem, as root.tar in the current folder.
set -euo pipefail

packages=(
    bash ca-certificates curl git less mount nano ncurses-base ncurses-term netbase patch procps tzdata
    gcc g++ libc6-dev make
    python3 python-is-python3 python3-dev python3-pip python3-pytest python3-venv
    nodejs npm
    buildah crun
)

# dpkg never writes these. Licences stay, since the image gets passed around.
unpacking=(
    force-unsafe-io
    'path-exclude=/usr/share/doc/*' 'path-include=/usr/share/doc/*/copyright'
    'path-exclude=/usr/share/info/*' 'path-exclude=/usr/share/lintian/*'
    'path-exclude=/usr/share/locale/*' 'path-exclude=/usr/share/man/*'
    'path-exclude=/usr/bin/*lto-dump*' 'path-exclude=/usr/lib/*libpython*.a'
)

# shellcheck disable=SC2016  # mmdebstrap gives each hook the new root as $1
finishing=(
    'mkdir "$1/workspace"'
    # A sandbox is disposable, so pip may install beside Debian's own packages.
    'printf "[global]\nbreak-system-packages = true\nroot-user-action = ignore\n" >"$1/etc/pip.conf"'
    # Each program that starts then opens one file for its locale, and not two dozen.
    'chroot "$1" localedef --add-to-archive /usr/lib/locale/C.utf8'
    # mmdebstrap copies these from the building machine.
    'rm -f "$1/etc/resolv.conf" "$1/etc/hostname"'
    'rm -f "$1"/var/cache/debconf/*-old "$1"/var/lib/dpkg/*-old'
)

# Packages' scripts need to be root, if only in a user namespace. fakechroot will not do, since it
# needs the host's C library to match the image's.
become_root=() mode=root
if [ "$EUID" -ne 0 ] && mmdebstrap --unshare-helper true; then
    mode=unshare
elif [ "$EUID" -ne 0 ]; then
    echo "I: using sudo, as user namespaces are blocked or /etc/subuid has no range for you"
    become_root=(sudo)
fi

# The environment is emptied so that this machine's CA and Python settings cannot shape the image.
# /var/tmp is on a disk, and open to the namespace's users.
"${become_root[@]}" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/var/tmp \
    ${http_proxy:+"http_proxy=$http_proxy"} \
    mmdebstrap --mode=$mode --variant=apt --architectures=amd64 --include="${packages[*]}" \
    "${unpacking[@]/#/--dpkgopt=}" "${finishing[@]/#/--customize-hook=}" bookworm - >root.tar
