"""The kernel's files for a cgroup's I/O weights, limits and counters, on v1 and v2."""

from __future__ import annotations

import contextlib
import errno
import posixpath
from collections.abc import Collection, Iterable

from tuning.features.blkio.storage import names_by_number
from tuning.host import systemd
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.reconciler import ValueFiles, Values
from tuning.host.cgroups.tree import Cgroups
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.blkio import (
    BFQ,
    DEFAULT_WEIGHT,
    IOCOST,
    MOST,
    READ_BPS,
    READ_IOPS,
    WRITE_BPS,
    WRITE_IOPS,
    IoHome,
)
from tuning.model.pod_scheme import CgroupKey, PodScheme

_V2_KEYS = {READ_BPS: "rbps", WRITE_BPS: "wbps", READ_IOPS: "riops", WRITE_IOPS: "wiops"}
_V2_COUNTERS = {READ_BPS: "rbytes", WRITE_BPS: "wbytes", READ_IOPS: "rios", WRITE_IOPS: "wios"}
_V1_FILES = {
    READ_BPS: "blkio.throttle.read_bps_device",
    WRITE_BPS: "blkio.throttle.write_bps_device",
    READ_IOPS: "blkio.throttle.read_iops_device",
    WRITE_IOPS: "blkio.throttle.write_iops_device",
    BFQ: "blkio.bfq.weight_device",
}
_V1_COUNTERS = {
    "io_service_bytes_recursive": {"Read": READ_BPS, "Write": WRITE_BPS},
    "io_serviced_recursive": {"Read": READ_IOPS, "Write": WRITE_IOPS},
}


class IoFiles(ValueFiles):
    """It knows devices as they were when it was made."""

    record = layout.ORIGINAL_IO

    def __init__(self, machine: Machine, cgroups: Cgroups) -> None:
        self._machine, self._cgroups, self._is_v1 = machine, cgroups, cgroups.version == 1
        self._names = names_by_number(machine)
        self._numbers = {name: number for number, name in self._names.items()}

    def homes(self, scheme: PodScheme) -> dict[str, IoHome]:
        """By pod UID."""
        cgroups, homes = self._cgroups, {}
        for uid, (_, pod) in cgroups.pods(scheme).items():
            if not self._is_v1:
                homes[uid] = IoHome(pod, (pod,))
            elif cgroups.exists(pod, "io"):  # each controller's folder is made by itself
                # v1 throttles only a cgroup's own processes, and crun's are one level down.
                leaves = (cgroups.with_leaves(each)[-1] for each in cgroups.containers(pod))
                inner = (each for each in leaves if cgroups.exists(each, "io"))
                homes[uid] = IoHome(pod, tuple(sorted(inner)))
        return homes

    def escaped(self, homes: Iterable[IoHome]) -> dict[str, set[str]]:
        """By container: its processes that are outside its blkio cgroup, and so escape it.

        On v1, systemd moves all that it does not know to the root whenever it takes up that
        controller or lets it go. It leaves cpusets alone, so those show who belongs where.
        """

        def processes(cgroup: str, controller: str) -> set[str]:
            return set(self._machine.line(self._path(cgroup, "cgroup.procs", controller)).split())

        containers = (each for home in homes for each in home.throttled) if self._is_v1 else ()
        missing = {each: processes(each, "cpuset") - processes(each, "io") for each in containers}
        # A second look, since a process may have ended between the two.
        found = {each: pids & processes(each, "cpuset") for each, pids in missing.items() if pids}
        return {each: pids for each, pids in found.items() if pids}

    def bring_back(self, homes: Iterable[IoHome], writes: Writes) -> None:
        for cgroup, pids in self.escaped(homes).items():
            for pid in pids:
                with writes.to(cgroup), contextlib.suppress(ProcessLookupError):
                    self._machine.write_kernel(self._path(cgroup, "cgroup.procs"), pid)

    def _path(self, cgroup: str, file: str, controller: str = "io") -> str:
        return f"{self._cgroups.path(cgroup, controller)}/{file}"

    def _file(self, name: str) -> str:
        if self._is_v1:
            return _V1_FILES.get(name, "")
        return "io.max" if name in MOST else layout.WEIGHT_FILES.get(name, "")

    def _rows(self, cgroup: str, file: str) -> list[tuple[str, list[str]]]:
        text = self._machine.line(self._path(cgroup, file)) if file else ""
        rows = (line.split() for line in text.splitlines())
        return [(self._names[row[0]], row[1:]) for row in rows if row and row[0] in self._names]

    def exists(self, key: CgroupKey) -> bool:
        is_known = key.name in MOST or key.name in layout.WEIGHT_FILES
        return is_known and self._cgroups.exists(key.cgroup, "io")

    def read(self, keys: Collection[CgroupKey]) -> dict[CgroupKey, int]:
        """What is set, on any device, for each key's cgroup and name."""
        found, rows = {}, {}
        for cgroup, name in {(each.cgroup, each.name) for each in keys}:
            key = cgroup, self._file(name)
            if key not in rows:
                rows[key] = self._rows(*key)
            for device, words in rows[key]:
                is_keyed = name in MOST and not self._is_v1
                text = _keyed(words).get(_V2_KEYS[name], "") if is_keyed else "".join(words)
                if text.isdigit():
                    found[CgroupKey(cgroup, device, name)] = int(text)
        return found

    def holds(self, key: CgroupKey, wanted: int | None, found: int | None) -> bool:
        return wanted == (found or (None if key.name in MOST else DEFAULT_WEIGHT))

    def original(self, key: CgroupKey, found: int | None) -> Values:
        # A pod's weight for one disk can only be ours, if only by way of systemd.
        return {key: found if key.name in MOST else None}

    def write(self, key: CgroupKey, value: int | None) -> None:
        try:
            self._write(key, value)
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP and key.name not in MOST:
                return  # its control is off, and that is the disk's drift, not the pod's
            raise
        if value and self._is_systemds(key):
            self._tell_systemd(key, f"/dev/{key.device} {layout.systemd_weight(BFQ, value)}")

    def restore(self, key: CgroupKey, original: int | None, found: int | None) -> bool:
        # With BFQ off, the kernel has forgotten the weight, but systemd has not.
        if self._is_systemds(key):
            # It forgets all of a unit's disks at once, and leaves what it wrote for iocost.
            self._tell_systemd(key, "")
            with contextlib.suppress(OSError):  # iocost may never have been on
                self._write(key._replace(name=IOCOST), None)
        if found not in (None, original):
            self._write(key, original)
        return self._is_systemds(key)

    def _is_systemds(self, key: CgroupKey) -> bool:
        """Each reload writes a unit's default BFQ weight, and that clears those for its disks."""
        return key.name == BFQ and not self._is_v1 and layout.is_unit(key.cgroup)

    def _tell_systemd(self, key: CgroupKey, setting: str) -> None:
        unit = posixpath.basename(key.cgroup)
        systemd.set_properties(self._machine, unit, {layout.WEIGHT: setting}, lasting=True)

    def _write(self, key: CgroupKey, value: int | None) -> None:
        """None is no limit, or the default weight."""
        if key.name not in MOST:
            text = str(value or "default")
        elif self._is_v1:
            text = str(value or 0)
        else:
            text = f"{_V2_KEYS[key.name]}={value or 'max'}"
        path = self._path(key.cgroup, self._file(key.name))
        self._machine.write_kernel(path, f"{self._numbers.get(key.device)} {text}")

    def counters(self, cgroup: str, for_weights: bool = False) -> dict[CgroupKey, int]:
        """Bytes and operations so far, its children's included, under the limits' names."""
        if self._is_v1:
            # Some kernels' throttles count only where a limit is set. BFQ counts all it weighs.
            counter = "blkio.bfq" if for_weights else "blkio.throttle"
            return {
                CgroupKey(cgroup, device, names[words[0]]): int(words[1])
                for file, names in _V1_COUNTERS.items()
                for device, words in self._rows(cgroup, f"{counter}.{file}")
                if len(words) == 2 and words[0] in names
            }
        # A device with no counts yet runs into the next one's line.
        lines = self._machine.line(self._path(cgroup, "io.stat")).splitlines()
        counters = {}
        for words in map(str.split, lines):
            number, counts = [each for each in words if "=" not in each][-1:], _keyed(words)
            for name, key in _V2_COUNTERS.items():
                if key in counts and number and number[0] in self._names:
                    counters[CgroupKey(cgroup, self._names[number[0]], name)] = int(counts[key])
        return counters


def _keyed(words: Iterable[str]) -> dict[str, str]:
    return {key: value for key, _, value in (each.partition("=") for each in words)}
