"""Making changes in a safe order. Applying, undoing and repairing all come through here."""

import functools
from collections.abc import Callable, Iterable, Sequence

from tuning.features import EVERY_FEATURE
from tuning.features.contract import DRIVERS
from tuning.host import systemd
from tuning.host.drivers import Drivers, ServiceDriver, file_drivers
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.layout import AGENT
from tuning.model.pod_scheme import is_pod_group
from tuning.model.setting import FILES, Change, Kind, Trigger


def drivers_for(
    machine: Machine,
    kubelet_unit: str,
    programs: Iterable[bytes] = (),
    features: Iterable[str] = EVERY_FEATURE,
) -> Drivers:
    drivers = {**file_drivers(machine, programs), Kind.SERVICE: ServiceDriver(machine)}
    for hook in DRIVERS.of(features):
        drivers.update(hook(machine, kubelet_unit))
    return drivers


def execute(
    machine: Machine,
    drivers: Drivers,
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
        if driver.is_due(change):
            driver.write(change.target, change.after)

    def rank(change: Change) -> tuple[bool, int, bool]:
        """The boot unit is in place before anything that it may have to undo."""
        kind, is_agent = change.target.kind, change.target.name in layout.AGENT_FILES
        return not is_agent, list(Kind).index(kind), not drivers[kind].frees(change)

    def write(batch: Iterable[Change], *kinds: Kind) -> None:
        chosen = [each for each in batch if each.target.kind in kinds]
        for change in sorted(chosen, key=rank):
            attempt(functools.partial(write_one, change))
        if any(Trigger.RELOAD in each.triggers for each in chosen):
            attempt(lambda: systemd.reload(machine))
        if any(Trigger.IRQBALANCE in each.triggers for each in chosen):
            attempt(lambda: systemd.restart_if_running(machine, layout.IRQBALANCE))

    write(others, Kind.DISK, *FILES)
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
    if manage_agent and any(each.target.name.endswith(layout.BOOT_UNIT) for each in own_removals):
        attempt(lambda: systemd.stop_if_active(machine, layout.BOOT_UNIT))
    write(own_removals, *Kind)
