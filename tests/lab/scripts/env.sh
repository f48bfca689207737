# Shared settings. Sourced by every script in this folder.
# shellcheck shell=bash
HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
LAB_DIR=${LAB_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/nodetune-lab}
. "$HERE/guests.sh"
IMAGE=$LAB_DIR/images/$GUEST
API_PORT=${API_PORT:-16443}
ETCD_PORT=${ETCD_PORT:-12379}
SSH_PORT_BASE=${SSH_PORT_BASE:-12220} # guest N listens on base + N
KERNEL_ARGUMENTS="console=ttyS0 net.ifnames=0 mitigations=off"
export PATH="$LAB_DIR/bin:$PATH"
export KUBECONFIG="$LAB_DIR/pki/admin.kubeconfig"
mkdir -p "$LAB_DIR"/{log,run,pki}

# image_recipe: changes whenever the image would be built differently.
image_recipe() { cat "$HERE"/{guests.sh,build-root.sh,build-image.sh,make-oci.py} | sha256sum; }

# kubernetes VERSION: fetch its programs if need be, and print their folder.
kubernetes() {
    [ -x "$LAB_DIR/k8s-$1/bin/kubelet" ] || micromamba create -y -q -p "$LAB_DIR/k8s-$1" \
        -c conda-forge kubernetes-{node,server,client}="$1" >&2
    echo "$LAB_DIR/k8s-$1/bin"
}

# node_ssh N COMMAND...: run a command as root in guest N.
node_ssh() {
    local n=$1
    shift
    ssh -F none -i "$LAB_DIR/pki/ssh_key" -p $((SSH_PORT_BASE + n)) \
        -o IdentitiesOnly=yes -o BatchMode=yes -o ConnectTimeout=10 -o LogLevel=ERROR \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
        -o ControlMaster=auto -o ControlPersist=600 -o ControlPath="$LAB_DIR/run/ssh$n" \
        root@127.0.0.1 "$@"
}

# running NAME: true if run/NAME.pid names a live process started for this lab.
running() {
    local pid
    pid=$(cat "$LAB_DIR/run/$1.pid" 2>/dev/null) || return 1
    grep -qaF "$LAB_DIR" "/proc/$pid/cmdline" 2>/dev/null
}

# stop NAME: end that process and wait for it.
stop() {
    if running "$1"; then
        kill "$(cat "$LAB_DIR/run/$1.pid")"
        for _ in $(seq 50); do running "$1" || break; sleep 0.2; done
        if running "$1"; then kill -9 "$(cat "$LAB_DIR/run/$1.pid")"; fi
    fi
    rm -f "$LAB_DIR/run/$1.pid"
}

# wait_for SECONDS COMMAND...: retry until the command succeeds.
wait_for() {
    local end=$((SECONDS + $1))
    shift
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > end)); then echo "timed out: $*" >&2; return 1; fi
        sleep 1
    done
}
