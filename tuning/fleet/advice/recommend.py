"""A starting profile for one node, from the machine, its pods and the host's measured use."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuning.features.memory.settings import written_by
from tuning.features.pods.classify import classify
from tuning.model.intent import DEDICATED, RECLAIMED, SHARED, SYSTEM, Intent, Qos
from tuning.model.kube.activity import Activity
from tuning.model.kube.kubelet_config import configured, reserved_memory, reserved_millis
from tuning.model.kube.placement import PodRequest
from tuning.model.kube.pod import Pod
from tuning.model.quantity import MIB, counted, exact_bytes, format_millis, rough_bytes
from tuning.model.snapshot import Snapshot
from tuning.profile.importers.draft import Draft, Place, Value

_CPU_HEADROOM, _MEMORY_HEADROOM = 2, 1.5
_CPUS_PER_RESERVED, _MEMORY_STEP, _MEMORY_PER_POD = 32, 256 * MIB, 11 * MIB
_BATCH_SHARES = 10, 25  # the least and the most, in percent
_ANYONE = Intent(qos=Qos(namespaces={DEDICATED: ("*",), SYSTEM: ("*",)}))

Line = tuple[Place, Value, str]  # with its reason


class Suggestion(NamedTuple):
    """Lines that go in together, or not at all."""

    name: str
    lines: Sequence[Line]
    alternative_to: str = ""  # a key. Of those for one key, the first that fits goes in.

    @property
    def part(self) -> str:
        return self.alternative_to or ".".join(map(str, self.lines[0][0]))


def _line(key: str, value: Value, reason: str) -> Line:
    return tuple(key.split(".")), value, reason


def recommended(
    name: str,
    snapshot: Snapshot,
    pods: Sequence[Pod] | None,
    activity: Activity | None,
    obstacle: Callable[[Draft], str],
) -> Draft:
    """`obstacle` says why a draft does not fit the node, or would need a drain."""
    seen = f"{activity.seconds:.0f} s of its use" if activity else "none of its use"
    basis = (
        f"its machine, {counted(len(pods), 'pod') if pods is not None else 'no pods'} and {seen}"
    )
    draft = Draft(name, heading=f"Recommended by `nodetune recommend` for {name}, from {basis}.")
    requests = [classify(pod, _ANYONE) for pod in pods or ()]
    suggestions = [
        _reserved_cpus(snapshot, activity),
        *_reserved_memory(snapshot, len(requests), activity),
        *_named_pools(pods or ()),
        *_isolated(snapshot, requests),
        *_batch(snapshot, requests, activity),
        *_protection(snapshot, requests),
        *_burst(requests, activity),
    ]
    draft = _with_all_that_fit(draft, suggestions, obstacle)
    if unmarked := [e for e in requests if (e.qos, e.pod_class) == ("BestEffort", SHARED)]:
        draft.notes.append(
            f"No request and no class is given for {counted(len(unmarked), 'pod')}, such as "
            f"{unmarked[0].name}. If they are batch work, add `qos: {{bestEffort: reclaimed}}`."
        )
    if snapshot.ledger.current.intent:
        draft.notes.append("The node has a profile already. This one would take its place.")
    return draft


def _with_all_that_fit(
    draft: Draft, suggestions: Sequence[Suggestion], obstacle: Callable[[Draft], str]
) -> Draft:
    """One may fit only once a later one is in, as a reservation beside today's isolated CPUs."""
    taken: set[str] = set()
    while True:
        before, notes = len(taken), dict[str, str]()
        for suggestion in suggestions:
            if (part := suggestion.part) in taken:
                continue
            trial = replace(draft, entries=dict(draft.entries))
            for place, value, reason in suggestion.lines:
                trial.put(place, value, why=reason)
            if why := obstacle(trial):
                notes.setdefault(part, f"Left out: {suggestion.name}. {why}")
            else:
                draft = trial
                taken.add(part)
        if len(taken) == before:
            return replace(draft, notes=[*draft.notes, *notes.values()])


def _reserved_cpus(snapshot: Snapshot, activity: Activity | None) -> Suggestion:
    online = len(snapshot.topology.online)
    amounts = [(online / _CPUS_PER_RESERVED, f"one for each {_CPUS_PER_RESERVED} of {online} CPUs")]
    if kept := reserved_millis(configured(snapshot.kubelet, {})):
        amounts.append((kept / 1000, f"kubelet reserves {format_millis(kept)} now"))
    if activity:
        now, mean = activity.host_cpus, activity.host_cpus_since_boot
        use = f"host work used {now:.2f} CPUs while watched, and {mean:.2f} since boot"
        amounts = [(n, f"{why}; {use}") for n, why in amounts]
        amounts.append((_CPU_HEADROOM * max(now, mean), f"{use}: twice the larger"))
    amount, reason = max(amounts, key=lambda each: each[0])
    count = math.ceil(amount)
    if count > max(1, online // 4):
        count, reason = max(1, online // 4), f"{reason}, but at most a quarter of the machine"
    return Suggestion(f"reserved.cpus: {count}", [_line("reserved.cpus", count, reason)])


def _reserved_memory(
    snapshot: Snapshot, pods: int, activity: Activity | None
) -> Iterator[Suggestion]:
    amounts = [(_MEMORY_STEP + pods * _MEMORY_PER_POD, f"256Mi, and 11Mi for each of {pods} pods")]
    if kept := reserved_memory(configured(snapshot.kubelet, {})):
        amounts.append((kept, f"kubelet reserves {rough_bytes(kept)} now"))
    if activity:
        used = sum(each.working_set for each in activity.groups if "/" not in each.cgroup)
        reason = f"host work's working set is {rough_bytes(used)}: half as much again"
        amounts.append((round(used * _MEMORY_HEADROOM), reason))
    amount, reason = max(amounts)
    size = exact_bytes(math.ceil(amount / _MEMORY_STEP) * _MEMORY_STEP)
    yield Suggestion(f"reserved.memory: {size}", [_line("reserved.memory", size, reason)])


def _named_pools(pods: Sequence[Pod]) -> Iterator[Suggestion]:
    by_pool: dict[str, list[Pod]] = {}
    for pod in pods:
        if pod.annotations.get("nodetune.io/pool", SHARED) not in (SHARED, RECLAIMED):
            by_pool.setdefault(pod.annotations["nodetune.io/pool"], []).append(pod)
    for pool, members in sorted(by_pool.items()):
        millis = sum(each.cpu_millis for each in members)
        reason = f"named by {counted(len(members), 'pod')}, requesting {format_millis(millis)} CPUs"
        size = ("pools", pool, "cpus"), max(1, math.ceil(millis / 1000)), reason
        grants = _grants(pool, [each.namespace for each in members])
        yield Suggestion(f"the pool {pool}", [size, *grants])


def _grants(what: str, namespaces: Sequence[str]) -> list[Line]:
    reason = "its pods ask for it. Check that they should"
    ordered = enumerate(sorted(set(namespaces)))
    return [(("qos", "namespaces", what, index), name, reason) for index, name in ordered]


def _isolated(snapshot: Snapshot, requests: Sequence[PodRequest]) -> Iterator[Suggestion]:
    if dedicated := [each for each in requests if each.pod_class == DEDICATED]:
        threads = max(map(len, snapshot.topology.cores))
        cpus = sum(threads * max(1, math.ceil(e.cpu_millis / 1000 / threads)) for e in dedicated)
        reason = f"whole cores for the requests of {counted(len(dedicated), 'dedicated pod')}"
        grants = _grants(DEDICATED, [each.name.partition("/")[0] for each in dedicated])
        yield Suggestion(f"isolated.cpus: {cpus}", [_line("isolated.cpus", cpus, reason), *grants])
        nodes = [each.id for each in snapshot.topology.cpu_nodes]
        is_bound = any(each.numa_binding or each.numa_exclusive for each in dedicated)
        reason = "a dedicated pod must have a NUMA node, or lie within one"
        for first in reversed(range(1, len(nodes)) if is_bound else ()):
            whole = [(("isolated", "numaNodes", n), e, reason) for n, e in enumerate(nodes[first:])]
            yield Suggestion("isolated.numaNodes", [*whole, *grants], "isolated.cpus")


def _batch(
    snapshot: Snapshot, requests: Sequence[PodRequest], activity: Activity | None
) -> Iterator[Suggestion]:
    batch = {each.uid for each in requests if each.pod_class == RECLAIMED}
    if not (batch and activity):
        return
    micros = sum(each.gained.cpu or 0 for each in activity.groups if each.pod_uid in batch)
    used, (least, most) = micros / 1e6 / activity.seconds, _BATCH_SHARES
    share = min(most, max(least, math.ceil(100 * used / len(snapshot.topology.online))))
    reason = (
        f"{counted(len(batch), 'batch pod')} used {used:.2f} CPUs; kept within {least}% to {most}%"
    )
    yield Suggestion("a reclaimed pool", [_line("pools.reclaimed.cpus", f"{share}%", reason)])
    if snapshot.system.cgroup_version == 2 and "throttle" not in written_by(snapshot.kubelet):
        reason = "batch pods give back their own cache, a fifth short of their limit"
        yield Suggestion("a throttle", [_line("memory.reclaimed.throttle", "80%", reason)])


def _protection(snapshot: Snapshot, requests: Sequence[PodRequest]) -> Iterator[Suggestion]:
    if snapshot.system.cgroup_version == 1 or "protect" in written_by(snapshot.kubelet):
        return
    for name in (SYSTEM, DEDICATED, SHARED):
        if asked := sum(each.memory_bytes for each in requests if each.pod_class == name):
            reason = f"these pods request {rough_bytes(asked)}, all of which is set aside for them"
            yield Suggestion("protection", [_line(f"memory.{name}.protect", "100%", reason)])


def _burst(requests: Sequence[PodRequest], activity: Activity | None) -> Iterator[Suggestion]:
    names = {each.uid: each.name for each in requests if each.pod_class == SHARED}
    shares = [
        (each.total.throttled_periods / each.total.periods, names[each.pod_uid])
        for each in (activity.groups if activity else ())
        if each.pod_uid in names and "CPUBurst" in each.limits
        if each.total.periods and each.total.throttled_periods
    ]
    if shares and max(shares)[0] >= 0.01:
        share, name = max(shares)
        reason = f"{name} has been throttled in {share:.0%} of its periods; the kernel's most"
        yield Suggestion("burst", [_line("burst.shared", "100%", reason)])
