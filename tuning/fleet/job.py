"""One host's way through a command: what was found, planned and done."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from tuning.engine import diff, planner
from tuning.engine.verify import verify
from tuning.features.noise.report import NoiseReport, noise_report
from tuning.features.pods.placements import Row, pod_rows
from tuning.fleet.packaging.program import node_digest
from tuning.fleet.transition import Transition
from tuning.model.errors import InputError, refusal
from tuning.model.live import Live
from tuning.model.noise import Noise
from tuning.model.setting import Change, Check, Impact
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology
from tuning.model.wire import PAUSED_REFUSAL, Order, Outcome, Request, Result
from tuning.profile.documents import check_kubelet_drop_in
from tuning.profile.loader import Profile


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
class Job:
    name: str
    goal: Goal
    profile: Profile | None = None
    allow_drain: bool = False
    may_sudo: bool = True
    allow_reboot: bool = False
    undoes: Transition | None = None  # for the rollback of one run: what that run did here

    topology: Topology | None = None
    snapshot: Snapshot | None = None
    live: Live | None = None
    plan: planner.Plan | None = None
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    noise: NoiseReport | None = None
    change_warnings: tuple[str, ...] = ()  # the warnings that the change itself brought
    result: Result = Result.SKIPPED
    error: str | None = None
    input_is_bad: bool = False
    is_unreachable: bool = False
    is_in_doubt: bool = False  # an order was sent, and no answer came
    is_committed: bool = False  # whatever the gate then says
    is_half_changed: bool = False  # its transaction failed, and so did going back

    node: str | None = None  # its Node, where a cluster is named
    wave: int | None = None
    drained: bool = False
    rebooted: bool = False

    def unread(self) -> Job:
        """The same request, with nothing found or done."""
        return Job(
            self.name, self.goal, self.profile, self.allow_drain, self.may_sudo, self.allow_reboot
        )

    def examine(self, snapshot: Snapshot, live: Live | None) -> None:
        """Plan, diff and verify. `live` is None offline."""
        self.snapshot, self.live, self.topology = snapshot, live, snapshot.topology
        if self.goal in (Goal.TOPOLOGY, Goal.SNAPSHOT):
            return
        try:
            plan = self._plan(snapshot)
            check_kubelet_drop_in(plan.desired)
            if plan.conflicts and self.goal is not Goal.VERIFY:
                raise InputError(*plan.conflicts)
            self.changes = diff.changes_to(plan.desired, snapshot, live)
        except InputError as error:
            self.fail(
                str(self.profile.locate(error, self.name))
                if self.profile
                else f"{self.name}: {error}",
                input_is_bad=True,
            )
            return
        self.plan = plan
        if self.goal is Goal.ROLLBACK and not self._goes_back(snapshot):
            self.changes = []
        notes = [snapshot.note] if snapshot.note else []
        self.warnings += [
            *notes,
            *plan.warnings,
            *diff.diff_warnings(self.changes, plan.desired, snapshot, live),
        ]
        if live:
            self.checks = verify(plan.desired, snapshot, live, plan.conflicts)
        if not self.has_work:
            self.result = Result.UNCHANGED
        obstacle = self.undoes and self.undoes.obstacle(snapshot.ledger)
        if obstacle:
            self.record(Outcome(Result.SKIPPED, obstacle))

    def require_quiet_cpus(self) -> None:
        if self.profile and self.plan and not self.plan.desired.quiet_cpus:
            fix = "Add `isolated` or `kernel.cpuset` to the profile, or leave this host out."
            error = refusal("", "--noise has no CPUs to watch", fix)
            self.fail(str(self.profile.locate(error, self.name)), input_is_bad=True)

    def record_noise(self, noise: Noise, afterwards: Live) -> None:
        self.noise = noise_report(noise, *filter(None, [self.live, afterwards]))
        self.checks.append(self.noise.check)

    def _goes_back(self, snapshot: Snapshot) -> bool:
        ledger = snapshot.ledger
        return self.undoes.was_last(ledger) if self.undoes else ledger.previous is not None

    def _plan(self, snapshot: Snapshot) -> planner.Plan:
        if self.goal is Goal.REMOVE:
            return planner.plan_removal(snapshot)
        if self.undoes and not self._goes_back(snapshot):
            return planner.Plan(snapshot.ledger.current)
        if self.profile is None:
            return planner.plan_rollback(snapshot, node_digest())
        intent, held = self.profile.intent, snapshot.ledger.current.intent
        if self.goal is Goal.VERIFY and held == intent:
            intent = held  # the same profile under another file name is no drift
        # A reservation that waits for an apply is one pending check, not drift in many values.
        applied = snapshot.ledger.current.reservation if self.goal is Goal.VERIFY else None
        return planner.plan(intent, snapshot, node_digest(), reservation=applied)

    @property
    def is_switch(self) -> bool:
        """Pausing must work on a node in any state, so it reads nothing first."""
        return self.goal in (Goal.PAUSE, Goal.RESUME)

    @property
    def has_work(self) -> bool:
        if self.is_switch:
            return True
        if not (self.plan and self.snapshot):
            return False
        # With no value to change, the node may still have to learn what is now ours to hold.
        held, wanted = self.snapshot.ledger.current, self.plan.desired
        return bool(self.changes or held != wanted or (self.live and self.live.interrupted))

    @property
    def transition(self) -> Transition:
        assert self.plan and self.snapshot, "only a planned job leads somewhere"
        return Transition(self.snapshot.ledger.current.intent, self.plan.desired.intent)

    def needs(self, impact: Impact) -> bool:
        return any(change.impact is impact for change in self.changes)

    @property
    def will_reboot(self) -> bool:
        """A Node is never rebooted with its pods on it."""
        may_reboot = self.allow_reboot and (self.allow_drain or self.node is None)
        return may_reboot and self.needs(Impact.REBOOT)

    @property
    def will_disrupt(self) -> bool:
        return self.will_reboot or (self.allow_drain and self.needs(Impact.DRAIN))

    @property
    def refusal(self) -> Outcome | None:
        if self.snapshot and self.snapshot.paused:
            return Outcome(Result.SKIPPED, PAUSED_REFUSAL)
        why = None if self.allow_drain else diff.drain_refusal(self.changes)
        if why and self.node:
            fix = f"Nothing was changed. Add `--allow drain`, and nodetune drains {self.node}."
            why = f"{why.splitlines()[0]}\n{fix}"
        return Outcome(Result.PENDING, why) if why else None

    @property
    def may_proceed(self) -> bool:
        return not (self.error or (self.has_work and self.refusal))

    def record_refusal(self) -> None:
        if self.has_work and self.refusal and not self.error:
            self.record(self.refusal)

    @property
    def pods(self) -> list[Row]:
        if not (self.plan and self.snapshot and self.live):
            return []
        return pod_rows(self.plan.desired, self.snapshot, self.live)

    def request(self) -> Request:
        return Request(self.goal.value) if self.is_switch else Request("converge", self._order())

    def _order(self) -> Order:
        assert self.plan and self.snapshot, "only a planned job is carried out"
        return Order(
            self.plan.desired,
            diff.fingerprint(self.snapshot),
            self.allow_drain and (self.drained or self.node is None),
            self.goal is Goal.ROLLBACK and self._goes_back(self.snapshot),
        )

    def fail(self, error: str, input_is_bad: bool = False) -> None:
        self.error, self.input_is_bad, self.result = error, input_is_bad, Result.FAILED

    def host_failed(self, message: str) -> None:
        self.fail(self._named(message))

    def record(self, outcome: Outcome) -> None:
        self.result, self.checks = outcome.result, list(outcome.checks)
        self.error = self._named(outcome.error) if outcome.error else None
        self.is_committed = outcome.result is Result.CHANGED
        self.is_half_changed = outcome.result is Result.FAILED and bool(outcome.changes)
        self.changes = list(outcome.changes) or self.changes
        self.warnings += outcome.warnings
        self.change_warnings = outcome.warnings

    def record_rollback(self, undo: Job) -> None:
        """What became of the rollback of this job."""
        if undo.result is Result.UNCHANGED:
            return  # it went back by itself, or its profile never changed
        self.checks, self.change_warnings = undo.checks, undo.change_warnings
        cause = self.error or self._named("the run was stopped by failures")
        if undo.error or undo.result is Result.SKIPPED:
            why = (undo.error or "it was not started").removeprefix(f"{self.name}: ")
            verdict = "It was rolled back, but" if undo.is_committed else "It was not rolled back:"
            self.fail(f"{cause}\n  {verdict} {why}")
        else:
            self.error, self.result = f"{cause}\n  It was rolled back.", Result.ROLLED_BACK

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)
        self.change_warnings += (warning,)

    def _named(self, message: str) -> str:
        return "\n  ".join(f"{self.name}: {message}".splitlines())
