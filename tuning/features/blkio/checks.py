"""Pods' I/O weights and limits as the kernel has them, against the profile and the annotations.

Only the classes' own weights are decisive: a tenant's pod, or a lost disk, blocks no apply.
"""

from collections.abc import Iterator, Mapping

from tuning.features.blkio import settings as blkio
from tuning.features.blkio.goals import Goals, io_goals
from tuning.features.blkio.shares import knobs_of, wanted_limits, wanted_weights
from tuning.model import layout
from tuning.model.blkio import DEFAULT_WEIGHT, shown_limit
from tuning.model.intent import Intent
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.pod_scheme import CgroupKey
from tuning.model.setting import Change, Check, Status, Target, drift_check
from tuning.model.snapshot import Snapshot


def _check(target: str, status: Status, wanted: str, found: str, advice: str) -> Check:
    return Check(target, status, wanted, found, "" if status is Status.OK else advice, False)


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    for setting in desired.settings:
        weight, name = layout.weight_parts(setting.target), str(setting.target)
        if weakness := weight and blkio.weakness(*weight, snapshot.values):
            found, advice = snapshot.values.get(name), blkio.remedy(weakness)
            yield Check(name, Status.NOT_ENFORCED, setting.value, found, advice)
    yield from io_checks(desired, snapshot, live)


def io_checks(desired: Desired, snapshot: Snapshot, live: Live) -> Iterator[Check]:
    intent, storage = desired.intent if desired.allocation else None, snapshot.storage
    if storage is None:
        return
    before_us = {**snapshot.values, **snapshot.ledger.originals}
    planned = blkio.plan_blkio(intent or Intent(), storage, desired.kubelet_scheme, before_us)
    for each in planned.problems.values():
        yield _check(each.field, Status.DRIFT, "in force", "left out", f"{each.cause}. {each.fix}")
    if live.pods is None:
        if live.io.originals or (intent and any(each.limits for each in intent.blkio)):
            advice = f"The pods could not be read: {live.pods_error}"
            yield _check("pods' block I/O", Status.UNKNOWN, "as asked", "unknown", advice)
        return
    controls = {**blkio.controls_on(storage, snapshot.values), **planned.controls}
    goals = io_goals(intent, live.pods, storage, live.io.volumes, controls) if intent else Goals({})
    for problem in goals.problems:
        status = Status.NOT_ENFORCED if problem.is_ignored else Status.DRIFT
        found = "ignored" if problem.is_ignored else "refused"
        target = f"pod {problem.pod} {problem.entry}"
        yield _check(target, status, "in force", found, f"{problem.cause}.")
    yield from _value_checks(goals, live, snapshot.values, snapshot.agent_advice)


def _value_checks(
    goals: Goals, live: Live, disk_values: Mapping[str, str], advice: str
) -> Iterator[Check]:
    homes = live.io.homes
    found = {CgroupKey(each.cgroup, each.device, each.name): each.value for each in live.io.values}
    names = {pod.cgroup_uid: str(pod) for pod in live.pods or ()}
    pods = {
        cgroup: f"pod {names.get(uid, uid)}"
        for uid, home in homes.items()
        for cgroup in (home.cgroup, *home.throttled)
    }
    weights, limits = wanted_weights(goals, homes), wanted_limits(goals.budgets, homes, found, {})
    for knob, weight in weights.items():
        has = found.get(knob) or DEFAULT_WEIGHT
        status, why = Status.OK if has == weight else Status.DRIFT, advice
        if weakness := blkio.weakness(knob.name, knob.device, disk_values):
            status, why = Status.NOT_ENFORCED, blkio.remedy(weakness)
        target = f"{pods[knob.cgroup]} weight on {knob.device}"
        yield _check(target, status, str(weight), str(has), why)
    for budget in goals.budgets:
        knobs = knobs_of(budget, homes)
        shares = [found.get(knob) for knob in knobs]
        holds = shares == [limits[knob] for knob in knobs]
        total = sum(filter(None, shares)) if all(shares) else None
        target = f"{budget.owner} {budget.name} on {budget.storage}"
        given = shown_limit(budget.name, total) if knobs else "no pod"
        yield drift_check(target, holds, shown_limit(budget.name, budget.total), given, advice)
    tuned = {pods[knob.cgroup] for knob in (*weights, *limits)}
    for pod in sorted(tuned.intersection(map(pods.get, live.io.escaped))):
        where = "inside its blkio cgroup"
        yield _check(f"{pod} processes", Status.NOT_ENFORCED, where, "outside it", advice)
    for original in live.io.originals:
        knob = CgroupKey(original.cgroup, original.device, original.name)
        is_unwanted = knob in found and knob not in weights and knob not in limits
        if is_unwanted and found[knob] != original.value:
            target = f"{pods[knob.cgroup]} {knob.name} on {knob.device}"
            first = str(original.value or "none")
            yield drift_check(target, False, first, str(found[knob]), advice)
