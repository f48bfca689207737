"""Placement: a plan, pods' requests and earlier assignments in, each pod's CPUs and memory out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tuning.features.pods.classify import classify
from tuning.features.pods.dedication import POLICIES, IsolatedSet, NoRoomError, bind_memory, divide
from tuning.model.allocation import Allocation, birth_cpus
from tuning.model.idset import EMPTY, IdSet, union
from tuning.model.intent import (
    BY_QUOTA,
    DEDICATED,
    ISOLATED,
    RECLAIMED,
    RESERVED,
    SHARED,
    SYSTEM,
    Intent,
    Suppression,
)
from tuning.model.kube.placement import Checkpoint, Placement, PodRequest
from tuning.model.kube.pod import Pod
from tuning.model.topology import Topology


def memory_of(name: str, intent: Intent, allocation: Allocation) -> IdSet | None:
    return allocation.mems[name] if intent.isolated and intent.isolated.exclusive_memory else None


def current_requests(
    intent: Intent,
    pods: Iterable[Pod] | None,
    checkpoint: Checkpoint,
    running: Collection[str],
    device_nodes: Mapping[str, IdSet] | None = None,
) -> list[PodRequest]:
    """With the API away, `pods` is None and the old requests stand. A pod that has left the API
    keeps its request for as long as it is among `running`."""
    requests = {
        each.uid: each.request
        for each in checkpoint.placements
        if pods is None or each.uid in running
    }
    # The oldest wins, so that a forged mirror cannot speak for a static pod.
    newest_first = sorted(pods or (), key=lambda pod: pod.created, reverse=True)
    requests.update((pod.cgroup_uid, classify(pod, intent)) for pod in newest_first)
    for uid, nodes in (device_nodes or {}).items():
        if uid in requests and requests[uid].pod_class == DEDICATED:
            requests[uid] = replace(requests[uid], device_nodes=nodes)
    return list(requests.values())


def place(
    intent: Intent,
    allocation: Allocation,
    topology: Topology,
    requests: Sequence[PodRequest],
    earlier: Mapping[str, IdSet],
    occupied: IdSet = EMPTY,
    divisions: Mapping[str, Mapping[str, IdSet]] | None = None,
) -> list[Placement]:
    """`occupied` holds CPUs that pods with no assignment still run on; nobody is given those.
    `divisions` says which container held which of a pod's `earlier` CPUs."""
    inputs = intent, allocation, topology, requests
    placements = _place_in_turn(*inputs, earlier, occupied, divisions or {})
    first = Checkpoint(placements=tuple(placements))
    assigned = first.assignments
    if assigned != earlier and any(each.problem for each in placements):
        # A refusal's arithmetic must count the pods that were placed after it.
        return _place_in_turn(*inputs, assigned, occupied, first.divisions)
    return placements


def _place_in_turn(
    intent: Intent,
    allocation: Allocation,
    topology: Topology,
    requests: Sequence[PodRequest],
    earlier: Mapping[str, IdSet],
    occupied: IdSet,
    divisions: Mapping[str, Mapping[str, IdSet]],
) -> list[Placement]:
    isolated = allocation.cpus[ISOLATED]
    queue = sorted(requests, key=lambda request: (request.created, request.name, request.uid))
    held = _still_held(queue, earlier, isolated)
    unassigned = isolated - union(held.values())
    free, not_yet_left = unassigned - occupied, unassigned & occupied
    room = IsolatedSet(topology, isolated, intent.qos.topology_policy, free, not_yet_left)
    placements = {}
    for request in sorted(queue, key=lambda request: request.uid not in held):
        if request.pod_class != DEDICATED:
            placements[request.uid] = _in_pool(request, intent, allocation, topology, request.fault)
            continue
        mems = memory_of(ISOLATED, intent, allocation)
        cpus, division = held.get(request.uid, EMPTY), divisions.get(request.uid, {})
        kept = {name: division.get(name, EMPTY) & cpus for name in request.containers}
        shared = allocation.cpus[SHARED] if request.uses_shared else EMPTY
        start = Placement(request, DEDICATED, cpus, mems, containers=kept, shared=shared)
        try:
            placement = _dedicate(start, room)
        except NoRoomError as shortage:
            problem = str(shortage)
            if not start.cpus:
                placements[request.uid] = _in_pool(request, intent, allocation, topology, problem)
                continue
            placement = replace(bind_memory(start, room), problem=problem)
        for policy in POLICIES:
            policy.commit(placement, room)
        placements[request.uid] = divide(placement, room)
    return [placements[request.uid] for request in queue]


def _still_held(
    queue: Sequence[PodRequest], earlier: Mapping[str, IdSet], isolated: IdSet
) -> dict[str, IdSet]:
    held, left = {}, isolated
    for request in queue:
        cpus = earlier.get(request.uid)
        if cpus and request.pod_class == DEDICATED and cpus <= left:
            held[request.uid], left = cpus, left - cpus
    return held


def _dedicate(start: Placement, room: IsolatedSet) -> Placement:
    proposals = [start]
    for policy in POLICIES:
        proposals = policy.refine(proposals, room)
    return proposals[0]


def _in_pool(
    request: PodRequest, intent: Intent, allocation: Allocation, topology: Topology, problem: str
) -> Placement:
    cpus = allocation.cpus
    if request.pod_class == SYSTEM:
        home, allowed = SYSTEM, cpus[RESERVED] | cpus[SHARED]
    else:
        wanted = request.pool or request.pod_class
        home = wanted if cpus.get(wanted) else SHARED
        allowed = cpus[home]
    suppression, lendable = intent.colocation.suppression, EMPTY
    if suppression and request.pod_class == RECLAIMED:
        allowed, lendable = reclaimed_cpus(suppression, allocation, topology)
    is_default = not lendable and allowed == birth_cpus(request.qos, intent, allocation)
    mems = memory_of(SHARED, intent, allocation)
    return Placement(request, home, allowed, mems, is_default, problem, lendable)


def reclaimed_cpus(
    rule: Suppression, allocation: Allocation, topology: Topology
) -> tuple[IdSet, IdSet]:
    """The CPUs that reclaimed pods always have, and those that they may borrow."""
    own, shared = allocation.cpus[RECLAIMED], allocation.cpus[SHARED]
    if rule.policy == BY_QUOTA:
        return own | shared, EMPTY
    own = own or next(core & shared for core in reversed(topology.cores) if core & shared)
    return own, shared - own
