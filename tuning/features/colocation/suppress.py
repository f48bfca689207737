"""From a budget to what reclaimed pods get: CPUs on loan, quotas, and who leaves first."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tuning.model import layout
from tuning.model.allocation import Allocation
from tuning.model.idset import EMPTY, IdSet
from tuning.model.intent import RECLAIMED, SHARED, Intent
from tuning.model.kube.placement import PodRequest
from tuning.model.kube.pod import Pod
from tuning.model.sections.colocation import BATCH_NAMES, BY_QUOTA, Eviction, Suppression
from tuning.model.topology import Topology

LEAST_TOTAL_MILLIS = 20
LEAST_POD_MILLIS = 10  # the kernel's smallest quota
_LARGEST_PAGE = 1 << 16


def reclaimed_cpus(
    rule: Suppression, allocation: Allocation, topology: Topology
) -> tuple[IdSet, IdSet]:
    """The CPUs that reclaimed pods always have, and those that they may borrow."""
    own, shared = allocation.cpus[RECLAIMED], allocation.cpus[SHARED]
    if rule.policy == BY_QUOTA:
        return own | shared, EMPTY
    own = own or next(core & shared for core in reversed(topology.cores) if core & shared)
    return own, shared - own


def next_loan(
    budget_millis: int, own: IdSet, lendable: IdSet, loan: IdSet, topology: Topology
) -> IdSet:
    """Only CPUs' worth that is wholly idle, core by core, nearest to their own pool first."""
    step = math.ceil(len(topology.online) / 10)
    count = max(0, min(budget_millis // 1000 - len(own), len(loan) + step))
    near = [cpu for node in topology.nodes if node.cpus & own for cpu in node.cpus]
    order = [cpu for core in reversed(topology.cores) for cpu in sorted(core & lendable)]
    return frozenset(sorted(order, key=lambda cpu: cpu not in near)[:count])


def next_quota(budget_millis: int, quota_millis: int | None, capacity_millis: int) -> int:
    """The class's total. It ignores a change under 1% of capacity, and grows by 10% at most."""
    wanted = max(LEAST_TOTAL_MILLIS, budget_millis)
    if quota_millis is None:
        return wanted
    if abs(wanted - quota_millis) * 100 < capacity_millis and wanted != LEAST_TOTAL_MILLIS:
        return quota_millis
    return min(wanted, quota_millis + capacity_millis // 10)


def divide(
    total: int, requests: Sequence[PodRequest], ceilings: Mapping[str, int]
) -> dict[str, int]:
    """By request, where none counts as one CPU. What a pod's own limit leaves goes to the rest."""
    weights = {each.uid: each.cpu_millis or 1000 for each in requests}
    shares, left = {}, sum(weights.values())
    for uid in sorted(weights, key=lambda uid: ceilings.get(uid, math.inf) / weights[uid]):
        fair = max(LEAST_POD_MILLIS, total * weights[uid] // left)
        shares[uid] = min(fair, ceilings.get(uid, fair))
        total, left = total - shares[uid], left - weights[uid]
    return shares


def own_limits(pod: Pod, intent: Intent, cgroup_version: int) -> dict[str, int]:
    """What a pod's batch resources mean for its cgroup. Kubelet ignores them."""
    limits = {}
    for cpu, memory in BATCH_NAMES.values() if intent.colocation.batch else ():
        if pod.resources.get(cpu):
            shares = min(262144, max(2, max(pod.resources[cpu], pod.cpu_millis) * 1024 // 1000))
            weight = shares if cgroup_version == 1 else 1 + (shares - 2) * 9999 // 262142
            limits[layout.CPU_WEIGHT] = weight
        if pod.limits.get(cpu):
            least = min(pod.limits[cpu], pod.limits.get("cpu", pod.limits[cpu]))
            limits[layout.QUOTA] = _acceptable(least, pod, cgroup_version)
        if pod.limits.get(memory):
            most = pod.limits[memory]
            limits[layout.MEMORY_MAX] = min(most, pod.limits.get("memory", most))
    return limits


def _acceptable(quota_millis: int, pod: Pod, cgroup_version: int) -> int:
    """On v1, a container whose limit is above its pod's quota cannot start."""
    widest = pod.widest_cpu_limit if cgroup_version == 1 else 0
    return max(quota_millis, LEAST_POD_MILLIS, widest)


def pod_limits(
    pods: Sequence[tuple[Pod, PodRequest]], intent: Intent, total: int | None, cgroup_version: int
) -> dict[str, dict[str, int]]:
    """By UID. `total` is the reclaimed class's quota, if it has one."""
    limits = {request.uid: own_limits(pod, intent, cgroup_version) for pod, request in pods}
    if total is not None:
        pods = [(pod, request) for pod, request in pods if request.pod_class == RECLAIMED]
        ceilings = {
            request.uid: ceiling
            for pod, request in pods
            for ceiling in [limits[request.uid].get(layout.QUOTA) or pod.limits.get("cpu")]
            if ceiling
        }
        shares = divide(total, [request for _, request in pods], ceilings)
        for pod, request in pods:
            limits[request.uid][layout.QUOTA] = _acceptable(
                shares[request.uid], pod, cgroup_version
            )
    return limits


def is_limit(name: str, wanted: int | None, found: int | None) -> bool:
    """The kernel rounds memory down to a page."""
    if name == layout.MEMORY_MAX and wanted is not None and found is not None:
        return 0 <= wanted - found < _LARGEST_PAGE
    return wanted == found


def victims(
    rule: Eviction, capacity: int, in_use: int, candidates: Sequence[tuple[Pod, int]]
) -> list[Pod]:
    """`candidates` are reclaimed pods with their memory. Lowest priority, then largest, first."""
    chosen: list[Pod] = []
    if in_use * 100 >= capacity * rule.memory_threshold:
        for pod, memory in sorted(candidates, key=lambda each: (each[0].priority, -each[1])):
            if memory and in_use * 100 > capacity * rule.until:
                chosen.append(pod)
                in_use -= memory
    return chosen
