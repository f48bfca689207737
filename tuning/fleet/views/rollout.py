"""A rollout as text: what it is about to do, and how it ended."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from tuning.fleet.job import Job
from tuning.fleet.rules import format_time
from tuning.fleet.views import plan as display
from tuning.fleet.views.alike import abridged, folded
from tuning.model.quantity import counted
from tuning.model.setting import Status
from tuning.model.wire import Result

if TYPE_CHECKING:
    from tuning.fleet.rollout.engine import Rollout

UNREACHABLE = "unreachable"
_OUTCOMES = {
    Result.UNCHANGED.value: "green",
    Result.CHANGED.value: "green",
    Result.PENDING.value: "yellow",
    Result.SKIPPED.value: "yellow",
    UNREACHABLE: "red",
    Result.ROLLED_BACK.value: "red",
    Result.FAILED.value: "red",
}
_some = functools.partial(abridged, most=8)


def outline_lines(rollout: Rollout) -> Iterator[str]:
    rules, waves = rollout.rules, rollout.planned_waves()
    if rollout.leftovers:
        yield f"First, what an earlier attempt left unchecked: {_some(rollout.leftovers)}."
    if len(rollout.updates) > 1:
        canaries = [name for wave in waves if wave.is_canary for name in wave.hosts]
        sizes = [len(wave.hosts) for wave in waves if not wave.is_canary]
        steps = [f"canary {_some(canaries)}"] if canaries else []
        if sizes:
            steps.append(f"{counted(len(sizes), 'wave')} of up to {counted(max(sizes), 'host')}")
        soak = f", each with a soak of {format_time(rules.soak)}" if rules.soak else ""
        limit = counted(rollout.budget + 1, "failure")
        yield f"Rollout: {', then '.join(steps)}{soak}. It stops at {limit}."
        if not any(update.node for update in rollout.updates.values()):
            yield "No cluster is named, so the health gate checks hosts, and not their Nodes."
    yield from disruption_lines(rollout)


def blocker_lines(names: Sequence[str]) -> Iterator[str]:
    cause = f"an earlier run changed {_some(names)}, which never passed the gate"
    yield f"Nothing was changed, because {cause} and can have no turn now."
    if_gone = "take it out of the inventory, or choose the other hosts with --limit"
    yield f"Repair it or roll it back. If it is gone for good, {if_gone}."


def left_out_lines(names: Sequence[str]) -> Iterator[str]:
    if names:
        history = "which an earlier run changed and which never passed the gate"
        risk = "The same change may break other hosts."
        yield f"! Going on without {_some(names)}, {history}. {risk}"


def disruption_lines(rollout: Rollout) -> Iterator[str]:
    pace = f"{rollout.rules.max_unavailable} at a time"
    disrupted = {name: each for name, each in rollout.updates.items() if each.job.will_disrupt}
    drained = {name: each.node.cluster for name, each in disrupted.items() if each.node}
    for cluster in dict.fromkeys(drained.values()):
        names = [name for name in drained if drained[name] == cluster]
        yield f"nodetune will cordon and drain, through {cluster}, {pace}: {_some(names)}."
    if undrained := [name for name in disrupted if name not in drained]:
        trust = "It takes your word that you have drained, or accept the harm."
        cause = f"no cluster is named for {_some(undrained)}"
        yield f"nodetune will evict nothing, since {cause}. {trust}"
    if rebooted := [name for name, each in disrupted.items() if each.job.will_reboot]:
        yield f"nodetune will reboot, {pace}: {_some(rebooted)}."
    if servers := [name for name, each in rollout.updates.items() if each.job.stops_control_plane]:
        yield f"Control-plane nodes go one at a time, while the others are well: {_some(servers)}."


def outcome(job: Job) -> str:
    return UNREACHABLE if job.state.is_unreachable else job.state.result.value


def detail_lines(jobs: Sequence[Job]) -> Iterator[Text]:
    """Hosts with the same thing to say, say it once."""
    alike: dict[tuple[str, ...], list[Job]] = {}
    for job in jobs:
        has_faults = any(each.status is not Status.OK for each in job.found.checks)
        if job.state.error or job.state.change_warnings or has_faults:
            said = (line.plain.removeprefix(job.name) for line in display.outcome_lines(job))
            alike.setdefault(tuple(said), []).append(job)
    for first, *others in alike.values():
        yield from display.outcome_lines(first)
        if others:
            yield Text(f"  Likewise {_some([job.name for job in others])}.", "dim")


def summary_lines(jobs: Sequence[Job]) -> Iterator[Text]:
    """Hosts that need somebody's attention are all named."""
    width = len(str(len(jobs)))
    for label, style in _OUTCOMES.items():
        if names := [job.name for job in jobs if outcome(job) == label]:
            listed = ", ".join(folded(names)) if style == "red" else _some(names)
            yield Text.assemble((f"{len(names):>{width}} {label:<11}", style), f"  {listed}")
