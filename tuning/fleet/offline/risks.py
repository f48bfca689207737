"""Why a change may need a drain. A live plan judges each cause by the pods; offline, they are
unknown. So this has a counterpart for each `Impact.DRAIN` that a profile can bring about."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuning.features.kernel.huge_pages import changed_counts
from tuning.features.kubelet.changes import stricter_fields
from tuning.features.pods.qos_defaults import NAMESPACES
from tuning.fleet.job import Job
from tuning.model import layout
from tuning.model.idset import format_list
from tuning.model.intent import DEDICATED, ISOLATED, RECLAIMED, RESERVED, SHARED, SYSTEM, Intent
from tuning.model.kube import kubelet_config as config_of
from tuning.model.ledger import Desired
from tuning.model.setting import Change, Kind
from tuning.model.snapshot import Fields, Snapshot
from tuning.model.topology import Topology, with_counts


def drain_risks(job: Job) -> list[str]:
    """They hold no amount of memory, in which hosts of one kind differ."""
    if not job.found.plan or job.found.live:
        return []
    desired, snapshot = job.planned
    if not snapshot.kubelet.joined:
        return []
    return [*_of_kubelet(desired, snapshot, job.found.changes), *_of_pools(desired, snapshot)]


def kubelet_configs(
    desired: Desired, snapshot: Snapshot, changes: Sequence[Change]
) -> tuple[Fields, Fields]:
    """Before and after."""
    kubelet, held = snapshot.kubelet, config_of.own_fields(snapshot.ledger.current)
    before = kubelet.running or config_of.configured(kubelet, held)
    if not any(each.target.kind in (Kind.KUBELET, Kind.STATE) for each in changes):
        return before, before
    return before, config_of.configured(kubelet, config_of.own_fields(desired))


def _of_kubelet(desired: Desired, snapshot: Snapshot, changes: Sequence[Change]) -> Iterator[str]:
    """It admits running pods anew as it starts."""
    if not any(each.target.kind in (Kind.KUBELET, Kind.STATE) for each in changes):
        return
    before, after = kubelet_configs(desired, snapshot, changes)
    old = snapshot.topology
    new = with_counts(old, changed_counts(changes))
    yield from _of_state_files(before, after, changes, old != new)
    if config_of.reserved_millis(after) > config_of.reserved_millis(before):
        yield "less allocatable CPU"
    if _withheld(after, new) > _withheld(before, old):
        yield "less allocatable memory"
    for name, size in old.huge_page_totals.items():
        if new.huge_page_totals.get(name, 0) < size:
            yield f"less allocatable {name}"
    if stricter := stricter_fields(before, after):
        yield f"running pods must pass kubelet's new {', '.join(stricter)}"


def _withheld(config: Fields, topology: Topology) -> int:
    pages = sum(topology.huge_page_totals.values())
    return pages + (config_of.withheld_memory(config, topology) or 0)


def _of_state_files(
    before: Fields, after: Fields, changes: Sequence[Change], pages_change: bool
) -> Iterator[str]:
    deleted = {
        each.target.name.rpartition("/")[2] for each in changes if each.target.kind is Kind.STATE
    }
    pins_cpus = before["cpuManagerPolicy"] == "static"
    pins_memory = before["memoryManagerPolicy"] == "Static"
    # The diff takes the files for empty. With pods in them, they go stale in two more ways.
    if pins_memory and pages_change:
        deleted.add(layout.MEMORY_STATE)
    taken = config_of.reserved_cpus(after) - config_of.reserved_cpus(before)
    if pins_cpus and taken and layout.CPU_STATE not in deleted:
        yield f"{layout.CPU_STATE} is deleted if a pod is pinned to CPUs {format_list(taken)}"
    for name, pins in ((layout.CPU_STATE, pins_cpus), (layout.MEMORY_STATE, pins_memory)):
        if name in deleted:
            yield f"{name} is deleted, and pods {'lose their pinning' if pins else 'are pinned'}"


def _of_pools(desired: Desired, snapshot: Snapshot) -> Iterator[str]:
    held, topology = snapshot.ledger.current, snapshot.topology
    before, after, intent = held.allocation, desired.allocation, desired.intent
    if not (after and intent):
        return
    old = before.cpus if before else {SHARED: topology.online}
    if lost := old.get(ISOLATED, frozenset()) - after.cpus[ISOLATED]:
        yield f"isolated loses CPUs {format_list(lost)}, which dedicated pods may hold"
    if not desired.pod_scheme:
        return
    is_elastic = intent.colocation.is_on  # batch pods then live on what is idle
    for name in dict.fromkeys([*old, *after.cpus]):
        was, now = len(old.get(name, ())), len(after.cpus.get(name, ()))
        if name in (RESERVED, ISOLATED) or (name == RECLAIMED and is_elastic):
            continue
        if now and now < was:
            yield f"{name} shrinks from {was} to {now} CPUs"
        elif was and not now:
            yield f"{name} is removed, and its pods move to shared"
        elif now and not was:
            yield f"{name} is new, and its pods move to its {now} CPUs"
    if nodes := (before.mems[SHARED] if before else topology.memory_nodes) - after.mems[SHARED]:
        yield f"pods lose the memory of NUMA node {format_list(nodes)}"
    if held.intent and _reclassifies(held.intent, intent):
        yield "qos changes, so pods may change pool or lose dedicated CPUs"
    if held.intent and held.intent.colocation.is_on and not is_elastic:
        yield "colocation ends, so batch pods' requests must fit their pool"


def _reclassifies(before: Intent, after: Intent) -> bool:
    """A wider grant of these two classes only takes pods off the pools, so it does not count."""
    grants = dict(after.qos.namespaces)
    for name in (DEDICATED, SYSTEM):
        old, new = (each.qos.namespaces.get(name, NAMESPACES) for each in (before, after))
        if "*" in new or set(old) <= set(new):
            grants.pop(name, None)
            grants |= {name: old} if name in before.qos.namespaces else {}
    qos = replace(after.qos, namespaces=grants, topology_policy=before.qos.topology_policy)
    return (qos, after.reclaim_best_effort) != (before.qos, before.reclaim_best_effort)
