"""One host's way through a command: what was found, planned and done."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from tuning.engine import diff, planner
from tuning.engine.verify import verify
from tuning.features.follow import ownership
from tuning.features.noise.report import NoiseReport, noise_report
from tuning.features.pods.placements import Row, pod_rows
from tuning.fleet.packaging.program import node_digest
from tuning.model import codec
from tuning.model.errors import InputError, refusal
from tuning.model.intent import Intent
from tuning.model.ledger import Desired, Ledger
from tuning.model.live import Live
from tuning.model.noise import Noise
from tuning.model.setting import Change, Check, Impact
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology
from tuning.model.wire import PAUSED_REFUSAL, Order, Outcome, Request, Result
from tuning.profile.documents import check_kubelet_drop_in
from tuning.profile.loader import Profile


@dataclass(frozen=True)
class Transition:
    """From one profile to another. None is the state before nodetune."""

    before: Intent | None
    after: Intent | None

    @property
    def kind(self) -> str:
        """The whole profile, since two folders may each have a worker.yaml."""
        return codec.digest(self.after or self.before)

    def was_last(self, ledger: Ledger) -> bool:
        """Whether the ledger's one step back is this transition's."""
        previous, current = ledger.previous, ledger.current
        return previous is not None and self == Transition(previous.intent, current.intent)

    def obstacle(self, ledger: Ledger) -> str | None:
        """Why this transition is neither undone already, nor can be."""
        if self.was_last(ledger) or self.before in (self.after, ledger.current.intent):
            return None
        fix = "To go back, apply the earlier profile." if self.before else "`remove` untunes it."
        return f"a later run changed it, so it was left alone\n{fix}"

    def is_continued_by(self, fresh: Transition) -> bool:
        """Whether a fresh plan is the same change, still to do or done already."""
        return fresh.after == self.after and fresh.before in (self.before, self.after)


class Goal(Enum):
    TOPOLOGY = "topology"
    SNAPSHOT = "snapshot"
    VERIFY = "verify"
    APPLY = "apply"
    ROLLBACK = "rollback"
    REMOVE = "remove"
    PAUSE = "pause"
    RESUME = "resume"


@dataclass
class Findings:
    """What was read on a host, and planned for it."""

    topology: Topology | None = None
    snapshot: Snapshot | None = None
    live: Live | None = None
    node: str | None = None  # its Node, where a cluster is named
    plan: planner.Plan | None = None
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    noise: NoiseReport | None = None
    is_reference: bool = False  # the snapshot is its group's, and no reading of this host


@dataclass
class JobState:
    """What has become of a job."""

    result: Result = Result.SKIPPED
    error: str | None = None
    change_warnings: tuple[str, ...] = ()  # the warnings that the change itself brought
    input_is_bad: bool = False
    is_unreachable: bool = False
    is_in_doubt: bool = False  # an order was sent, and no answer came
    is_committed: bool = False  # whatever the gate then says
    is_half_changed: bool = False  # its transaction failed, and so did going back
    wave: int | None = None
    drained: bool = False
    rebooted: bool = False


@dataclass(init=False)
class Job:
    """Its own fields are what is asked."""

    name: str
    goal: Goal
    profile: Profile | None
    allow_drain: bool
    may_sudo: bool
    allow_reboot: bool
    undoes: Transition | None  # for the rollback of one run: what that run did here
    through_cluster: bool  # in place of SSH
    takes_over: bool  # from the cluster, if the node follows it
    found: Findings
    state: JobState

    def __init__(
        self,
        name: str,
        goal: Goal,
        profile: Profile | None = None,
        allow_drain: bool = False,
        may_sudo: bool = True,
        allow_reboot: bool = False,
        undoes: Transition | None = None,
        through_cluster: bool = False,
        takes_over: bool = False,
        **parts: Any,
    ) -> None:
        """`parts` are `found` and `state`, or any of their fields by name."""
        self.name, self.goal, self.profile, self.undoes = name, goal, profile, undoes
        self.allow_drain, self.may_sudo, self.allow_reboot = allow_drain, may_sudo, allow_reboot
        self.through_cluster, self.takes_over = through_cluster, takes_over
        found = {key: parts.pop(key) for key in parts.keys() & Findings.__dataclass_fields__}
        self.found = replace(parts.pop("found", Findings()), **found)
        self.state = replace(parts.pop("state", JobState()), **parts)

    @property
    def planned(self) -> tuple[Desired, Snapshot]:
        """What it leads to, and what it starts from."""
        assert self.found.plan and self.found.snapshot, f"{self.name} is not planned"
        return self.found.plan.desired, self.found.snapshot

    def unread(self) -> Job:
        """The same request, with nothing found or done."""
        return replace(self, found=Findings(), state=JobState())

    def examine(self, snapshot: Snapshot, live: Live | None) -> None:
        """Plan, diff and verify. `live` is None offline."""
        found = self.found
        found.snapshot, found.live, found.topology = snapshot, live, snapshot.topology
        if self.goal in (Goal.TOPOLOGY, Goal.SNAPSHOT):
            return
        try:
            plan = self._plan(snapshot)
            check_kubelet_drop_in(plan.desired)
            if plan.conflicts and self.goal is not Goal.VERIFY:
                raise InputError(*plan.conflicts)
            found.changes = diff.changes_to(plan.desired, snapshot, live)
        except InputError as error:
            self.fail(self._explained(error, snapshot), input_is_bad=True)
            return
        found.plan = plan
        if self.goal is Goal.ROLLBACK and not self._goes_back(snapshot):
            found.changes = []
        of_changes = diff.diff_warnings(found.changes, plan.desired, snapshot, live)
        of_owner = ownership.notes(self.profile.intent, plan.desired.intent) if self.profile else []
        found.warnings += [*filter(None, [snapshot.note]), *of_owner, *plan.warnings, *of_changes]
        if live:
            found.checks = verify(plan.desired, snapshot, live, plan.conflicts)
        if not self.has_work:
            self.state.result = Result.UNCHANGED
        if self.undoes and (obstacle := self.undoes.obstacle(snapshot.ledger)):
            self.record(Outcome(Result.SKIPPED, obstacle))

    def _explained(self, error: InputError, snapshot: Snapshot) -> str:
        located = self.profile and self.profile.locate(error, self.name)
        follow = ownership.followed(snapshot)
        if not (self.profile and follow) or self.takes_over or self.through_cluster:
            return str(located or f"{self.name}: {error}")
        is_ours = not (self.profile.intent.follow and follow.source)
        cause = str(located) if is_ours else f"{self.name}: in the followed profile, {error}"
        return f"{cause}\n{self.name}: {ownership.owner(follow)}\n  {ownership.TAKE_OVER}"

    def require_quiet_cpus(self) -> None:
        if self.profile and self.found.plan and not self.found.plan.desired.quiet_cpus:
            fix = "Add `isolated` or `kernel.cpuset` to the profile, or leave this host out."
            error = refusal("", "--noise has no CPUs to watch", fix)
            self.fail(str(self.profile.locate(error, self.name)), input_is_bad=True)

    def record_noise(self, noise: Noise, afterwards: Live) -> None:
        self.found.noise = noise_report(noise, *filter(None, [self.found.live, afterwards]))
        self.found.checks.append(self.found.noise.check)

    def _goes_back(self, snapshot: Snapshot) -> bool:
        ledger, follow = snapshot.ledger, ownership.followed(snapshot)
        if self.through_cluster and not (follow and follow.source):
            return False  # the cluster has given it nothing yet
        return self.undoes.was_last(ledger) if self.undoes else ledger.previous is not None

    def _plan(self, snapshot: Snapshot) -> planner.Plan:
        if self.goal is Goal.REMOVE:
            return planner.plan_removal(snapshot)
        is_selective = self.undoes or (self.through_cluster and self.goal is Goal.ROLLBACK)
        if is_selective and not self._goes_back(snapshot):
            return planner.Plan(snapshot.ledger.current)
        digest = ownership.installed_digest(snapshot) if self.through_cluster else node_digest()
        held = snapshot.ledger.current.intent
        if self.profile:
            intent = self.profile.intent
        elif self.goal is Goal.VERIFY and held:
            intent = replace(held, follow=None) if held.follow and held.follow.source else held
        else:
            if self.through_cluster:
                ownership.require_same_bounds(snapshot.ledger)
            return planner.plan_rollback(snapshot, digest)
        if self.goal is Goal.VERIFY and held and intent == replace(held, follow=intent.follow):
            intent = replace(intent, name=held.name)  # another file name is no drift
        if not self.takes_over:
            intent, digest = ownership.as_owned(intent, snapshot, digest)
        # A reservation that waits for an apply is one pending check, not drift in many values.
        applied = snapshot.ledger.current.reservation if self.goal is Goal.VERIFY else None
        return planner.plan(intent, snapshot, digest, reservation=applied)

    @property
    def is_switch(self) -> bool:
        """Pausing must work on a node in any state, so it reads nothing first."""
        return self.goal in (Goal.PAUSE, Goal.RESUME)

    @property
    def has_work(self) -> bool:
        if self.is_switch:
            return True
        found = self.found
        if not (found.plan and found.snapshot):
            return False
        # With no value to change, the node may still have to learn what is now ours to hold.
        held, wanted = found.snapshot.ledger.current, found.plan.desired
        return bool(found.changes or held != wanted or (found.live and found.live.interrupted))

    @property
    def transition(self) -> Transition:
        desired, snapshot = self.planned
        return Transition(snapshot.ledger.current.intent, desired.intent)

    def needs(self, impact: Impact) -> bool:
        return any(change.impact is impact for change in self.found.changes)

    @property
    def will_reboot(self) -> bool:
        """A Node is never rebooted with its pods on it."""
        may_reboot = self.allow_reboot and (self.allow_drain or self.found.node is None)
        return may_reboot and self.needs(Impact.REBOOT)

    @property
    def will_disrupt(self) -> bool:
        return self.will_reboot or (self.allow_drain and self.needs(Impact.DRAIN))

    @property
    def is_down(self) -> bool:
        snapshot, live = self.found.snapshot, self.found.live
        return bool(snapshot and live and snapshot.kubelet.joined and not live.kubelet_healthy)

    @property
    def stops_control_plane(self) -> bool:
        least = self.found.live and self.found.live.control_plane
        restarts = any(each.restarts_kubelet for each in self.found.changes)
        return bool(least and self.will_reboot) or (least is Impact.KUBELET_RESTART and restarts)

    @property
    def refusal(self) -> Outcome | None:
        if self.found.snapshot and self.found.snapshot.paused:
            return Outcome(Result.SKIPPED, PAUSED_REFUSAL)
        follow = self.found.snapshot and ownership.followed(self.found.snapshot)
        is_plain = self.profile and not self.profile.intent.follow
        if follow and is_plain and not (self.through_cluster or self.takes_over):
            return Outcome(Result.SKIPPED, f"{ownership.owner(follow)}\n{ownership.TAKE_OVER}")
        why = None if self.allow_drain else diff.drain_refusal(self.found.changes)
        if why and (node := self.found.node):
            fix = f"Nothing was changed. Add `--allow drain`, and nodetune drains {node}."
            why = f"{why.splitlines()[0]}\n{fix}"
        return Outcome(Result.PENDING, why) if why else None

    @property
    def may_proceed(self) -> bool:
        return not (self.state.error or (self.has_work and self.refusal))

    def record_refusal(self) -> None:
        if self.has_work and self.refusal and not self.state.error:
            self.record(self.refusal)

    @property
    def pods(self) -> list[Row]:
        live = self.found.live
        return pod_rows(*self.planned, live) if self.found.plan and live else []

    def request(self) -> Request:
        if self.is_switch:
            return Request(self.goal.value)
        desired, snapshot = self.planned
        may_drain = self.allow_drain and (self.state.drained or self.found.node is None)
        goes_back = self.goal is Goal.ROLLBACK and self._goes_back(snapshot)
        return Request("converge", Order(desired, diff.fingerprint(snapshot), may_drain, goes_back))

    def fail(self, error: str, input_is_bad: bool = False) -> None:
        self.state.result, self.state.error = Result.FAILED, error
        self.state.input_is_bad = input_is_bad

    def host_failed(self, message: str) -> None:
        self.fail(self._named(message))

    def record(self, outcome: Outcome) -> None:
        self.state.result, self.found.checks = outcome.result, list(outcome.checks)
        self.state.error = self._named(outcome.error) if outcome.error else None
        self.state.is_committed = outcome.result is Result.CHANGED
        self.state.is_half_changed = outcome.result is Result.FAILED and bool(outcome.changes)
        self.found.changes = list(outcome.changes) or self.found.changes
        self.found.warnings += outcome.warnings
        self.state.change_warnings = outcome.warnings

    def record_rollback(self, undo: Job) -> None:
        """What became of the rollback of this job."""
        state, undone = self.state, undo.state
        if undone.result is Result.UNCHANGED:
            return  # it went back by itself, or its profile never changed
        self.found.checks, state.change_warnings = undo.found.checks, undone.change_warnings
        cause = state.error or self._named("the run was stopped by failures")
        if undone.error or undone.result is Result.SKIPPED:
            why = (undone.error or "it was not started").removeprefix(f"{self.name}: ")
            verdict = "was rolled back, but" if undone.is_committed else "was not rolled back:"
            self.fail(f"{cause}\n  It {verdict} {why}")
        else:
            state.error, state.result = f"{cause}\n  It was rolled back.", Result.ROLLED_BACK

    def warn(self, warning: str) -> None:
        self.found.warnings.append(warning)
        self.state.change_warnings += (warning,)

    def _named(self, message: str) -> str:
        return "\n  ".join(f"{self.name}: {message}".splitlines())
