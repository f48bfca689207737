"""The round over pods' cgroups. The agent runs it all the time, and each transaction once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tuning.features import EVERY_FEATURE, in_use
from tuning.features.contract import STEP, Round, Step
from tuning.host import store
from tuning.host.cgroups.reconciler import Reconciler
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model.allocation import Reservation
from tuning.model.errors import HostError
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.kube.node_status import NodeFacts
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired, Ledger
from tuning.model.setting import Change
from tuning.model.snapshot import Kubelet


class RoundRunner:
    """It lasts as long as one applied plan. `features` take part even where that needs none."""

    def __init__(
        self,
        machine: Machine,
        ledger: Ledger,
        reservation: Reservation,
        features: Iterable[str] = (),
    ) -> None:
        desired, self._also = ledger.current, set(features)
        reconciler = Reconciler(machine, desired.kubelet_scheme)
        self.round = Round(
            machine, ledger, read_topology(machine), reconciler, reservation, desired
        )
        self._steps: dict[str, list[Step]] = {}
        self._asked_by_pods: list[str] = []
        self._is_settled = False
        self._choose_steps()

    @property
    def steps(self) -> list[Step]:
        return [step for steps in self._steps.values() for step in steps]

    def _choose_steps(self) -> None:
        """A pod's annotation may bring a feature in, and it leaves once it has nothing to undo."""
        now, known = self.round, self._steps
        needed = in_use(now.desired.intent, exists=now.machine.exists)
        used = self._also.union(needed, self._asked_by_pods)
        self._steps = {
            name: known[name] if name in known else [step(now) for step in STEP.of([name])]
            for name in EVERY_FEATURE
            if name in used
        }

    def run(
        self,
        pods: Sequence[Pod] | None,
        node: NodeFacts | None = None,
        is_resync: bool = False,
        changes: Sequence[Change] | None = None,
        is_unchanged: bool = False,
    ) -> Round:
        """`is_unchanged`: no cgroup has been written, made or removed since the last round."""
        now = self.round
        now.is_unchanged = (
            is_unchanged and self._is_settled and (pods, node) == (now.pods, now.node)
        )
        self._is_settled = False
        if pods is not now.pods:
            self._asked_by_pods = in_use(None, pods=pods)
        now.pods, now.node, now.is_resync, now.changes = pods, node, is_resync, changes
        now.faults, now.failures, now.writes = [], [], 0
        self._choose_steps()
        for step in self.steps:
            step.sample()
        # Only a transaction untunes. An agent that has lost its ledger leaves pods as they are.
        for step in self.steps if now.desired.allocation or changes is not None else ():
            step.run()
        self._is_settled = not (now.writes or now.faults)
        return now


def run_once(
    machine: Machine,
    changes: Sequence[Change],
    desired: Desired,
    reservation: Reservation,
    kubelet: Kubelet,
    pods: Sequence[Pod] | None,
    features: Iterable[str],
) -> None:
    """The pods' part of a transaction, or of its undo."""
    desired = replace(desired, kubelet_scheme=pod_scheme(kubelet), kubelet_root=kubelet.root_dir)
    ledger = replace(store.load_ledger(machine), current=desired)
    done = RoundRunner(machine, ledger, reservation, features).run(pods, changes=changes)
    if done.failures:
        raise HostError("\n".join(done.failures))
