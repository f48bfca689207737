"""A machine's CPUs and memory. Every set holds online CPUs only."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Optional

from tuning.model.idset import EMPTY, IdSet
from tuning.model.quantity import exact_bytes

HUGE_PAGES = "hugepages-"
Counts = Mapping[tuple[int, int], int]  # of huge pages, by NUMA node and page size


def page_resource(size_bytes: int) -> str:
    return f"{HUGE_PAGES}{exact_bytes(size_bytes)}"


@dataclass(frozen=True)
class NumaNode:
    id: int
    cpus: IdSet
    has_memory: bool = True  # ordinary memory, as opposed to none or a device's
    memory_bytes: Optional[int] = None
    hugepages: dict[str, int] = field(default_factory=dict)  # bytes, by Kubernetes' name for them
    distances: dict[int, int] = field(default_factory=dict)

    @property
    def hugepage_bytes(self) -> int:
        return sum(self.hugepages.values())


@dataclass(frozen=True)
class Topology:
    """`cores`, `l3` and `sockets` partition `online`, ordered by lowest CPU."""

    online: IdSet
    cores: tuple[IdSet, ...]
    l3: tuple[IdSet, ...]
    sockets: tuple[IdSet, ...]
    reported_nodes: tuple[NumaNode, ...]
    memory_bytes: Optional[int] = None
    device_nodes: dict[str, int] = field(default_factory=dict)  # NICs and disks; -1 is unknown
    slow_cpus: IdSet = EMPTY  # efficiency cores, on a machine that has faster ones too

    @property
    def nodes(self) -> tuple[NumaNode, ...]:
        """A kernel without NUMA behaves as a single node 0."""
        return self.reported_nodes or (NumaNode(0, self.online, True, self.memory_bytes),)

    @property
    def cpu_nodes(self) -> tuple[NumaNode, ...]:
        return tuple(node for node in self.nodes if node.cpus)

    @property
    def memory_nodes(self) -> IdSet:
        ordinary = frozenset(node.id for node in self.nodes if node.has_memory)
        return ordinary or frozenset(node.id for node in self.nodes)

    def nearest_memory(self, node: NumaNode) -> int:
        if node.id in self.memory_nodes:
            return node.id
        return min(self.memory_nodes, key=lambda other: (node.distances.get(other, 255), other))


def with_counts(topology: Topology, counts: Counts) -> Topology:
    """The machine as it will be with these pages."""
    nodes = []
    for node in topology.reported_nodes:
        own = {page_resource(size): n * size for (id_, size), n in counts.items() if id_ == node.id}
        pools = {**node.hugepages, **own}
        nodes.append(replace(node, hugepages={name: n for name, n in pools.items() if n}))
    return replace(topology, reported_nodes=tuple(nodes)) if counts else topology
