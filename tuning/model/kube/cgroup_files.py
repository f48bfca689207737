"""The files of a pod's cgroup that hold one number."""

from __future__ import annotations

from typing import NamedTuple

from tuning.model import layout

_LARGEST_PAGE = 1 << 16


class CgroupFile(NamedTuple):
    name: str  # systemd's property
    controller: str
    v2: str
    v1: str = ""  # empty where v1 has none
    v1_name: str = ""  # systemd's property there, where that differs
    kills: bool = False  # a value below the pod's memory use would


# In millicores, whatever its period.
CPU_QUOTA = CgroupFile(layout.QUOTA, "cpu", "cpu.max", "cpu.cfs_quota_us")


class CgroupKey(NamedTuple):
    """One value of a pod or of a container."""

    cgroup: str
    device: str  # empty where the value is not for one device
    name: str


def is_limit(name: str, wanted: int | None, found: int | None) -> bool:
    """The kernel rounds memory down to a page."""
    if name.startswith("Memory") and wanted is not None and found is not None:
        return 0 <= wanted - found < _LARGEST_PAGE
    return wanted == found
