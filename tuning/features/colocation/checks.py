"""Pods' limits as the kernel has them, against what colocation gives each."""

from collections.abc import Iterator, Mapping

from tuning.features.colocation.values import own_limits
from tuning.features.pods.changes import pod_target
from tuning.features.pods.placements import planned_placements
from tuning.model import layout
from tuning.model.intent import BY_QUOTA, RECLAIMED
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.pod_scheme import is_limit
from tuning.model.setting import Change, Check, Target, drift_check
from tuning.model.snapshot import Snapshot


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    placements, advice = planned_placements(desired, snapshot, live), snapshot.agent_advice
    classes = {each.uid: each.request.pod_class for each in placements if not each.is_dedicated}
    intent = desired.intent
    for pod in live.pods or ():
        cgroup = live.cgroups.get(pod.cgroup_uid)
        if not (intent and cgroup and pod.cgroup_uid in classes):
            continue
        wanted = own_limits(pod, intent, snapshot.system.cgroup_version, classes[pod.cgroup_uid])
        suppression = intent.colocation.suppression
        if suppression and suppression.policy == BY_QUOTA and classes[pod.cgroup_uid] == RECLAIMED:
            # Its share moves with the load; but it has one, and within its own limit.
            ceiling, quota = wanted.pop(layout.QUOTA, None), cgroup.limits.get(layout.QUOTA)
            holds = quota is not None and quota <= (ceiling or quota)
            share = f"at most {ceiling}" if ceiling else "a share"
            target = pod_target(str(pod), layout.QUOTA)
            yield drift_check(target, holds, share, str(quota or "none"), advice)
        for name, value in wanted.items():
            found = cgroup.limits.get(name)
            target, holds = pod_target(str(pod), name), is_limit(name, value, found)
            yield drift_check(target, holds, str(value), str(found or "none"), advice)
