"""A target's hosts, with the session that reaches them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

from tuning.cli.cluster_target import ClusterTarget
from tuning.cli.jobs import examined_offline, host_profiles, jobs_for
from tuning.cli.output import Output
from tuning.cli.targets import Target, use_gevent
from tuning.fleet.inventory.hosts import Host, require_access
from tuning.fleet.inventory.passwords import default_password
from tuning.fleet.job import Goal, Job
from tuning.fleet.rules import Rules, format_time
from tuning.model.errors import refusal
from tuning.model.quantity import counted
from tuning.profile.yaml_reader import error_at

if TYPE_CHECKING:
    from tuning.fleet.transport.base import FleetTransport


def only_named(
    hosts: list[Host], names: Collection[str], where: str, target: Target, output: Output
) -> list[Host]:
    """`where` says whose names they are: a saved plan's, or a run's."""
    kept = [host for host in hosts if host.name in names]
    missing = sorted(set(names).difference(host.name for host in kept))
    if not kept or (missing and not (target.limit or target.is_one_machine or target.cluster)):
        fix = "Give the target that it was made with, or choose among its hosts with --limit."
        raise refusal("", f"{where} has {missing[0]}, and the target does not", fix)
    if missing and target.cluster:  # an autoscaler takes nodes away
        output.warn(f"{where} has {counted(len(missing), 'other node')}, such as {missing[0]}.")
    if len(kept) < len(hosts):
        output.tell([f"Leaving alone {counted(len(hosts) - len(kept), 'host')} not in {where}."])
    return kept


@contextlib.contextmanager
def connected(
    hosts: list[Host],
    goal: Goal,
    allow_drain: bool,
    timeout: float,
    cluster: ClusterTarget | None = None,
) -> Iterator[tuple[list[Job], FleetTransport]]:
    """The jobs are not read yet."""
    if cluster:
        from tuning.fleet.following.session import ClusterSession

        given = host_profiles(hosts) if goal in (Goal.APPLY, Goal.VERIFY) else {}
        jobs = [
            Job(h.name, goal, given.get(h.name), allow_drain, through_cluster=True) for h in hosts
        ]
        session: FleetTransport = ClusterSession(cluster.following, jobs)
    else:
        jobs = jobs_for(hosts, goal, allow_drain)
        session = _open_session(hosts, jobs)
    with contextlib.closing(session):
        session.timeout = timeout
        yield jobs, session


def _open_session(hosts: list[Host], jobs: list[Job]) -> FleetTransport:
    require_access(hosts)
    for host in hosts:
        for name, key in (("key", host.key), ("jumpKey", host.jump_key)):
            if key and not key.is_file():
                raise error_at(host.source, f"there is no file {key}", "Check the path.", name)
    for password in {host.sudo_password or default_password() for host in hosts}:
        password.reveal()  # so that a missing one stops the command before any login
    use_gevent()
    from tuning.fleet.transport.session import Session

    return Session(list(zip(hosts, jobs)))


def _watch(session: FleetTransport, jobs: list[Job], seconds: float, output: Output) -> None:
    for job in jobs:
        job.require_quiet_cpus()
    watched = [job for job in jobs if not job.state.error]
    if watched:
        name = f"{counted(len(watched), 'host')} for {format_time(seconds)}"
        with output.progress("Watching", len(watched), name) as advance:
            session.watch_all(watched, seconds, advance)


@contextlib.contextmanager
def examined(
    target: Target,
    goal: Goal,
    output: Output,
    allow_drain: bool = False,
    noise: float = 0,
    reads_all: bool = False,
) -> Iterator[tuple[list[Job], Callable[[Job], None]]]:
    """The target's jobs, read and planned, and the way to carry one out.

    With `noise`, their quiet CPUs are then watched for that many seconds.
    """
    hosts, _ = target.hosts(output)
    if target.is_recorded:
        yield examined_offline(target, hosts, goal), lambda _: target.require_live("apply")
        return
    with connected(hosts, goal, allow_drain, Rules.host_timeout, target.cluster) as (jobs, session):
        session.reads_all = reads_all
        for job in jobs:
            job.takes_over = target.takes_over
        with output.progress("Reading", len(jobs)) as advance:
            session.examine(advance)
        if noise:
            _watch(session, jobs, noise, output)
        yield jobs, session.carry_out
