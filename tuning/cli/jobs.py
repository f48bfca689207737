"""A job for each host, and its plan from a snapshot."""

from dataclasses import replace
from pathlib import Path

from tuning.cli.targets import Target
from tuning.fleet.inventory.hosts import Host, require_profiles_known
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline.comparison import Baseline, Comparer
from tuning.fleet.offline.examine import Examiner, Snapshots, shared_snapshots
from tuning.model.errors import InputError, Problem
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import Profile, ProfileLoader
from tuning.profile.yaml_reader import error_at


def host_profiles(hosts: list[Host]) -> dict[str, Profile]:
    """By host, with its overrides. Raises InputError with the problems of all of them."""
    require_profiles_known(hosts)
    loader, profiles, problems = ProfileLoader(), {}, []
    firsts = {(host.profile, host.overrides): host for host in reversed(hosts)}
    for (path, overrides), host in firsts.items():
        if path and host.source and not path.exists():
            fix = "Give a path relative to the inventory."
            problems.append(Problem("profile", f"there is no file {path}", fix, host.source))
        elif path:
            try:
                profiles[path, overrides] = loader.load(path, overrides)
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return {host.name: profiles[host.profile, host.overrides] for host in hosts if host.profile}


def load_profiles(hosts: list[Host]) -> dict[Path, Profile]:
    """By file, with no host's overrides."""
    profiles = host_profiles([replace(host, overrides=()) for host in hosts])
    return {host.profile: profiles[host.name] for host in hosts if host.profile}


def jobs_for(hosts: list[Host], goal: Goal, allow_drain: bool) -> list[Job]:
    profiles: dict[str, Profile] = {}
    if goal in (Goal.APPLY, Goal.VERIFY):
        profiles = host_profiles(hosts)
        for host in hosts:
            if host.profile is None:
                key = "a `profile` (for Ansible, `nodetune_profile`)"
                in_inventory = f"Give its group {key}, or leave it out with --limit."
                fix = in_inventory if host.source else "Add -p PROFILE."
                raise error_at(host.source, f"{host.name} has no profile", fix)
    return [
        Job(host.name, goal, profiles.get(host.name), allow_drain, host.sudo is not False)
        for host in hosts
    ]


def reference_of(host: Host) -> Snapshot:
    """Its group's reference snapshot, with a note that every plan from it shows."""
    path = host.reference_snapshot
    assert path, f"{host.name} has none"
    if not path.is_file():
        fix = "Give a snapshot's path, relative to the inventory."
        raise error_at(host.source, f"there is no file {path}", fix, "referenceSnapshot")
    snapshot = load_snapshot(path)
    note = f"This is the reference snapshot {path}, and says nothing of a real host's state."
    return replace(snapshot, note=" ".join(filter(None, [note, snapshot.note])))


def examined_offline(
    target: Target,
    hosts: list[Host],
    goal: Goal,
    baseline: Baseline | None = None,
    only_to_show: bool = False,
    to_save: bool = False,
) -> list[Job]:
    """With `only_to_show`, a job's snapshot may be a stand-in for many hosts of its kind.

    So it may with `to_save`. The job's topology is always the host's own.
    """
    examine = (Comparer(baseline) if baseline else Examiner()).examined
    may_refer = goal is not Goal.SNAPSHOT  # or a copy would pass for a host's own
    hosts = [host for host in hosts if may_refer or not host.is_stand_in]
    jobs = jobs_for(hosts, goal, False)
    for job in jobs:
        job.takes_over = target.takes_over
    paths = [target.snapshot_of(host.name) for host in hosts]
    earlier = baseline.profiles if baseline else {}
    shared: dict[str, Snapshot] = {}
    topologies: dict[str, Topology] = {}
    if len(hosts) > 1 and (only_to_show or to_save):
        then = {name: each.snapshot for name, each in baseline.hardware.items()} if baseline else {}
        shared = shared_snapshots(jobs, paths, earlier, examine, topologies, then)
    snapshots, references = Snapshots(), dict[Path, Snapshot]()
    for index, (host, job, path) in enumerate(zip(hosts, jobs, paths)):
        try:
            reference = host.reference_snapshot
            if reference and may_refer and (host.is_stand_in or not path.exists()):
                if reference not in references:
                    references[reference] = reference_of(host)
                jobs[index] = examine(job, references[reference])
                jobs[index].found.is_reference = True
                continue
            if target.offline and not path.exists():
                cause = f"{host.name} has no snapshot at {path}"
                fix = "Record one with `nodetune snapshot`."
                raise error_at(host.source, cause, fix)
            jobs[index] = examine(job, shared.get(job.name) or snapshots.load(path))
            if job.name in topologies:
                jobs[index].found.topology = topologies[job.name]
        except InputError as error:
            job.fail(str(error), input_is_bad=True)
    return jobs
