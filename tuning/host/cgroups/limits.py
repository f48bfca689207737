"""Pods' limits and CPU weights: files with one number, which systemd writes too."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Collection, Iterable, Mapping

from tuning.host import systemd
from tuning.host.cgroups.reconciler import Reconciler, ValueFiles, Values
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.pod_scheme import CPU_BURST, CPU_QUOTA, CgroupFile, CgroupKey, is_limit


class LimitFiles(ValueFiles):
    """`lasting` holds what systemd is told, or its next reload would undo the write."""

    def __init__(self, reconciler: Reconciler, record: str, files: Iterable[CgroupFile]) -> None:
        self.record, self._files = record, {each.name: each for each in files}
        self._machine, self._cgroups = reconciler.machine, reconciler.cgroups
        self._told: dict[CgroupKey, int | None] = {}
        self.lasting: Mapping[CgroupKey, int | None] = {}

    def exists(self, key: CgroupKey) -> bool:
        file = self._files.get(key.name)
        return file is not None and self._cgroups.exists(key.cgroup, file.controller)

    def read(self, keys: Collection[CgroupKey]) -> dict[CgroupKey, int]:
        self._told = {key: value for key, value in self._told.items() if key in keys}
        known = (key for key in keys if key.name in self._files)
        found = ((key, self._cgroups.limit(key.cgroup, self._files[key.name])) for key in known)
        return {key: value for key, value in found if value is not None}

    def holds(self, key: CgroupKey, wanted: int | None, found: int | None) -> bool:
        return is_limit(key.name, wanted, found)

    def original(self, key: CgroupKey, found: int | None) -> Values:
        # Every cgroup has a weight; with none to read, there is none to put back.
        return {} if found is None and key.name == layout.CPU_WEIGHT else {key: found}

    def write(self, key: CgroupKey, value: int | None) -> None:
        file = self._files[key.name]
        if file.kills and value is not None and self._cgroups.working_set(key.cgroup) > value:
            raise HostError(f"{key.cgroup} uses more memory than its limit already")
        self._make_way(key, value)
        if file.controller == "memory":  # the writer does the reclaim, which must not be systemd
            self._cgroups.set_limit(key.cgroup, file, value)
            self._told.pop(key, None)  # whoever changed it may have told systemd
        # A limit that is back where none is wanted came through systemd.
        try:
            if key in self.lasting and (value is None or self._told.get(key) != self.lasting[key]):
                self._tell_systemd(key, self.lasting[key])
        finally:  # last, since systemd rounds; and whether or not it answers
            self._cgroups.set_limit(key.cgroup, file, value)

    def restore(self, key: CgroupKey, original: int | None, found: int | None) -> bool:
        if original and key.name == CPU_BURST.name and (quota := self._cgroups.quota(key.cgroup)):
            original = min(original, int(quota.split()[0]))  # the kernel refuses more
        self._make_way(key, original)
        try:
            self._tell_systemd(key, original)
        finally:
            self._cgroups.set_limit(key.cgroup, self._files[key.name], original)
        return False

    def _make_way(self, key: CgroupKey, value: int | None) -> None:
        if key.name == layout.QUOTA and value is not None:
            self._cgroups.fit_burst(key.cgroup, value)

    def _tell_systemd(self, key: CgroupKey, value: int | None) -> None:
        file, text = self._files[key.name], "infinity" if value is None else str(value)
        if file == CPU_QUOTA:
            text = "" if value is None else f"{math.ceil(value / 10)}%"
        if file.is_property and layout.is_unit(key.cgroup):
            name = (self._cgroups.version == 1 and file.v1_name) or file.name
            unit = posixpath.basename(key.cgroup)
            systemd.set_properties(self._machine, unit, {name: text}, lasting=True)
            self._told[key] = value
