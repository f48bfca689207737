#!/bin/bash
# Build the guest's root disk, kernels and initrds. Needs root and a Debian 12 host.
set -euo pipefail
. "$(dirname "$0")/env.sh"
R=$LAB_DIR/rootfs

[ -x "$LAB_DIR/k8s/bin/kubelet" ] || micromamba create -y -p "$LAB_DIR/k8s" -c conda-forge \
    kubernetes-{node,server,client}="$K8S_VERSION"
[ -f "$LAB_DIR/pki/ssh_key" ] || ssh-keygen -q -t ed25519 -N '' -C lab -f "$LAB_DIR/pki/ssh_key"

packages=$(grep -e '^ *--include=' "$0")
if [ "$(cat "$LAB_DIR/rootfs.done" 2>/dev/null)" != "$packages" ]; then
    rm -rf --one-file-system "$R"
    # A short module list keeps the initrd small; unpacking it is slow under emulation.
    mmdebstrap --variant=minbase \
        --include=systemd,systemd-sysv,udev,dbus,libpam-systemd,kmod,openssh-server,python3,sudo \
        --include=containerd,runc,crun,containernetworking-plugins,iptables,iproute2,procps,curl \
        --include=fio,lvm2,mdadm,cryptsetup-bin,fdisk,e2fsprogs,busybox-static,zstd \
        --include=grub-pc-bin,grub2-common,irqbalance,tuned \
        --include=linux-image-amd64,linux-image-6.12-amd64 \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt=force-unsafe-io \
        --setup-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
        --setup-hook='echo MODULES=list > "$1/etc/initramfs-tools/conf.d/lab"' \
        --setup-hook='mkdir -p "$1/usr/share/initramfs-tools/modules.d"' \
        --setup-hook='printf "virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n" > "$1/usr/share/initramfs-tools/modules.d/lab"' \
        bookworm "$R"
    echo "$packages" > "$LAB_DIR/rootfs.done"
fi

put() { mkdir -p "$(dirname "$R$1")"; cat > "$R$1"; }
install -m755 "$LAB_DIR/k8s/bin/kubelet" "$R/usr/bin/kubelet"
put /root/.ssh/authorized_keys < "$LAB_DIR/pki/ssh_key.pub"
# An ordinary account with sudo, and one without.
for user in ops guest; do
    grep -q "^$user:" "$R/etc/passwd" || useradd --prefix "$R" -m -p '*' -s /bin/sh "$user"
    put "/home/$user/.ssh/authorized_keys" < "$LAB_DIR/pki/ssh_key.pub"
done
echo 'ops ALL=(ALL) NOPASSWD: ALL' | put /etc/sudoers.d/ops
echo node | put /etc/hostname
echo '127.0.0.1 localhost node node1 node2' | put /etc/hosts
rm -f "$R/etc/resolv.conf"
put /etc/resolv.conf < /dev/null
echo '/dev/vda / ext4 defaults,noatime 0 0' | put /etc/fstab
# VERBOSE logs each command, so that tests can count them.
printf 'PasswordAuthentication no\nUseDNS no\nLogLevel VERBOSE\n' | put /etc/ssh/sshd_config.d/lab.conf
put /etc/systemd/network/10-lab.network <<'E'
[Match]
Name=eth0
[Network]
Address=10.0.2.15/24
Gateway=10.0.2.2
LinkLocalAddressing=no
IPv6AcceptRA=no
E
put /etc/cni/net.d/10-lab.conflist <<'E'
{"cniVersion": "0.4.0", "name": "lab", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}
E
put /etc/containerd/config.toml <<'E'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
E
mkdir -p "$R/etc/kubernetes/manifests"
# The unit layout of a kubeadm node: no --config-dir, and flags from two environment files.
put /usr/lib/systemd/system/kubelet.service <<'E'
[Unit]
Description=kubelet
After=containerd.service
Wants=containerd.service
ConditionPathExists=/etc/kubernetes/kubelet.conf
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
E
put /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf <<'E'
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
E
echo 'KUBELET_EXTRA_ARGS=' | put /etc/default/kubelet
systemctl -q --root="$R" enable systemd-networkd kubelet containerd ssh
systemctl -q --root="$R" mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer \
    e2scrub_reap.service fstrim.timer systemd-networkd-wait-online.service fio.service \
    getty@tty1.service serial-getty@ttyS0.service
# Installed for the tests that turn them on.
systemctl -q --root="$R" disable irqbalance tuned
python3 "$HERE/make-oci.py" "$R/bin/busybox" "$R/root/images.tar"

for kernel in 6.1 6.12; do
    cp "$R/boot/vmlinuz-$kernel".* "$LAB_DIR/vmlinuz-$kernel"
    cp "$R/boot/initrd.img-$kernel".* "$LAB_DIR/initrd-$kernel"
done
# For GRUB=1: a GRUB that QEMU starts in place of a kernel, and that reads the guest's own grub.cfg.
# The first menu gives the command line that update-grub would, which cannot run outside the guest.
put /etc/default/grub <<E
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_DISABLE_LINUX_UUID=true
GRUB_DISABLE_OS_PROBER=true
GRUB_DISABLE_RECOVERY=true
GRUB_CMDLINE_LINUX="$KERNEL_ARGUMENTS systemd.hostname=node1"
GRUB_CMDLINE_LINUX_DEFAULT="quiet"
E
newest=$(basename "$R"/boot/vmlinuz-6.12.*)
put /boot/grub/grub.cfg <<E
set timeout=0
menuentry Debian {
    linux /boot/$newest root=/dev/vda ro $KERNEL_ARGUMENTS systemd.hostname=node1 quiet
    initrd /boot/initrd.img-${newest#vmlinuz-}
}
E
cp -r "$R/usr/lib/grub/i386-pc" "$R/boot/grub/"
chroot "$R" grub-mkimage -O i386-pc -p '(hd0)/boot/grub' biosdisk ext2 > "$LAB_DIR/grub.img"

rm -f "$LAB_DIR/base.img" "$LAB_DIR"/node*.qcow2
mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$R" "$LAB_DIR/base.img" 6G
image_recipe > "$LAB_DIR/base.recipe"
