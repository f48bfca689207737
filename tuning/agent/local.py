"""What a node does by itself: refit at boot, follow its disks, and obey the console's switch."""

from __future__ import annotations

import json
from dataclasses import replace

from tuning.engine.bookkeeping import after_hot_plug, after_reboot
from tuning.engine.diff import changes_to, drain_refusal
from tuning.engine.planner import plan, plan_untuned
from tuning.engine.probe import probe
from tuning.engine.transaction import Transaction
from tuning.features.blkio.storage_names import find
from tuning.features.units.settings import AgentConfig
from tuning.host import store
from tuning.host.drivers import program_digest
from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.errors import HostError, InputError
from tuning.model.intent import Intent
from tuning.model.ledger import Desired, Ledger
from tuning.model.setting import Impact
from tuning.model.snapshot import Snapshot, Storage
from tuning.model.wire import Outcome, Result

KERNEL_SWITCH = "nodetune.off"
_DEVICE_WAITS, _DEVICE_PAUSE = 10, 2.0  # a disk or NIC can appear late in the boot
_SWITCHED_OFF = (
    "it was switched off at the console. `nodetune-node on`, or an apply, tunes it again."
)


def stored_intent(machine: Machine, ledger: Ledger) -> Intent:
    """An image made with `nodetune render` has the configuration, and no ledger yet."""
    if ledger.current.intent:
        return ledger.current.intent
    try:
        return codec.decode(AgentConfig, json.loads(machine.value(layout.AGENT_CONFIG))).intent
    except ValueError:
        raise HostError("this node has no profile\nRun `nodetune apply`.") from None


def _fitted(intent: Intent, snapshot: Snapshot, digest: str) -> Desired:
    # Only an apply folds in a new reservation, since it may need a drain.
    reservation = snapshot.ledger.current.reservation
    fitted = plan(intent, snapshot, digest, reservation=reservation, unattended=True)
    if fitted.conflicts:
        raise InputError(*fitted.conflicts)
    return fitted.desired


def _lacks_a_device(intent: Intent, snapshot: Snapshot, digest: str) -> bool:
    if any(find(e.selector, e.name, snapshot.storage or Storage()).fault for e in intent.blkio):
        return True
    try:
        if intent.isolated and intent.isolated.near:
            plan(intent, snapshot, digest)
    except InputError as error:
        return error.problems[0].field.startswith("isolated.near")
    return False


def _has_kernel_switch(machine: Machine) -> bool:
    return KERNEL_SWITCH in machine.value("/proc/cmdline").split()


def boot(machine: Machine, program: bytes) -> tuple[Outcome, str]:
    """The outcome, and why the node is untuned if it is."""
    snapshot, live = probe(machine, with_pods=False)
    if snapshot.kubelet.running is not None or machine.exists(layout.BOOTED):
        return Outcome(Result.UNCHANGED), snapshot.ledger.current.untuned
    machine.write(layout.BOOTED, "")
    if Transaction(machine, program, booting=True).settle():
        snapshot, live = probe(machine, with_pods=False)
        if snapshot.ledger.current.intent is None and not machine.exists(layout.AGENT_CONFIG):
            return Outcome(Result.ROLLED_BACK), "its first apply was interrupted, and is undone."
        program = machine.read_bytes(layout.PROGRAM) or program  # an upgrade may have been undone
    transaction, digest = Transaction(machine, program, booting=True), program_digest(program)
    intent = stored_intent(machine, snapshot.ledger)
    if snapshot.ledger.current.intent is None:  # no ledger has told the probe what to read
        snapshot, live = probe(machine, False, intent.kernel)
    for _ in range(_DEVICE_WAITS):
        if not _lacks_a_device(intent, snapshot, digest):
            break
        machine.sleep(_DEVICE_PAUSE)
        snapshot, live = probe(machine, False, intent.kernel)
    snapshot = replace(snapshot, ledger=after_reboot(snapshot.ledger))
    switched_off = snapshot.ledger.current.switched_off
    if snapshot.paused and not _has_kernel_switch(machine):
        return Outcome(Result.SKIPPED), snapshot.ledger.current.untuned
    if switched_off:
        reason = _SWITCHED_OFF
    elif _has_kernel_switch(machine):
        reason = f"it was booted with {KERNEL_SWITCH}."
    else:
        try:
            desired = _fitted(intent, snapshot, digest)
            outcome = transaction.run(desired, snapshot, live)
            if outcome.error is None:
                return outcome, desired.untuned
            reason = f"tuning it failed at boot: {outcome.error}"
        except InputError as error:
            reason = f"the profile did not fit at boot: {error}"
    untuned = plan_untuned(intent, snapshot, digest, reason, switched_off)
    return transaction.run(untuned, snapshot, live), reason


def switch(machine: Machine, program: bytes, on: bool, allow_drain: bool) -> Outcome:
    transaction, digest = Transaction(machine, program), program_digest(program)
    transaction.settle()
    snapshot, live = probe(machine)
    intent = stored_intent(machine, snapshot.ledger)
    if on:
        desired = _fitted(intent, snapshot, digest)
    else:
        desired = plan_untuned(intent, snapshot, digest, _SWITCHED_OFF, switched_off=True)
    refusal = None if allow_drain else drain_refusal(changes_to(desired, snapshot, live))
    return Outcome(Result.PENDING, refusal) if refusal else transaction.run(desired, snapshot, live)


def follow_disks(machine: Machine, program: bytes) -> Outcome:
    """After a hot-plug. Nobody asked for it, so it must not disturb kubelet."""
    transaction = Transaction(machine, program)
    transaction.settle()
    snapshot, live = probe(machine)
    snapshot = replace(snapshot, ledger=after_hot_plug(snapshot))
    held = snapshot.ledger.current
    if snapshot.paused or not (held.intent and held.allocation):
        return Outcome(Result.SKIPPED)
    desired = _fitted(held.intent, snapshot, program_digest(program))
    changes = changes_to(desired, snapshot, live)
    disturbs = any(each.impact in (Impact.KUBELET_RESTART, Impact.DRAIN) for each in changes)
    if desired.allocation != held.allocation or disturbs:
        return Outcome(Result.PENDING, "more than the disks has changed. Run `nodetune apply`.")
    return transaction.run(desired, snapshot, live)


def set_paused(machine: Machine, paused: bool) -> Outcome:
    if machine.exists(store.PAUSED) == paused:
        return Outcome(Result.UNCHANGED)
    if paused:
        stored_intent(machine, store.load_ledger(machine))
        machine.write(store.PAUSED, "")
    else:
        machine.delete(store.PAUSED)
    return Outcome(Result.CHANGED)
