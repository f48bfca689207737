"""The one writer of pods' and containers' cgroups. Features hand it the values that they want.

It writes what differs, and puts back what is no longer wanted. The caller holds the lock.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Optional, Protocol

from tuning.host.cgroups.cpusets import (
    PodWriter,
    TreeWriter,
    UnitWriter,
    Wanted,
    Writes,
    release_units,
)
from tuning.host.cgroups.tree import CPUSET_FILES, Cgroups
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.idset import EMPTY, IdSet
from tuning.model.pod_scheme import CgroupKey, PodScheme

Values = dict[CgroupKey, Optional[int]]  # None is no limit, or the default

_LINE = re.compile(r"^(\S+) (?:(\S+) )?(\w+) (\d+|None)$", re.MULTILINE)
_QUOTA_LINE = re.compile(r"^(\S+) (\d+) ([1-9]\d*)$", re.MULTILINE)  # as in cpu.max
_QUOTA_RECORDS = (layout.ORIGINAL_QUOTAS, layout.NRI_QUOTAS)


class ValueFiles(Protocol):
    """How one family of values is read and written."""

    record: str  # the file that keeps their originals

    def exists(self, key: CgroupKey) -> bool: ...

    def read(self, keys: Collection[CgroupKey]) -> dict[CgroupKey, int]:
        """Those that are set."""

    def holds(self, key: CgroupKey, wanted: int | None, found: int | None) -> bool: ...

    def original(self, key: CgroupKey, found: int | None) -> Values:
        """What to put back later, if that is known."""

    def write(self, key: CgroupKey, value: int | None) -> None: ...

    def restore(self, key: CgroupKey, original: int | None, found: int | None) -> bool:
        """True if that has cleared the cgroup's other values too."""


class Reconciler:
    def __init__(self, machine: Machine, scheme: PodScheme) -> None:
        self.machine, self.scheme, self.cgroups = machine, scheme, Cgroups(machine)
        self.through_systemd = scheme.has_units and self.cgroups.version == 2
        self._records: dict[str, tuple[object, Values]] = {}

    def cpuset_writer(
        self, writes: Writes, pinned: Collection[str], partitioned: IdSet = EMPTY
    ) -> PodWriter:
        """Cpusets nest, so they move as a tree, and their original is the whole machine."""
        if self.through_systemd:
            return UnitWriter(self.machine, self.cgroups, writes, pinned)
        return TreeWriter(self.machine, self.cgroups, writes, pinned, self.scheme, partitioned)

    def release_cpusets(self, pinned: Collection[str], writes: Writes) -> None:
        everything = {name: self.cgroups.everything(name) for name in CPUSET_FILES}
        pods = {
            uid: Wanted(each.cgroup, everything, True)
            for uid, each in self.cgroups.pods(self.scheme).items()
        }
        writer = self.cpuset_writer(writes, pinned)
        if self.through_systemd:
            writer.prepare({}, set())
            for name in CPUSET_FILES:
                release_units(self.machine, [each.cgroup for each in pods.values()], name)
        writer.enforce(pods, dict.fromkeys(self.scheme.parents, everything))

    def read(self, files: ValueFiles, keys: Iterable[CgroupKey]) -> dict[CgroupKey, int]:
        """These values, and those that are held."""
        return files.read({*keys, *self._originals(files.record)})

    def hold(
        self,
        files: ValueFiles,
        wanted: Mapping[CgroupKey, int | None],
        writes: Writes,
        found: Mapping[CgroupKey, int] | None = None,
        spared: Collection[str] = (),
        never_set: Values | None = None,
    ) -> None:
        """`found` is from `read`, where a decision needed it. `spared` cgroups stay as they are.
        `never_set` holds originals that were kept from their cgroups before those were made."""
        wanted = {key: value for key, value in wanted.items() if key.cgroup not in spared}
        found = self.read(files, wanted) if found is None else found
        differing = [
            key
            for key, value in wanted.items()
            if not files.holds(key, value, found.get(key)) and files.exists(key)
        ]
        originals = {
            key: value
            for key, value in {**(never_set or {}), **self._originals(files.record)}.items()
            if key in wanted or files.exists(key)
        }
        for key in differing:
            # Where we want none, a value is its owner's latest, as after a resize.
            if key not in originals or wanted[key] is None:
                originals.update(
                    self._taken_over(key, files) or files.original(key, found.get(key))
                )
        # Before any write, so that a crash in between leaves nothing behind for good.
        self._save(files.record, originals)
        for key in [each for each in originals if each not in wanted and each.cgroup not in spared]:
            with writes.to(key.cgroup):  # one that fails stays on record, and is tried again
                if files.restore(key, originals[key], found.get(key)):
                    differing += [each for each in wanted if each.cgroup == key.cgroup]
                del originals[key]
        # Those that fall go first, so that no total is passed on the way.
        for key in sorted(differing, key=lambda key: (wanted[key] or 0) > found.get(key, math.inf)):
            with writes.to(key.cgroup):
                files.write(key, wanted[key])
        self._save(files.record, originals)

    def _taken_over(self, key: CgroupKey, files: ValueFiles) -> Values:
        """A quota passes from one feature to another as its pod changes class. So does its
        original, since what the cgroup has now is the other feature's."""
        for record in {layout.ORIGINAL_QUOTAS, layout.ORIGINAL_LIMITS} - {files.record}:
            others = dict(self._originals(record))
            if key in others:
                original = others.pop(key)
                self._save(record, others)
                return {key: original}
        return {}

    def _originals(self, record: str) -> Values:
        stamp = self.machine.stamp(record)  # a transaction writes them too
        if record not in self._records or self._records[record][0] != stamp:
            self._records[record] = stamp, load_originals(self.machine, record)
        return self._records[record][1]

    def _save(self, record: str, originals: Values) -> None:
        if originals != self._originals(record):
            save_originals(self.machine, record, originals)
            self._records[record] = self.machine.stamp(record), dict(originals)


def load_originals(machine: Machine, record: str) -> Values:
    """What cgroups held before nodetune wrote them. Each feature has its own `record`."""
    text = machine.value(record)
    if record in _QUOTA_RECORDS:
        return {
            CgroupKey(cgroup, "", layout.QUOTA): round(int(quota) * 1000 / int(period))
            for cgroup, quota, period in _QUOTA_LINE.findall(text)
        }
    return {
        CgroupKey(*map(sys.intern, key)): int(value) if value.isdigit() else None
        for *key, value in _LINE.findall(text)
    }


def save_originals(machine: Machine, record: str, originals: Values) -> None:
    lines = [f"{' '.join(filter(None, key))} {value}" for key, value in originals.items()]
    if record in _QUOTA_RECORDS:
        lines = [f"{key.cgroup} {value * 100} 100000" for key, value in originals.items() if value]
    machine.write_lines(record, lines)
