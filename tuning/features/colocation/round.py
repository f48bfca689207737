"""Colocation's step: sample, lend idle CPUs, and hand pods' limits to the reconciler."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tuning.features.colocation.reclaimer import Reclaimer
from tuning.features.colocation.suppress import pod_limits
from tuning.features.colocation.values import VALUES
from tuning.features.contract import Round, Step
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.limits import LimitFiles
from tuning.host.cgroups.tree import cgroup_of
from tuning.model import layout
from tuning.model.intent import Intent
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.node_status import NodeFacts
from tuning.model.pod_scheme import CgroupKey


class ColocationStep(Step):
    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        desired, intent, self._reclaimer = round_.desired, round_.desired.intent, None
        if intent and desired.allocation and intent.colocation.is_on:
            scheme = desired.kubelet_scheme
            self._reclaimer = Reclaimer(round_.machine, intent, scheme, round_.topology)
        files = [each.file for each in VALUES]
        self._files = LimitFiles(round_.reconciler, layout.ORIGINAL_LIMITS, files)
        self._decided_from: object = None
        self._total: int | None = None
        self._wanted: Mapping[CgroupKey, int | None] = {}
        self._unborn: set[str] = set()

    def sample(self) -> None:
        now, reclaimer = self.round, self._reclaimer
        if not (reclaimer and now.desired.allocation):
            return
        if now.is_resync and now.pods is not None:
            reserved = (now.node or NodeFacts()).kubelet_reserved
            allocation = now.desired.allocation
            reclaimer.step(allocation, now.reservation, reserved, now.placements, now.pods)
        if reclaimer.error:
            now.faults.append(f"nothing is known to be idle: {reclaimer.error}")
        now.loan = reclaimer.loan

    def run(self) -> None:
        now, reclaimer, cgroups = self.round, self._reclaimer, self.round.reconciler.cgroups
        # An undo knows no pods, so a transaction leaves limits to the agent, where one stays.
        waits = now.changes is not None or now.pods is None
        if now.desired.allocation and (waits or (reclaimer and reclaimer.awaits_sample)):
            return
        total = reclaimer.quota if reclaimer else None
        has_news = self._decided_from != (now.placements, now.pods)
        if now.is_unchanged and not has_news and total == self._total:
            return
        if has_news:
            self._decided_from = now.placements, now.pods
            # systemd learns only of a pod's own limits. A share of a quota changes too often.
            self._files.lasting = self._limits(None)
        if has_news or total != self._total:
            self._total = total
            self._wanted = self._files.lasting if total is None else self._limits(total)
        # Until a sandbox is in it, kubelet may still be setting the cgroup up.
        limited = {key.cgroup for key in self._wanted}
        self._unborn = {each for each in limited if not cgroups.has_children(each)}
        writes = Writes(cgroups)
        now.reconciler.hold(self._files, self._wanted, writes, spared=self._unborn)
        now.count(writes, "a pod's limits cannot be set")

    def _limits(self, total: int | None) -> dict[CgroupKey, int]:
        now, reconciler = self.round, self.round.reconciler
        requests = {e.uid: e.request for e in now.placements if not e.is_dedicated}
        pairs = [(p, requests[p.cgroup_uid]) for p in now.pods or () if p.cgroup_uid in requests]
        intent, version = now.desired.intent or Intent(), reconciler.cgroups.version
        return {
            CgroupKey(cgroup_of(reconciler.scheme.pod(uid, requests[uid].qos)), "", name): value
            for uid, limits in pod_limits(pairs, intent, total, version).items()
            for name, value in limits.items()
        }

    def report(self, status: AgentStatus) -> AgentStatus:
        if self._reclaimer is None:
            return status
        withheld = "the agent is paused" if status.paused else ""
        return replace(status, reclaiming=self._reclaimer.status(withheld))

    def folders_to_watch(self) -> list[str]:
        """So that limits are set between a pod's sandbox and its first container."""
        reconciler = self.round.reconciler
        cgroups = [*map(cgroup_of, reconciler.scheme.parents.values()), *self._unborn]
        return [reconciler.cgroups.path(each) for each in cgroups if self._unborn]


step = ColocationStep
