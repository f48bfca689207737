"""Where pods' own volumes are, from kubelet's folders and the node's mounts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tuning.features.blkio.storage import locate, mounted, names_by_number
from tuning.features.blkio.storage_names import holder, real_path
from tuning.host.machine import Machine
from tuning.model.blkio import Location
from tuning.model.kube.pod import Pod, Volume
from tuning.model.snapshot import Storage

# Kubelet keeps these in a plain folder of its own, unless it mounts a tmpfs there.
_FOLDER_KINDS = ("emptyDir", "configMap", "gitRepo")


def locate_volumes(
    machine: Machine, kubelet_root: str, pods: Sequence[Pod], storage: Storage
) -> dict[str, dict[str, Location]]:
    """By pod UID and name. Nothing here touches a volume, which may be a dead network mount."""
    pods = [pod for pod in pods if pod.volumes]
    if not pods:
        return {}
    top = f"{machine.resolve(kubelet_root)}/pods/"
    homes = tuple(f"{top}{pod.cgroup_uid}/" for pod in pods)
    mounts = mounted(machine, lambda point: not point.startswith(top) or point.startswith(homes))
    return {
        pod.cgroup_uid: {
            each.name: _volume(machine, home, each, mounts, storage) or _absent(each, pod)
            for each in pod.volumes
        }
        for pod, home in zip(pods, homes)
    }


def _volume(
    machine: Machine, home: str, volume: Volume, mounts: Mapping[str, Location], storage: Storage
) -> Location | None:
    if volume.host_path.startswith("/dev/"):
        return _raw(machine, volume.host_path) or mounts.get(holder(volume.host_path, mounts))
    if volume.host_path:
        return mounts.get(holder(real_path(volume.host_path, storage), mounts))
    if volume.is_unbound:
        return None
    for plugin in machine.names(f"{home}volumeDevices"):
        if raw := _raw(machine, f"{home}volumeDevices/{plugin}/{volume.folder}"):
            return raw
    for plugin in machine.names(f"{home}volumes"):
        folder = f"{home}volumes/{plugin}/{volume.folder}"
        for point in (f"{folder}/mount", folder):
            if point in mounts:
                return mounts[point]
        if volume.kind in _FOLDER_KINDS and machine.exists(folder):
            return mounts.get(holder(folder, mounts))
    return None


def _raw(machine: Machine, path: str) -> Location | None:
    number = machine.device_number(path)
    name = names_by_number(machine).get(number) if number else None
    return locate(machine, name) if name else None


def _absent(volume: Volume, pod: Pod) -> Location:
    """Kubelet mounts volumes before it starts a container, so until then this is no fault."""
    if not pod.container_ids:
        return Location()
    if volume.is_unbound:
        return Location(fault=f"its claim {volume.claim} could not be read")
    return Location(fault="it is not mounted")
