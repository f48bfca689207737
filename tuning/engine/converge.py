"""The one way to a node's intent: for an SSH request, a bundle, the boot unit and the console."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tuning.engine import incidents
from tuning.engine.diff import changes_to, drain_refusal, fingerprint
from tuning.engine.planner import Plan, plan, plan_removal, plan_rollback, plan_untuned
from tuning.engine.probe import probe
from tuning.engine.transaction import Transaction
from tuning.host.drivers import program_digest
from tuning.host.machine import Machine
from tuning.model.errors import InputError
from tuning.model.intent import Intent
from tuning.model.live import Live
from tuning.model.snapshot import Snapshot
from tuning.model.wire import PAUSED_REFUSAL, Order, Outcome, Result

_REPLAN = "Run the command again, for a fresh plan."
_CHANGED = "the node changed after it was planned"


@dataclass(frozen=True)
class Terms:
    allow_drain: bool = False
    reviewed: Order | None = None  # the node's own plan must come out the same
    # The node acts by itself. It keeps the applied reservation, since a new one may need a drain,
    # leaves out a disk that is missing, and has decided already what a pause means.
    unattended: bool = False
    booting: bool = False
    untuned: str = ""  # why the node is to keep its intent, and none of its tuning
    switched_off: bool = False
    # Sees the plan before anything is written. May give a reason to leave it pending.
    preview: Callable[[Plan, Snapshot, Live], str | None] | None = None
    on_start: Callable[[], None] = lambda: None  # once nothing stands in the transaction's way


def converge(
    machine: Machine,
    program: bytes,
    intent: Intent | None,
    terms: Terms,
    found: tuple[Snapshot, Live] | None = None,
) -> Outcome:
    """With no intent, back to before nodetune. Raises InputError for one that does not fit.

    The caller holds the lock. `found` is the node, if it has settled and read it under that lock.
    """
    transaction, order = Transaction(machine, program, terms.booting), terms.reviewed
    undone = incidents.load(machine) if not found and transaction.settle() else None
    snapshot, live = found or probe(machine, intent=intent)

    def attempt() -> Outcome:
        if snapshot.paused and not terms.unattended:
            return Outcome(Result.SKIPPED, PAUSED_REFUSAL)
        is_stale = order and order.fingerprint != fingerprint(snapshot)
        planned = None if is_stale else plan_on_terms(intent, snapshot, program, terms)
        if planned is None or (order and planned.desired != order.desired):
            return Outcome(Result.FAILED, f"{undone or _CHANGED}\n{_REPLAN}")
        changes = changes_to(planned.desired, snapshot, live)
        obstacle = terms.preview and terms.preview(planned, snapshot, live)
        if why := obstacle or (not terms.allow_drain and drain_refusal(changes)):
            return Outcome(Result.PENDING, why, tuple(changes))
        terms.on_start()
        return transaction.run(planned.desired, snapshot, live, bool(order and order.is_rollback))

    outcome = attempt()
    if undone and str(undone) not in (outcome.error or ""):
        return replace(outcome, warnings=(str(undone), *outcome.warnings))
    return outcome


def plan_on_terms(intent: Intent | None, snapshot: Snapshot, program: bytes, terms: Terms) -> Plan:
    held, order, digest = snapshot.ledger.current, terms.reviewed, program_digest(program)
    if order and order.desired == held:  # only drift is repaired
        return Plan(order.desired)
    if intent is None:
        return plan_removal(snapshot)
    if terms.untuned:
        return Plan(plan_untuned(intent, snapshot, digest, terms.untuned, terms.switched_off))
    if order and order.is_rollback:
        planned = plan_rollback(snapshot, digest)
    else:
        reservation = held.reservation if terms.unattended else None
        planned = plan(intent, snapshot, digest, None, reservation, terms.unattended)
    if planned.conflicts:
        raise InputError(*planned.conflicts)
    return planned
