"""Dividing a limit among cgroups, and a parent's weight among classes, by what they use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from tuning.features.blkio.goals import Budget, Goals
from tuning.model.blkio import LEAST, IoHome, is_bytes
from tuning.model.pod_scheme import CgroupKey

K = TypeVar("K")

# Multiples of its use: a cgroup with less than the first is hungry, and others keep the second.
_HUNGRY, _HEADROOM = 1.2, 1.35
# The kernel lets whole requests through, a tenth of a second at a time, so small limits fall short.
_GRAIN_OPERATIONS, _GRAIN_BYTES = 10, 64 << 10
_IDLE_PART = 10  # of an equal share, that an idle cgroup keeps, so that its hunger can show
_LEAST_ACTIVITY = 4  # operations a second
_TOLERATED = 1.25


def knobs_of(budget: Budget, homes: Mapping[str, IoHome]) -> list[CgroupKey]:
    return [
        CgroupKey(cgroup, device, budget.name)
        for uid in budget.uids
        for cgroup in (homes[uid].throttled if uid in homes else ())
        for device in budget.devices
    ]


def wanted_weights(goals: Goals, homes: Mapping[str, IoHome]) -> dict[CgroupKey, int]:
    return {
        CgroupKey(homes[uid].cgroup, disk, goals.controls[disk]): weight
        for (uid, disk), weight in {**goals.class_weights, **goals.own_weights}.items()
        if uid in homes
    }


def wanted_limits(
    budgets: Sequence[Budget],
    homes: Mapping[str, IoHome],
    found: Mapping[CgroupKey, int | None],
    rates: Mapping[CgroupKey, float],
) -> dict[CgroupKey, int]:
    """Limits that already divide every total stay as they are, unless `rates` shows hunger."""
    wanted: dict[CgroupKey, int] = {}
    for budget in budgets:
        knobs = knobs_of(budget, homes)
        ceilings = {knob: wanted.get(knob, budget.total) for knob in knobs}
        grain = _GRAIN_BYTES if is_bytes(budget.name) else _GRAIN_OPERATIONS
        uses = {knob: rates[knob] and rates[knob] + grain for knob in knobs if knob in rates}
        wanted.update(divide(budget.total, ceilings, found, uses))
    return wanted


def divide(
    total: int, ceilings: Mapping[K, int], found: Mapping[K, int | None], rates: Mapping[K, float]
) -> dict[K, int]:
    equal = total // max(1, len(ceilings))
    now = {key: min(found.get(key) or equal, ceiling) for key, ceiling in ceilings.items()}
    hungry = {key for key in now if key in rates and rates[key] * _HUNGRY > now[key]}
    if any(now[key] < ceilings[key] for key in hungry):
        needs = {
            key: max(LEAST, equal // _IDLE_PART, int(rates[key] * _HEADROOM))
            for key in now
            if key in rates and key not in hungry
        }
        demands = {key: min(needs.get(key, most), most) for key, most in ceilings.items()}
        now = _filled(total, dict.fromkeys(now, 0), demands)
    held = sum(now.values())
    if held > total:
        now = {key: share * total // held for key, share in now.items()}
    return _raised(_filled(total, now, ceilings))


def _filled(total: int, shares: Mapping[K, int], ceilings: Mapping[K, int]) -> dict[K, int]:
    """What is left of the total goes to all alike, as far as their ceilings allow."""
    filled, left = dict(shares), total - sum(shares.values())
    for index, key in enumerate(sorted(shares, key=lambda key: ceilings[key] - shares[key])):
        more = min(left // (len(shares) - index), ceilings[key] - shares[key])
        filled[key], left = shares[key] + more, left - more
    return filled


def _raised(shares: dict[K, int]) -> dict[K, int]:
    """To the least that the kernel takes, at the cost of the largest."""
    for key in [key for key, share in shares.items() if share < LEAST]:
        largest = max(shares, key=shares.__getitem__)
        shares[largest] = max(LEAST, shares[largest] - (LEAST - shares[key]))
        shares[key] = LEAST
    return shares


def parent_weight(now: int, pods: Iterable[tuple[int, float]]) -> int:
    """The mean of its pods' class weights, each counted by its operations a second.

    So an idle pod lends its class's weight to no other, and a pod that is starved gains its own.
    """
    weights, activities = zip(*pods)
    if sum(activities) < _LEAST_ACTIVITY:
        return max(min(weights), min(now, max(weights)))
    mean = round(sum(w * a for w, a in zip(weights, activities)) / sum(activities))
    is_close = 1 / _TOLERATED < mean / now < _TOLERATED and min(weights) <= now <= max(weights)
    return now if is_close else mean
