"""The drivers of disks' controls, and of the classes' I/O weights."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping

from tuning.features.cpu.drivers import CpusetDriver
from tuning.host import systemd
from tuning.host.cgroups import tree
from tuning.host.cgroups.tree import cgroup_of
from tuning.host.drivers import Driver, Drivers
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.setting import Kind, Setting, Target

_UNSET = "default"


def drivers(machine: Machine, kubelet_unit: str) -> Drivers:
    return {Kind.DISK: DiskDriver(machine), Kind.CGROUP: WeightDriver(machine)}


class DiskDriver(Driver):
    def read(self, target: Target) -> str | None:
        disk = target.name.removeprefix("/dev/")
        if not tree.disk_number(self._machine, disk):
            return None
        if target.attribute == layout.BFQ_STRICT:
            return self._machine.value(_strict_file(disk)) or None
        if target.attribute != layout.SCHEDULER:
            line = tree.device_line(self._machine, f"{tree.ROOT}/{target.attribute}", disk)
            if line and "ctrl=user" in line:
                return line
            # The kernel's own figures change as it goes, and writing them would fix them.
            if target.attribute == layout.IOCOST_MODEL:
                return layout.IOCOST_AUTO
            return "enable=1" if line and line.startswith("enable=1") else layout.IOCOST_OFF
        queue = f"/sys/block/{disk}/queue"
        active = re.search(r"\[(.+)\]", self._machine.value(f"{queue}/scheduler"))
        if active and active[1] == "bfq":
            return f"bfq low_latency={self._machine.value(f'{queue}/iosched/low_latency')}"
        return active[1] if active else "none"

    def write(self, target: Target, value: str | None) -> None:
        disk = layout.safe_name(target.name.removeprefix("/dev/"))
        if target.attribute == layout.BFQ_STRICT:
            if self.read(target):  # the file comes and goes with BFQ, and starts at 0
                self._machine.write_kernel(_strict_file(disk), value or "0")
            return
        if value is None:
            return
        if target.attribute != layout.SCHEDULER:
            line = value if "ctrl=" in value else f"{value} {layout.IOCOST_AUTO}"
            number = tree.disk_number(self._machine, disk)
            self._machine.write_kernel(f"{tree.ROOT}/{target.attribute}", f"{number} {line}")
            return
        scheduler, _, low_latency = value.partition(" low_latency=")
        self._machine.write_kernel(f"/sys/block/{disk}/queue/scheduler", scheduler)
        if low_latency:
            self._machine.write_kernel(f"/sys/block/{disk}/queue/iosched/low_latency", low_latency)


def _strict_file(disk: str) -> str:
    return f"/sys/block/{disk}/queue/iosched/{layout.BFQ_STRICT}"


class WeightDriver(CpusetDriver):
    """Weights and cpusets are of one kind: a unit's properties."""

    def read(self, target: Target) -> str | None:
        if not layout.weight_parts(target):
            return super().read(target)
        # While the agent's refinement of a weight is in force, so is the weight.
        found = self.read_weight(target)
        planned, refined = load_refined(self._machine).get(str(target), (found, found))
        return planned if found == refined else found

    def write(self, target: Target, value: str | None) -> None:
        weight = layout.weight_parts(target)
        if weight is None:
            super().write(target, value)
            return
        refined = load_refined(self._machine)
        if refined.pop(str(target), None):
            save_refined(self._machine, refined)
        if self._cgroups.exists(cgroup_of(target.name), "io"):
            self._set_weight(target.name, *weight, value)

    def read_weight(self, target: Target) -> str | None:
        cgroup, weight = cgroup_of(target.name), layout.weight_parts(target)
        if weight and self._cgroups.exists(cgroup, "io"):
            return self._weight(cgroup, *weight)
        return None

    def refine(self, setting: Setting, weight: str) -> None:
        self.write(setting.target, weight)
        if weight != setting.value:
            refined = load_refined(self._machine)
            refined[str(setting.target)] = setting.value, weight
            save_refined(self._machine, refined)

    def _weight_file(self, cgroup: str, control: str) -> str:
        is_v1_bfq = self._cgroups.version == 1 and control == "bfq"
        name = "blkio.bfq.weight_device" if is_v1_bfq else layout.WEIGHT_FILES[control]
        return f"{self._cgroups.path(cgroup, 'io')}/{name}"

    def _weight(self, cgroup: str, control: str, disk: str) -> str:
        return tree.device_line(self._machine, self._weight_file(cgroup, control), disk) or _UNSET

    def _set_weight(self, name: str, control: str, disk: str, value: str | None) -> None:
        cgroup = cgroup_of(name)
        if value is not None and layout.is_unit(name) and self._cgroups.version == 2:
            setting = f"/dev/{disk} {layout.systemd_weight(control, int(value))}"
            systemd.set_properties(self._machine, name, {layout.WEIGHT: setting})
        # systemd never clears a disk's weight, and on v1 is not told of it.
        for each in [control] if value else layout.WEIGHT_FILES:
            if self._weight(cgroup, each, disk) != (value or _UNSET):
                line = f"{tree.disk_number(self._machine, disk)} {value or _UNSET}"
                with contextlib.suppress(*(() if value else (FileNotFoundError,))):
                    self._machine.write_kernel(self._weight_file(cgroup, each), line)


def load_refined(machine: Machine) -> dict[str, tuple[str, str]]:
    """By target: a class slice's planned weight, and the one that stands in for it now."""
    lines = re.findall(r"^(.+) (\d+) (\d+)$", machine.value(layout.REFINED_WEIGHTS), re.MULTILINE)
    return {target: (planned, refined) for target, planned, refined in lines}


def save_refined(machine: Machine, refined: Mapping[str, tuple[str, str]]) -> None:
    lines = [" ".join((target, *both)) for target, both in refined.items()]
    machine.write_lines(layout.REFINED_WEIGHTS, lines)
