# The guests that GUEST picks from. Sourced by env.sh.
# shellcheck shell=bash
# `containerd` names the Debian release that it comes from: Debian 11's own is too old for kubelet.
# Where kubelet is older than the control plane, the guest joins with kubeadm and can be upgraded.
GUESTS="
name                  release   containerd  runtime  kubelet  control-plane
debian12              bookworm  bookworm    runc     1.34.3   1.34.3
debian13              trixie    trixie      runc     1.32.3   1.32.3
debian13-containerd2  trixie    sid         runc     1.34.3   1.34.3
debian13-crun         trixie    trixie      crun     1.34.3   1.34.3
debian11              bullseye  bookworm    runc     1.30.3   1.30.3
kubeadm               bookworm  bookworm    runc     1.33.4   1.34.3
"
GUEST=${GUEST:-debian12}
if ! read -r _ RELEASE CONTAINERD_FROM RUNTIME KUBELET_VERSION K8S_VERSION \
    < <(awk -v name="$GUEST" 'NR > 2 && $1 == name' <<< "$GUESTS"); then
    echo "There is no guest $GUEST. Set GUEST to one of these:$GUESTS" >&2
    exit 2
fi
