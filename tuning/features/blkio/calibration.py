"""Measuring what a disk can do, through a scratch file that has no name and so cannot be left."""

from __future__ import annotations

import errno
import itertools
import mmap
import os
import random
import time
from collections.abc import Iterator

from tuning.features.blkio.drivers import DiskDriver
from tuning.features.blkio.storage import read_storage
from tuning.features.blkio.storage_names import find
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.blkio import Calibration, DiskModel
from tuning.model.errors import HostError
from tuning.model.quantity import MIB, rough_bytes

_BLOCK, _DEPTH = 4096, 32
_LEAST_FREE = 0.2  # kubelet evicts pods below 15%
# By the kernel's key: whether it writes, the size of a request, and whether at random.
_RUNS = {
    "wbps": (True, MIB, False),
    "wseqiops": (True, _BLOCK, False),
    "wrandiops": (True, _BLOCK, True),
    "rbps": (False, MIB, False),
    "rseqiops": (False, _BLOCK, False),
    "rrandiops": (False, _BLOCK, True),
}


def calibrate(machine: Machine, asked: Calibration) -> DiskModel:
    """With no `seconds`, it only checks that it could."""
    disk = _suitable_disk(machine, asked)
    if not asked.seconds:
        return DiskModel(disk)
    busy_before = _requests(machine, disk)
    machine.sleep(1)
    others = _requests(machine, disk) - busy_before
    try:
        file = os.open(machine.path(asked.path), os.O_TMPFILE | os.O_RDWR | os.O_DIRECT, 0o600)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
        cause = f"{asked.path} offers no direct I/O to a file with no name"
        raise HostError(f"{cause}\nChoose a folder on ext4 or XFS, on the same disk.") from None
    try:
        with mmap.mmap(-1, MIB) as data:
            for offset in range(0, asked.size_bytes, MIB):  # a hole would be read from no disk
                data[:] = random.randbytes(MIB)
                os.pwritev(file, [data], offset)
        os.fsync(file)
        rates = {key: _rate(file, asked, *run) for key, run in _RUNS.items()}
    finally:
        os.close(file)
    figures = {key: round(rate * (MIB if "bps" in key else 1)) for key, rate in rates.items()}
    return DiskModel(disk, figures, others)


def _suitable_disk(machine: Machine, asked: Calibration) -> str:
    path = machine.resolve(asked.path)
    if not machine.path(path).is_dir():
        raise HostError(f"{asked.path} is no folder\nName one on the disk to measure.")
    place = find("path", path, read_storage(machine))
    if len(place.disks) != 1:
        cause = place.fault or f"{asked.path} lies on {' and '.join(place.disks)}"
        raise HostError(f"{cause}\nA model is of one disk. Name a folder that is on one.")
    (disk,), space = place.disks, os.statvfs(machine.path(path))
    if (DiskDriver(machine).read(layout.disk_target(disk, layout.IOCOST)) or "")[:8] == "enable=1":
        fix = "Apply a profile without it first, or measure a like disk on an untuned node."
        raise HostError(f"iocost is on for {disk}, and would hold the measurement back\n{fix}")
    free, total = space.f_bavail * space.f_frsize, space.f_blocks * space.f_frsize
    if free - asked.size_bytes < _LEAST_FREE * total:
        cause = (
            f"{rough_bytes(asked.size_bytes)} would leave {asked.path} under {_LEAST_FREE:.0%} free"
        )
        raise HostError(f"{cause}, where kubelet may evict pods\nFree some, or lower --size.")
    return disk


def _requests(machine: Machine, disk: str) -> int:
    fields = machine.line(f"/sys/block/{disk}/stat").split()
    return sum(map(int, fields[0:5:4]))  # reads and writes


def _offsets(worker: int, size_bytes: int, block: int, at_random: bool) -> Iterator[int]:
    blocks, pick = size_bytes // block, random.Random(worker)
    for index in itertools.count(worker, _DEPTH):
        yield (pick.randrange(blocks) if at_random else index % blocks) * block


def _rate(file: int, asked: Calibration, writes: bool, block: int, at_random: bool) -> float:
    """Requests a second. Processes keep the queue full, since threads would share one lock."""
    start = time.monotonic() + asked.seconds / 5  # a disk may serve a short burst faster
    pids, transfer = [], os.pwritev if writes else os.preadv
    with mmap.mmap(-1, 8 * _DEPTH) as shared, memoryview(shared).cast("q") as counts:
        for worker in range(_DEPTH):
            if pid := os.fork():
                pids.append(pid)
                continue
            try:
                data = mmap.mmap(-1, block)
                data[:] = os.urandom(block)  # some disks compress
                for offset in _offsets(worker, asked.size_bytes, block, at_random):
                    transfer(file, [data], offset)
                    if (now := time.monotonic()) >= start + asked.seconds:
                        os._exit(0)
                    counts[worker] += now >= start
            finally:
                os._exit(1)
        if any([os.waitpid(pid, 0)[1] for pid in pids]):  # noqa: C419
            raise HostError("the scratch file could not be read or written\nSee `dmesg`.")
        return sum(counts) / asked.seconds
