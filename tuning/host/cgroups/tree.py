"""The cgroup tree, v1 or v2. A cgroup is named by its path below a hierarchy's root."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from tuning.host import store
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.idset import IdSet, format_list, parse_list
from tuning.model.kube.placement import MEMBER
from tuning.model.pod_scheme import CONTAINER, CPU_BURST, CPU_QUOTA, CgroupFile, PodScheme
from tuning.model.pod_scheme import cgroup_of as cgroup_of

ROOT = "/sys/fs/cgroup"
CPUSET_FILES = {layout.CPUS: "cpuset.cpus", layout.MEMS: "cpuset.mems"}
EXCLUSIVE, PARTITION = "cpuset.cpus.exclusive", "cpuset.cpus.partition"
_EFFECTIVE = {
    1: {layout.CPUS: "cpuset.effective_cpus", layout.MEMS: "cpuset.effective_mems"},
    2: {layout.CPUS: "cpuset.cpus.effective", layout.MEMS: "cpuset.mems.effective"},
}
_V1_CONTROLLERS = {"cpuset": "cpuset", "cpu": "cpu", "io": "blkio", "memory": "memory"}
_V1_UNLIMITED = 1 << 62


class PodPlace(NamedTuple):
    qos: str
    cgroup: str


class Cgroups:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.version = 2 if machine.exists(f"{ROOT}/cgroup.controllers") else 1
        self._children: dict[str, list[str]] = {}
        self._most_remembered = 64

    def controllers(self) -> tuple[str, ...]:
        """By their v2 names."""
        if self.version == 2:
            return tuple(self._machine.value(f"{ROOT}/cgroup.controllers").split())
        return tuple(name for name in _V1_CONTROLLERS if self._machine.exists(self.path("", name)))

    def path(self, cgroup: str, controller: str = "cpuset") -> str:
        if self.version == 2:
            return f"{ROOT}/{cgroup}"
        return f"{ROOT}/{_V1_CONTROLLERS.get(controller, controller)}/{cgroup}"

    def exists(self, cgroup: str, controller: str = "cpuset") -> bool:
        return self._machine.exists(self.path(cgroup, controller))

    def has_children(self, cgroup: str) -> bool:
        return self._machine.folder_count(self.path(cgroup)) > 0 or bool(self.children(cgroup))

    def children(self, cgroup: str, trusted: Callable[[str], object] = lambda _: 0) -> list[str]:
        """Listing some 70 files is slow. As many as before, and all still there, are the same."""
        home, names = self.path(cgroup), self._children.get(cgroup)
        if (
            names is None
            or len(names) != self._machine.folder_count(home)
            or not all(trusted(name) or self._machine.exists(f"{home}/{name}") for name in names)
        ):
            if len(self._children) >= self._most_remembered:
                self._children.clear()
            names = self._children[cgroup] = self._machine.folders(home)
        return [f"{cgroup}/{name}" for name in names]

    def is_populated(self, cgroup: str) -> bool:
        if self.version == 2:
            return "populated 1" in self._machine.value(f"{self.path(cgroup)}/cgroup.events")
        own = self._machine.value(f"{self.path(cgroup)}/cgroup.procs")
        return bool(own) or any(map(self.is_populated, self.children(cgroup)))

    def pods(self, scheme: PodScheme) -> dict[str, PodPlace]:
        """By UID."""
        found = {}
        for qos, parent in scheme.parents.items():
            home = cgroup_of(parent)
            for name in self._machine.folders(self.path(home)):
                uid = scheme.uid_in(name)
                if uid:
                    found[uid] = PodPlace(qos, f"{home}/{name}")
        self._most_remembered = 64 + 8 * len(found)  # or those long gone would add up
        return found

    def containers(self, pod: str) -> list[str]:
        return [child for child in self.children(pod) if CONTAINER.fullmatch(child, len(pod) + 1)]

    def last_seen_containers(self, pod: str) -> list[str]:
        """Cheaper, and the same as `containers` unless one of them proves to be gone."""
        children = self.children(pod, CONTAINER.fullmatch)
        return [child for child in children if CONTAINER.fullmatch(child, len(pod) + 1)]

    def with_leaves(self, *cgroups: str) -> list[str]:
        """crun runs a container, and sets its limits, in a cgroup inside the container's scope."""
        leaves = (f"{each}/container" for each in cgroups)
        return [*cgroups, *filter(self.exists, leaves)]

    def configured(self, cgroup: str, attribute: str) -> str:
        return self._machine.value(f"{self.path(cgroup)}/{CPUSET_FILES[attribute]}")

    def configure(self, cgroup: str, attribute: str, value: str) -> None:
        self._machine.write_kernel(f"{self.path(cgroup)}/{CPUSET_FILES[attribute]}", value)

    def effective(self, cgroup: str, attribute: str) -> str | None:
        """What the kernel really allows; None if the cgroup is gone."""
        name = _EFFECTIVE[self.version][attribute]
        value = self._machine.line(f"{self.path(cgroup)}/{name}")
        if value or not self.exists(cgroup):
            return value or None
        # Without the controller, a v2 cgroup has its parent's.
        inherits = cgroup and self.version == 2
        return self.effective(cgroup.rpartition("/")[0], attribute) if inherits else ""

    def everything(self, attribute: str) -> str:
        if attribute == layout.CPUS and self.version == 2:
            return self.cpus_of_parent("", store.load_partitions(self._machine).cpus) or ""
        return self.effective("", attribute) or ""

    def cpus_of_parent(self, cgroup: str, partitioned: IdSet) -> str | None:
        """A partition's CPUs leave every effective set but its own. This counts them back in."""
        found = self.effective(cgroup, layout.CPUS)
        if not (found and partitioned):
            return found
        allowed = parse_list(self.configured(cgroup, layout.CPUS)) or partitioned
        return format_list(parse_list(found) | (partitioned & allowed))

    def has_partitions(self, cgroup: str) -> bool:
        """Whether the kernel can make one below a parent that is none: a remote partition."""
        top = cgroup.partition("/")[0]
        return self.version == 2 and self._machine.exists(f"{self.path(top)}/{EXCLUSIVE}")

    def partition(self, cgroup: str) -> str | None:
        if not self.has_partitions(cgroup):
            return None
        return self._machine.line(f"{self.path(cgroup)}/{PARTITION}") or MEMBER

    def quota(self, cgroup: str) -> str | None:
        """The CFS quota and its period, in microseconds; None for no limit."""
        home = self.path(cgroup, "cpu")
        if self.version == 2:
            value = self._machine.value(f"{home}/cpu.max")
        else:
            files = (f"{home}/cpu.cfs_{name}_us" for name in ("quota", "period"))
            value = " ".join(map(self._machine.value, files))
        return value if value[:1].isdigit() else None

    def limit(self, cgroup: str, file: CgroupFile) -> int | None:
        """None for no limit."""
        if file == CPU_QUOTA:
            quota, _, period = (self.quota(cgroup) or "").partition(" ")
            return round(int(quota) * 1000 / int(period)) if period else None
        text = self._machine.line(self._file(cgroup, file))
        return int(text) if text.isdigit() and int(text) < _V1_UNLIMITED else None

    def set_limit(self, cgroup: str, file: CgroupFile, value: int | None) -> None:
        path, is_v2 = self._file(cgroup, file), self.version == 2
        text = str(value) if value is not None else "max" if is_v2 else "-1"
        if file == CPU_QUOTA and value is not None:
            words = self._machine.line(path.replace("cfs_quota", "cfs_period")).split()
            period = int(words[-1]) if words and words[-1].isdigit() else 100000
            text = f"{max(1000, value * period // 1000)}{f' {period}' * is_v2}"
        self._machine.write_kernel(path, text)

    def fit_burst(self, cgroup: str, quota_millis: int) -> None:
        """The kernel refuses a quota below the burst."""
        burst, period = self.limit(cgroup, CPU_BURST), (self.quota(cgroup) or "").split()[1:]
        if burst and burst > (most := quota_millis * int(period[0] if period else 0) // 1000):
            self.set_limit(cgroup, CPU_BURST, most)

    def _file(self, cgroup: str, file: CgroupFile) -> str:
        return f"{self.path(cgroup, file.controller)}/{file.v2 if self.version == 2 else file.v1}"

    def working_set(self, cgroup: str) -> int:
        home, is_v1 = self.path(cgroup, "memory"), self.version == 1
        used = self._machine.line(f"{home}/memory.{'usage_in_bytes' if is_v1 else 'current'}")
        cache = counter(
            self._machine.value(f"{home}/memory.stat"), f"{'total_' * is_v1}inactive_file"
        )
        return max(0, int(used) - (cache or 0)) if used.isdigit() else 0


def disk_number(machine: Machine, disk: str) -> str:
    return machine.value(f"/sys/block/{disk}/dev")


def device_line(machine: Machine, path: str, disk: str) -> str | None:
    """The rest of the line for this disk, in a file keyed by MAJOR:MINOR."""
    lines = dict(line.partition(" ")[::2] for line in machine.value(path).splitlines())
    return lines.get(disk_number(machine, disk))


def counter(text: str, name: str) -> int | None:
    match = re.search(rf"^{name} +(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else None
