"""Which CPUs the kernel's own work is kept off."""

from __future__ import annotations

from tuning.model.allocation import Allocation
from tuning.model.errors import refusal
from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.intent import ISOLATED, RESERVED, Intent


def quiet_cpus(intent: Intent, allocation: Allocation, static: bool) -> IdSet:
    """Empty where there are none, unless the profile needs some."""
    online, reserved = union(allocation.cpus.values()), allocation.cpus[RESERVED]
    listed = intent.kernel.cpuset
    if listed is None:
        pinnable = online - reserved if static and reserved else EMPTY
        quiet = allocation.cpus[ISOLATED] or pinnable
        if not quiet and intent.kernel.needs_quiet_cpus:
            raise refusal(
                "kernel",
                "there are no CPUs to keep quiet",
                "Add `isolated` or `kernel.cpuset`, or reserve CPUs under kubelet's static policy.",
            )
        return quiet
    for wrong, what in ((listed - online, "not online"), (listed & reserved, "reserved")):
        if wrong:
            fix = f"Choose among {format_list(online - reserved)}."
            raise refusal("kernel.cpuset", f"CPUs {format_list(wrong)} are {what}", fix)
    if listed == online:
        raise refusal("kernel.cpuset", "the kernel's work would have no CPU", "Leave some out.")
    return listed
