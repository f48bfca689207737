"""Pods' isolated partitions, as `plan` and `verify` tell of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuning.features.pods.partitions import why_ineligible, why_unsupported
from tuning.features.pods.placements import planned_placements
from tuning.model.kube.placement import ISOLATING, MEMBER, Placement
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.setting import Change, Check, Impact, Kind, Status, Target
from tuning.model.snapshot import Snapshot


class _Case(NamedTuple):
    name: str
    wanted: str
    found: str
    obstacle: str = ""  # why it cannot have the partition that it asks for

    @property
    def target(self) -> Target:
        return Target(Kind.POD, f"pod {self.name}", "partition")

    @property
    def why_none(self) -> str:
        is_refused = self.wanted == ISOLATING and "invalid" in self.found
        return self.obstacle or (f"the kernel says {self.found!r}" if is_refused else "")


def _cases(
    desired: Desired, snapshot: Snapshot, live: Live, placements: Sequence[Placement]
) -> Iterator[_Case]:
    ours = {each.uid: each.request for each in live.checkpoint.placements if each.is_partition}
    for placement in placements:
        request, cgroup = placement.request, live.cgroups.get(placement.uid)
        if not request.cpu_partition:
            continue
        found = (cgroup.partition if cgroup else None) or MEMBER
        obstacle = why_ineligible(placement, desired.kubelet_pins_pods)
        if not obstacle:
            ours.pop(request.uid, None)
            if cgroup and cgroup.partition is None:
                obstacle = why_unsupported(snapshot.system.cgroup_version)
        if obstacle or cgroup:
            yield _Case(request.name, ISOLATING, found, obstacle)
    for uid, request in ours.items():
        state = live.cgroups[uid].partition if uid in live.cgroups else None
        if state and state != MEMBER:
            yield _Case(request.name, MEMBER, state)


def partition_changes(
    desired: Desired, snapshot: Snapshot, live: Live, placements: Sequence[Placement]
) -> Iterator[Change]:
    for case in _cases(desired, snapshot, live, placements):
        if case.found != case.wanted and not case.obstacle:
            why = "it asks for a CPU partition" if case.wanted == ISOLATING else "no longer wanted"
            yield Change(case.target, case.found, case.wanted, Impact.LIVE, why)


def partition_warnings(desired: Desired, snapshot: Snapshot, live: Live) -> Iterator[str]:
    for case in _cases(desired, snapshot, live, planned_placements(desired, snapshot, live)):
        if case.why_none:
            yield f"The pod {case.name} has no CPU partition: {case.why_none}."


def partition_checks(
    desired: Desired, snapshot: Snapshot, live: Live, placements: Sequence[Placement], advice: str
) -> Iterator[Check]:
    for case in _cases(desired, snapshot, live, placements):
        if case.why_none:
            status, note = Status.NOT_ENFORCED, f"It has no CPU partition: {case.why_none}."
        else:
            status, note = (Status.OK, "") if case.found == case.wanted else (Status.DRIFT, advice)
        yield Check(str(case.target), status, case.wanted, case.found, note, decisive=False)
