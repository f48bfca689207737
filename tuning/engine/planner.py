"""The one planner: an intent and a snapshot in, a node's whole wanted state out."""

from __future__ import annotations

from dataclasses import dataclass

from tuning.features import in_use
from tuning.features.contract import PLAN, PLAN_REMOVAL, PLAN_UNTUNED, Draft
from tuning.model.allocation import Reservation
from tuning.model.errors import Problem, refusal
from tuning.model.intent import Intent
from tuning.model.kube.kubelet_config import cpu_policy, pod_scheme
from tuning.model.ledger import Desired
from tuning.model.snapshot import Fields, Snapshot


@dataclass(frozen=True)
class Plan:
    desired: Desired
    warnings: tuple[str, ...] = ()
    # Other people's settings that defeat ours. They stop an apply, and fail a verify.
    conflicts: tuple[Problem, ...] = ()


def plan(
    intent: Intent,
    snapshot: Snapshot,
    program_digest: str,
    pins: Fields | None = None,
    reservation: Reservation | None = None,
    unattended: bool = False,
) -> Plan:
    """Raises InputError where the intent cannot be met on this machine.

    The Node's reservation is folded in as the snapshot has it, unless another is given. With nobody
    there to correct it, an `unattended` plan leaves out a `blkio` entry that cannot be met.
    """
    held, kubelet = snapshot.ledger.current, snapshot.kubelet
    pins = held.pins if pins is None else pins
    desired = Desired(
        intent,
        kubelet_pins_pods=cpu_policy(intent, snapshot, pins) == "static",
        kubelet_root=kubelet.root_dir,
        kubelet_scheme=pod_scheme(kubelet),
    )
    options = dict(intent.options)
    draft = Draft(intent, snapshot, program_digest, desired, pins, reservation, unattended, options)
    for hook in PLAN.of(in_use(intent, snapshot)):
        hook(draft)
    for key in draft.options:
        raise refusal(key, "no feature of this nodetune takes this key", "Upgrade nodetune.")
    if held.untuned:
        draft.warnings.append(f"The node is untuned now: {held.untuned}")
    if snapshot.paused:
        draft.warnings += ["The node is paused: the agent writes nothing, and an apply skips it."]
    return Plan(draft.desired, tuple(draft.warnings), tuple(draft.conflicts))


def plan_removal(snapshot: Snapshot) -> Plan:
    """Back to before nodetune."""
    hooks = PLAN_REMOVAL.of(in_use(None, snapshot))
    return Plan(Desired(), tuple(warning for hook in hooks for warning in hook(snapshot)))


def plan_rollback(snapshot: Snapshot, program_digest: str) -> Plan:
    previous = snapshot.ledger.previous
    if previous is None:
        return Plan(snapshot.ledger.current, ("There is no apply to roll back.",))
    if previous.intent is None:
        return plan_removal(snapshot)
    return plan(previous.intent, snapshot, program_digest, previous.pins)


def plan_untuned(
    intent: Intent, snapshot: Snapshot, program_digest: str, reason: str, switched_off: bool
) -> Desired:
    """Only what keeps the intent on the node."""
    held = snapshot.ledger.current
    desired = Desired(
        intent, None, (), held.pins, reason, switched_off, reservation=held.reservation
    )
    draft = Draft(intent, snapshot, program_digest, desired, held.pins, None, True, {})
    for hook in PLAN_UNTUNED.of(in_use(intent, snapshot)):
        hook(draft)
    return draft.desired
