"""Holding reclaimed pods' CPU weight, quota and memory limit, and putting back what was there."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterable, Mapping

from tuning.features.colocation.sampler import working_set
from tuning.features.colocation.suppress import is_limit
from tuning.host import store, systemd
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.tree import Cgroups
from tuning.host.machine import Machine
from tuning.model import layout

Limits = Mapping[str, Mapping[str, int]]  # by cgroup, then by name
_V1_PROPERTIES = {layout.CPU_WEIGHT: "CPUShares", layout.MEMORY_MAX: "MemoryLimit"}


class PodLimits:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._cgroups = machine, Cgroups(machine)
        self._told: dict[tuple[str, str], int | None] = {}
        self._unborn: list[str] = []

    def folders_to_watch(self, parents: Iterable[str]) -> list[str]:
        """So that limits are set between a pod's sandbox and its first container."""
        cgroups = [*parents, *self._unborn] if self._unborn else []
        return [self._cgroups.path(cgroup) for cgroup in cgroups]

    def hold(self, wanted: Limits, lasting: Limits) -> Writes:
        """systemd learns only of the `lasting` ones. A share of a quota changes too often."""
        cgroups, writes = self._cgroups, Writes(self._cgroups)
        # Until a sandbox is in it, kubelet may still be setting the cgroup up.
        self._unborn = [cgroup for cgroup in wanted if not cgroups.children(cgroup)]
        wanted = {cgroup: wanted[cgroup] for cgroup in wanted.keys() - self._unborn}
        recorded = store.load_first_limits(self._machine)
        first = {
            key: value
            for key, value in recorded.items()
            if key[0] in wanted or cgroups.exists(key[0], "cpu")
        }
        found = {
            (each, name): cgroups.limit(each, name) for each in wanted for name in wanted[each]
        }
        strays = [
            (cgroup, name)
            for (cgroup, name), value in found.items()
            if not is_limit(name, wanted[cgroup][name], value) and cgroups.exists(cgroup, "cpu")
        ]
        # Every cgroup has a weight; with none to read, there is none to put back.
        known = [key for key in strays if found[key] is not None or key[1] != layout.CPU_WEIGHT]
        first = {**{key: found[key] for key in known}, **first}
        if first != recorded:
            store.save_first_limits(self._machine, first)
        for cgroup, name in strays:
            if name == layout.MEMORY_MAX and self._would_kill(cgroup, wanted[cgroup][name]):
                writes.failures.append(f"{cgroup} uses more memory than its limit already")
                continue
            with writes.to(cgroup):
                if name in lasting.get(cgroup, {}):
                    self._tell_systemd(cgroup, name, lasting[cgroup][name])
                cgroups.set_limit(cgroup, name, wanted[cgroup][name])
        left = {
            key: value for key, value in first.items() if key in found or key[0] in self._unborn
        }
        for key in first.keys() - left.keys():
            left[key] = first[key]  # to be tried again, unless this works
            with writes.to(key[0]):
                self._tell_systemd(*key, first[key])
                cgroups.set_limit(*key, first[key])
                del left[key]
        if left != first:
            store.save_first_limits(self._machine, left)
        self._told = {key: value for key, value in self._told.items() if key in found}
        return writes

    def _would_kill(self, cgroup: str, memory_limit: int) -> bool:
        return working_set(self._machine, self._cgroups, cgroup) > memory_limit

    def _tell_systemd(self, cgroup: str, name: str, value: int | None) -> None:
        """Or its next reload would undo the write."""
        if not layout.is_unit(cgroup) or self._told.get((cgroup, name), -1) == value:
            return
        text = "infinity" if value is None else str(value)
        if name == layout.QUOTA:
            text = "" if value is None else f"{math.ceil(value / 10)}%"
        key = _V1_PROPERTIES.get(name, name) if self._cgroups.version == 1 else name
        systemd.set_properties(self._machine, posixpath.basename(cgroup), {key: text}, lasting=True)
        self._told[cgroup, name] = value
