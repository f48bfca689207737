"""Making changes in a safe order. Applying, undoing and repairing all come through here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from tuning.features.kernel import knobs
from tuning.host import systemd
from tuning.host.drivers import Driver
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.kube.pod_scheme import is_pod_group
from tuning.model.layout import AGENT
from tuning.model.setting import Change, Kind, Trigger


def execute(
    machine: Machine,
    drivers: dict[Kind, Driver],
    changes: Sequence[Change],
    pods_and_kubelet: Callable[[], None] = lambda: None,
    manage_agent: bool = True,
    attempt: Callable[[Callable[[], None]], None] = lambda step: step(),
) -> None:
    """`attempt` runs each step, so that an undo can go on past one that fails."""
    # The agent and the boot unit go last, so that they can still settle an interrupted removal.
    own_removals = [
        each for each in changes if each.after is None and each.target.name in layout.AGENT_FILES
    ]
    others = [each for each in changes if each not in own_removals]

    def write_one(change: Change) -> None:
        driver = drivers[change.target.kind]
        is_release = change.after is None and change.target.kind is Kind.CGROUP
        # One value stands for all IRQs, so a move that was cut short can read as the old one.
        if is_release or change.target == knobs.IRQS or driver.read(change.target) != change.after:
            driver.write(change.target, change.after)

    def write(batch: Iterable[Change], *kinds: Kind) -> None:
        chosen = [each for each in batch if each.target.kind in kinds]
        for change in sorted(chosen, key=_rank):
            attempt(functools.partial(write_one, change))
        if any(Trigger.RELOAD in each.triggers for each in chosen):
            attempt(lambda: systemd.reload(machine))
        if any(Trigger.IRQBALANCE in each.triggers for each in chosen):
            attempt(lambda: systemd.restart_if_running(machine, layout.IRQBALANCE))

    write(others, Kind.DISK, Kind.PROGRAM, Kind.FILE, Kind.LINK, Kind.FLAG)
    write(others, Kind.KERNEL)
    write((each for each in others if not is_pod_group(each.target.name)), Kind.CGROUP)
    attempt(pods_and_kubelet)
    write(others, Kind.BOOT)
    if manage_agent:
        service = next((each for each in others if each.target == AGENT), None)
        if service:
            write([service], Kind.SERVICE)
        elif any(Trigger.AGENT in each.triggers for each in others):
            attempt(lambda: drivers[Kind.SERVICE].write(AGENT, "active"))
    write(own_removals, *Kind)


def _rank(change: Change) -> tuple[bool, int, bool]:
    """The boot unit is in place before anything that it may have to undo. Releases go first."""
    is_agent = change.target.name in layout.AGENT_FILES
    is_release = change.after is None or _frees_pages(change)
    return not is_agent, list(Kind).index(change.target.kind), not is_release


def _frees_pages(change: Change) -> bool:
    """Pages of another size may need that memory."""
    before, after = change.before or "", change.after or ""
    is_count = knobs.huge_page_parts(change.target) and before.isdigit() and after.isdigit()
    return bool(is_count) and int(after) < int(before)
