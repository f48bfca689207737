"""The step that follows pods' placements. Until a pod asks, it reads nothing and loads no more."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tuning.features.contract import Step
from tuning.features.pod_irqs.asking import quiet_cpus
from tuning.host.machine import describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY, IdSet

if TYPE_CHECKING:
    from tuning.features.pod_irqs.mover import Mover


class PodIrqsStep(Step):
    _placements: object = None
    _wanted = EMPTY
    _held: IdSet | None = None
    _mover: Mover | None = None
    _faults: Sequence[str] = ()

    def run(self) -> None:
        now = self.round
        if now.placements is not self._placements:
            self._placements = now.placements
            self._wanted = quiet_cpus(now.placements, now.desired)
            if not self._mover and (self._wanted or now.machine.exists(layout.POD_IRQS)):
                from tuning.features.pod_irqs.mover import Mover

                self._mover, self._held = Mover(now.machine), None
        if self._mover:
            self._hold(self._mover)

    def _hold(self, mover: Mover) -> None:
        now = self.round
        # With neither the API nor a checkpoint, the pods may well be there still.
        is_blind = now.desired.pod_scheme and now.pods is None and not now.placements
        cpus = mover.recorded.cpus if is_blind else self._wanted
        if now.is_resync or cpus != self._held:
            try:
                self._faults = mover.hold(cpus)
            except (HostError, OSError) as error:
                self._faults = [f"IRQs cannot be moved for pods: {describe(error)}"]
            self._held = cpus
            now.writes += mover.writes
        now.faults += self._faults
        if not now.desired.allocation:  # no agent will try again
            now.failures += self._faults
        if not (cpus or self._faults):
            self._mover = None


step = PodIrqsStep
