"""Placement: a plan, pods' claims and earlier assignments in, each pod's CPUs and memory out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tuning.features.colocation.suppress import reclaimed_cpus
from tuning.features.pods.classify import classify
from tuning.features.pods.dedication import POLICIES, Board, NoRoomError, bind_memory
from tuning.model.allocation import Allocation
from tuning.model.idset import EMPTY, IdSet, union
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, SHARED, SYSTEM, Intent
from tuning.model.kube.placement import Checkpoint, Claim, Placement
from tuning.model.kube.pod import Pod
from tuning.model.sections.qos import DEDICATED
from tuning.model.topology import Topology


def birth_pool(qos: str, intent: Intent, allocation: Allocation) -> str:
    """Where a pod starts before anything is known of it but its Kubernetes QoS class."""
    sets = allocation.born_on or allocation.cpus
    is_batch = qos == "BestEffort" and intent.reclaim_best_effort and sets[RECLAIMED]
    return RECLAIMED if is_batch else SHARED


def birth_cpus(qos: str, intent: Intent, allocation: Allocation) -> IdSet:
    return (allocation.born_on or allocation.cpus)[birth_pool(qos, intent, allocation)]


def memory_of(name: str, intent: Intent, allocation: Allocation) -> IdSet | None:
    return allocation.mems[name] if intent.isolated and intent.isolated.exclusive_memory else None


def current_claims(
    intent: Intent, pods: Iterable[Pod] | None, checkpoint: Checkpoint, running: Collection[str]
) -> list[Claim]:
    """With the API away, `pods` is None and the old claims stand. A pod that has left the API
    keeps its claim for as long as it is among `running`."""
    claims = {
        each.claim.uid: each.claim
        for each in checkpoint.placements
        if pods is None or each.claim.uid in running
    }
    # The oldest wins, so that a forged mirror cannot speak for a static pod.
    newest_first = sorted(pods or (), key=lambda pod: pod.created, reverse=True)
    claims.update((pod.cgroup_uid, classify(pod, intent)) for pod in newest_first)
    return list(claims.values())


def place(
    intent: Intent,
    allocation: Allocation,
    topology: Topology,
    claims: Sequence[Claim],
    earlier: Mapping[str, IdSet],
    occupied: IdSet = EMPTY,
) -> list[Placement]:
    """`occupied` holds CPUs that pods with no assignment still run on; nobody is given those."""
    placements = _place_in_turn(intent, allocation, topology, claims, earlier, occupied)
    assigned = Checkpoint(placements=tuple(placements)).assignments
    if assigned != earlier and any(each.problem for each in placements):
        # A refusal's arithmetic must count the pods that were placed after it.
        return _place_in_turn(intent, allocation, topology, claims, assigned, occupied)
    return placements


def _place_in_turn(
    intent: Intent,
    allocation: Allocation,
    topology: Topology,
    claims: Sequence[Claim],
    earlier: Mapping[str, IdSet],
    occupied: IdSet,
) -> list[Placement]:
    isolated = allocation.cpus[ISOLATED]
    queue = sorted(claims, key=lambda claim: (claim.created, claim.name, claim.uid))
    held = _still_held(queue, earlier, isolated)
    unassigned = isolated - union(held.values())
    board = Board(
        topology, isolated, intent.qos.topology_policy, unassigned - occupied, unassigned & occupied
    )
    placements = {}
    for claim in sorted(queue, key=lambda claim: claim.uid not in held):
        if claim.pod_class != DEDICATED:
            placements[claim.uid] = _in_pool(claim, intent, allocation, topology, claim.fault)
            continue
        start = Placement(
            claim, DEDICATED, held.get(claim.uid, EMPTY), memory_of(ISOLATED, intent, allocation)
        )
        try:
            placement = _dedicate(start, board)
        except NoRoomError as shortage:
            if not start.cpus:
                placements[claim.uid] = _in_pool(claim, intent, allocation, topology, str(shortage))
                continue
            placement = replace(bind_memory(start, board), problem=str(shortage))
        for policy in POLICIES:
            policy.commit(placement, board)
        placements[claim.uid] = placement
    return [placements[claim.uid] for claim in queue]


def _still_held(
    queue: Sequence[Claim], earlier: Mapping[str, IdSet], isolated: IdSet
) -> dict[str, IdSet]:
    held, left = {}, isolated
    for claim in queue:
        cpus = earlier.get(claim.uid)
        if cpus and claim.pod_class == DEDICATED and cpus <= left:
            held[claim.uid], left = cpus, left - cpus
    return held


def _dedicate(start: Placement, board: Board) -> Placement:
    proposals = [start]
    for policy in POLICIES:
        proposals = policy.refine(proposals, board)
    return proposals[0]


def _in_pool(
    claim: Claim, intent: Intent, allocation: Allocation, topology: Topology, problem: str
) -> Placement:
    cpus = allocation.cpus
    if claim.pod_class == SYSTEM:
        home, allowed = SYSTEM, cpus[RESERVED] | cpus[SHARED]
    else:
        wanted = claim.pool or claim.pod_class
        home = wanted if cpus.get(wanted) else SHARED
        allowed = cpus[home]
    suppression, lendable = intent.colocation.suppression, EMPTY
    if suppression and claim.pod_class == RECLAIMED:
        allowed, lendable = reclaimed_cpus(suppression, allocation, topology)
    is_default = not lendable and allowed == birth_cpus(claim.qos, intent, allocation)
    return Placement(
        claim, home, allowed, memory_of(SHARED, intent, allocation), is_default, problem, lendable
    )
