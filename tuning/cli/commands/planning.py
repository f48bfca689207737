"""`nodetune plan`, for a terminal, a program or a pull request."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from tuning.cli import documents
from tuning.cli.connecting import examined
from tuning.cli.documents import DONE, WORK_REMAINS, error_code, exit_code
from tuning.cli.jobs import examined_offline
from tuning.cli.options import diff_option, flag, formats_option, path_option, verbose_option
from tuning.cli.output import Output
from tuning.cli.targets import Target, take_over_option, target_options
from tuning.fleet.inventory.hosts import Host
from tuning.fleet.inventory.node_groups import recorded_nodes
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline import saved_plan
from tuning.fleet.offline.comparison import Baseline, changed_sections, changing
from tuning.fleet.offline.hardware import earlier_hardware
from tuning.fleet.offline.revision import Revision, checked_out
from tuning.fleet.offline.shields import shields_by_host
from tuning.fleet.views import alike, markdown, set_lists
from tuning.fleet.views import fleet_plan as plan_text
from tuning.model.errors import HostError, InputError, refusal
from tuning.profile.layers import Overrides
from tuning.profile.loader import Profile, ProfileLoader

_LISTS = {"env": set_lists.env, "values": set_lists.values}


@click.command()
@target_options
@take_over_option
@verbose_option
@diff_option
@flag("--check", help="Exit 3 if anything would change.")
@click.option("--against", metavar="GIT_REF", help="Offline: only what changed since a revision.")
@path_option("--out", help="Also save the plan, for `apply --plan`.")
@formats_option(
    "With json, one document; with markdown, a pull request's comment; with env or values, each "
    "host's sets for a script or for Helm.",
    "markdown",
    *_LISTS,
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
    paths = () if target.is_one_machine or target.cluster else target.inventory_paths
    inventories = list(map(str, paths))
    try:
        jobs, baseline = _planned(target, against, out, output)
    except (InputError, HostError) as error:
        if output.is_markdown:
            output.verbatim(markdown.refusal_comment(str(error), inventories))
        raise
    listed = ""
    # All or nothing: `eval "$(...)"` never sees the exit code.
    if output.format_name in _LISTS and not any(job.state.error for job in jobs):
        listed = _LISTS[output.format_name](jobs)
    if out:
        saved_plan.save(jobs, out)
    if output.is_markdown:
        origins = {name: str(path) for name, path in target.origins.items()}
        comment = markdown.comment(
            jobs, with_diff, baseline, inventories=inventories, origins=origins
        )
        output.verbatim(comment)
    elif output.format_name in _LISTS:
        output.verbatim(listed)
    elif output.is_json:
        _write_document(jobs, baseline, inventories, output)
    else:
        output.show(plan_text.fleet_lines(jobs, with_diff, baseline, verbose))
    output.tell(plan_text.error_texts(jobs))
    work_remains = check and changing(jobs, baseline)
    return exit_code([WORK_REMAINS if work_remains else DONE, *map(error_code, jobs)])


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
    jobs = examined_offline(target, hosts, Goal.APPLY, baseline, not out, bool(out))
    return jobs, baseline and replace(baseline, shields=shields_by_host(jobs, baseline.profiles))


def _write_document(
    jobs: list[Job], baseline: Baseline | None, inventories: list[str], output: Output
) -> None:
    def shared(job: Job) -> str:
        entry = {**documents.plan_entry(job), **_before(job)}
        return output.encoded({key: entry[key] for key in entry if key not in ("name", "error")})

    def own(job: Job) -> dict[str, Any]:
        if not baseline:
            return documents.host_entry(job)
        hardware = baseline.hardware.get(job.name)
        return {
            **documents.host_entry(job),
            "hardware_changes": hardware.differences if hardware else [],
            "shielded": [asdict(each) for each in baseline.shields.get(job.name, ())],
        }

    rest = alike.once_per_plan(shared)
    more: dict[str, Any] = {}
    if baseline:
        more = {"against": baseline.name, "left": baseline.left, "warnings": baseline.notes}
        more["inventories"] = inventories
    output.host_document(((own(job), rest(job)) for job in jobs), more)


def _before(job: Job) -> dict[str, Any]:
    held = job.found.snapshot.ledger.current.allocation if job.found.snapshot else None
    cpus = documents.lists(held.cpus) if held else {}
    return {"cpus_before": cpus, "profile_changes": changed_sections(job)}


def read_baseline(name: str, target: Target, hosts: Sequence[Host]) -> Baseline:
    """--against: the target's hosts, profiles and hardware as an earlier revision has them.

    A fault at that revision is only noted, or the change that mends it could not be planned.
    """
    anchor = target.profile if target.is_one_machine else target.inventory_path
    if anchor is None:
        raise refusal("--against", "a comparison needs a profile", "Add -p PROFILE.")
    notes: list[str] = []
    loader = ProfileLoader()
    with checked_out(name, anchor) as revision:

        def note(error: InputError) -> None:
            notes.append(revision.described(str(error).partition("\n")[0]))

        @functools.cache
        def profile_then(path: Path, overrides: tuple[Overrides, ...]) -> Profile | None:
            if revision.then(path) == path and not path.is_relative_to(revision.copy):
                notes.append(f"{path} is outside the repository, so it counts as unchanged.")
            try:
                return loader.load(revision.then(path), overrides)
            except InputError as error:
                note(error)
                return None

        earlier = list(hosts) if target.is_one_machine else []
        recorded = {host.name: target.snapshot_of(host.name) for host in earlier}
        for inventory in () if target.is_one_machine else target.inventory_paths:
            try:
                found = _hosts_then(revision, target, inventory)
            except InputError as error:
                note(error)
                continue
            earlier += found
            folder = target.snapshot_folders[inventory]
            recorded |= {host.name: folder / f"{host.name}.json" for host in found}
        profiles = {
            host.name: profile_then(host.profile, host.overrides)
            if host.profile and not host.unknown_profile
            else None
            for host in earlier
        }
        now = {host.name: _snapshot_file(host, target.snapshot_of(host.name)) for host in hosts}
        paths = {
            host.name: (
                _snapshot_file(host, recorded[host.name], revision.snapshot_then),
                now[host.name],
            )
            for host in earlier
            if host.name in now
        }
        hardware = earlier_hardware(paths, profiles, note)
    left = tuple(each for each, profile in profiles.items() if profile and each not in now)
    return Baseline(name, profiles, left, tuple(dict.fromkeys(notes)), hardware)


def _snapshot_file(host: Host, own: Path, locate: Callable[[Path], Path] = Path) -> Path:
    own, reference = locate(own), host.reference_snapshot
    return locate(reference) if reference and (host.is_stand_in or not own.exists()) else own


def _hosts_then(revision: Revision, target: Target, inventory: Path) -> list[Host]:
    path = revision.then(inventory)
    if not path.exists():
        raise refusal("", f"{revision.name} has no {inventory}.")
    return target.read_inventory(inventory, recorded_nodes, lambda _: None, copy=path)
