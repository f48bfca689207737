"""A pod that does not run yet, and whether it can be aligned on a node, by its topology report."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Optional

from tuning.features.reporting.placement_state import place_newcomer
from tuning.features.reporting.zones import KUBELET, PlacementState, Zone, ZoneReport
from tuning.fleet.fit.alignment import Managers, Mask, MisfitError, TooWideError, is_memory
from tuning.model.idset import format_list
from tuning.model.intent import DEDICATED
from tuning.model.kube.node_status import may_be_device
from tuning.model.kube.pod import Pod
from tuning.model.quantity import counted
from tuning.model.topology import HUGE_PAGES

Amounts = dict[str, int]  # in thousandths, whatever the resource
_CORE = ("cpu", "memory")
_STORAGE = ("ephemeral-storage", "storage")
_ON_EVERY_NODE = (*_CORE, "pods", "ephemeral-storage")
_UNLISTED = "in no zone of the report"
_ALIGNING = ("restricted", "single-numa-node")


@dataclass(frozen=True)
class Container:
    name: str
    requests: Amounts = field(default_factory=dict)  # a limit stands in for a missing request
    limits: Amounts = field(default_factory=dict)
    is_init: bool = False
    is_sidecar: bool = False  # an init container that keeps running

    @property
    def runs_on(self) -> bool:
        return self.is_sidecar or not self.is_init


@dataclass(frozen=True)
class Workload:
    title: str  # such as "Deployment shop/web"
    pod: Pod  # as the agent would see it
    containers: tuple[Container, ...]  # in the order in which they start
    overhead: Amounts = field(default_factory=dict)
    has_pod_resources: bool = False
    claims: tuple[str, ...] = ()  # for dynamic resource allocation, which no report shows

    @cached_property
    def asked(self) -> frozenset[str]:
        return frozenset(name for each in self.containers for name, n in each.requests.items() if n)

    @cached_property
    def devices(self) -> tuple[str, ...]:
        return (*sorted(filter(may_be_device, self.asked)), *self.claims)


@dataclass(frozen=True)
class Verdict:
    fits: bool
    reason: str
    failed_on: Optional[str] = None  # init_container, container or pod
    warnings: tuple[str, ...] = ()
    summary: str = field(default="", compare=False)  # the reason without one node's figures
    unchecked_devices: tuple[str, ...] = ()  # of a pod that fits
    zones: tuple[Zone, ...] = field(default=(), compare=False)  # its devices', if aligned

    def without(self, devices: Sequence[str], why: str) -> "Verdict":
        """The same, saying that it does not cover these."""
        if not devices:
            return self
        note = f"; not checked: {', '.join(devices)} ({why})"
        return replace(
            self,
            reason=self.reason + note,
            summary=self.summary and self.summary + note,
            unchecked_devices=(*self.unchecked_devices, *devices),
        )


def _unchecked(workload: Workload, why: str, warnings: tuple[str, ...] = ()) -> Verdict:
    return Verdict(True, f"not checked: {why}", None, warnings, "", workload.devices)


def fit(
    workload: Workload, report: ZoneReport | None, allocatable: Collection[str] | None = None
) -> Verdict:
    """`allocatable` names the Node's resources, where they are known."""
    if report is None:
        return _unchecked(workload, "the node has no topology report")
    if report.state:
        return _as_the_agent(workload, report, report.state, allocatable)
    return Admission(workload, report, allocatable).verdict(report)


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
        if each.runs_on:
            running = now
    return dict(peak)


def _is_native(name: str) -> bool:
    return "/" not in name or "kubernetes.io/" in name


def is_dedicated(workload: Workload, state: PlacementState) -> bool:
    """Where any other pod goes does not depend on what is taken."""
    return place_newcomer(workload.pod, state).request.pod_class == DEDICATED


def device_zones(report: ZoneReport) -> ZoneReport:
    """Where the agent pins pods, devices are all that kubelet still hands out."""
    zones = tuple(
        Zone(zone.id, _only_devices(zone.available), _only_devices(zone.sizes))
        for zone in report.zones
    )
    return ZoneReport(zones, report.device_policy, report.device_scope, KUBELET)


def _only_devices(amounts: Amounts) -> Amounts:
    return {name: amount for name, amount in amounts.items() if may_be_device(name)}


def _as_the_agent(
    workload: Workload,
    report: ZoneReport,
    state: PlacementState,
    allocatable: Collection[str] | None,
) -> Verdict:
    placement = place_newcomer(workload.pod, state)
    if placement.problem:
        what = "its marking is refused" if placement.request.fault else "cannot place dedicated pod"
        return Verdict(False, f"{what}: {placement.problem}", "pod", summary=what)
    where = f"on CPUs {format_list(placement.cpus)}"
    homes = []
    if placement.home == DEDICATED:
        homes = [each.id for each in state.topology.nodes if each.cpus & placement.cpus]
        size = counted(len(placement.cpus), "isolated CPU")
        where = f"gets {size} ({format_list(placement.cpus)}) in {_named(homes)}"
    what = f"{placement.home} ({placement.request.rule})"
    verdict = Verdict(True, f"{what}: {where}", summary=what)
    if not workload.devices:
        return verdict
    devices = device_zones(report)
    steps = [replace(each, requests=_only_devices(each.requests)) for each in workload.containers]
    for_kubelet = replace(workload, containers=tuple(steps))
    admitted = Admission(for_kubelet, devices, allocatable).verdict(devices)
    if not admitted.fits:
        return replace(admitted, warnings=())  # they would miss the CPUs and memory
    listed = {name for zone in devices.zones for name in zone.available}
    needs = {name: n for name, n in peak_requests(steps).items() if name in listed}
    if homes:
        is_bound = report.policy in _ALIGNING or placement.request.numa_binding
        sources = admitted.zones or devices.zones
        verdict = _beside_its_cpus(verdict, needs, sources, homes, is_bound)
    if not verdict.fits:
        return verdict
    doubted = admitted.unchecked_devices if devices.policy in _ALIGNING else ()
    unsure = [name for name in doubted if name in needs and name not in verdict.unchecked_devices]
    verdict = verdict.without(unsure, "there is no telling which kubelet picks")
    return verdict.without([name for name in workload.devices if name not in needs], _UNLISTED)


def _beside_its_cpus(
    verdict: Verdict, needs: Amounts, zones: Sequence[Zone], homes: list[int], is_bound: bool
) -> Verdict:
    """The agent picks CPUs and kubelet picks devices, and neither heeds the other."""
    elsewhere = []
    for name, amount in sorted(needs.items()):
        near = sum(zone.available.get(name, 0) for zone in zones if zone.id in homes)
        if is_bound and near < amount:
            what = f"cannot align dedicated pod: kubelet would not give it {name} beside its CPUs"
            return Verdict(False, f"{what}, in {_named(homes)}", "pod", summary=what)
        if any(zone.available.get(name) for zone in zones if zone.id not in homes):
            elsewhere.append(name)
    return verdict.without(elsewhere, "kubelet may pick from another zone")


def _named(ids: Sequence[int]) -> str:
    return ", ".join(f"node-{id_}" for id_ in ids)


def settings_of(report: ZoneReport) -> tuple[object, ...]:
    """All that `Admission` reads of a report before it is asked for a verdict."""
    listed = tuple((zone.id, tuple(zone.available)) for zone in report.zones)
    return report.policy, report.scope, report.pinned_by, report.aligns_memory, listed


class Admission:
    """What kubelet would align for a pod, on any node that is set up as `like` is."""

    def __init__(
        self, workload: Workload, like: ZoneReport, allocatable: Collection[str] | None
    ) -> None:
        self._workload, self._like = workload, like
        self._listed = {name for zone in like.zones for name in zone.available}
        known = workload.asked if allocatable is None else {*_ON_EVERY_NODE, *allocatable}
        self._absent = workload.asked - known
        self._pins = workload.pod.qos == "Guaranteed" and not workload.has_pod_resources
        self._aligns = like.policy in _ALIGNING
        self._steps = [replace(each, requests=self._needs(each)) for each in workload.containers]
        self._unlisted = [name for name in workload.devices if name not in self._listed]
        self._warnings = tuple(self._gaps())
        self._whole = self._pod_needs() if self._aligns and like.scope == "pod" else None
        cpus = (each.requests.get("cpu", 0) for each in self._steps)
        self._has_odd_cpus = any(amount % 2000 for amount in cpus)

    def verdict(self, report: ZoneReport) -> Verdict:
        unchecked = f"the node's topology policy is {report.policy}"
        # Only our own reports tell us that kubelet pins pods under the other policies.
        if not self._aligns and report.pinned_by != KUBELET:
            return _unchecked(self._workload, unchecked)
        asks_for_more = self._workload.claims or not all(map(_is_native, self._workload.asked))
        if self._workload.pod.qos == "BestEffort" and not asks_for_more:
            return Verdict(True, "not checked: the pod is BestEffort and requests no device")
        managers = Managers(report)
        homes: list[str] = []
        used: Mask = ()
        at: Container | None = None
        try:
            within = None if self._whole is None else self._for_pod(managers, self._whole)
            for at, given in zip(self._steps, self._workload.containers):
                if absent := self._absent and self._absent & given.requests.keys():
                    raise MisfitError(f"the node has no {min(absent)}")
                if at.requests:
                    mask = managers.admit(at.name, at.requests, at.runs_on, within)
                    used += mask
                    homes += [f"{at.name} in {managers.named(mask)}"] if at.runs_on else []
        except MisfitError as misfit:
            return self._refusal(misfit, at, homes if self._aligns else [])
        except TooWideError as cause:
            return _unchecked(self._workload, str(cause))
        warnings = (*self._warnings, *self._doubts(report, managers))
        if not self._aligns:
            return _unchecked(self._workload, unchecked, warnings)
        if within:
            homes = [f"pod in {managers.named(within)}"]
        if not homes and self._unlisted:
            why = f"{', '.join(self._unlisted)} ({_UNLISTED})"
            return _unchecked(self._workload, why, warnings)
        if not homes:
            return Verdict(True, f"needs no alignment: {self._why_free()}", None, warnings)
        aligned = Verdict(True, ", ".join(homes), None, warnings, "can be aligned")
        if not self._workload.devices:
            return aligned
        if not managers.guessed:
            aligned = replace(aligned, zones=tuple(report.zones[i] for i in sorted({*used})))
        split = "kubelet may split an earlier container's between zones in another way"
        return aligned.without(sorted(managers.guessed), split).without(self._unlisted, _UNLISTED)

    def _for_pod(self, managers: Managers, needs: Amounts) -> Mask | None:
        if self._absent:
            raise MisfitError(f"the node has no {min(self._absent)}")
        return managers.choose(needs) if needs else None

    def _refusal(self, misfit: MisfitError, at: Container | None, homes: list[str]) -> Verdict:
        if at is None:
            names = ", ".join(each.name for each in self._steps)
            what, failed_on = f"pod (containers {names})", "pod"
        else:
            kind = "sidecar " if at.is_sidecar else "init " if at.is_init else ""
            what = f"{kind}container {at.name}"
            failed_on = "init_container" if at.is_init else "container"
        what = f"cannot {'align' if self._aligns else 'admit'} {what}"
        reason = f"{what}: {misfit}" + (f" (after {', '.join(homes)})" if homes else "")
        return Verdict(False, reason, failed_on, self._warnings, f"{what}: {misfit.summary}")

    def _needs(self, container: Container) -> Amounts:
        requests = sorted(container.requests.items())
        return {name: amount for name, amount in requests if amount and self._binds(name, amount)}

    def _binds(self, name: str, amount: int) -> bool:
        """Whether one of kubelet's managers ties that request to zones."""
        if name == "cpu":
            return self._pins and amount % 1000 == 0 and name in self._listed
        if is_memory(name):
            return self._pins and self._like.aligns_memory and not self._is_gap(name)
        return name in self._listed and not _is_native(name)

    def _is_gap(self, name: str) -> bool:
        """Huge pages that another exporter does not list are pages that the node lacks."""
        if name in self._listed or not _is_native(name) or name in _STORAGE:
            return False
        return not name.startswith(HUGE_PAGES) or bool(self._like.pinned_by)

    def _pod_needs(self) -> Amounts:
        """Overhead is no container's. Kubelet overlooks memory that only init containers use."""
        of_apps = {name for each in self._steps if not each.is_init for name in each.requests}
        peak = sorted(peak_requests(self._steps).items())
        return {name: amount for name, amount in peak if name in of_apps or not is_memory(name)}

    def _why_free(self) -> str:
        if self._workload.has_pod_resources:
            return "kubelet pins no pod that has pod-level resources"
        if not self._pins:
            return f"the pod is {self._workload.pod.qos}"
        return "no container keeps CPUs or memory of its own"

    def _gaps(self) -> Iterator[str]:
        refuser = "the scheduler's NodeResourceTopologyMatch filter"
        for name in sorted({*_CORE, *self._workload.asked}) if self._aligns else ():
            lacking = [str(zone) for zone in self._like.zones if name not in zone.available]
            if self._is_gap(name):
                cause = f"no zone lists {name}, so it is not compared"
                yield f"{cause}; {refuser} would refuse a pod that requests it"
            elif lacking and name in _CORE:
                yield f"{name} is not listed in {', '.join(lacking)}, so requests for it fail there"

    def _doubts(self, report: ZoneReport, managers: Managers) -> Iterator[str]:
        if any(zone.threads for zone in report.zones):  # then it says all the rest too
            return
        if self._has_odd_cpus and report.pinned_by:
            cause = "the report does not say whether full-pcpus-only is on"
            yield f"{cause}, under which kubelet refuses a part of a core; upgrade the node's agent"
        if self._has_odd_cpus and managers.has_left_init_zone:
            cause = "the report does not say which cores are whole"
            yield f"{cause}, so kubelet may keep a pod in the zone of its init container"
        if managers.has_spread_memory and self._aligns:
            cause = "the report does not say how other pods' memory is bound"
            yield f"{cause}, so kubelet may refuse memory that spans zones"
