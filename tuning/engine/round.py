"""The pods' part of a round, in order: the reservation, reclaiming, placement, limits and I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tuning.features.blkio.store import has_io_work
from tuning.features.cpu.round import Reserving
from tuning.features.pods.classify import classify
from tuning.features.pods.partitions import why_ineligible
from tuning.features.pods.place import current_requests, place
from tuning.features.pods.placer import PodPlacer
from tuning.host import store
from tuning.host.cgroups.limits import PodLimits
from tuning.host.cgroups.tree import cgroup_of
from tuning.host.kubelet.pins import pinned_by_kubelet
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.allocation import Allocation
from tuning.model.idset import EMPTY
from tuning.model.intent import SHARED, Intent
from tuning.model.kube.placement import Checkpoint, Placement
from tuning.model.kube.pod import Pod
from tuning.model.kube.usage import NodeFacts
from tuning.model.ledger import Desired
from tuning.model.sections.qos import DEDICATED
from tuning.model.topology import Topology

if TYPE_CHECKING:
    from tuning.features.blkio.round import IoKeeper
    from tuning.features.colocation.reclaimer import Reclaimer

_KUBELET_TOOK_OVER = (
    "kubelet has turned to a static policy since the last apply, so the agent leaves pods alone; "
    "run `nodetune plan`"
)


class PodRound:
    """It lasts as long as one applied plan."""

    def __init__(self, machine: Machine, applied: Desired, topology: Topology) -> None:
        self._machine, self._topology = machine, topology
        self.reserving = Reserving(machine, applied, topology)
        self._limits = PodLimits(machine)
        self._keeper: PodPlacer | None = None
        self._keeper_inputs: object = None
        self._classified: Sequence[Pod] | None = None
        self._unpartitioned: Sequence[Placement] = ()
        self._asked_by: Sequence[Placement] = ()
        self._ineligible: dict[str, str] = {}
        self.reclaimer: Reclaimer | None = None
        if applied.intent and applied.allocation and applied.intent.colocation.is_on:
            from tuning.features.colocation import reclaimer

            self.reclaimer = reclaimer.Reclaimer(
                machine, applied.intent, applied.kubelet_scheme, topology
            )
        self.io: IoKeeper | None = None
        self.placements: Sequence[Placement] = ()
        self.writes = 0

    def folders_to_watch(self) -> list[str]:
        parents = map(cgroup_of, self.reserving.desired.kubelet_scheme.parents.values())
        of_limits = self._limits.folders_to_watch(parents)
        of_io = self.io.folders_to_watch() if self.io else ()
        return [*(self._keeper.folders_to_watch() if self._keeper else ()), *of_limits, *of_io]

    def no_partition(self) -> dict[str, str]:
        """Why each pod that asks for a CPU partition has none, by UID."""
        desired = self.reserving.desired
        known = self._known(desired)
        if known is not self._asked_by:
            self._asked_by = known
            self._ineligible = {
                each.request.uid: why
                for each in known
                if each.request.cpu_partition
                and (why := why_ineligible(each, desired.kubelet_pins_pods))
            }
        return {**self._ineligible, **(self._keeper.no_partition if self._keeper else {})}

    def run(self, pods: Sequence[Pod] | None, node: NodeFacts | None, is_resync: bool) -> list[str]:
        """Returns the faults."""
        faults, self.writes = self.reserving.follow(node), 0
        desired = self.reserving.desired
        intent, allocation = desired.intent, desired.allocation
        if not (intent and allocation):
            return faults
        reclaimer, known = self.reclaimer, self._known(desired)
        if reclaimer and is_resync and pods is not None:
            reservation, node = self.reserving.reservation, node or NodeFacts()
            reclaimer.step(allocation, reservation, node.kubelet_reserved, known, pods)
        if reclaimer and reclaimer.error:
            faults.append(f"nothing is known to be idle: {reclaimer.error}")
        if desired.pod_scheme:
            faults += self._place(desired, intent, allocation, pods)
        elif pods is not self._classified:
            self._classify(desired, intent, allocation, pods)
        if pods is not None and not (reclaimer and reclaimer.awaits_sample):
            limits = reclaimer.limits(self._known(desired), pods) if reclaimer else ({}, {})
            writes = self._limits.hold(*limits)
            self.writes += writes.count
            faults += [f"a pod's limits cannot be set: {each}" for each in writes.failures]
        return faults + self._keep_io(desired, intent, pods, is_resync)

    def _keep_io(
        self, desired: Desired, intent: Intent, pods: Sequence[Pod] | None, is_resync: bool
    ) -> list[str]:
        machine = self._machine
        if not has_io_work(machine, intent, pods):
            self.io = None
            return []
        if self.io is None:
            from tuning.features.blkio import round as io_keeper

            self.io = io_keeper.IoKeeper(machine, intent, desired, store.load_ledger(machine))
        writes = self.io.round(pods, is_resync)
        self.writes += writes.count
        return [f"a pod's block I/O cannot be set: {each}" for each in writes.failures]

    def _known(self, desired: Desired) -> Sequence[Placement]:
        return self.placements if desired.pod_scheme else self._unpartitioned

    def _place(
        self, desired: Desired, intent: Intent, allocation: Allocation, pods: Sequence[Pod] | None
    ) -> list[str]:
        machine = self._machine
        pinned = pinned_by_kubelet(machine, desired.kubelet_root)
        if layout.CPUS in pinned or (pinned and intent.isolated):
            self.placements = ()
            return [_KUBELET_TOOK_OVER]
        # A transaction rewrites the checkpoint; somebody may also have damaged it.
        if not self._keeper or self._keeper_inputs != (allocation, machine.stamp(store.CHECKPOINT)):
            self._keeper = PodPlacer(
                machine, intent, allocation, desired.kubelet_scheme, self._topology
            )
        self._keeper.lend(self.reclaimer.loan if self.reclaimer else EMPTY)
        writes = self._keeper.round(pods, pinned)
        self._keeper_inputs = allocation, machine.stamp(store.CHECKPOINT)
        self.placements, self.writes = self._keeper.placements, self.writes + writes.count
        failures = [f"a pod cannot be moved: {each}" for each in writes.failures]
        return [*failures, *self._keeper.partition_faults, *filter(None, [self._keeper.unsaved])]

    def _classify(
        self, desired: Desired, intent: Intent, allocation: Allocation, pods: Sequence[Pod] | None
    ) -> None:
        """No cpuset is ours to write, but reclaiming needs classes, and a refused pod a reason."""
        self._classified = pods
        if desired.kubelet_pins_pods:
            self._unpartitioned = [
                Placement(request, DEDICATED if pod.whole_cpus else SHARED, allocation.cpus[SHARED])
                for pod in pods or ()
                for request in [classify(pod, intent)]
            ]
        else:
            requests = current_requests(intent, pods, Checkpoint(), ())
            self.placements = self._unpartitioned = place(
                intent, allocation, self._topology, requests, {}
            )
