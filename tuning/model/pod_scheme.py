"""Pods' and containers' cgroups: their names under either driver, and the files in them."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tuning.model import layout

_POD = re.compile(r"(?:.*-)?pod([0-9A-Za-z_]+)\.slice|pod([0-9A-Za-z-]+)")
_LARGEST_PAGE = 1 << 16


class Runtime(NamedTuple):
    """Patterns for the cgroups that it makes in a pod's."""

    name: str
    container: str
    monitor: str = ""  # it runs beside a container, and kubelet does not place it


_ID = "[0-9a-f]{32,}"
RUNTIMES = (
    Runtime("containerd", rf"cri-containerd-.+\.scope|{_ID}"),
    Runtime("CRI-O", rf"crio-{_ID}(\.scope)?", r"crio-conmon-.+"),
    Runtime("any other", rf"[a-z-]+-{_ID}|.+\.scope"),
)
MONITOR = re.compile("|".join(each.monitor for each in RUNTIMES if each.monitor))
CONTAINER = re.compile("|".join([*(each.container for each in RUNTIMES), MONITOR.pattern]))


def container_in(cgroup: str, container_ids: Mapping[str, str]) -> str | None:
    """The name of the container that a cgroup is of. None for a sandbox, or one not yet listed."""
    return next((name for name, id_ in container_ids.items() if id_ in cgroup), None)


def cgroup_of(unit: str) -> str:
    """a-b.slice lives in a.slice/a-b.slice. Any other name is a path already."""
    parts = unit.removesuffix(".slice").split("-") if unit.endswith(".slice") else []
    parents = ("-".join(parts[:length]) + ".slice" for length in range(1, len(parts)))
    return sys.intern("/".join([*parents, unit]))  # each feature keeps it, for each pod


def is_pod_group(name: str) -> bool:
    """A name that stands for every pod below a parent."""
    return name.endswith(("-.slice", "/pod*"))


@dataclass(frozen=True)
class PodScheme:
    """With the systemd driver the names are units; with cgroupfs, paths."""

    cgroup_root: str = ""
    driver: str = "systemd"

    @property
    def has_units(self) -> bool:
        return self.driver == "systemd"

    def _name(self, *parts: str) -> str:
        path = [*filter(None, self.cgroup_root.split("/")), "kubepods", *parts]
        if not self.has_units:
            return "/".join(path)
        words = (part.removesuffix(".slice").replace("-", "_") for part in path)
        return "-".join(words) + ".slice"

    @property
    def root(self) -> str:
        return self._name()

    @property
    def top(self) -> str:
        """The sibling of system.slice that holds all pods."""
        if self.has_units:
            return self.root.removesuffix(".slice").split("-")[0] + ".slice"
        return self.root.split("/")[0]

    @property
    def burstable(self) -> str:
        return self._name("burstable")

    @property
    def best_effort(self) -> str:
        return self._name("besteffort")

    @property
    def parents(self) -> dict[str, str]:
        return {
            "Guaranteed": self.root,
            "Burstable": self.burstable,
            "BestEffort": self.best_effort,
        }

    # systemd applies a drop-in for "a-.slice" to every slice whose name starts with "a-".
    @property
    def pods(self) -> str:
        return self._name("" if self.has_units else "pod*")

    @property
    def best_effort_pods(self) -> str:
        return self._name("besteffort", "" if self.has_units else "pod*")

    def pod(self, uid: str, qos: str) -> str:
        return self._name(*([] if qos == "Guaranteed" else [qos.lower()]), f"pod{uid}")

    def uid_in(self, name: str) -> str | None:
        match = _POD.fullmatch(name)
        return (match[2] or match[1].replace("_", "-")) if match else None


class CgroupFile(NamedTuple):
    name: str  # systemd's property
    controller: str
    v2: str
    v1: str = ""  # empty where v1 has none
    v1_name: str = ""  # systemd's property there, where that differs
    kills: bool = False  # a value below the pod's memory use would
    is_property: bool = True  # or systemd knows nothing of it


# In millicores, whatever its period.
CPU_QUOTA = CgroupFile(layout.QUOTA, "cpu", "cpu.max", "cpu.cfs_quota_us")
# In microseconds.
CPU_BURST = CgroupFile("CPUBurst", "cpu", "cpu.max.burst", "cpu.cfs_burst_us", is_property=False)


class CgroupKey(NamedTuple):
    """One value of a pod or of a container."""

    cgroup: str
    device: str  # empty where the value is not for one device
    name: str


def is_limit(name: str, wanted: int | None, found: int | None) -> bool:
    """The kernel rounds memory down to a page."""
    if name.startswith("Memory") and wanted is not None and found is not None:
        return 0 <= wanted - found < _LARGEST_PAGE
    return wanted == found
