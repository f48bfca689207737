"""Each NUMA node's kswapd and kcompactd. They bind themselves to its CPUs, even under nohz_full."""

from __future__ import annotations

import re

from tuning.features.kernel.knobs import MEMORY_DAEMONS
from tuning.host.machine import Machine
from tuning.model.idset import parse_list


class MemoryDaemons:
    """It remembers their PIDs, since the agent asks each period."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._pids: dict[str, str] | None = None

    def read(self, name: str) -> str | None:
        pid = self._pid(name)
        return self._field(pid, "Cpus_allowed_list") if pid else None

    def write(self, name: str, cpus: str) -> None:
        if pid := self._pid(name):
            self._machine.set_affinity(int(pid), parse_list(cpus))

    def _field(self, pid: str, field: str) -> str | None:
        status = self._machine.value(f"/proc/{pid}/status")
        match = re.search(rf"^{field}:\s*(\S+)", status, re.MULTILINE)
        return match[1] if match else None

    def _name(self, pid: str) -> str:
        """Empty for all others, and for a program that has only taken such a name."""
        name = self._machine.line(f"/proc/{pid}/comm")
        return name if name.startswith(MEMORY_DAEMONS) and self._field(pid, "PPid") == "2" else ""

    def _pid(self, name: str) -> str | None:
        if self._pids is None or (name in self._pids and self._name(self._pids[name]) != name):
            pids = filter(str.isdigit, self._machine.names("/proc"))
            self._pids = {self._name(pid): pid for pid in pids}
        return self._pids.get(name)
