"""A pod's containers, one by one: what each is told, and what each has."""

from collections.abc import Iterator, Mapping

from tuning.model.idset import IdSet, format_list
from tuning.model.kube.placement import (
    DEDICATED_CPUS,
    SHARED_POOL_CPUS,
    CgroupReading,
    Placement,
    PodCgroup,
)
from tuning.model.live import Live
from tuning.model.pod_scheme import MONITOR, container_in

WITHOUT_NRI = "none: it started without NRI"


def environment(placement: Placement, container: str) -> dict[str, IdSet]:
    own = placement.dedicated_to(container)
    if own and placement.request.shared_cpus:
        return {DEDICATED_CPUS: own, SHARED_POOL_CPUS: placement.shared}
    return {DEDICATED_CPUS: own} if own else {}


def shown_environment(lists: Mapping[str, IdSet]) -> str:
    return " ".join(f"{name}={format_list(cpus)}" for name, cpus in sorted(lists.items()))


def named_readings(cgroup: PodCgroup, live: Live) -> dict[str, CgroupReading]:
    """Of the running containers that the pod's status names."""
    ids = next((e.container_ids for e in live.pods or () if e.cgroup_uid == cgroup.uid), {})
    return {
        name: reading
        for scope, reading in cgroup.containers.items()
        if not MONITOR.fullmatch(scope) and (name := container_in(scope, ids))
    }


def may_run_unnamed(cgroup: PodCgroup, live: Live) -> bool:
    """Whether a cgroup that the pod's status does not name can be other than its sandbox's."""
    named = named_readings(cgroup, live)
    scopes = [each for each in cgroup.containers if not MONITOR.fullmatch(each)]
    lasting = next((e.containers for e in live.pods or () if e.cgroup_uid == cgroup.uid), {})
    # CRI-O runs no sandbox for most pods.
    is_doubtful = lasting.keys() - named.keys() and any(e.startswith("crio-") for e in scopes)
    return len(scopes) - len(named) > (0 if is_doubtful else 1)


def outdated(placement: Placement, cgroup: PodCgroup, live: Live) -> list[str]:
    """The containers that were told other lists than they have now."""
    return [
        name
        for name, reading in named_readings(cgroup, live).items()
        if (wanted := environment(placement, name)) and reading.environment not in (wanted, {})
    ]


def container_lines(
    placement: Placement, cgroup: PodCgroup, live: Live, cgroup_version: int
) -> Iterator[str]:
    for name, reading in sorted(named_readings(cgroup, live).items()):
        how = ""
        if placement.dedicated_to(name):
            is_early = reading.environment and (cgroup_version == 2 or not placement.containers)
            how = ", placed through NRI" if is_early else ", placed after its start"
            how += ", with its environment" if reading.environment else ", with no environment"
        yield f"{name}: {format_list(reading.cpus)}{how}"
