"""A pod that does not run yet, and whether it can be aligned on a node, by its topology report."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Optional

from tuning.features.reporting.placement_state import place_newcomer
from tuning.features.reporting.zones import KUBELET, PlacementState, ZoneReport
from tuning.fleet.fit.alignment import Managers, Mask, MisfitError, TooWideError, is_memory
from tuning.model.idset import format_list
from tuning.model.intent import DEDICATED
from tuning.model.kube.pod import Pod
from tuning.model.quantity import counted
from tuning.model.topology import HUGE_PAGES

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

    @cached_property
    def asked(self) -> frozenset[str]:
        return frozenset(name for each in self.containers for name, n in each.requests.items() if n)


@dataclass(frozen=True)
class Verdict:
    fits: bool
    reason: str
    failed_on: Optional[str] = None  # init_container, container or pod
    warnings: tuple[str, ...] = ()
    summary: str = field(default="", compare=False)  # the reason without one node's figures


def fit(
    workload: Workload, report: ZoneReport | None, allocatable: Collection[str] | None = None
) -> Verdict:
    """`allocatable` names the Node's resources, where they are known."""
    if report is None:
        return Verdict(True, "not checked: the node has no topology report")
    if report.state:
        return _as_the_agent(workload, report.state)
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


def _as_the_agent(workload: Workload, state: PlacementState) -> Verdict:
    placement = place_newcomer(workload.pod, state)
    if placement.problem:
        what = "its marking is refused" if placement.request.fault else "cannot place dedicated pod"
        return Verdict(False, f"{what}: {placement.problem}", "pod", summary=what)
    where = f"on CPUs {format_list(placement.cpus)}"
    if placement.home == DEDICATED:
        nodes = [f"node-{each.id}" for each in state.topology.nodes if each.cpus & placement.cpus]
        size = counted(len(placement.cpus), "isolated CPU")
        where = f"gets {size} ({format_list(placement.cpus)}) in {', '.join(nodes)}"
    what = f"{placement.home} ({placement.request.rule})"
    return Verdict(True, f"{what}: {where}", summary=what)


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
        self._aligns = like.policy in ("restricted", "single-numa-node")
        self._steps = [replace(each, requests=self._needs(each)) for each in workload.containers]
        self._warnings = tuple(self._gaps())
        self._whole = self._pod_needs() if self._aligns and like.scope == "pod" else None
        cpus = (each.requests.get("cpu", 0) for each in self._steps)
        self._has_odd_cpus = any(amount % 2000 for amount in cpus)

    def verdict(self, report: ZoneReport) -> Verdict:
        unchecked = f"not checked: the node's topology policy is {report.policy}"
        # Only our own reports tell us that kubelet pins pods under the other policies.
        if not self._aligns and report.pinned_by != KUBELET:
            return Verdict(True, unchecked)
        if self._workload.pod.qos == "BestEffort" and all(map(_is_native, self._workload.asked)):
            return Verdict(True, "not checked: the pod is BestEffort and requests no device")
        managers = Managers(report)
        homes: list[str] = []
        at: Container | None = None
        try:
            within = None if self._whole is None else self._for_pod(managers, self._whole)
            for at, given in zip(self._steps, self._workload.containers):
                if absent := self._absent and self._absent & given.requests.keys():
                    raise MisfitError(f"the node has no {min(absent)}")
                if at.requests:
                    mask = managers.admit(at.name, at.requests, at.runs_on, within)
                    homes += [f"{at.name} in {managers.named(mask)}"] if at.runs_on else []
        except MisfitError as misfit:
            return self._refusal(misfit, at, homes if self._aligns else [])
        except TooWideError as cause:
            return Verdict(True, f"not checked: {cause}")
        warnings = (*self._warnings, *self._doubts(report, managers))
        if not self._aligns:
            return Verdict(True, unchecked, None, warnings)
        if within:
            homes = [f"pod in {managers.named(within)}"]
        if not homes:
            return Verdict(True, f"needs no alignment: {self._why_free()}", None, warnings)
        return Verdict(True, ", ".join(homes), None, warnings, "can be aligned")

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
