"""What the agent remembers of block I/O. Like the cgroups, it ends with the boot."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tuning.host.machine import Machine
from tuning.model.intent import Intent
from tuning.model.kube.pod import Pod
from tuning.model.layout import WEIGHT_FILES
from tuning.model.sections.blkio import MOST, Knob

FIRSTS = "/run/nodetune.io"
REFINED = "/run/nodetune.weights"


def has_io_work(machine: Machine, intent: Intent, pods: Sequence[Pod] | None) -> bool:
    is_asked = bool(intent.blkio) or any(pod.asks_for_io for pod in pods or ())
    return is_asked or machine.exists(FIRSTS)


def load_firsts(machine: Machine) -> dict[Knob, int | None]:
    """Each knob that the agent holds, and what it was before."""
    lines = re.findall(r"^(\S+) (\S+) (\w+) (\d+|None)$", machine.value(FIRSTS), re.MULTILINE)
    return {
        Knob(cgroup, device, name): int(value) if value.isdigit() else None
        for cgroup, device, name, value in lines
        if name in MOST or name in WEIGHT_FILES
    }


def save_firsts(machine: Machine, originals: Mapping[Knob, int | None]) -> None:
    _save(machine, FIRSTS, [f"{' '.join(knob)} {value}" for knob, value in originals.items()])


def load_refined(machine: Machine) -> dict[str, tuple[str, str]]:
    """By target: a class slice's planned weight, and the one that stands in for it now."""
    lines = re.findall(r"^(.+) (\d+) (\d+)$", machine.value(REFINED), re.MULTILINE)
    return {target: (planned, refined) for target, planned, refined in lines}


def save_refined(machine: Machine, refined: Mapping[str, tuple[str, str]]) -> None:
    _save(machine, REFINED, [" ".join((target, *both)) for target, both in refined.items()])


def _save(machine: Machine, path: str, lines: list[str]) -> None:
    if lines:
        machine.write(path, "".join(f"{line}\n" for line in lines))
    else:
        machine.delete(path)
