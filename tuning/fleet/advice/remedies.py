"""For each cause of waiting: the profile line or the pod field that would help, on this node."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tuning.model.intent import BY_QUOTA, DEDICATED, RECLAIMED, Intent

_MARK = "`nodetune.io/class: {}`"


class Situation(NamedTuple):
    intent: Intent  # an empty one, on an untuned node
    pod_class: str
    classes: Mapping[str, str]  # of all pods, by name

    def are_batch(self, neighbours: Sequence[str]) -> bool:
        return bool(neighbours) and self.classes.get(neighbours[0]) == RECLAIMED

    def is_host(self, neighbours: Sequence[str]) -> bool:
        return bool(neighbours) and neighbours[0] not in self.classes


def _mark_as_batch(at: Situation, neighbours: Sequence[str]) -> str:
    if not neighbours or at.is_host(neighbours) or at.are_batch(neighbours):
        return ""
    return f" If {neighbours[0]} is batch work, annotate it {_MARK.format(RECLAIMED)}."


def _dedicate(at: Situation) -> str:
    needs = "" if at.intent.isolated else ", with `isolated` in the profile"
    return f"annotate this pod {_MARK.format(DEDICATED)}{needs}"


def for_queue(at: Situation, neighbours: Sequence[str]) -> str:
    if at.pod_class == RECLAIMED:
        return "Batch pods get what services leave. Enlarge `pools.reclaimed`, or run fewer here."
    if not neighbours or at.pod_class == DEDICATED:
        fix = "raise `resources.requests.cpu`" if at.pod_class == DEDICATED else "enlarge its pool"
        return f"It may have more busy threads than CPUs: run fewer, or {fix}."
    if at.is_host(neighbours):
        return "Keep host work off its CPUs: `reserved: {cpus: 2, confine: true}`."
    if RECLAIMED not in at.intent.pools:
        pool = "Give batch pods CPUs of their own: `pools: {reclaimed: {cpus: 25%}}`."
    elif at.are_batch(neighbours) and at.intent.colocation.suppression:
        pool = "Lend batch pods less: lower `colocation.suppression.threshold`."
    else:
        pool = "Raise `resources.requests.cpu`, which is its weight."
    return f"{pool}{_mark_as_batch(at, neighbours)} For CPUs of its own, {_dedicate(at)}."


def for_quota(at: Situation, limits: Mapping[str, int], is_spiky: bool) -> str:
    suppression = at.intent.colocation.suppression
    if at.pod_class == RECLAIMED and suppression and suppression.policy == BY_QUOTA:
        return "Its quota is its share of what is idle. Raise `colocation.suppression.threshold`."
    if is_spiky and limits.get("CPUBurst") == 0:
        burst = f"`burst: {{{at.pod_class}: 100%}}`"
        return f"Its mean use fits its limit, so add {burst}; or raise `resources.limits.cpu`."
    return "Raise or remove `resources.limits.cpu`."


def for_own(at: Situation, bound: str) -> str:
    throttle = f", or `memory.{at.pod_class}.throttle`" if bound == "throttle" else ""
    return f"Raise `resources.limits.memory`{throttle}."


def for_memory(at: Situation, limits: Mapping[str, int]) -> str:
    request = "`resources.requests.memory` to what it needs, with its cache"
    if f"memory.{at.pod_class}.protect" in at.intent.options:
        verb = "raise" if limits.get("MemoryLow") else "set"
        return f"Only its request is protected: {verb} {request}."
    return f"Add `memory: {{{at.pod_class}: {{protect: 100%}}}}`, and set {request}."


def for_disk(at: Situation, limits: Mapping[str, int], neighbours: Sequence[str]) -> str:
    if limits.get("IOMax"):
        return "It has an I/O limit. Raise it, in `blkio[].limits` or in `nodetune.io/blkio`."
    if not neighbours:
        return "No neighbour stands out. It needs a faster disk, or more memory for its cache."
    if any(each.weights for each in at.intent.blkio):
        weights = "Check that `blkio` names this disk, and add `limits: {reclaimed: ...}` there."
    else:
        weights = "Give this disk a `blkio` entry, with `weights: {shared: 300, reclaimed: 10}`."
    return f"{weights}{_mark_as_batch(at, neighbours)}"


def for_numa(at: Situation) -> str:
    binding = '`nodetune.io/numa-binding: "true"`'
    if at.pod_class == DEDICATED:
        return f"Annotate it {binding}."
    return f"Keep its pool on one NUMA node, with `numaNodes`; or {_dedicate(at)}, and {binding}."


def for_interrupts(at: Situation, is_network: bool) -> str:
    keys = "irqs: true, nicQueues: true" if is_network else "irqs: true"
    line = f"`kernel: {{{keys}}}`"
    if at.pod_class == DEDICATED:
        return f'Add {line}, or annotate it `nodetune.io/quiet-irqs: "true"`.'
    return f"Interrupts can be kept off dedicated CPUs: {_dedicate(at)}, and add {line}."
