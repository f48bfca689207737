"""Following the Node's reservation, and remembering its last good value."""

from __future__ import annotations

from tuning.features.cpu.reservation import follow, in_force
from tuning.host import store
from tuning.host.machine import Machine, describe
from tuning.model.kube.usage import NodeFacts
from tuning.model.ledger import Desired
from tuning.model.topology import Topology


class Reserving:
    """`desired` is the applied plan with `reservation` in force."""

    def __init__(self, machine: Machine, applied: Desired, topology: Topology) -> None:
        self._machine, self._applied, self._topology = machine, applied, topology
        self._last_good = self._saved = store.load_reservation(machine, applied)
        self._followed: NodeFacts | None = None
        self.desired, self.reservation = in_force(applied, self._last_good, topology)
        self.problem = ""

    def follow(self, node: NodeFacts | None) -> list[str]:
        """`node` is None until the API has answered. Returns the faults."""
        if node and node != self._followed:
            self._followed = node
            self._last_good, self.problem = follow(
                node.reservation, self._last_good, self._applied, self._topology
            )
            self.desired, self.reservation = in_force(
                self._applied, self._last_good, self._topology
            )
        if self._last_good != self._saved:
            try:
                store.save_reservation(self._machine, self._last_good)
            except OSError as error:
                return [f"the reservation cannot be saved: {describe(error)}"]
            self._saved = self._last_good
        return []
