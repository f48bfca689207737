"""The allocation, and who runs where, as the cpusets of units."""

from __future__ import annotations

from collections.abc import Iterator

from tuning.features.contract import Draft
from tuning.features.cpu.allocate import allocate
from tuning.features.cpu.isolation import quiet_cpus
from tuning.features.cpu.reservation import for_kubelet, refit, with_reserved
from tuning.model import layout
from tuning.model.allocation import Allocation, Reservation, birth_pool
from tuning.model.errors import refusal
from tuning.model.idset import IdSet, format_list
from tuning.model.intent import BY_CPUSET, ISOLATED, RESERVED, SHARED, Intent
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.pod_scheme import is_pod_group
from tuning.model.setting import Kind, Setting, Target
from tuning.model.snapshot import Snapshot


def plan(draft: Draft) -> None:
    intent, snapshot, static = draft.intent, draft.snapshot, draft.desired.kubelet_pins_pods
    if static:
        require_no_partition(intent)
    own = allocate(intent, snapshot.topology)
    asked, misfit = _fitting(intent, own, snapshot, draft.reservation)
    folded = for_kubelet(asked)
    allocation = with_reserved(own, folded.cpus)
    settings = cpuset_settings(intent, allocation, snapshot, static)
    places_pods = any(is_pod_group(each.target.name) for each in settings)
    draft.add(
        *settings,
        allocation=allocation,
        pod_scheme=draft.desired.kubelet_scheme if places_pods else None,
        reservation=folded,
        own_allocation=own if folded.cpus else None,
        # A reservation comes and goes, and must not cost a reboot.
        quiet_cpus=quiet_cpus(intent, own, static),
    )
    if asked.cpus_only and asked.cpus and not places_pods:
        misfit = "ReservedCPUsOnly needs the agent to place pods, and here it does not"
    draft.warnings += [f"The Node's reservation is left out: {misfit}."] if misfit else []
    draft.warnings += [*allocation.warnings, *_other_writers(allocation, snapshot)]


def require_no_partition(intent: Intent) -> None:
    suppression = intent.colocation.suppression
    if suppression and suppression.policy == BY_CPUSET:
        cause = "under kubelet's static policy, containers' CPUs are kubelet's to write"
        raise refusal("colocation.suppression", cause, "Set `policy: quota`.")
    if intent.isolated or intent.sized_pools:
        raise refusal(
            ISOLATED if intent.isolated else f"pools.{intent.sized_pools[0]}",
            "kubelet's static policy pins pods to any CPU that is not reserved, so it would not "
            "respect this set",
            "Set `kubelet.cpuManagerPolicy: none`, or remove `isolated` and sized pools.",
        )


def _fitting(
    intent: Intent, own: Allocation, snapshot: Snapshot, given: Reservation | None
) -> tuple[Reservation, str]:
    """A value that the applied profile has no room for may fit this one."""
    topology, whole_cores = snapshot.topology, intent.whole_cores
    if given is None and snapshot.unfit_reservation:
        fitted, misfit = refit(snapshot.unfit_reservation, own, topology, whole_cores)
        if not misfit:
            return fitted, ""
    return refit(given or snapshot.reservation, own, topology, whole_cores)


def _other_writers(allocation: Allocation, snapshot: Snapshot) -> Iterator[str]:
    for writer in snapshot.system.writers:
        yield (
            f"Another writer is at work: {writer}. It and nodetune may undo each other's settings."
        )
    isolcpus = snapshot.system.isolcpus
    if isolcpus and "isolcpus" not in snapshot.ledger.boot_keys:
        warning = f"The kernel was booted with isolcpus={format_list(isolcpus)}."
        if outside := format_list(isolcpus - allocation.cpus[ISOLATED]):
            warning += f" The scheduler spreads no work over {outside}, outside the isolated set."
        yield warning


def host_units(snapshot: Snapshot) -> list[str]:
    """A slice that was confined stays so, although it may not exist yet at boot."""
    if snapshot.system.cgroup_version == 1:
        return [layout.V1_HOST]
    targets = (each.target for each in snapshot.ledger.current.settings)
    names = (each.name for each in targets if each.kind is Kind.CGROUP)
    earlier = {name for name in names if layout.is_unit(name) and "-" not in name}
    units = {*layout.HOST_UNITS, *snapshot.system.slices, *earlier}
    return sorted(units - {pod_scheme(snapshot.kubelet).top})


def cpuset_settings(
    intent: Intent, allocation: Allocation, snapshot: Snapshot, static: bool
) -> list[Setting]:
    topology, cpus = snapshot.topology, allocation.cpus
    exclusive = bool(intent.isolated and intent.isolated.exclusive_memory)

    def confine(unit: str, allowed: IdSet, mems: IdSet, reason: str) -> Iterator[Setting]:
        yield Setting(Target(Kind.CGROUP, unit, layout.CPUS), format_list(allowed), reason)
        if exclusive:
            target = Target(Kind.CGROUP, unit, layout.MEMS)
            yield Setting(target, format_list(mems), "isolated.memory: exclusive")

    settings: list[Setting] = []
    host, reason = cpus[RESERVED] | cpus[SHARED], "host work runs on reserved and shared"
    if intent.reserved.confine:
        host, reason = cpus[RESERVED], "host work is confined to reserved"
    if host != topology.online:
        for unit in host_units(snapshot):
            settings += confine(unit, host, allocation.mems[RESERVED], reason)
    if (cpus[SHARED] != topology.online or intent.colocation.suppression) and not static:
        slices = pod_scheme(snapshot.kubelet)
        through_systemd = slices.has_units and snapshot.system.cgroup_version == 2
        for unit in (slices.burstable, slices.best_effort) if through_systemd else ():
            settings += confine(unit, topology.online, topology.memory_nodes, "a parent stays wide")
        for unit, who, pool in (
            (slices.pods, "Guaranteed and Burstable", SHARED),
            (slices.best_effort_pods, "BestEffort", birth_pool("BestEffort", intent, allocation)),
        ):
            reason = f"{who} pods start on {pool}"
            settings += confine(unit, cpus[pool], allocation.mems[pool], reason)
    return settings
