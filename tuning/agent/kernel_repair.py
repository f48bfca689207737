"""Holding what the agent's sandbox cannot write: the boot loader, and some sysctls."""

from tuning.engine.probe import probe
from tuning.features.kernel.boot_arguments import boot_conflicts
from tuning.features.kernel.drivers import drivers as kernel_drivers
from tuning.host import store
from tuning.host.drivers import Driver
from tuning.host.machine import Machine, describe
from tuning.model.errors import HostError
from tuning.model.setting import Change, Impact, Kind, Setting
from tuning.model.wire import Outcome, Result


def repair_kernel(machine: Machine) -> Outcome:
    """The caller holds the lock. One knob that is stuck does not hold up the others."""
    if machine.exists(store.PAUSED) or machine.exists(store.JOURNAL):
        return Outcome(Result.SKIPPED)
    drivers, repairs, failures = kernel_drivers(machine, ""), [], []
    for setting in store.load_ledger(machine).current.settings:
        try:
            if setting.target.kind in drivers:
                repairs += _repair(machine, drivers[setting.target.kind], setting)
        except (HostError, OSError) as error:
            failures.append(describe(error))
    if failures:
        return Outcome(Result.FAILED, "\n".join(failures), tuple(repairs))
    return Outcome(Result.CHANGED if repairs else Result.UNCHANGED, changes=tuple(repairs))


def _repair(machine: Machine, driver: Driver, setting: Setting) -> list[Change]:
    target, found = setting.target, driver.read(setting.target)
    if found == setting.value or (found is None and target.kind is not Kind.BOOT):
        return []
    if found is None:
        _require_no_conflict(machine, setting.value.split())
    driver.write(target, setting.value)
    return [Change(target, found, setting.value, Impact.LIVE, setting.reason)]


def _require_no_conflict(machine: Machine, words: list[str]) -> None:
    """An image's arguments are first written here, and no apply has refused them."""
    for problem in boot_conflicts(words, probe(machine, with_pods=False)[0]):
        raise HostError(f"{problem.cause}\n{problem.fix}")
