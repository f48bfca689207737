"""A machine's CPUs, memory and devices. Every set holds online CPUs only."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Optional

from tuning.model.idset import EMPTY, IdSet
from tuning.model.quantity import exact_bytes

HUGE_PAGES = "hugepages-"
GPU, NIC, DISK, ACCELERATOR = DEVICE_KINDS = "gpu", "nic", "disk", "accelerator"
PCI_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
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
class Device:
    """A PCI function."""

    address: str
    kind: str
    node: int = -1  # unknown
    names: tuple[str, ...] = ()  # its interfaces or disks, and the bonds and VLANs on top
    driver: str = ""
    parent: str = ""  # of an SR-IOV virtual function: the physical function's address

    @property
    def label(self) -> str:
        return self.names[0] if self.names else self.address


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
    devices: tuple[Device, ...] = ()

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

    @property
    def all_devices(self) -> tuple[Device, ...]:
        """With those known by name alone: off the PCI bus, or in a snapshot that has no others."""
        covered = {name for device in self.devices for name in device.names}
        others = sorted(self.device_nodes.keys() - covered)
        return (*self.devices, *(Device("", "", self.device_nodes[e], (e,)) for e in others))

    @property
    def huge_page_totals(self) -> dict[str, int]:
        """In bytes, by Kubernetes' name for them."""
        names = sorted({name for node in self.nodes for name in node.hugepages})
        return {name: sum(node.hugepages.get(name, 0) for node in self.nodes) for name in names}

    def nodes_of(self, cpus: IdSet) -> IdSet:
        return frozenset(node.id for node in self.nodes if node.cpus & cpus)

    def memory_beside(self, cpus: IdSet) -> IdSet:
        return frozenset(self.nearest_memory(node) for node in self.nodes if node.cpus & cpus)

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
