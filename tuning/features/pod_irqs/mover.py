"""Moving IRQs off pods' CPUs and back, with irqbalance told first."""

from __future__ import annotations

import math
from dataclasses import replace

from tuning.features.pod_irqs import irqbalance, record
from tuning.features.pod_irqs.detours import Attempt, Detour, Detours
from tuning.host import irqs
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY, IdSet, format_list, parse_list
from tuning.model.kernel import DEFAULT_AFFINITY, IGNORED, RETRY_SECONDS

_LOOK_SECONDS = 60  # at irqbalance's unit, which takes a run of systemctl


class Mover:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._told: object = None
        self._looked_at = -math.inf
        self._unbanned = EMPTY
        self._stamp: object = None
        self._recorded = Detours()
        self.writes = 0  # of the last `hold`

    @property
    def recorded(self) -> Detours:
        """The `kernel` section writes the record too."""
        stamp = self._machine.stamp(layout.POD_IRQS)
        if stamp != self._stamp:
            self._stamp, self._recorded = stamp, record.load(self._machine)
        return self._recorded

    def hold(self, cpus: IdSet) -> list[str]:
        """With no CPUs, everything goes back. Gives faults."""
        machine, self.writes = self._machine, 0
        if not machine.exists(layout.POD_IRQS):  # whoever comes next must know to tidy up
            record.save(machine, Detours())
        try:
            faults = self._tell_irqbalance(cpus)
        except (HostError, OSError) as error:
            faults = [f"irqbalance cannot be told of pods' CPUs: {describe(error)}"]
        faults += self._move_all(cpus)
        if not (cpus or faults):
            machine.delete(layout.POD_IRQS)
        return faults

    def _tell_irqbalance(self, cpus: IdSet) -> list[str]:
        machine = self._machine
        files = (layout.POD_IRQ_BANS, layout.POD_IRQ_DROP_IN, layout.IRQBALANCE_BANS)
        is_recent = machine.now() - self._looked_at < _LOOK_SECONDS
        if not (is_recent and self._told == (cpus, *map(machine.stamp, files))):
            self._unbanned = irqbalance.ban(machine, cpus)
            self._told, self._looked_at = (cpus, *map(machine.stamp, files)), machine.now()
        unbanned = format_list(self._unbanned)
        return [f"irqbalance's unit overrides the ban on CPUs {unbanned}"] if unbanned else []

    def _move_all(self, cpus: IdSet) -> list[str]:
        machine, before = self._machine, self.recorded
        online, lists = record.online(machine), record.read_lists(machine)
        if not lists[DEFAULT_AFFINITY]:
            return ["/proc/irq cannot be read"] if cpus else []
        lists = {
            irq: each
            for irq, each in lists.items()
            if irq == DEFAULT_AFFINITY or not each & cpus or irqs.is_movable(machine, irq)
        }
        goal = before.towards(cpus, lists, online)
        if goal != before:
            record.save(machine, goal)
        stuck, detours, attempts = goal.stuck(lists), dict(goal.detours), {}
        for irq, detour in goal.detours.items():
            wanted, earlier = goal.aside(detour.own, online), goal.attempts.get(irq)
            if wanted == lists[irq]:
                if earlier and irqs.effective(machine, irq) & cpus:  # it may yet fail
                    attempts[irq] = earlier
            elif irq in stuck and machine.now() - stuck[irq].time < RETRY_SECONDS:
                attempts[irq] = stuck[irq]
            elif irq == DEFAULT_AFFINITY:
                irqs.write_default(machine, wanted)
                self.writes += 1
            else:
                spare = goal.aside(goal.default, online)
                lists[irq], attempt = self._move(irq, lists[irq], wanted, spare, cpus)
                if lists[irq] not in detour.ours:
                    detours[irq] = Detour(detour.own, (*detour.ours, lists[irq]))
                if attempt:
                    attempts[irq] = attempt
        done = replace(goal, detours=detours, attempts=attempts)
        if done != goal:
            record.save(machine, done)
        return [
            f"IRQ {irqs.name(machine, irq)} cannot leave a pod's CPUs: {each.refusal}"
            for irq, each in done.stuck(lists).items()
            if irqs.effective(machine, irq) & cpus
        ]

    def _move(
        self, irq: str, old: IdSet, wanted: IdSet, spare: IdSet, cpus: IdSet
    ) -> tuple[IdSet, Attempt | None]:
        """Gives the IRQ's new list."""
        machine = self._machine
        refusal = irqs.move(machine, irq, wanted)
        if refusal and old & cpus and wanted != spare:  # another CPU may have a vector free
            irqs.move(machine, irq, spare)
        new = parse_list(irqs.read_list(machine, irq))
        self.writes += new != old
        is_behind = bool(irqs.effective(machine, irq) & cpus)
        if new == wanted and not is_behind:
            return new, None
        return new, Attempt(old if is_behind else new, refusal or IGNORED, machine.now())
