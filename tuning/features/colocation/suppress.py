"""From a budget to what reclaimed pods get: CPUs on loan, quotas, and who leaves first."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tuning.features.colocation.values import LEAST_POD_MILLIS, acceptable_quota, own_limits
from tuning.model import layout
from tuning.model.idset import IdSet
from tuning.model.intent import RECLAIMED, Eviction, Intent
from tuning.model.kube.placement import PodRequest
from tuning.model.kube.pod import Pod
from tuning.model.topology import Topology

LEAST_TOTAL_MILLIS = 20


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


def pod_limits(
    pods: Sequence[tuple[Pod, PodRequest]], intent: Intent, total: int | None, cgroup_version: int
) -> dict[str, dict[str, int]]:
    """By UID. `total` is the reclaimed class's quota, if it has one."""
    limits = {
        request.uid: own_limits(pod, intent, cgroup_version, request.pod_class)
        for pod, request in pods
    }
    if total is not None:
        pods = [(pod, request) for pod, request in pods if request.pod_class == RECLAIMED]
        ceilings = {
            request.uid: ceiling
            for pod, request in pods
            if (ceiling := limits[request.uid].get(layout.QUOTA) or pod.limits.get("cpu"))
        }
        shares = divide(total, [request for _, request in pods], ceilings)
        for pod, request in pods:
            quota = acceptable_quota(shares[request.uid], pod, cgroup_version)
            limits[request.uid][layout.QUOTA] = quota
    return limits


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
