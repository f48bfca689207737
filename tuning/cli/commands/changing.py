"""The commands that change hosts."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tuning.cli import documents, streams
from tuning.cli.connecting import connected, only_named
from tuning.cli.documents import change_code, exit_code
from tuning.cli.options import Command, flag, format_option, path_option
from tuning.cli.output import Output
from tuning.cli.rollout_options import Choices, host_timeout_option, rollout_options
from tuning.cli.targets import Target, take_over_option, target_options, use_gevent
from tuning.fleet.inventory.hosts import Host
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline import saved_plan
from tuning.fleet.offline.saved_plan import Reviewed
from tuning.fleet.rollout.runs import Run, run_to_undo
from tuning.fleet.rules import DRAIN, REBOOT
from tuning.fleet.views import plan as display
from tuning.model.errors import refusal

if TYPE_CHECKING:
    from tuning.cli.rolling import Rolling
    from tuning.fleet.transport.base import FleetTransport

_all_option = flag("--all", "every_host", help="Every host in the inventory.")


def _change_options(command: Command) -> Command:
    return target_options(rollout_options(format_option(command)))


@click.command()
@_change_options
@take_over_option
@path_option("--plan", "plan_file", help="Apply only what `plan --out` saved in this file.")
@flag("--rollback-on-failure", help="If failures stop the run, undo the hosts done.")
def apply(
    target: Target,
    choices: Choices,
    plan_file: Path | None,
    rollback_on_failure: bool,
    output: Output,
) -> int:
    """Plan, confirm, apply and verify."""
    reviewed = saved_plan.load(plan_file) if plan_file else None
    if reviewed:
        choices = replace(choices, rules=replace(choices.rules, drains_unplanned=False))
    return _change(Goal.APPLY, target, choices, output, reviewed, undo=rollback_on_failure)


@click.command()
@_change_options
@_all_option
@click.option("--run", "run_id", metavar="ID|last", help="Undo exactly this run.")
def rollback(
    target: Target, choices: Choices, every_host: bool, run_id: str | None, output: Output
) -> int:
    """Go back to before the last apply."""
    _require_choice(target, every_host or run_id is not None)
    undone = None if run_id is None else _run_to_undo(target, run_id)
    return _change(Goal.ROLLBACK, target, choices, output, undone=undone)


@click.command()
@_change_options
@_all_option
def remove(target: Target, choices: Choices, every_host: bool, output: Output) -> int:
    """Go back to before nodetune."""
    if target.cluster:
        cause = "only a node's owner can untune it"
        raise refusal(
            "--cluster",
            cause,
            "Use SSH. `nodetune-node off` at its console also takes all tuning off.",
        )
    _require_choice(target, every_host)
    return _change(Goal.REMOVE, target, choices, output)


@click.command()
@target_options
@host_timeout_option
@format_option
def pause(target: Target, host_timeout: float, output: Output) -> int:
    """Make the agent watch but write nothing, so that an emergency edit stays."""
    return _switch(Goal.PAUSE, target, host_timeout, output)


@click.command()
@target_options
@host_timeout_option
@format_option
def resume(target: Target, host_timeout: float, output: Output) -> int:
    """Let the agent write again."""
    return _switch(Goal.RESUME, target, host_timeout, output)


def _switch(goal: Goal, target: Target, timeout: float, output: Output) -> int:
    """In an emergency, a host that is down or hung must not hold up the others."""
    target.require_live(goal.value)
    hosts, _ = target.hosts(output)
    with connected(hosts, goal, False, timeout, target.cluster) as (jobs, session):

        def switch(job: Job) -> None:
            session.read(job)
            if not job.state.error:
                session.carry_out(job)
            (output.tell if job.state.error else output.show)(display.outcome_lines(job))

        streams.begin_changes()
        session.for_each(jobs, switch)
    output.document(hosts=[documents.apply_entry(job) for job in jobs])
    return exit_code(map(change_code, jobs))


def _require_choice(target: Target, every_host: bool) -> None:
    if not (target.is_one_machine or target.limit or target.cluster or every_host):
        raise refusal("", "no host is selected", "Choose with --limit PATTERN, or say --all.")


def _run_to_undo(target: Target, run_id: str) -> Run:
    if target.cluster is None:
        return run_to_undo(run_id)
    use_gevent()
    from tuning.fleet.following.records import ClusterRecords

    return ClusterRecords(target.cluster.following).run_to_undo(run_id)


def _change(
    goal: Goal,
    target: Target,
    choices: Choices,
    output: Output,
    reviewed: dict[str, Reviewed] | None = None,
    undone: Run | None = None,
    undo: bool = False,
) -> int:
    target.require_live(goal.value)
    if target.cluster and choices.no_cluster:
        raise refusal("--no-cluster", "--cluster is given too", "Leave one of them out.")
    if target.cluster and target.profile:
        cause = "a node that follows takes only what is published"
        raise refusal("-p", cause, f"Leave it out, and run `nodetune publish {target.profile}`.")
    chosen, everyone = target.hosts(output, may_use_records=choices.no_cluster)
    hosts = chosen
    if reviewed:
        hosts = only_named(hosts, reviewed, "the saved plan", target, output)
    if undone:
        hosts = only_named(hosts, undone.changed, f"run {undone.id}", target, output)
    allow_drain, timeout = DRAIN in choices.allow, choices.rules.host_timeout
    with connected(hosts, goal, allow_drain, timeout, target.cluster) as (jobs, session):
        rolling = _rolling(target, hosts, session, choices, output)
        session.reads_all = bool(reviewed)
        for job in jobs:
            job.allow_reboot = REBOOT in choices.allow and not target.local
            job.takes_over = target.takes_over
            job.undoes = undone.transition_at(job.name, session.address(job)) if undone else None
        with output.progress("Reading", len(jobs)) as advance:
            session.examine(advance)
        if reviewed:
            for job in jobs:
                saved_plan.hold_to(job, reviewed[job.name])
        meant = chosen if reviewed else hosts
        rolling.leave_out(_without(everyone, meant), _without(meant, hosts))
        return rolling.carry_out(goal, jobs, undo)


def _rolling(
    target: Target, hosts: list[Host], session: "FleetTransport", choices: Choices, output: Output
) -> "Rolling":
    """Only now has gevent patched what these import."""
    if target.cluster:
        from tuning.cli.cluster_rolling import ClusterRolling

        return ClusterRolling(target.cluster.following, session, choices, output)
    from tuning.cli.rolling import Rolling

    return Rolling(hosts, session, choices, output)


def _without(hosts: list[Host], others: list[Host]) -> list[Host]:
    names = {host.name for host in others}
    return [host for host in hosts if host.name not in names]
