"""What each pod gets: its class's shares, and within those, what Koordinator's annotation asks."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tuning.features.pods import values
from tuning.features.pods.values import Member, Shortfall, Wanted
from tuning.model.intent import BATCH_NAMES
from tuning.model.ledger import Desired
from tuning.model.pod_scheme import CgroupFile

LOW = CgroupFile("MemoryLow", "memory", "memory.low")
HIGH = CgroupFile("MemoryHigh", "memory", "memory.high")
MAX = CgroupFile("MemoryMax", "memory", "memory.max")
PROTECT, THROTTLE = "protect", "throttle"
IS_LIFTED = "throttle is lifted"
RECURSIVE = (
    "memory_recursiveprot"  # the mount option by which a pod's protection reaches containers
)
ANNOTATION = "koordinator.sh/memoryQOS"
_LIMITS = ("memory", *(memory for _, memory in BATCH_NAMES.values()))


class Share(NamedTuple):
    """In bytes; 0 is none."""

    member: Member
    low: int
    high: int
    shortfall: Shortfall | None = None


def share_of(member: Member, desired: Desired, all_pods_limit: int) -> Share:
    """A pod with no limit has that of all pods together."""
    pod, request, name = member.pod, member.request.memory_bytes, member.request.pod_class
    limit = min(filter(None, map(pod.limits.get, _LIMITS)), default=all_pods_limit)
    protect, throttle = (
        values.percentage(desired, f"memory.{name}.{key}") for key in (PROTECT, THROTTLE)
    )
    low, high, causes = request * (protect or 0) / 100, limit * (throttle or 0) / 100, []
    try:
        asked_protect, asked_throttle = _asked(member, desired)
    except ValueError as error:
        asked_protect, asked_throttle, causes = None, None, [str(error)]
    if asked_protect is not None:
        low = min(low, request * asked_protect / 100)
        if asked_protect > (protect or 0):
            causes.append(f"memory.{name}.protect allows {protect or 0:g}%, not {asked_protect:g}%")
    if asked_throttle:  # Koordinator's mark lies between the request and the limit
        mark = request + max(0, limit - request) * asked_throttle / 100
        if high and mark > high:
            causes.append(f"memory.{name}.throttle holds it to {throttle:g}% of its limit")
        high = min(mark, high or mark)
    return Share(
        member,
        0 if f"memory.{PROTECT}" in desired.left_to_kubelet else int(low),
        0 if f"memory.{THROTTLE}" in desired.left_to_kubelet else int(high),
        Shortfall(pod, ANNOTATION, "; ".join(causes)) if causes else None,
    )


def _asked(member: Member, desired: Desired) -> tuple[float | None, float | None]:
    """Its other keys are for a vendor's kernel, and Koordinator passes over them elsewhere too."""
    fields = values.annotation(member.pod, ANNOTATION, desired)
    if values.choice(fields, "policy", ("default", "auto", "none")) == "none":
        return 0, None
    keys = ("minLimitPercent", "lowLimitPercent", "throttlingPercent")
    *protections, throttle = (values.number(fields, key) for key in keys)
    if throttle and throttle > 100:
        raise ValueError("throttlingPercent is over 100")
    return max((each for each in protections if each is not None), default=None), throttle


def lifted(share: Share) -> Shortfall:
    key = f"memory.{share.member.request.pod_class}.{THROTTLE}"
    cause = f"it was stuck at its mark, so the throttle is lifted. Raise its limit, or {key}"
    return Shortfall(share.member.pod, HIGH.name, cause)


def is_asked(desired: Desired) -> bool:
    options = desired.intent.options if desired.intent else {}
    return any(key.startswith("memory.") for key in options)


def wanted(shares: Iterable[Share], unthrottled: Collection[str]) -> Wanted:
    """Protection counts only as far as every cgroup above has it too."""
    found = Wanted()
    for member, low, high, _ in shares:
        cgroup, subject = member.cgroup, f"pod {member.pod}"
        if high and cgroup not in unthrottled:
            found.add(subject, cgroup, HIGH.name, high)
        while low and cgroup:
            found.add(subject, cgroup, LOW.name, low)
            cgroup = posixpath.dirname(cgroup)
            subject = posixpath.basename(cgroup)
    return found
