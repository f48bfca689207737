"""The driver of the host's and the classes' cpusets. It writes through systemd, where it can."""

from __future__ import annotations

import functools

from tuning.features.cpu.host_cpuset import HostCpuset
from tuning.host import store, systemd
from tuning.host.cgroups.cpusets import release_units
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.host.drivers import Driver, Drivers
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.setting import Change, Kind, Target


def drivers(machine: Machine, kubelet_unit: str) -> Drivers:
    return {Kind.CGROUP: CpusetDriver(machine)}


class CpusetDriver(Driver):
    def __init__(self, machine: Machine) -> None:
        self._machine, self._cgroups = machine, Cgroups(machine)

    def read(self, target: Target) -> str | None:
        """None where no such cgroup exists."""
        if target.name == layout.V1_HOST:
            return HostCpuset(self._machine).read(target.attribute)
        cgroup = cgroup_of(target.name)
        found = self._cgroups.effective(cgroup, target.attribute)
        is_wide = target.attribute == layout.CPUS and "kubepods" in target.name
        if is_wide and found and found != self._all_cpus:
            return self._cgroups.cpus_of_parent(cgroup, store.load_partitions(self._machine).cpus)
        return found

    @functools.cached_property
    def _all_cpus(self) -> str:
        """A parent that has them all has lost none to a partition, and needs no second look."""
        return self._cgroups.everything(layout.CPUS)

    def is_due(self, change: Change) -> bool:
        return change.after is None or super().is_due(change)

    def write(self, target: Target, value: str | None) -> None:
        cgroup = cgroup_of(target.name)
        if target.name == layout.V1_HOST:
            HostCpuset(self._machine).write(target.attribute, value)
        elif value is None:
            release_units(self._machine, [cgroup], target.attribute)
        elif self._cgroups.exists(cgroup):
            systemd.set_properties(self._machine, target.name, {target.attribute: value})
