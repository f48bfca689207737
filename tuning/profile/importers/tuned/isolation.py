"""The options of several plugins that together keep work off some CPUs."""

import contextlib
from collections.abc import Iterator, Sequence

from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned.functions import as_mask, inverted, packed
from tuning.profile.importers.tuned.merger import Unit
from tuning.profile.importers.tuned.variables import Variables, undefined, why_unknown

_ALL_WORKQUEUES = "/sys/devices/virtual/workqueue/cpumask"
_SINGLE_WORKQUEUES = (
    "/sys/bus/workqueue/devices/writeback/cpumask",
    "/sys/devices/virtual/workqueue/*/cpumask",
)
_ISOLATED = (
    "isolated_cores. nodetune keeps these empty for dedicated pods, and ordinary pods get only the "
    "others. If kubelet's static policy pins your pods, give this list as `kernel.cpuset` instead, "
    "and the others as `reserved.cpuset` with `confine: true`."
)
_BY_SOCKET = (
    " It keeps some cores of each socket for the host. The nearest is `reserved.cpus` with "
    "`placement: spread`, a size for `pools.shared`, and `isolated: {cpus: rest}`."
)


def carry_isolation(draft: Draft, units: Sequence[Unit], variables: Variables) -> str:
    """Returns the quiet CPUs: a list, the function that gives them, or nothing."""
    isolating = next(_having(units, "scheduler", "isolated_cores"), None)
    banning = next(_having(units, "irqbalance", "banned_cpus"), None)
    if isolating:
        given = isolating.options.pop("isolated_cores")
        quiet = _quiet(draft, "isolated.cpuset", given, variables, _ISOLATED)
        moves_irqs = isolating.options.pop("irq_process", Field.lone("", "1"))
        if variables.expand(moves_irqs).upper() in ("1", "Y", "YES", "T", "TRUE"):
            draft.put("kernel.irqs", True, given)
    elif banning:
        quiet = _quiet(draft, "kernel.cpuset", banning.options["banned_cpus"], variables)
    else:
        return ""
    if banning:
        given = banning.options.pop("banned_cpus")
        if variables.cpus(given) == quiet:
            draft.put("kernel.irqs", True, given)
        else:
            draft.lose(given, "`kernel.irqs` spares exactly the isolated CPUs.")
    others = inverted(quiet)
    for unit in _having(units, "systemd", "cpu_affinity") if isolating else ():
        with contextlib.suppress(ValueError):  # another spelling is left, and listed
            if packed(variables.expand(unit.options["cpu_affinity"])) == others:
                del unit.options["cpu_affinity"]  # host work stays off `isolated` anyway
    for path in (_ALL_WORKQUEUES, *_SINGLE_WORKQUEUES):
        for unit in _having(units, "sysfs", path):
            is_covered = path == _ALL_WORKQUEUES or ("kernel", "workqueues") in draft.entries
            if is_covered and variables.expand(unit.options[path]) == as_mask(others):
                draft.put("kernel.workqueues", True, why="TuneD's masks for the workqueues")
                del unit.options[path]
    return quiet


def _having(units: Sequence[Unit], plugin: str, key: str) -> Iterator[Unit]:
    for unit in units:
        if unit.plugin == plugin and key in unit.options and unit.options[key].is_given:
            yield unit


def _quiet(draft: Draft, key: str, given: Field, variables: Variables, why: str = "") -> str:
    cpus, origin = variables.cpus(given), variables.origin(given)
    if not cpus or not origin.is_given:
        fix = f"Add a line such as {origin.name}=2-7, or put the file that has it beside this one."
        raise variables.error(origin, "this variable is required", fix)
    if names := undefined(cpus):
        fix = "Set it above. To come before an included profile's, [variables] needs prepend=true."
        raise variables.error(origin, f"{names[0]} is not set yet where TuneD reads this", fix)
    if "${" in cpus:
        draft.lose(origin, why_unknown(cpus) + (_BY_SOCKET if "calc_isolated" in cpus else ""))
        draft.notes.append(f"Add `{key}`. Until then, `plan` refuses what needs quiet CPUs.")
    else:
        draft.put(key, cpus, origin, why)
    return cpus
