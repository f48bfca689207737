"""Whether the kernel does what it was told. Only a setting's own value can fail an apply."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from tuning.features.kernel import knobs
from tuning.features.kernel.huge_pages import found_counts, plan_pools
from tuning.model import layout
from tuning.model.idset import format_list
from tuning.model.intent import ISOLATED
from tuning.model.kernel import IGNORED, KernelFacts, UnmovedIrq
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import exact_bytes
from tuning.model.setting import MISSING, Change, Check, Setting, Status, Target, drift_check
from tuning.model.snapshot import Snapshot

_FREE_VECTORS = (
    "The other CPUs may have no interrupt vector left: make fewer CPUs quiet, or give devices "
    "fewer queues (`ethtool -L`)."
)
_AVOID_THE_IRQ = "Boot with `kernel.boot.irqAffinity`, or take its CPU out of the quiet ones."


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    yield from filter(None, (missing_knob(each, snapshot.values) for each in desired.settings))
    if reboot := changes.get(layout.COMMAND_LINE):
        yield reboot_check(reboot, layout.BOOT_LOADER not in changes, snapshot.kernel)
    yield from kernel_checks(desired, snapshot, live, changes)


def missing_knob(setting: Setting, values: dict[str, str]) -> Check | None:
    name = str(setting.target)
    if values.get(name) != MISSING:
        return None
    advice = "Check its name, load its module, or take it out of the profile."
    if setting.target.name != knobs.SYSCTL:
        advice = "This kernel or machine lacks it. Take it out of this host's profile."
    return Check(name, Status.NOT_ENFORCED, setting.value, MISSING, advice, decisive=False)


def reboot_check(change: Change, is_configured: bool, facts: KernelFacts | None) -> Check:
    name = str(change.target)
    if facts and not facts.loader:
        advice = "It is not configured, and there is no boot loader that nodetune can write to."
        return Check(name, Status.DRIFT, change.after, change.before, advice, decisive=False)
    if is_configured:
        advice = "It is configured, and a reboot is pending."
        return Check(name, Status.PENDING, change.after, change.before, advice)
    advice = "It is not configured. Run `nodetune apply`, and then reboot."
    return Check(name, Status.DRIFT, change.after, change.before, advice)


def kernel_checks(
    desired: Desired, snapshot: Snapshot, live: Live, changing: Collection[Target]
) -> Iterator[Check]:
    if not (desired.intent and desired.allocation and snapshot.kernel):
        return
    kernel, facts, quiet = desired.intent.kernel, snapshot.kernel, desired.quiet_cpus
    yield from stuck_irq_checks(desired, live.unmoved_irqs)
    if kernel.boot.nohz_full and facts.nohz_full is None:
        yield _effect("nohz_full", format_list(quiet), MISSING, "NO_HZ_FULL")
    if layout.COMMAND_LINE not in changing:
        yield from _boot_effects(desired, snapshot, facts)


def stuck_irq_checks(desired: Desired, irqs: Iterable[UnmovedIrq]) -> Iterator[Check]:
    wanted = next((each.value for each in desired.settings if each.target == knobs.IRQS), None)
    for irq in irqs if wanted else ():
        if irq.refusal and irq.cpus & desired.quiet_cpus:
            remedy = _FREE_VECTORS if irq.refusal in ("ENOSPC", IGNORED) else _AVOID_THE_IRQ
            advice = (
                f"The kernel would not move it: {irq.refusal}. {remedy} The agent tries again "
                "every five minutes."
            )
            name, found = f"IRQ {irq.name}", format_list(irq.cpus)
            yield Check(name, Status.NOT_ENFORCED, wanted, found, advice, decisive=False)


def _effect(name: str, wanted: str, found: str, option: str) -> Check:
    if wanted == found:
        return Check(name, Status.OK, wanted, found, decisive=False)
    advice = f"The kernel ignores the argument. It needs CONFIG_{option}; see `dmesg`."
    return Check(name, Status.NOT_ENFORCED, wanted, found, advice, decisive=False)


def _boot_effects(desired: Desired, snapshot: Snapshot, facts: KernelFacts) -> Iterator[Check]:
    assert desired.intent and desired.allocation, "an untuned node has no arguments"
    kernel, quiet = desired.intent.kernel, desired.quiet_cpus
    if kernel.boot.nohz_full and facts.nohz_full is not None:
        wanted, found = (format_list(each - {0}) or "none" for each in (quiet, facts.nohz_full))
        yield _effect("nohz_full", wanted, found, "NO_HZ_FULL")
    if kernel.boot.rcu_nocbs:
        found = "offloaded" if facts.offloads_rcu else "not offloaded"
        yield _effect("rcu_nocbs", "offloaded", found, "RCU_NOCB_CPU")
    if "domain" in kernel.boot.isolcpus:
        wanted, found = (format_list(e - {0}) or "none" for e in (quiet, snapshot.system.isolcpus))
        yield _effect("isolcpus", wanted, found, "CPU_ISOLATION")
    granted = found_counts(snapshot.values)
    isolated = (desired.own_allocation or desired.allocation).cpus[ISOLATED]
    for pool in plan_pools(kernel.huge_pages, isolated, snapshot):
        size, asked = pool.entry.size_bytes, pool.entry.count
        for nodes in [list(pool.counts)] if pool.is_spread else [[n] for n in pool.counts]:
            count = sum(granted.get((node, size), 0) for node in nodes)
            if pool.entry.at_boot:
                name = f"huge pages of {exact_bytes(size)} on NUMA node {format_list(nodes)}"
                advice = "Ask for fewer, or reboot if somebody has changed them."
                yield drift_check(name, count == asked, str(asked), str(count), advice)
