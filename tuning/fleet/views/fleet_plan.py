"""A fleet's plan for a terminal, with hosts that read alike shown once."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from tuning.fleet.job import Job
from tuning.fleet.offline.comparison import Baseline, changed_sections, changing
from tuning.fleet.views import alike, cpu_map, wording
from tuning.fleet.views import plan as display
from tuning.fleet.views.columns import styled, wrapped
from tuning.model.quantity import counted


def fleet_lines(
    jobs: Sequence[Job], with_diff: bool, baseline: Baseline | None, verbose: bool = False
) -> Iterator[Text | str]:
    def fingerprint(job: Job) -> bytes:
        """Of the full plan, so that folding never makes two hosts look alike."""
        lines = [display.heading(replace(job, name="")), *_preface(job, baseline)]
        lines += display.body_lines(job, with_diff, verbose=True)
        return hashlib.sha256(ascii([*map(str, lines), wording.brief_rows(job)]).encode()).digest()

    shown = [job for job in (changing(jobs, baseline) if baseline else jobs) if job.found.plan]
    groups = alike.grouped(shown, alike.once_per_plan(fingerprint))
    is_dense = len(groups) > 1 and not (verbose or with_diff)
    rows, warnings = _in_common([group[0] for group in groups]) if is_dense else ([], [])
    for first, *others in groups:
        head = [*wrapped(display.heading(first), indent=2), *map(Text, same_for(others))]
        body = display.body_lines(first, with_diff, verbose, [*rows, *warnings])
        lines = [*head, *_preface(first, baseline), *body]
        yield from [*filter(None, lines), Text()] if is_dense else lines
    if rows or warnings:
        yield Text(f"On each of these {len(shown)} hosts", "bold")
        yield from (*display.row_lines(rows), *display.warning_lines(warnings), Text())
    notes = _notes(jobs, baseline) if baseline else ()
    yield from (line for note in notes for line in wrapped(styled(note), "! "))
    yield from display.impact_lines(shown)
    if baseline or len(jobs) > 1:
        against = f", against {baseline.name}" if baseline else ""
        changed = len(changing(jobs, baseline))
        total = f"{changed} of {counted(len(jobs), 'host')} would change{against}."
        yield from wrapped(styled(total))


def _notes(jobs: Sequence[Job], baseline: Baseline) -> Iterator[str]:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(alike.folded(names))

    yield from baseline.notes
    if left := listed(baseline.left):
        yield f"No longer in the inventory, and tuned until `nodetune remove`: {left}"
    planned, changed = (job.name for job in jobs if job.found.plan), changing(jobs, baseline)
    in_part, said = {job.name for job in changed}, []
    for name in planned:
        if hardware := baseline.hardware.get(name):
            said.append((name, "Hardware changed", "; ".join(hardware.differences)))
        if shields := baseline.shields.get(name):
            how = "Partly exempt" if name in in_part else "Exempt"
            said.append((name, how, wording.shielding(shields)))
    for same in alike.grouped(said, lambda each: each[1:]):
        yield f"{same[0][1]} on {listed([each[0] for each in same])}: {same[0][2]}."


def _in_common(jobs: Sequence[Job]) -> tuple[list[wording.Row], list[str]]:
    """The live changes and the warnings of every plan. No host is left looking unchanged."""
    plans = [wording.brief_rows(job) for job in jobs]
    live = [row for row in plans[0] if not row.costs and row.subject != wording.RESTARTS]
    rows = [row for row in live if all(row in plan for plan in plans)]
    warned = [job.found.warnings for job in jobs]
    warnings = [each for each in warned[0] if all(each in own for own in warned)]
    return rows if all(len(plan) > len(rows) for plan in plans) else [], warnings


def error_texts(jobs: Sequence[Job]) -> Iterator[Text]:
    for first, *others in alike.by_error(jobs):
        yield Text("\n").join([*display.error_lines(first), *map(Text, same_for(others))])


def same_for(others: Sequence[Job]) -> list[str]:
    if not others:
        return []
    names = ", ".join(job.name for job in others)
    text = styled(f"The same for {counted(len(others), 'more host')}: {names}")
    return [line.plain for line in wrapped(text, "  ")]


def _preface(job: Job, baseline: Baseline | None) -> Iterator[Text]:
    """What stands between a host's heading and its map."""
    desired, snapshot = job.planned
    if sections := changed_sections(job):
        yield from wrapped(Text(f"The profile changes in: {', '.join(sections)}."), "  ")
    yield Text()
    before, after = snapshot.ledger.current.allocation, desired.allocation
    if baseline and before and after and before.cpus != after.cpus:
        yield from wrapped(styled(f"At {baseline.name}:"), "  ")
        hardware = baseline.hardware.get(job.name)
        then = hardware.snapshot if hardware else snapshot
        yield from cpu_map.allocation_lines(then.topology, before)
        yield from (Text(), Text("  Now:"))
