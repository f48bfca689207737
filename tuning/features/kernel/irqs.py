"""IRQs' affinities. Their one value is every CPU that a movable IRQ, or a new one, may run on.

An IRQ that the kernel would not move is left out of that value, and reported by itself. One that
is kept off a pod's CPUs counts with the list that it will get back.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from tuning.features.pod_irqs import record
from tuning.host import irqs
from tuning.host.machine import Machine
from tuning.model.idset import EMPTY, IdSet, format_list, parse_list, union
from tuning.model.kernel import DEFAULT_AFFINITY, IGNORED, RETRY_SECONDS, UnmovedIrq

_AS_FOUND = "/run/nodetune-irqs.json"  # gone at a reboot, like the IRQs' numbers
_ATTEMPTS = "/run/nodetune-irqs-unmoved.json"


class _Attempt(NamedTuple):
    """A move that did not take at once. x86 may put one off until the IRQ next fires, and show the
    new list meanwhile. If it fails then, the only sign is that the old list is back."""

    old_list: str
    refusal: str
    time: float


def _attempts(machine: Machine) -> dict[str, _Attempt]:
    return {k: _Attempt(*each) for k, each in json.loads(machine.value(_ATTEMPTS) or "{}").items()}


def _stuck(machine: Machine) -> dict[str, _Attempt]:
    attempts = _attempts(machine).items()
    return {irq: each for irq, each in attempts if irqs.read_list(machine, irq) == each.old_list}


def _reaching_beyond(machine: Machine, cpus: IdSet) -> dict[str, IdSet]:
    """The movable IRQs that may run on other CPUs than these."""
    lists = irqs.read_lists(machine).items()
    return {irq: each for irq, each in lists if each - cpus and irqs.is_movable(machine, irq)}


def read_reach(machine: Machine) -> str | None:
    default = irqs.read_default(machine)
    beyond = _reaching_beyond(machine, default)
    stuck = _stuck(machine) if beyond else {}
    reach = default | union(beyond[irq] for irq in beyond.keys() - stuck)
    if detours := record.load(machine).detours:
        lists = record.read_lists(machine)
        kept = (each.own for irq, each in detours.items() if lists.get(irq) in each.ours)
        reach |= union(kept)
    return format_list(reach) or None


def write_reach(machine: Machine, value: str) -> None:
    """Each IRQ keeps as much of its own choice as it can. The first reading restores them."""
    cpus, for_pods = parse_list(value), record.load(machine)
    actual = {DEFAULT_AFFINITY: irqs.read_default(machine), **_reaching_beyond(machine, EMPTY)}
    now, online = for_pods.own_lists(actual), record.online(machine)
    default, rerouted = now[DEFAULT_AFFINITY], for_pods
    if not machine.exists(_AS_FOUND):
        machine.write(_AS_FOUND, json.dumps({irq: format_list(each) for irq, each in now.items()}))
    found = {irq: parse_list(each) for irq, each in json.loads(machine.value(_AS_FOUND)).items()}
    goes_back = cpus == union(found.values())
    earlier, attempts = _attempts(machine), {}
    for irq, affinity in now.items():
        if goes_back:
            wanted = found.get(irq, found[DEFAULT_AFFINITY] if affinity == default else affinity)
        elif affinity <= cpus == default:  # a repair leaves irqbalance's good choices alone
            wanted = affinity
        else:
            wanted = cpus if irq == DEFAULT_AFFINITY else found.get(irq, affinity) & cpus or cpus
        rerouted, wanted = rerouted.with_own(irq, wanted, online)
        if wanted == actual[irq]:
            if irq in earlier and irqs.effective(machine, irq) - cpus:
                attempts[irq] = earlier[irq]
        elif irq == DEFAULT_AFFINITY:
            irqs.write_default(machine, wanted)
        else:
            old_list, refusal = irqs.read_list(machine, irq), irqs.move(machine, irq, wanted)
            if refusal and affinity - cpus and wanted != cpus:  # another CPU may have room
                rerouted, anywhere = rerouted.with_own(irq, cpus, online)
                refusal = irqs.move(machine, irq, anywhere)
            if irqs.read_list(machine, irq) == old_list:
                rerouted = rerouted.without(irq)
            if affinity - cpus and _is_beyond(machine, irq, cpus):
                attempts[irq] = _Attempt(old_list, refusal or IGNORED, machine.now())
    if rerouted != for_pods:
        record.save(machine, rerouted)
    if attempts != earlier:
        machine.write_lines(_ATTEMPTS, [json.dumps(attempts)] if attempts else [])
    if goes_back:
        machine.delete(_AS_FOUND)


def _is_beyond(machine: Machine, irq: str, cpus: IdSet) -> bool:
    return bool((irqs.effective(machine, irq) | parse_list(irqs.read_list(machine, irq))) - cpus)


def is_retry_due(machine: Machine) -> bool:
    return any(machine.now() - each.time >= RETRY_SECONDS for each in _stuck(machine).values())


def read_stuck(machine: Machine) -> list[UnmovedIrq]:
    return [
        UnmovedIrq(irqs.name(machine, irq), irqs.effective(machine, irq), each.refusal)
        for irq, each in _stuck(machine).items()
    ]
