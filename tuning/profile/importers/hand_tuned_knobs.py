"""A node's live knobs, where they are not as a kernel has them by default."""

from collections import Counter

from tuning.features.kernel import knobs
from tuning.features.kernel.huge_pages import found_counts
from tuning.model import layout
from tuning.model.idset import EMPTY, IdSet, parse_list
from tuning.model.kernel import ALL, QUIET
from tuning.model.quantity import exact_bytes
from tuning.model.setting import MISSING, Target
from tuning.model.snapshot import Snapshot
from tuning.profile.importers.command_line import put_huge_pages
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field

# Where the default depends on the machine or the kernel's build, each that it can be.
_SYSCTL_DEFAULTS = {
    "kernel.hung_task_timeout_secs": ("120", "0"),
    "kernel.nmi_watchdog": ("1", "0"),
    "kernel.numa_balancing": ("1",),
    "kernel.sched_rt_runtime_us": ("950000",),
    "kernel.timer_migration": ("1",),
    "net.core.busy_poll": ("0",),
    "net.core.busy_read": ("0",),
    "net.ipv4.tcp_fastopen": ("1",),
    "vm.dirty_background_bytes": ("0",),
    "vm.dirty_background_ratio": ("10", "0"),  # a ratio reads 0 while its partner in bytes is set
    "vm.dirty_bytes": ("0",),
    "vm.dirty_ratio": ("20", "0"),
    "vm.overcommit_kbytes": ("0",),
    "vm.overcommit_ratio": ("50", "0"),
    "vm.stat_interval": ("1",),
    "vm.swappiness": ("60",),
}
_AS_FOUND = "as the node has it"


def carry_knobs(draft: Draft, snapshot: Snapshot, quiet: IdSet) -> None:
    _masks(draft, snapshot, quiet)
    # Distributions differ between `always` and `madvise`, so neither shows a choice.
    if _found(snapshot, knobs.TRANSPARENT_HUGE_PAGES).data == "never":
        draft.put("kernel.transparentHugePages", "never", why=_AS_FOUND)
    _huge_pages(draft, snapshot)
    _power(draft, snapshot, quiet)
    _sysctls(draft, snapshot)
    for name, value in snapshot.values.items():
        if name.endswith(f" {layout.IOCOST}") and "enable=1" in value:
            reason = "It stays as it is. To give classes weights on this disk, add a `blkio` entry."
            draft.lose(Field.lone(name, value), reason)


def _found(snapshot: Snapshot, target: Target) -> Field:
    value = snapshot.values.get(str(target))
    return Field.lone(str(target), None if value == MISSING else value)


def spared_cpus(snapshot: Snapshot, target: Target) -> IdSet:
    """The online CPUs that a mask leaves out."""
    try:
        allowed = parse_list(_found(snapshot, target).text())
    except ValueError:
        return EMPTY
    return snapshot.topology.online - allowed if allowed else EMPTY


def _masks(draft: Draft, snapshot: Snapshot, quiet: IdSet) -> None:
    banned = snapshot.kernel.irqbalance_bans if snapshot.kernel else None
    if quiet and banned == quiet:
        draft.put("kernel.irqs", True, why="irqbalance keeps off the quiet CPUs")
    for key, target in (("irqs", knobs.IRQS), ("workqueues", knobs.WORKQUEUES)):
        spared = spared_cpus(snapshot, target)
        if spared and spared == quiet:
            draft.put(f"kernel.{key}", True, why="the node keeps them off the quiet CPUs")
        elif spared:
            reason = f"`kernel.{key}` spares exactly the quiet CPUs, and this spares others."
            draft.lose(_found(snapshot, target), reason)
    writeback = spared_cpus(snapshot, knobs.WRITEBACK)
    if writeback and writeback != spared_cpus(snapshot, knobs.WORKQUEUES):
        reason = "A profile gives all workqueues one mask."
        draft.lose(_found(snapshot, knobs.WRITEBACK), reason)


def _huge_pages(draft: Draft, snapshot: Snapshot) -> None:
    at_boot: Counter[object] = Counter()
    for place, entry in draft.entries.items():
        if place[:2] == ("kernel", "hugePages") and place[-1] == "size":
            at_boot[entry.value] += int(draft.entries[(*place[:-1], "count")].value)
    counts = found_counts(snapshot.values)
    for (node, size_bytes), count in sorted(counts.items()):
        size, found = exact_bytes(size_bytes), _found(snapshot, knobs.huge_pages(node, size_bytes))
        total = sum(each for (_, other), each in counts.items() if other == size_bytes)
        if size not in at_boot and count:
            put_huge_pages(draft, size, count, node, found, at_boot=False)
        elif at_boot.get(size, total) != total:
            draft.lose(found, f"The profile has the command line's {at_boot[size]} in all.")


def _power(draft: Draft, snapshot: Snapshot, quiet: IdSet) -> None:
    for key, target in (("governor", knobs.GOVERNOR), ("maxIdleLatency", knobs.IDLE_LATENCY)):
        found = _found(snapshot, target)
        try:
            by_cpu = knobs.parse_by_cpu(found.text())
        except ValueError:
            draft.lose(found, "It cannot be read.")
            continue
        values = set(by_cpu.values())
        if len(values) == 1 and key == "governor" and values != {"performance"}:
            continue  # the distribution's choice
        on_quiet = {value for cpu, value in by_cpu.items() if cpu in quiet}
        on_others = {value for cpu, value in by_cpu.items() if cpu not in quiet}
        if len(on_quiet) > 1 or len(on_others) > 1:
            draft.lose(found, "It follows no set of this profile. See `kernel.power`.")
            continue
        for name, chosen in ((ALL, on_others), (QUIET, on_quiet - on_others)):
            for value in chosen - {knobs.ANY_LATENCY}:
                draft.put(("kernel", "power", name, key), value, found, _AS_FOUND)


def _sysctls(draft: Draft, snapshot: Snapshot) -> None:
    for name, defaults in _SYSCTL_DEFAULTS.items():
        found = _found(snapshot, knobs.sysctl(name))
        value = found.text()
        is_moot = name == "kernel.numa_balancing" and len(snapshot.topology.nodes) == 1
        if value and value not in defaults and not is_moot:
            why = f"the kernel's default is {defaults[0]}"
            draft.put(("kernel", "sysctls", name), value, found, why)
