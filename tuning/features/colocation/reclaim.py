"""How much of a node is idle enough for reclaimed pods. Each result carries its arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from tuning.model.allocation import Allocation, Reservation
from tuning.model.idset import IdSet
from tuning.model.intent import (
    MAX_USAGE_REQUEST,
    RECLAIMED,
    REQUEST,
    RESERVED,
    SHARED,
    USAGE,
    BatchRule,
    Intent,
    Suppression,
)
from tuning.model.kube.node_status import (
    BATCH_CPU,
    BATCH_MEMORY,
    CPU,
    MEMORY,
    SUPPRESSION,
    Amounts,
    Figure,
    Usage,
)
from tuning.model.kube.placement import Placement
from tuning.model.topology import Topology

_MEANINGS = {
    USAGE: "production is what pods use",
    REQUEST: "production is what pods request",
    MAX_USAGE_REQUEST: "production is the larger of each pod's usage and request",
}


@dataclass(frozen=True)
class Reach:
    """The part of a node that reclaimed pods compete for."""

    cpus: IdSet
    mems: IdSet
    capacity: Amounts
    reserved: Amounts
    usable_cpus: int  # the most that reclaimed pods can ever run on
    own_cpus: int  # their pool
    hugepages_beyond: int  # the kernel counts them as used, though they are outside `capacity`

    def holds(self, placement: Placement, resource: int) -> bool:
        ids = placement.cpus if resource == CPU else placement.mems
        return not (ids and ids.isdisjoint(self.cpus if resource == CPU else self.mems))


def reach(
    intent: Intent,
    allocation: Allocation,
    topology: Topology,
    reservation: Reservation,
    kubelet_reserved: Amounts,
) -> Reach:
    sets, mems = allocation.cpus, allocation.mems[SHARED]
    cpus = sets[RESERVED] | sets[SHARED] | sets[RECLAIMED]
    beyond = [node for node in topology.nodes if node.id in topology.memory_nodes - mems]
    memory = (topology.memory_bytes or 0) - sum(node.memory_bytes or 0 for node in beyond)
    hugepages = sum(node.hugepage_bytes for node in beyond)
    # Kubelet's figure holds the annotation's too once it is applied, so the two are never added.
    millis = max(kubelet_reserved.cpu_millis, len(sets[RESERVED] | reservation.cpus) * 1000)
    asked = (intent.reserved.memory_of(topology.memory_bytes) or 0) + reservation.memory_bytes
    reserved = Amounts(millis, max(kubelet_reserved.memory_bytes - hugepages, asked))
    usable = sets[RECLAIMED] or sets[SHARED]
    if intent.colocation.suppression:
        usable = sets[RECLAIMED] | sets[SHARED]
    capacity = Amounts(len(cpus) * 1000, memory)
    return Reach(cpus, mems, capacity, reserved, len(usable), len(sets[RECLAIMED]), hugepages)


def is_reclaimed(placement: Placement) -> bool:
    return placement.request.pod_class == RECLAIMED


def is_production(placement: Placement, within: Reach, resource: int) -> bool:
    return not is_reclaimed(placement) and within.holds(placement, resource)


def is_ordinary(placement: Placement, within: Reach) -> bool:
    return is_production(placement, within, CPU) and not placement.is_dedicated


def _on_shared_pool(placement: Placement, used: int) -> int:
    """Of a pod on isolated CPUs, in millicores. Use is sampled by pod, not by container."""
    beyond_its_own = used - len(placement.cpus) * 1000
    return max(placement.request.sidecar_millis, beyond_its_own) if placement.shared else 0


def share(amount: int, percent: float) -> int:
    return math.floor(amount * Fraction(str(percent)) / 100)


def _figure(
    name: str, resource: int, threshold: float, within: Reach, production: int, system: int
) -> Figure:
    capacity, reserved = within.capacity[resource], within.reserved[resource]
    idle = share(capacity, threshold) - production - max(system, reserved)
    return Figure(name, capacity, threshold, production, system, reserved, idle)


def batch_load(
    resource: int, policy: str, within: Reach, placements: Sequence[Placement], usage: Usage
) -> tuple[int, int]:
    """What production and the system are charged, in one sample."""
    production = sampled = 0
    for each in placements:
        request, sample = each.request, usage.pods.get(each.uid)
        sampled += sample[resource] if sample else 0
        if not is_production(each, within, resource):
            if resource == CPU:
                production += _on_shared_pool(each, sample[CPU] if sample else 0)
            continue
        requested = (request.cpu_millis, request.memory_bytes)[resource]
        if sample is None or policy == REQUEST:
            production += requested
        elif policy == MAX_USAGE_REQUEST or (each.is_dedicated and resource == CPU):
            production += max(requested, sample[resource])  # pinned CPUs are lost even when idle
        else:
            production += sample[resource]
    if policy == REQUEST:
        return production, 0
    of_unknown_pods = max(0, usage.all_pods[resource] - sampled)
    beyond = within.hugepages_beyond if resource == MEMORY else 0
    return production + of_unknown_pods, max(0, usage.system(resource) - beyond)


def batch_figure(
    resource: int, rule: BatchRule, within: Reach, loads: Sequence[tuple[int, int]]
) -> Figure:
    """`loads` is a window, oldest first. A rise counts at once, and a fall as the mean follows."""
    production, system = (max(each[-1], sum(each) // len(each)) for each in zip(*loads))
    name = (BATCH_CPU, BATCH_MEMORY)[resource]
    figure = _figure(name, resource, rule.threshold, within, production, system)
    bounds = [(max(0, figure.result), "" if figure.result >= 0 else "nothing is idle")]
    if rule.most is not None:
        bounds.append((share(figure.capacity, rule.most), f"at most {rule.most:g}% of capacity"))
    if resource == CPU:
        usable = share(within.usable_cpus * 1000, max(100.0, rule.threshold))
        bounds.append((usable, f"reclaimed pods can run on {within.usable_cpus} CPUs"))
    result, bound = min(bounds)
    note = "; ".join(filter(None, [_MEANINGS[rule.policy], bound]))
    return replace(figure, result=result, note=note)


def is_stale(age: float, stale_after: float) -> bool:
    return age > stale_after


def damped(offered: int, figure: Figure, damping: float, may_rise: bool) -> int:
    """Below 1% of capacity, any noise would be a large change."""
    change = figure.result - offered
    is_large = abs(change) > max(share(offered, damping), share(figure.capacity, min(damping, 1)))
    is_gone = figure.result == 0
    return figure.result if is_gone or (is_large and (change < 0 or may_rise)) else offered


def suppression_figure(
    rule: Suppression, within: Reach, placements: Sequence[Placement], usage: Usage
) -> Figure:
    """Ordinary pods need no sample: they are what the others leave of the total."""
    production = usage.all_pods.cpu_millis
    for each in placements:
        if not is_ordinary(each, within):
            used = usage.pods.get(each.uid, Amounts()).cpu_millis
            is_pinned_within = is_production(each, within, CPU)
            production += max(0, each.request.cpu_millis - used) if is_pinned_within else -used
            production += _on_shared_pool(each, used)
    production = max(0, production)
    figure = _figure(SUPPRESSION, CPU, rule.threshold, within, production, usage.system(CPU))
    least, why = max(
        (within.own_cpus * 1000, "their own pool is the minimum" if within.own_cpus else ""),
        (share(figure.capacity, rule.least or 0), "the profile's minimum" if rule.least else ""),
    )
    if figure.result >= least:
        return figure
    return replace(figure, result=least, note=why or "nothing is idle")


def memory_in_use(within: Reach, placements: Sequence[Placement], usage: Usage) -> int:
    outside = (each for each in placements if not within.holds(each, MEMORY))
    elsewhere = sum(usage.pods.get(each.uid, Amounts()).memory_bytes for each in outside)
    return usage.node.memory_bytes - within.hugepages_beyond - elsewhere
