"""Holding pods' protection and throttle, and lifting a throttle that a pod is stuck at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tuning.features.contract import Round
from tuning.features.memory import shares
from tuning.features.memory.facts import read_unthrottled, unreclaimable
from tuning.features.memory.shares import HIGH, LOW, MAX, Share
from tuning.features.pods.value_files import ValueStep
from tuning.features.pods.values import Member, Shortfall, Wanted
from tuning.model import layout
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.pod_scheme import cgroup_of

# With no swap, a pod that needs more than its mark would crawl for ever, and never reach the OOM
# killer. These are shares of the mark: it is stuck above the one, and free again below the other.
_STUCK, _FREE_AGAIN = 0.9, 0.8
_LONGEST_STALL = 30.0  # seconds, in which an eviction may still come first


class MemoryStep(ValueStep):
    record, files, event_reason = layout.ORIGINAL_MEMORY, (LOW, HIGH), "MemoryQosRefused"

    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self._members: list[Member] = []
        self._shares: list[Share] = []
        self._limit, self._lifted = 0, read_unthrottled(round_.machine)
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
        marks = {each.member.cgroup: each.high for each in self._shares if each.high}
        is_same = self._lift(self._stuck(marks)) and self.round.is_unchanged
        return None if is_same else shares.wanted(self._shares, self._lifted)

    def wanted_without_pods(self) -> Wanted | None:
        """What is held stays, but for a throttle that a pod is stuck at."""
        held = self.round.reconciler.read(self._files, ())
        stuck = self._stuck(
            {key.cgroup: mark for key, mark in held.items() if key.name == HIGH.name}
        )
        if not stuck:
            return None
        self._lift(self._lifted | stuck)
        return Wanted(
            {k: n for k, n in held.items() if not (k.name == HIGH.name and k.cgroup in stuck)}
        )

    def _lift(self, cgroups: set[str]) -> bool:
        """True if they are the same as before."""
        is_same, self._lifted = cgroups == self._lifted, cgroups
        if not is_same:
            self.round.machine.write_lines(layout.UNTHROTTLED, sorted(cgroups))
        return is_same

    def _stuck(self, marks: Mapping[str, int]) -> set[str]:
        machine, earlier, stuck = self.round.machine, self._stuck_since, set()
        self._stuck_since = {}
        for cgroup, mark in marks.items():
            least = mark * (_FREE_AGAIN if cgroup in self._lifted else _STUCK)
            if unreclaimable(machine, cgroup, least) >= least:
                since = self._stuck_since[cgroup] = earlier.get(cgroup, machine.now())
                if cgroup in self._lifted or machine.now() - since >= _LONGEST_STALL:
                    stuck.add(cgroup)
        return stuck

    def report(self, status: AgentStatus) -> AgentStatus:
        lifted = (shares.lifted(e) for e in self._shares if e.member.cgroup in self._lifted)
        events = (*status.pod_events, *(each.event("ThrottleLifted") for each in lifted))
        return super().report(replace(status, pod_events=events))


step = MemoryStep
