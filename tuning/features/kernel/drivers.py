"""The driver of the kernel's live knobs. A knob that this kernel lacks reads as None."""

from __future__ import annotations

import contextlib
import re

from tuning.features.kernel import irqs, knobs, nic_queues
from tuning.features.kernel.boot_loaders import BootDriver
from tuning.features.kernel.knobs import MEMORY_DAEMONS
from tuning.features.kernel.sysctls import PAIRS
from tuning.host.drivers import Driver, Drivers
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import parse_list
from tuning.model.quantity import exact_bytes
from tuning.model.setting import Change, Kind, Target

CPU_HOME, NODE_HOME = "/sys/devices/system/cpu", "/sys/devices/system/node"
_PER_CPU = {
    knobs.GOVERNOR: "cpufreq/scaling_governor",
    knobs.IDLE_LATENCY: "power/pm_qos_resume_latency_us",
}
# One value for many files: how it is read, and how written.
_REACHES = {
    knobs.IRQS: (irqs.read_reach, irqs.write_reach),
    knobs.NIC_QUEUES: (nic_queues.read_reach, nic_queues.write_reach),
}
_ODD_LATENCIES = {"0": knobs.ANY_LATENCY, "n/a": "0us"}  # by the kernel's spelling
_HUGE_PAGE_ATTEMPTS = 5


def drivers(machine: Machine, kubelet_unit: str) -> Drivers:
    return {Kind.KERNEL: KernelDriver(machine), Kind.BOOT: BootDriver(machine)}


class KernelDriver(Driver):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._daemons = MemoryDaemons(machine)

    def read(self, target: Target) -> str | None:
        machine = self._machine
        if target in _REACHES:
            return _REACHES[target][0](machine)
        if knob := knobs.FILE_KNOBS.get(target):
            asked = knob.asked_path and machine.line(knob.asked_path)
            return knob.spelling.parse(asked or machine.line(knob.path)) or None
        if target in _PER_CPU:
            return knobs.format_by_cpu(self._by_cpu(target)) or None
        if target.name == knobs.SYSCTL:
            text = machine.read(_sysctl_path(target.attribute))
            return None if text is None else " ".join(text.split())
        if target.name.startswith(knobs.MEMORY_DAEMONS):
            return self._daemons.read(target.name)
        return self._huge_pages(target)

    def write(self, target: Target, value: str | None) -> None:
        machine = self._machine
        if value is None:
            return
        if target in _REACHES:
            _REACHES[target][1](machine, value)
        elif knob := knobs.FILE_KNOBS.get(target):
            machine.write_kernel(knob.path, knob.spelling.format(value))
        elif target in _PER_CPU:
            self._write_by_cpu(target, knobs.parse_by_cpu(value))
        elif target.name == knobs.SYSCTL:
            # The kernel refuses this zero, and gives it when the partner is written, next.
            if not (value == "0" and target.attribute in dict(PAIRS)):
                machine.write_kernel(_sysctl_path(target.attribute), value)
        elif target.name.startswith(knobs.MEMORY_DAEMONS):
            self._daemons.write(target.name, value)
        else:
            self._write_huge_pages(target, value)

    def is_due(self, change: Change) -> bool:
        # One value stands for many, so a move that was cut short can read as the old one.
        return change.target in _REACHES or super().is_due(change)

    def frees(self, change: Change) -> bool:
        """Huge pages of another size may need that memory."""
        before, after = change.before or "", change.after or ""
        if knobs.huge_page_parts(change.target) and before.isdigit() and after.isdigit():
            return int(after) < int(before)
        return super().frees(change)

    def _by_cpu(self, target: Target) -> dict[int, str]:
        machine, is_latency = self._machine, target == knobs.IDLE_LATENCY
        if is_latency and machine.line(f"{CPU_HOME}/cpuidle/current_driver") in ("", "none"):
            return {}  # the files are there, and nothing heeds them
        texts = {
            cpu: machine.line(f"{CPU_HOME}/cpu{cpu}/{_PER_CPU[target]}")
            for cpu in parse_list(machine.line(f"{CPU_HOME}/online"))
        }
        return {
            cpu: _ODD_LATENCIES.get(text, f"{text}us") if is_latency else text
            for cpu, text in texts.items()
            if text
        }

    def _write_by_cpu(self, target: Target, values: dict[int, str]) -> None:
        spellings = {ours: kernels for kernels, ours in _ODD_LATENCIES.items()}
        for cpu, found in sorted(self._by_cpu(target).items()):
            value = values.get(cpu, found)
            if value != found:
                if target == knobs.IDLE_LATENCY:
                    value = spellings.get(value, value.removesuffix("us"))
                self._machine.write_kernel(f"{CPU_HOME}/cpu{cpu}/{_PER_CPU[target]}", value)

    def _huge_pages(self, target: Target) -> str | None:
        """Pages that are given up while in use stay as surplus, until they are free."""
        total = self._machine.line(f"{_pool(target)}/nr_hugepages")
        surplus = self._machine.line(f"{_pool(target)}/surplus_hugepages")
        return str(int(total) - int(surplus or 0)) if total else None

    def _write_huge_pages(self, target: Target, count: str) -> None:
        """The kernel grants what it can, and reports no error."""
        machine, parts = self._machine, knobs.huge_page_parts(target)
        if parts is None:
            raise HostError(f"{target} is no knob that nodetune knows")
        for _ in range(_HUGE_PAGE_ATTEMPTS):
            machine.write_kernel(f"{_pool(target)}/nr_hugepages", count)
            granted = self._huge_pages(target)
            if granted == count:
                return
            with contextlib.suppress(OSError):  # a kernel may be built without it
                machine.write_kernel(f"{NODE_HOME}/{target.name}/compact", "1")
            machine.sleep(1)
        raise HostError(
            f"NUMA node {parts[0]} needs {count} huge pages of {exact_bytes(parts[1])}, and the "
            f"kernel granted {granted}\nAsk for fewer, or take them at boot with `atBoot: true`."
        )


def _pool(target: Target) -> str:
    return layout.safe_path(f"{NODE_HOME}/{target.name}/hugepages/{target.attribute}")


def _sysctl_path(name: str) -> str:
    return layout.safe_path(f"/proc/sys/{name.translate(str.maketrans('./', '/.'))}")


class MemoryDaemons:
    """kswapd and kcompactd bind themselves to their NUMA node's CPUs, even under nohz_full. Their
    PIDs are remembered, since the agent asks each period."""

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
