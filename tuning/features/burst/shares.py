"""How much of its quota each pod may save up: by its class, or by a peer's annotation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tuning.features.pods import values
from tuning.features.pods.values import Member, Readings, Shortfall, Wanted
from tuning.model.intent import BURST_ANNOTATIONS
from tuning.model.ledger import Desired
from tuning.model.pod_scheme import CPU_BURST, container_in

QUOTA, PERIOD = "quota", "period"  # in microseconds
KOORDINATOR, KATALYST = BURST_ANNOTATIONS
_AT_MOST = "a stock kernel allows no more burst than the quota, so it has 100%, not {:g}%"
_NO_RAISE = "nodetune raises no quota, so the policy {} gives it {}"


class Share(NamedTuple):
    member: Member
    percent: float
    shortfall: Shortfall | None = None


def share_of(member: Member, desired: Desired) -> Share:
    """An annotation takes the place of its class's share, unless that is 0%."""
    key = f"burst.{member.request.pod_class}"
    of_class = values.percentage(desired, key)
    for name, read in ((KOORDINATOR, _koordinators), (KATALYST, _katalysts)):
        try:
            asked, cause = read(member, desired, of_class)
        except ValueError as error:
            asked, cause = of_class or 0, str(error)
        if asked is None:
            continue
        if asked and of_class == 0:
            asked, cause = 0, f"{key} is 0%"
        elif asked > 100:
            asked, cause = 100, _AT_MOST.format(asked)
        return Share(member, asked, Shortfall(member.pod, name, cause) if cause else None)
    return Share(member, of_class or 0)


def _koordinators(
    member: Member, desired: Desired, of_class: float | None
) -> tuple[float | None, str]:
    fields = values.annotation(member.pod, KOORDINATOR, desired)
    policy = values.choice(fields, "policy", ("none", "cpuBurstOnly", "cfsQuotaBurstOnly", "auto"))
    percent, raised = (
        values.number(fields, e) for e in ("cpuBurstPercent", "cfsQuotaBurstPercent")
    )
    if policy == "cfsQuotaBurstOnly":
        return 0, _NO_RAISE.format(policy, "nothing")
    if policy == "none" or not (policy or of_class):
        return 0 if policy else None, ""
    cause = _NO_RAISE.format(policy, "burst alone") if policy == "auto" and raised else ""
    return (of_class or 100) if percent is None and policy else percent, cause


def _katalysts(
    member: Member, desired: Desired, of_class: float | None
) -> tuple[float | None, str]:
    if "cpu_burst" not in member.pod.annotations.get(KATALYST, ""):
        return None, ""  # the annotation has other uses, and other judges
    fields = values.annotation(member.pod, KATALYST, desired)
    policy = values.choice(fields, "cpu_burst_policy", ("default", "static", "closed", "none"))
    percent = values.number(fields, "cpu_burst_percent")
    if policy == "static":
        return (of_class or 100) if percent is None else percent, ""
    return 0 if policy == "closed" else percent if of_class else None, ""


def wanted(shares: Iterable[Share], quotas: Iterable[Readings]) -> Wanted:
    """`quotas` has, for each share, those of its cgroups that have one."""
    found = Wanted()
    for ((pod, _, home), percent, _), cgroups in zip(shares, quotas):
        for cgroup, values_ in cgroups.items():
            name = container_in(cgroup, pod.container_ids) or cgroup.rpartition("/")[2]
            subject = f"pod {pod}" if cgroup == home else f"pod {pod} container {name}"
            # The kernel refuses a quota below the burst, so make way for a resize.
            lowered = pod.lowered_cpu_limits.get("" if cgroup == home else name, 0)
            coming = lowered * values_[PERIOD] // 1000 or values_[QUOTA]
            burst = int(min(values_[QUOTA], coming) * percent / 100)
            found.add(subject, cgroup, CPU_BURST.name, burst)
    return found
