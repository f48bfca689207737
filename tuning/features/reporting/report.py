"""What the agent tells the cluster about its node."""

import re
from dataclasses import dataclass, field, replace
from typing import Optional

from tuning.features.pods.capacity import (
    advertised_isolated_cpus,
    advertised_pools,
    held_batch,
    oversold,
)
from tuning.model import codec
from tuning.model.allocation import RESERVATION_ANNOTATION
from tuning.model.follow import IN_FORCE, UPDATING, FollowStatus
from tuning.model.intent import Intent
from tuning.model.kube.agent_status import AgentStatus, Event
from tuning.model.kube.node_status import NodeStatus

CONDITION = "NodeTuned"
IO_REFUSED = "BlockIoRefused"
PROFILE_LABEL, HASH_LABEL = "nodetune.io/profile", "nodetune.io/profile-hash"


@dataclass(frozen=True)
class NodeReport:
    """The default withdraws everything."""

    profile: Optional[str] = None
    profile_hash: Optional[str] = None
    condition: Optional[dict[str, str]] = None
    isolated_cpus: int = 0
    may_shrink: bool = True  # not while pods may have arrived unseen
    status: Optional[NodeStatus] = None
    offers: dict[str, int] = field(default_factory=dict)
    held: dict[str, int] = field(default_factory=dict)  # of each batch resource, by running pods
    pools: dict[str, int] = field(default_factory=dict)  # by resource


def profile_label(intent: Intent) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", intent.name)[:63].strip("-_.") or "unnamed"


def profile_hash(intent: Intent) -> str:
    """The same for a published profile and for each node that runs it."""
    follow = None if intent.follow and intent.follow.source else intent.follow
    return codec.digest(replace(intent, name="", follow=follow))[:12]


def node_report(status: AgentStatus) -> NodeReport:
    intent, allocation = status.desired.intent, status.desired.allocation
    if intent is None:
        return NodeReport()
    verdict, reason, message = _verdict(status)
    reclaiming = status.reclaiming
    return NodeReport(
        profile=profile_label(intent),
        profile_hash=profile_hash(intent),
        condition={"type": CONDITION, "status": verdict, "reason": reason, "message": message},
        isolated_cpus=advertised_isolated_cpus(status.desired, status.pods or ()),
        may_shrink=status.api_is_up,
        status=NodeStatus(
            sets={name: ids for name, ids in allocation.cpus.items() if ids} if allocation else {},
            annotated=status.reservation.cpus,
            withheld=reclaiming.withheld,
            figures=reclaiming.figures,
            sampled_at=reclaiming.sampled_at,
            has_heartbeat=True,
            follow=status.follow,
        ),
        offers=reclaiming.offers,
        held=held_batch(status.pods or ()),
        pools=advertised_pools(status.desired, status.pods or ()),
    )


def _verdict(status: AgentStatus) -> tuple[str, str, str]:
    if status.paused:
        return "Unknown", "Paused", "The agent writes nothing until `nodetune resume`."
    if status.desired.untuned:
        return "False", "Untuned", status.desired.untuned
    names = ", ".join(each.name for each in status.unplaced)
    troubles = {
        "Drift": status.faults,
        "PodsUnplaced": [f"Not placed as asked: {names}"] if names else [],
        IO_REFUSED: [str(each) for each in status.io_problems],
    }
    for reason in filter(troubles.get, troubles):
        texts = (text for each in troubles.values() for text in each)
        return "False", reason, "; ".join(texts)[:1000]
    if (follow := status.follow) and follow.state != IN_FORCE:
        verdict = "Unknown" if follow.state == UPDATING else "False"
        return verdict, f"Profile{follow.state}", _not_in_force(follow)
    return "True", "Tuned", "The profile is in force."


def _not_in_force(follow: FollowStatus) -> str:
    name = f"The profile {follow.wanted}" if follow.wanted else "The wanted profile"
    return f"{name} is not in force: {follow.why.rstrip('.')}. The node keeps the one that it has."


def events(status: AgentStatus) -> list[Event]:
    """Those that hold now. The publisher decides how often to repeat them."""
    has_any = status.unplaced or status.io_problems or status.no_partition
    pods = {pod.cgroup_uid: pod for pod in status.pods or ()} if has_any else {}
    of_io: dict[str, list[str]] = {}
    for problem in status.io_problems:
        of_io.setdefault(problem.uid, []).append(f"{problem.entry}: {problem.cause}")
    about_pods = []
    for each in status.unplaced:
        reason = "MarkingRefused" if each.request.fault else "PlacementFailed"
        outcome = "keeps its CPUs" if each.is_dedicated else "runs on the shared pool"
        about_pods.append((each.uid, reason, f"{each.problem}. It {outcome}."))
    about_pods += [(uid, IO_REFUSED, "; ".join(texts)[:1000]) for uid, texts in of_io.items()]
    for uid, why in status.no_partition.items():
        about_pods.append((uid, "NoCpuPartition", f"It has no CPU partition: {why}."))
    found = [
        Event(reason, message, pod.namespace, pod.name, pod.uid)
        for uid, reason, message in about_pods
        if (pod := pods.get(uid))
    ]
    about_node = {
        IO_REFUSED: of_io.get("", []),
        "PoolOversold": oversold(status.desired, status.placements),
        "TuningDrift": status.faults,
        "ReservationRefused": [
            f"{RESERVATION_ANNOTATION}: {problem}. The last good value stays."
            for problem in filter(None, [status.reservation_problem])
        ],
    }
    if (follow := status.follow) and follow.state not in (IN_FORCE, UPDATING):
        about_node[f"Profile{follow.state}"] = [_not_in_force(follow)]
    found += [*status.pod_events, *status.reclaiming.evictions]
    # One for each reason, because that is how they are rate-limited.
    return found + [
        Event(reason, "; ".join(texts)[:1000]) for reason, texts in about_node.items() if texts
    ]
