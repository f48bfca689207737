"""The keys of the profile's `kernel` section."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Optional, Union

from pydantic import Field, model_validator

from tuning.features.kernel import sysctls
from tuning.model.errors import Problem
from tuning.model.idset import IdSet
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, SHARED, Intent
from tuning.model.kernel import ALL, QUIET, BootIntent, HugePages, KernelIntent, Power, key_of
from tuning.profile import kernel_values
from tuning.profile.section import Section, nearest
from tuning.profile.values import AnyCase, IdList, Switch, matching, truth, whole_number

_STAGGERED_TICKS = "skew_tick=1"

HugePageMode = Annotated[Literal["always", "madvise", "never"], AnyCase()]
CpuSetName = Annotated[str, matching(r"[a-z0-9-]+", "the name of a set")]


def _or(choice: Optional[bool], default: bool) -> bool:
    return default if choice is None else choice


class HugePagesSection(Section):
    """Huge pages of one size. They are in place before kubelet starts."""

    size: kernel_values.PageSize
    """Such as 2Mi or 1Gi."""
    count: Annotated[int, whole_number(0, 10**9)]
    """How many on each of `numaNodes`. Without those, how many in all, spread evenly."""
    numa_nodes: Optional[kernel_values.NumaChoice] = None
    """A list, or `isolated` for the NUMA nodes of the isolated CPUs."""
    at_boot: Switch = False
    """Have the kernel take them as it starts. That needs a reboot, and is the sure way to get 1Gi
    pages."""

    def to_intent(self) -> HugePages:
        nodes: Union[IdSet, str, None] = self.numa_nodes
        listed = None if isinstance(nodes, str) else nodes
        return HugePages(self.size, self.count, listed, nodes == ISOLATED, self.at_boot)


class PowerSection(Section):
    """Frequency and sleep, for one set of CPUs."""

    governor: Optional[Annotated[str, matching(r"[a-z_]+", "the name of a governor")]] = None
    """The cpufreq governor, such as `performance`."""
    max_idle_latency: Optional[kernel_values.IdleLatency] = None
    """Use no idle state that takes longer than this to leave. With `0us`, idle CPUs poll."""

    @model_validator(mode="after")
    def _not_empty(self) -> "PowerSection":
        if not self.given("governor", "max_idle_latency"):
            raise ValueError("something is missing\nAdd `governor` or `maxIdleLatency`.")
        return self

    def to_intent(self) -> Power:
        return Power(self.governor, self.max_idle_latency)


class BootSection(Section):
    """Kernel arguments, through GRUB or grubby. They take a reboot."""

    nohz_full: Optional[Switch] = None
    """Stop the timer tick on a quiet CPU that runs one task."""
    rcu_nocbs: Optional[Switch] = None
    """Run the quiet CPUs' RCU callbacks elsewhere."""
    irq_affinity: Optional[Switch] = None
    """Start every IRQ off the quiet CPUs."""
    isolcpus: Optional[kernel_values.IsolcpusFlags] = None
    """`managed_irq` steers the IRQs that the kernel manages away. `domain` also ends load
    balancing, so each pod must pin its own threads."""
    default_huge_page_size: Optional[kernel_values.PageSize] = None
    """The size that programs get when they name none."""
    arguments: kernel_values.Arguments = ()
    """Further arguments, as given."""

    def to_intent(self, low_latency: bool) -> BootIntent:
        has_skew = any(key_of(each) == key_of(_STAGGERED_TICKS) for each in self.arguments)
        preset = kernel_values.ISOLCPUS["managed_irq" if low_latency else "off"]
        return BootIntent(
            _or(self.nohz_full, low_latency),
            _or(self.rcu_nocbs, low_latency),
            _or(self.irq_affinity, low_latency),
            preset if self.isolcpus is None else self.isolcpus,
            self.default_huge_page_size,
            (*([_STAGGERED_TICKS] if low_latency and not has_skew else []), *self.arguments),
        )


class KernelSection(Section):
    """Keep the kernel's own work off the quiet CPUs: the isolated set, or under kubelet's `static`
    policy all that are not reserved."""

    low_latency: Switch = False
    """Turn on the usual low-latency set. Any key below overrides its part of that."""
    cpuset: Optional[IdList] = None
    """The quiet CPUs, where they are not those above."""
    irqs: Optional[Switch] = None
    """Keep IRQs off the quiet CPUs, and tell irqbalance."""
    workqueues: Optional[Switch] = None
    """Keep unbound kernel workers, kswapd and kcompactd off the quiet CPUs."""
    nic_queues: Switch = False
    """Keep receive and transmit steering (RPS and XPS) off the quiet CPUs. `lowLatency` does not
    include it."""
    transparent_huge_pages: Optional[HugePageMode] = None
    """When the kernel merges pages by itself."""
    huge_pages: list[HugePagesSection] = Field(default_factory=list)
    power: dict[CpuSetName, PowerSection] = Field(default_factory=dict)
    """By CPU set: `all`, `reserved`, `isolated`, a pool, or `quiet`. `all` yields to the others,
    and they to `quiet`."""
    sysctls: dict[kernel_values.SysctlName, kernel_values.SysctlValue] = Field(default_factory=dict)
    """By name, such as `vm.swappiness: 10`."""
    boot: BootSection = Field(
        default=BootSection(), json_schema_extra={"type": ["object", "boolean", "string"]}
    )
    """Kernel arguments, through GRUB or grubby. They take a reboot. `false` keeps `lowLatency` off
    the command line."""

    @model_validator(mode="before")
    @classmethod
    def _with_boot_switch_read(cls, data: Any) -> Any:
        if not isinstance(data, dict) or truth(data.get("boot")) is not False:
            return data
        return {**data, "boot": _BootOff()}

    def to_intent(self) -> KernelIntent:
        preset = self.low_latency
        return KernelIntent(
            preset,
            self.cpuset,
            _or(self.irqs, preset),
            _or(self.workqueues, preset),
            self.transparent_huge_pages or ("never" if preset else None),
            tuple(each.to_intent() for each in self.huge_pages),
            {name: each.to_intent() for name, each in self.power.items()},
            dict(self.sysctls),
            self.boot.to_intent(preset and not isinstance(self.boot, _BootOff)),
            self.nic_queues,
        )


class _BootOff(BootSection):
    """What `boot: false` reads as."""


def kernel_contradictions(intent: Intent) -> Iterator[Problem]:
    """What would be wrong on any machine."""
    kernel = intent.kernel
    sets = [ALL, QUIET, RESERVED, ISOLATED, *dict.fromkeys([SHARED, RECLAIMED, *intent.pools])]
    for name in kernel.power:
        if name not in sets:
            yield Problem(f"kernel.power.{name}", "there is no such set", nearest(name, sets))
    for name, value in kernel.sysctls.items():
        cause, _, fix = sysctls.objection(name, value).partition("\n")
        if cause:
            yield Problem(f"kernel.sysctls.{name}", cause, fix)
    for first, second in sysctls.PAIRS:
        if "0" not in (kernel.sysctls.get(first, "0"), kernel.sysctls.get(second, "0")):
            cause = f"the kernel zeroes it when {second} is set"
            yield Problem(f"kernel.sysctls.{first}", cause, "Keep one of the two.")
    for index, pages in enumerate(kernel.huge_pages):
        if pages.on_isolated and not intent.isolated:
            fix = "Add an `isolated` section, or list the nodes."
            yield Problem(f"kernel.hugePages.{index}.numaNodes", "nothing is isolated", fix)
    boot = kernel.boot
    derived = {
        "nohz_full": boot.nohz_full and "boot.nohzFull",
        "rcu_nocbs": boot.rcu_nocbs and "boot.rcuNocbs",
        "irqaffinity": boot.irq_affinity and "boot.irqAffinity",
        "isolcpus": bool(boot.isolcpus) and "boot.isolcpus",
        "default_hugepagesz": bool(boot.default_huge_page_bytes) and "boot.defaultHugePageSize",
        "hugepages": bool(kernel.huge_pages) and "hugePages",
    }
    for argument in boot.arguments:
        if owner := derived.get(key_of(argument)):
            cause = f"{argument} is also set by `kernel.{owner}`"
            yield Problem("kernel.boot.arguments", cause, "Take it out, or turn that key off.")
