#!/bin/bash
# join.sh [N]: give guest N its credential and its tunnel to the apiserver; wait for Ready.
set -euo pipefail
. "$(dirname "$0")/env.sh"
n=${1:-1}
if ! running "tunnel$n"; then
    setsid ssh -F none -N -i "$LAB_DIR/pki/ssh_key" -p $((SSH_PORT_BASE + n)) \
        -o IdentitiesOnly=yes -o BatchMode=yes -o ExitOnForwardFailure=yes \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
        -R "127.0.0.1:$API_PORT:127.0.0.1:$API_PORT" root@127.0.0.1 \
        > "$LAB_DIR/log/tunnel$n.log" 2>&1 < /dev/null &
    echo $! > "$LAB_DIR/run/tunnel$n.pid"
fi
if [ "$KUBELET_VERSION" != "$K8S_VERSION" ]; then
    "$HERE/kubeadm-join.sh" "$n"
else
    node_ssh "$n" 'mkdir -p /etc/kubernetes/pki; cat > /etc/kubernetes/pki/ca.crt' < "$LAB_DIR/pki/ca.crt"
    # As with kubeadm, kubelet's main file does not exist before the node joins.
    node_ssh "$n" 'mkdir -p /var/lib/kubelet; cd /var/lib/kubelet
        [ -f config.yaml ] || { cat > config.yaml; echo KUBELET_KUBEADM_ARGS=\"--v=0\" > kubeadm-flags.env; }' \
        < "$HERE/kubelet-config.yaml"
    node_ssh "$n" 'umask 077; cat > /etc/kubernetes/kubelet.conf' < "$LAB_DIR/pki/node$n.kubeconfig"
fi
node_ssh "$n" 'set -e
    # A guest booted with cgroup v1 gets the cgroupfs driver.
    if [ "$(stat -fc %T /sys/fs/cgroup)" = tmpfs ] && [ ! -f /root/imported ]; then
        sed -i "s/SystemdCgroup = true/SystemdCgroup = false/" /etc/containerd/config.toml
        sed -i "s/cgroupDriver: systemd/cgroupDriver: cgroupfs/" /var/lib/kubelet/config.yaml
        systemctl restart containerd
    fi
    systemctl start containerd
    [ -f /root/imported ] || { ctr -n k8s.io images import /root/images.tar && touch /root/imported; }
    systemctl start kubelet'
# Nothing marks a stopped node NotReady here, so wait for a status from this boot.
boot_id=$(node_ssh "$n" cat /proc/sys/kernel/random/boot_id)
wait_for 300 kubectl wait --for="jsonpath={.status.nodeInfo.bootID}=$boot_id" --timeout=5s "node/node$n"
wait_for 300 kubectl wait --for=condition=Ready --timeout=5s "node/node$n"
