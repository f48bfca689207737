"""A pod that does not run yet, and whether it can be aligned on a node, by its topology report."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Optional

from tuning.features.reporting.placement_state import place_newcomer
from tuning.features.reporting.zones import PlacementState, Zone, ZoneReport
from tuning.model.idset import format_list
from tuning.model.intent import DEDICATED
from tuning.model.kube.pod import Pod
from tuning.model.quantity import counted, exact_bytes, format_millis, rough_bytes

Amounts = dict[str, int]  # in thousandths, whatever the resource
_CORE = ("cpu", "memory")
_STORAGE = ("ephemeral-storage", "storage")
_ON_EVERY_NODE = (*_CORE, "pods", "ephemeral-storage")


@dataclass(frozen=True)
class Container:
    name: str
    requests: Amounts = field(default_factory=dict)  # a limit stands in for a missing request
    limits: Amounts = field(default_factory=dict)
    is_init: bool = False
    is_sidecar: bool = False  # an init container that keeps running


@dataclass(frozen=True)
class Workload:
    title: str  # such as "Deployment shop/web"
    pod: Pod  # as the agent would see it
    containers: tuple[Container, ...]  # in the order in which they start
    overhead: Amounts = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    fits: bool
    reason: str
    failed_on: Optional[str] = None  # init_container, container or pod
    warnings: tuple[str, ...] = ()


class _MisfitError(Exception):
    pass


def fit(
    workload: Workload, report: ZoneReport | None, allocatable: Collection[str] | None = None
) -> Verdict:
    """`allocatable` names the Node's resources, where they are known."""
    if report is None:
        return Verdict(True, "not checked: the node has no topology report")
    if report.state:
        return _as_the_agent(workload, report.state)
    if report.policy != "single-numa-node":
        return Verdict(True, f"not checked: the node's topology policy is {report.policy}")
    asked = {name for each in workload.containers for name in each.requests}
    if workload.pod.qos == "BestEffort" and all(map(_is_native, asked)):
        return Verdict(True, "not checked: the pod is BestEffort and requests no device")
    aligner = _Aligner(report, allocatable, workload.pod.qos == "Guaranteed")
    verdict = aligner.pod(workload) if report.scope == "pod" else aligner.containers(workload)
    return replace(verdict, warnings=tuple(aligner.warnings(asked)))


def qos_class(containers: Sequence[Container]) -> str:
    amounts = [(each.requests, each.limits) for each in containers]
    pairs = [(asked.get(name, 0), most.get(name, 0)) for asked, most in amounts for name in _CORE]
    if not any(map(any, pairs)):
        return "BestEffort"
    return "Guaranteed" if all(request == limit > 0 for request, limit in pairs) else "Burstable"


def peak_requests(containers: Sequence[Container]) -> Amounts:
    """A sidecar runs beside everything that starts after it."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for each in containers:
        now = running + Counter(each.requests)
        peak |= now
        if each.is_sidecar or not each.is_init:
            running = now
    return dict(peak)


def _is_native(name: str) -> bool:
    return "/" not in name or "kubernetes.io/" in name


def _is_memory(name: str) -> bool:
    return name == "memory" or name.startswith("hugepages-")


def _shown(name: str, amount: int, beside: int) -> str:
    """Rounded, unless that could hide how it differs from the amount `beside` it."""
    if not _is_memory(name):
        return format_millis(amount)
    is_close = abs(amount - beside) * 10 < max(amount, beside)
    return (exact_bytes if is_close else rough_bytes)(amount // 1000)


def _as_the_agent(workload: Workload, state: PlacementState) -> Verdict:
    placement = place_newcomer(workload.pod, state)
    if placement.problem:
        what = "its marking is refused" if placement.request.fault else "cannot place dedicated pod"
        return Verdict(False, f"{what}: {placement.problem}", "pod")
    where = f"on CPUs {format_list(placement.cpus)}"
    if placement.home == DEDICATED:
        nodes = [f"node-{each.id}" for each in state.topology.nodes if each.cpus & placement.cpus]
        size = counted(len(placement.cpus), "isolated CPU")
        where = f"gets {size} ({format_list(placement.cpus)}) in {', '.join(nodes)}"
    return Verdict(True, f"{placement.home} ({placement.request.rule}): {where}")


@dataclass(frozen=True)
class _Aligner:
    """Kubelet's single-numa-node policy."""

    report: ZoneReport
    allocatable: Collection[str] | None
    is_guaranteed: bool

    def pod(self, workload: Workload) -> Verdict:
        requests = Counter(peak_requests(workload.containers)) + Counter(workload.overhead)
        try:
            return Verdict(True, f"pod in {self._choose(requests, self.report.zones)}")
        except _MisfitError as misfit:
            names = ", ".join(each.name for each in workload.containers)
            return Verdict(False, f"cannot align pod (containers {names}): {misfit}", "pod")

    def containers(self, workload: Workload) -> Verdict:
        zones = self.report.zones
        homes: list[str] = []
        for each in workload.containers:
            try:
                chosen = self._choose(each.requests, zones)
            except _MisfitError as misfit:
                kind = "sidecar " if each.is_sidecar else "init " if each.is_init else ""
                after = f" (after {', '.join(homes)})" if homes else ""
                reason = f"cannot align {kind}container {each.name}: {misfit}{after}"
                return Verdict(False, reason, "init_container" if each.is_init else "container")
            if each.is_sidecar or not each.is_init:
                zones = tuple(self._charged(z, each.requests) if z is chosen else z for z in zones)
                homes.append(f"{each.name} in {chosen}")
        return Verdict(True, ", ".join(homes))

    def warnings(self, asked: Collection[str]) -> Iterator[str]:
        refuser = "the scheduler's NodeResourceTopologyMatch filter"
        for name in sorted({*_CORE, *asked}):
            lacking = [str(zone) for zone in self.report.zones if name not in zone.available]
            if not self._is_listed(name):
                if self._is_excused(name) and _is_native(name) and name not in _STORAGE:
                    cause = f"no zone lists {name}, so it is not compared"
                    yield f"{cause}; {refuser} would refuse a pod that requests it"
            elif lacking and name in _CORE:
                yield f"{name} is not listed in {', '.join(lacking)}, so requests for it fail there"

    def _is_listed(self, name: str) -> bool:
        return any(name in zone.available for zone in self.report.zones)

    def _is_excused(self, name: str) -> bool:
        """From alignment, where no zone lists it. Our own reports omit what kubelet never binds."""
        return name in _CORE or not _is_native(name) or bool(self.report.pinned_by)

    def _is_counted(self, name: str) -> bool:
        """Only a Guaranteed pod gets CPUs and memory of its own."""
        if _is_memory(name) and not self.report.aligns_memory:
            return False
        is_pinned = name == "cpu" or _is_memory(name)
        return name not in _STORAGE and (self.is_guaranteed or not is_pinned)

    def _choose(self, requests: Amounts, zones: Sequence[Zone]) -> Zone:
        asked = {name: amount for name, amount in sorted(requests.items()) if amount}
        for name in asked:
            if self.allocatable is not None and name not in (*_ON_EVERY_NODE, *self.allocatable):
                raise _MisfitError(f"the node has no {name}")
        excused = {name for name in asked if self._is_excused(name) and not self._is_listed(name)}
        aligned = {name: asked[name] for name in asked if name not in (*_STORAGE, *excused)}
        shortages = []
        for zone in zones:
            if not (short := list(self._shortages(aligned, zone))):
                return zone
            shortages.append(f"{zone} {' and '.join(short)}")
        raise _MisfitError("; ".join(shortages) or "the report has no NUMA zone")

    def _shortages(self, requests: Amounts, zone: Zone) -> Iterator[str]:
        for name, amount in requests.items():
            left = zone.available.get(name)
            if left is None:
                yield f"lists no {name}"
            elif left < amount and self._is_counted(name):
                has, needs = _shown(name, left, amount), _shown(name, amount, left)
                yield f"has {has} of the {needs} {name} needed"

    def _charged(self, zone: Zone, requests: Amounts) -> Zone:
        taken = {name: amount for name, amount in requests.items() if self._is_counted(name)}
        left = {name: amount - taken.get(name, 0) for name, amount in zone.available.items()}
        return Zone(zone.id, left)
