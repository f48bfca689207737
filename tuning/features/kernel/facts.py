"""Reading the kernel's part of a snapshot."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuning.features.contract import Probe
from tuning.features.kernel import irqs, knobs, sysctls
from tuning.features.kernel.boot_loaders import find_loader, other_arguments
from tuning.features.kernel.drivers import CPU_HOME, NODE_HOME
from tuning.host import envfile
from tuning.host.irqs import read_deferred, read_fixed
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY, IdSet, parse_list, parse_mask
from tuning.model.kernel import TUNING_KEYS, KernelFacts, KernelIntent, key_of
from tuning.model.ledger import Ledger
from tuning.model.setting import Target

_UNIT_HOMES = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")
_IRQBALANCE_FILES = ("/etc/default/irqbalance", "/etc/sysconfig/irqbalance")


def read(probe: Probe) -> None:
    machine, intents = probe.machine, [each.kernel for each in probe.intents]
    facts = read_kernel(machine, probe.snapshot.ledger, intents)
    probe.snapshot = replace(probe.snapshot, kernel=facts)
    probe.targets += [layout.BOOT_LOADER, *knob_targets(machine, intents)]
    if any(each.irqs for each in intents):
        unmoved = (*irqs.read_stuck(machine), *read_deferred(machine))
        probe.live = replace(probe.live, fixed_irqs=read_fixed(machine), unmoved_irqs=unmoved)


def knob_targets(machine: Machine, intents: Sequence[KernelIntent]) -> Iterator[Target]:
    yield from knobs.FIXED_KNOBS
    if any(each.nic_queues for each in intents):
        yield knobs.NIC_QUEUES
    for name in (*sysctls.COMMON, *(name for each in intents for name in each.sysctls)):
        yield knobs.sysctl(name)
    for node in machine.names(NODE_HOME):
        if (number := node.removeprefix("node")).isdigit():
            yield from knobs.memory_daemons(int(number))
        for size in machine.names(f"{NODE_HOME}/{node}/hugepages"):
            if parts := knobs.huge_page_parts(f"{node} {size}"):
                yield knobs.huge_pages(*parts)


def read_kernel(machine: Machine, ledger: Ledger, intents: Sequence[KernelIntent]) -> KernelFacts:
    named = (word for each in intents for word in each.boot.arguments)
    keys = {*TUNING_KEYS.split(), *ledger.boot_keys, *map(key_of, named)}
    loader, configured = find_loader(machine), None
    running = machine.value("/proc/cmdline").partition(" -- ")[0].split()
    with contextlib.suppress(HostError):  # a broken grubby matters only to a profile that needs it
        configured = other_arguments(loader) if loader else None
    coming = running if configured is None else configured
    tick = machine.read(f"{CPU_HOME}/nohz_full")
    governors = machine.value(f"{CPU_HOME}/cpu0/cpufreq/scaling_available_governors")
    return KernelFacts(
        loader=loader.name if loader and configured is not None else "",
        configured=tuple(word for word in coming if key_of(word) in keys),
        running=tuple(word for word in running if key_of(word) in keys),
        nohz_full=None if tick is None else parse_list(tick.replace("(null)", "").strip("\0")),
        offloads_rcu=any(key_of(word) == "rcu_nocbs" for word in running) and _has_rcuo(machine),
        governors=tuple(sorted(governors.split())),
        irqbalance_bans=_irqbalance_bans(machine),
        takes_pages_by_node=_takes_pages_by_node(machine),
    )


def _takes_pages_by_node(machine: Machine) -> bool:
    """Linux 5.16 brought that, with a function by which a backport shows."""
    release = re.match(r"(\d+)\.(\d+)", machine.line("/proc/sys/kernel/osrelease"))
    if not release or (int(release[1]), int(release[2])) >= (5, 16):
        return True
    return b" hugetlb_node_alloc_supported\n" in (machine.read_bytes("/proc/kallsyms") or b"")


def _has_rcuo(machine: Machine) -> bool:
    pids = sorted(filter(str.isdigit, machine.names("/proc")), key=int)
    return any(machine.line(f"/proc/{pid}/comm").startswith("rcuo") for pid in pids)


def _irqbalance_bans(machine: Machine) -> IdSet | None:
    if not any(machine.exists(f"{home}/irqbalance.service") for home in _UNIT_HOMES):
        return None
    values = envfile.variables("\n".join(map(machine.value, _IRQBALANCE_FILES)))
    try:
        mask = parse_mask(values.get("IRQBALANCE_BANNED_CPUS", "").strip())
        return mask or parse_list(values.get("IRQBALANCE_BANNED_CPULIST", ""))
    except ValueError:
        return EMPTY
