"""Following the Node's reservation, and remembering its last good value."""

from __future__ import annotations

from dataclasses import replace

from tuning.features.contract import Round, Step
from tuning.features.cpu.reservation import follow, in_force
from tuning.host import store
from tuning.host.machine import describe
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.node_status import NodeFacts


class ReservationStep(Step):
    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self._last_good = self._saved = round_.reservation
        self._followed: NodeFacts | None = None
        self._problem = ""
        self._put_in_force()

    def _put_in_force(self) -> None:
        now = self.round
        now.desired, now.reservation = in_force(now.ledger.current, self._last_good, now.topology)

    def sample(self) -> None:
        now = self.round
        if now.node and now.node != self._followed:
            self._followed, text, held = now.node, now.node.reservation, now.ledger.current
            self._last_good, self._problem = follow(text, self._last_good, held, now.topology)
            self._put_in_force()
        if self._last_good != self._saved:
            try:
                store.save_reservation(now.machine, self._last_good)
                self._saved = self._last_good
            except OSError as error:
                now.faults.append(f"the reservation cannot be saved: {describe(error)}")

    def report(self, status: AgentStatus) -> AgentStatus:
        reservation = self.round.reservation
        return replace(status, reservation=reservation, reservation_problem=self._problem)


step = ReservationStep
