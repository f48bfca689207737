"""What pods' cgroups held before nodetune wrote them: one file for each feature that does."""

from __future__ import annotations

import re
from typing import Optional

from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.kube.cgroup_files import CgroupKey

Values = dict[CgroupKey, Optional[int]]  # None is no limit, or the default

_LINE = re.compile(r"^(\S+) (?:(\S+) )?(\w+) (\d+|None)$", re.MULTILINE)
_QUOTA_LINE = re.compile(r"^(\S+) (\d+) ([1-9]\d*)$", re.MULTILINE)  # as in cpu.max


def load_originals(machine: Machine, record: str) -> Values:
    text = machine.value(record)
    if record == layout.ORIGINAL_QUOTAS:
        return {
            CgroupKey(cgroup, "", layout.QUOTA): round(int(quota) * 1000 / int(period))
            for cgroup, quota, period in _QUOTA_LINE.findall(text)
        }
    return {
        CgroupKey(*key): int(value) if value.isdigit() else None
        for *key, value in _LINE.findall(text)
    }


def save_originals(machine: Machine, record: str, originals: Values) -> None:
    lines = [f"{' '.join(filter(None, key))} {value}" for key, value in originals.items()]
    if record == layout.ORIGINAL_QUOTAS:
        lines = [f"{key.cgroup} {value * 100} 100000" for key, value in originals.items() if value]
    machine.write_lines(record, lines)
