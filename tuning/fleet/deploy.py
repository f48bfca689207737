"""nodetune as a pyinfra deploy, for deploy.py and for other people's deploys.

Every host is read and planned while pyinfra prepares. That is the preview, and it finds a bad
profile before any operation runs. A host on which earlier operations then run commands is read and
planned again before it is tuned.
"""

import functools
import os
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

from pyinfra import logger
from pyinfra.api import Host, StringCommand, deploy, operation
from pyinfra.api.exceptions import DeployError
from pyinfra.context import ctx_host
from pyinfra.context import host as current_host
from pyinfra.context import state as current_state

from tuning.fleet.job import Goal, Job
from tuning.fleet.rollout import runs, unchecked
from tuning.fleet.rollout.engine import Rollout
from tuning.fleet.rules import DRAIN, REBOOT, Rules, parse_share, parse_time, parse_words
from tuning.fleet.transport import pyinfra_internals as internals
from tuning.fleet.transport.link import Link, address_of
from tuning.fleet.views import plan as display
from tuning.fleet.views.rollout import blocker_lines, disruption_lines, left_out_lines
from tuning.model.errors import InputError
from tuning.model.wire import Result
from tuning.profile.layers import Overrides, as_written
from tuning.profile.loader import ProfileLoader

_load_profile = ProfileLoader().load
_RULES: dict[str, Any] = {
    "max_failures": lambda text: parse_share(text, 0),
    "soak": lambda text: parse_time(text, may_be_zero=True),
    "health_timeout": lambda text: parse_time(text, may_be_zero=False),
    "host_timeout": lambda text: parse_time(text, may_be_zero=False),
}


class _Fleet:
    """The hosts of one pyinfra run. It has planned them all before it brings the first one here."""

    def __init__(self, rules: Rules) -> None:
        self.rules, self.link = rules, Link({})
        self.link.timeout = rules.host_timeout
        self.jobs: dict[str, Job] = {}
        self.provisional: set[str] = set()  # hosts whose earlier operations have yet to run
        self.unplanned: list[str] = []  # hosts whose second reading failed
        self._rollout: Rollout | None = None
        self._done: set[str] = set()

    def _begin(self) -> Rollout:
        jobs = list(self.jobs.values())
        planned = [job for job in jobs if job.found.plan]
        plans = {(job.name, self.link.address(job)): job.transition for job in planned}
        try:
            self._run = runs.resumed_or_new(Goal.APPLY, plans)
            self._run.lock()
        except InputError as error:
            raise DeployError(str(error)) from None
        others = {host.name: host for host in current_state.inventory if host.name not in self.jobs}
        marks = unchecked.find({name: address_of(name, each.data) for name, each in others.items()})
        dead = [name for name in marks if others[name] in current_state.failed_hosts]
        rollout = Rollout(jobs, {}, self.link, self.rules, self._run, logger.info, dead)
        lines = blocker_lines(rollout.blockers) if rollout.blockers else left_out_lines(list(marks))
        for line in lines:
            logger.warning(line)
        logger.info("\n".join([f"Run {self._run.id}", *disruption_lines(rollout)]))
        return rollout

    def refresh(self, host: Host) -> None:
        """Once the host's earlier operations have run."""
        if internals.has_run_commands(host):
            earlier = self.jobs[host.name]
            job = self.jobs[host.name] = earlier.unread()
            self.link.read(job)
            if job.state.error:
                self.unplanned.append(job.name)
            elif job.found.changes != earlier.found.changes:
                _say_plan(job)
            if self._rollout:  # `--serial` takes each host through the whole deploy
                self._rollout.replace(job)
                self._done.discard(job.name)
        self.provisional.discard(host.name)
        self._release_if_over()

    def update(self, job: Job) -> bool:
        """Whether pyinfra should count it as a success."""
        if job.name in self.unplanned:
            _say(display.outcome_lines(job))
            return False
        rollout = self._rollout = self._rollout or self._begin()
        if self.unplanned:  # as it would have stopped the deploy while pyinfra prepared
            rollout.stop.set(f"{self.unplanned[0]} could not be planned again")
        if job.name not in rollout.updates:
            job.record_refusal()
            _say(display.outcome_lines(job))
            return job.state.result is Result.SKIPPED
        with rollout.stop.on_interrupt(logger.warning):
            for names in (rollout.leftovers, [job.name]):
                due = [name for name in names if name in rollout.updates and name not in self._done]
                self._done.update(due)
                rollout.go(due)
                for name in due:
                    _say(display.outcome_lines(rollout.updates[name].job))
        self._release_if_over()
        # pyinfra's own answer to Ctrl-C is to exit 0.
        return job.state.result is Result.CHANGED and not rollout.stop.is_interrupted

    def _release_if_over(self) -> None:
        to_come = self.provisional - {host.name for host in current_state.failed_hosts}
        if self._rollout and not to_come and self._done.issuperset(self._rollout.updates):
            self._run.release(self._rollout.is_finished)


@operation()
def _refresh(fleet: _Fleet) -> Generator[StringCommand, None, None]:
    """An operation of its own, so that hosts are read in parallel. It changes nothing."""
    if internals.is_executing(ctx_host.get()):
        fleet.refresh(ctx_host.get())
    yield from ()


@internals.outer_operation  # the transaction is nested in it
def _roll_out(fleet: _Fleet) -> Generator[StringCommand, None, None]:
    """No change yields no command."""
    job = fleet.jobs[current_host.name]
    if job.has_work or job.name in fleet.unplanned:
        yield internals.Callback(lambda _arguments: fleet.update(job))


def _say(lines: Iterable[Any]) -> None:
    logger.info("\n".join(["", *(line.plain for line in lines)]))


def _say_plan(job: Job) -> None:
    _say(display.plan_lines(job, current_state.config.DIFF, internals.is_verbose(ctx_host.get())))


def _setting(name: str, parse: Callable[[str], Any]) -> Any:
    given = current_host.data.get(f"nodetune_{name}")
    try:
        return None if given is None else parse(str(given))
    except ValueError as error:
        raise DeployError(f"{current_host.name}: nodetune_{name}: {error}") from None


def _overrides(name: str, given: Any) -> tuple[Overrides, ...]:
    """`pyinfra_groups` gives an inventory's. Other host data holds a dictionary."""
    if given is None:
        return ()
    if isinstance(given, tuple) and all(isinstance(each, Overrides) for each in given):
        return given
    return (Overrides.of(as_written(given), {"": f"nodetune_overrides of {name}"}),)


def _job_from_host_data(profile: str | os.PathLike[str] | None, allow_drain: bool) -> Job:
    name, data = current_host.name, current_host.data
    path = profile or data.get("nodetune_profile")
    if not path:
        raise DeployError(f"{name} has no profile. Set `nodetune_profile` in its data.")
    try:
        loaded = _load_profile(Path(path), _overrides(name, data.get("nodetune_overrides")))
    except InputError as error:
        raise DeployError(str(error)) from None
    allowed = _setting("allow", lambda text: parse_words(text, (DRAIN, REBOOT))) or ()
    may_drain, may_reboot = allow_drain or DRAIN in allowed, REBOOT in allowed and name != "@local"
    may_sudo, takes_over = data.get("nodetune_sudo", True), data.get("nodetune_take_over") is True
    return Job(name, Goal.APPLY, loaded, may_drain, may_sudo, may_reboot, takes_over=takes_over)


@functools.cache
def _fleets_of(inventory: object) -> list[_Fleet]:
    return []


@deploy("nodetune")
def tune(profile: str | os.PathLike[str] | None = None, allow_drain: bool = False) -> None:
    """Tune the current host to `profile`, or to the one in its `nodetune_profile` data."""
    job = _job_from_host_data(profile, allow_drain)
    given = {name: _setting(name, parse) for name, parse in _RULES.items()}
    rules = Rules(**{name: value for name, value in given.items() if value is not None})
    fleets = _fleets_of(current_state.inventory)
    if all(job.name in each.jobs for each in fleets):  # a host's second call is a run of its own
        fleets.append(_Fleet(rules))
    fleet = next(each for each in fleets if job.name not in each.jobs)
    if rules != fleet.rules:
        fix = "Give them once, with --data."
        raise DeployError(f"{job.name} has other rollout settings than the rest. {fix}")
    fleet.link.hosts[job.name] = ctx_host.get()
    fleet.link.read(job)
    if job.state.error:
        raise DeployError(job.state.error)  # before any operation runs, on any host
    fleet.jobs[job.name] = job
    _say_plan(job)
    if internals.has_operations(ctx_host.get()):
        fleet.provisional.add(job.name)
        _refresh(name="Read the node again if it was changed", fleet=fleet)
    _roll_out(name="Tune the node", fleet=fleet, _serial=True)
