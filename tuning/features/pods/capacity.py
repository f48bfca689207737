"""Whether the running pods still fit in their pools, and what they hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuning.features.pods.placements import planned_placements
from tuning.model.intent import (
    BATCH_RESOURCES,
    ISOLATED,
    ISOLATED_RESOURCE,
    POOLS_LABEL,
    RECLAIMED,
    RESERVED,
    SHARED,
    is_pool_resource,
    pool_resource,
)
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import counted, format_millis, rough_bytes
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology

OVERSOLD = "A pool is oversold"


@dataclass(frozen=True)
class PoolLoad:
    name: str
    cpus: int
    pods: int | None  # None where the pods are unknown
    requested_millis: int | None
    schedulable_millis: int  # what the scheduler could put here
    resource: str = ""  # under which the scheduler counts it, if it does


def _pool_sizes(desired: Desired) -> dict[str, int]:
    sets = desired.allocation.cpus if desired.allocation else {}
    return {
        name: len(ids) for name, ids in sets.items() if ids and name not in (RESERVED, ISOLATED)
    }


def _claim(desired: Desired, placement: Placement) -> tuple[str, int]:
    """The set that a pod draws on, and how many millicores."""
    request = placement.request
    if placement.is_dedicated:
        return SHARED, request.sidecar_millis
    # Those live on what is idle, whatever their pool's size.
    is_elastic = desired.intent and desired.intent.colocation.is_on
    is_exempt = is_elastic and request.pod_class == RECLAIMED
    return placement.home, 0 if is_exempt else request.cpu_millis


def pool_requests(desired: Desired, placements: Sequence[Placement]) -> dict[str, int]:
    """Millicores, for each pool that has CPUs."""
    requests = dict.fromkeys(_pool_sizes(desired), 0)
    for pool, millis in (_claim(desired, each) for each in placements):
        if pool in requests:
            requests[pool] += millis
    return requests


def advertised_pools(desired: Desired, pods: Sequence[Pod]) -> dict[str, int]:
    """By resource. Kubelet would kill, at its next start, a pod that holds more than this."""
    sizes = _pool_sizes(desired) if desired.intent and desired.intent.scheduler.pools else {}
    offers = Counter({pool_resource(name): cpus * 1000 for name, cpus in sizes.items()})
    return dict(offers | Counter(held_pools(pods)))


def advertised_isolated_cpus(desired: Desired, pods: Sequence[Pod]) -> int:
    """Likewise."""
    isolated = desired.allocation.cpus[ISOLATED] if desired.allocation else ()
    return max(len(isolated), held_isolated_cpus(pods))


def _uncharged(
    desired: Desired, placements: Sequence[Placement], pods: Sequence[Pod]
) -> dict[str, dict[str, int]]:
    """By pool and pod, the millicores that the scheduler does not count."""
    held = {pod.cgroup_uid: pod.resources for pod in pods}
    found: dict[str, dict[str, int]] = {name: {} for name in (*_pool_sizes(desired), ISOLATED)}
    for placement in placements:
        charges = held.get(placement.uid, {})
        pool, millis = _claim(desired, placement)
        millis -= charges.get(pool_resource(pool), 0)
        if pool in found and millis > 0:
            found[pool][placement.name] = millis
        if placement.is_dedicated and not charges.get(ISOLATED_RESOURCE):
            found[ISOLATED][placement.name] = len(placement.cpus) * 1000
    return found


def oversold(
    desired: Desired, placements: Sequence[Placement], only: str | None = None
) -> list[str]:
    sets = desired.allocation.cpus if desired.allocation else {}
    return [
        f"running pods request {format_millis(millis)} CPUs, and {name} has {len(sets[name])}"
        for name, millis in pool_requests(desired, placements).items()
        if millis > len(sets[name]) * 1000 and only in (None, name)
    ]


def pool_loads(desired: Desired, snapshot: Snapshot, live: Live | None) -> list[PoolLoad]:
    if not desired.allocation:
        return []
    config = config_of.configured(snapshot.kubelet, config_of.own_fields(desired))
    is_known = live is not None and live.pods is not None
    placements = planned_placements(desired, snapshot, live) if live else []
    pods, sizes = (live and live.pods) or (), _pool_sizes(desired)
    is_counted = desired.intent and desired.intent.scheduler.pools
    if is_counted:
        uncharged = _uncharged(desired, placements, pods)
        schedulable = {name: sizes[name] * 1000 + sum(uncharged[name].values()) for name in sizes}
    else:
        elsewhere = {each.uid: _claim(desired, each) for each in placements if each.home != SHARED}
        spoken_for = sum(pod.cpu_millis for pod in pods if pod.cgroup_uid in elsewhere)
        spoken_for -= sum(millis for pool, millis in elsewhere.values() if pool == SHARED)
        schedulable = {SHARED: config_of.allocatable_millis(config, snapshot.topology) - spoken_for}
    return [
        PoolLoad(
            name,
            sizes[name],
            sum(each.home == name for each in placements) if is_known else None,
            millis if is_known else None,
            schedulable.get(name, 0),
            pool_resource(name) if is_counted else "",
        )
        for name, millis in pool_requests(desired, placements).items()
    ]


def reachable_memory(desired: Desired, topology: Topology) -> int | None:
    """The memory left to everything outside the isolated set, where that is not all of it."""
    if not desired.allocation or desired.allocation.mems[SHARED] == topology.memory_nodes:
        return None
    nodes = [node for node in topology.nodes if node.id in desired.allocation.mems[SHARED]]
    return sum((node.memory_bytes or 0) - node.hugepage_bytes for node in nodes) or None


def capacity_warnings(desired: Desired, snapshot: Snapshot, live: Live | None) -> Iterator[str]:
    for load in pool_loads(desired, snapshot, live):
        excess = load.schedulable_millis - load.cpus * 1000
        if excess > 0 and not load.resource:
            yield (
                f"The scheduler can place {format_millis(load.schedulable_millis)} CPUs of "
                f"requests on {load.name}, which has {load.cpus}. A placeholder pod that "
                f"requests {format_millis(excess)} more would keep its books right."
            )
    placements = planned_placements(desired, snapshot, live) if live else []
    yield from _scheduler_warnings(desired, snapshot, placements, (live and live.pods) or ())
    for why in oversold(desired, placements):
        yield f"{OVERSOLD}: {why}."
    reachable = reachable_memory(desired, snapshot.topology)
    config = config_of.configured(snapshot.kubelet, config_of.own_fields(desired))
    allocatable = config_of.allocatable_memory(config, snapshot.topology)
    if reachable and allocatable:
        yield (
            f"Pods and host work can reach {rough_bytes(reachable)} of memory, and allocatable is "
            f"{rough_bytes(allocatable)}. Past the first figure, they are killed, not evicted."
        )


def _scheduler_warnings(
    desired: Desired, snapshot: Snapshot, placements: Sequence[Placement], pods: Sequence[Pod]
) -> Iterator[str]:
    before, intent = snapshot.ledger.current.intent, desired.intent
    if not (intent and intent.scheduler.pools and desired.allocation):
        if before and before.scheduler.pools:
            yield (
                "The Node will offer no pools, so it takes no new pod that the admission policies "
                f"charge. Take the label {POOLS_LABEL} off their namespaces first."
            )
        return
    for pool, sizes in _uncharged(desired, placements, pods).items():
        if sizes:
            yield (
                f"The scheduler does not count {format_millis(sum(sizes.values()))} CPUs on "
                f"{pool}, of {counted(len(sizes), 'pod')} such as {min(sizes)}. Install `nodetune "
                f"manifests --admission`, label their namespaces {POOLS_LABEL}=true, and replace "
                "them."
            )
    isolated = desired.allocation.cpus[ISOLATED]
    threads = max((len(core) for core in snapshot.topology.cores if core <= isolated), default=1)
    if intent.scheduler.threads_per_core % threads:
        yield (
            f"Dedicated pods take whole cores of {threads} CPUs, and are charged in steps of "
            f"{intent.scheduler.threads_per_core}, so more can be scheduled than fit. Set "
            f"`scheduler.threadsPerCore: {threads}`."
        )


def why_memory_overflows(desired: Desired, topology: Topology, pods: Sequence[Pod]) -> str:
    reachable = reachable_memory(desired, topology)
    requested = sum(pod.memory_bytes for pod in pods)
    if reachable and requested > reachable:
        asked, there = rough_bytes(requested), rough_bytes(reachable)
        return f"running pods request {asked}, and could reach {there}"
    return ""


def held_isolated_cpus(pods: Sequence[Pod]) -> int:
    return sum(pod.resources.get(ISOLATED_RESOURCE, 0) for pod in pods)


def held_batch(pods: Sequence[Pod]) -> dict[str, int]:
    return {name: sum(pod.resources.get(name, 0) for pod in pods) for name in BATCH_RESOURCES}


def held_pools(pods: Sequence[Pod]) -> dict[str, int]:
    held: Counter[str] = Counter()
    for pod in pods:
        held.update({name: n for name, n in pod.resources.items() if is_pool_resource(name)})
    return dict(+held)
