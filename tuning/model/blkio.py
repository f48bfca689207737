"""Block I/O: what a profile and a pod ask for, and what the kernel holds."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Optional

from tuning.model.quantity import exact_bytes, parse_quantity

OWN_ANNOTATION, KOORDINATOR_ANNOTATION = "nodetune.io/blkio", "koordinator.sh/blkioQOS"
IO_ANNOTATIONS = (OWN_ANNOTATION, KOORDINATOR_ANNOTATION)
BFQ, IOCOST = "bfq", "iocost"
BFQ_SYSTEMD = 251  # on cgroup v2, an older one resets a unit's BFQ weights whenever it touches it
DEFAULT_WEIGHT = 100
READ_BPS, WRITE_BPS, READ_IOPS, WRITE_IOPS = "readBps", "writeBps", "readIops", "writeIops"
# The largest value of each limit that the kernel keeps as it is written.
MOST = {READ_BPS: 1 << 60, WRITE_BPS: 1 << 60, READ_IOPS: 1 << 31, WRITE_IOPS: 1 << 31}
LEAST = 2  # many kernels refuse 1


def is_bytes(name: str) -> bool:
    return name in (READ_BPS, WRITE_BPS)


def parse_limit(name: str, text: str) -> int:
    """0 is no limit. A ValueError's first line is the cause, and its second the fix."""
    example = "100Mi" if is_bytes(name) else "2000"
    fix = f"Write one such as {example}, or 0 for no limit."
    plain = re.sub(r"(?<=[kKMGT])(i?)B$", r"\1", re.sub(r"\s|/s$", "", text.strip()))
    try:
        amount = parse_quantity(re.sub("K$", "k", plain))
    except ValueError:
        raise ValueError(f"{text[:63]!r} is not a rate\n{fix}") from None
    if plain.endswith("m") or (amount and not LEAST <= amount <= MOST[name]):
        raise ValueError(f"{text[:63]!r} is not a rate that the kernel can hold\n{fix}")
    return round(amount)


def shown_limit(name: str, amount: int | None) -> str:
    return "none" if amount is None else exact_bytes(amount) if is_bytes(name) else str(amount)


@dataclass(frozen=True)
class Latency:
    """iocost slows a disk down while more than the percentile's rest take longer than this."""

    read_micros: int = 20000
    write_micros: int = 20000
    read_percentile: float = 95.0
    write_percentile: float = 95.0


@dataclass(frozen=True)
class Calibration:
    path: str
    size_bytes: int
    seconds: float = 0  # for each measurement. With none, nothing is written.


@dataclass(frozen=True)
class DiskModel:
    disk: str
    figures: dict[str, int] = field(default_factory=dict)  # iocost's, by the kernel's keys
    others_requests: int = 0  # in the second before


@dataclass(frozen=True)
class PodIoRules:
    """Who may tune their own I/O. A very low limit can stall a journal that others share."""

    namespaces: tuple[str, ...] = ("*",)
    least_bps: int = 64 << 10
    least_iops: int = 10


@dataclass(frozen=True)
class Location:
    """Where some storage is, by the kernel's names."""

    disks: tuple[str, ...] = ()  # physical: weights count here
    devices: tuple[str, ...] = ()  # the volume itself, or else its disks: limits go here
    fault: str = ""  # why it is on no block device. With no devices and no fault, it is yet to come


@dataclass(frozen=True)
class IoValue:
    cgroup: str
    device: str
    name: str
    value: Optional[int]


@dataclass(frozen=True)
class IoHome:
    """A pod's cgroup, and those that its limits go on: on v1, a limit reaches no child."""

    cgroup: str
    throttled: tuple[str, ...]


@dataclass(frozen=True)
class IoFacts:
    homes: dict[str, IoHome] = field(default_factory=dict)  # by pod UID
    volumes: dict[str, dict[str, Location]] = field(default_factory=dict)  # by pod UID, then name
    values: tuple[IoValue, ...] = ()
    originals: tuple[IoValue, ...] = ()  # of each knob that the agent holds: what it was before
    escaped: tuple[str, ...] = ()  # containers with processes outside their blkio cgroup


@dataclass(frozen=True)
class IoProblem:
    """One entry that is not in force. The others are."""

    entry: str
    cause: str
    uid: str = ""  # of the pod whose annotation it is in; empty for the profile's
    pod: str = ""
    is_ignored: bool = False  # valid, but the kernel would not enforce it

    def __str__(self) -> str:
        return f"{self.pod} {self.entry}: {self.cause}".strip()
