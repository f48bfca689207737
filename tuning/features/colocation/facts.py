"""Reading the values that colocation sets in pods' cgroups."""

from dataclasses import replace

from tuning.features.colocation.values import VALUES
from tuning.features.contract import Probe
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.model.kube.kubelet_config import pod_scheme


def read(probe: Probe) -> None:
    cgroups, scheme, pods = Cgroups(probe.machine), pod_scheme(probe.snapshot.kubelet), {}
    for uid, pod in probe.live.cgroups.items():
        cgroup = cgroup_of(scheme.pod(uid, pod.qos))
        found = ((each.file.name, cgroups.limit(cgroup, each.file)) for each in VALUES)
        pods[uid] = replace(pod, limits={name: n for name, n in found if n is not None})
    probe.live = replace(probe.live, cgroups=pods)
