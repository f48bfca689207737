"""Pods' protection and throttle as the kernel has them, against their shares."""

from collections.abc import Iterator, Mapping

from tuning.features.memory import shares
from tuning.features.memory.settings import KUBELET_WRITES
from tuning.features.memory.shares import HIGH, IS_LIFTED, LOW, MAX, RECURSIVE
from tuning.features.pods.values import members, value_checks
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.pod_scheme import cgroup_of
from tuning.model.setting import Change, Check, Status, Target
from tuning.model.snapshot import Snapshot


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    found, is_asked = live.cgroup_values, shares.is_asked(desired)
    limit = found.get(cgroup_of(desired.kubelet_scheme.root), {}).get(MAX.name)
    own = [
        shares.share_of(each, desired, limit or snapshot.topology.memory_bytes or 0)
        for each in members(live.pods if is_asked else (), desired)
    ]
    lifted = {cgroup for cgroup, values in found.items() if IS_LIFTED in values}
    yield from (shares.lifted(e).check for e in own if e.high and e.member.cgroup in lifted)
    wanted = shares.wanted(own, lifted)
    wanted.values = {key: value for key, value in wanted.values.items() if key.cgroup in found}
    yield from value_checks(wanted, (LOW.name, HIGH.name), live, snapshot.agent_advice)
    yield from (each.shortfall.check for each in own if each.shortfall)
    if any(each.low for each in own) and RECURSIVE not in live.values:
        advice = f"Protection stops short of containers. Mount cgroup2 with {RECURSIVE}."
        yield Check(RECURSIVE, Status.NOT_ENFORCED, "on", "off", advice, decisive=False)
    for key, value in desired.intent.options.items() if desired.intent else ():
        what = key.rpartition(".")[2]
        if key.startswith("memory.") and f"memory.{what}" in desired.left_to_kubelet:
            advice = f"Kubelet's MemoryQoS writes {KUBELET_WRITES[what]}. Turn one of the two off."
            yield Check(key, Status.NOT_ENFORCED, f"{float(value):g}%", None, advice, False)
