"""Holding pods' I/O weights and limits, and putting back what was there."""

from __future__ import annotations

import contextlib
import errno
import posixpath
from collections.abc import Collection, Mapping

from tuning.features.blkio import store as io_store
from tuning.features.blkio.files import IoFiles
from tuning.host import systemd
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.tree import Cgroups
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.sections.blkio import BFQ, DEFAULT_WEIGHT, IOCOST, MOST, Knob


class IoHolder:
    def __init__(self, machine: Machine, cgroups: Cgroups) -> None:
        self._machine, self._cgroups = machine, cgroups
        self._firsts: dict[Knob, int | None] = {}
        self._stamp: object = None

    def found(self, files: IoFiles, knobs: Collection[Knob]) -> dict[Knob, int]:
        """The values of these knobs, and of those that are held."""
        stamp = self._machine.stamp(io_store.FIRSTS)
        if stamp != self._stamp:  # a transaction writes it too
            self._firsts, self._stamp = io_store.load_firsts(self._machine), stamp
        return files.read({(each.cgroup, each.name) for each in (*knobs, *self._firsts)})

    def hold(
        self, files: IoFiles, wanted: Mapping[Knob, int], found: Mapping[Knob, int], writes: Writes
    ) -> None:
        strays = [
            knob
            for knob, value in wanted.items()
            if found.get(knob, None if knob.name in MOST else DEFAULT_WEIGHT) != value
        ]
        # A pod's weight for one disk can only be ours, if only by way of systemd.
        originals = {knob: found.get(knob) if knob.name in MOST else None for knob in strays}
        # Before any write, so that a crash in between leaves nothing behind for good.
        self._record({**originals, **self._firsts})
        left = {knob: first for knob, first in self._firsts.items() if knob in wanted}
        for knob in self._firsts.keys() - wanted.keys():
            first, is_systemds = self._firsts[knob], self._is_systemds(knob)
            # With BFQ off, the kernel has forgotten the weight, but systemd has not.
            if found.get(knob, first) != first or (is_systemds and self._exists(knob)):
                left[knob] = first  # to be tried again, unless this works
                with writes.to(knob.cgroup):
                    if is_systemds:
                        self._take_from_systemd(files, knob)
                        strays += [each for each in wanted if each.cgroup == knob.cgroup]
                    if knob in found:
                        files.write(knob, first)
                    del left[knob]
        # Those that fall go first, so that no total is passed on the way.
        for knob in sorted(strays, key=lambda knob: wanted[knob] > found.get(knob, wanted[knob])):
            with writes.to(knob.cgroup):
                self._write(files, knob, wanted[knob])
        self._record(left)

    def _record(self, originals: dict[Knob, int | None]) -> None:
        if originals != self._firsts:
            io_store.save_firsts(self._machine, originals)
            self._firsts, self._stamp = originals, self._machine.stamp(io_store.FIRSTS)

    def _is_systemds(self, knob: Knob) -> bool:
        """Each reload writes a unit's default BFQ weight, and that clears those for its disks."""
        return knob.name == BFQ and self._cgroups.version == 2 and layout.is_unit(knob.cgroup)

    def _exists(self, knob: Knob) -> bool:
        return self._cgroups.exists(knob.cgroup, "io")

    def _write(self, files: IoFiles, knob: Knob, value: int) -> None:
        try:
            files.write(knob, value)
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP and knob.name not in MOST:
                return  # its control is off, and that is the disk's drift, not the pod's
            raise
        if self._is_systemds(knob):
            self._tell_systemd(knob, f"/dev/{knob.device} {layout.systemd_weight(BFQ, value)}")

    def _take_from_systemd(self, files: IoFiles, knob: Knob) -> None:
        """It forgets all of a unit's disks at once, and leaves what it wrote for iocost."""
        self._tell_systemd(knob, "")
        with contextlib.suppress(OSError):  # iocost may never have been on
            files.write(knob._replace(name=IOCOST), None)

    def _tell_systemd(self, knob: Knob, setting: str) -> None:
        unit = posixpath.basename(knob.cgroup)
        systemd.set_properties(self._machine, unit, {layout.WEIGHT: setting}, lasting=True)


def release_io(machine: Machine) -> list[str]:
    """Returns the failures."""
    cgroups = Cgroups(machine)
    holder, files, writes = IoHolder(machine, cgroups), IoFiles(machine, cgroups), Writes(cgroups)
    holder.hold(files, {}, holder.found(files, ()), writes)
    io_store.save_refined(machine, {})
    return writes.failures
