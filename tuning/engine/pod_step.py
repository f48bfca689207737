"""The pods' part of a transaction: the agent's work, done once, or taken back."""

from __future__ import annotations

from collections.abc import Sequence

from tuning.features.blkio.files import IoFiles
from tuning.features.blkio.holder import release_io
from tuning.features.blkio.round import IoKeeper
from tuning.features.blkio.store import has_io_work
from tuning.features.cpu.reservation import in_force
from tuning.features.cpu.settings import pod_scheme
from tuning.features.pods.placer import PodPlacer
from tuning.host import store
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.limits import PodLimits
from tuning.host.cgroups.reconciler import PodCgroups
from tuning.host.cgroups.tree import Cgroups
from tuning.host.kubelet.pins import pinned_by_kubelet
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.kube.pod import Pod
from tuning.model.kube.pod_scheme import is_pod_group
from tuning.model.ledger import Desired
from tuning.model.reservation import Reservation
from tuning.model.setting import Change
from tuning.model.snapshot import Kubelet

_UNPINNING = (("cpuManagerPolicy", "none"), ("memoryManagerPolicy", "None"))


def tune_pods(
    machine: Machine,
    changes: Sequence[Change],
    desired: Desired,
    reservation: Reservation,
    kubelet: Kubelet,
    pods: Sequence[Pod] | None,
) -> None:
    pinned = pinned_by_kubelet(machine, kubelet.root_dir)
    topology = read_topology(machine)
    desired, _ = in_force(desired, reservation, topology)
    if not desired.allocation:  # otherwise the agent stays, and puts back what it must
        _require_no_failure(PodLimits(machine).hold({}, {}).failures + release_io(machine))
    elif desired.intent and has_io_work(machine, desired.intent, pods):
        IoKeeper(machine, desired.intent, desired, store.load_ledger(machine)).round(pods, False)
    if any(layout.weight_parts(each.target) for each in changes):
        _gather_processes(machine, kubelet)
    if desired.intent and desired.allocation and desired.pod_scheme:
        keeper = PodPlacer(
            machine, desired.intent, desired.allocation, desired.pod_scheme, topology
        )
        # Only the node's own settings decide a transaction, and verifying reads those.
        keeper.round(pods, pinned)
        if keeper.unsaved:
            raise HostError(keeper.unsaved)
    elif machine.exists(store.CHECKPOINT) or any(
        is_pod_group(each.target.name) or (each.target.attribute, each.after) in _UNPINNING
        for each in changes
    ):
        # Leaving a static policy, kubelet leaves its containers where it pinned them.
        _require_no_failure(PodCgroups(machine, pod_scheme(kubelet)).release(pinned))


def _gather_processes(machine: Machine, kubelet: Kubelet) -> None:
    """On v1, a unit's first weight scatters pods' processes, and when the last one goes, systemd
    deletes their blkio cgroups as well."""
    cgroups, scheme = Cgroups(machine), pod_scheme(kubelet)
    if cgroups.version == 2 or "io" not in cgroups.controllers():
        return
    files, writes = IoFiles(machine, cgroups), Writes(cgroups)
    for pod in cgroups.pods(scheme).values():
        for cgroup in (pod.cgroup, *cgroups.containers(pod.cgroup)):
            with writes.to(cgroup):
                machine.make_folder(cgroups.path(cgroup, "io"))
    files.bring_back(files.homes(scheme).values(), writes)


def _require_no_failure(failures: Sequence[str]) -> None:
    if failures:
        raise HostError("\n".join(failures))
