"""The driver for the host's and the classes' cpusets and I/O weights. It reads the kernel, and
writes through systemd wherever systemd owns the value."""

from __future__ import annotations

import contextlib
import functools
import posixpath
from collections.abc import Sequence

from tuning.features.blkio import store as io_store
from tuning.features.cpu.host_cpuset import HostCpuset
from tuning.host import store, systemd
from tuning.host.cgroups import tree as cgroupfs
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.setting import Setting, Target

DEFAULT_WEIGHT = "default"


def release_units(machine: Machine, unit_cgroups: Sequence[str], attribute: str) -> None:
    """With our drop-in gone, systemd cannot empty a cgroup in use; the old CPUs would stay."""
    cgroups = Cgroups(machine)
    units = {
        posixpath.basename(each): each
        for each in unit_cgroups
        if cgroups.configured(each, attribute)
    }
    for unit, shown in systemd.show(machine, list(units), [attribute]).items():
        if not shown[attribute]:
            try:
                cgroups.configure(units[unit], attribute, cgroups.everything(attribute))
            except OSError:  # systemd may drop the controller, or the pod end, at the same moment
                if cgroups.configured(units[unit], attribute):
                    raise


class CgroupDriver:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._cgroups = machine, Cgroups(machine)

    def read(self, target: Target) -> str | None:
        """None where no such cgroup exists."""
        if layout.weight_parts(target):
            # While the agent's refinement of a weight is in force, so is the weight.
            found = self.read_weight(target)
            planned, refined = io_store.load_refined(self._machine).get(str(target), (found, found))
            return planned if found == refined else found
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

    def read_weight(self, target: Target) -> str | None:
        cgroup, weight = cgroup_of(target.name), layout.weight_parts(target)
        if weight and self._cgroups.exists(cgroup, "io"):
            return self._weight(cgroup, *weight)
        return None

    def refine(self, setting: Setting, weight: str) -> None:
        self.write(setting.target, weight)
        if weight != setting.value:
            refined = io_store.load_refined(self._machine)
            refined[str(setting.target)] = setting.value, weight
            io_store.save_refined(self._machine, refined)

    def write(self, target: Target, value: str | None) -> None:
        cgroup, weight = cgroup_of(target.name), layout.weight_parts(target)
        if target.name == layout.V1_HOST:
            HostCpuset(self._machine).write(target.attribute, value)
        elif weight:
            refined = io_store.load_refined(self._machine)
            if refined.pop(str(target), None):
                io_store.save_refined(self._machine, refined)
            if self._cgroups.exists(cgroup, "io"):
                self._set_weight(target.name, *weight, value)
        elif value is None:
            release_units(self._machine, [cgroup], target.attribute)
        elif self._cgroups.exists(cgroup):
            systemd.set_properties(self._machine, target.name, {target.attribute: value})

    def _weight_file(self, cgroup: str, control: str) -> str:
        is_v1_bfq = self._cgroups.version == 1 and control == "bfq"
        name = "blkio.bfq.weight_device" if is_v1_bfq else layout.WEIGHT_FILES[control]
        return f"{self._cgroups.path(cgroup, 'io')}/{name}"

    def _weight(self, cgroup: str, control: str, disk: str) -> str:
        return (
            cgroupfs.device_line(self._machine, self._weight_file(cgroup, control), disk)
            or DEFAULT_WEIGHT
        )

    def _set_weight(self, name: str, control: str, disk: str, value: str | None) -> None:
        cgroup = cgroup_of(name)
        if value is not None and layout.is_unit(name) and self._cgroups.version == 2:
            setting = f"/dev/{disk} {layout.systemd_weight(control, int(value))}"
            systemd.set_properties(self._machine, name, {layout.WEIGHT: setting})
        # systemd never clears a disk's weight, and before 251 sets none for BFQ.
        for each in [control] if value else layout.WEIGHT_FILES:
            if self._weight(cgroup, each, disk) != (value or DEFAULT_WEIGHT):
                number = cgroupfs.disk_number(self._machine, disk)
                with contextlib.suppress(*(() if value else (FileNotFoundError,))):
                    self._machine.write_kernel(
                        self._weight_file(cgroup, each), f"{number} {value or DEFAULT_WEIGHT}"
                    )
