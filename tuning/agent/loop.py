"""One round of the agent: read each setting's effect and each pod's, and write what differs."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tuning.engine.executor import drivers_for, execute
from tuning.engine.round import RoundRunner
from tuning.features import in_use
from tuning.features.contract import Step
from tuning.features.reporting.zones import Pinning
from tuning.host import store, systemd
from tuning.host.drivers import Drivers, program_digest
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import format_list
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.node_status import NodeFacts
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired
from tuning.model.pod_scheme import is_pod_group
from tuning.model.setting import VOLATILE, Change, Impact, Kind

log = logging.getLogger("nodetune")


class PackedProgram:
    """The agent's own code, kept compressed in case the installed copy has to be repaired."""

    def __init__(self, program: bytes) -> None:
        self.digest, self._packed = program_digest(program), zlib.compress(program)
        self._intact_stamp: object = ()

    def unpack(self) -> bytes:
        return zlib.decompress(self._packed)

    def is_installed(self, machine: Machine) -> bool:
        """The file is read only when it has been touched."""
        stamp = machine.stamp(layout.PROGRAM)
        if stamp != self._intact_stamp and machine.sha256(layout.PROGRAM) == self.digest:
            self._intact_stamp = stamp
        return stamp == self._intact_stamp


class Agent:
    def __init__(self, machine: Machine, program: PackedProgram) -> None:
        self._machine, self._program = machine, program
        self._ledger_stamp: object = None
        self._desired = Desired()
        self._drivers: Drivers = {}
        self._runner: RoundRunner | None = None
        self._setting_faults: list[str] = []
        self._repairs, self._has_run = 0, False
        self.status = AgentStatus(Desired())

    @property
    def _steps(self) -> list[Step]:
        return self._runner.steps if self._runner else []

    def folders_to_watch(self) -> list[str]:
        return [folder for step in self._steps for folder in step.folders_to_watch()]

    def round(
        self,
        pods: Sequence[Pod] | None = None,
        only_pods: bool = False,
        node: NodeFacts | None = None,
        is_unchanged: bool = False,
        was_written: bool = False,
    ) -> bool:
        """False if a transaction holds the lock. What the API has yet to tell is None.

        A watch may know that no cgroup has changed since the last round, or that one was written.
        """
        faults: list[str] = []
        paused, is_unchanged, self._has_run = False, is_unchanged and self._has_run, False
        try:
            with store.locked(self._machine, patience=0):
                if self._machine.exists(store.JOURNAL):
                    systemd.run_outside(self._machine, "settle")
                    raise HostError("an interrupted change is being undone")
                runner = self._refresh()
                paused = self._machine.exists(store.PAUSED)
                if not paused:
                    done = runner.run(pods, node, not only_pods, is_unchanged=is_unchanged)
                    self._has_run = True
                    faults += done.faults
                    self._repairs += done.writes
                    if was_written or not only_pods:
                        self._setting_faults = self._hold_settings()
                    faults += self._setting_faults
        except store.BusyError:
            return False
        except (HostError, OSError) as error:
            faults.append(describe(error))
        self.update_status(pods, faults, paused)
        return True

    def update_status(
        self, pods: Sequence[Pod] | None, faults: Sequence[str], paused: bool
    ) -> None:
        desired = self._runner.round.desired if self._runner else self._desired
        status = AgentStatus(desired, (), pods, faults, paused, repairs=self._repairs)
        status = replace(status, ledger_stamp=self._ledger_stamp)
        for step in self._steps:
            status = step.report(status)
        _log_news(self.status, status)
        self.status = status

    def pinning(self) -> Pinning | None:
        """What a topology report is made from, once that is known."""
        status, desired = self.status, self.status.desired
        if not (desired.intent and desired.allocation) or status.pods is None or status.paused:
            return None
        cpu_state, memory_state = (
            self._machine.read(f"{desired.kubelet_root}/{name}")
            for name in (layout.CPU_STATE, layout.MEMORY_STATE)
        )
        return Pinning(
            desired.intent,
            self._topology,
            desired.allocation,
            status.reservation,
            status.placements,
            status.pods,
            desired.kubelet_pins_pods,
            desired.kubelet_config,
            cpu_state,
            memory_state,
        )

    def _refresh(self) -> RoundRunner:
        machine = self._machine
        ledger_stamp = machine.stamp(store.LEDGER)
        if ledger_stamp != self._ledger_stamp or not self._runner:
            ledger = store.load_ledger(machine)
            self._desired = ledger.current
            self._drivers = self._drivers_with([])
            reservation = store.load_reservation(machine, ledger.current)
            self._runner = RoundRunner(machine, replace(ledger, previous=None), reservation)
            self._ledger_stamp, self._topology = ledger_stamp, self._runner.round.topology
        return self._runner

    def _drivers_with(self, programs: Sequence[bytes]) -> Drivers:
        features = in_use(self._desired.intent)
        return drivers_for(self._machine, self._kubelet_unit(), programs, features)

    def _hold_settings(self) -> list[str]:
        faults = []

        def attempt(step: Callable[[], None]) -> None:
            try:
                step()
            except (HostError, OSError) as error:
                faults.append(f"a repair failed: {describe(error)}")

        steps, stuck = self._steps, []
        repairs = list(self._drift(steps))
        if repairs:
            drivers = self._drivers_with([self._program.unpack()])
            execute(self._machine, drivers, repairs, manage_agent=False, attempt=attempt)
        for repair in repairs:
            if self._drivers[repair.target.kind].read(repair.target) == repair.after:
                log.info("repaired %s", repair.target)
                self._repairs += 1
            else:
                faults.append(f"{repair.target} has drifted, and cannot be repaired")
                stuck.append(repair.target)
        return faults + [fault for step in steps for fault in step.audit(stuck)]

    def _kubelet_unit(self) -> str:
        suffix = f".service.d/{layout.UNIT_DROP_IN}"
        names = (each.target.name for each in self._desired.settings)
        paths = (each for each in names if each != layout.drop_in(layout.IRQBALANCE))
        units = (path.split("/")[-2][:-2] for path in paths if path.endswith(suffix))
        return next(units, "kubelet.service")

    def _drift(self, steps: Sequence[Step]) -> Iterator[Change]:
        for setting in self._desired.settings:
            target, kind = setting.target, setting.target.kind
            if setting.value == self._program.digest and self._program.is_installed(self._machine):
                continue
            is_held = kind in self._drivers and kind not in (Kind.SERVICE, Kind.BOOT)
            is_suspended = any(step.suspends(target) for step in steps)
            if is_held and not (is_suspended or is_pod_group(target.name)):
                found = self._drivers[kind].read(target)
                is_absent = found is None and kind in (Kind.CGROUP, *VOLATILE)
                if found != setting.value and not is_absent:
                    yield Change(target, found, setting.value, Impact.LIVE, "", setting.triggers)


def _log_news(old: AgentStatus, new: AgentStatus) -> None:
    """Each thing once, not every period."""
    for trouble in (*new.faults, *new.io_problems):
        if trouble not in old.faults and trouble not in old.io_problems:
            log.warning("%s", trouble)
    if new.desired.untuned not in ("", old.desired.untuned):
        log.warning("this node is untuned: %s", new.desired.untuned)
    if new.paused != old.paused:
        log.info("paused" if new.paused else "resumed")
    if new.reservation.cpus != old.reservation.cpus:
        cpus = format_list(new.reservation.cpus)
        log.info("the Node's annotation reserves: %s", cpus or "no CPU")
    if new.reservation_problem not in ("", old.reservation_problem):
        log.warning("the Node's reservation is refused: %s", new.reservation_problem)
    if new.reclaiming.offers != old.reclaiming.offers:
        log.info("batch capacity: %s", new.reclaiming.withheld or new.reclaiming.offers)
    if new.placements is old.placements:
        return
    before = {each.request.uid: (each.cpus, each.problem) for each in old.placements}
    for each in new.placements:
        if (each.cpus, each.problem) != before.get(each.request.uid):
            if each.problem:
                log.warning("%s is not placed as asked: %s", each.request.name, each.problem)
            elif not each.is_default:
                name, rule = each.request.name, each.request.rule
                log.info("%s: %s, CPUs %s (%s)", name, each.home, format_list(each.cpus), rule)
