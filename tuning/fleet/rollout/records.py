"""Where runs, and the hosts that they left unchecked, are kept: here, on the controller."""

from collections.abc import Mapping

from tuning.fleet.job import Goal, Transition
from tuning.fleet.rollout import runs, unchecked
from tuning.fleet.rollout.runs import Run
from tuning.fleet.rollout.unchecked import Mark


class Records:
    """Writes raise OSError or HostError."""

    def new_run(self, goal: Goal) -> Run:
        return Run(goal)

    def resumed_or_new(self, goal: Goal, plans: Mapping[tuple[str, str], Transition]) -> Run:
        return runs.resumed_or_new(goal, plans)

    def run_to_undo(self, wanted: str) -> Run:
        return runs.run_to_undo(wanted)

    def marks(self, addresses: Mapping[str, str]) -> dict[str, Mark]:
        return unchecked.find(addresses)

    def mark(self, mark: Mark) -> None:
        unchecked.put(mark)

    def unmark(self, host: str, address: str) -> None:
        unchecked.clear(host, address)
