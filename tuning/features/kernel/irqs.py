"""IRQs' affinities. Their one value is every CPU that a movable IRQ, or a new one, may run on.

An IRQ that the kernel would not move is left out of that value, and reported by itself.
"""

from __future__ import annotations

import errno
import json
from typing import NamedTuple

from tuning.host.machine import Machine
from tuning.model.idset import EMPTY, IdSet, format_list, format_mask, parse_list, parse_mask, union
from tuning.model.kernel import IGNORED, UnmovedIrq

_HOME = "/proc/irq"
_DEFAULT = "default_smp_affinity"
_AS_FOUND = "/run/nodetune-irqs.json"  # gone at a reboot, like the IRQs' numbers
_ATTEMPTS = "/run/nodetune-irqs-unmoved.json"
_RETRY_SECONDS = 300


class _Attempt(NamedTuple):
    """A move that did not take at once. x86 may put one off until the IRQ next fires, and show the
    new list meanwhile. If it fails then, the only sign is that the old list is back."""

    old_list: str
    refusal: str
    time: float


def _numbers(machine: Machine) -> list[str]:
    return sorted(filter(str.isdigit, machine.names(_HOME)), key=int)


def _file(irq: str) -> str:
    return f"{_HOME}/{irq}/smp_affinity_list"


def _is_movable(machine: Machine, irq: str) -> bool:
    """The kernel refuses for a fixed IRQ before it sees that the write is empty."""
    return machine.error_of_empty_write(_file(irq)) not in (errno.EIO, errno.EPERM)


def _default(machine: Machine) -> IdSet:
    return parse_mask(machine.line(f"{_HOME}/{_DEFAULT}"))


def _effective(machine: Machine, irq: str) -> IdSet:
    effective = machine.line(f"{_HOME}/{irq}/effective_affinity_list")
    return parse_list(effective or machine.line(_file(irq)))


def _name(machine: Machine, irq: str) -> str:
    return " ".join([irq, *sorted(machine.folders(f"{_HOME}/{irq}"))[:1]])


def _attempts(machine: Machine) -> dict[str, _Attempt]:
    return {k: _Attempt(*each) for k, each in json.loads(machine.value(_ATTEMPTS) or "{}").items()}


def _stuck(machine: Machine) -> dict[str, _Attempt]:
    attempts = _attempts(machine).items()
    return {irq: each for irq, each in attempts if machine.line(_file(irq)) == each.old_list}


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
    beyond = _reaching_beyond(machine, default)
    stuck = _stuck(machine) if beyond else {}
    return format_list(default | union(beyond[irq] for irq in beyond.keys() - stuck)) or None


def write_reach(machine: Machine, value: str) -> None:
    """Each IRQ keeps as much of its own choice as it can. The first reading restores them."""
    cpus, default = parse_list(value), _default(machine)
    now = {_DEFAULT: default, **_reaching_beyond(machine, EMPTY)}
    if not machine.exists(_AS_FOUND):
        machine.write(_AS_FOUND, json.dumps({irq: format_list(each) for irq, each in now.items()}))
    found = {irq: parse_list(each) for irq, each in json.loads(machine.value(_AS_FOUND)).items()}
    goes_back = cpus == union(found.values())
    earlier, attempts = _attempts(machine), {}
    for irq, affinity in now.items():
        if goes_back:
            wanted = found.get(irq, found[_DEFAULT] if affinity == default else affinity)
        elif affinity <= cpus == default:  # a repair leaves irqbalance's good choices alone
            wanted = affinity
        else:
            wanted = cpus if irq == _DEFAULT else found.get(irq, affinity) & cpus or cpus
        if wanted == affinity:
            if irq in earlier and _effective(machine, irq) - cpus:
                attempts[irq] = earlier[irq]
        elif irq == _DEFAULT:
            machine.write_kernel(f"{_HOME}/{_DEFAULT}", format_mask(wanted))
        else:
            old_list, refusal = machine.line(_file(irq)), _move(machine, irq, wanted)
            if refusal and affinity - cpus and wanted != cpus:  # another CPU may have room
                refusal = _move(machine, irq, cpus)
            if affinity - cpus and _is_beyond(machine, irq, cpus):
                attempts[irq] = _Attempt(old_list, refusal or IGNORED, machine.now())
    if attempts != earlier:
        machine.write_lines(_ATTEMPTS, [json.dumps(attempts)] if attempts else [])
    if goes_back:
        machine.delete(_AS_FOUND)


def _move(machine: Machine, irq: str, cpus: IdSet) -> str:
    """Gives the kernel's refusal, if there is one."""
    try:
        machine.write_kernel(_file(irq), format_list(cpus))
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, str(error))
    return ""


def _is_beyond(machine: Machine, irq: str, cpus: IdSet) -> bool:
    return bool((_effective(machine, irq) | parse_list(machine.line(_file(irq)))) - cpus)


def is_retry_due(machine: Machine) -> bool:
    return any(machine.now() - each.time >= _RETRY_SECONDS for each in _stuck(machine).values())


def read_stuck(machine: Machine) -> list[UnmovedIrq]:
    return [
        UnmovedIrq(_name(machine, irq), _effective(machine, irq), each.refusal)
        for irq, each in _stuck(machine).items()
    ]


def read_deferred(machine: Machine) -> list[UnmovedIrq]:
    """The IRQs in use that have yet to follow their list."""
    return [
        UnmovedIrq(_name(machine, irq), behind)
        for irq in _in_use(machine)
        if (behind := _effective(machine, irq) - parse_list(machine.line(_file(irq))))
        and _is_movable(machine, irq)
    ]


def read_fixed(machine: Machine) -> dict[str, IdSet]:
    """The IRQs in use that only the kernel can move, by number and name, with where they run."""
    fixed = (irq for irq in _in_use(machine) if not _is_movable(machine, irq))
    return {_name(machine, irq): _effective(machine, irq) for irq in fixed}


def _in_use(machine: Machine) -> list[str]:
    return [irq for irq in _numbers(machine) if machine.folders(f"{_HOME}/{irq}")]
