"""A NodeResourceTopology report: what it is made from, its names, and what it says."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Optional

from tuning.model.allocation import Allocation, Reservation
from tuning.model.idset import EMPTY, IdSet
from tuning.model.intent import Intent, Qos
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import Pod
from tuning.model.snapshot import Fields
from tuning.model.topology import Topology

GROUP, VERSION = "topology.node.k8s.io", "v1alpha2"
KIND, PLURAL = "NodeResourceTopology", "noderesourcetopologies"

POLICY, SCOPE = "topologyManagerPolicy", "topologyManagerScope"
MEMORY_POLICY = "memoryManagerPolicy"
PINNED_BY, AGENT, KUBELET = "nodetune.io/pinned-by", "agent", "kubelet"
FULL_CORES = "nodetune.io/full-pcpus-only"
THREADS, FREE_CORES = "nodetune.io/threads-per-core", "nodetune.io/free-cores"  # of a zone
BOUND_WITH = "nodetune.io/memory-bound-with"
# Kubelet's topology manager, which aligns devices even where the agent pins pods.
DEVICE_POLICY, DEVICE_SCOPE = "nodetune.io/device-policy", "nodetune.io/device-scope"
STATE_ANNOTATION, STATE_VERSION = "nodetune.io/placement", 1


@dataclass(frozen=True)
class Assignment:
    """A dedicated pod's share, without its name: reports are read across namespaces."""

    cpus: IdSet
    cpu_millis: int = 0
    memory_bytes: int = 0
    numa_binding: bool = False
    numa_exclusive: bool = False


@dataclass(frozen=True)
class PlacementState:
    """All that the agent's classes and placement depend on, for one more pod."""

    version: int
    topology: Topology  # only the cores and caches that the isolated set touches
    cpus: dict[str, IdSet]  # the allocation
    pools: tuple[str, ...] = ()  # those that the profile names
    qos: Qos = field(default_factory=Qos)
    reclaim_best_effort: bool = False
    holdings: tuple[Assignment, ...] = ()  # oldest first


class NegativeCounterError(ValueError):
    pass


@dataclass(frozen=True)
class Zone:
    id: int
    available: dict[str, int]  # in thousandths, whatever the resource
    sizes: dict[str, int] = field(default_factory=dict)  # as kubelet counts them, free or not
    threads: int = 0  # of a core, where the report says
    free_cores: int = 0  # with every thread free
    bound_with: IdSet = EMPTY  # the zones, itself among them, that pods on its memory are bound to

    def __post_init__(self) -> None:
        for resource, amount in self.available.items():
            if amount < 0:
                raise NegativeCounterError(f"{self} has a negative amount of {resource} available")

    def __str__(self) -> str:
        return f"node-{self.id}"


@dataclass(frozen=True)
class ZoneReport:
    zones: tuple[Zone, ...]  # lowest id first
    policy: str = "none"
    scope: str = "container"
    pinned_by: str = ""  # empty in another exporter's report
    state: Optional[PlacementState] = None  # where our agent pins pods
    aligns_memory: bool = True  # unless the report says that the memory manager is off
    full_cores: bool = False  # kubelet's full-pcpus-only
    device_policy: str = "none"  # kubelet's, where the agent pins pods
    device_scope: str = "container"


@dataclass(frozen=True)
class Device:
    node: int
    holders: tuple[str, ...] = ()  # pods' UIDs; one that has ended stays until the next admission


@dataclass(frozen=True)
class Pinning:
    intent: Intent
    topology: Topology
    allocation: Allocation  # as in force: the reservation's CPUs are in reserved, and in no pool
    reservation: Reservation
    placements: Sequence[Placement]  # empty where kubelet pins pods
    pods: Sequence[Pod]
    kubelet_pins_pods: bool = False
    kubelet: Fields = field(default_factory=dict)  # its merged configuration, as planned
    cpu_state: Optional[str] = None  # the text of kubelet's state files
    memory_state: Optional[str] = None
    devices: dict[str, tuple[Device, ...]] = field(default_factory=dict)  # by resource
