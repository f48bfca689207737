"""A node's live state against a wanted state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tuning.engine.diff import changes_to, needs_drain, values_of
from tuning.features.blkio import settings as blkio
from tuning.features.blkio.checks import io_checks
from tuning.features.cpu.reservation import for_kubelet, in_force
from tuning.features.kernel import knobs
from tuning.features.kernel.checks import kernel_checks, missing_knob, reboot_check
from tuning.features.pods.checks import pod_checks
from tuning.model import layout
from tuning.model.allocation import Allocation
from tuning.model.errors import Problem
from tuning.model.idset import EMPTY, format_list, union
from tuning.model.intent import ISOLATED, SHARED
from tuning.model.kube import kubelet_config as config_of
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import exact_bytes
from tuning.model.reservation import RESERVATION_ANNOTATION, Reservation
from tuning.model.setting import Change, Check, Impact, Kind, Setting, Status
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology

_APPLY = "Run `nodetune apply`."


def verify(
    desired: Desired, snapshot: Snapshot, live: Live, conflicts: Sequence[Problem] = ()
) -> list[Check]:
    changes = {change.target: change for change in changes_to(desired, snapshot, live)}
    drain = needs_drain(list(changes.values()))
    values = values_of(snapshot, live)
    changing = set(changes)

    def failed(change: Change) -> Check:
        if change.impact is Impact.REBOOT:
            return reboot_check(change, knobs.BOOT_LOADER not in changing, snapshot.kernel)
        return _failed(change, drain)

    checks = []
    for setting in desired.settings:
        change = changes.pop(setting.target, None)
        checks.append(
            _unenforced(setting, values)
            or missing_knob(setting, values)
            or (failed(change) if change else _held(setting, snapshot, values))
        )
    checks += [failed(each) for each in changes.values() if each.target.kind is not Kind.POD]
    checks += kernel_checks(desired, snapshot, live, changing)
    checks += pod_checks(desired, snapshot, live)
    checks += io_checks(desired, snapshot, live)
    checks += [
        Check("other writers", Status.DRIFT, None, each.cause, each.fix, decisive=False)
        for each in conflicts
    ]
    if desired.allocation:
        checks += _invariants(desired.allocation, snapshot.topology, live)
        checks += _reservation(desired, snapshot, live)
    if snapshot.kubelet.joined:
        checks.append(_kubelet_health(snapshot, live))
    return checks


def _held(setting: Setting, snapshot: Snapshot, values: dict[str, str]) -> Check:
    name = str(setting.target)
    if setting.target.kind is Kind.COMMAND_LINE:
        return Check(name, Status.OK, setting.value, setting.value)
    if setting.target.kind is not Kind.KUBELET:
        return Check(name, Status.OK, setting.value, values.get(name))
    # No change is due, so a running kubelet has what its files give. A flag may still beat us.
    field, ours = setting.target.attribute, config_of.own_fields(Desired(settings=(setting,)))
    found = snapshot.kubelet.running or config_of.configured(snapshot.kubelet, ours)
    wanted = config_of.merge_layers(found, {"": ours}, {})
    status = Status.OK if wanted[field] == found[field] else Status.DRIFT
    advice = "" if status is Status.OK else "A flag or a later drop-in overrides it."
    return Check(
        name, status, config_of.shown(wanted[field]), config_of.shown(found[field]), advice
    )


def _failed(change: Change, drain: str) -> Check:
    name = str(change.target)
    if change.impact is Impact.LIVE:
        return Check(name, Status.DRIFT, change.after, change.before, _APPLY)
    if drain:
        advice = f"Drain the node, then run `nodetune apply --allow drain`: {drain}."
        return Check(name, Status.PENDING, change.after, change.before, advice)
    why = f"{change.reason}. " if change.target.kind is Kind.STATE else ""
    return Check(
        name, Status.DRIFT, change.after, change.before, f"{why}{_APPLY} It restarts kubelet."
    )


def _unenforced(setting: Setting, values: dict[str, str]) -> Check | None:
    weight, name = layout.weight_parts(setting.target), str(setting.target)
    weakness = weight and blkio.weakness(*weight, values)
    if not weakness:
        return None
    return Check(name, Status.NOT_ENFORCED, setting.value, values.get(name), blkio.remedy(weakness))


def _invariants(allocation: Allocation, topology: Topology, live: Live) -> Iterator[Check]:
    sets = allocation.cpus.values()
    covered = union(sets)
    sound = (
        covered == topology.online
        and sum(map(len, sets)) == len(covered)
        and bool(allocation.cpus[SHARED])
    )
    yield Check(
        "each online CPU is in one set",
        Status.OK if sound else Status.DRIFT,
        format_list(topology.online),
        format_list(covered),
        "" if sound else _APPLY,
    )
    isolated = allocation.cpus[ISOLATED]
    if isolated:
        assigned = live.checkpoint.assignments
        intruders = [
            name
            for each in live.affinities
            if each.cpus & isolated and not each.cpus <= assigned.get(each.pod_uid, EMPTY)
            for name in each.examples
        ]
        yield Check(
            "tasks on isolated CPUs",
            Status.DRIFT if intruders else Status.OK,
            "none",
            ", ".join(intruders) or "none",
            "Start them in a systemd slice, and run `nodetune apply`." if intruders else "",
            decisive=False,
        )


def _reservation(desired: Desired, snapshot: Snapshot, live: Live) -> Iterator[Check]:
    def shown(reservation: Reservation) -> str:
        memory = reservation.memory_bytes
        parts = [format_list(reservation.cpus), exact_bytes(memory) if memory else ""]
        return " and ".join(filter(None, parts)) or "nothing"

    _, asked = in_force(desired, snapshot.reservation, snapshot.topology)
    wanted, found = shown(for_kubelet(asked)), shown(desired.reservation)
    name = f"Node {RESERVATION_ANNOTATION}"
    if live.reservation_problem:
        advice = f"Correct it: {live.reservation_problem}. The last good value stays."
        yield Check(name, Status.DRIFT, "a valid value", "refused", advice, decisive=False)
    elif asked.cpus_only and asked.cpu_millis and not asked.cpus:
        advice = "The agent places no pod here. Use `applyPolicy: Default`."
        yield Check(name, Status.NOT_ENFORCED, "no pod on its CPUs", None, advice, decisive=False)
    elif wanted != found:
        advice = f"The scheduler does not count it yet. {_APPLY} It restarts kubelet."
        yield Check(name, Status.PENDING, wanted, found, advice, decisive=False)
    elif asked != Reservation():
        yield Check(name, Status.OK, wanted, found, decisive=False)


def _kubelet_health(snapshot: Snapshot, live: Live) -> Check:
    unit = snapshot.kubelet.unit
    if live.kubelet_healthy:
        return Check(unit, Status.OK, "healthy", "healthy", decisive=False)
    found = "unhealthy" if snapshot.kubelet.running else "not running"
    return Check(
        unit, Status.UNKNOWN, "healthy", found, f"See `journalctl -u {unit}`.", decisive=False
    )
