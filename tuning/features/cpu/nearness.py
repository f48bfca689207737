"""What `near` names on one machine, and how a set that asks for it is divided among NUMA nodes."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tuning.model.errors import InputError, refusal
from tuning.model.idset import IdSet, format_list, union
from tuning.model.quantity import counted
from tuning.model.topology import DEVICE_KINDS, Device, NumaNode, Topology

# RAID, device-mapper and partitions. Their names come and go, so no snapshot has them.
_STACKED_DISK = re.compile(
    r"(md|dm-|bcache|drbd)[\d*?\[].*|md|([shv]|xv)d[a-z]+\d+|nvme\d+n\d+p\d+"
)
NAME_THE_DISKS = (
    "For an array, a volume or a partition, name the disks under it: `lsblk -s` lists them."
)


@dataclass(frozen=True)
class Nearness:
    label: str
    homes: tuple[NumaNode, ...]  # the devices' nodes, with the most devices first
    others: tuple[NumaNode, ...]  # the other nodes with CPUs, nearest first
    unplaced: tuple[str, ...]  # devices that match, and whose node is unknown

    @property
    def cpus(self) -> IdSet:
        return union(node.cpus for node in self.homes)

    def missed(self, cpus: IdSet) -> IdSet:
        """The devices' nodes on which a set has nothing."""
        return frozenset(node.id for node in self.homes if not node.cpus & cpus)

    def reason(self, cpus: IdSet) -> str:
        far = len(cpus - self.cpus)
        return f"{far} of {len(cpus)} not near {self.label}" if far else f"near {self.label}"

    def warnings(self, name: str, cpus: IdSet, sets: dict[str, IdSet]) -> list[str]:
        found, homes = [], frozenset(node.id for node in self.homes)
        if far := cpus - self.cpus:
            rivals = [
                f", and {other} has {len(ids & self.cpus)}"
                for other, ids in sets.items()
                if other != name and ids & self.cpus
            ]
            found.append(
                f"{len(far)} of the {counted(len(cpus), 'CPU')} of {name} "
                f"{'is' if len(far) == 1 else 'are'} not near {self.label}: {format_list(far)}. "
                f"There are {len(self.cpus)} on {named('NUMA node', homes)}{''.join(rivals)}."
            )
        if (missed := self.missed(cpus)) and missed != homes:
            where = named("NUMA node", missed)
            found.append(f"{name} has no CPU on {where}, where some of {self.label} is too.")
        if self.unplaced:
            found.append(
                f"The firmware gives no NUMA node for {', '.join(self.unplaced)}, so {name} is "
                f"placed by the rest of {self.label}."
            )
        return found


def named(noun: str, ids: IdSet) -> str:
    return f"{noun}{'s' if len(ids) > 1 else ''} {format_list(ids)}"


def far_end_first(topology: Topology) -> list[NumaNode]:
    return sorted(topology.cpu_nodes, key=lambda node: (not node.has_memory, -min(node.cpus)))


def nearness(topology: Topology, near: str, field: str) -> Nearness:
    """Raises InputError for a word that leads to no NUMA node."""
    order, nodes = far_end_first(topology), {node.id: node for node in topology.nodes}

    def nearest_first(among: Sequence[NumaNode], to: Sequence[NumaNode]) -> list[NumaNode]:
        def distance(node: NumaNode) -> int:
            return min(each.distances.get(node.id, 255) for each in to)

        return sorted(among, key=lambda node: (not node.has_memory, distance(node)))

    homes: dict[Device, NumaNode | None] = {}
    for word in near.split(","):
        devices = _matching(topology, word)
        if not devices:
            raise _no_such_device(topology, word, field)
        for device in devices:
            node = order[0] if len(order) == 1 else nodes.get(device.node)
            homes[device] = node if not node or node.cpus else nearest_first(order, [node])[0]
        if not any(homes[device] for device in devices):
            cause = f"the firmware does not say which NUMA node {word} is on"
            raise refusal(field, cause, "Name the node with `numaNodes` instead.")
    held = [node for node in homes.values() if node]
    whole = [node for device, node in homes.items() if not device.parent]
    own = sorted((node for node in order if node in held), key=lambda node: -whole.count(node))
    others = nearest_first([node for node in order if node not in held], own)
    unplaced = (device.label for device, node in homes.items() if not node)
    return Nearness(near.replace(",", ", "), tuple(own), tuple(others), tuple(unplaced))


def _matching(topology: Topology, word: str) -> list[Device]:
    """A name comes first, since an interface may be called `nic`."""
    devices, name = topology.all_devices, word.removeprefix("/dev/")
    address = name.lower()
    # lspci leaves out a domain of 0, and nvidia-smi gives it eight digits.
    if match := re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f*?]{2}:[^:]+)", address):
        address = f"{int(match[1] or '0', 16):04x}:{match[2]}"
    by_name = [each for each in devices if any(fnmatchcase(own, name) for own in each.names)]
    by_address = (e for e in devices if ":" in name and fnmatchcase(e.address, address))
    return by_name or [*by_address, *(each for each in devices if each.kind == name.lower())]


def _no_such_device(topology: Topology, word: str, field: str) -> InputError:
    known = [own for each in topology.all_devices for own in (*each.names, each.address, each.kind)]
    closest = difflib.get_close_matches(word.removeprefix("/dev/"), {*known} - {""}, 8, cutoff=0)
    fix = f"The machine has: {', '.join(closest) or 'none that it reports'}."
    if _STACKED_DISK.fullmatch(word.removeprefix("/dev/")):
        fix = f"{NAME_THE_DISKS}\n{fix}"
    is_kind = word.lower() in DEVICE_KINDS
    if not topology.devices and (is_kind or ":" in word):
        fix += "\nNo PCI devices are recorded for it. If this is a snapshot, take a new one."
    what = word if is_kind else f"GPU, NIC or disk that matches {word}"
    return refusal(field, f"there is no {what}", fix)
