"""Which of a container's sets kubelet writes itself. The agent must leave those alone."""

from __future__ import annotations

import re

from tuning.host.machine import Machine
from tuning.model import layout

_STATE_FILES = {layout.CPUS: layout.CPU_STATE, layout.MEMS: layout.MEMORY_STATE}
_STATIC = re.compile(r'"policyName":\s*"static"', re.IGNORECASE)


def pinned_by_kubelet(machine: Machine, root_dir: str) -> frozenset[str]:
    """From its state files, which say what runs now, whatever the plan expected."""
    return frozenset(
        attribute
        for attribute, name in _STATE_FILES.items()
        if _STATIC.search(machine.value(f"{root_dir}/{name}"))
    )
