"""What has CPUs of its own needs no quota. What loses them gets its quota back."""

from collections.abc import Iterable, Mapping

from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.limits import LimitFiles
from tuning.host.cgroups.reconciler import Reconciler, Values, load_originals
from tuning.model import layout
from tuning.model.kube.placement import Placement
from tuning.model.pod_scheme import CPU_QUOTA, CgroupKey, container_in


def quota_files(reconciler: Reconciler) -> LimitFiles:
    return LimitFiles(reconciler, layout.ORIGINAL_QUOTAS, [CPU_QUOTA])


def lift_quotas(
    reconciler: Reconciler,
    files: LimitFiles,
    dedicated: Iterable[tuple[str, Placement]],
    container_ids: Mapping[str, Mapping[str, str]],
    writes: Writes,
) -> None:
    """`dedicated` has each pod's cgroup. A container that cannot be named yet stays as it is."""
    cgroups, lifted, unnamed = reconciler.cgroups, [], []
    for pod, placement in dedicated:
        lifted.append(pod)
        for cgroup in cgroups.with_leaves(*cgroups.containers(pod)):
            name = container_in(cgroup, container_ids.get(placement.uid, {}))
            if name is None and placement.containers:
                unnamed.append(cgroup)
            elif placement.dedicated_to(name or ""):
                lifted.append(cgroup)
    files.lasting = {CgroupKey(each, "", layout.QUOTA): None for each in lifted}
    reconciler.hold(files, files.lasting, writes, None, unnamed, _never_set(reconciler))


def restore_quotas(reconciler: Reconciler, writes: Writes) -> None:
    reconciler.hold(quota_files(reconciler), {}, writes, never_set=_never_set(reconciler))
    reconciler.machine.delete(layout.NRI_QUOTAS)


def _never_set(reconciler: Reconciler) -> Values:
    """Those that the NRI plugin kept from new containers, and that have yet to come back."""
    kept = load_originals(reconciler.machine, layout.NRI_QUOTAS)
    return {key: value for key, value in kept.items() if not reconciler.cgroups.quota(key.cgroup)}
