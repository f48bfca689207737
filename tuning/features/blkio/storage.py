"""Which block devices and physical disks lie beneath a device, a mount or a volume group."""

import os
import posixpath
import re
from collections.abc import Callable

from tuning.features.blkio.storage_names import holder
from tuning.host import systemd
from tuning.host.cgroups.tree import Cgroups
from tuning.host.machine import Machine
from tuning.model.blkio import BFQ_SYSTEMD, Location
from tuning.model.layout import UNIT_DIR, is_safe_name
from tuning.model.snapshot import Disk, Storage

_NOT_DISKS = ("loop", "ram", "zram", "sr", "fd", "nbd")
_FLEETING = re.compile(
    r"/(run|proc|sys|dev|snap|var/lib/containers/storage)/.|/var/lib/docker/(?!volumes$)."
    r"|.*/(kubelet/(pods|plugins)|pods/[0-9a-f-]{32,}|plugins/kubernetes.io)/."
)
_LVM_BACKUPS = "/etc/lvm/backup"
MOUNTS = "/proc/self/mountinfo"
_LINK_HOMES = ("", "/var", "/var/lib", "/var/lib/rancher", "/data", "/mnt", "/opt", "/srv")


def read_storage(machine: Machine) -> Storage:
    names = [name for name in machine.names("/sys/class/block") if not name.startswith(_NOT_DISKS)]
    places = {name: place for name in names for place in [locate(machine, name)] if place.disks}
    devices = {f"/dev/{name}": place for name, place in places.items()}
    for link in (*machine.glob("/dev/disk/by-*/*"), *machine.glob("/dev/md/*")):
        if machine.resolve(link) in devices and "/by-diskseq/" not in link:
            devices[link] = devices[machine.resolve(link)]
    groups: dict[str, set[str]] = {}
    for name, place in places.items():
        if mapped := machine.value(f"/sys/class/block/{name}/dm/name"):
            devices[f"/dev/mapper/{mapped}"] = place
        if machine.value(f"/sys/class/block/{name}/dm/uuid").startswith("LVM-"):
            # Device-mapper doubles the dashes within each of the two names.
            path = mapped.replace("--", "\0").replace("-", "/", 1).replace("\0", "-")
            group, _, volume = path.partition("/")
            devices[f"/dev/{group}/{volume}"] = place
            groups.setdefault(group, set()).update(place.disks)
    # sysfs knows a group only by its active volumes, and a CSI driver's group may have none yet.
    for group in machine.names(_LVM_BACKUPS):
        for uuid in re.findall(r'\bid = "(.+)"', machine.value(f"{_LVM_BACKUPS}/{group}")):
            if member := devices.get(f"/dev/disk/by-id/lvm-pv-uuid-{uuid}"):
                groups.setdefault(group, set()).update(member.disks)
    mounts = mounted(machine, lambda point: not _FLEETING.match(point))
    # Or a path on a mount that is late or lost would lead to the disk around it.
    for point in _expected_mounts(machine):
        if point not in mounts and not _FLEETING.match(point):
            mounts.setdefault(machine.resolve(point), Location())
    has_bfq = _has_bfq_module(machine)
    physical = [name for name, place in places.items() if place.disks == (name,)]
    return Storage(
        disks=tuple(_disk(machine, name, has_bfq) for name in physical),
        devices={path: place.disks for path, place in devices.items()},
        mounts={point: place.disks for point, place in mounts.items()},
        volume_groups={group: tuple(sorted(disks)) for group, disks in groups.items()},
        links=_links(machine, mounts),
        stacked={
            path: place.devices
            for path, place in {**devices, **mounts}.items()
            if place.disks and place.devices != place.disks
        },
    )


def locate(machine: Machine, name: str) -> Location:
    """The kernel takes a limit for any block device but a partition."""
    return Location(tuple(sorted(_beneath(machine, name))), (_whole(machine, name),))


def names_by_number(machine: Machine) -> dict[str, str]:
    names = filter(is_safe_name, machine.names("/sys/class/block"))
    return {machine.value(f"/sys/class/block/{name}/dev"): name for name in names}


def _whole(machine: Machine, name: str) -> str:
    home = f"/sys/class/block/{name}"
    if machine.exists(f"{home}/partition"):
        return posixpath.basename(posixpath.dirname(machine.resolve(home)))
    return name


def _beneath(machine: Machine, name: str) -> set[str]:
    name = _whole(machine, name)
    home = f"/sys/class/block/{name}"
    members = machine.names(f"{home}/slaves")
    if members and not machine.exists(f"{home}/mq"):  # dm-multipath schedules requests itself
        return {disk for member in members for disk in _beneath(machine, member)}
    usable = is_safe_name(name) and not name.startswith(_NOT_DISKS)
    return {name} if usable and machine.value(f"{home}/hidden") != "1" else set()


def _has_bfq_module(machine: Machine) -> bool:
    """The kernel loads it on demand, and lists it as a scheduler only after that."""
    release = machine.value("/proc/sys/kernel/osrelease")
    return b"/bfq.ko" in (machine.read_bytes(f"/lib/modules/{release}/modules.dep") or b"")


def _disk(machine: Machine, name: str, has_bfq_module: bool) -> Disk:
    schedulers = machine.value(f"/sys/block/{name}/queue/scheduler")
    controls = []
    has_bfq = "bfq" in schedulers or (has_bfq_module and "[" in schedulers)
    if has_bfq and not (Cgroups(machine).version == 2 and systemd.is_older(machine, BFQ_SYSTEMD)):
        controls.append("bfq")
    has_queue = "[" in schedulers or machine.exists(f"/sys/block/{name}/mq")
    if has_queue and machine.exists("/sys/fs/cgroup/io.cost.qos"):
        controls.append("iocost")
    return Disk(name, machine.value(f"/sys/block/{name}/queue/rotational") == "1", tuple(controls))


def mounted(machine: Machine, is_wanted: Callable[[str], bool]) -> dict[str, Location]:
    """By mount point. One that is on no block device has its filesystem's type as the fault."""
    names, mounts = names_by_number(machine), {}
    # A btrfs mount names only one of its devices.
    filesystems = map(machine.names, machine.glob("/sys/fs/btrfs/*/devices"))
    pools = {member: members for members in filesystems for member in members}
    # Not splitlines(): a pod's subPath can hold a carriage return, which is not escaped.
    for line in filter(None, machine.value(MOUNTS).split("\n")):
        fields = line.split(" ")
        point = _unescaped(fields[4])
        if not is_wanted(point):
            continue
        kind, source = fields[fields.index("-") + 1 :][:2]
        name = names.get(fields[2])
        if name is None and source.startswith("/dev/"):  # btrfs has an anonymous device number
            name = posixpath.basename(machine.resolve(source))
        members = pools.get(name, [name]) if name and name in names.values() else []
        places = [locate(machine, member) for member in members]
        mounts[point] = Location(
            tuple(sorted({disk for place in places for disk in place.disks})),
            tuple(sorted({device for place in places for device in place.devices})),
            "" if places else f"it is on {kind}, which is no block device",
        )
    return mounts


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _expected_mounts(machine: Machine) -> list[str]:
    points = re.findall(r"^[ \t]*[^#\s]\S*[ \t]+(/\S*)", machine.value("/etc/fstab"), re.MULTILINE)
    for unit in machine.glob(f"{UNIT_DIR}/*.mount"):
        points += re.findall(r"^Where=(/.*)", machine.value(unit), re.MULTILINE)
    return [posixpath.normpath(_unescaped(each)) for each in points]


def _links(machine: Machine, mounts: dict[str, Location]) -> dict[str, str]:
    """It enters no mount that is not on a local disk: a dead one would never answer."""

    def is_local(path: str) -> bool:
        return bool(mounts.get(holder(path, mounts), Location()).disks)

    links = {}
    for home in filter(is_local, _LINK_HOMES):
        for path in (f"{home}/{name}" for name in machine.names(f"{home}/")):
            if path not in mounts and (target := machine.link(path)):
                target = posixpath.normpath(posixpath.join(f"{home}/", target))
                if not is_local(target):
                    links[path] = target
                elif os.path.isdir(machine.path(path)):
                    links[path] = machine.resolve(path)
    return links
