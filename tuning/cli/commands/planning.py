"""`nodetune plan`, for a terminal, a program or a pull request."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tuning.cli import documents
from tuning.cli.baseline import read_baseline
from tuning.cli.connecting import examined
from tuning.cli.documents import DONE, WORK_REMAINS, error_code, exit_code
from tuning.cli.jobs import examined_offline
from tuning.cli.options import PATH, diff_option, verbose_option
from tuning.cli.output import Output
from tuning.cli.targets import Target, target_options
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline import saved_plan
from tuning.fleet.offline.comparison import Baseline, changed_sections, changing
from tuning.fleet.views import alike, markdown
from tuning.fleet.views import fleet_plan as plan_text
from tuning.model.errors import HostError, InputError, refusal


@click.command()
@target_options
@verbose_option
@diff_option
@click.option("--check", is_flag=True, help="Exit 3 if anything would change.")
@click.option("--against", metavar="GIT_REF", help="Offline: only what changed since a revision.")
@click.option("--out", type=PATH, help="Also save the plan, for `apply --plan`.")
@click.option(
    "--format",
    "output",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    callback=lambda _context, _option, name: Output(name),
    help="With json, one document; with markdown, a pull request's comment.",
)
def plan(
    target: Target,
    with_diff: bool,
    check: bool,
    against: str | None,
    out: Path | None,
    output: Output,
    verbose: bool = False,
) -> int:
    """Show the CPU map, the reasons and what would change."""
    try:
        jobs, baseline = _planned(target, against, out, output)
    except (InputError, HostError) as error:
        if output.is_markdown:
            output.verbatim(markdown.refusal_comment(str(error)))
        raise
    if out:
        saved_plan.save(jobs, out)
    if output.is_markdown:
        output.verbatim(markdown.comment(jobs, with_diff, baseline))
    elif output.is_json:
        _write_document(jobs, baseline, output)
    else:
        output.show(plan_text.fleet_lines(jobs, with_diff, baseline, verbose))
    output.tell(plan_text.error_texts(jobs))
    return exit_code([WORK_REMAINS if check and changing(jobs) else DONE, *map(error_code, jobs)])


def _planned(
    target: Target, against: str | None, out: Path | None, output: Output
) -> tuple[list[Job], Baseline | None]:
    if against is not None and not target.is_recorded:
        raise refusal("--against", "a comparison needs snapshots", "Add --offline.")
    if against is not None and out:
        fix = "Leave --against out: an apply starts from the hosts as they are."
        raise refusal("--out", "a comparison cannot be applied", fix)
    if out:
        saved_plan.require_replaceable(out)
    if not target.is_recorded:
        with examined(target, Goal.APPLY, output, reads_all=bool(out)) as (jobs, _):
            return jobs, None
    hosts, everyone = target.hosts(output)
    baseline = None if against is None else read_baseline(against, target, everyone)
    only_to_show = len(hosts) > 1 and not out
    return examined_offline(target, hosts, Goal.APPLY, baseline, only_to_show), baseline


def _write_document(jobs: list[Job], baseline: Baseline | None, output: Output) -> None:
    def shared(job: Job) -> str:
        entry = {**documents.plan_entry(job), **_before(job)}
        return output.encoded({key: entry[key] for key in entry if key not in ("name", "error")})

    rest = alike.once_per_plan(shared)
    more = (
        {"against": baseline.name, "left": baseline.left, "warnings": baseline.notes}
        if baseline
        else {}
    )
    output.host_document(((documents.host_entry(job), rest(job)) for job in jobs), more)


def _before(job: Job) -> dict[str, Any]:
    held = job.found.snapshot.ledger.current.allocation if job.found.snapshot else None
    return {
        "cpus_before": documents.lists(held.cpus) if held else {},
        "profile_changes": changed_sections(job),
    }
