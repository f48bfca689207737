"""A fleet's plan for a terminal, with hosts that read alike shown once."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from tuning.fleet.job import Job
from tuning.fleet.offline.comparison import Baseline, changed_sections, changing
from tuning.fleet.views import alike, cpu_map
from tuning.fleet.views import plan as display
from tuning.model.quantity import counted


def fleet_lines(
    jobs: Sequence[Job], with_diff: bool, baseline: Baseline | None
) -> Iterator[Text | str]:
    def fingerprint(job: Job) -> bytes:
        lines = _host_lines(replace(job, name=""), with_diff, baseline)
        return hashlib.sha256(ascii(list(map(str, lines))).encode()).digest()

    shown = [job for job in (changing(jobs) if baseline else jobs) if job.plan]
    for first, *others in alike.grouped(shown, alike.once_per_plan(fingerprint)):
        heading, *rest = _host_lines(first, with_diff, baseline)
        yield from (heading, *same_for(others), *rest)
    if baseline:
        yield from (f"! {note}" for note in baseline.notes)
        if baseline.left:
            names = ", ".join(alike.folded(baseline.left))
            yield f"! No longer in the inventory, and tuned until `nodetune remove`: {names}"
    if baseline or len(jobs) > 1:
        against = f", against {baseline.name}" if baseline else ""
        yield f"{len(changing(jobs))} of {counted(len(jobs), 'host')} would change{against}."


def error_texts(jobs: Sequence[Job]) -> Iterator[Text]:
    for first, *others in alike.by_error(jobs):
        yield Text("\n").join([*display.error_lines(first), *map(Text, same_for(others))])


def same_for(others: Sequence[Job]) -> list[str]:
    if not others:
        return []
    names = ", ".join(job.name for job in others)
    return textwrap.wrap(
        f"The same for {counted(len(others), 'more host')}: {names}",
        100,
        initial_indent="  ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _host_lines(job: Job, with_diff: bool, baseline: Baseline | None) -> Iterator[Text | str]:
    assert job.plan and job.snapshot, "only a planned job is shown"
    heading, *rest = display.plan_lines(job, with_diff)
    yield heading
    if sections := changed_sections(job):
        yield f"  The profile changes in: {', '.join(sections)}."
    before, after = job.snapshot.ledger.current.allocation, job.plan.desired.allocation
    if baseline and before and after and before.cpus != after.cpus:
        yield from ("", f"  At {baseline.name}:")
        yield from cpu_map.allocation_lines(job.snapshot.topology, before)
        yield from ("", "  Now:")
        rest = rest[1:]
    yield from rest
