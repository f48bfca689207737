#!/bin/bash
# boot.sh [N]: boot guest N (default 1) and wait for ssh.
#   KERNEL=6.12  Debian 12's newer kernel
#   GRUB=1       boot guest 1 through GRUB, which picks the newest kernel and the arguments in its grub.cfg
#   CORES=4      cores per socket (default 3; always 2 sockets, 2 threads, 2 NUMA nodes)
#   APPEND=...   extra kernel arguments
#   DISKS="a b"  serial numbers of the blank disks, from vdb on (default: data)
#   FAR_DEVICE=1 a virtio controller with no disks at 0000:81:00.0, on NUMA node 1
#   FRESH=1      throw the guest's disks away first
#   BOOT_SECONDS after which a guest that does not answer counts as hung (default 300)
#   LOADVM=tag   resume from a snapshot made with: monitor.sh N savevm tag
set -euo pipefail
. "$(dirname "$0")/env.sh"
n=${1:-1}
cores=${CORES:-3}
cd "$LAB_DIR"
running "node$n" && exit 0
if [ -n "${FRESH:-}" ]; then rm -f "node$n.qcow2" "node$n"-*.qcow2; fi
[ -f "node$n.qcow2" ] || qemu-img create -q -f qcow2 -F raw -b "$IMAGE/base.img" "node$n.qcow2"
disks=()
for disk in ${DISKS:-data}; do
    [ -f "node$n-$disk.qcow2" ] || qemu-img create -q -f qcow2 "node$n-$disk.qcow2" 2G
    disks+=(-drive "file=node$n-$disk.qcow2,if=none,id=$disk,cache=unsafe")
    disks+=(-device "virtio-blk-pci,drive=$disk,serial=$disk")
done

# These come last, so that no other device lands on the expander's bus.
far=()
if [ -n "${FAR_DEVICE:-}" ]; then
    far+=(-device "pxb-pcie,id=far,bus=pcie.0,bus_nr=128,numa_node=1")
    far+=(-device "pcie-root-port,id=far-port,bus=far,chassis=1")
    far+=(-device "virtio-scsi-pci,bus=far-port")
fi

kernel=${KERNEL:-$(cat "$IMAGE/oldest-kernel")}
start=(-kernel "$IMAGE/vmlinuz-$kernel" -initrd "$IMAGE/initrd-$kernel")
start+=(-append "root=/dev/vda rw quiet $KERNEL_ARGUMENTS systemd.hostname=node$n ${APPEND:-}")
if [ -n "${GRUB:-}" ]; then start=(-kernel "$IMAGE/grub.img"); fi

launch() {
    qemu-system-x86_64 -machine q35 -accel tcg,thread=multi -cpu Nehalem \
        -uuid "1ab00000-0000-4000-8000-00000000000$n" \
        -nodefaults -display none -m 3G -smp "$((cores * 4)),sockets=2,cores=$cores,threads=2" \
        -object memory-backend-ram,id=m0,size=1536M -numa node,nodeid=0,memdev=m0 \
        -object memory-backend-ram,id=m1,size=1536M -numa node,nodeid=1,memdev=m1 \
        -numa cpu,node-id=0,socket-id=0 -numa cpu,node-id=1,socket-id=1 \
        "${start[@]}" \
        -drive "file=node$n.qcow2,if=none,id=root,cache=unsafe" -device virtio-blk-pci,drive=root,bootindex=1 \
        "${disks[@]}" \
        -netdev "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:$((SSH_PORT_BASE + n))-10.0.2.15:22" \
        -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci \
        "${far[@]}" \
        -serial "file:log/node$n-console.log" -monitor "unix:run/node$n.monitor,server,nowait" \
        ${LOADVM:+-loadvm "$LOADVM"} -pidfile "$LAB_DIR/run/node$n.pid" -daemonize
}
answered_or_dead() { ! running "node$n" || node_ssh "$n" true; }

# The kernel patches its scheduler when the first CPU quota comes and when the last one goes. Under
# load, that is hard on an emulator (see install.sh).
# One quota that stays has it patched once, while the guest is idle.
keep_a_quota() {
    node_ssh "$n" 'set -e; cd /sys/fs/cgroup
        if [ -d cpu ]; then mkdir -p cpu/lab; echo 100000 > cpu/lab/cpu.cfs_quota_us
        else echo +cpu > cgroup.subtree_control; mkdir -p lab; echo 100000 > lab/cpu.max; fi'
}

# A busy host stalls an emulated kernel now and then. It may be the product too, so each is reported.
for attempt in 1 2 3; do
    launch
    what=died
    wait_for "${BOOT_SECONDS:-300}" answered_or_dead || what=hung
    if [ $what != hung ] && running "node$n"; then keep_a_quota; exit 0; fi
    stop "node$n"
    console=$LAB_DIR/log/node$n-console-$attempt.log
    mv "log/node$n-console.log" "$console"
    echo "node$n $what at boot, on attempt $attempt of 3. Its console is in $console" >&2
done
exit 1
