"""What nodetune sets in a pod's cgroup that kubelet does not: one row for each value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Optional

from tuning.model.intent import BATCH_NAMES, Intent
from tuning.model.kube.pod import Pod
from tuning.model.pod_scheme import CPU_QUOTA, CgroupFile

LEAST_POD_MILLIS = 10  # the kernel's smallest quota
_CPU, _MEMORY = zip(*BATCH_NAMES.values())


class PodValue(NamedTuple):
    file: CgroupFile
    # From the pod, the profile's value for its class, and the cgroup version. None: leave it.
    wanted: Callable[[Pod, str, int], Optional[int]]
    key: str = ""  # in the profile, by class. With none, it follows from `colocation.batch`.


def _batch(amounts: Mapping[str, int], names: Sequence[str]) -> int:
    return next((amounts[name] for name in reversed(names) if amounts.get(name)), 0)


def _batch_weight(pod: Pod, _: str, cgroup_version: int) -> int | None:
    millis = _batch(pod.resources, _CPU)
    shares = min(262144, max(2, max(millis, pod.cpu_millis) * 1024 // 1000))
    weight = shares if cgroup_version == 1 else 1 + (shares - 2) * 9999 // 262142
    return weight if millis else None


def _batch_quota(pod: Pod, _: str, cgroup_version: int) -> int | None:
    millis = _batch(pod.limits, _CPU)
    least = min(millis, pod.limits.get("cpu", millis))
    return acceptable_quota(least, pod, cgroup_version) if millis else None


def _batch_memory(pod: Pod, _: str, cgroup_version: int) -> int | None:
    most = _batch(pod.limits, _MEMORY)
    return min(most, pod.limits.get("memory", most)) if most else None


VALUES = (
    PodValue(
        CgroupFile("CPUWeight", "cpu", "cpu.weight", "cpu.shares", "CPUShares"), _batch_weight
    ),
    PodValue(CPU_QUOTA, _batch_quota),
    PodValue(
        CgroupFile(
            "MemoryMax", "memory", "memory.max", "memory.limit_in_bytes", "MemoryLimit", True
        ),
        _batch_memory,
    ),
)


def own_limits(
    pod: Pod, intent: Intent, cgroup_version: int, pod_class: str = ""
) -> dict[str, int]:
    """By systemd's names."""
    limits = {}
    for file, wanted, key in VALUES:
        option = intent.options.get(f"{key}.{pod_class}", "")
        is_asked = option if key else intent.colocation.batch
        if is_asked and (value := wanted(pod, option, cgroup_version)) is not None:
            limits[file.name] = value
    return limits


def acceptable_quota(quota_millis: int, pod: Pod, cgroup_version: int) -> int:
    """On v1, a container whose limit is above its pod's quota cannot start."""
    widest = pod.widest_cpu_limit if cgroup_version == 1 else 0
    return max(quota_millis, LEAST_POD_MILLIS, widest)
