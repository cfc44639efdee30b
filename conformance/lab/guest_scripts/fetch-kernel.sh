#!/bin/sh
# Usage: fetch-kernel.sh ROOT SUITE ARCH. Runs on the host, as a hook of mmdebstrap.
# The kernel's packages are only unpacked: their scripts want a boot loader and an initramfs.
set -eu
root=$1 suite=$2 arch=$3
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
mkdir -p "$root/build/kernel" "$root/build/out/rdma-source"
cd "$root/build"

echo "lab: fetching the kernel and its source"
apt-get install --simulate --target-release "$suite" \
    "linux-image-$arch" "linux-headers-$arch" linux-source >plan
sed -n 's/^Inst \(linux-[a-z-]*-[0-9][^ ]*\) (\([^ ]*\) .*/\1=\2/p' plan |
    xargs apt-get download -o APT::Sandbox::User=root

echo "lab: unpacking the kernel and its source"
# The source is kept, because a mirror drops it when the next kernel comes.
unpack_drivers() {
    dpkg-deb --fsys-tarfile linux-source-*.deb |
        tar -xO --wildcards './usr/src/linux-source-*.tar.xz' >out/linux-source.tar.xz
    xz -dc -T0 out/linux-source.tar.xz |
        tar -x -C out/rdma-source --no-same-owner --strip-components=1 \
            --wildcards --no-wildcards-match-slash '*/drivers/infiniband/sw' \
            '*/drivers/infiniband/core' '*/include/rdma' '*/include/uapi/rdma'
    cp -r out/rdma-source/drivers/infiniband/sw "$root/usr/src"
}
unpack_drivers &
for package in linux-*.deb; do
    case $package in
    linux-source-*) ;;
    *) dpkg-deb -x "$package" kernel ;;
    esac
done
wait $!
rm linux-*.deb
