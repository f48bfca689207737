"""Pods' and containers' burst as the kernel has it, against their shares."""

from collections.abc import Iterator, Mapping

from tuning.features.burst import shares
from tuning.features.pods.values import members, value_checks
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.pod_scheme import CPU_BURST
from tuning.model.setting import MISSING, Change, Check, Status, Target
from tuning.model.snapshot import Snapshot


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    own = [shares.share_of(each, desired) for each in members(live.pods, desired)]
    yield from (each.shortfall.check for each in own if each.shortfall)
    limited = {cgroup: each for cgroup, each in live.cgroup_values.items() if shares.QUOTA in each}
    bursting = [each for each in own if each.percent]
    quotas = (
        {cgroup: each for cgroup, each in limited.items() if f"{cgroup}/".startswith(f"{home}/")}
        for (_, _, home), _, _ in bursting
    )
    wanted = shares.wanted(bursting, quotas)
    if wanted.values and not any(CPU_BURST.name in each for each in limited.values()):
        advice = "It needs Linux 5.14. Take it out of this host's profile, and off its pods."
        yield Check("CPU burst", Status.NOT_ENFORCED, "on", MISSING, advice, decisive=False)
    else:
        yield from value_checks(wanted, [CPU_BURST.name], live, snapshot.agent_advice)
