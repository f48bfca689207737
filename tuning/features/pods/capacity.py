"""Whether the running pods still fit in their pools, and what they hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuning.features.pods.placements import planned_placements
from tuning.model.intent import (
    BATCH_RESOURCES,
    ISOLATED,
    ISOLATED_RESOURCE,
    RECLAIMED,
    RESERVED,
    SHARED,
)
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import format_millis, rough_bytes
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology

OVERSOLD = "A pool is oversold"


@dataclass(frozen=True)
class PoolLoad:
    name: str
    cpus: int
    pods: int | None  # None where the pods are unknown
    requested_millis: int | None
    schedulable_millis: int  # what the scheduler, which knows no pools, could put here


def pool_requests(desired: Desired, placements: Sequence[Placement]) -> dict[str, int]:
    """Millicores, for each pool that has CPUs."""
    sets = desired.allocation.cpus if desired.allocation else {}
    requests = {name: 0 for name, cpus in sets.items() if cpus and name not in (RESERVED, ISOLATED)}
    # Those live on what is idle, whatever their pool's size.
    is_elastic = desired.intent and desired.intent.colocation.is_on
    for placement in placements:
        is_exempt = is_elastic and placement.request.pod_class == RECLAIMED
        if placement.home in requests and not is_exempt:
            requests[placement.home] += placement.request.cpu_millis
    return requests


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
    elsewhere = {each.uid for each in placements if each.home != SHARED}
    pods = (live and live.pods) or ()
    spoken_for = sum(pod.cpu_millis for pod in pods if pod.cgroup_uid in elsewhere)
    schedulable = config_of.allocatable_millis(config, snapshot.topology) - spoken_for
    return [
        PoolLoad(
            name,
            len(desired.allocation.cpus[name]),
            sum(each.home == name for each in placements) if is_known else None,
            millis if is_known else None,
            schedulable if name == SHARED else 0,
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
        if excess > 0:
            yield (
                f"The scheduler can place {format_millis(load.schedulable_millis)} CPUs of "
                f"requests on {load.name}, which has {load.cpus}. A placeholder pod that "
                f"requests {format_millis(excess)} more would keep its books right."
            )
    for why in oversold(desired, planned_placements(desired, snapshot, live) if live else []):
        yield f"{OVERSOLD}: {why}."
    reachable = reachable_memory(desired, snapshot.topology)
    config = config_of.configured(snapshot.kubelet, config_of.own_fields(desired))
    allocatable = config_of.allocatable_memory(config, snapshot.topology)
    if reachable and allocatable:
        yield (
            f"Pods and host work can reach {rough_bytes(reachable)} of memory, and allocatable is "
            f"{rough_bytes(allocatable)}. Past the first figure, they are killed, not evicted."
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
