"""The kernel's knobs and arguments, as settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuning.features.contract import Draft
from tuning.features.kernel import boot_arguments, huge_pages, knobs, sysctls
from tuning.features.kernel.huge_pages import Pool
from tuning.features.render import render
from tuning.model import layout
from tuning.model.allocation import Allocation
from tuning.model.errors import refusal
from tuning.model.idset import EMPTY, IdSet, format_list, format_mask, parse_list
from tuning.model.intent import ISOLATED
from tuning.model.kernel import ALL, QUIET, KernelFacts, KernelIntent, Power, key_of
from tuning.model.setting import MISSING, Kind, Setting, Target, Trigger
from tuning.model.snapshot import Snapshot
from tuning.model.topology import with_counts

_LOW_LATENCY_POWER = Power("performance", 10)  # 10us allows C1 and C1E, and nothing deeper


def plan(draft: Draft) -> None:
    kernel, snapshot, quiet = draft.intent.kernel, draft.snapshot, draft.desired.quiet_cpus
    own = draft.desired.own_allocation or draft.allocation
    pools = huge_pages.plan_pools(kernel.huge_pages, own.cpus[ISOLATED], snapshot)
    default_size = kernel.boot.default_huge_page_bytes
    huge_pages.require_size(default_size, "kernel.boot.defaultHugePageSize", snapshot)
    settings = knob_settings(kernel, own, quiet, pools, snapshot) + [
        Setting(target, draft.options.pop(knob.key), knob.key)
        for target, knob in knobs.FILE_KNOBS.items()
        if knob.key in draft.options
    ]
    words = boot_arguments.arguments(kernel.boot, quiet, snapshot.topology.online, pools)
    words = boot_arguments.for_this_kernel(words, snapshot)
    draft.snapshot = _with_huge_pages(snapshot, pools)
    draft.add(*settings, *boot_arguments.boot_settings(words, snapshot))
    draft.warnings += knob_warnings(kernel, own, settings, snapshot)
    draft.warnings += boot_arguments.boot_warnings(kernel.boot, quiet, snapshot)
    if not draft.unattended:  # they are about the next boot, and no reason to leave this untuned
        draft.conflicts += boot_arguments.boot_conflicts(words, snapshot)


def _with_huge_pages(snapshot: Snapshot, pools: Sequence[Pool]) -> Snapshot:
    """Kubelet's figures must fit the machine as it will be."""
    originals = huge_pages.found_counts(snapshot.ledger.originals)
    topology = with_counts(snapshot.topology, {**originals, **huge_pages.wanted_counts(pools)})
    huge_pages.require_room(pools, topology)
    return replace(snapshot, topology=topology)


def knob_settings(
    kernel: KernelIntent,
    allocation: Allocation,
    quiet: IdSet,
    pools: Sequence[Pool],
    snapshot: Snapshot,
) -> list[Setting]:
    others = format_list(snapshot.topology.online - quiet)
    settings: list[Setting] = []
    if kernel.irqs:
        settings += _irqbalance(quiet, snapshot.kernel or KernelFacts())
        settings.append(Setting(knobs.IRQS, others, "IRQs stay off the quiet CPUs"))
    if kernel.nic_queues:
        settings.append(Setting(knobs.NIC_QUEUES, others, "packets stay off the quiet CPUs"))
    if kernel.workqueues:
        reason = "kernel workers stay off the quiet CPUs"
        settings += [Setting(each, others, reason) for each in (knobs.WORKQUEUES, knobs.WRITEBACK)]
        settings += _memory_daemons(quiet, snapshot)
    if mode := kernel.transparent_huge_pages:
        target = knobs.TRANSPARENT_HUGE_PAGES
        settings.append(Setting(target, mode, knobs.FILE_KNOBS[target].key))
    settings += [
        Setting(knobs.huge_pages(node, pool.entry.size_bytes), str(count), pool.field)
        for pool in pools
        for node, count in pool.counts.items()
        if not pool.entry.at_boot
    ]
    sets = {ALL: snapshot.topology.online, **allocation.cpus, QUIET: quiet}
    return [*settings, *_power(kernel, sets, snapshot), *_sysctls(kernel, snapshot)]


def _is_missing(target: Target, snapshot: Snapshot) -> bool:
    return snapshot.values.get(str(target)) == MISSING


def _memory_daemons(quiet: IdSet, snapshot: Snapshot) -> Iterator[Setting]:
    topology, reason = snapshot.topology, "it would reclaim and compact memory on the quiet CPUs"
    for node in topology.cpu_nodes:
        cpus = format_list(node.cpus - quiet or topology.online - quiet)
        for target in knobs.memory_daemons(node.id) if node.cpus & quiet else ():
            if node.id in topology.memory_nodes and not _is_missing(target, snapshot):
                yield Setting(target, cpus, reason)


def _irqbalance(quiet: IdSet, facts: KernelFacts) -> Iterator[Setting]:
    if facts.irqbalance_bans is None:
        return
    # Any ban replaces irqbalance's default, which is the CPUs that these two arguments name.
    banned = quiet | (facts.irqbalance_bans or _named_cpus(facts, "isolcpus", "nohz_full"))
    cpus, mask, restart = format_list(banned), format_mask(banned), Trigger.IRQBALANCE
    for path, template, triggers in (
        (layout.IRQBALANCE_BANS, "irqbalance.env", (restart,)),
        (layout.drop_in(layout.IRQBALANCE), "irqbalance.conf", (Trigger.RELOAD, restart)),
    ):
        text = render(template, file=layout.IRQBALANCE_BANS, cpus=cpus, mask=mask)
        yield Setting(Target(Kind.FILE, path), text, "irqbalance would move IRQs back", triggers)


def _named_cpus(facts: KernelFacts, *keys: str) -> IdSet:
    cpus = EMPTY
    for word in facts.configured:
        for part in word.partition("=")[2].split(",") if key_of(word) in keys else ():
            with contextlib.suppress(ValueError):  # a flag
                cpus |= parse_list(part)
    return cpus


def _power(kernel: KernelIntent, sets: dict[str, IdSet], snapshot: Snapshot) -> Iterator[Setting]:
    offered = snapshot.kernel.governors if snapshot.kernel else ()
    for name, power in kernel.power.items():
        if offered and power.governor not in (None, *offered):
            cause = f"there is no governor {power.governor}"
            raise refusal(f"kernel.power.{name}.governor", cause, f"It has {', '.join(offered)}.")
    for target in (knobs.GOVERNOR, knobs.IDLE_LATENCY):
        layers = [(cpus, kernel.power[name]) for name, cpus in sets.items() if name in kernel.power]
        if kernel.low_latency and not _is_missing(target, snapshot):
            layers.insert(ALL in kernel.power, (sets[QUIET], _LOW_LATENCY_POWER))
        named = {
            cpu: value for cpus, power in layers if (value := _part(power, target)) for cpu in cpus
        }
        # The value covers every CPU that has the knob. Those of no named set keep what they had.
        now = knobs.parse_by_cpu(snapshot.values.get(str(target), ""))
        first = knobs.parse_by_cpu(snapshot.ledger.originals.get(str(target), ""))
        values = {cpu: named.get(cpu) or first.get(cpu, each) for cpu, each in now.items()}
        if named:
            yield Setting(target, knobs.format_by_cpu(values or named), "kernel.power")


def _part(power: Power, target: Target) -> str | None:
    if target == knobs.GOVERNOR:
        return power.governor
    return None if power.max_idle_micros is None else f"{power.max_idle_micros}us"


def _sysctls(kernel: KernelIntent, snapshot: Snapshot) -> Iterator[Setting]:
    preset = {
        name: value
        for name, value in sysctls.LOW_LATENCY.items()
        if kernel.low_latency and not _is_missing(knobs.sysctl(name), snapshot)
    }
    for name, value in sysctls.with_partners({**preset, **kernel.sysctls}).items():
        reason = "kernel.lowLatency" if name in preset else "the kernel zeroes it with its partner"
        reason = "kernel.sysctls" if name in kernel.sysctls else reason
        yield Setting(knobs.sysctl(name), value, reason)


def knob_warnings(
    kernel: KernelIntent, allocation: Allocation, settings: Sequence[Setting], snapshot: Snapshot
) -> Iterator[str]:
    for name in kernel.power:
        if name not in (ALL, QUIET) and not allocation.cpus.get(name):
            yield f"The set {name} has no CPUs, so `kernel.power.{name}` does nothing."
    for setting in settings:
        if _is_missing(setting.target, snapshot):
            yield f"This kernel has no {setting.target}, so it will not be enforced."
    nouns = {knobs.GOVERNOR: "governor", knobs.IDLE_LATENCY: "idle states"}
    lacking = [noun for target, noun in nouns.items() if _is_missing(target, snapshot)]
    if kernel.low_latency and lacking:
        yield f"These CPUs have no {' and no '.join(lacking)} for `lowLatency` to set."
