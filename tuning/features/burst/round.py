"""Holding each container's burst to a share of the quota that it has now."""

from __future__ import annotations

from tuning.features.burst import shares
from tuning.features.burst.facts import quotas
from tuning.features.contract import Round
from tuning.features.pods.value_files import ValueStep
from tuning.features.pods.values import Member, Shortfall, Wanted
from tuning.model import layout
from tuning.model.intent import RECLAIMED
from tuning.model.pod_scheme import CPU_BURST, cgroup_of


class BurstStep(ValueStep):
    record, files, event_reason = layout.ORIGINAL_BURST, (CPU_BURST,), "CpuBurstRefused"

    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self._shares: list[shares.Share] = []

    def notice(self, members: list[Member]) -> list[Shortfall]:
        own = [shares.share_of(each, self.round.desired) for each in members]
        self._shares = [each for each in own if each.percent and _may_have_a_quota(each.member)]
        return [each.shortfall for each in own if each.shortfall]

    def wanted(self) -> Wanted | None:
        if self.round.is_unchanged and not self.round.writes:  # or a quota may have moved
            return None
        reconciler, cgroups = self.round.reconciler, self.round.reconciler.cgroups
        if cgroups.limit(cgroup_of(reconciler.scheme.root), CPU_BURST) is None:
            return Wanted()  # an older kernel, as `verify` says
        return shares.wanted(self._shares, (quotas(cgroups, e.member.cgroup) for e in self._shares))


def _may_have_a_quota(member: Member) -> bool:
    pod = member.pod
    return bool(pod.cpu_limits or pod.limits) or member.request.pod_class == RECLAIMED


step = BurstStep
