"""The profile's keys. The docstrings become the JSON Schema and the reference."""

from fractions import Fraction
from typing import Annotated, Literal, Optional

from pydantic import Field, field_validator, model_validator

from tuning.model.intent import REST, Amount, Anchor, Isolated, KubeletIntent, Reserved, Scheduler
from tuning.profile import values
from tuning.profile.blkio_models import BlkioSection, PodIoSection
from tuning.profile.class_models import MemorySection, PodClass, Share
from tuning.profile.colocation_models import ColocationSection
from tuning.profile.follow_models import FollowSection
from tuning.profile.kernel_models import KernelSection
from tuning.profile.qos_models import PoolName, QosSection, TopologyPolicy
from tuning.profile.section import Section
from tuning.profile.values import AnyCase, CpuAmount, IdList, Memory, Switch

CpuCount = Annotated[int, values.whole_number(1, 65536)]
NumaNodeLimit = Annotated[int, values.whole_number(8, 1024)]


class _Sized(Section):
    """A set whose amount takes bounds."""

    cpus: Optional[CpuAmount] = None
    min_cpus: Optional[CpuCount] = None
    """With a percentage in `cpus`: at least this many. `isolated` and pools take it too."""
    max_cpus: Optional[CpuCount] = None
    """With a percentage in `cpus`: at most this many, before it rounds up to whole cores.
    `isolated` and pools take it too."""

    @model_validator(mode="after")
    def _bounds_hold(self) -> "_Sized":
        given, amount = " and ".join(self.given("min_cpus", "max_cpus")), self.amount
        remove = f"remove {given}; null drops an inherited key"
        if given and (amount is None or amount.is_rest):
            raise ValueError(
                f"{given} can bound only an amount\nGive `cpus` a percentage, or {remove}."
            )
        if self.min_cpus and self.max_cpus and self.min_cpus > self.max_cpus:
            cause = f"minCpus, {self.min_cpus}, is more than maxCpus, {self.max_cpus}"
            raise ValueError(f"{cause}\nLower the one, or raise the other.")
        count = int(amount.text) if amount and amount.text.isdigit() else 0
        if amount and count and (bound := amount.bounded(count)) != count:
            key = "minCpus" if bound > count else "maxCpus"
            cause = f"cpus: {count} is outside its bounds, with {key}: {bound}"
            raise ValueError(f"{cause}\nChange either, or {remove}.")
        return self

    @property
    def amount(self) -> Optional[Amount]:
        return self.cpus and Amount(self.cpus.text, self.min_cpus, self.max_cpus)


class ReservedSection(_Sized):
    """CPUs and memory for the operating system, kubelet and the container runtime."""

    cpus: Optional[CpuAmount] = None
    """How many CPUs: a count, or a percentage of the online CPUs."""
    cpuset: Optional[IdList] = None
    """Exactly which CPUs, in place of `cpus`."""
    memory: Optional[values.MemoryOrShare] = None
    """The whole memory reservation: a size, or a percentage of the machine's memory. It replaces
    kubelet's own two figures."""
    placement: Annotated[Literal["pack", "spread"], AnyCase()] = "pack"
    """`pack` takes the lowest cores. `spread` takes them evenly from the NUMA nodes that are not
    isolated."""
    confine: Switch = False
    """Keep host work on the reserved CPUs alone. Otherwise it may borrow shared CPUs."""

    @field_validator("cpus")
    @classmethod
    def _not_rest(cls, amount: Amount) -> Amount:
        if amount == REST:
            raise ValueError("reserved cannot be `rest`\nGive a count or a percentage.")
        return amount

    @model_validator(mode="after")
    def _consistent(self) -> "ReservedSection":
        self.require_one_of("cpus", "cpuset", optional=not self.confine)
        if self.placement == "spread" and self.cpus is None:
            raise ValueError("`placement: spread` needs an amount\nAdd `cpus`, or remove it.")
        return self

    def to_intent(self) -> Reserved:
        is_spread = self.placement == "spread"
        if isinstance(self.memory, Fraction):
            return Reserved(
                self.amount, self.cpuset, None, is_spread, self.confine, float(self.memory)
            )
        return Reserved(self.amount, self.cpuset, self.memory, is_spread, self.confine)


class IsolatedSection(_Sized):
    """CPUs that are kept empty. Give one of `numaNodes`, `numaNodeCount`, `sockets`, `cpus` and
    `cpuset`."""

    numa_nodes: Optional[IdList] = None
    """These NUMA nodes."""
    numa_node_count: Optional[Annotated[int, values.whole_number(1, 1024)]] = None
    """This many NUMA nodes, from the far end of the machine."""
    sockets: Optional[IdList] = None
    """These sockets, numbered from 0 in the order of their lowest CPU."""
    cpus: Optional[CpuAmount] = None
    """A count, a percentage of the online CPUs, or `rest`; from the far end."""
    cpuset: Optional[IdList] = None
    """Exactly these CPUs."""
    near: Optional[values.Devices] = None
    """With `numaNodeCount` or `cpus`: lie on the NUMA nodes of these devices. A name, a PCI
    address, a glob, a kind such as `gpu`, or a list."""
    memory: Annotated[Literal["shared", "exclusive"], AnyCase()] = "shared"
    """`exclusive` keeps everything else off the isolated NUMA nodes' memory too."""

    @model_validator(mode="after")
    def _consistent(self) -> "IsolatedSection":
        self.require_one_of("numa_nodes", "numa_node_count", "sockets", "cpus", "cpuset")
        if self.near and self.numa_node_count is None and self.cpus in (None, REST):
            raise ValueError("`near` needs a count\nUse it with `numaNodeCount` or `cpus`.")
        return self

    def to_intent(self) -> Isolated:
        return Isolated(
            cpus=self.amount,
            cpuset=self.cpuset,
            numa_nodes=self.numa_nodes,
            numa_node_count=self.numa_node_count,
            sockets=self.sockets,
            near=self.near,
            exclusive_memory=self.memory == "exclusive",
        )


class PoolSection(_Sized):
    """A pool of CPUs for pods."""

    cpus: Optional[CpuAmount] = None
    """A count, a percentage of what reserved and isolated leave, or `rest`."""
    cpuset: Optional[IdList] = None
    """Exactly these CPUs, in place of `cpus`."""
    near: Optional[values.Devices] = None
    """With an amount: lie on the NUMA nodes of these devices, as far as there is room."""
    numa_nodes: Optional[IdList] = None
    """With an amount, in place of `near`: stay within these NUMA nodes, or be refused."""

    @model_validator(mode="after")
    def _consistent(self) -> "PoolSection":
        self.require_one_of("cpus", "cpuset")
        self.require_one_of("near", "numa_nodes", optional=True)
        if (given := self.given("near", "numa_nodes")) and self.cpus in (None, REST):
            fix = "Give `cpus` a count or a percentage, or remove it."
            raise ValueError(f"`{given[0]}` needs an amount\n{fix}")
        return self

    @property
    def anchor(self) -> Optional[Anchor]:
        return Anchor(self.near, self.numa_nodes) if self.near or self.numa_nodes else None


class CpuOptionsSection(Section):
    """Options of the static policy, checked against each node's kubelet version."""

    full_pcpus_only: Optional[Switch] = Field(default=None, alias="full-pcpus-only")
    """Admit only pods that take whole cores."""
    strict: Optional[Switch] = Field(default=None, alias="strict-cpu-reservation")
    """Keep all pods off the reserved CPUs. On by default where kubelet has it."""
    uncore: Optional[Switch] = Field(default=None, alias="prefer-align-cpus-by-uncorecache")
    """Keep a container within one L3 group where possible."""
    across_numa: Optional[Switch] = Field(default=None, alias="distribute-cpus-across-numa")
    """Divide a large container evenly among NUMA nodes."""
    by_socket: Optional[Switch] = Field(default=None, alias="align-by-socket")
    """Align by socket rather than by NUMA node."""
    across_cores: Optional[Switch] = Field(default=None, alias="distribute-cpus-across-cores")
    """Give a container one thread from each of many cores."""


class TopologyOptionsSection(Section):
    """Options of the topology manager."""

    closest: Optional[Switch] = Field(default=None, alias="prefer-closest-numa-nodes")
    """Take the distance between NUMA nodes into account."""
    max_nodes: Optional[NumaNodeLimit] = Field(default=None, alias="max-allowable-numa-nodes")
    """Run on machines with up to this many NUMA nodes."""


class KubeletSection(Section):
    """Kubelet's resource managers. What is left out stays as kubelet has it."""

    cpu_manager_policy: Optional[Annotated[Literal["none", "static"], AnyCase()]] = None
    """With `static`, kubelet pins pods itself, and `isolated` and sized pools are refused."""
    cpu_manager_policy_options: CpuOptionsSection = CpuOptionsSection()
    memory_manager_policy: Optional[Annotated[Literal["None", "Static"], AnyCase()]] = None
    """With `Static`, nodetune works out `reservedMemory` to the byte."""
    topology_manager_policy: Optional[TopologyPolicy] = None
    """How strictly kubelet aligns a pod's resources."""
    topology_manager_scope: Optional[Annotated[Literal["container", "pod"], AnyCase()]] = None
    """What the topology manager aligns."""
    topology_manager_policy_options: TopologyOptionsSection = TopologyOptionsSection()
    eviction_memory: Optional[Memory] = None
    """Kubelet's hard eviction threshold, `memory.available`."""
    health_timeout: Annotated[float, values.duration(1, 1800)] = 120.0
    """How long a restarted kubelet has to become healthy, before the node goes back."""

    def to_intent(self) -> KubeletIntent:
        return KubeletIntent(
            cpu_policy=self.cpu_manager_policy,
            cpu_options=_as_text(self.cpu_manager_policy_options),
            memory_policy=self.memory_manager_policy,
            topology_policy=self.topology_manager_policy,
            topology_scope=self.topology_manager_scope,
            topology_options=_as_text(self.topology_manager_policy_options),
            eviction_memory_bytes=self.eviction_memory,
            health_timeout=self.health_timeout,
        )


def _as_text(options: Section) -> dict[str, str]:
    given = options.model_dump(by_alias=True, exclude_none=True)
    return {name: str(value).lower() for name, value in given.items()}


class SchedulerSection(Section):
    """What the stock scheduler is told."""

    pools: Switch = False
    """Advertise each pool as `nodetune.io/POOL-millicpu`, for the policies of `nodetune manifests
    --admission` to charge pods to."""
    threads_per_core: Annotated[int, values.whole_number(1, 8)] = 1
    """A dedicated pod takes whole cores, so it is charged a multiple of this many CPUs."""

    def to_intent(self) -> Scheduler:
        return Scheduler(self.pools, self.threads_per_core)


class AgentSection(Section):
    """The agent on the node."""

    period: Annotated[float, values.duration(0.1, 3600)] = 5.0
    """How often it looks for drift."""
    events: Switch = True
    """Act on new pods and cgroups at once. Otherwise it finds them once a period."""
    nri: values.AutoOrOff = "auto"
    """`auto` sets each container's CPUs before it starts, where the runtime offers NRI; or
    `off`."""
    metrics: values.MetricsAddress = "127.0.0.1:9781"
    """Where it serves Prometheus metrics, as IP:PORT; or `off`."""
    metrics_folder: Optional[values.PlainFolder] = None
    """An existing folder in which it keeps nodetune.prom, for node_exporter's textfile
    collector."""


class ProfileFile(Section):
    """A nodetune profile. Whatever it leaves out is left alone."""

    version: values.Version
    """The format's version."""
    extends: Optional[values.LocalPaths] = None
    """Profiles to build on, relative to this one; later ones win. Maps merge, lists replace, and
    null removes."""
    reserved: ReservedSection = ReservedSection()
    isolated: Optional[IsolatedSection] = None
    pools: dict[PoolName, PoolSection] = Field(default_factory=dict)
    """Pools, by name: `shared` for ordinary pods (by default, `rest`), `reclaimed` for batch pods,
    and any others."""
    whole_cores: Switch = True
    """Round every amount up to whole physical cores."""
    blkio: list[BlkioSection] = Field(default_factory=list)
    pod_io: PodIoSection = PodIoSection()
    qos: QosSection = QosSection()
    scheduler: SchedulerSection = SchedulerSection()
    colocation: ColocationSection = ColocationSection()
    memory: Annotated[dict[PodClass, MemorySection], Section.OPTION] = Field(default_factory=dict)
    """By class: `system`, `dedicated`, `shared` or `reclaimed`. It needs cgroup v2."""
    burst: Annotated[dict[PodClass, Share], Section.OPTION] = Field(default_factory=dict)
    """By class: how much of its CPU quota a container may save up, and spend at once. `0%` also
    refuses pods' annotations."""
    kubelet: KubeletSection = KubeletSection()
    kernel: KernelSection = KernelSection()
    agent: AgentSection = AgentSection()
    follow: Optional[FollowSection] = None
