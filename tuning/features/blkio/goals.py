"""Each pod's weights, and the totals that pods must stay within, from the profile and the pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tuning.features.blkio.annotations import Ask, asks_of
from tuning.features.blkio.storage_names import find
from tuning.features.pods.classify import classify
from tuning.model.blkio import DEFAULT_WEIGHT, IoProblem, Location, is_bytes, shown_limit
from tuning.model.intent import DEDICATED, SHARED, Intent
from tuning.model.kube.pod import Pod
from tuning.model.snapshot import Storage


@dataclass(frozen=True)
class Budget:
    """One limit, shared by these pods on these devices."""

    owner: str  # as in "class reclaimed" or "pod default/db"
    storage: str
    name: str
    total: int
    uids: tuple[str, ...]
    devices: tuple[str, ...]


@dataclass
class Goals:
    controls: Mapping[str, str]  # by disk, where one is on
    class_weights: dict[tuple[str, str], int] = field(default_factory=dict)  # by pod UID and disk
    own_weights: dict[tuple[str, str], int] = field(default_factory=dict)
    budgets: list[Budget] = field(default_factory=list)  # pods' own come before their classes'
    problems: list[IoProblem] = field(default_factory=list)
    undecided: set[str] = field(default_factory=set)  # pods with a claim that is yet to be read


def class_weight(weights: Mapping[str, int], pod_class: str) -> int:
    fallback = weights.get(SHARED, DEFAULT_WEIGHT) if pod_class == DEDICATED else DEFAULT_WEIGHT
    return weights.get(pod_class, fallback)


def io_goals(
    intent: Intent,
    pods: Sequence[Pod],
    storage: Storage,
    volumes: Mapping[str, Mapping[str, Location]],
    controls: Mapping[str, str],
) -> Goals:
    """`volumes` is by pod UID and name. A profile's entry that leads nowhere is the planner's to
    report."""
    # The oldest wins, so that a forged mirror cannot speak for a static pod.
    by_uid = {pod.cgroup_uid: pod for pod in sorted(pods, key=lambda p: p.created, reverse=True)}
    classes = {uid: classify(pod, intent).pod_class for uid, pod in sorted(by_uid.items())}
    goals = Goals(controls)
    of_classes: dict[object, Budget] = {}
    for entry in intent.blkio:
        place = find(entry.selector, entry.name, storage)
        for disk in controls.keys() & place.disks if entry.weights else ():
            for uid, pod_class in classes.items():
                goals.class_weights.setdefault((uid, disk), class_weight(entry.weights, pod_class))
        for pod_class, limits in entry.limits.items() if place.devices else ():
            uids = tuple(uid for uid in classes if classes[uid] == pod_class)
            for name, total in limits.items():
                budget = Budget(f"class {pod_class}", entry.name, name, total, uids, place.devices)
                of_classes.setdefault((pod_class, name, place.devices), budget)
    for uid, pod in by_uid.items():
        first = len(goals.budgets)
        for ask in asks_of(pod) if pod.asks_for_io else ():
            place = _place(ask, pod, storage, volumes.get(uid, {}))
            fault = ask.fault or _forbidden(ask, pod, intent) or place.fault
            fault = fault or _clash(ask, uid, place, goals, goals.budgets[first:])
            if any(each.is_unbound and each.name == ask.name for each in pod.volumes):
                goals.undecided.add(uid)
            if fault:
                goals.problems.append(IoProblem(ask.label, fault, uid, str(pod)))
            elif place.devices:
                _grant(ask, pod, place, goals, first)
    goals.budgets += of_classes.values()
    return goals


def _place(ask: Ask, pod: Pod, storage: Storage, volumes: Mapping[str, Location]) -> Location:
    if ask.selector != "volume":
        return find(ask.selector, ask.name, storage)
    names = [each.name for each in pod.volumes]
    if ask.name not in names:
        return Location(fault=f"it has no volume {ask.name}, only: {', '.join(names) or 'none'}")
    place = volumes.get(ask.name, Location())
    return Location(fault=f"the volume {ask.name}: {place.fault}") if place.fault else place


def _forbidden(ask: Ask, pod: Pod, intent: Intent) -> str:
    rules = intent.pod_io
    if not {"*", pod.namespace} & set(rules.namespaces):
        return f"podIo.namespaces allows {', '.join(rules.namespaces) or 'no namespace'}"
    for name, amount in ask.limits.items():
        key, least = ("Bps", rules.least_bps) if is_bytes(name) else ("Iops", rules.least_iops)
        if amount < least:
            return f"{name} is {amount}, and podIo.least{key} is {shown_limit(name, least)}"
    return ""


def _weight(ask: Ask, of_class: int) -> int:
    return max(1, of_class * ask.percent // 100) if ask.percent else ask.weight


def _clash(ask: Ask, uid: str, place: Location, goals: Goals, earlier: Sequence[Budget]) -> str:
    for disk in place.disks:
        most = goals.class_weights.get((uid, disk), DEFAULT_WEIGHT)
        weight = _weight(ask, most)
        if weight > most:
            return f"the weight {weight} is above its class's {most} on {disk}"
        if weight and goals.own_weights.get((uid, disk), weight) != weight:
            return f"an earlier entry gives it another weight on {disk}"
    for each in earlier:
        common = sorted(set(each.devices) & set(place.devices))
        if common and ask.limits.get(each.name, each.total) != each.total:
            return f"{each.storage} and {ask.name} are both on {common[0]}, and disagree"
    return ""


def _grant(ask: Ask, pod: Pod, place: Location, goals: Goals, first: int) -> None:
    uid, held = pod.cgroup_uid, {(each.name, each.devices) for each in goals.budgets[first:]}
    goals.budgets += [
        Budget(f"pod {pod}", ask.name, name, total, (uid,), place.devices)
        for name, total in ask.limits.items()
        if (name, place.devices) not in held
    ]
    if not (ask.weight or ask.percent):
        return
    for disk in goals.controls.keys() & place.disks:
        of_class = goals.class_weights.get((uid, disk), DEFAULT_WEIGHT)
        goals.own_weights[uid, disk] = _weight(ask, of_class)
    if ignored := [each for each in place.disks or place.devices if each not in goals.controls]:
        cause = (
            f"the kernel ignores weights on {ignored[0]}, where neither iocost nor BFQ is set up. "
            "Give that disk an entry in the profile's `blkio`, with `control: auto`"
        )
        goals.problems.append(IoProblem(ask.label, cause, uid, str(pod), is_ignored=True))
