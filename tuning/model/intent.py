"""A validated profile: what the operator wants, for any machine. None means "leave alone"."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Optional

from tuning.model.idset import IdSet
from tuning.model.sections.blkio import Latency, PodIoRules
from tuning.model.sections.colocation import Colocation
from tuning.model.sections.kernel import KernelIntent
from tuning.model.sections.qos import Qos

RESERVED = "reserved"
ISOLATED = "isolated"
SHARED = "shared"
RECLAIMED = "reclaimed"
SYSTEM = "system"


@dataclass(frozen=True)
class Amount:
    """A count ("4"), a percentage ("25%") or "rest"."""

    text: str

    @property
    def is_rest(self) -> bool:
        return self.text == "rest"

    @property
    def percent(self) -> Optional[Fraction]:
        return Fraction(self.text[:-1]) if self.text.endswith("%") else None

    def of(self, total: int) -> int:
        percent = self.percent
        return int(self.text) if percent is None else math.ceil(percent * total / 100)


REST = Amount("rest")


@dataclass(frozen=True)
class Size:
    cpus: Optional[Amount] = None
    cpuset: Optional[IdSet] = None


@dataclass(frozen=True)
class Reserved(Size):
    memory_bytes: Optional[int] = None
    spread: bool = False
    confine: bool = False


@dataclass(frozen=True)
class Isolated(Size):
    numa_nodes: Optional[IdSet] = None
    numa_node_count: Optional[int] = None
    sockets: Optional[IdSet] = None
    near: Optional[str] = None
    exclusive_memory: bool = False


@dataclass(frozen=True)
class BlockIo:
    selector: str  # "path", "device" or "volumeGroup"
    name: str
    weights: dict[str, int]
    control: Optional[str] = None
    limits: dict[str, dict[str, int]] = field(default_factory=dict)  # by class, then by name
    latency: Optional[Latency] = None
    model: dict[str, int] = field(default_factory=dict)  # iocost's, by the kernel's keys

    @property
    def needs_iocost(self) -> bool:
        return bool(self.latency or self.model)

    @property
    def needs_control(self) -> bool:
        return bool(self.weights or self.control or self.needs_iocost)


@dataclass(frozen=True)
class KubeletIntent:
    cpu_policy: Optional[str] = None
    cpu_options: dict[str, str] = field(default_factory=dict)
    memory_policy: Optional[str] = None
    topology_policy: Optional[str] = None
    topology_scope: Optional[str] = None
    topology_options: dict[str, str] = field(default_factory=dict)
    eviction_memory_bytes: Optional[int] = None
    health_timeout: float = 120.0


@dataclass(frozen=True)
class Intent:
    reserved: Reserved = Reserved()
    isolated: Optional[Isolated] = None
    pools: dict[str, Size] = field(default_factory=dict)
    whole_cores: bool = True
    blkio: tuple[BlockIo, ...] = ()
    reclaim_best_effort: bool = False
    kubelet: KubeletIntent = field(default_factory=KubeletIntent)
    agent_period: float = 5.0
    agent_events: bool = True
    metrics_address: Optional[str] = "127.0.0.1:9781"
    metrics_folder: Optional[str] = None
    qos: Qos = field(default_factory=Qos)
    colocation: Colocation = field(default_factory=Colocation)
    pod_io: PodIoRules = field(default_factory=PodIoRules)
    kernel: KernelIntent = field(default_factory=KernelIntent)
    name: str = field(default="", compare=False)  # of the profile, for the Node's label
    # Keys that reach a feature's table as they are, by their dotted names.
    options: dict[str, str] = field(default_factory=dict)
    version: int = 1

    @property
    def sized_pools(self) -> list[str]:
        """Every pool but a shared pool that takes the rest."""
        return sorted(
            name for name, size in self.pools.items() if (name, size.cpus) != (SHARED, REST)
        )
