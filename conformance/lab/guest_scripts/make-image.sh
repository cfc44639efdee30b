#!/bin/bash
# Runs inside the new root. Leaves a kernel, an initramfs and a disk image in /build/out.
set -euo pipefail
shopt -s nullglob
trap wait EXIT

BOOT_MODULES=(virtio_pci virtio_blk ext4 9pnet_virtio 9p)
LATER_MODULES=(rdma_rxe siw rdma_ucm ib_uverbs dummy virtio_net sch_netem)

# QEMU can boot the bare kernel. The offsets are those of EFI zboot and of the x86 boot protocol.
decompress_kernel() {
    python3 - "$1" >/build/payload <<'PYTHON'
import struct, sys
image = open(sys.argv[1], "rb").read()
if image[4:8] == b"zimg":
    start, length = struct.unpack_from("<II", image, 8)
    image = image[start : start + length]
elif image[0x202:0x206] == b"HdrS":
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    image = image[start : start + length - 4]
sys.stdout.buffer.write(image)
PYTHON
    # zstd knows gzip too, and passes on what is not compressed.
    xz -dc </build/payload 2>/dev/null || zstd -dcf </build/payload
}

install_kernel() {
    cd /build/kernel
    local unpacked
    unpacked=$(find . -maxdepth 4 -path '*/lib/modules/*' -print -quit)
    version=$(basename "$unpacked")
    modules=/lib/modules/$version
    decompress_kernel "$(find . -type f -name 'vmlinuz*' -print -quit)" >/build/out/vmlinux
    find . -maxdepth 2 -type f -name 'config-*' -exec cp {} /boot \;
    cp "/boot/config-$version" /build/out/config
    echo "$version" >/build/out/release
    (
        cd "$unpacked/kernel"
        rm -rf sound drivers/infiniband/{hw,ulp}
        find drivers -type f ! -path 'drivers/infiniband/*' ! -path 'drivers/virtio/*' \
            ! -name 'virtio_blk.*' ! -name 'virtio_net.*' ! -name 'net_failover.*' \
            ! -name 'dummy.*' ! -name 'veth.*' ! -name 'tun.*' -delete
    )
    cp -al --remove-destination usr /
    # /lib is a link to /usr/lib in some releases only.
    if [[ -d lib ]]; then cp -al --remove-destination lib/. /lib/; fi
    cd /
}

# No Debian kernel ships siw. A release whose source does not build still has rxe.
build_siw() {
    echo "lab: compiling siw"
    if make -C "$modules/build" -j"$(nproc)" M=/usr/src/sw/siw \
        CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules; then
        install -D -m 644 /usr/src/sw/siw/siw.ko "$modules/extra/siw.ko"
        strip --strip-debug "$modules/extra/siw.ko"
        echo rxe siw >/build/out/kinds
    else
        echo "lab: siw does not build for this kernel; the guest has rxe only"
        echo rxe >/build/out/kinds
    fi
}

# The files of these modules and of all they need, in loading order.
module_files() {
    for name; do
        modprobe --set-version "$version" --show-depends "$name" 2>/dev/null || true
    done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}

# Decompressing is slow under emulation.
decompress_modules() {
    depmod "$version"
    module_files "${BOOT_MODULES[@]}" "${LATER_MODULES[@]}" crc32 crc32c |
        sed -n '/\.xz$/p' | xargs -r xz -df
    depmod "$version"
}

make_initramfs() {
    mkdir -p /build/initramfs/{bin,dev,modules,root}
    cd /build/initramfs
    cp /bin/busybox bin/
    install -m 755 /build/init.sh init
    for file in $(module_files "${BOOT_MODULES[@]}"); do
        cp "$file" modules/
        basename "$file" >>modules/order
    done
    find . | busybox cpio -o -H newc >/build/out/initramfs
    cd /
}

install_python_packages() {
    echo "lab: compiling Python bytecode"
    site=$(python3 -c 'import sys; print("/usr/local/lib/python%d.%d" % sys.version_info[:2])')
    mkdir -p "$site/dist-packages"
    cp -r /build/site/. "$site/dist-packages"
    chmod -R a+rX "$site"
    python3 -m compileall -q "$site" /usr/lib/python3/dist-packages
    # Debian ships rdma-core's own tests compressed.
    if [[ -d /usr/share/doc/rdma-core/tests ]]; then
        gunzip -r /usr/share/doc/rdma-core/tests
        python3 -m compileall -q /usr/share/doc/rdma-core/tests
    fi
    # pytest keeps bytecode of its own for plugins.
    mkdir /build/warm
    echo 'def test_import(): import pyverbs.device' >/build/warm/test_warm.py
    (cd /build/warm && python3 -m pytest -q -n 1 --html report.html)
}

make_disk() {
    echo "lab: writing the disk image"
    rm -rf /etc/ssh/ssh_host_* /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
    : >/etc/resolv.conf
    mkdir -p /build/disk/{dev,lab,proc,run,share,sys,tmp,mnt}
    chmod 1777 /build/disk/tmp
    for entry in /*; do
        [[ $entry == /build || -e /build/disk$entry ]] || cp -al "$entry" /build/disk/
    done
    mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d /build/disk /build/out/root.img 4G
}

install_python_packages &
install_kernel
build_siw
decompress_modules
make_initramfs
wait $!
make_disk
