"""Taking hosts through their turns in waves, with a gate after each and a budget for failures."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group

from tuning.fleet.job import Goal, Job
from tuning.fleet.rollout import unchecked
from tuning.fleet.rollout.drain import NodeHandle
from tuning.fleet.rollout.halt import Halt
from tuning.fleet.rollout.outages import Outages
from tuning.fleet.rollout.runs import Run, Stage
from tuning.fleet.rollout.turn import Shared, Turn
from tuning.fleet.rollout.waves import Wave, next_wave
from tuning.fleet.rules import Rules, format_time
from tuning.fleet.transport.link import Link
from tuning.model.quantity import counted
from tuning.model.wire import Result

SOAK_LOOK = 30.0  # between looks, so that a kubelet which keeps dying is caught at it
LATE_AFTER = 60.0
_LATE_FACTOR = 3  # times the slowest change that has finished
_WATCH = 0.5


class Rollout:
    def __init__(
        self,
        jobs: Sequence[Job],
        nodes: Mapping[str, NodeHandle],
        link: Link,
        rules: Rules,
        run: Run,
        tell: Callable[[str], None],
        missing: Collection[str] = (),
    ) -> None:
        """`missing` are unchecked hosts that belong to the target, but have no job."""
        self.halt, self.rules, self._run, self._tell = Halt(), rules, run, tell
        cordoned = {name for name, node in nodes.items() if node.has_our_cordon}
        self._outages = Outages(rules.max_unavailable, cordoned)
        shared = Shared(link, rules, run, self.halt, self._outages, tell)
        marks = unchecked.find({job.name: link.address(job) for job in jobs})
        # A host that an apply broke must not keep the others from being rolled back by `--run`.
        self._stoppers = {
            job.name
            for job in jobs
            if job.name in marks and not (job.undoes and marks[job.name].goal is Goal.APPLY)
        }
        ready = [job for job in jobs if not (job.error or (job.has_work and job.refusal))]
        # A host whose kubelet is down would prove nothing as a canary, unless a run broke it.
        ready.sort(
            key=lambda job: (job.name in marks) == bool(job.live and job.live.kubelet_healthy)
        )
        self.turns = {
            job.name: Turn(job, nodes.get(job.name), marks.get(job.name), shared)
            for job in ready
            if job.has_work or job.name in marks or job.name in cordoned
        }
        self.blockers = sorted([*self._stoppers.difference(self.turns), *missing])
        if self.blockers:
            self._stop_for(self.blockers)
        for name in cordoned.difference(self.turns):
            self._outages.leave(name, is_back=False)
        # Without this, each new attempt would take a broken canary as done, and break the next.
        left = [name for name in self.turns if name in marks or name in cordoned]
        self._idle = [name for name in left if not self.turns[name].job.has_work]
        busy = [name for name in left if self.turns[name].job.has_work]
        # The cordoned hold places that the others may need for their drains.
        self._repairs = [
            [name for name in busy if name in cordoned],
            [name for name in busy if name not in cordoned],
        ]
        self.leftovers = [*self._idle, *self._repairs[0], *self._repairs[1]]
        self.budget = rules.max_failures.at_most(len(self.turns))
        self.failed: list[str] = []
        self._kinds = {name: turn.move.kind for name, turn in self.turns.items()}
        # A host that passed, and was rolled back since, proves nothing.
        passed = run.at(Stage.PASSED).keys() - self.turns.keys()
        self._passed = Counter(
            run.visits[job.name].move.kind for job in ready if job.name in passed
        )
        self._size = rules.wave.at_least(len(self.turns))
        self._places, self._greenlets = Semaphore(rules.parallel), Group()
        self._running: set[str] = set()
        self._ungated: list[Turn] = []
        self._canaries: set[str] = set()
        self._number = 0
        self.on_done: Callable[[], None] = lambda: None

    def planned_waves(self) -> list[Wave]:
        """As they come if every host passes."""
        waiting, passed, waves = dict(self._kinds), self._passed.copy(), []
        while waiting:
            waves.append(self._next_wave(waiting, passed))
            passed.update(waiting.pop(name) for name in waves[-1].hosts)
        return waves

    def _next_wave(self, waiting: Mapping[str, str], passed: Counter[str]) -> Wave:
        """Leftovers come first. A repair is a change like any other, so it has its canaries."""
        canary = self.rules.canary
        idle = tuple(name for name in self._idle if name in waiting)
        if idle:
            return Wave(idle, any(passed[waiting[name]] < canary for name in idle))
        due = ({name: waiting[name] for name in each if name in waiting} for each in self._repairs)
        return next_wave(next(filter(None, due), waiting), passed, canary, self._size)

    def _stop_for(self, names: Sequence[str]) -> None:
        self.halt.set(f"an earlier run changed {', '.join(names)}, which never passed the gate")

    def go(self, names: Sequence[str] | None = None) -> None:
        """For every host, or for some: pyinfra's own command brings them one at a time."""
        waiting = {name: self._kinds[name] for name in (self.turns if names is None else names)}
        try:
            while waiting and not self.halt.reason:
                wave = self._next_wave(waiting, self._passed)
                for name in wave.hosts:
                    del waiting[name]
                self._start(wave, is_announced=names is None and len(self.turns) > 1)
                is_decisive = wave.is_canary or not self._stoppers.isdisjoint(wave.hosts)
                self._await(may_leave_late=bool(waiting) and not is_decisive)
                self._gate(is_last=names is None and not waiting)
            self._await(may_leave_late=False)
            for name in waiting:
                self._take(self.turns[name])  # halted, so it only records why
        finally:
            self._greenlets.kill()  # after a second Ctrl-C; otherwise none is left

    @property
    def is_finished(self) -> bool:
        clean = not any(turn.job.error for turn in self.turns.values())
        started = {name: visit.address for name, visit in self._run.at(Stage.STARTED).items()}
        return clean and not unchecked.find(started)

    def _start(self, wave: Wave, is_announced: bool) -> None:
        self._number += 1
        if is_announced:
            label = " (canary)" if wave.is_canary else ""
            self._tell(f"Wave {self._number}{label}: {counted(len(wave.hosts), 'host')}")
        self._canaries = set(wave.hosts) if wave.is_canary else set()
        for name in wave.hosts:
            self.turns[name].job.wave = self._number
            self._running.add(name)
            self._greenlets.spawn(self._take, self.turns[name])

    def _take(self, turn: Turn) -> None:
        job = turn.job
        try:
            with self._places:
                turn.take()
        except Exception as error:  # even a fault of ours must count, and stop the rollout
            job.host_failed(f"nodetune itself failed: {error!r}\nCheck it with `nodetune verify`.")
        if job.is_unreachable and self.rules.skip_unreachable:
            job.result = Result.SKIPPED
        # The failure counts before its place is free, so that no other node is drained first.
        if job.result in (Result.FAILED, Result.ROLLED_BACK):
            self._count_failure(job)
        elif not job.error:
            self._ungated.append(turn)
        elif job.name in self._stoppers:
            self._stop_for([job.name])
        self._outages.leave(job.name, turn.is_back)
        self._running.discard(job.name)
        if len(self.turns) > 1 and job.result is not Result.SKIPPED:
            self._tell(f"{job.name}  {job.result.value}")
        self.on_done()

    def _count_failure(self, job: Job) -> None:
        self.failed.append(job.name)
        if job.name in self._canaries:
            self.halt.set(f"the canary {job.name} failed")
        elif job.name in self._stoppers:
            self._stop_for([job.name])
        elif len(self.failed) > self.budget:
            self.halt.set(
                f"{counted(len(self.failed), 'host')} failed, and --max-failures allows "
                f"{self.budget}"
            )

    def _await(self, may_leave_late: bool) -> None:
        """The next wave does not wait for late hosts, if the budget could bear losing them all."""
        while not self._greenlets.join(_WATCH):
            if not (may_leave_late and self._ungated):
                continue
            slowest = max(turn.change_took for turn in self.turns.values())
            limit = time.monotonic() - max(LATE_AFTER, _LATE_FACTOR * slowest)
            since = [self.turns[name].waits_since for name in self._running]
            are_late = all(each is not None and each < limit for each in since)
            if are_late and len(self.failed) + len(since) <= self.budget:
                self._tell(f"Going on without {', '.join(sorted(self._running))}, still changing.")
                return

    def _gate(self, is_last: bool) -> None:
        """Each host was checked as its own turn ended. The last wave needs no more than that."""
        turns, self._ungated = self._ungated, []
        soak = self.rules.soak
        if turns and (soak or not is_last):
            if soak and not self.halt.reason:
                self._tell(f"Soaking for {format_time(soak)}")
            end = time.monotonic() + soak
            while turns:
                self.halt.wait(max(0, min(SOAK_LOOK, end - time.monotonic())))
                if self.halt.reason:
                    return  # they stay on record as unchecked
                is_over = time.monotonic() >= end
                gevent.joinall([self._greenlets.spawn(self._check, turn) for turn in turns])
                turns = [turn for turn in turns if not turn.job.error]
                if is_over:
                    break
        for turn in turns:
            turn.note(Stage.PASSED)
            self._passed[self._kinds[turn.job.name]] += 1

    def _check(self, turn: Turn) -> None:
        with self._places:
            turn.check_again()
        if turn.job.error:
            self._count_failure(turn.job)
            self._tell(f"{turn.job.name}  failed the health gate")
