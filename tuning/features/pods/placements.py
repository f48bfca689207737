"""Where a live node's pods belong under a wanted state, and that as a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tuning.features.cpu.reservation import in_force
from tuning.features.pods.containers import container_lines
from tuning.features.pods.place import current_requests, place
from tuning.model import layout
from tuning.model.idset import IdSet, format_list, union
from tuning.model.intent import RECLAIMED, SHARED
from tuning.model.kube.placement import Checkpoint, Placement, PodCgroup
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.pod_scheme import PodScheme
from tuning.model.snapshot import Snapshot

Row = dict[str, str]
_COLUMNS = ("pod", "class", "set", "cpus", "mems", "rule")


def planned_placements(desired: Desired, snapshot: Snapshot, live: Live) -> list[Placement]:
    """The agent's own decision, from the same inputs."""
    desired, _ = in_force(desired, snapshot.reservation, snapshot.topology)
    if not (desired.intent and desired.allocation):
        return []
    old = live.checkpoint
    requests = current_requests(
        desired.intent, live.listed_pods, old, live.cgroups, live.device_nodes
    )
    if desired.kubelet_pins_pods:
        rule = "kubelet's static policy"
        requests = [
            each
            if each.pod_class == RECLAIMED and desired.intent.colocation.is_on
            else replace(each, pod_class=SHARED, pool=None, rule=rule, fault="")
            for each in requests
        ]
    inputs = desired.intent, desired.allocation, snapshot.topology, requests, old.assignments
    return place(*inputs, divisions=old.divisions)


def distinct(sets: Iterable[IdSet]) -> str:
    """One list, or "0-3 and 2" where cgroups disagree."""
    return " and ".join(sorted(set(map(format_list, sets))))


def group_values(
    scheme: PodScheme, cgroups: Mapping[str, PodCgroup], checkpoint: Checkpoint
) -> dict[str, str]:
    """The effect of the birth pools: what pods have that were not placed one by one."""
    placed = {each.uid for each in checkpoint.placements if not each.is_default}
    values = {}
    for group in (scheme.pods, scheme.best_effort_pods):
        readings = [
            reading
            for pod in cgroups.values()
            if pod.uid not in placed
            and (pod.qos == "BestEffort") == (group == scheme.best_effort_pods)
            for reading in pod.readings
        ]
        if readings:
            values[f"{group} {layout.CPUS}"] = distinct(each.cpus for each in readings)
            values[f"{group} {layout.MEMS}"] = distinct(each.mems for each in readings)
    return values


def pod_rows(desired: Desired, snapshot: Snapshot, live: Live) -> list[Row]:
    """CPUs and memory nodes are the kernel's, and empty for a pod that does not run yet."""
    rows, placements = [], planned_placements(desired, snapshot, live)
    for placement in sorted(placements, key=lambda each: each.name):
        request, cgroup = placement.request, live.cgroups.get(placement.uid)
        readings = cgroup.readings if cgroup else []
        cpus = union(each.cpus for each in readings)
        if desired.kubelet_pins_pods and (state := live.cpu_state):
            cpus = union(state.entries.get(request.uid, {}).values()) or state.default
        lists = format_list(cpus), format_list(union(each.mems for each in readings))
        values = (request.name, request.pod_class, placement.home, *lists, request.rule)
        rows.append({**dict(zip(_COLUMNS, values)), "problem": placement.problem})
        if placement.shared and cgroup:
            lines = container_lines(placement, cgroup, live, snapshot.system.cgroup_version)
            rows[-1]["containers"] = "; ".join(lines)
    return rows


def table_lines(rows: Sequence[Row]) -> list[str]:
    table = [{name: name.upper() for name in _COLUMNS}, *rows] if rows else []
    widths = {name: max((len(row[name]) for row in table), default=0) for name in _COLUMNS}
    lines = []
    for row in table:
        lines.append("  ".join(row[name].ljust(widths[name]) for name in _COLUMNS).rstrip())
        lines += [f"  {each}" for each in row.get("containers", "").split("; ") if each]
    return lines
