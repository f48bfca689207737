"""Each pod's class, CPUs and deciding rule."""

from __future__ import annotations

from collections.abc import Sequence

from tuning.features.pods.placements import planned_placements
from tuning.model.idset import format_list, union
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.snapshot import Snapshot

Row = dict[str, str]
_COLUMNS = ("pod", "class", "set", "cpus", "mems", "rule")


def pod_rows(desired: Desired, snapshot: Snapshot, live: Live) -> list[Row]:
    """CPUs and memory nodes are the kernel's, and empty for a pod that does not run yet."""
    rows = []
    for placement in sorted(
        planned_placements(desired, snapshot, live), key=lambda each: each.request.name
    ):
        request, cgroup = placement.request, live.cgroups.get(placement.request.uid)
        readings = cgroup.readings if cgroup else []
        cpus = union(each.cpus for each in readings)
        if desired.kubelet_pins_pods and live.cpu_state:
            cpus = (
                union(live.cpu_state.entries.get(request.uid, {}).values())
                or live.cpu_state.default
            )
        mems = union(each.mems for each in readings)
        values = (
            request.name,
            request.pod_class,
            placement.home,
            format_list(cpus),
            format_list(mems),
            request.rule,
        )
        rows.append({**dict(zip(_COLUMNS, values)), "problem": placement.problem})
    return rows


def table_lines(rows: Sequence[Row]) -> list[str]:
    table = [{name: name.upper() for name in _COLUMNS}, *rows] if rows else []
    widths = {name: max((len(row[name]) for row in table), default=0) for name in _COLUMNS}
    return ["  ".join(row[name].ljust(widths[name]) for name in _COLUMNS).rstrip() for row in table]
