"""The allocation's own invariants, and the Node's reservation."""

from collections.abc import Iterator, Mapping

from tuning.features.cpu.reservation import for_kubelet, in_force
from tuning.model import layout
from tuning.model.allocation import RESERVATION_ANNOTATION, Allocation, Reservation
from tuning.model.idset import EMPTY, format_list, parse_list, union
from tuning.model.intent import ISOLATED, RESERVED, SHARED
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import exact_bytes
from tuning.model.setting import APPLY, Change, Check, Kind, Status, Target, drift_check
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology

_IN_A_SLICE = "Start them in a systemd slice, and run `nodetune apply`."


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    if desired.allocation:
        yield from _invariants(desired.allocation, snapshot.topology, live)
        yield from _confinement(desired, desired.allocation, live, changes)
        yield from _load_balancing(desired, desired.allocation, snapshot)
        yield from _reservation(desired, snapshot, live)


def _invariants(allocation: Allocation, topology: Topology, live: Live) -> Iterator[Check]:
    sets = allocation.cpus.values()
    covered = union(sets)
    is_disjoint = sum(map(len, sets)) == len(covered)
    sound = covered == topology.online and is_disjoint and bool(allocation.cpus[SHARED])
    status, advice = (Status.OK, "") if sound else (Status.DRIFT, APPLY)
    wanted = format_list(topology.online)
    yield Check("each online CPU is in one set", status, wanted, format_list(covered), advice)
    if isolated := allocation.cpus[ISOLATED]:
        assigned = {e.uid: e.pod_cpus for e in live.checkpoint.placements if e.is_dedicated}
        intruders = [
            name
            for each in live.affinities
            if each.cpus & isolated and not each.cpus <= assigned.get(each.pod_uid, EMPTY)
            for name in each.examples
        ]
        found = ", ".join(intruders) or "none"
        yield drift_check("tasks on isolated CPUs", not intruders, "none", found, _IN_A_SLICE)


def _confinement(
    desired: Desired, allocation: Allocation, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    """A cgroup that somebody made at the root is under none of the slices that we hold."""
    held = {each.target: each.value for each in desired.settings}
    host = held.get(Target(Kind.CGROUP, "system.slice", layout.CPUS))
    if host and not any(each.attribute == layout.CPUS for each in changes):
        outside = union(allocation.cpus.values()) - parse_list(host)
        tasks = (each for each in live.affinities if not each.pod_uid and each.cpus & outside)
        names = (n for e in tasks if not e.cpus & allocation.cpus[ISOLATED] for n in e.examples)
        if found := ", ".join(names):
            yield drift_check(f"host tasks outside CPUs {host}", False, "none", found, _IN_A_SLICE)


def _load_balancing(
    desired: Desired, allocation: Allocation, snapshot: Snapshot
) -> Iterator[Check]:
    """Where the profile divides the CPUs, and somebody else's isolcpus cuts across that."""
    cpus, boot_keys = allocation.cpus, snapshot.ledger.boot_keys
    is_ours = desired.intent and "domain" in desired.intent.kernel.boot.isolcpus
    if is_ours or "isolcpus" in boot_keys or cpus[SHARED] == snapshot.topology.online:
        return
    if found := format_list(snapshot.system.isolcpus - cpus[ISOLATED] - cpus[RESERVED]):
        advice = "No work is spread over them. List them in `isolated`, or boot without isolcpus."
        yield drift_check("isolcpus in pools", False, "none", found, advice)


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
        advice = f"The scheduler does not count it yet. {APPLY} It restarts kubelet."
        yield Check(name, Status.PENDING, wanted, found, advice, decisive=False)
    elif asked != Reservation():
        yield Check(name, Status.OK, wanted, found, decisive=False)
