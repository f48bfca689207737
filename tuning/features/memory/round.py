"""Holding pods' protection and throttle, and letting go of a pod that is stuck at its mark."""

from __future__ import annotations

import logging

from tuning.features.contract import Round
from tuning.features.memory import shares
from tuning.features.memory.facts import unreclaimable
from tuning.features.memory.shares import FREE_AGAIN, HIGH, LOW, MAX, STUCK, Share
from tuning.features.pods.value_files import ValueStep
from tuning.features.pods.values import Member, Shortfall, Wanted
from tuning.model import layout
from tuning.model.pod_scheme import cgroup_of

LONGEST_STALL = 30.0  # seconds, in which an eviction may still come first


class MemoryStep(ValueStep):
    record, files, event_reason = layout.ORIGINAL_MEMORY, (LOW, HIGH), "MemoryQosRefused"

    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self._members: list[Member] = []
        self._shares: list[Share] = []
        self._limit, self._let_go = 0, set[str]()
        self._stuck_since: dict[str, float] = {}

    def notice(self, members: list[Member]) -> list[Shortfall]:
        desired = self.round.desired
        self._members, self._limit = members * shares.is_asked(desired), self._all_pods_limit()
        self._shares = [shares.share_of(each, desired, self._limit) for each in self._members]
        return [each.shortfall for each in self._shares if each.shortfall]

    def _all_pods_limit(self) -> int:
        now = self.round
        limit = now.reconciler.cgroups.limit(cgroup_of(now.reconciler.scheme.root), MAX)
        return limit or now.topology.memory_bytes or 0

    def wanted(self) -> Wanted | None:
        if self._limit != self._all_pods_limit():  # kubelet has restarted, with a new reservation
            self.notice(self._members)
        earlier, self._stuck_since = self._stuck_since, {}
        throttled = (each for each in self._shares if each.high)
        let_go = {each.member.cgroup for each in throttled if self._is_let_go(each, earlier)}
        is_same, self._let_go = self.round.is_unchanged and let_go == self._let_go, let_go
        return None if is_same else shares.wanted(self._shares, let_go)

    def _is_let_go(self, share: Share, stuck_since: dict[str, float]) -> bool:
        machine, cgroups = self.round.machine, self.round.reconciler.cgroups
        cgroup, least = share.member.cgroup, FREE_AGAIN * share.high
        if int(machine.line(f"{cgroups.path(cgroup)}/memory.current") or 0) < least:
            return False  # the cheaper of the two readings
        needed = unreclaimable(machine, cgroup)
        if cgroups.limit(cgroup, HIGH) is None:
            return needed >= least
        if needed < STUCK * share.high:
            return False
        since = self._stuck_since[cgroup] = stuck_since.get(cgroup, machine.now())
        if machine.now() - since < LONGEST_STALL:
            return False
        logging.getLogger("nodetune").info("%s is stuck at its throttle: lifted", share.member.pod)
        return True


step = MemoryStep
