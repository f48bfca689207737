"""Host work on cgroup v1, where systemd does not manage cpusets: one cgroup holds all of it."""

from __future__ import annotations

import contextlib

from tuning.host import processes
from tuning.host.cgroups.tree import CPUSET_FILES, Cgroups
from tuning.host.machine import Machine
from tuning.model import layout

_SWEEPS = 10  # a process may fork before it is moved


class HostCpuset:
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
                cgroups.configure(
                    host, name, (value if name == attribute else None) or cgroups.everything(name)
                )
        if value is None and attribute == layout.CPUS:
            self._move(host, "")
            self._machine.delete_if_empty(cgroups.path(host))
        else:
            self._move("", host)

    def _move(self, source: str, destination: str) -> None:
        for _ in range(_SWEEPS):
            pids = self._members(source)
            if not pids:
                return
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    self._machine.write_kernel(
                        f"{self._cgroups.path(destination)}/cgroup.procs", pid
                    )
