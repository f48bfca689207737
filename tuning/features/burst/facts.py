"""Reading pods' and containers' quotas, and their burst."""

from tuning.features.burst.shares import PERIOD, QUOTA
from tuning.features.contract import Probe
from tuning.features.pods.value_files import read_values
from tuning.features.pods.values import Readings
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.model import layout
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.pod_scheme import CPU_BURST


def read(probe: Probe) -> None:
    cgroups, scheme = Cgroups(probe.machine), pod_scheme(probe.snapshot.kubelet)
    pods = (cgroup_of(scheme.pod(uid, each.qos)) for uid, each in probe.live.cgroups.items())
    found = {cgroup: each for pod in pods for cgroup, each in quotas(cgroups, pod).items()}
    read_values(probe, layout.ORIGINAL_BURST, [CPU_BURST], (), found)


def quotas(cgroups: Cgroups, pod: str) -> Readings:
    """Of the pod and of its containers, where they have one."""
    levels = [pod, *cgroups.with_leaves(*cgroups.containers(pod))]
    found = ((cgroup, cgroups.quota(cgroup)) for cgroup in levels)
    return {
        each: dict(zip((QUOTA, PERIOD), map(int, text.split()))) for each, text in found if text
    }
