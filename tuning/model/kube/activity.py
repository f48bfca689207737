"""What a node's pods and host work did over a few seconds. None: the kernel does not say."""

from dataclasses import dataclass, field
from typing import Optional

from tuning.model.idset import EMPTY, IdSet
from tuning.model.noise import Source

LONGEST_SAMPLING = 300


@dataclass(frozen=True)
class Sampling:
    seconds: float
    pod_uid: str = ""  # whose threads to follow


@dataclass(frozen=True)
class Counters:
    """Of one cgroup, in microseconds, bytes or events. They only grow."""

    cpu: Optional[int] = None
    throttled: Optional[int] = None  # of whichever of its cgroups was throttled longest
    throttled_periods: Optional[int] = None
    periods: Optional[int] = None
    cpu_stall: Optional[int] = None
    memory_stall: Optional[int] = None
    io_stall: Optional[int] = None
    refaulted: Optional[int] = None
    reclaimed: Optional[int] = None
    at_memory_limit: Optional[int] = None
    at_memory_high: Optional[int] = None
    read: Optional[int] = None
    packets: Optional[int] = None
    requests: dict[str, int] = field(default_factory=dict)  # by disk


@dataclass(frozen=True)
class Group:
    """A pod, or a slice or a service of the host."""

    cgroup: str
    pod_uid: str = ""
    cpus: IdSet = EMPTY
    busy_on: IdSet = EMPTY  # the affinity of those of its threads that were running at the end
    gained: Counters = Counters()
    total: Counters = Counters()
    unthrottled_stall: int = 0  # one container's longest wait for a CPU, less that for its quota
    working_set: int = 0
    memory_growth: int = 0
    limits: dict[str, int] = field(default_factory=dict)  # by systemd's names
    memory_by_node: Optional[dict[int, int]] = None  # what its processes have mapped


@dataclass(frozen=True)
class Activity:
    seconds: float
    groups: tuple[Group, ...] = ()
    host_cpus: float = 0.0  # in use outside pods, the kernel's own work included
    host_cpus_since_boot: float = 0.0
    interrupt_micros: dict[int, int] = field(default_factory=dict)  # hard and soft, by CPU
    times_hard_interrupts: bool = False
    interrupts: tuple[Source, ...] = ()
    softirqs: tuple[Source, ...] = ()
    # Of the followed pod's threads.
    ran_micros: dict[int, int] = field(default_factory=dict)  # by CPU
    queued_micros: Optional[int] = None
