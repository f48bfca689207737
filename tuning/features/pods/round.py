"""The pods' step: each pod's class, and where it is ours to write, its cpuset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tuning.features.contract import Round, Step
from tuning.features.pods.classify import classify
from tuning.features.pods.partitions import why_ineligible
from tuning.features.pods.place import current_requests, place
from tuning.features.pods.placer import PodPlacer
from tuning.features.pods.quotas import restore_quotas
from tuning.host import store
from tuning.host.cgroups.cpusets import Writes, pinned_by_kubelet
from tuning.model import layout
from tuning.model.allocation import Allocation
from tuning.model.intent import DEDICATED, SHARED, Intent
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.placement import Checkpoint, Placement
from tuning.model.kube.pod import Pod
from tuning.model.pod_scheme import is_pod_group
from tuning.model.setting import Change

_KUBELET_TOOK_OVER = (
    "kubelet has turned to a static policy since the last apply, so the agent leaves pods alone; "
    "run `nodetune plan`"
)
_UNPINNING = (("cpuManagerPolicy", "none"), ("memoryManagerPolicy", "None"))


class PodsStep(Step):
    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self._placer: PodPlacer | None = None
        self._placer_inputs: object = None
        self._placed_from: object = None
        self._classified: Sequence[Pod] | None = None

    def run(self) -> None:
        now, desired = self.round, self.round.desired
        if now.changes is not None and not desired.pod_scheme:
            self._release(now.changes)
        if desired.intent and desired.allocation:
            place_or_classify = self._place if desired.pod_scheme else self._classify
            place_or_classify(desired.intent, desired.allocation)

    def _place(self, intent: Intent, allocation: Allocation) -> None:
        now, machine = self.round, self.round.machine
        pinned = pinned_by_kubelet(machine, now.desired.kubelet_root)
        if layout.CPUS in pinned or (pinned and intent.isolated):
            now.placements = ()
            now.faults.append(_KUBELET_TOOK_OVER)
            return
        # A transaction rewrites the checkpoint; somebody may also have damaged it.
        if not self._placer or self._placer_inputs != (allocation, machine.stamp(store.CHECKPOINT)):
            self._placer = PodPlacer(now.reconciler, intent, allocation, now.topology)
            self._placed_from = None
        placer = self._placer
        placer.lend(now.loan)
        if not (now.is_unchanged and placer.is_at_rest and self._placed_from == (now.loan, pinned)):
            now.count(placer.round(now.pods, pinned), "a pod cannot be moved")
        self._placed_from = now.loan, pinned
        self._placer_inputs = allocation, machine.stamp(store.CHECKPOINT)
        now.placements = placer.placements
        unsaved = [placer.unsaved] if placer.unsaved else []
        now.faults += placer.partition_faults + unsaved
        now.failures += unsaved

    def _classify(self, intent: Intent, allocation: Allocation) -> None:
        """No cpuset is ours to write, but reclaiming needs classes, and a refused pod a reason."""
        now, pods = self.round, self.round.pods
        if pods is self._classified:
            return
        self._classified = pods
        if now.desired.kubelet_pins_pods:
            shared = allocation.cpus[SHARED]
            now.placements = [
                Placement(classify(pod, intent), DEDICATED if pod.whole_cpus else SHARED, shared)
                for pod in pods or ()
            ]
        else:
            requests = current_requests(intent, pods, Checkpoint(), ())
            now.placements = place(intent, allocation, now.topology, requests, {})

    def _release(self, changes: Sequence[Change]) -> None:
        """Give every pod the whole machine again, and its quota."""
        now, machine, reconciler = self.round, self.round.machine, self.round.reconciler
        # Leaving a static policy, kubelet leaves its containers where it pinned them.
        if machine.exists(store.CHECKPOINT) or any(
            is_pod_group(each.target.name) or (each.target.attribute, each.after) in _UNPINNING
            for each in changes
        ):
            writes = Writes(reconciler.cgroups)
            reconciler.release_cpusets(pinned_by_kubelet(machine, now.desired.kubelet_root), writes)
            restore_quotas(reconciler, writes)
            machine.delete(layout.NRI_CONNECTION)
            store.save_checkpoint(machine, None)
            now.count(writes, "a pod cannot be released", is_release=True)

    def report(self, status: AgentStatus) -> AgentStatus:
        placements, is_kubelets = self.round.placements, self.round.desired.kubelet_pins_pods
        ineligible = {
            each.uid: why
            for each in placements
            if each.request.cpu_partition and (why := why_ineligible(each, is_kubelets))
        }
        return replace(
            status,
            placements=() if is_kubelets else placements,
            in_place=self._placer.in_place if self._placer else frozenset(),
            no_partition={**ineligible, **(self._placer.no_partition if self._placer else {})},
        )

    def folders_to_watch(self) -> list[str]:
        return self._placer.folders_to_watch() if self._placer else []


step = PodsStep
