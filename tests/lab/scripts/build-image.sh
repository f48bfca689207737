#!/bin/bash
# Build GUEST's root disk, kernels and initrds. Needs root and a Debian 12 host.
set -euo pipefail
. "$(dirname "$0")/env.sh"
"$HERE/build-root.sh"
[ -f "$LAB_DIR/pki/ssh_key" ] || ssh-keygen -q -t ed25519 -N '' -C lab -f "$LAB_DIR/pki/ssh_key"
rm -rf --one-file-system "$IMAGE"
mkdir -p "$IMAGE"
R=$IMAGE/root
cp -a "$LAB_DIR/rootfs-$RELEASE" "$R"

put() { mkdir -p "$(dirname "$R$1")"; cat > "$R$1"; }
install -m755 "$(kubernetes "$KUBELET_VERSION")/kubelet" "$R/usr/bin/"
if [ "$CONTAINERD_FROM" = sid ]; then
    # Sid's index expires within a week. A host behind a slower mirror has told its own apt so.
    check=true
    eval "$(apt-config shell check Acquire::Check-Valid-Until)"
    mmdebstrap --variant=extract --include=containerd \
        --aptopt="Acquire::Check-Valid-Until \"$check\"" sid "$IMAGE/sid"
    install -m755 "$IMAGE"/sid/usr/bin/{containerd*,ctr} "$R/usr/bin/"
    rm -rf --one-file-system "$IMAGE/sid"
fi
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
echo "BinaryName = \"$RUNTIME\"" >> "$R/etc/containerd/config.toml"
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
if [ "$KUBELET_VERSION" != "$K8S_VERSION" ]; then
    install -m755 "$(kubernetes "$KUBELET_VERSION")/kubeadm" "$R/usr/bin/"
    install -m755 -Dt "$R/root/upgrade" "$(kubernetes "$K8S_VERSION")"/kube{adm,let}
    echo net.ipv4.ip_forward=1 | put /etc/sysctl.d/lab.conf
    # As kubeadm's packages have it: kubelet starts and fails until the node joins.
    sed -i /^ConditionPathExists/d "$R/usr/lib/systemd/system/kubelet.service"
    sed -i 's|=--kubeconfig|=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig|' \
        "$R/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
fi
systemctl -q --root="$R" enable systemd-networkd kubelet containerd ssh
systemctl -q --root="$R" mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer \
    e2scrub_reap.service fstrim.timer systemd-networkd-wait-online.service fio.service \
    getty@tty1.service serial-getty@ttyS0.service
# Installed for the tests that turn them on.
systemctl -q --root="$R" disable irqbalance tuned
python3 "$HERE/make-oci.py" "$R/bin/busybox" "$R/root/images.tar"

kernels=$(ls -v "$R/boot" | sed -n 's/^vmlinuz-\([0-9]*\.[0-9]*\).*/\1/p')
for kernel in $kernels; do
    cp "$R/boot/vmlinuz-$kernel".* "$IMAGE/vmlinuz-$kernel"
    cp "$R/boot/initrd.img-$kernel".* "$IMAGE/initrd-$kernel"
done
sed -n 1p <<< "$kernels" > "$IMAGE/oldest-kernel"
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
newest=$(basename "$R/boot/vmlinuz-$kernel".*)
put /boot/grub/grub.cfg <<E
set timeout=0
menuentry Debian {
    linux /boot/$newest root=/dev/vda ro $KERNEL_ARGUMENTS systemd.hostname=node1 quiet
    initrd /boot/initrd.img-${newest#vmlinuz-}
}
E
cp -r "$R/usr/lib/grub/i386-pc" "$R/boot/grub/"
chroot "$R" grub-mkimage -O i386-pc -p '(hd0)/boot/grub' biosdisk ext2 > "$IMAGE/grub.img"

mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$R" "$IMAGE/base.img" 6G
rm -rf --one-file-system "$R"
image_recipe > "$IMAGE/recipe"
