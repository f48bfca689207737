"""Other programs and files that write the values that nodetune writes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from tuning.host.machine import Machine
from tuning.host.processes import Process
from tuning.model import layout
from tuning.model.snapshot import Override

# By process name, which the kernel cuts to 15 characters.
_TUNERS = {
    "koordlet": "koordlet",
    "katalyst-agent": "katalyst-agent",
    "nri-resource-po": "an NRI resource policy",
    "cri-resmgr": "cri-resmgr",
}
_UNIT_DIRS = (
    "/etc/systemd/system.control",
    layout.RUNTIME_PROPERTIES,
    layout.UNIT_DIR,
    "/run/systemd/system",
    "/usr/lib/systemd/system",
)
_PROPERTY = re.compile(rf"^\s*({layout.CPUS}|{layout.MEMS}|{layout.WEIGHT})\s*=", re.MULTILINE)


def other_writers(machine: Machine, processes: Iterable[Process]) -> tuple[str, ...]:
    names = {process.name for process in processes}
    writers = [writer for name, writer in _TUNERS.items() if name in names]
    profile = machine.value("/etc/tuned/active_profile")
    if profile and "tuned" in names:
        writers.append(f"TuneD, with the profile {profile}")
    return tuple(writers)


def overrides(machine: Machine, units: Iterable[str]) -> tuple[Override, ...]:
    found = []
    for unit in units:
        for path in (
            path for home in _UNIT_DIRS for path in machine.glob(f"{home}/{unit}.d/*.conf")
        ):
            if posixpath.basename(path) > layout.UNIT_DROP_IN:
                found += [
                    Override(unit, name, path)
                    for name in sorted(set(_PROPERTY.findall(machine.value(path))))
                ]
    return tuple(found)
