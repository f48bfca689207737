"""The kernel's tuning: what a profile wants of it, and what a machine has."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Optional

from tuning.model.idset import EMPTY, IdSet
from tuning.model.quantity import exact_bytes

ALL, QUIET = "all", "quiet"  # names of CPU sets, beside those of the allocation
GRUB, GRUBBY = "GRUB", "grubby"
IGNORED = "the write had no effect"  # an IRQ's refusal, where the kernel gave no error
RETRY_SECONDS = 300  # after a refusal
DEFAULT_AFFINITY = "default_smp_affinity"  # what a new IRQ starts with
TUNING_KEYS = (
    "amd_pstate default_hugepagesz hugepages hugepagesz idle intel_idle.max_cstate intel_iommu "
    "intel_pstate iommu irqaffinity isolcpus mce nmi_watchdog nohz nohz_full nosoftlockup "
    "processor.max_cstate rcu_nocb_poll rcu_nocbs rcutree.kthread_prio skew_tick "
    "systemd.cpu_affinity transparent_hugepage tsc tuned.non_isolcpus workqueue.unbound_cpus"
)


@dataclass(frozen=True)
class HugePages:
    """`count` is for each NUMA node that is named. With none named, it is the machine's total."""

    size_bytes: int
    count: int
    numa_nodes: Optional[IdSet] = None
    on_isolated: bool = False
    at_boot: bool = False


@dataclass(frozen=True)
class Power:
    governor: Optional[str] = None
    max_idle_micros: Optional[int] = None


@dataclass(frozen=True)
class BootIntent:
    nohz_full: bool = False
    rcu_nocbs: bool = False
    irq_affinity: bool = False
    isolcpus: tuple[str, ...] = ()  # its flags
    default_huge_page_bytes: Optional[int] = None
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class KernelIntent:
    # The switches below have it folded in. It also asks for what only some machines have.
    low_latency: bool = False
    cpuset: Optional[IdSet] = None
    irqs: bool = False
    workqueues: bool = False
    transparent_huge_pages: Optional[str] = None
    huge_pages: tuple[HugePages, ...] = ()
    power: dict[str, Power] = field(default_factory=dict)  # by the name of a CPU set
    sysctls: dict[str, str] = field(default_factory=dict)
    boot: BootIntent = BootIntent()
    nic_queues: bool = False

    @property
    def needs_quiet_cpus(self) -> bool:
        boot = self.boot
        at_boot = boot.nohz_full or boot.rcu_nocbs or boot.irq_affinity or boot.isolcpus
        live = self.low_latency or self.irqs or self.workqueues or self.nic_queues
        return bool(live or at_boot) or QUIET in self.power


@dataclass(frozen=True)
class KernelFacts:
    """Of a command line, only the words about tuning are kept: others may hold secrets."""

    loader: str = GRUB  # empty where there is none that nodetune can write to
    configured: tuple[str, ...] = ()  # other people's arguments, for the next boot
    running: tuple[str, ...] = ()  # everybody's, from this boot
    nohz_full: Optional[IdSet] = EMPTY  # None: this kernel cannot stop the tick
    offloads_rcu: bool = False
    governors: tuple[str, ...] = ()
    irqbalance_bans: Optional[IdSet] = None  # by its own file. None: it is not installed.
    takes_pages_by_node: bool = True  # it understands hugepages=NODE:COUNT


@dataclass(frozen=True)
class UnmovedIrq:
    name: str  # its number, and its device's name
    cpus: IdSet  # where it runs
    refusal: str = ""  # such as ENOSPC. Empty while the move waits for its next interrupt


@dataclass(frozen=True)
class PodIrqFacts:
    """Read only where a pod asks for no interrupts, or one did."""

    held: IdSet = EMPTY  # the CPUs that the agent keeps IRQs off
    default: IdSet = EMPTY  # empty where it could not be read
    movable: dict[str, IdSet] = field(default_factory=dict)  # their lists, by number and name
    fixed: dict[str, IdSet] = field(default_factory=dict)  # where they run
    unmoved: tuple[UnmovedIrq, ...] = ()
    irqbalance_bans: Optional[IdSet] = None  # now and after a restart. None: it is not installed.


def key_of(argument: str) -> str:
    """The kernel takes `-` and `_` in a key to be the same."""
    return argument.partition("=")[0].replace("-", "_")


def by_key(arguments: Iterable[str]) -> dict[str, list[str]]:
    """Each key's distinct values, in order."""
    values: dict[str, dict[str, None]] = {}
    for argument in arguments:
        key, value = key_of(argument), argument.partition("=")[2]
        size = re.fullmatch(r"([1-9]\d*)([KMG]?)I?B?", value.upper())
        if size and key.endswith("hugepagesz"):  # to the kernel, 1GB, 1g and 1024M are all 1G
            value = exact_bytes(int(size[1]) << 10 * " KMG".index(size[2] or " ")).rstrip("i")
        values.setdefault(key, {})[value] = None
    return {key: list(each) for key, each in values.items()}


def clashes(ours: Iterable[str], others: Sequence[str]) -> list[str]:
    """Those of `others` that give one of our keys another value."""
    wanted, found = by_key(ours), by_key(others)
    differing = {key for key in found if wanted.get(key, found[key]) != found[key]}
    return [each for each in others if key_of(each) in differing]
