"""The commands that look at hosts and change nothing on them."""

from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

import click
from rich.text import Text

from tuning.cli import documents
from tuning.cli.connecting import examined
from tuning.cli.documents import DONE, FAILED, WORK_REMAINS, error_code, exit_code, host_entry
from tuning.cli.options import flag, format_option, output_option, path_option, seconds_callback
from tuning.cli.output import Output
from tuning.cli.targets import Target, target_options
from tuning.engine.diff import UNDER_WAY
from tuning.features.follow.ownership import ONLY_FOLLOW
from tuning.features.pods.capacity import OVERSOLD
from tuning.features.pods.placements import table_lines
from tuning.fleet.inventory.node_groups import record_nodes, require_own_records
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline import export
from tuning.fleet.offline.left_out import LeftOut, left_out
from tuning.fleet.views import cpu_map
from tuning.fleet.views import plan as display
from tuning.fleet.views.noise import noise_lines
from tuning.model.noise import LONGEST_WATCH, SHORTEST_WATCH
from tuning.model.quantity import counted
from tuning.model.setting import Status


def _finish(jobs: list[Job], output: Output, code: int = DONE) -> int:
    output.tell(line for job in jobs for line in display.error_lines(job))
    return exit_code([code, *map(error_code, jobs)])


@click.command()
@target_options
@format_option
def topology(target: Target, output: Output) -> int:
    """Draw each machine's sockets, NUMA nodes, caches and cores."""
    with examined(target, Goal.TOPOLOGY, output) as (jobs, _):
        for job in jobs:
            if machine := job.found.topology:
                output.show([display.heading(job), "", *cpu_map.topology_lines(machine), ""])
    output.document(hosts=[documents.topology_entry(job) for job in jobs])
    return _finish(jobs, output)


@click.command()
@target_options
@output_option("folder", "[default: snapshots/ beside the inventory]", required=False)
@format_option
def snapshot(target: Target, folder: Path | None, output: Output) -> int:
    """Record hosts, for planning offline."""
    with examined(target, Goal.SNAPSHOT, output) as (jobs, _):
        if target.cluster:
            target = _with_groups(target, output)
        homes = {query: folder or home for query, home in target.node_folders.items()}
        require_own_records(homes)
        files = {
            job.name: export.write_snapshot(job, folder or target.snapshot_folder_of(job.name))
            for job in jobs
            if job.found.snapshot
        }
    groups = [record_nodes(homes[query], query, nodes) for query, nodes in target.nodes.items()]
    output.show(f"Wrote {path}" for path in [*files.values(), *groups])
    output.document(hosts=[{**host_entry(job), "file": files.get(job.name)} for job in jobs])
    return _finish(jobs, output)


def _with_groups(target: Target, output: Output) -> Target:
    """An offline plan takes its hosts from the inventory, so its selectors are recorded too."""
    listed = replace(target, cluster=None, limit=(), profile=None)
    if listed.inventory_path.exists():
        listed.hosts(output)
    return listed


@click.command()
@target_options
@output_option("folder", "With an inventory, each host gets a folder in it.")
@format_option
def render(target: Target, folder: Path, output: Output) -> int:
    """Write the files that an apply would, for image builds and review."""
    files: dict[str, list[str]] = {}
    rest: dict[str, list[LeftOut]] = {}
    with examined(target, Goal.APPLY, output) as (jobs, _):
        for job in [] if any(job.state.error for job in jobs) else jobs:
            home = folder if target.is_one_machine else folder / job.name
            files[job.name] = export.write_files(job, home)
            output.show([f"Wrote {counted(len(files[job.name]), 'file')} to {home}"])
            rest[job.name] = left_out(*job.planned)
            for note, group in groupby(rest[job.name], lambda each: each.note):
                lines = [f"    {each.target}: {each.value}" for each in group]
                output.show([f"  Left out; {note}:", *lines])
    output.document(
        hosts=[
            {
                **host_entry(job),
                "files": files.get(job.name, []),
                "left_out": [asdict(each) for each in rest.get(job.name, [])],
            }
            for job in jobs
        ]
    )
    return _finish(jobs, output)


@click.command()
@target_options
@flag("-v", "--verbose", help="List the checks that hold, too.")
@flag("--pods", "with_pods", help="List each pod's class, CPUs and rule.")
@click.option(
    "--noise",
    metavar="SECONDS",
    callback=seconds_callback(SHORTEST_WATCH, LONGEST_WATCH),
    help="Watch the isolated CPUs, and report the tasks, interrupts and ticks there.",
)
@path_option("--kubeconfig", help="Also check each Node in this cluster.")
@click.option("--context", help="Also check each Node in this context's cluster.")
@format_option
def verify(
    target: Target,
    verbose: bool,
    with_pods: bool,
    noise: float,
    kubeconfig: Path | None,
    context: str | None,
    output: Output,
) -> int:
    """Check the live state against the profile."""
    target.require_live("verify")
    with examined(target, Goal.VERIFY, output, noise=noise) as (jobs, _):
        if (kubeconfig or context) and not target.cluster:
            from tuning.fleet.rollout.locating import add_cluster_checks

            add_cluster_checks(jobs, kubeconfig, context)
    for job in jobs:
        found = job.found
        if found.checks and found.snapshot:
            untuned = found.snapshot.ledger.current.untuned
            output.show([Text.assemble((job.name, "bold"), f"  {display.tally(found.checks)}")])
            output.show([f"  The node is untuned: {untuned}"] if untuned else [])
            output.show(["  The node is paused."] if found.snapshot.paused else [])
            output.show(display.check_lines(found.checks, verbose))
            news = (OVERSOLD, ONLY_FOLLOW, (found.live and found.live.incident) or UNDER_WAY)
            output.show(f"  ! {each}" for each in found.warnings if each.startswith(news))
            output.show(f"  {line}" for line in table_lines(job.pods if with_pods else []))
            output.show(noise_lines(found.noise, verbose) if found.noise else [])
    output.document(hosts=[documents.verify_entry(job) for job in jobs])
    codes = {Status.OK: DONE, Status.PENDING: WORK_REMAINS}
    code = exit_code(codes.get(each.status, FAILED) for job in jobs for each in job.found.checks)
    return _finish(jobs, output, code)
