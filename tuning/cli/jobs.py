"""A job for each host, and its plan from a snapshot."""

from pathlib import Path

from tuning.cli.targets import Target
from tuning.fleet.inventory.hosts import Host, require_profiles_known
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline.comparison import Baseline, Comparer
from tuning.fleet.offline.examine import Examiner, Snapshots, shared_snapshots
from tuning.model.errors import InputError, Problem
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology
from tuning.profile.loader import Profile, load_profile
from tuning.profile.yaml_reader import error_at


def load_profiles(hosts: list[Host]) -> dict[Path, Profile]:
    """Raises InputError with the problems of all of them."""
    require_profiles_known(hosts)
    profiles, problems = {}, []
    for path, host in {host.profile: host for host in reversed(hosts)}.items():
        if path and host.source and not path.exists():
            fix = "Give a path relative to the inventory."
            problems.append(Problem("profile", f"there is no file {path}", fix, host.source))
        elif path:
            try:
                profiles[path] = load_profile(path)
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return profiles


def jobs_for(hosts: list[Host], goal: Goal, allow_drain: bool) -> list[Job]:
    profiles: dict[Path | None, Profile] = {}
    if goal in (Goal.APPLY, Goal.VERIFY):
        profiles.update(load_profiles(hosts).items())
        for host in hosts:
            if host.profile is None:
                key = "a `profile` (for Ansible, `nodetune_profile`)"
                in_inventory = f"Give its group {key}, or leave it out with --limit."
                fix = in_inventory if host.source else "Add -p PROFILE."
                raise error_at(host.source, f"{host.name} has no profile", fix)
    return [
        Job(host.name, goal, profiles.get(host.profile), allow_drain, host.sudo is not False)
        for host in hosts
    ]


def examined_offline(
    target: Target,
    hosts: list[Host],
    goal: Goal,
    baseline: Baseline | None = None,
    only_to_show: bool = False,
    to_save: bool = False,
) -> list[Job]:
    """With `only_to_show`, a job's snapshot may be a stand-in for many hosts of its kind.

    So it may with `to_save`, and then the job's topology is the host's own.
    """
    examine = (Comparer(baseline) if baseline else Examiner()).examined
    jobs = jobs_for(hosts, goal, False)
    paths = [target.machine or target.snapshot_folder / f"{host.name}.json" for host in hosts]
    earlier = baseline.profiles if baseline else {}
    shared: dict[str, Snapshot] = {}
    topologies: dict[str, Topology] = {}
    if len(hosts) > 1 and (only_to_show or to_save):
        shared = shared_snapshots(jobs, paths, earlier, examine, topologies if to_save else None)
    snapshots = Snapshots()
    for index, (host, job, path) in enumerate(zip(hosts, jobs, paths)):
        try:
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
