"""What a wanted state does to running pods: who moves, and who is harmed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuning.features.contract import Diff
from tuning.features.pods import capacity
from tuning.features.pods.containers import named_readings, outdated
from tuning.features.pods.partition_checks import partition_changes, partition_warnings
from tuning.features.pods.placements import distinct, planned_placements
from tuning.model import layout
from tuning.model.idset import format_list
from tuning.model.intent import ISOLATED_RESOURCE, SHARED
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.kube.placement import Placement, PodCgroup
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.pod_scheme import is_pod_group
from tuning.model.setting import Change, Impact, Kind, Target
from tuning.model.snapshot import Snapshot


def changes(diff: Diff) -> None:
    if diff.live:
        diff.changes = with_pod_changes(diff.changes, diff.desired, diff.snapshot, diff.live)


def warnings(diff: Diff) -> Iterator[str]:
    desired, snapshot, live = diff.desired, diff.snapshot, diff.live
    yield from capacity.capacity_warnings(desired, snapshot, live)
    if live is None:
        if any(
            each.impact not in (Impact.LIVE, Impact.REBOOT) or is_pod_group(each.target.name)
            for each in diff.changes
        ):
            yield (
                "Pods are unknown offline. The impact is drain if they no longer fit, or are "
                "pinned."
            )
        return
    yield from partition_warnings(desired, snapshot, live)
    if names := _to_restart(desired, snapshot, live):
        yield (
            "A container's environment keeps the CPU lists that it started with. `verify` fails "
            f"until you restart these containers: {', '.join(names)}."
        )
    if live.pods is None:
        yield f"This node's pods could not be read: {live.pods_error}"
    is_settled = desired.pod_scheme and not (diff.changes or snapshot.paused)
    if is_settled and uses_nri(desired, snapshot) and not live.nri_is_connected:
        yield (
            "The runtime offers NRI, but the agent is not connected to it, so containers are "
            "placed as they start. See `journalctl -u nodetune-agent`."
        )
    if problem := live.reservation_problem:
        yield f"The Node's reservation is refused, and its last good value stays: {problem}."


def _to_restart(desired: Desired, snapshot: Snapshot, live: Live) -> list[str]:
    if not any(each.environment for pod in live.cgroups.values() for each in pod.readings):
        return []
    return [
        f"{name} of {placement.name}"
        for placement in planned_placements(desired, snapshot, live)
        if placement.shared and placement.uid in live.cgroups
        for name in outdated(placement, live.cgroups[placement.uid], live)
    ]


def uses_nri(desired: Desired, snapshot: Snapshot) -> bool | None:
    """None where the agent places no pod, or the snapshot does not say."""
    if not (desired.pod_scheme and desired.intent):
        return None
    return desired.intent.agent_nri and snapshot.system.offers_nri


def pod_target(name: str, attribute: str = "") -> Target:
    return Target(Kind.POD, f"pod {name}", attribute)


def differences(
    placement: Placement, cgroup: PodCgroup, live: Live
) -> Iterator[tuple[str, str, str]]:
    """(attribute, wanted, found) for each way in which some container is not as placed."""
    kubelet_binds_memory = live.memory_state and live.memory_state.policy == "Static"
    alike = [cgroup.own] if placement.containers else cgroup.readings
    cpus = {each.cpus - placement.may_borrow for each in alike}
    for attribute, wanted, found in (
        (layout.CPUS, placement.pod_cpus, cpus),
        (layout.MEMS, placement.mems or live.all_mems, {each.mems for each in cgroup.readings}),
    ):
        if found != {wanted} and not (attribute == layout.MEMS and kubelet_binds_memory):
            yield attribute, format_list(wanted), distinct(found)
    if placement.is_dedicated and any(each.is_throttled for each in alike):
        yield layout.QUOTA, "none", "a limit"
    for name, reading in named_readings(cgroup, live).items() if placement.containers else ():
        if reading.cpus != placement.cpus_of(name):
            lists = format_list(placement.cpus_of(name)), format_list(reading.cpus)
            yield (f"container {name} {layout.CPUS}", *lists)
        if reading.is_throttled and placement.dedicated_to(name):
            yield f"container {name} {layout.QUOTA}", "none", "a limit"


def with_pod_changes(
    changes: Sequence[Change], desired: Desired, snapshot: Snapshot, live: Live
) -> list[Change]:
    placements = planned_placements(desired, snapshot, live)
    losses = {each.target: each for each in _losses(desired, placements, live)}
    moves = [each for each in _moves(desired, placements, live) if each.target not in losses]
    moves += partition_changes(desired, snapshot, live, placements)
    changes = [*changes, *moves, *losses.values(), *_withdrawals(desired, live)]
    for attribute, pool, why in _overflows(desired, snapshot, live, placements):
        target = Target(Kind.CGROUP, pod_scheme(snapshot.kubelet).pods, attribute)
        targets = [each.target for each in changes]
        if pool == SHARED and target in targets:
            index = targets.index(target)
            changes[index] = replace(changes[index], impact=Impact.DRAIN, reason=why)
        else:
            target = Target(Kind.POD, f"pool {pool}", attribute)
            changes.append(Change(target, "enough", "too few", Impact.DRAIN, why))
    return changes


def _moves(desired: Desired, placements: Sequence[Placement], live: Live) -> Iterator[Change]:
    """Pods that stay on their birth pool move with it, and need no line of their own."""
    placed = {each.uid for each in live.checkpoint.placements if not each.is_default}
    for placement in placements if desired.pod_scheme else ():
        request, cgroup = placement.request, live.cgroups.get(placement.uid)
        if cgroup and (request.uid in placed or not placement.is_default):
            for attribute, wanted, found in differences(placement, cgroup, live):
                why = f"{placement.home}: {request.rule}"
                yield Change(pod_target(request.name, attribute), found, wanted, Impact.LIVE, why)


def _losses(desired: Desired, placements: Sequence[Placement], live: Live) -> Iterator[Change]:
    future = {each.uid: each for each in placements}
    for held in live.checkpoint.placements:
        after = future.get(held.uid)
        keeps = after is not None and after.is_dedicated and held.cpus <= after.cpus
        if held.is_dedicated and held.uid in live.cgroups and not keeps:
            before = format_list(held.cpus)
            left = format_list(after.cpus) if after and desired.pod_scheme else None
            why = f"the dedicated pod {held.name} would lose CPUs {before}"
            yield Change(pod_target(held.name, layout.CPUS), before, left, Impact.DRAIN, why)


def _withdrawals(desired: Desired, live: Live) -> Iterator[Change]:
    """While the agent stays, it advertises what pods hold, whatever the profile says."""
    pods = live.pods or ()
    held = {name: capacity.held_batch(pods)[name] for name in live.batch_resources}
    held[ISOLATED_RESOURCE] = capacity.held_isolated_cpus(pods)
    held.update(capacity.held_pools(pods))
    for name, amount in held.items() if desired.intent is None else ():
        if amount:
            why = f"pods hold {amount} of {name}, and kubelet would kill them without it"
            yield Change(Target(Kind.POD, "Node", name), "advertised", None, Impact.DRAIN, why)


def _overflows(
    desired: Desired, snapshot: Snapshot, live: Live, placements: Sequence[Placement]
) -> Iterator[tuple[str, str, str]]:
    """(attribute, pool, why) where the change leaves a pool less than its pods request."""
    current, topology = snapshot.ledger.current, snapshot.topology
    after, before = desired.allocation, current.allocation
    if not (after and desired.pod_scheme and (live.cgroups or live.pods)):
        return
    known = {each.uid for each in placements}
    is_blind = live.pods is None and bool(live.cgroups.keys() - known)
    requested_before = capacity.pool_requests(current, planned_placements(current, snapshot, live))
    for pool, requested in capacity.pool_requests(desired, placements).items():
        size_before = len(before.cpus.get(pool, ()) if before else topology.online)
        shrinks = len(after.cpus[pool]) < size_before
        if shrinks and is_blind and (before or pool == SHARED):
            yield layout.CPUS, pool, f"{pool} shrinks, and the running pods could not be read"
        elif shrinks or requested > requested_before.get(pool, 0):
            for why in capacity.oversold(desired, placements, pool):
                yield layout.CPUS, pool, why
    if (before.mems[SHARED] if before else topology.memory_nodes) - after.mems[SHARED]:
        dedicated = {each.uid for each in placements if each.is_dedicated}
        others = [pod for pod in live.pods or () if pod.cgroup_uid not in dedicated]
        why = capacity.why_memory_overflows(desired, topology, others)
        if live.pods is None:
            why = "pods lose memory nodes, and the running pods could not be read"
        if why:
            yield layout.MEMS, SHARED, why
