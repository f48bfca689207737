"""The files of /proc/irq."""

from __future__ import annotations

import errno

from tuning.host.machine import Machine
from tuning.model.idset import IdSet, format_list, format_mask, parse_list, parse_mask
from tuning.model.kernel import DEFAULT_AFFINITY, UnmovedIrq

_HOME = "/proc/irq"


def _numbers(machine: Machine) -> list[str]:
    return sorted(filter(str.isdigit, machine.names(_HOME)), key=int)


def _file(irq: str) -> str:
    return f"{_HOME}/{irq}/smp_affinity_list"


def is_movable(machine: Machine, irq: str) -> bool:
    """The kernel refuses for a fixed IRQ before it sees that the write is empty."""
    return machine.error_of_empty_write(_file(irq)) not in (errno.EIO, errno.EPERM)


def read_default(machine: Machine) -> IdSet:
    return parse_mask(machine.line(f"{_HOME}/{DEFAULT_AFFINITY}"))


def write_default(machine: Machine, cpus: IdSet) -> None:
    machine.write_kernel(f"{_HOME}/{DEFAULT_AFFINITY}", format_mask(cpus))


def read_list(machine: Machine, irq: str) -> str:
    return machine.line(_file(irq))


def read_lists(machine: Machine) -> dict[str, IdSet]:
    """Where each IRQ may run. There can be thousands, with a few lists among them."""
    texts = {irq: read_list(machine, irq) for irq in _numbers(machine)}
    lists = {text: parse_list(text) for text in set(texts.values())}
    return {irq: lists[text] for irq, text in texts.items() if text}


def effective(machine: Machine, irq: str) -> IdSet:
    cpus = machine.line(f"{_HOME}/{irq}/effective_affinity_list")
    return parse_list(cpus or read_list(machine, irq))


def name(machine: Machine, irq: str) -> str:
    return " ".join([irq, *sorted(machine.folders(f"{_HOME}/{irq}"))[:1]])


def move(machine: Machine, irq: str, cpus: IdSet) -> str:
    """Gives the kernel's refusal, if there is one."""
    try:
        machine.write_kernel(_file(irq), format_list(cpus))
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, str(error))
    return ""


def read_deferred(machine: Machine) -> list[UnmovedIrq]:
    """The IRQs in use that have yet to follow their list."""
    return [
        UnmovedIrq(name(machine, irq), behind)
        for irq in _in_use(machine)
        if (behind := effective(machine, irq) - parse_list(read_list(machine, irq)))
        and is_movable(machine, irq)
    ]


def read_fixed(machine: Machine) -> dict[str, IdSet]:
    """The IRQs in use that only the kernel can move, by number and name, with where they run."""
    fixed = (irq for irq in _in_use(machine) if not is_movable(machine, irq))
    return {name(machine, irq): effective(machine, irq) for irq in fixed}


def _in_use(machine: Machine) -> list[str]:
    return [irq for irq in _numbers(machine) if machine.folders(f"{_HOME}/{irq}")]
