#!/bin/bash
# Builds a root with systemd, as root.tar in the current folder.
#
#   systemd_root.sh RELEASE PACKAGE,...
#
# It loads the modules in /test, and runs commands from its second serial port: each ends with a
# NUL, and is answered by its output, a NUL, its status and a NUL. One NUL comes first.
set -euo pipefail

cat >console <<'SCRIPT'
#!/bin/bash
while read -r module; do insmod "/test/$module"; done </test/order
udevadm settle
exec <>/dev/ttyS1 >&0
stty raw -echo
printf '\0'
while IFS= read -r -d '' command; do
    output=$(eval "$command" 2>&1 </dev/null)
    printf '%s\0%d\0' "$output" $?
done
SCRIPT

cat >console.service <<'UNIT'
[Service]
ExecStart=/bin/bash /console
[Install]
WantedBy=multi-user.target
UNIT

# shellcheck disable=SC2016  # mmdebstrap gives each hook the new root as $1
hooks=(
    'upload console /console'
    'upload console.service /etc/systemd/system/console.service'
    'chroot "$1" systemctl enable console.service'
    'chroot "$1" systemctl mask getty.target timers.target e2scrub_reap.service ldconfig.service'
)

env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/var/tmp ${http_proxy:+"http_proxy=$http_proxy"} \
    mmdebstrap --variant=essential --include="systemd,systemd-sysv,udev,kmod,passwd,$2" \
    --dpkgopt=force-unsafe-io "${hooks[@]/#/--customize-hook=}" "$1" - >root.tar
rm console console.service
