"""One round of the agent: read each setting's effect and each pod's, and write what differs."""

from __future__ import annotations

import contextlib
import logging
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from tuning.agent.packed_program import PackedProgram
from tuning.engine.executor import execute
from tuning.engine.round import PodRound
from tuning.features.reporting.pinning import Pinning
from tuning.features.reporting.report import AgentStatus
from tuning.host import store
from tuning.host.drivers import Driver, drivers_for
from tuning.host.machine import Machine, describe
from tuning.host.sysfs import read_topology
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import format_list
from tuning.model.kube.pod import Pod
from tuning.model.kube.pod_scheme import is_pod_group
from tuning.model.kube.usage import NodeFacts
from tuning.model.ledger import Desired
from tuning.model.setting import VOLATILE, Change, Impact, Kind

log = logging.getLogger("nodetune")

_FOLLOW_AGAIN_SECONDS = 300


class Agent:
    def __init__(self, machine: Machine, program: PackedProgram) -> None:
        self._machine, self._program = machine, program
        self._ledger_stamp: object = None
        self._desired = Desired()
        self._drivers: dict[Kind, Driver] = {}
        self._pod_round: PodRound | None = None
        self._setting_faults: list[str] = []
        self._repairs = 0
        self._followed_at: float | None = None
        self._kernel_looked_at = -math.inf
        self._boot_faults: list[str] = []
        self.status = AgentStatus(Desired())

    def folders_to_watch(self) -> list[str]:
        return self._pod_round.folders_to_watch() if self._pod_round else []

    def round(
        self,
        pods: Sequence[Pod] | None = None,
        only_pods: bool = False,
        node: NodeFacts | None = None,
    ) -> bool:
        """False if a transaction holds the lock. What the API has yet to tell is None."""
        faults: list[str] = []
        paused = False
        try:
            with store.locked(self._machine, patience=0):
                if self._machine.exists(store.JOURNAL):
                    self._hand_over("settle")
                    raise HostError("an interrupted change is being undone")
                pod_round = self._refresh()
                paused = self._machine.exists(store.PAUSED)
                if not paused:
                    faults += pod_round.run(pods, node, not only_pods)
                    self._repairs += pod_round.writes
                    if not only_pods:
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
        status = AgentStatus(self._desired, (), pods, faults, paused, repairs=self._repairs)
        if self._pod_round:
            reserving, reclaimer = self._pod_round.reserving, self._pod_round.reclaimer
            status = replace(
                status,
                desired=reserving.desired,
                placements=self._pod_round.placements,
                reservation=reserving.reservation,
                reservation_problem=reserving.problem,
                io_problems=self._pod_round.io.problems if self._pod_round.io else (),
                no_partition=self._pod_round.no_partition(),
            )
            if reclaimer:
                reclaiming = reclaimer.status("the agent is paused" if paused else "")
                status = replace(status, reclaiming=reclaiming)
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

    def _refresh(self) -> PodRound:
        machine = self._machine
        ledger_stamp = machine.stamp(store.LEDGER)
        if ledger_stamp != self._ledger_stamp or not self._pod_round:
            self._desired = store.load_ledger(machine).current
            self._drivers = self._drivers_with([])
            self._topology = read_topology(machine)
            self._pod_round = PodRound(machine, self._desired, self._topology)
            self._ledger_stamp, self._followed_at = ledger_stamp, None
            self._kernel_looked_at = -math.inf
        return self._pod_round

    def _drivers_with(self, programs: Sequence[bytes]) -> dict[Kind, Driver]:
        kinds = {each.target.kind for each in self._desired.settings}
        with_kernel = bool(kinds & {Kind.KERNEL, Kind.BOOT})
        return drivers_for(self._machine, self._kubelet_unit(), programs, with_kernel)

    def _hold_settings(self) -> list[str]:
        faults = []

        def attempt(step: Callable[[], None]) -> None:
            try:
                step()
            except (HostError, OSError) as error:
                faults.append(f"a repair failed: {describe(error)}")

        repairs = self._drift()
        if self._pod_round and self._pod_round.io and self._pod_round.io.disks_have_moved:
            # By now the plan's names may be other disks'.
            repairs = [each for each in repairs if not layout.is_about_disk(each.target)]
            faults += self._follow_disks()
        if repairs:
            drivers = self._drivers_with([self._program.unpack()])
            execute(self._machine, drivers, repairs, manage_agent=False, attempt=attempt)
        is_knob_stuck = False
        for repair in repairs:
            if self._drivers[repair.target.kind].read(repair.target) == repair.after:
                log.info("repaired %s", repair.target)
                self._repairs += 1
            else:
                faults.append(f"{repair.target} has drifted, and cannot be repaired")
                is_knob_stuck |= repair.target.kind is Kind.KERNEL
        return faults + self._mind_the_kernel(is_knob_stuck) + self._kubelet_faults()

    def _mind_the_kernel(self, is_knob_stuck: bool) -> list[str]:
        """Seldom, since reading the boot loader may run grubby. The sandbox cannot write there."""
        if self._machine.now() - self._kernel_looked_at >= _FOLLOW_AGAIN_SECONDS:
            self._kernel_looked_at = self._machine.now()
            self._boot_faults = [
                f"{each.target} have drifted; see `journalctl -u nodetune-repair`"
                for each in self._desired.settings
                if each.target.kind is Kind.BOOT
                and self._drivers[Kind.BOOT].read(each.target) != each.value
            ]
            if self._boot_faults or is_knob_stuck:
                self._hand_over("repair")
        return self._boot_faults

    def _kubelet_unit(self) -> str:
        suffix = f".service.d/{layout.UNIT_DROP_IN}"
        names = (each.target.name for each in self._desired.settings)
        paths = (each for each in names if each != layout.drop_in(layout.IRQBALANCE))
        return next(
            (path.split("/")[-2][:-2] for path in paths if path.endswith(suffix)), "kubelet.service"
        )

    def _drift(self) -> list[Change]:
        repairs = []
        for setting in self._desired.settings:
            target = setting.target
            if setting.value == self._program.digest and self._program.is_installed(self._machine):
                continue
            if (
                target.kind in self._drivers
                and target.kind not in (Kind.SERVICE, Kind.BOOT)
                and not is_pod_group(target.name)
            ):
                found = self._drivers[target.kind].read(target)
                is_absent = found is None and target.kind in (Kind.CGROUP, *VOLATILE)
                if found != setting.value and not is_absent:
                    repairs.append(
                        Change(target, found, setting.value, Impact.LIVE, "", setting.triggers)
                    )
        return repairs

    def _kubelet_faults(self) -> list[str]:
        """The agent never restarts kubelet, so here it can only report."""
        machine = self._machine
        started = machine.read(f"{layout.STARTED_DROP_INS}/{layout.KUBELET_DROP_IN}")
        return [
            f"kubelet did not start with today's {each.target.name}; `nodetune verify` says "
            "whether it needs a restart"
            for each in self._desired.settings
            if each.target.name.endswith(layout.KUBELET_DROP_IN)
            and machine.exists(layout.STARTED_DROP_INS)
            and started != each.value
        ]

    def _follow_disks(self) -> list[str]:
        now, has_tried = self._machine.now(), self._followed_at is not None
        if self._followed_at is None or now - self._followed_at >= _FOLLOW_AGAIN_SECONDS:
            self._followed_at = now
            self._hand_over("disks")
        fault = "the disks have changed since the last apply; see `journalctl -u nodetune-disks`"
        return [fault] if has_tried else []

    def _hand_over(self, command: str) -> None:
        """A transaction may restart kubelet and the agent, so it runs in a unit of its own."""
        line = (sys.executable, "-I", layout.PROGRAM, command)
        with contextlib.suppress(HostError):  # it may be running already
            self._machine.run("systemd-run", "--collect", f"--unit=nodetune-{command}", *line)


def _log_news(old: AgentStatus, new: AgentStatus) -> None:
    """Each thing once, not every period."""
    for fault in new.faults:
        if fault not in old.faults:
            log.warning("%s", fault)
    for problem in new.io_problems:
        if problem not in old.io_problems:
            log.warning("%s", problem)
    if new.desired.untuned not in ("", old.desired.untuned):
        log.warning("this node is untuned: %s", new.desired.untuned)
    if new.paused != old.paused:
        log.info("paused" if new.paused else "resumed")
    if new.reservation.cpus != old.reservation.cpus:
        log.info(
            "the Node's annotation reserves: %s", format_list(new.reservation.cpus) or "no CPU"
        )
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
                log.info(
                    "%s: %s, CPUs %s (%s)",
                    each.request.name,
                    each.home,
                    format_list(each.cpus),
                    each.request.rule,
                )
