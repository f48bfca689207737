"""nodetune as a pyinfra deploy, for deploy.py and for other people's deploys."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

from pyinfra import logger
from pyinfra.api import Host, State, StringCommand, deploy, operation
from pyinfra.api.exceptions import DeployError
from pyinfra.connectors.util import CommandOutput
from pyinfra.context import ctx_host
from pyinfra.context import host as current_host
from pyinfra.context import state as current_state

from tuning.fleet.job import Goal, Job
from tuning.fleet.rollout import runs, unchecked
from tuning.fleet.rollout.engine import Rollout
from tuning.fleet.rules import DRAIN, REBOOT, Rules, parse_share, parse_time, parse_words
from tuning.fleet.transport.link import Link, address_of
from tuning.fleet.views import plan as display
from tuning.fleet.views.rollout import blocker_lines, disruption_lines, left_out_lines
from tuning.model.errors import InputError
from tuning.model.wire import Result
from tuning.profile.loader import load_profile

_load_profile = functools.cache(load_profile)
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
        self.jobs: list[Job] = []
        self._rollout: Rollout | None = None
        self._had_turn: set[str] = set()

    def _begin(self) -> Rollout:
        plans = {(job.name, self.link.address(job)): job.move for job in self.jobs}
        try:
            self._run = runs.resumed_or_new(Goal.APPLY, plans)
            self._run.claim()
        except InputError as error:
            raise DeployError(str(error)) from None
        others = {
            host.name: host for host in current_state.inventory if host.name not in self.link.hosts
        }
        marks = unchecked.find({name: address_of(name, each.data) for name, each in others.items()})
        dead = [name for name in marks if others[name] in current_state.failed_hosts]
        rollout = Rollout(self.jobs, {}, self.link, self.rules, self._run, logger.info, dead)
        for line in (
            blocker_lines(rollout.blockers) if rollout.blockers else left_out_lines(list(marks))
        ):
            logger.warning(line)
        logger.info("\n".join([f"Run {self._run.id}", *disruption_lines(rollout)]))
        return rollout

    def take_turn(self, job: Job) -> bool:
        """Whether pyinfra should count it as a success."""
        rollout = self._rollout = self._rollout or self._begin()
        if job.name not in rollout.turns:
            assert job.refusal, "a job with work has a turn, or a reason to have none"
            job.record(job.refusal)
            _say(display.outcome_lines(job))
            return job.result is Result.SKIPPED
        with rollout.halt.on_interrupt(logger.warning):
            for names in (rollout.leftovers, [job.name]):
                due = [name for name in names if name not in self._had_turn]
                self._had_turn.update(due)
                rollout.go(due)
                for name in due:
                    _say(display.outcome_lines(rollout.turns[name].job))
        if self._had_turn.issuperset(rollout.turns):
            self._run.release(rollout.is_finished)
        # pyinfra's own answer to Ctrl-C is to exit 0.
        return job.result is Result.CHANGED and not rollout.halt.is_interrupted


class _Turn(StringCommand):
    def __init__(self, job: Job, fleet: _Fleet) -> None:
        super().__init__("nodetune")
        self._job, self._fleet = job, fleet

    def execute(
        self, state: State, host: Host, connector_arguments: Any
    ) -> tuple[bool, CommandOutput]:
        return self._fleet.take_turn(self._job), CommandOutput([])


@operation(_set_in_op=False)  # the transaction is an operation of its own, nested in this one
def _roll_out(job: Job, fleet: _Fleet) -> Generator[StringCommand, None, None]:
    """No change yields no command."""
    if job.has_work:
        yield _Turn(job, fleet)


def _say(lines: Iterable[Any]) -> None:
    logger.info("\n".join(["", *(line.plain for line in lines)]))


def _setting(name: str, parse: Callable[[str], Any]) -> Any:
    given = current_host.data.get(f"nodetune_{name}")
    try:
        return None if given is None else parse(str(given))
    except ValueError as error:
        raise DeployError(f"{current_host.name}: nodetune_{name}: {error}") from None


def _rules_from_host_data() -> Rules:
    values = {name: _setting(name, parse) for name, parse in _RULES.items()}
    return Rules(**{name: value for name, value in values.items() if value is not None})


def _job_from_host_data(profile: str | os.PathLike[str] | None, allow_drain: bool) -> Job:
    data = current_host.data
    path = profile or data.get("nodetune_profile")
    if not path:
        raise DeployError(
            f"{current_host.name} has no profile. Set `nodetune_profile` in its data."
        )
    try:
        loaded = _load_profile(Path(path))
    except InputError as error:
        raise DeployError(str(error)) from None
    allowed = _setting("allow", lambda text: parse_words(text, (DRAIN, REBOOT))) or ()
    return Job(
        current_host.name,
        Goal.APPLY,
        loaded,
        allow_drain=allow_drain or DRAIN in allowed,
        may_sudo=data.get("nodetune_sudo", True),
        allow_reboot=REBOOT in allowed and current_host.name != "@local",
    )


@functools.cache
def _fleets_of(inventory: object) -> list[_Fleet]:
    return []


@deploy("nodetune")
def tune(profile: str | os.PathLike[str] | None = None, allow_drain: bool = False) -> None:
    """Tune the current host to `profile`, or to the one in its `nodetune_profile` data."""
    job, rules = _job_from_host_data(profile, allow_drain), _rules_from_host_data()
    fleets = _fleets_of(current_state.inventory)
    if not fleets:
        fleets.append(_Fleet(rules))
    fleet = fleets[0]
    if rules != fleet.rules:
        raise DeployError(
            f"{job.name} has other rollout settings than the rest. Give them once, with --data."
        )
    fleet.link.hosts[job.name] = ctx_host.get()
    fleet.link.read(job)
    if job.error:
        raise DeployError(job.error)  # before any operation runs, on any host
    fleet.jobs.append(job)
    verbose = current_state.print_noop_info  # pyinfra's -v
    _say(display.plan_lines(job, current_state.config.DIFF, verbose))
    _roll_out(name="Tune the node", job=job, fleet=fleet, _serial=True)
