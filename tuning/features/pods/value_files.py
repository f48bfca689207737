"""Reading and holding the values that pods get by their class and their annotations."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

from tuning.features.contract import Probe, Round, Step
from tuning.features.pods.values import Member, Readings, Shortfall, Wanted, members
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.limits import LimitFiles
from tuning.host.cgroups.reconciler import load_originals
from tuning.host.cgroups.tree import Cgroups
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.pod import Pod
from tuning.model.pod_scheme import CgroupFile


def read_values(
    probe: Probe, record: str, files: Sequence[CgroupFile], cgroups: Iterable[str], more: Readings
) -> None:
    """Into the probe: the files of these cgroups, and of those on record; and `more`."""
    tree, live = Cgroups(probe.machine), probe.live
    values = {cgroup: dict(each) for cgroup, each in live.cgroup_values.items()}
    originals = {cgroup: dict(each) for cgroup, each in live.original_values.items()}
    for key, value in load_originals(probe.machine, record).items():
        originals.setdefault(key.cgroup, {})[key.name] = value
    for cgroup in dict.fromkeys((*cgroups, *more, *originals)):
        if tree.exists(cgroup, files[0].controller):
            found = {each.name: n for each in files if (n := tree.limit(cgroup, each)) is not None}
            values.setdefault(cgroup, {}).update(found, **more.get(cgroup, {}))
    probe.live = replace(live, cgroup_values=values, original_values=originals)


class ValueStep(Step, abc.ABC):
    record: ClassVar[str]
    files: ClassVar[Sequence[CgroupFile]]
    event_reason: ClassVar[str]

    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self._files = LimitFiles(round_.reconciler, self.record, self.files)
        self._pods: Sequence[Pod] | None = None
        self._shortfalls: list[Shortfall] = []

    @abc.abstractmethod
    def notice(self, members: list[Member]) -> list[Shortfall]:
        """The pods have changed."""

    @abc.abstractmethod
    def wanted(self) -> Wanted | None:
        """None if the round is unchanged, and so is what it wants."""

    def wanted_without_pods(self) -> Wanted | None:
        """As in an undo, or while the API is away. None leaves all as it is."""
        return None

    def run(self) -> None:
        now = self.round
        if now.pods is not self._pods:
            self._pods, self._shortfalls = now.pods, self.notice(members(now.pods, now.desired))
        is_blind = now.pods is None and now.desired.allocation
        if (wanted := self.wanted_without_pods() if is_blind else self.wanted()) is None:
            return
        writes, self._files.lasting = Writes(now.reconciler.cgroups), wanted.values
        now.reconciler.hold(self._files, self._files.lasting, writes)
        now.count(writes, f"a pod's {self.files[0].controller} value cannot be set")

    def report(self, status: AgentStatus) -> AgentStatus:
        events = (each.event(self.event_reason) for each in self._shortfalls)
        return replace(status, pod_events=(*status.pod_events, *events))
