"""irqbalance's banned CPUs, which it takes from its environment as it starts.

Its socket takes a ban too, but some builds have none, and a restart forgets what it was told there.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Mapping
from dataclasses import replace

from tuning.host import systemd
from tuning.host.kubelet.unit import read_unit
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY, IdSet, format_list, format_mask, parse_list, parse_mask, union
from tuning.model.layout import IRQBALANCE, POD_IRQ_BANS, POD_IRQ_DROP_IN

_LIST, _MASK = "IRQBALANCE_BANNED_CPULIST", "IRQBALANCE_BANNED_CPUS"
_NOTICE = "# Written by nodetune, for pods that ask for no interrupts."


def _bans(machine: Machine, environment: Mapping[str, str]) -> IdSet:
    """In irqbalance's own order."""
    try:
        if mask := environment.get(_MASK, "").strip():
            return parse_mask(mask)
        if _LIST in environment:
            return parse_list(environment[_LIST])
    except ValueError:
        return EMPTY
    texts = (machine.value(f"/sys/devices/system/cpu/{e}") for e in ("isolated", "nohz_full"))
    return union(parse_list(each.replace("(null)", "")) for each in texts)


def _running_bans(machine: Machine, pid: int) -> IdSet:
    words = (machine.read(f"/proc/{pid}/environ") or "").split("\0")
    return _bans(machine, dict(word.partition("=")[::2] for word in words))


def read_bans(machine: Machine) -> IdSet | None:
    """Those that hold now, and would after a restart. None where it is not installed."""
    unit = read_unit(machine, IRQBALANCE)
    if not unit.command:
        return None
    coming = _bans(machine, unit.variables())
    return coming & _running_bans(machine, unit.main_pid) if unit.main_pid else coming


def ban(machine: Machine, cpus: IdSet) -> IdSet:
    """Adds `cpus` to everybody else's bans. Gives those of them that another file overrides."""
    unit = read_unit(machine, IRQBALANCE)
    others = replace(unit, files={k: each for k, each in unit.files.items() if k != POD_IRQ_BANS})
    theirs = _bans(machine, others.variables())
    is_needed = bool(unit.command and cpus - theirs)
    bans = [f"{_LIST}={format_list(theirs | cpus)}", f"{_MASK}={format_mask(theirs | cpus)}"]
    drop_in = ["[Service]", f"EnvironmentFile=-{POD_IRQ_BANS}"]
    for path, lines in ((POD_IRQ_BANS, bans), (POD_IRQ_DROP_IN, drop_in)):
        if not is_needed:
            machine.delete(path)
        elif machine.value(path).splitlines() != [_NOTICE, *lines]:
            machine.write_lines(path, [_NOTICE, *lines])
    if not is_needed:
        # A reload is heavy, and touches every cgroup. The unit can go on naming a missing file.
        machine.delete_if_empty(posixpath.dirname(POD_IRQ_DROP_IN))
    elif POD_IRQ_BANS not in unit.files:
        systemd.reload(machine)
    unit = read_unit(machine, IRQBALANCE)
    coming = _bans(machine, unit.variables())
    if unit.main_pid and _running_bans(machine, unit.main_pid) != coming:
        # Pods come in bursts, and systemd would give up on it at the sixth start in ten seconds.
        with contextlib.suppress(HostError):
            systemd.control(machine, "reset-failed", IRQBALANCE)
        systemd.control(machine, "try-restart", IRQBALANCE)
    return cpus - coming if unit.command else EMPTY
