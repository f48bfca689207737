"""The fast-moving facts about a node. They travel beside a snapshot, never in it."""

from dataclasses import dataclass, field
from typing import Optional

from tuning.model.blkio import IoFacts
from tuning.model.idset import EMPTY, IdSet
from tuning.model.kernel import PodIrqFacts, UnmovedIrq
from tuning.model.kube.placement import Checkpoint, PodCgroup
from tuning.model.kube.pod import Pod
from tuning.model.setting import Impact


@dataclass(frozen=True)
class CpuState:
    """Kubelet's cpu_manager_state."""

    policy: str
    default: IdSet = EMPTY
    pinned: IdSet = EMPTY
    intact: bool = True
    entries: dict[str, dict[str, IdSet]] = field(default_factory=dict)  # by pod UID and container


@dataclass(frozen=True)
class MemoryState:
    """Kubelet's memory_manager_state. The maps are in bytes, by NUMA node."""

    policy: str
    totals: dict[int, int] = field(default_factory=dict)
    reserved: dict[int, int] = field(default_factory=dict)
    hugepages: dict[int, int] = field(default_factory=dict)
    has_assignments: bool = False
    intact: bool = True


@dataclass(frozen=True)
class Affinity:
    """The user-space processes that may run on exactly `cpus`."""

    cpus: IdSet
    examples: tuple[str, ...]
    pod_uid: str = ""  # empty for host work


@dataclass(frozen=True)
class Live:
    pods: Optional[tuple[Pod, ...]] = ()  # None: could not be read
    pods_error: str = ""
    cpu_state: Optional[CpuState] = None
    memory_state: Optional[MemoryState] = None
    values: dict[str, str] = field(default_factory=dict)  # pod cgroups and services, by target
    affinities: tuple[Affinity, ...] = ()
    kubelet_healthy: bool = False
    boot_id: str = ""
    interrupted: bool = False  # a journal is open, or no apply has run since `incident`
    incident: str = ""  # what became of the last change, if that may be news
    cgroups: dict[str, PodCgroup] = field(default_factory=dict)  # of running pods, by UID
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    all_mems: IdSet = EMPTY
    reservation_problem: str = ""  # why the Node's annotation is refused
    batch_resources: tuple[str, ...] = ()  # those that the agent advertises
    io: IoFacts = field(default_factory=IoFacts)
    fixed_irqs: dict[str, IdSet] = field(default_factory=dict)  # those that only the kernel moves
    control_plane: Optional[Impact] = None  # the least that stops an API server or etcd here
    kubelet_huge_page_bytes: Optional[int] = None  # the Node's capacity
    idle_classes: tuple[str, ...] = ()  # QoS classes' cgroups that have cpu.idle set
    unmoved_irqs: tuple[UnmovedIrq, ...] = ()
    pod_irqs: Optional[PodIrqFacts] = None
    device_nodes: dict[str, IdSet] = field(default_factory=dict)  # of pods' devices, by UID
    nri_is_connected: bool = False  # the agent's plugin
    # These follow a commit, so they are not read while a change is open.
    advertised: Optional[dict[str, int]] = None  # the Node's pools and isolated CPUs
    kubelet_may_zero: bool = False  # the drop-in that the applied profile needs is gone
    # By cgroup, then by name: numbers that pods' cgroups hold, and what they held before nodetune.
    cgroup_values: dict[str, dict[str, int]] = field(default_factory=dict)
    original_values: dict[str, dict[str, Optional[int]]] = field(default_factory=dict)
    features: tuple[str, ...] = ()  # those that pods ask for, or that have something to put back

    @property
    def listed_pods(self) -> Optional[tuple[Pod, ...]]:
        """What the API said. Without it, `pods` may still be empty, if none runs."""
        return None if self.pods_error else self.pods
