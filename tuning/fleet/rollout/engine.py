"""Taking hosts through their updates in waves, with a gate after each and a budget for failures."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group

from tuning.fleet.job import Goal, Job
from tuning.fleet.rollout.drain import NodeHandle
from tuning.fleet.rollout.records import Records
from tuning.fleet.rollout.runs import Run, Stage
from tuning.fleet.rollout.stop_signal import StopSignal
from tuning.fleet.rollout.update import ControlPlane, HostUpdate, Outages, UpdateContext
from tuning.fleet.rules import Rules, format_time
from tuning.fleet.transport.base import Transport
from tuning.model.quantity import counted
from tuning.model.wire import Result

SOAK_LOOK = 30.0  # between looks, so that a kubelet which keeps dying is caught at it
LATE_AFTER = 60.0
_LATE_FACTOR = 3  # times the slowest change that has finished
_WATCH = 0.5


@dataclass(frozen=True)
class Wave:
    hosts: tuple[str, ...]
    is_canary: bool


def next_wave(waiting: Mapping[str, str], passed: Counter[str], canary: int, size: int) -> Wave:
    """A host's kind is its profile. A canary proves only its own, so each has its own, in turn."""
    for kind in dict.fromkeys(waiting.values()):
        if passed[kind] < canary:
            alike = (name for name, its_kind in waiting.items() if its_kind == kind)
            return Wave(tuple(islice(alike, canary - passed[kind])), True)
    return Wave(tuple(islice(waiting, size)), False)


class Rollout:
    def __init__(
        self,
        jobs: Sequence[Job],
        nodes: Mapping[str, NodeHandle],
        link: Transport,
        rules: Rules,
        run: Run,
        tell: Callable[[str], None],
        missing: Collection[str] = (),
        records: Records | None = None,
    ) -> None:
        """`missing` are unchecked hosts that belong to the target, but have no job."""
        self.stop, self.rules, self._run, self._tell = StopSignal(), rules, run, tell
        cordoned = {name for name, node in nodes.items() if node.has_our_cordon}
        self._outages = Outages(rules.max_unavailable, cordoned)
        self.control_plane = servers = ControlPlane(jobs)
        self._records = records or Records()
        shared = self.stop, self._outages, tell, servers, self._records
        self._context = UpdateContext(link, rules, run, *shared)
        marks = self._records.marks({job.name: link.address(job) for job in jobs})
        # A host that an apply broke must not keep the others from being rolled back by `--run`.
        applied = {name for name, mark in marks.items() if mark.goal is Goal.APPLY}
        self._must_pass = marks.keys() - (applied & {job.name for job in jobs if job.undoes})
        ready = [job for job in jobs if job.may_proceed]
        # A host whose kubelet is down would prove nothing as a canary, unless a run broke it.
        well = {job.name for job in ready if job.found.live and job.found.live.kubelet_healthy}
        ready.sort(key=lambda job: (job.name in marks) == (job.name in well))
        self.updates = {
            job.name: HostUpdate(job, nodes.get(job.name), marks.get(job.name), self._context)
            for job in ready
            if job.has_work or job.name in marks or job.name in cordoned
        }
        self.blockers = sorted([*self._must_pass.difference(self.updates), *missing])
        if self.blockers:
            self._stop_for(self.blockers)
        for name in cordoned.difference(self.updates):
            self._outages.leave(name, is_back=False)
        # Without this, each new attempt would take a broken canary as done, and break the next.
        left = [name for name in self.updates if name in marks or name in cordoned]
        self._idle = [name for name in left if not self.updates[name].job.has_work]
        busy = [name for name in left if self.updates[name].job.has_work]
        # The cordoned hold places that the others may need for their drains.
        holding = [name for name in busy if name in cordoned]
        self._repairs = [holding, [name for name in busy if name not in cordoned]]
        self.leftovers = [*self._idle, *self._repairs[0], *self._repairs[1]]
        self.failed: list[str] = []
        self._kinds = {name: update.transition.kind for name, update in self.updates.items()}
        # A host that passed, and was rolled back since, proves nothing.
        passed = run.at(Stage.PASSED).keys() - self.updates.keys()
        proven = (run.hosts[job.name] for job in ready if job.name in passed)
        self._passed = Counter(record.transition.kind for record in proven)
        self._places, self._greenlets = Semaphore(rules.parallel), Group()
        self._running: set[str] = set()
        self._ungated: list[HostUpdate] = []
        self._canaries: set[str] = set()
        self._number = 0
        self.on_done: Callable[[], None] = lambda: None

    @property
    def budget(self) -> int:
        return self.rules.max_failures.at_most(len(self.updates))

    def replace(self, job: Job) -> None:
        """For a host with no Node that was planned again, after the rollout began."""
        mark = self._records.marks({job.name: self._context.link.address(job)}).get(job.name)
        self.updates.pop(job.name, None)
        self._kinds.pop(job.name, None)
        if job.may_proceed and (job.has_work or mark):
            self.updates[job.name] = HostUpdate(job, None, mark, self._context)
            self._kinds[job.name] = self.updates[job.name].transition.kind
        elif mark:
            self._stop_for([job.name])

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
        if idle := tuple(name for name in self._idle if name in waiting):
            return Wave(idle, any(passed[waiting[name]] < canary for name in idle))
        due = ({name: waiting[name] for name in each if name in waiting} for each in self._repairs)
        size = self.rules.wave.at_least(len(self.updates))
        return next_wave(next(filter(None, due), waiting), passed, canary, size)

    def _stop_for(self, names: Sequence[str]) -> None:
        self.stop.set(f"an earlier run changed {', '.join(names)}, which never passed the gate")

    def go(self, names: Sequence[str] | None = None) -> None:
        """For every host, or for some: pyinfra's own command brings them one at a time."""
        waiting = {name: self._kinds[name] for name in (self.updates if names is None else names)}
        try:
            while waiting and not self.stop.reason:
                wave = self._next_wave(waiting, self._passed)
                for name in wave.hosts:
                    del waiting[name]
                self._start(wave, is_announced=names is None and len(self.updates) > 1)
                is_decisive = wave.is_canary or not self._must_pass.isdisjoint(wave.hosts)
                self._await(may_leave_late=bool(waiting) and not is_decisive)
                self._gate(is_last=names is None and not waiting)
            self._await(may_leave_late=False)
            for name in waiting:
                self._update(self.updates[name])  # stopped, so it only records why
        finally:
            self._greenlets.kill()  # after a second Ctrl-C; otherwise none is left

    @property
    def is_finished(self) -> bool:
        clean = not any(update.job.state.error for update in self.updates.values())
        started = {name: record.address for name, record in self._run.at(Stage.STARTED).items()}
        return clean and not self._records.marks(started)

    def _start(self, wave: Wave, is_announced: bool) -> None:
        self._number += 1
        if is_announced:
            label = " (canary)" if wave.is_canary else ""
            self._tell(f"Wave {self._number}{label}: {counted(len(wave.hosts), 'host')}")
        self._canaries = set(wave.hosts) if wave.is_canary else set()
        for name in wave.hosts:
            self.updates[name].job.state.wave = self._number
            self._running.add(name)
            self._greenlets.spawn(self._update, self.updates[name])

    def _update(self, update: HostUpdate) -> None:
        job = update.job
        try:
            with self._places:
                update.run()
        except Exception as error:  # even a fault of ours must count, and stop the rollout
            job.host_failed(f"nodetune itself failed: {error!r}\nCheck it with `nodetune verify`.")
        if job.state.is_unreachable and self.rules.skip_unreachable:
            job.state.result = Result.SKIPPED
        # The failure counts before its place is free, so that no other node is drained first.
        if job.state.result in (Result.FAILED, Result.ROLLED_BACK):
            self._count_failure(job)
        elif not job.state.error:
            self._ungated.append(update)
        elif job.name in self._must_pass:
            self._stop_for([job.name])
        self._outages.leave(job.name, update.is_back)
        self.control_plane.leave(job.name, update.is_well)
        self._running.discard(job.name)
        if len(self.updates) > 1 and job.state.result is not Result.SKIPPED:
            self._tell(f"{job.name}  {job.state.result.value}")
        self.on_done()

    def _count_failure(self, job: Job) -> None:
        self.failed.append(job.name)
        if job.name in self._canaries:
            self.stop.set(f"the canary {job.name} failed")
        elif job.name in self._must_pass:
            self._stop_for([job.name])
        elif len(self.failed) > self.budget:
            hosts = counted(len(self.failed), "host")
            self.stop.set(f"{hosts} failed, and --max-failures allows {self.budget}")

    def _await(self, may_leave_late: bool) -> None:
        """The next wave does not wait for late hosts, if the budget could bear losing them all."""
        while not self._greenlets.join(_WATCH):
            if not (may_leave_late and self._ungated):
                continue
            slowest = max(update.change_took for update in self.updates.values())
            limit = time.monotonic() - max(LATE_AFTER, _LATE_FACTOR * slowest)
            since = [self.updates[name].waits_since for name in self._running]
            are_late = all(each is not None and each < limit for each in since)
            if are_late and len(self.failed) + len(since) <= self.budget:
                self._tell(f"Going on without {', '.join(sorted(self._running))}, still changing.")
                return

    def _gate(self, is_last: bool) -> None:
        """Each host was checked as its own update ended. The last wave needs no more than that."""
        updates, self._ungated = self._ungated, []
        soak = self.rules.soak
        if updates and (soak or not is_last):
            if soak and not self.stop.reason:
                self._tell(f"Soaking for {format_time(soak)}")
            end = time.monotonic() + soak
            while updates:
                self.stop.wait(max(0, min(SOAK_LOOK, end - time.monotonic())))
                if self.stop.reason:
                    return  # they stay on record as unchecked
                is_over = time.monotonic() >= end
                gevent.joinall([self._greenlets.spawn(self._check, update) for update in updates])
                updates = [update for update in updates if not update.job.state.error]
                if is_over:
                    break
        for update in updates:
            update.note(Stage.PASSED)
            self._passed[self._kinds[update.job.name]] += 1

    def _check(self, update: HostUpdate) -> None:
        with self._places:
            update.check_again()
        if update.job.state.error:
            self.control_plane.leave(update.job.name, is_well=False)
            self._count_failure(update.job)
            self._tell(f"{update.job.name}  failed the health gate")
