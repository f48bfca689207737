"""Answering one request from the controller."""

from __future__ import annotations

from dataclasses import replace

from tuning.agent import local
from tuning.engine import incidents
from tuning.engine.diff import changes_to, drain_refusal, fingerprint
from tuning.engine.probe import probe
from tuning.engine.transaction import Transaction
from tuning.host import store, systemd
from tuning.host.machine import Machine, describe
from tuning.host.sysfs import read_topology
from tuning.model.errors import HostError, InputError
from tuning.model.live import Live
from tuning.model.snapshot import Snapshot
from tuning.model.wire import PAUSED_REFUSAL, Order, Outcome, Reply, Request, Result

LOCK_PATIENCE = 60  # the agent may be in the middle of a repair


def answer(machine: Machine, request: Request, program: bytes) -> Reply:
    try:
        if request.action == "topology":
            return Reply(topology=read_topology(machine))
        systemd.require_systemd(machine)
        if request.action in ("pause", "resume"):
            with store.locked(machine, LOCK_PATIENCE):  # a round under way ends first
                return Reply(outcome=local.set_paused(machine, request.action == "pause"))
        if request.watch:
            from tuning.features.noise.watch import watch

            noise = watch(machine, request.watch)
            return Reply(noise=noise, live=probe(machine)[1])
        if request.order is None:
            snapshot, live = probe(machine, kernel=request.kernel)
            return Reply(snapshot=snapshot, live=live)
        with store.locked(machine, LOCK_PATIENCE):
            return Reply(outcome=converge(machine, request.order, program))
    except (HostError, OSError) as error:
        return Reply(error=describe(error))
    except InputError as error:
        return Reply(error=str(error))


def converge(machine: Machine, order: Order, program: bytes) -> Outcome:
    transaction = Transaction(machine, program)
    undone = incidents.load(machine) if transaction.settle() else None
    intent = order.desired.intent
    snapshot, live = probe(machine, kernel=intent.kernel if intent else None)
    if fingerprint(snapshot) != order.fingerprint and not snapshot.paused:
        why = undone or "the node changed after it was planned"
        return Outcome(Result.FAILED, f"{why}\nRun the command again, for a fresh plan.")
    outcome = carry_out(transaction, order, snapshot, live)
    return replace(outcome, warnings=(str(undone), *outcome.warnings)) if undone else outcome


def carry_out(transaction: Transaction, order: Order, snapshot: Snapshot, live: Live) -> Outcome:
    """The caller holds the lock, and has held it since it read the node."""
    if snapshot.paused:
        return Outcome(Result.SKIPPED, PAUSED_REFUSAL)
    changes = changes_to(order.desired, snapshot, live)
    refusal = None if order.allow_drain else drain_refusal(changes)
    if refusal:
        return Outcome(Result.PENDING, refusal, tuple(changes))
    return transaction.run(order.desired, snapshot, live, order.is_rollback)
