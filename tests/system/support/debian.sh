#!/bin/bash
# Makes a Debian root with these packages, as root.tar in the current folder. For guest/cached.sh.
# It does natively what a Dockerfile's apt-get would take an emulated guest an hour to do.
#
#   debian.sh PACKAGE...
set -euo pipefail

# All of it has to be sent to the emulated host and hashed there.
unused=(
    '/usr/share/doc/*' '/usr/share/man/*' '/usr/share/locale/*' '/usr/share/icons/*/*x*/*'
    '/usr/lib/*/dri/*' '/usr/lib/*/libLLVM*' '/usr/lib/*/libz3.*'
    /usr/bin/ctr /usr/bin/containerd-shim /usr/bin/containerd-shim-runc-v1
)
become_root=()
[ "$EUID" -eq 0 ] || mmdebstrap --unshare-helper true || become_root=(sudo)

"${become_root[@]}" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/var/tmp \
    ${http_proxy:+"http_proxy=$http_proxy"} \
    mmdebstrap --variant=essential --architectures=amd64 --include="$*" --dpkgopt=force-unsafe-io \
    --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
    "${unused[@]/#/--dpkgopt=path-exclude=}" bookworm - >root.tar
