"""Which pods get an isolated partition, and what the cgroups above them must hold for it."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence

from tuning.model.allocation import Allocation
from tuning.model.idset import EMPTY, IdSet, union
from tuning.model.intent import ISOLATED, RESERVED
from tuning.model.kube.placement import Partitions, Placement


def why_ineligible(placement: Placement, kubelet_pins_pods: bool) -> str:
    """For a pod that asks. Empty if only the kernel can stand in its way."""
    if kubelet_pins_pods:
        return "under kubelet's static policy, pods' CPUs are kubelet's to write"
    if placement.shared:
        return "part of it runs on the shared pool, and a partition shares no CPU"
    return "" if placement.is_dedicated else "it has no dedicated CPUs"


def why_unsupported(cgroup_version: int) -> str:
    if cgroup_version == 1:
        return "cgroup v1 has no cpuset partitions"
    return "this kernel has no cpuset.cpus.exclusive, which came with Linux 6.7"


def spare_cpus(allocation: Allocation, placements: Sequence[Placement]) -> list[int]:
    """Those that can be a stand-in, best first.

    The kernel refuses an exclusive set that covers all of a sibling's CPUs.
    """
    sets = allocation.cpus
    homes = [cpus for name, cpus in sets.items() if name != RESERVED]
    homes += [each.pod_cpus for each in placements]
    spare = union(sets.values()) - union(cpus for cpus in homes if len(cpus) == 1)
    return sorted(spare, key=lambda cpu: (cpu not in sets[RESERVED], cpu in sets[ISOLATED], cpu))


def lay_out(
    pods: Mapping[str, IdSet], qos_parents: Iterable[str], spare: Sequence[int], held: Partitions
) -> Partitions:
    """Every cgroup above a partition passes its CPUs down.

    A partition may share no CPU with a sibling, and a Guaranteed pod's siblings include the wide
    QoS parents. The kernel compares a sibling's exclusive set instead if it has one, so each gets
    a stand-in: one CPU that its own parent does not pass down, and that therefore has no effect.
    """
    parents: dict[str, IdSet] = {}
    for cgroup, cpus in pods.items():
        while cgroup := posixpath.dirname(cgroup):
            parents[cgroup] = parents.get(cgroup, EMPTY) | cpus
    homes, taken = set(map(posixpath.dirname, pods)), union(pods.values())
    for parent in qos_parents:
        if parent not in parents and posixpath.dirname(parent) in homes:
            # Siblings are written one by one, and may not overlap even in between.
            others = {**held.parents, **parents, parent: taken}
            unfree = union(others.values())
            free = [cpu for cpu in spare if cpu not in unfree]
            own = [cpu for cpu in free if held.parents.get(parent) == frozenset({cpu})]
            parents[parent] = frozenset((own or free)[:1])
    return Partitions(dict(pods), parents)
