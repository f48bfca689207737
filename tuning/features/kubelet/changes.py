"""What a wanted state means for kubelet: a restart, its state files, and its pods."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tuning.features.contract import Diff
from tuning.features.kubelet import admission
from tuning.features.kubelet import state as kubelet_state
from tuning.model import layout
from tuning.model.kube import kubelet_config as config_of
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import exact_bytes
from tuning.model.setting import Change, Impact, Kind, Target
from tuning.model.snapshot import Fields, Snapshot
from tuning.model.topology import Counts, Topology, with_counts

_HUGE_PAGES = "huge pages"


def changes(diff: Diff) -> None:
    diff.changes += kubelet_changes(diff.desired, diff.snapshot, diff.live, diff.huge_pages)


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
    if not concerned:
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
            changes.append(
                Change(
                    target,
                    config_of.shown(before[name]),
                    config_of.shown(after[name]),
                    impact,
                    reason,
                )
            )
    if _HUGE_PAGES in concerned and kubelet.running:
        target, reason = Target(Kind.KUBELET, "kubelet", _HUGE_PAGES), "it counts them as it starts"
        changes.append(
            Change(target, _pages(old_topology), _pages(snapshot.topology), impact, reason)
        )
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
        return admission.why_unadmittable(after, snapshot.topology, live.pods)
    if admission.admits_less(before, after, snapshot.topology):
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
                yield Change(
                    target,
                    "present",
                    None,
                    Impact.DRAIN,
                    f"{reason}; pinned pods would lose their place",
                )
            else:
                yield Change(target, "present", None, impact, reason)
