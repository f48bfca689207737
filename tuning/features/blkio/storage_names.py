"""From storage as people name it to block devices."""

from collections.abc import Iterable

from tuning.model.blkio import Location
from tuning.model.snapshot import Storage


def find(selector: str, name: str, storage: Storage) -> Location:
    """`selector` is path, device or volumeGroup."""
    if selector == "volumeGroup":
        disks = storage.volume_groups.get(name, ())
        return Location(disks, disks, "" if disks else f"there is no volumeGroup {name}")
    key = name if selector == "device" else holder(real_path(name, storage), storage.mounts)
    disks = (storage.devices if selector == "device" else storage.mounts).get(key, ())
    if disks:
        return Location(disks, storage.stacked.get(key, disks))
    if selector == "device":
        return Location(fault=f"there is no device {name}")
    return Location(fault=f"{name} is not on a local disk, or {key or 'it'} is not mounted")


def real_path(path: str, storage: Storage) -> str:
    link = holder(path, storage.links)
    return storage.links[link] + path[len(link) :] if link else path


def holder(path: str, folders: Iterable[str]) -> str:
    """The innermost of the folders that holds the path."""
    holders = (each for each in folders if f"{path}/".startswith(f"{each.rstrip('/')}/"))
    return max(holders, key=len, default="")
