"""A validated profile: what the operator wants, for any machine. None means "leave alone"."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Optional

from tuning.model.blkio import Latency, PodIoRules
from tuning.model.follow import Follow
from tuning.model.idset import IdSet
from tuning.model.kernel import KernelIntent
from tuning.model.quantity import MIB

USAGE, REQUEST, MAX_USAGE_REQUEST = "usage", "request", "maxUsageRequest"
BY_CPUSET, BY_QUOTA = "cpuset", "quota"

# Millicores, then bytes.
BATCH_NAMES = {
    "koordinator": ("kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"),
    "katalyst": (
        "resource.katalyst.kubewharf.io/reclaimed_millicpu",
        "resource.katalyst.kubewharf.io/reclaimed_memory",
    ),
}
BATCH_RESOURCES = tuple(name for names in BATCH_NAMES.values() for name in names)
DEDICATED = "dedicated"
POOL, NUMA_BINDING, NUMA_EXCLUSIVE = "pool", "numaBinding", "numaExclusive"
CPU_PARTITION = "cpuPartition"
# Asked of the container runtime. That is its own business, unless we choose the pod's CPUs.
NO_LOAD_BALANCING, NO_IRQ_BALANCING = "noLoadBalancing", "noIrqBalancing"
SHARED_CPUS, QUIET_IRQS = "sharedCpus", "quietIrqs"
ISOLATED_RESOURCE = "nodetune.io/isolated-cpu"
RESERVED = "reserved"
ISOLATED = "isolated"
SHARED = "shared"
RECLAIMED = "reclaimed"
SYSTEM = "system"
CLASSES = (SYSTEM, DEDICATED, SHARED, RECLAIMED)
BURST_ANNOTATIONS = ("koordinator.sh/cpuBurst", "katalyst.kubewharf.io/cpu_enhancement")
POOLS_LABEL = "nodetune.io/pools"  # "true" on the namespaces whose pods are charged to their pools
POOL_PREFIX, POOL_SUFFIX = "nodetune.io/", "-millicpu"


def pool_resource(pool: str) -> str:
    return f"{POOL_PREFIX}{pool}{POOL_SUFFIX}"


def is_pool_resource(name: str) -> bool:
    return name.startswith(POOL_PREFIX) and name.endswith(POOL_SUFFIX)


@dataclass(frozen=True)
class BatchRule:
    threshold: float
    policy: str = USAGE
    most: Optional[float] = None


@dataclass(frozen=True)
class Batch:
    cpu: BatchRule = BatchRule(60.0)
    memory: BatchRule = BatchRule(65.0)
    names: str = "koordinator"
    window: float = 300.0  # seconds of samples that are averaged
    damping: float = 10.0  # a smaller change, in percent, is not published
    stale_after: float = 120.0  # seconds


@dataclass(frozen=True)
class Suppression:
    threshold: float = 65.0
    policy: str = BY_CPUSET
    least: Optional[float] = None


@dataclass(frozen=True)
class Eviction:
    memory_threshold: float = 70.0
    until: float = 68.0


@dataclass(frozen=True)
class Colocation:
    """Thresholds are percentages of reachable capacity."""

    batch: Optional[Batch] = None
    suppression: Optional[Suppression] = None
    eviction: Optional[Eviction] = None

    @property
    def is_on(self) -> bool:
        return bool(self.batch or self.suppression or self.eviction)


@dataclass(frozen=True)
class Rule:
    """A pod that meets every condition given, and any one item of each list, has `pod_class`."""

    pod_class: str
    pool: Optional[str] = None
    annotations: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    namespaces: tuple[str, ...] = ()
    priority_classes: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trait:
    """Where a pod may state its pool or another wish: an annotation, or a key in its JSON."""

    name: str
    annotation: str
    json_key: Optional[str] = None
    needs: Optional[str] = None  # another trait, without which this one has no effect
    true_values: tuple[str, ...] = ()  # where given, any other value is false and none is refused


@dataclass(frozen=True)
class Qos:
    rules: tuple[Rule, ...] = ()
    traits: tuple[Trait, ...] = ()
    resource_names: dict[str, str] = field(default_factory=dict)  # to cpu, millicpu or memory
    use_defaults: bool = True
    namespaces: dict[str, tuple[str, ...]] = field(default_factory=dict)  # who may claim what
    topology_policy: str = "best-effort"
    system_needs_grant: bool = False  # for static, DaemonSet and critical-priority pods too


@dataclass(frozen=True)
class Scheduler:
    pools: bool = False
    threads_per_core: int = 1  # a dedicated pod is charged a multiple of this


@dataclass(frozen=True)
class Amount:
    """A count ("4"), a percentage ("25%") or "rest"."""

    text: str
    least: Optional[int] = None
    most: Optional[int] = None

    @property
    def is_rest(self) -> bool:
        return self.text == "rest"

    @property
    def percent(self) -> Optional[Fraction]:
        return Fraction(self.text[:-1]) if self.text.endswith("%") else None

    def of(self, total: int) -> int:
        percent = self.percent
        return int(self.text) if percent is None else math.ceil(percent * total / 100)

    def bounded(self, count: int) -> int:
        return max(self.least or 0, min(count, self.most or count))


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
    memory_percent: Optional[float] = None  # of the machine's, in place of `memory_bytes`

    def memory_of(self, total: Optional[int]) -> Optional[int]:
        """A percentage rounds up to a whole Mi, and is None of an unknown total."""
        if self.memory_percent is None or total is None:
            return self.memory_bytes
        return math.ceil(Fraction(str(self.memory_percent)) * total / 100 / MIB) * MIB


@dataclass(frozen=True)
class Isolated(Size):
    numa_nodes: Optional[IdSet] = None
    numa_node_count: Optional[int] = None
    sockets: Optional[IdSet] = None
    near: Optional[str] = None  # as in `Anchor`
    exclusive_memory: bool = False


@dataclass(frozen=True)
class Anchor:
    """Where a pool must lie."""

    near: Optional[str] = None  # names, PCI addresses, globs and kinds, with commas between
    numa_nodes: Optional[IdSet] = None


@dataclass(frozen=True)
class BlockIo:
    selector: str  # "path", "device" or "volumeGroup"
    name: str
    weights: dict[str, int]
    control: Optional[str] = None
    limits: dict[str, dict[str, int]] = field(default_factory=dict)  # by class, then by name
    latency: Optional[Latency] = None
    model: dict[str, int] = field(default_factory=dict)  # iocost's, by the kernel's keys
    strict_guarantees: bool = False  # BFQ's
    vrate: Optional[float] = None  # iocost's, as a percentage of the model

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
    anchors: dict[str, Anchor] = field(default_factory=dict)  # by pool
    agent_nri: bool = True
    scheduler: Scheduler = Scheduler()
    follow: Optional[Follow] = None

    @property
    def sized_pools(self) -> list[str]:
        """Every pool but a shared pool that takes the rest."""
        sizes = self.pools.items()
        return sorted(name for name, size in sizes if (name, size.cpus) != (SHARED, REST))
