"""Every container's effective CPUs and memory, against where its pod belongs."""

from collections.abc import Iterator, Mapping

from tuning.features.pods.changes import differences, pod_target
from tuning.features.pods.containers import (
    WITHOUT_NRI,
    environment,
    may_run_unnamed,
    named_readings,
    outdated,
    shown_environment,
)
from tuning.features.pods.partition_checks import partition_checks
from tuning.features.pods.placements import planned_placements
from tuning.model.idset import format_list
from tuning.model.kube.placement import Placement, PodCgroup
from tuning.model.ledger import Desired
from tuning.model.live import CpuState, Live
from tuning.model.pod_scheme import MONITOR
from tuning.model.setting import Change, Check, Status, Target, drift_check
from tuning.model.snapshot import Snapshot


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    placements = planned_placements(desired, snapshot, live)
    known = {each.uid for each in placements}
    if desired.allocation and live.pods is None and live.cgroups.keys() - known:
        advice = f"The pods could not be read: {live.pods_error}"
        yield Check("pods", Status.UNKNOWN, "each on its own set", None, advice, decisive=False)
    advice = snapshot.agent_advice
    yield from partition_checks(desired, snapshot, live, placements, advice)
    if desired.kubelet_pins_pods:
        yield from _kubelets_assignments(live.cpu_state, live) if live.cpu_state else ()
        return
    for placement in placements:
        request, cgroup = placement.request, live.cgroups.get(placement.uid)
        if placement.problem:
            wanted = "a valid marking" if request.fault else "CPUs of its own"
            target = pod_target(request.name, "placement")
            yield drift_check(target, False, wanted, placement.home, f"{placement.problem}.")
        if cgroup and desired.pod_scheme:
            faults = list(differences(placement, cgroup, live))
            for attribute, wanted, found in faults:
                yield drift_check(pod_target(request.name, attribute), False, wanted, found, advice)
            if not faults:
                cpus = format_list(placement.pod_cpus)
                yield drift_check(pod_target(request.name), True, cpus, cpus, "")
            if placement.is_dedicated:
                yield _exclusivity(placement, placements, live, advice)
            if placement.shared:
                yield from _containers(placement, cgroup, live)


def _containers(placement: Placement, cgroup: PodCgroup, live: Live) -> Iterator[Check]:
    if placement.containers and may_run_unnamed(cgroup, live):
        target = str(pod_target(placement.name, "containers"))
        advice = (
            "The pod's status does not name every container that runs. Try again shortly. "
            "If it lasts, the runtime has lost one: delete the pod."
        )
        yield Check(target, Status.UNKNOWN, "each on its own set", None, advice, decisive=False)
    for name, reading in named_readings(cgroup, live).items():
        if wanted := environment(placement, name):
            lists, found = shown_environment(wanted), shown_environment(reading.environment)
            advice = "Its CPUs have changed since it started. Restart the container."
            holds = name not in outdated(placement, cgroup, live)
            subject = pod_target(placement.name, f"container {name} environment")
            yield drift_check(subject, holds, lists, found or WITHOUT_NRI, advice)


def _exclusivity(own: Placement, placements: list[Placement], live: Live, advice: str) -> Check:
    names = {each.uid: each.name for each in placements}
    others = [
        names.get(uid, f"pod {uid}")
        for uid, cgroup in live.cgroups.items()
        if uid != own.uid and any(each.cpus & own.cpus for each in cgroup.readings)
    ]
    others += [
        name
        for each in live.affinities
        if not each.pod_uid and each.cpus & own.cpus
        for name in each.examples
    ]
    target = pod_target(own.name, "others on its CPUs")
    return drift_check(target, not others, "none", ", ".join(others) or "none", advice)


def _kubelets_assignments(state: CpuState, live: Live) -> Iterator[Check]:
    """Sandboxes are left out: kubelet does not place them."""
    advice = "Kubelet assigned it other CPUs, and does not notice. Restart the container."
    for pod in live.pods or () if state.policy == "static" else ():
        cgroup = live.cgroups.get(pod.cgroup_uid)
        for name, container_id in pod.container_ids.items() if cgroup else ():
            wanted = state.entries.get(pod.cgroup_uid, {}).get(name, state.default)
            for scope, reading in cgroup.containers.items() if cgroup else ():
                if container_id in scope and not MONITOR.fullmatch(scope):
                    target = pod_target(str(pod), f"container {name}")
                    lists = format_list(wanted), format_list(reading.cpus)
                    yield drift_check(target, reading.cpus == wanted, *lists, advice)
