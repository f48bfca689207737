"""The kernel's knobs as targets, and the spelling of their values."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tuning.model.idset import format_list, format_mask, parse_list, parse_mask
from tuning.model.setting import Kind, Target

IRQS = Target(Kind.KERNEL, "IRQs", "affinity")
NIC_QUEUES = Target(Kind.KERNEL, "NIC queues", "steering")
WORKQUEUES = Target(Kind.KERNEL, "workqueues", "cpumask")
WRITEBACK = Target(Kind.KERNEL, "workqueues", "writeback cpumask")
TRANSPARENT_HUGE_PAGES = Target(Kind.KERNEL, "transparent_hugepage", "enabled")
GOVERNOR = Target(Kind.KERNEL, "CPUs", "governor")
IDLE_LATENCY = Target(Kind.KERNEL, "CPUs", "max idle latency")


class Spelling(NamedTuple):
    """From a kernel file's text to the value that plans show and compare, and back."""

    parse: Callable[[str], str] = str
    format: Callable[[str], str] = str


CHOICE = Spelling(lambda text: text.partition("[")[2].partition("]")[0])  # "always [never]"
MASK = Spelling(
    lambda text: format_list(parse_mask(text)), lambda ids: format_mask(parse_list(ids))
)


class FileKnob(NamedTuple):
    path: str
    spelling: Spelling = Spelling()
    key: str = ""  # in the profile, where that gives the value as it is
    asked_path: str = ""  # read first, where the kernel has it


_WORKQUEUES = "/sys/devices/virtual/workqueue/cpumask"
_THP = "/sys/kernel/mm/transparent_hugepage"
# Each is in every snapshot, and is diffed, written, verified, held and undone.
FILE_KNOBS = {
    # The plain file also leaves out the CPUs of isolated partitions.
    WORKQUEUES: FileKnob(_WORKQUEUES, MASK, asked_path=f"{_WORKQUEUES}_requested"),
    WRITEBACK: FileKnob("/sys/bus/workqueue/devices/writeback/cpumask", MASK),
    TRANSPARENT_HUGE_PAGES: FileKnob(f"{_THP}/enabled", CHOICE, "kernel.transparentHugePages"),
}
FIXED_KNOBS = (IRQS, *FILE_KNOBS, GOVERNOR, IDLE_LATENCY)

SYSCTL = "sysctl"
MEMORY_DAEMONS = ("kswapd", "kcompactd")
ANY_LATENCY = "any"


def sysctl(name: str) -> Target:
    return Target(Kind.KERNEL, SYSCTL, name)


def memory_daemons(node: int) -> list[Target]:
    return [Target(Kind.KERNEL, f"{name}{node}", "affinity") for name in MEMORY_DAEMONS]


def huge_pages(node: int, size_bytes: int) -> Target:
    return Target(Kind.KERNEL, f"node{node}", f"hugepages-{size_bytes >> 10}kB")


def huge_page_parts(target: Target | str) -> tuple[int, int] | None:
    """The NUMA node and the page's size, if the target is a count of huge pages."""
    match = re.fullmatch(r"node(\d+) hugepages-(\d+)kB", str(target))
    return (int(match[1]), int(match[2]) << 10) if match else None


def format_by_cpu(values: Mapping[int, str]) -> str:
    """Such as "powersave on 0-5; performance on 6-11"."""
    groups: dict[str, list[int]] = {}
    for cpu in sorted(values):
        groups.setdefault(values[cpu], []).append(cpu)
    return "; ".join(f"{value} on {format_list(cpus)}" for value, cpus in groups.items())


def parse_by_cpu(text: str) -> dict[int, str]:
    groups = re.findall(r"(\S+) on ([0-9,-]+)", text)
    return {cpu: value for value, cpus in groups for cpu in parse_list(cpus)}


def our_arguments(reading: str | None) -> list[str]:
    """From a reading of the boot loader, which may end in a remark in brackets."""
    return (reading or "").partition("(")[0].split()
