"""A job as lines of text. The command line and pyinfra show the same ones."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator

from rich.text import Text

from tuning.features.blkio.settings import busy_shares
from tuning.features.blkio.storage_names import find
from tuning.features.pods.capacity import pool_loads
from tuning.fleet.job import Job
from tuning.fleet.views import cpu_map
from tuning.model.intent import RECLAIMED, BlockIo
from tuning.model.quantity import counted, format_millis
from tuning.model.sections.blkio import shown_limit
from tuning.model.sections.colocation import BATCH_NAMES, Colocation
from tuning.model.setting import Change, Check, Impact, Kind, Status
from tuning.model.snapshot import Storage
from tuning.model.wire import Result

_IMPACTS = {
    Impact.LIVE: ("live", "dim"),
    Impact.KUBELET_RESTART: ("kubelet restart; pods keep running", "yellow"),
    Impact.DRAIN: ("drain", "bold red"),
    Impact.REBOOT: ("reboot", "bold red"),
}
_RESULT_STYLES = {Result.CHANGED: "green", Result.UNCHANGED: "green", Result.PENDING: "yellow"}
_WHOLE_FILES = (Kind.FILE, Kind.PROGRAM, Kind.LINK, Kind.STATE)


def printable(text: str) -> str:
    """Text from a node or a file may not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def heading(job: Job) -> Text:
    facts = [
        job.profile.name if job.profile else "",
        cpu_map.summary(job.topology) if job.topology else "",
    ]
    return Text("  ").join([_line(job.name, "bold"), *map(_line, filter(None, facts))])


def error_lines(job: Job) -> list[Text]:
    return [_line(job.error, "red")] if job.error else []


def plan_lines(job: Job, with_diff: bool = False) -> Iterator[Text]:
    if not (job.plan and job.snapshot):
        return
    desired = job.plan.desired
    yield from (heading(job), Text())
    if desired.allocation:
        yield from cpu_map.allocation_lines(job.snapshot.topology, desired.allocation)
        yield Text()
        for load in pool_loads(desired, job.snapshot, job.live):
            asked = "its pods are unknown"
            if load.pods is not None:
                asked = (
                    f"{format_millis(load.requested_millis or 0)} requested by "
                    f"{counted(load.pods, 'pod')}"
                )
            if load.name == RECLAIMED and desired.intent and desired.intent.colocation.is_on:
                asked = "and its pods live on what is idle"
            room = (
                f"; the scheduler could place {format_millis(load.schedulable_millis)}"
                if load.schedulable_millis
                else ""
            )
            yield _line(f"  {load.name}: {counted(load.cpus, 'CPU')}, {asked}{room}")
        if desired.intent:
            yield from map(_line, _colocation_lines(desired.intent.colocation))
            for entry in desired.intent.blkio:
                yield from map(_line, _blkio_lines(entry, job.snapshot.storage or Storage()))
        yield Text()
    yield from (
        _change_lines(job.changes, with_diff) if job.changes else [_line("  No changes.", "green")]
    )
    if job.warnings:
        yield Text()
        yield from (_line(f"  ! {warning}", "yellow") for warning in job.warnings)
    yield Text()


def _colocation_lines(rules: Colocation) -> Iterator[str]:
    """They change no setting, so the diff would not show them."""
    batch, suppression, eviction = rules.batch, rules.suppression, rules.eviction
    if batch:
        yield (
            f"  batch: offers {' and '.join(BATCH_NAMES[batch.names])}, up to "
            f"{batch.cpu.threshold:g}% and {batch.memory.threshold:g}% in use"
        )
    if suppression:
        yield (
            f"  suppression: reclaimed pods borrow shared CPUs by {suppression.policy}, up to "
            f"{suppression.threshold:g}% in use"
        )
    if eviction:
        yield f"  eviction: reclaimed pods leave past {eviction.memory_threshold:g}% of memory"


def _blkio_lines(entry: BlockIo, storage: Storage) -> Iterator[str]:
    place = find(entry.selector, entry.name, storage)
    if entry.weights and place.disks:
        shares = ", ".join(f"{n} {share:.1%}" for n, share in busy_shares(entry.weights).items())
        yield f"  {entry.name}: while {' or '.join(place.disks)} is busy, {shares}"
    for name, limits in entry.limits.items() if place.devices else ():
        amounts = ", ".join(f"{key} {shown_limit(key, each)}" for key, each in limits.items())
        yield f"  {entry.name}: {name} pods together, on {' and '.join(place.devices)}, {amounts}"


def _change_lines(changes: list[Change], with_diff: bool) -> Iterator[Text]:
    values = [each for each in changes if each.target.kind not in _WHOLE_FILES]
    moves = {each: f"{each.before or 'unset'} → {each.after or 'unset'}" for each in values}
    target_width = max((len(str(each.target)) for each in values), default=0)
    move_width = max((len(move) for move in moves.values() if len(move) <= 28), default=0)
    for change in values:
        yield _line(
            f"  ~ {change.target!s:<{target_width}}  {moves[change]:<{move_width}}  "
        ) + _impact(change)
    for change in changes:
        if change.target.kind in _WHOLE_FILES:
            sign, style = (
                ("+", "green")
                if change.before is None
                else ("-", "red")
                if change.after is None
                else ("~", "yellow")
            )
            line = Text.assemble("  ", (sign, style), " ", _line(str(change.target)))
            yield line if change.impact is Impact.LIVE else line + Text("  ") + _impact(change)
            if with_diff and change.target.kind is Kind.FILE:
                yield from _file_diff(change)


def _impact(change: Change) -> Text:
    label, style = _IMPACTS[change.impact]
    return _line(f"{label}: {change.reason}" if change.impact is Impact.DRAIN else label, style)


def _file_diff(change: Change) -> Iterator[Text]:
    before, after = ((text or "").splitlines() for text in (change.before, change.after))
    for line in difflib.unified_diff(
        before, after, f"a{change.target}", f"b{change.target}", lineterm=""
    ):
        yield _line(f"      {line}", {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], ""))


def _brief(value: str | None) -> str:
    return (
        "nothing"
        if value is None
        else counted(value.count("\n"), "line")
        if "\n" in value
        else value
    )


def check_lines(checks: list[Check], with_passes: bool = False) -> Iterator[Text]:
    for check in checks:
        if check.status is not Status.OK:
            wanted, found = _brief(check.wanted), _brief(check.found)
            detail = "its text differs" if wanted == found else f"wanted {wanted}, found {found}"
            yield _line(f"  {check.status.value:<13}", "red") + _line(f"{check.target}: {detail}")
            yield _line(f"  {'':<13}{check.advice}", "dim")
        elif with_passes:
            yield _line(f"  {'ok':<13}", "green") + _line(f"{check.target}: {_brief(check.found)}")


def tally(checks: list[Check]) -> str:
    return (
        f"{sum(check.status is Status.OK for check in checks)} of {counted(len(checks), 'check')} "
        "hold"
    )


def outcome_lines(job: Job) -> Iterator[Text]:
    verified = job.checks and job.result in (Result.CHANGED, Result.UNCHANGED)
    result = Text(job.result.value, _RESULT_STYLES.get(job.result, "red"))
    yield Text.assemble(
        _line(job.name, "bold"), "  ", result, f"  {tally(job.checks)}" if verified else ""
    )
    yield from check_lines(job.checks) if verified else error_lines(job)
    yield from (_line(f"  ! {warning}", "yellow") for warning in job.afterwords)
