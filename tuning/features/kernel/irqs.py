"""IRQs' affinities. Their one value is every CPU that a movable IRQ, or a new one, may run on."""

from __future__ import annotations

import errno
import json

from tuning.host.machine import Machine
from tuning.model.idset import EMPTY, IdSet, format_list, format_mask, parse_list, parse_mask, union

_HOME = "/proc/irq"
_DEFAULT = "default_smp_affinity"
_AS_FOUND = "/run/nodetune-irqs.json"  # gone at a reboot, like the IRQs' numbers


def _numbers(machine: Machine) -> list[str]:
    return sorted(filter(str.isdigit, machine.names(_HOME)), key=int)


def _file(irq: str) -> str:
    return f"{_HOME}/{irq}/smp_affinity_list"


def _is_movable(machine: Machine, irq: str) -> bool:
    """The kernel refuses for a fixed IRQ before it sees that the write is empty."""
    return machine.error_of_empty_write(_file(irq)) not in (errno.EIO, errno.EPERM)


def _default(machine: Machine) -> IdSet:
    return parse_mask(machine.line(f"{_HOME}/{_DEFAULT}"))


def _reaching_beyond(machine: Machine, cpus: IdSet) -> dict[str, IdSet]:
    """The movable IRQs that may run on other CPUs than these."""
    texts = {irq: machine.line(_file(irq)) for irq in _numbers(machine)}
    lists = {text: parse_list(text) for text in set(texts.values())}
    return {
        irq: lists[text]
        for irq, text in texts.items()
        if lists[text] - cpus and _is_movable(machine, irq)
    }


def read_reach(machine: Machine) -> str | None:
    default = _default(machine)
    return format_list(default | union(_reaching_beyond(machine, default).values())) or None


def write_reach(machine: Machine, value: str) -> None:
    """Each IRQ keeps as much of its own choice as it can. The first reading restores them."""
    cpus, default = parse_list(value), _default(machine)
    now = {_DEFAULT: default, **_reaching_beyond(machine, EMPTY)}
    if not machine.exists(_AS_FOUND):
        machine.write(_AS_FOUND, json.dumps({irq: format_list(each) for irq, each in now.items()}))
    found = {irq: parse_list(each) for irq, each in json.loads(machine.value(_AS_FOUND)).items()}
    goes_back = cpus == union(found.values())
    for irq, affinity in now.items():
        if goes_back:
            wanted = found.get(irq, found[_DEFAULT] if affinity == default else affinity)
        elif affinity <= cpus == default:  # a repair leaves irqbalance's good choices alone
            wanted = affinity
        else:
            wanted = cpus if irq == _DEFAULT else found.get(irq, affinity) & cpus or cpus
        if wanted != affinity:
            _move(machine, irq, wanted)
    if goes_back:
        machine.delete(_AS_FOUND)


def _move(machine: Machine, irq: str, cpus: IdSet) -> None:
    if irq == _DEFAULT:
        machine.write_kernel(f"{_HOME}/{_DEFAULT}", format_mask(cpus))
        return
    try:
        machine.write_kernel(_file(irq), format_list(cpus))
    except OSError:
        if machine.exists(_file(irq)):  # or its device has just gone
            raise


def read_fixed(machine: Machine) -> dict[str, IdSet]:
    """The IRQs in use that only the kernel can move, by number and name, with where they run."""
    fixed = {}
    for irq in _numbers(machine):
        names = machine.folders(f"{_HOME}/{irq}")
        if names and not _is_movable(machine, irq):
            effective = machine.line(f"{_HOME}/{irq}/effective_affinity_list")
            fixed[f"{irq} {min(names)}"] = parse_list(effective or machine.line(_file(irq)))
    return fixed
