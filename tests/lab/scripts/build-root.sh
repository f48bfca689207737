#!/bin/bash
# Install GUEST's release of Debian into a folder, which the guests of that release share.
set -euo pipefail
. "$(dirname "$0")/env.sh"
R=$LAB_DIR/rootfs-$RELEASE
[ "$(cat "$R.done" 2>/dev/null)" != "$(sha256sum < "$0")" ] || exit 0

more=()
case $RELEASE in
bookworm) more=(--include=linux-image-6.12-amd64) ;;
bullseye) # Debian 12's containerd and runc, and the C library that they need
    more=(--include={containerd,runc,libc6,libc-bin}/bookworm --aptopt='APT::Default-Release "bullseye"')
    more+=(--setup-hook='sed -n "1s/bullseye/bookworm/p" "$1/etc/apt/sources.list" > "$1/etc/apt/sources.list.d/bookworm.list"')
    ;;
esac
rm -rf --one-file-system "$R" "$R.done"
# A short module list keeps the initrd small; unpacking it is slow under emulation.
mmdebstrap --variant=minbase \
    --include=systemd,systemd-sysv,udev,dbus,libpam-systemd,kmod,openssh-server,python3,sudo \
    --include=containerd,runc,crun,containernetworking-plugins,iptables,iproute2,procps,curl \
    --include=fio,lvm2,mdadm,cryptsetup-bin,fdisk,e2fsprogs,busybox-static,zstd \
    --include=grub-pc-bin,grub2-common,irqbalance,tuned,initramfs-tools,linux-image-amd64 "${more[@]}" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt=force-unsafe-io \
    --setup-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --setup-hook='echo MODULES=list > "$1/etc/initramfs-tools/conf.d/lab"' \
    --setup-hook='mkdir -p "$1/usr/share/initramfs-tools/modules.d"' \
    --setup-hook='printf "virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n" > "$1/usr/share/initramfs-tools/modules.d/lab"' \
    "$RELEASE" "$R"
sha256sum < "$0" > "$R.done"
