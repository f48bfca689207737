"""What a wanted state means for kubelet: a restart, its state files, and its pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuning.features.contract import Diff
from tuning.features.kubelet import state as kubelet_state
from tuning.features.kubelet import zeroing
from tuning.features.kubelet.rules import FULL_CORES, STRICT
from tuning.model import layout
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.installers import OWN_WAYS
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import counted, exact_bytes, format_millis, rough_bytes
from tuning.model.setting import Change, Impact, Kind, Target
from tuning.model.snapshot import Fields, Snapshot
from tuning.model.topology import Counts, Topology, with_counts

_HUGE_PAGES = "huge pages"


def changes(diff: Diff) -> None:
    diff.changes += kubelet_changes(diff.desired, diff.snapshot, diff.live, diff.huge_pages)
    if diff.live and diff.live.kubelet_may_zero and zeroing.is_at_risk(diff.desired.intent):
        target = Target(Kind.POD, zeroing.drop_in(diff.snapshot.kubelet))  # the commit writes it
        why = "kubelet may zero the Node's resources without it"
        diff.changes.append(Change(target, None, "present", Impact.LIVE, why))


def warnings(diff: Diff) -> Iterator[str]:
    live = diff.live
    if not (live and any(each.restarts_kubelet for each in diff.changes)):
        return
    if live.control_plane is Impact.KUBELET_RESTART:
        yield f"Restarting {diff.snapshot.kubelet.unit} may stop this server's API and datastore."
    for name in live.idle_classes:
        yield f"{name} has cpu.idle set. Kubelet cannot write its weight, and may not restart."
    held = live.cpu_state.entries if live.cpu_state else {}
    if pinned := ", ".join(sorted(str(pod) for pod in live.pods or () if pod.uid in held)):
        yield f"Kubelet admits its pinned pods anew as it restarts, and may refuse one: {pinned}."


def kubelet_changes(
    desired: Desired, snapshot: Snapshot, live: Live | None, pages: Counts
) -> list[Change]:
    """`pages` are the counts of huge pages that change first. Kubelet reads them as it starts."""
    kubelet, old_topology = snapshot.kubelet, snapshot.topology
    snapshot = replace(snapshot, topology=with_counts(old_topology, pages))
    ours, held = config_of.own_fields(desired), config_of.own_fields(snapshot.ledger.current)
    concerned = {*ours, *held}
    if not held and f"{kubelet.config_dir}/{layout.KUBELET_DROP_IN}" in snapshot.values:
        concerned = set(config_of.FIELDS)  # no ledger says what our drop-in holds
    if snapshot.topology != old_topology:
        concerned.add(_HUGE_PAGES)
    if not concerned or (kubelet.distribution in OWN_WAYS and not kubelet.flag_home):
        return []
    after = config_of.configured(kubelet, ours)
    before = kubelet.running or config_of.configured(kubelet, held)
    impact = Impact.KUBELET_RESTART if kubelet.running else Impact.LIVE
    reasons = {setting.target: setting.reason for setting in desired.settings}
    changes = []
    for name in config_of.FIELDS:
        if before[name] != after[name]:
            target = Target(Kind.KUBELET, "kubelet", name)
            reason = reasons.get(target, "as kubelet's own files have it")
            old, new = config_of.shown(before[name]), config_of.shown(after[name])
            changes.append(Change(target, old, new, impact, reason))
    if _HUGE_PAGES in concerned and kubelet.running:
        target, reason = Target(Kind.KUBELET, "kubelet", _HUGE_PAGES), "it counts them as it starts"
        old, new = _pages(old_topology), _pages(snapshot.topology)
        changes.append(Change(target, old, new, impact, reason))
    removals = list(_state_removals(after, snapshot, live, impact))
    # Somebody else's pending edit is no reason for us to restart kubelet.
    if not removals and not any(change.target.attribute in concerned for change in changes):
        return []
    changes += removals
    why = _why_pods_would_die(before, after, snapshot, live)
    if _HUGE_PAGES in concerned and live and live.pods is None:
        why = "huge pages change, and the running pods could not be read"
    if why:
        changes[0] = replace(changes[0], impact=Impact.DRAIN, reason=why)
    return changes


def _pages(topology: Topology) -> str | None:
    pools = (
        f"{exact_bytes(size)} of {name} on node {node.id}"
        for node in topology.nodes
        for name, size in sorted(node.hugepages.items())
    )
    return ", ".join(pools) or None


def _why_pods_would_die(
    before: Fields, after: Fields, snapshot: Snapshot, live: Live | None
) -> str:
    if live is None:
        return ""
    if live.pods is not None:
        return why_unadmittable(after, snapshot.topology, live.pods)
    if admits_less(before, after, snapshot.topology):
        return "kubelet would admit less, and the running pods could not be read"
    return ""


def _state_removals(
    config: Fields, snapshot: Snapshot, live: Live | None, impact: Impact
) -> Iterator[Change]:
    kubelet, topology = snapshot.kubelet, snapshot.topology
    cpu, memory = (live.cpu_state, live.memory_state) if live else (None, None)
    if live is None and kubelet.running:
        cpu, memory = kubelet_state.presumed_states(kubelet.running, topology)
    verdicts = []
    if cpu:
        why = kubelet_state.why_cpu_state_is_stale(cpu, config, topology)
        verdicts.append((layout.CPU_STATE, why, bool(cpu.pinned)))
    if memory:
        why = kubelet_state.why_memory_state_is_stale(memory, config, topology)
        verdicts.append((layout.MEMORY_STATE, why, memory.has_assignments))
    pods_run = live is not None and live.pods != ()
    for name, why, has_assignments in verdicts:
        if why:
            target = Target(Kind.STATE, f"{layout.safe_path(kubelet.root_dir)}/{name}")
            reason = f"kubelet would refuse {name}: {why}"
            if has_assignments and pods_run:
                reason += "; pinned pods would lose their place"
                yield Change(target, "present", None, Impact.DRAIN, reason)
            else:
                yield Change(target, "present", None, impact, reason)


def admits_less(before: Fields, after: Fields, topology: Topology) -> bool:
    """Whether some set of pods that fits `before` might not fit `after`."""
    return (
        config_of.reserved_millis(after) > config_of.reserved_millis(before)
        or (config_of.withheld_memory(after, topology) or 0)
        > (config_of.withheld_memory(before, topology) or 0)
        or bool(stricter_fields(before, after))
    )


def stricter_fields(before: Fields, after: Fields) -> list[str]:
    names = (
        "cpuManagerPolicy",
        "cpuManagerPolicyOptions",
        "memoryManagerPolicy",
        "topologyManagerPolicy",
        "topologyManagerScope",
    )
    return [name for name in names if after[name] not in (before[name], config_of.FIELDS[name][1])]


def why_unadmittable(config: Fields, topology: Topology, pods: Sequence[Pod]) -> str:
    """Kubelet admits running pods anew at each start, and kills those that it refuses."""

    def shortage(asked: str, supply: str, there: str) -> str:
        outcome = "so kubelet would kill some"
        return f"running pods request {asked} and {supply} would be {there}, {outcome}"

    millis = sum(pod.cpu_millis for pod in pods)
    allocatable = config_of.allocatable_millis(config, topology)
    if millis > allocatable:
        return shortage(f"{format_millis(millis)} CPUs", "allocatable", format_millis(allocatable))
    memory = sum(pod.memory_bytes for pod in pods)
    room = config_of.allocatable_memory(config, topology)
    if room is not None and memory > room:
        return shortage(rough_bytes(memory), "allocatable", rough_bytes(room))
    for name in sorted({name for pod in pods for name in pod.huge_pages}):
        asked = sum(pod.huge_pages.get(name, 0) for pod in pods)
        there = sum(node.hugepages.get(name, 0) for node in topology.nodes)
        if asked > there:
            return shortage(f"{rough_bytes(asked)} of {name}", "there", rough_bytes(there))
    return _why_unpinnable(config, topology, pods) or _why_unbindable(config, topology, pods)


def _why_unpinnable(config: Fields, topology: Topology, pods: Sequence[Pod]) -> str:
    if config["cpuManagerPolicy"] != "static":
        return ""
    free = topology.online - config_of.reserved_cpus(config)
    threads = len(topology.online) // len(topology.cores)
    widest = max(len(node.cpus & free) for node in topology.cpu_nodes)
    for pod in pods:
        if config_of.option_is_on(config, FULL_CORES) and any(n % threads for n in pod.whole_cpus):
            return f"{pod} asks for part of a core, and {FULL_CORES} would kill it"
        together = sum if config["topologyManagerScope"] == "pod" else max
        on_one_node = config["topologyManagerPolicy"] == "single-numa-node"
        if on_one_node and together([0, *pod.whole_cpus]) > widest:
            return (
                f"{pod} asks for more than the {counted(widest, 'CPU')} of a NUMA node, and "
                "single-numa-node would kill it"
            )
    pinned = sum(sum(pod.whole_cpus) for pod in pods)
    if config_of.option_is_on(config, STRICT) and pinned >= len(free):
        return "pinned pods would take every unreserved CPU, and kubelet could not restart"
    return ""


def _why_unbindable(config: Fields, topology: Topology, pods: Sequence[Pod]) -> str:
    policies = config["memoryManagerPolicy"], config["topologyManagerPolicy"]
    if policies != ("Static", "single-numa-node"):
        return ""
    reserved = config_of.numa_reservations(config)
    widest = max(
        (node.memory_bytes or 0) - node.hugepage_bytes - reserved.get(node.id, 0)
        for node in topology.nodes
    )
    for pod in pods:
        if pod.qos == "Guaranteed" and 0 < widest < pod.memory_bytes:
            return (
                f"{pod} asks for more memory than a NUMA node has, and single-numa-node may kill it"
            )
    return ""
