"""One host's update in a rollout: drain, change, reboot, check, and back into service."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count

import gevent

from tuning.fleet.job import Job
from tuning.fleet.rollout import health
from tuning.fleet.rollout.drain import NodeHandle
from tuning.fleet.rollout.records import Records
from tuning.fleet.rollout.runs import HostRecord, Run, Stage
from tuning.fleet.rollout.stop_signal import StoppedError, StopSignal
from tuning.fleet.rollout.unchecked import Mark
from tuning.fleet.rules import Rules, format_time
from tuning.fleet.transport.base import Transport, UnreachableError
from tuning.model.errors import HostError
from tuning.model.ledger import Desired
from tuning.model.setting import Impact, Status
from tuning.model.wire import Outcome, Result

_POLL = 0.1
POLL = 3.0
SECOND_LOOK = 10.0  # a pod that is just starting can look like drift


class Outages:
    """The limit on nodes out of service. One left out keeps its place: failures cannot pass it."""

    def __init__(self, limit: int, already_out: Iterable[str]) -> None:
        self._limit, self._out = limit, set(already_out)
        self._stuck: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._out

    def enter(self, name: str, stop: StopSignal) -> None:
        while name not in self._out and len(self._out) >= self._limit:
            if len(self._stuck) >= self._limit:
                stuck = ", ".join(sorted(self._stuck))
                cause = f"--max-unavailable is {self._limit} and these are still out of service"
                raise StoppedError(f"not started, because {cause}: {stuck}")
            stop.wait(_POLL)
            stop.check()
        self._out.add(name)

    def leave(self, name: str, is_back: bool) -> None:
        if is_back:
            self._out.discard(name)
        elif name in self._out:
            self._stuck.add(name)


class ControlPlane:
    """One API server or etcd member is stopped at a time, and a well one only if all are well."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        servers = [job for job in jobs if job.found.live and job.found.live.control_plane]
        self._names, self._changing = {job.name for job in servers}, ""
        self.down = {job.name for job in servers if job.is_down}

    def enter(self, name: str, stop: StopSignal) -> None:
        while self._changing:
            stop.wait(_POLL)
            stop.check()
        if self.down and name not in self.down:
            cause = f"the control plane is down on {', '.join(sorted(self.down))}"
            raise StoppedError(f"not started, because {cause}. Repair that, or use --limit")
        self._changing = name

    def leave(self, name: str, is_well: bool) -> None:
        self._changing = "" if self._changing == name else self._changing
        self.down = self.down - {name} if is_well else self.down | ({name} & self._names)


@dataclass(frozen=True)
class UpdateContext:
    """What all the updates of a rollout have in common."""

    link: Transport
    rules: Rules
    run: Run
    stop: StopSignal
    outages: Outages
    tell: Callable[[str], None]
    control_plane: ControlPlane = field(default_factory=ControlPlane)
    records: Records = field(default_factory=Records)


class HostUpdate:
    def __init__(
        self, job: Job, node: NodeHandle | None, mark: Mark | None, context: UpdateContext
    ) -> None:
        assert job.found.live, "only a host that was reached has an update"
        self.job, self.node, self._context = job, node, context
        self._link, self._rules = context.link, context.rules
        self._wanted, self._snapshot = job.planned
        self._boot_id = job.found.live.boot_id
        self._held = self._snapshot.ledger.current
        earlier = context.run.hosts.get(job.name)
        self.transition = earlier.transition if earlier else job.transition
        # A kubelet that was down before we came is not our doing, and must not block its repair.
        was_up = job.found.live.kubelet_healthy
        self._kubelet_matters = was_up or bool(mark and mark.kubelet_matters)
        self._mark = mark  # from an earlier attempt
        self._was_ordered = False
        self.is_back = True  # in service, as far as this update took it out
        self.waits_since: float | None = None  # from its order to the end of its update
        self.change_took = 0.0  # if it went well

    def run(self) -> None:
        """Whatever happens is recorded in the job."""
        job = self.job
        self.is_back = job.name not in self._context.outages
        try:
            self._context.stop.check()
            if job.has_work:
                self._change()
            if job.state.error:
                self._after_refusal()
            else:
                # By the transaction, just now.
                is_verified = job.has_work and not job.state.rebooted
                self._require_health(self._rules.health_timeout, is_verified)
                self._return_to_service()
                self.change_took = time.monotonic() - self.waits_since if self.waits_since else 0
        except StoppedError as error:
            job.record(Outcome(Result.SKIPPED, str(error)))
            self._after_refusal()
        except HostError as error:
            job.host_failed(str(error))
            if not self._was_ordered:
                job.state.is_unreachable = isinstance(error, UnreachableError)
                self._after_refusal()
        finally:
            if self.node and self.node.has_our_cordon:
                outlook = "The next run uncordons it, if it is well."
                job.warn(f"{self.node.name} stays cordoned. {outlook}")

    @property
    def is_well(self) -> bool:
        """After its update. The gate lets a kubelet pass that was down before; this does not."""
        job, kubelet = self.job, self._snapshot.kubelet
        if job.state.error:
            return not (self._was_ordered or job.is_down)
        checks = (each for each in job.found.checks if each.target == kubelet.unit)
        return not kubelet.joined or any(each.status is Status.OK for each in checks)

    def check_again(self) -> None:
        try:
            self._require_health(min(SECOND_LOOK, self._rules.health_timeout), False)
        except HostError as error:
            self.job.host_failed(str(error))

    def note(self, stage: Stage) -> None:
        run, name, address = self._context.run, self.job.name, self._link.address(self.job)
        records = self._context.records
        try:
            # Going back from a repair leaves the run's earlier change in force.
            if stage is not Stage.RESTORED or self.transition == self.job.transition:
                run.note(name, HostRecord(address, stage, self.transition))
            if stage is Stage.STARTED:
                records.mark(Mark(name, address, self.job.goal, self._kubelet_matters))
            elif stage is Stage.RESTORED and self._mark:
                records.mark(self._mark)  # it is back at a state that never passed
            else:
                records.unmark(name, address)
        except (OSError, HostError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self._context.stop.set(f"run {run.id} cannot be recorded: {cause}")

    def _tell(self, news: str) -> None:
        self._context.tell(f"{self.job.name}  {news}")

    def _change(self) -> None:
        job, state, rules = self.job, self.job.state, self._rules
        self._link.reach(job)
        if job.stops_control_plane:
            self._context.control_plane.enter(job.name, self._context.stop)
        if job.will_disrupt:
            self._take_out_of_service()
        self._converge()
        # Draining one node moves pods onto the next, which may then need a drain of its own.
        is_refused = state.result is Result.PENDING and state.error and not state.drained
        if is_refused and self.node and job.allow_drain and rules.drains_unplanned:
            self._was_ordered, self.waits_since = False, None
            self._take_out_of_service()
            self._converge()
        if not job.state.error and job.needs(Impact.REBOOT):
            self._reboot()

    def _take_out_of_service(self) -> None:
        self._context.outages.enter(self.job.name, self._context.stop)
        if self.node and not self.job.state.drained:
            self.node.require_machine(self._link.system_uuid(self.job), self._boot_id)
            self.node.drain(self._rules, self._context.stop, self._tell)
            self.job.state.drained = True

    def _converge(self) -> None:
        job, stop = self.job, self._context.stop
        self._link.reach(job)
        stop.check()
        self.note(Stage.STARTED)
        stop.check()  # a change that is not on record could not be rolled back
        self._tell("changing")
        self._was_ordered, self.is_back = True, False
        self.waits_since = time.monotonic()
        self._link.carry_out(job)
        if job.state.error and not (job.state.is_in_doubt or job.state.is_half_changed):
            self.note(Stage.RESTORED)

    def _reboot(self) -> None:
        job = self.job
        if not job.will_reboot:
            job.state.result = Result.PENDING
            allow = f"--allow {'drain,' if self.node else ''}reboot"
            way = "with --cluster and" if job.through_cluster else "over SSH with"
            job.warn(f"A reboot is pending. Reboot it yourself, or apply {way} `{allow}`.")
            return
        self._take_out_of_service()
        self._tell("rebooting")
        self._link.start_reboot(job)
        deadline, last = time.monotonic() + self._rules.host_timeout, "it has not gone down"
        while time.monotonic() < deadline:
            gevent.sleep(POLL)
            self._link.hang_up(job)  # or we could wait on a connection that the reboot forgot
            try:
                boot_id = self._link.look(job)[1].boot_id
            except HostError as error:
                last = str(error).partition("\n")[0]
                continue
            if boot_id != self._boot_id:
                self._boot_id, job.state.rebooted, job.state.result = boot_id, True, Result.CHANGED
                return
        cause = f"it did not come back from its reboot in {format_time(self._rules.host_timeout)}"
        raise HostError(f"{cause}: {last}\nSee its console, or raise --host-timeout.")

    def _require_health(self, patience: float, is_verified: bool) -> None:
        if faults := self._lasting_faults(self._wanted, patience, is_verified):
            raise HostError("\n".join(["it failed the health gate after its change", *faults]))

    def _lasting_faults(self, wanted: Desired, patience: float, is_verified: bool) -> list[str]:
        """The host first, and then its Node. Each gets a second look, however slow the first."""
        deadline = time.monotonic() + patience

        def lasting(look: Callable[[], list[str]]) -> list[str]:
            for attempt in count():
                try:
                    faults = look()
                except HostError as error:
                    faults = str(error).splitlines()[:1]
                if not faults or (attempt and time.monotonic() >= deadline):
                    break
                if not attempt:
                    self._tell(f"waiting: {faults[0]}")
                gevent.sleep(POLL)
            return faults

        is_sound = is_verified and not self._recorded_faults()
        faults = [] if is_sound else lasting(lambda: self._host_faults(wanted))
        return faults or lasting(lambda: self._node_faults(wanted))

    def _host_faults(self, wanted: Desired) -> list[str]:
        self._snapshot, live = self._link.look(self.job)
        self._boot_id = live.boot_id
        self.job.found.checks = health.host_checks(wanted, self._snapshot, live)
        return self._recorded_faults()

    def _recorded_faults(self) -> list[str]:
        unit = self._snapshot.kubelet.unit if self._kubelet_matters else None
        return health.faults(self.job.found.checks, unit, may_pend=not self.job.state.rebooted)

    def _node_faults(self, wanted: Desired) -> list[str]:
        if self.node is None:
            return []
        checks = health.node_checks(self.node.read(), wanted, self._snapshot, self._boot_id)
        return health.faults(list(checks), None, may_pend=False)

    def _after_refusal(self) -> None:
        """The change is not in force. A node that is as we found it goes back into service."""
        job = self.job
        if job.state.is_in_doubt:
            return
        if self._was_ordered and self.node and self.node.has_our_cordon:
            checks, patience = job.found.checks, self._rules.health_timeout
            faults = self._lasting_faults(self._held, patience, False)
            job.found.checks = checks
            if faults:
                return
        elif not (self._was_ordered or self.is_back):
            return  # an earlier run left it out, and nothing has shown it to be well since
        try:
            self._return_to_service()
        except HostError as error:
            job.warn(str(error).partition("\n")[0])

    def _return_to_service(self) -> None:
        self.is_back = False
        if self.node and self.node.has_our_cordon:
            try:
                self.node.uncordon()
            except HostError as error:
                fix = f"Run `kubectl uncordon {self.node.name}`."
                raise HostError(f"it could not be uncordoned: {error}\n{fix}") from None
            self._tell(f"uncordoned {self.node.name}")
        self.is_back = True
