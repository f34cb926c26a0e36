#!/bin/bash
# Unpacks Debian's cloud kernel into the current folder:
#
#   release         what `uname -r` prints
#   vmlinux         the ELF kernel
#   modules/        the modules for sandboxes, and `order`, which lists them in load order
#   host-modules/   the same for the emulated host
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

package=linux-image-6.12-cloud-amd64
guest_modules=(
    virtio_mmio virtio_blk nd_pmem virtio_pmem virtio_balloon virtio-rng
    vmw_vsock_virtio_transport overlay dummy
)
host_modules=(kvm-amd virtio_pci virtio_blk virtio_console virtio-rng virtio_balloon loop)

# number_at FILE OFFSET BYTES
number_at() {
    od --address-radix=n --format="u$3" --skip-bytes="$2" --read-bytes="$3" "$1" | tr -d ' '
}

# extract_vmlinux BZIMAGE
# The offsets are those of setup_sects, payload_offset and payload_length in the kernel's
# Documentation/arch/x86/boot.rst. The payload ends with its unpacked length, in four bytes.
extract_vmlinux() {
    local start=$((($(number_at "$1" 0x1f1 1) + 1) * 512 + $(number_at "$1" 0x248 4)))
    local length=$(($(number_at "$1" 0x24c 4) - 4))
    dd if="$1" iflag=skip_bytes,count_bytes skip="$start" count="$length" bs=1M status=none |
        zstd --decompress --quiet -o vmlinux.relocatable
    objcopy --strip-all vmlinux.relocatable vmlinux
    rm vmlinux.relocatable
    chmod 644 vmlinux
}

# collect_modules FOLDER MODULE...: built-in modules need no file, and are left out.
collect_modules() {
    local folder=$1 path name
    shift
    mkdir "$folder"
    modprobe --config /dev/null --dirname package --set-version "$release" --show-depends --all "$@" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r path; do
            name=$(basename "$path" .xz)
            xz --decompress --stdout "$path" >"$folder/$name"
            echo "$name" >>"$folder/order"
        done
}

"$(dirname "$0")/../download.sh" "$package" package
release=$(ls package/lib/modules)
echo "$release" >release

echo "I: unpacking Linux $release"
extract_vmlinux "package/boot/vmlinuz-$release"
depmod --basedir package "$release"
collect_modules modules "${guest_modules[@]}"
collect_modules host-modules "${host_modules[@]}"
rm -r package
