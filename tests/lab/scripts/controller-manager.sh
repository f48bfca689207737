#!/bin/bash
# Start kube-controller-manager, with what Deployments, DaemonSets and disruption budgets need.
# up.sh leaves it out: most tests rely on nothing but themselves making or removing pods.
set -euo pipefail
. "$(dirname "$0")/env.sh"
running kube-controller-manager && exit 0
controllers=deployment,replicaset,daemonset,disruption,garbagecollector,nodelifecycle
controllers+=,bootstrapsigner,csrapproving,csrsigning # for kubeadm join
# An emulated guest on a busy host can be slow to renew its lease.
setsid kube-controller-manager --kubeconfig "$LAB_DIR/pki/controllers.kubeconfig" \
    --leader-elect=false --secure-port 0 \
    --controllers "$controllers" --node-monitor-grace-period 3m \
    --cluster-signing-cert-file "$LAB_DIR/pki/ca.crt" --cluster-signing-key-file "$LAB_DIR/pki/ca.key" \
    > "$LAB_DIR/log/kube-controller-manager.log" 2>&1 < /dev/null &
echo $! > "$LAB_DIR/run/kube-controller-manager.pid"
