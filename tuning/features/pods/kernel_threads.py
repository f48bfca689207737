"""Keeping the kernel's threads where nohz_full put them."""

from __future__ import annotations

import contextlib
import re

from tuning.host.cgroups.tree import ROOT
from tuning.host.machine import Machine
from tuning.model.idset import parse_list

NOHZ_FULL = "/sys/devices/system/cpu/nohz_full"


def keep_off_tickless_cpus(machine: Machine) -> None:
    """Whenever a partition comes or goes, the kernel lets the root cgroup's tasks onto every CPU
    outside a partition. It respects only an affinity that was asked for, so ask for today's."""
    listed = machine.line(NOHZ_FULL)
    if not listed[:1].isdigit():  # absent, empty or "(null)"
        return
    tickless = parse_list(listed)
    for pid in machine.value(f"{ROOT}/cgroup.procs").split():
        status = machine.value(f"/proc/{pid}/status")
        match = re.search(r"^Cpus_allowed_list:\s*(\S+)", status, re.MULTILINE)
        if match and tickless.isdisjoint(cpus := parse_list(match[1])):
            with contextlib.suppress(OSError):  # it has ended, or is bound and so left alone
                machine.set_affinity(int(pid), cpus)
