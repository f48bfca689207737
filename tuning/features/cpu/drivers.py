"""The driver of the host's and the classes' cpusets. It writes through systemd, where it can."""

from __future__ import annotations

import contextlib
import functools

from tuning.host import processes, store, systemd
from tuning.host.cgroups.cpusets import release_units
from tuning.host.cgroups.tree import CPUSET_FILES, Cgroups, cgroup_of
from tuning.host.drivers import Driver, Drivers
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.setting import Change, Kind, Target

_SWEEPS = 10  # a process may fork before it is moved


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


class HostCpuset:
    """On v1, systemd does not manage cpusets: one cgroup holds all host work."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._cgroups = machine, Cgroups(machine)

    def _members(self, cgroup: str) -> list[str]:
        pids = self._machine.value(f"{self._cgroups.path(cgroup)}/cgroup.procs").split()
        return [pid for pid in pids if processes.user_process(self._machine, pid)]

    def read(self, attribute: str) -> str:
        own = self._cgroups.effective(layout.V1_HOST, attribute)
        everything = self._cgroups.everything(attribute)
        if not own:
            return everything
        return f"{own} and {everything}" if own != everything and self._members("") else own

    def write(self, attribute: str, value: str | None) -> None:
        cgroups, host = self._cgroups, layout.V1_HOST
        if value is None and not cgroups.exists(host):
            return
        self._machine.make_folder(cgroups.path(host))
        for name in CPUSET_FILES:  # no task can join until both are set
            if name == attribute or not cgroups.configured(host, name):
                given = value if name == attribute else None
                cgroups.configure(host, name, given or cgroups.everything(name))
        if value is None and attribute == layout.CPUS:
            self._move(host, "")
            self._machine.delete_if_empty(cgroups.path(host))
        else:
            self._move("", host)

    def _move(self, source: str, to: str) -> None:
        for _ in range(_SWEEPS):
            pids = self._members(source)
            if not pids:
                return
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    self._machine.write_kernel(f"{self._cgroups.path(to)}/cgroup.procs", pid)
