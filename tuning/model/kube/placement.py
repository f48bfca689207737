"""What a pod asks for, and where it runs."""

from dataclasses import dataclass, field
from typing import Optional

from tuning.model.idset import EMPTY, IdSet, union
from tuning.model.intent import DEDICATED

CHECKPOINT_VERSION = 1
DEDICATED_CPUS, SHARED_POOL_CPUS = "NODETUNE_DEDICATED_CPUS", "NODETUNE_SHARED_CPUS"


@dataclass(frozen=True)
class PodRequest:
    """A pod's class and wishes: all that placement needs, so it works while the API is away."""

    uid: str  # as in the cgroup's name
    name: str  # NAMESPACE/NAME
    qos: str
    pod_class: str
    rule: str
    pool: Optional[str] = None
    cpu_millis: int = 0
    memory_bytes: int = 0
    numa_binding: bool = False
    numa_exclusive: bool = False
    created: str = ""
    huge_pages: dict[str, int] = field(default_factory=dict, hash=False)  # bytes, by resource
    fault: str = ""  # why its marking is refused, if it is
    cpu_partition: bool = False  # it asks for one
    # Millicores of the containers that get CPUs of their own. Empty: all of them share one set.
    containers: dict[str, int] = field(default_factory=dict, hash=False)
    sidecar_millis: int = 0  # what the others request, which run on the shared pool
    shared_cpus: bool = False  # its dedicated containers may use the shared pool too
    quiet_irqs: bool = False
    device_nodes: IdSet = EMPTY  # the NUMA nodes of the devices that kubelet has given it

    @property
    def uses_shared(self) -> bool:
        return bool(self.containers) or self.shared_cpus


@dataclass(frozen=True)
class Placement:
    request: PodRequest
    home: str  # system, dedicated, or a pool's name
    cpus: IdSet
    mems: Optional[IdSet] = None  # None: all of the machine's
    is_default: bool = False  # where a pod of its Kubernetes QoS class is born anyway
    problem: str = ""  # why it does not have what it asked for
    may_borrow: IdSet = EMPTY  # beyond `cpus`, while they are idle
    # Of a dedicated pod that asks: how its containers divide `cpus`, and the shared pool.
    containers: dict[str, IdSet] = field(default_factory=dict, hash=False)
    shared: IdSet = EMPTY

    @property
    def uid(self) -> str:
        return self.request.uid

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def is_dedicated(self) -> bool:
        return self.home == DEDICATED

    @property
    def is_partition(self) -> bool:
        """Where the kernel allows it."""
        return self.request.cpu_partition and self.is_dedicated and not self.shared

    @property
    def pod_cpus(self) -> IdSet:
        """What the pod's cgroup holds."""
        return self.cpus | self.shared

    def dedicated_to(self, container: str) -> IdSet:
        if self.containers:
            return self.containers.get(container, EMPTY)
        return self.cpus if self.is_dedicated else EMPTY

    def cpus_of(self, container: str) -> IdSet:
        if not self.containers:
            return self.pod_cpus
        own = self.dedicated_to(container)
        return own if own and not self.request.shared_cpus else own | self.shared


@dataclass(frozen=True)
class Checkpoint:
    version: int = CHECKPOINT_VERSION
    placements: tuple[Placement, ...] = ()

    @property
    def assignments(self) -> dict[str, IdSet]:
        return {each.request.uid: each.cpus for each in self.placements if each.is_dedicated}

    @property
    def divisions(self) -> dict[str, dict[str, IdSet]]:
        return {each.request.uid: each.containers for each in self.placements if each.containers}


@dataclass(frozen=True)
class CgroupReading:
    cpus: IdSet
    mems: IdSet
    is_throttled: bool = False
    environment: dict[str, IdSet] = field(default_factory=dict, hash=False)  # our lists in it


@dataclass(frozen=True)
class PodCgroup:
    """What the kernel allows a running pod. `containers` is by cgroup name."""

    uid: str
    qos: str
    own: CgroupReading
    containers: dict[str, CgroupReading] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)  # those that it has, by systemd's names
    partition: Optional[str] = None  # None where the kernel can give it none

    @property
    def readings(self) -> list[CgroupReading]:
        return [self.own, *self.containers.values()]


# Readings of cpuset.cpus.partition. A refused one is "isolated invalid (REASON)".
ISOLATING, MEMBER = "isolated", "member"


@dataclass(frozen=True)
class Partitions:
    """CPUs that the kernel keeps for one pod: what cpuset.cpus.exclusive holds, by cgroup."""

    pods: dict[str, IdSet] = field(default_factory=dict)
    parents: dict[str, IdSet] = field(default_factory=dict)

    @property
    def cpus(self) -> IdSet:
        return union(self.pods.values())
