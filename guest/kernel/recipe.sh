#!/bin/bash
# Unpacks Debian's cloud kernel into the current folder:
#
#   release         what `uname -r` prints
#   vmlinux         the ELF kernel
#   modules/        the modules for sandboxes, and `order`, which lists them in load order;
#                   and those for containers' networks, with `on-demand`, which maps aliases to them
#   host-modules/   the same for the emulated host
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

package=linux-image-6.12-cloud-amd64
guest_modules=(
    virtio_mmio virtio_blk nd_pmem virtio_pmem virtio_balloon virtio-rng
    vmw_vsock_virtio_transport overlay dummy
)
on_demand_modules=(
    bridge veth xfrm_user nf_conntrack_netlink
    nf_tables nft_chain_nat nft_compat nft_ct nft_fib_inet nft_masq nft_nat nft_reject_inet
    ipt_REJECT xt_MASQUERADE xt_addrtype xt_comment xt_conntrack xt_mark xt_multiport xt_nat xt_tcpudp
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

# files_for MODULE...: in load order. Built-in modules need no file, and are left out.
files_for() {
    modprobe --config /dev/null --dirname package --set-version "$release" --show-depends --all "$@" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}

# collect_modules FOLDER MODULE...
collect_modules() {
    local folder=$1 path name
    shift
    mkdir "$folder"
    for path in $(files_for "$@"); do
        name=$(basename "$path" .xz)
        xz --decompress --stdout "$path" >"$folder/$name"
        echo "$name" >>"$folder/order"
    done
}

# collect_on_demand FOLDER MODULE...: they wait in every guest's RAM, so they stay compressed.
collect_on_demand() {
    local folder=$1 path name files
    shift
    for path in $(files_for "$@"); do
        cp "$path" "$folder"
        name=$(basename "$path" .ko.xz)
        files=$(files_for "$name" | xargs basename --multiple | paste --serial --delimiters=' ')
        { echo "$name" && modinfo --field alias "$path"; } | sed "s/\$/ $files/" >>"$folder/on-demand"
    done
}

"$(dirname "$0")/../download.sh" "$package" package
release=$(ls package/lib/modules)
echo "$release" >release

echo "I: unpacking Linux $release"
extract_vmlinux "package/boot/vmlinuz-$release"
depmod --basedir package "$release"
collect_modules modules "${guest_modules[@]}"
collect_on_demand modules "${on_demand_modules[@]}"
collect_modules host-modules "${host_modules[@]}"
rm -r package
