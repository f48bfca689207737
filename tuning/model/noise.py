"""What a node saw on some of its CPUs, over a while. Every map is by CPU."""

import re
from dataclasses import dataclass, field

from tuning.model.idset import IdSet

SHORTEST_WATCH = 1
LONGEST_WATCH = 3600  # a busy interrupt's 32-bit counter could go all the way round in more


@dataclass(frozen=True)
class Watch:
    cpus: IdSet
    seconds: float


@dataclass(frozen=True)
class Source:
    """One row of /proc/interrupts or /proc/softirqs."""

    key: str
    name: str
    counts: dict[int, int]

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def is_tick(self) -> bool:
        """x86's local timer, Hyper-V's and Xen's stand-ins for it, or ARM's."""
        return self.key in ("LOC", "HVS") or bool(re.fullmatch("arch_timer|timer[0-9]+", self.name))


@dataclass(frozen=True)
class Task:
    """A process, with the time of all its threads."""

    pid: int
    name: str
    nanos: dict[int, int]
    is_kernel: bool = False
    pod_uid: str = ""
    is_estimate: bool = False  # it may also run elsewhere, so some of the time may be from there


@dataclass(frozen=True)
class Noise:
    cpus: IdSet
    seconds: float
    tasks: tuple[Task, ...] = ()
    interrupts: tuple[Source, ...] = ()  # those that fired, and the tick's even if it did not
    softirqs: tuple[Source, ...] = ()
    # The CPUs' own counters, which miss no task, however short its life.
    user_nanos: dict[int, int] = field(default_factory=dict)
    system_nanos: dict[int, int] = field(default_factory=dict)
