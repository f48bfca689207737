"""The one planner: an intent and a snapshot in, a node's whole wanted state out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tuning.features.blkio.settings import BlkioPlan, blkio_warnings, plan_blkio
from tuning.features.cpu import settings as cgroups
from tuning.features.cpu.allocate import allocate
from tuning.features.cpu.reservation import for_kubelet, refit, with_reserved
from tuning.features.kernel import boot_arguments, huge_pages
from tuning.features.kernel import settings as kernel
from tuning.features.kernel.quiet import quiet_cpus
from tuning.features.kubelet import settings as kubelet
from tuning.features.kubelet.fields import DropIn, cpu_policy
from tuning.features.kubelet.rules import start_faults
from tuning.features.units.settings import agent_settings
from tuning.model.allocation import Allocation
from tuning.model.errors import InputError, Problem, refusal
from tuning.model.idset import format_list
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, Intent
from tuning.model.kube.kubelet_config import (
    configured,
    minor_version,
    reserved_memory,
    reserved_millis,
)
from tuning.model.kube.pod_scheme import is_pod_group
from tuning.model.ledger import Desired
from tuning.model.reservation import Reservation
from tuning.model.sections.colocation import BY_CPUSET
from tuning.model.snapshot import Fields, Snapshot


@dataclass(frozen=True)
class Plan:
    desired: Desired
    warnings: tuple[str, ...] = ()
    # Other people's settings that defeat ours. They stop an apply, and fail a verify.
    conflicts: tuple[Problem, ...] = ()


def plan(
    intent: Intent,
    snapshot: Snapshot,
    program_digest: str,
    pins: Fields | None = None,
    reservation: Reservation | None = None,
    unattended: bool = False,
) -> Plan:
    """Raises InputError where the intent cannot be met on this machine.

    The Node's reservation is folded in as the snapshot has it, unless another is given. With nobody
    there to correct it, an `unattended` plan leaves out a `blkio` entry that cannot be met.
    """
    pins = snapshot.ledger.current.pins if pins is None else pins
    static = cpu_policy(intent, snapshot, pins) == "static"
    if static:
        require_no_partition(intent)
    require_a_reclaimed_class(intent)
    own = allocate(intent, snapshot.topology)
    asked, misfit = _fitting(intent, own, snapshot, reservation)
    folded = for_kubelet(asked)
    allocation = with_reserved(own, folded.cpus)
    # A reservation comes and goes, and must not cost a reboot.
    quiet = quiet_cpus(intent, own, static)
    pools = huge_pages.plan_pools(intent.kernel.huge_pages, own.cpus[ISOLATED], snapshot)
    default_size = intent.kernel.boot.default_huge_page_bytes
    huge_pages.require_size(default_size, "kernel.boot.defaultHugePageSize", snapshot)
    knobs = kernel.knob_settings(intent.kernel, own, quiet, pools, snapshot)
    words = boot_arguments.arguments(intent.kernel.boot, quiet, snapshot.topology.online, pools)
    snapshot = _with_huge_pages(snapshot, pools)
    disks = _blkio(intent, snapshot, unattended)
    properties = cgroups.cpuset_settings(intent, allocation, snapshot, static) + disks.weights
    cgroups.require_cgroup_support(properties, snapshot)
    drop_in = DropIn(_reserving(intent, folded, own, snapshot), allocation, snapshot, pins)
    config = configured(snapshot.kubelet, drop_in.fields)
    if intent.isolated:
        _require_unbound_memory(config)
    settings = (
        *properties,
        *disks.knobs,
        *knobs,
        *boot_arguments.boot_settings(words, snapshot),
        *kubelet.kubelet_settings(drop_in, snapshot.kubelet),
        *cgroups.drop_in_settings(properties, snapshot),
        *agent_settings(intent, snapshot, program_digest),
    )
    places_pods = any(is_pod_group(each.target.name) for each in properties)
    if asked.cpus_only and asked.cpus and not places_pods:
        misfit = "ReservedCPUsOnly needs the agent to place pods, and here it does not"
    warnings = (
        *(f"The Node's reservation is left out: {why}." for why in filter(None, [misfit])),
        *(f"{each.field} is left out: {each.cause}." for each in disks.problems.values()),
        *allocation.warnings,
        *drop_in.warnings,
        *kubelet.kubelet_warnings(drop_in.fields, snapshot.kubelet),
        *kernel.knob_warnings(intent.kernel, own, knobs, snapshot),
        *boot_arguments.boot_warnings(intent.kernel.boot, quiet, snapshot),
        *_warnings(intent, allocation, snapshot),
    )
    conflicts = (
        *cgroups.cgroup_conflicts(properties, snapshot),
        *kubelet.kubelet_conflicts(drop_in.fields, snapshot),
        # They are about the next boot, and no reason to leave this one untuned.
        *(() if unattended else boot_arguments.boot_conflicts(words, snapshot)),
    )
    scheme = cgroups.pod_scheme(snapshot.kubelet)
    desired = Desired(
        intent,
        allocation,
        settings,
        drop_in.pins,
        pod_scheme=scheme if places_pods else None,
        kubelet_pins_pods=static,
        kubelet_root=snapshot.kubelet.root_dir,
        kubelet_scheme=scheme,
        kubelet_config=config,
        reservation=folded,
        own_allocation=own if folded.cpus else None,
        quiet_cpus=quiet,
    )
    return Plan(desired, warnings, conflicts)


def _with_huge_pages(snapshot: Snapshot, pools: Sequence[huge_pages.Pool]) -> Snapshot:
    """Kubelet's figures must fit the machine as it will be."""
    counts = {
        **huge_pages.found_counts(snapshot.ledger.originals),
        **huge_pages.wanted_counts(pools),
    }
    topology = huge_pages.with_counts(snapshot.topology, counts)
    huge_pages.require_room(pools, topology)
    return replace(snapshot, topology=topology)


def _blkio(intent: Intent, snapshot: Snapshot, unattended: bool) -> BlkioPlan:
    """An entry that was applied, and whose disk has gone since, is no fault of the profile."""
    if snapshot.storage is None:
        return BlkioPlan()
    if intent.blkio and "io" not in snapshot.system.controllers:
        raise cgroups.controller_is_off("io")
    before_us, held = {**snapshot.values, **snapshot.ledger.originals}, snapshot.ledger.current
    planned = plan_blkio(intent, snapshot.storage, cgroups.pod_scheme(snapshot.kubelet), before_us)
    applied = held.intent.blkio if held.intent else ()
    faults = [
        problem
        for index, problem in planned.problems.items()
        for entry in [intent.blkio[index]]
        if not (entry in applied and problem.field.endswith(entry.selector))
    ]
    if faults and not (unattended or intent.blkio == applied):
        raise InputError(*faults)
    return planned


def _fitting(
    intent: Intent, own: Allocation, snapshot: Snapshot, given: Reservation | None
) -> tuple[Reservation, str]:
    """A value that the applied profile has no room for may fit this one."""
    if given is None and snapshot.unfit_reservation:
        fitted, misfit = refit(
            snapshot.unfit_reservation, own, snapshot.topology, intent.whole_cores
        )
        if not misfit:
            return fitted, ""
    return refit(given or snapshot.reservation, own, snapshot.topology, intent.whole_cores)


def _reserving(intent: Intent, folded: Reservation, own: Allocation, snapshot: Snapshot) -> Intent:
    """As kubelet must hear it: the annotation's memory comes on top of what is reserved anyway."""
    found = configured(snapshot.kubelet, {})
    if folded.cpus and not own.cpus[RESERVED] and reserved_millis(found):
        raise refusal(
            RESERVED,
            "the Node's annotation would replace the CPUs that kubelet reserves now",
            "Set `reserved.cpus`, and the annotation's come on top.",
        )
    memory = intent.reserved.memory_bytes
    if folded.memory_bytes:
        memory = (reserved_memory(found) if memory is None else memory) + folded.memory_bytes
    return replace(intent, reserved=replace(intent.reserved, memory_bytes=memory))


def require_a_reclaimed_class(intent: Intent) -> None:
    qos = intent.qos
    has_rule = any(RECLAIMED in (each.pod_class, each.pool) for each in qos.rules)
    if intent.colocation.is_on and not (qos.use_defaults or has_rule or intent.reclaim_best_effort):
        raise refusal(
            "colocation",
            "no pod can be reclaimed, so batch pods would count as production",
            "Add a rule for the class `reclaimed`, or turn `qos.builtInRules` on.",
        )


def require_no_partition(intent: Intent) -> None:
    suppression = intent.colocation.suppression
    if suppression and suppression.policy == BY_CPUSET:
        raise refusal(
            "colocation.suppression",
            "under kubelet's static policy, containers' CPUs are kubelet's to write",
            "Set `policy: quota`.",
        )
    if intent.isolated or intent.sized_pools:
        raise refusal(
            ISOLATED if intent.isolated else f"pools.{intent.sized_pools[0]}",
            "kubelet's static policy pins pods to any CPU that is not reserved, so it would not "
            "respect this set",
            "Set `kubelet.cpuManagerPolicy: none`, or remove `isolated` and sized pools.",
        )


def _require_unbound_memory(config: Fields) -> None:
    if config["memoryManagerPolicy"] == "Static":
        raise refusal(
            ISOLATED,
            "kubelet's Static memory policy picks each container's NUMA nodes, with no regard to "
            "this set",
            "Set `kubelet.memoryManagerPolicy: None`, or remove `isolated`.",
        )


def plan_removal(snapshot: Snapshot) -> Plan:
    """Back to before nodetune. Kubelet's own files may have gone bad in the meantime."""
    config, minor = configured(snapshot.kubelet, {}), minor_version(snapshot.kubelet)
    faults = start_faults(config, snapshot.topology, minor) if snapshot.kubelet.joined else []
    return Plan(Desired(), tuple(f"Without nodetune's drop-in, {each.cause}." for each in faults))


def plan_rollback(snapshot: Snapshot, program_digest: str) -> Plan:
    previous = snapshot.ledger.previous
    if previous is None:
        return Plan(snapshot.ledger.current, ("There is no apply to roll back.",))
    if previous.intent is None:
        return plan_removal(snapshot)
    return plan(previous.intent, snapshot, program_digest, previous.pins)


def plan_untuned(
    intent: Intent, snapshot: Snapshot, program_digest: str, reason: str, switched_off: bool
) -> Desired:
    """Only the agent stays, so that the node still knows its intent."""
    settings = tuple(agent_settings(intent, snapshot, program_digest))
    held = snapshot.ledger.current
    return Desired(
        intent, None, settings, held.pins, reason, switched_off, reservation=held.reservation
    )


def _warnings(intent: Intent, allocation: Allocation, snapshot: Snapshot) -> Iterator[str]:
    for writer in snapshot.system.writers:
        yield (
            f"Another writer is at work: {writer}. It and nodetune may undo each other's settings."
        )
    isolcpus = snapshot.system.isolcpus
    if isolcpus and "isolcpus" not in snapshot.ledger.boot_keys:
        outside = isolcpus - allocation.cpus[ISOLATED]
        harm = (
            f" The scheduler spreads no work over {format_list(outside)}, outside the isolated set."
        )
        yield (
            f"The kernel was booted with isolcpus={format_list(isolcpus)}.{harm if outside else ''}"
        )
    yield from blkio_warnings(intent, snapshot.system.cgroup_version)
    if intent.blkio and snapshot.storage is None:
        yield "This machine's disks are unknown, so the plan leaves out `blkio`."
    if snapshot.ledger.current.untuned:
        yield f"The node is untuned now: {snapshot.ledger.current.untuned}"
    if snapshot.paused:
        yield "The node is paused: the agent writes nothing, and an apply skips it."
