"""Pods with several containers, each of which logs what it finds at its first instruction."""

import json

DEDICATED = {"nodetune.io/class": "dedicated"}
LIMITED = {"limits": {"cpu": "200m"}}
NRI_SECTION = '[plugins."io.containerd.nri.v1.nri"]'

# With no process but the shell, since a start costs much under emulation.
_REPORT = """while read -r key value; do
  case $key in Cpus_allowed_list:) cpus=$value;; Mems_allowed_list:) mems=$value;; esac
done < /proc/self/status
read -r quota _ < /sys/fs/cgroup/cpu.max
read -r pod_quota _ < /host/kubepods.slice/kubepods-burstable.slice/$POD_SLICE/cpu.max
echo "cpus=$cpus mems=$mems quota=$quota pod_quota=$pod_quota" \\
  "dedicated=$NODETUNE_DEDICATED_CPUS shared=$NODETUNE_SHARED_CPUS"
exec sleep 999999"""
_POD_SLICE = "POD_SLICE=kubepods-burstable-pod${POD_UID//-/_}.slice\n"


def manifest(lab, name, annotations, containers):
    """`containers` has each one's resources. The pod is Burstable."""
    pod = lab.pod_manifest(name, {}, {"annotations": annotations})
    (plain,) = pod["spec"]["containers"]
    uid = {"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}
    pod["spec"]["automountServiceAccountToken"] = False
    pod["spec"]["volumes"] = [{"name": "cgroups", "hostPath": {"path": "/sys/fs/cgroup"}}]
    pod["spec"]["containers"] = [
        {
            **plain,
            "name": each,
            "command": ["sh", "-c", f"exec 2>/dev/null; {_POD_SLICE}{_REPORT}"],
            "env": [{"name": "LAB_POD", "value": f"{name}/{each}"}, uid],
            "resources": {"requests": {"cpu": "10m"}, **resources},
            "volumeMounts": [{"name": "cgroups", "mountPath": "/host", "readOnly": True}],
        }
        for each, resources in containers.items()
    ]
    return pod


def with_sidecar(lab, name="split", **annotations):
    marking = {**DEDICATED, "nodetune.io/containers": "app", **annotations}
    return manifest(lab, name, marking, {"app": LIMITED, "proxy": LIMITED})


def create_all(lab, pods):
    lab.create({"apiVersion": "v1", "kind": "List", "items": pods})
    return [pod["metadata"]["name"] for pod in pods]


def first_instructions(lab, *pods):
    """By POD/CONTAINER. A container's latest start comes last, and wins."""
    folders = " ".join(f"/var/log/pods/default_{pod}_*/*/*.log" for pod in pods)
    found = {}
    for line in lab.ssh(f"grep -H cpus= {folders}; true").splitlines():
        _, _, _, _, pod, container, _ = line.split("/")
        words = (word.split("=") for word in line.split() if "=" in word)
        found[f"{pod.split('_')[1]}/{container}"] = dict(words)
    return found


def throttled_periods(lab):
    """By POD/CONTAINER, over each one's whole life."""
    script = """for pid in $(pgrep -f '^sleep 999999'); do
        read -r line < /proc/$pid/cgroup
        grep -azh ^LAB_POD= /proc/$pid/environ | tr '\\0' ' '
        grep nr_throttled /sys/fs/cgroup${line#0::}/cpu.stat; done"""
    rows = [line.split() for line in lab.ssh(script).splitlines()]
    return {row[0].removeprefix("LAB_POD="): int(row[-1]) for row in rows}


def resize(lab, pod, container, resources):
    patch = {"spec": {"containers": [{"name": container, "resources": resources}]}}
    lab.kubectl("patch", "pod", pod, "--subresource=resize", "-p", json.dumps(patch))


def configure_nri(lab, setting):
    """With None, containerd's own defaults hold again."""
    text = f"{NRI_SECTION}\n{setting}\n" if setting else ""
    lab.ssh(
        """set -e; cd /etc/containerd
        [ -e /root/containerd.toml ] || cp config.toml /root/containerd.toml
        cat /root/containerd.toml - > config.toml; systemctl restart containerd""",
        text,
    )
