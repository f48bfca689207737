"""What a node does by itself: refit at boot, follow its disks, and obey the console's switch."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from tuning.engine.bookkeeping import after_hot_plug, after_reboot
from tuning.engine.converge import Terms, converge
from tuning.engine.diff import changes_to
from tuning.engine.planner import Plan
from tuning.engine.probe import probe
from tuning.engine.transaction import Transaction
from tuning.features.cpu.allocate import allocate
from tuning.features.kubelet.transaction import after_commit as guard_resources
from tuning.host import store
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError, InputError
from tuning.model.intent import Intent
from tuning.model.ledger import BOOTED_OFF, KERNEL_SWITCH, AgentConfig, Ledger
from tuning.model.live import Live
from tuning.model.setting import Impact
from tuning.model.snapshot import Snapshot, Storage
from tuning.model.wire import Outcome, Result

_DEVICE_WAITS, _DEVICE_PAUSE = 10, 2.0  # a disk or NIC can appear late in the boot
_SWITCHED_OFF = (
    "it was switched off at the console. `nodetune-node on`, or an apply, tunes it again."
)


def stored_intent(machine: Machine, ledger: Ledger) -> Intent:
    """An image made with `nodetune render` has the configuration, and no ledger yet."""
    if ledger.current.intent:
        return ledger.current.intent
    config = store.load(machine, layout.AGENT_CONFIG, AgentConfig, "Run `nodetune apply`.")
    if config is None:
        raise HostError("this node has no profile\nRun `nodetune apply`.")
    return config.intent


def _lacks_a_device(intent: Intent, snapshot: Snapshot) -> bool:
    if intent.blkio:
        from tuning.features.blkio.storage_names import find

        if any(find(e.selector, e.name, snapshot.storage or Storage()).fault for e in intent.blkio):
            return True
    try:
        allocate(intent, snapshot.topology)
    except InputError as error:
        return error.problems[0].field.endswith(".near")
    return False


def _has_kernel_switch(machine: Machine) -> bool:
    return KERNEL_SWITCH in machine.value("/proc/cmdline").split()


def boot(machine: Machine, program: bytes) -> tuple[Outcome, str]:
    """The outcome, and why the node is untuned if it is."""
    snapshot, live = probe(machine, with_pods=False, intent=Intent())
    if snapshot.kubelet.running is not None or machine.exists(layout.BOOTED):
        return Outcome(Result.UNCHANGED), snapshot.ledger.current.untuned
    machine.write(layout.BOOTED, "")
    is_undone = Transaction(machine, program, booting=True).settle()
    ledger = store.load_ledger(machine)
    if is_undone:
        if ledger.current.intent is None and not machine.exists(layout.AGENT_CONFIG):
            return Outcome(Result.ROLLED_BACK), "its first apply was interrupted, and is undone."
        program = machine.read_bytes(layout.PROGRAM) or program  # an upgrade may have been undone
    intent = stored_intent(machine, ledger)
    if is_undone or ledger.current.intent is None:  # no ledger told the probe what to read
        snapshot, live = probe(machine, with_pods=False, intent=intent)
    for _ in range(_DEVICE_WAITS):
        if not _lacks_a_device(intent, snapshot):
            break
        machine.sleep(_DEVICE_PAUSE)
        snapshot, live = probe(machine, with_pods=False, intent=intent)
    found = replace(snapshot, ledger=after_reboot(snapshot.ledger)), live
    is_off = ledger.current.switched_off
    terms = Terms(allow_drain=True, unattended=True, booting=True, switched_off=is_off)
    if snapshot.paused and not _has_kernel_switch(machine):
        _take_huge_pages(machine, ledger)
        # Without its drop-in, kubelet may kill the pods that hold our resources.
        guard_resources(machine, ledger.current, ledger.current, snapshot.kubelet)
        return Outcome(Result.SKIPPED), ledger.current.untuned
    if is_off:
        reason = _SWITCHED_OFF
    elif _has_kernel_switch(machine):
        reason = BOOTED_OFF
    else:
        try:
            outcome = converge(machine, program, intent, terms, found)
            if outcome.error is None:
                return outcome, ""
            reason = f"tuning it failed at boot: {outcome.error}"
        except InputError as error:
            reason = f"the profile did not fit at boot: {error}"
    return converge(machine, program, intent, replace(terms, untuned=reason), found), reason


def _take_huge_pages(machine: Machine, ledger: Ledger) -> None:
    """Even while paused: kubelet counts them once, and kills the pods that it has none for."""
    from tuning.features.kernel.drivers import KernelDriver
    from tuning.features.kernel.knobs import huge_page_parts

    driver = KernelDriver(machine)
    for setting in ledger.current.settings:
        if huge_page_parts(setting.target) and driver.read(setting.target) == "0":
            with contextlib.suppress(HostError, OSError):  # `verify` tells of a shortfall
                driver.write(setting.target, setting.value)


def switch(machine: Machine, program: bytes, on: bool, allow_drain: bool) -> Outcome:
    Transaction(machine, program).settle()
    terms = Terms(allow_drain, unattended=True)
    terms = terms if on else replace(terms, untuned=_SWITCHED_OFF, switched_off=True)
    return converge(machine, program, stored_intent(machine, store.load_ledger(machine)), terms)


def follow_disks(machine: Machine, program: bytes) -> Outcome:
    """After a hot-plug. Nobody asked for it, so it must not disturb kubelet."""
    Transaction(machine, program).settle()
    snapshot, live = probe(machine, intent=Intent())
    snapshot = replace(snapshot, ledger=after_hot_plug(snapshot))
    held = snapshot.ledger.current
    if snapshot.paused or not (held.intent and held.allocation):
        return Outcome(Result.SKIPPED)
    terms = Terms(unattended=True, preview=_more_than_disks)
    return converge(machine, program, held.intent, terms, (snapshot, live))


def _more_than_disks(plan: Plan, snapshot: Snapshot, live: Live) -> str | None:
    impacts = {each.impact for each in changes_to(plan.desired, snapshot, live)}
    is_resized = plan.desired.allocation != snapshot.ledger.current.allocation
    if is_resized or impacts & {Impact.KUBELET_RESTART, Impact.DRAIN}:
        return "more than the disks has changed. Run `nodetune apply`."
    return None


def set_paused(machine: Machine, paused: bool, by: str = "") -> Outcome:
    """`by` is empty for the node's owner, whose pause nobody else ends."""
    holder = machine.read(store.PAUSED)
    if by and holder not in (None, by):
        refusal = "its owner paused it\nResume it over SSH, or with `nodetune-node resume`."
        return Outcome(Result.UNCHANGED) if paused else Outcome(Result.SKIPPED, refusal)
    if paused and holder != by:
        stored_intent(machine, store.load_ledger(machine))
        machine.write(store.PAUSED, by)
    elif not paused:
        machine.delete(store.PAUSED)
    return Outcome(Result.UNCHANGED if (holder is not None) == paused else Result.CHANGED)
