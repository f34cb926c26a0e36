#!/bin/bash
# Writes the guest's initrd to standard output. The same files always give the same bytes.
#
#   initrd.sh AGENT MODULE-FOLDER [RUNNER...]
#
# The format is "newc" (Documentation/driver-api/early-userspace/buffer-format.rst in the kernel).
# cpio(1) cannot write it for us, since it would need root to make /dev/console.
set -euo pipefail
export LC_ALL=C

readonly S_IFCHR=0020000 S_IFDIR=0040000 S_IFREG=0100000 HEADER_SIZE=110
inode=0

pad_after() {
    head --bytes=$((-$1 & 3)) /dev/zero
}

# header NAME MODE SIZE [MAJOR MINOR]
header() {
    local name_size=$((${#1} + 1))
    inode=$((inode + 1))
    printf '070701'
    printf '%08x' "$inode" "$2" 0 0 1 0 "$3" 0 0 "${4:-0}" "${5:-0}" "$name_size" 0
    printf '%s\0' "$1"
    pad_after $((HEADER_SIZE + name_size))
}

# add_file NAME PERMISSIONS SOURCE
add_file() {
    local size
    size=$(stat --dereference --format=%s "$3")
    header "$1" $((S_IFREG | $2)) "$size"
    cat "$3"
    pad_after "$size"
}

agent=$1 modules=$2
shift 2

for folder in dev modules runners; do
    header "$folder" $((S_IFDIR | 0755)) 0
done
header dev/console $((S_IFCHR | 0600)) 0 5 1
add_file init 0755 "$agent"
for module in "$modules"/*; do
    add_file "modules/${module##*/}" 0644 "$module"
done
for runner in "$@"; do
    add_file "runners/${runner##*/}" 0644 "$runner"
done
header 'TRAILER!!!' 0 0
