#!/bin/bash
# kubeadm-join.sh N: publish what `kubeadm init` would have, and run `kubeadm join` in guest N.
set -euo pipefail
. "$(dirname "$0")/env.sh"
"$HERE/controller-manager.sh"
if node_ssh "$1" test -f /etc/kubernetes/kubelet.conf; then exit 0; fi

create() { kubectl create "$@" --dry-run=client -oyaml | kubectl apply -f - >/dev/null; }
joining=--group=system:bootstrappers
create -n kube-public configmap cluster-info --from-literal=kubeconfig="apiVersion: v1
kind: Config
clusters: [{name: '', cluster: {server: 'https://127.0.0.1:$API_PORT',
  certificate-authority-data: $(base64 -w0 "$LAB_DIR/pki/ca.crt")}}]"
create -n kube-public role cluster-info --verb=get --resource=configmaps
create -n kube-public rolebinding cluster-info --role=cluster-info --user=system:anonymous
create -n kube-system configmap kubeadm-config --from-literal=ClusterConfiguration="
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$KUBELET_VERSION"
create -n kube-system configmap kubelet-config --from-file=kubelet="$HERE/kubelet-config.yaml"
create -n kube-system role kubeadm --verb=get --resource=configmaps
create -n kube-system rolebinding kubeadm --role=kubeadm $joining --group=system:nodes
create clusterrole get-nodes --verb=get --resource=nodes
for role in get-nodes system:node-bootstrapper system:certificates.k8s.io:certificatesigningrequests:nodeclient; do
    create clusterrolebinding "lab:$role" --clusterrole="$role" $joining
done

token=$(kubeadm token create --kubeconfig "$KUBECONFIG")
hash=$(openssl x509 -pubkey -noout -in "$LAB_DIR/pki/ca.crt" | openssl pkey -pubin -outform der | sha256sum)
node_ssh "$1" "kubeadm join 127.0.0.1:$API_PORT --token $token --discovery-token-ca-cert-hash sha256:${hash%% *}"
