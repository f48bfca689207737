"""The policies that find a dedicated pod its CPUs and its memory."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tuning.features.cpu import picking
from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.kube.placement import Placement, PodRequest
from tuning.model.quantity import counted, rough_bytes
from tuning.model.topology import NumaNode, Topology


class NoRoomError(Exception):
    """The message shows the arithmetic."""


def is_bound(request: PodRequest, topology_policy: str) -> bool:
    return request.numa_binding or topology_policy in ("restricted", "single-numa-node")


@dataclass
class IsolatedSet:
    """The isolated set, part-way through one placement."""

    topology: Topology
    isolated: IdSet
    topology_policy: str
    free: IdSet
    not_yet_left: IdSet = EMPTY
    bound_memory: dict[int, int] = field(default_factory=dict)  # bytes requested, by node
    taken_pages: dict[tuple[int, str], int] = field(default_factory=dict)  # by node and resource

    def nodes_of(self, cpus: IdSet) -> list[NumaNode]:
        return [node for node in self.topology.cpu_nodes if node.cpus & cpus]

    def memory_beside(self, cpus: IdSet) -> IdSet:
        return frozenset(map(self.topology.nearest_memory, self.nodes_of(cpus)))

    def binds(self, request: PodRequest) -> bool:
        return is_bound(request, self.topology_policy)


class ResourcePolicy(Protocol):
    def refine(self, proposals: Sequence[Placement], room: IsolatedSet) -> list[Placement]:
        """The proposals with this resource settled, best first. Raises NoRoomError for none."""

    def commit(self, placement: Placement, room: IsolatedSet) -> None:
        """Take the chosen placement's share out of the set."""


class CpuPolicy:
    """Whole cores. A proposal arrives with the CPUs that its pod holds, and never loses them."""

    def refine(self, proposals: Sequence[Placement], room: IsolatedSet) -> list[Placement]:
        refined = [
            replace(each, cpus=cpus) for each in proposals for cpus in _cpu_choices(each, room)
        ]
        if not refined:
            raise NoRoomError(_cpu_arithmetic(proposals[0], room))
        return refined

    def commit(self, placement: Placement, room: IsolatedSet) -> None:
        room.free -= placement.cpus


def _whole(millis: int) -> int:
    return max(1, math.ceil(millis / 1000))


def _needed(start: Placement, room: IsolatedSet) -> int:
    """No two containers share a core, so each is rounded up by itself."""
    if not start.request.containers:
        return _whole(start.request.cpu_millis)
    threads = max((len(core) for core in room.topology.cores if core & room.isolated), default=1)
    total = 0
    for name, millis in start.request.containers.items():
        held = len(start.containers.get(name, ()))
        total += held + math.ceil(max(0, _whole(millis) - held) / threads) * threads
    return total


def divide(placement: Placement, room: IsolatedSet) -> Placement:
    """Among the named containers, each of which keeps what it holds. The largest gets the rest."""
    asked = placement.request.containers
    if not asked:
        return placement
    own = {name: placement.containers.get(name, EMPTY) for name in asked}
    spare = placement.cpus - union(own.values())
    cores = [core & spare for core in room.topology.cores if core & spare]
    cores.sort(key=len, reverse=True)
    largest_first = sorted(asked, key=lambda name: (-asked[name], name))
    for name in largest_first:
        while cores and len(own[name]) < _whole(asked[name]):
            own[name] |= cores.pop(0)
    own[largest_first[0]] |= union(cores)
    return replace(placement, containers=own)


def _cpu_choices(start: Placement, room: IsolatedSet) -> Iterator[IdSet]:
    request, held, needed = start.request, start.cpus, _needed(start, room)
    if request.numa_exclusive:
        yield from (cpus for cpus in _whole_nodes(held, room) if len(cpus) >= needed)
        return
    home = room.nodes_of(held)
    on_one_node = request.numa_binding or room.topology_policy == "single-numa-node"
    if on_one_node and len(home) > 1:
        return
    missing = needed - len(held)
    if missing <= 0:
        yield held
        return
    cores = picking.free_units(room.topology, room.free, whole_cores=True)
    if room.topology_policy != "none" or on_one_node:
        # The fullest node that fits comes first, which keeps whole nodes free for those who ask.
        fullest = sorted(room.nodes_of(room.free), key=lambda node: len(node.cpus & room.free))
        for node in home or fullest:
            within = [core for core in cores if core <= node.cpus]
            with contextlib.suppress(picking.NotEnoughCpusError):
                yield held | picking.take_compact(room.topology, within, missing)
    if not on_one_node:
        with contextlib.suppress(picking.NotEnoughCpusError):
            if room.topology_policy == "none":
                yield held | picking.take_in_order(cores, missing)
                return
            cpus = held | picking.take_compact(room.topology, cores, missing)
            is_restricted = room.topology_policy == "restricted"
            if not is_restricted or len(room.nodes_of(cpus)) <= _fewest_nodes(needed, room):
                yield cpus


def _whole_nodes(held: IdSet, room: IsolatedSet) -> Iterator[IdSet]:
    """Sets of wholly free nodes, the fewest nodes first."""
    base = union(node.cpus for node in room.nodes_of(held))
    if not base <= held | room.free:
        return
    free = (node.cpus for node in room.topology.cpu_nodes if node.cpus <= room.free - base)
    others = sorted(free, key=len)
    if base:
        yield base
    for count in range(len(others)):
        largest = union(others[len(others) - count :])
        yield from (base | largest | last for last in others[: len(others) - count])


def _fewest_nodes(needed: int, room: IsolatedSet) -> int:
    """With the isolated set empty."""
    nodes = room.topology.cpu_nodes
    sizes = sorted((len(node.cpus & room.isolated) for node in nodes), reverse=True)
    enough = (count for count in range(1, len(sizes)) if sum(sizes[:count]) >= needed)
    return next(enough, len(sizes))


def _cpu_arithmetic(start: Placement, room: IsolatedSet) -> str:
    request, held, needed, shape = start.request, start.cpus, _needed(start, room), ""
    if request.numa_exclusive:
        shape = " in whole NUMA nodes of its own"
    elif request.numa_binding or room.topology_policy == "single-numa-node":
        shape = " on one NUMA node"
    elif room.topology_policy == "restricted":
        shape = f" on {counted(_fewest_nodes(needed, room), 'NUMA node')}"
    holds = f" and holds {len(held)}" if held else ""
    asks = f"it needs {counted(needed, 'CPU')}{shape}{holds}"
    if not room.isolated:
        return f"{asks}, and this node's profile isolates none"
    occupied = len(room.not_yet_left)
    taken = len(room.isolated) - len(room.free) - occupied
    leaving = f" − {occupied} that another pod has yet to leave" if occupied else ""
    whole_cores = union(picking.free_units(room.topology, room.free, whole_cores=True))
    by_node = ", ".join(
        f"node {node.id}: {len(node.cpus & whole_cores)} of {len(node.cpus)}"
        for node in room.nodes_of(room.isolated)
    )
    return (
        f"{asks}; {len(room.isolated)} isolated − {taken} assigned{leaving} leaves "
        f"{len(room.free)} (in whole cores, {by_node})"
    )


class MemoryPolicy:
    """A bound pod gets its CPUs' own memory, or the nearest where they have none."""

    def refine(self, proposals: Sequence[Placement], room: IsolatedSet) -> list[Placement]:
        request = proposals[0].request
        if not room.binds(request):
            return list(proposals)
        bound = [bind_memory(each, room) for each in proposals]
        fitting = [each for each in bound if _room(each, room) >= request.memory_bytes]
        if not fitting:
            best = max(bound, key=lambda each: _room(each, room))
            left = max(0, int(_room(best, room)))
            raise NoRoomError(_shortage(request.memory_bytes, "memory", best.mems or (), left))
        return fitting

    def commit(self, placement: Placement, room: IsolatedSet) -> None:
        if room.binds(placement.request) and placement.mems:
            share = placement.request.memory_bytes // len(placement.mems)
            for id_ in placement.mems:
                room.bound_memory[id_] = room.bound_memory.get(id_, 0) + share


def bind_memory(placement: Placement, room: IsolatedSet) -> Placement:
    if not room.binds(placement.request):
        return placement
    return replace(placement, mems=room.memory_beside(placement.cpus))


def _shortage(wanted: int, resource: str, nodes: Iterable[int], left: int) -> str:
    return (
        f"it needs {rough_bytes(wanted)} of {resource} beside its CPUs, and NUMA node "
        f"{format_list(nodes)} has {rough_bytes(left)} unclaimed"
    )


def _room(placement: Placement, room: IsolatedSet) -> float:
    return sum(
        (math.inf if node.memory_bytes is None else node.memory_bytes)
        - node.hugepage_bytes
        - room.bound_memory.get(node.id, 0)
        for node in room.topology.nodes
        if node.id in (placement.mems or ())
    )


class HugePagePolicy:
    """The kernel gives a task the pages nearest its CPU. A bound pod can reach no others."""

    def refine(self, proposals: Sequence[Placement], room: IsolatedSet) -> list[Placement]:
        request = proposals[0].request
        near = [each for each in proposals if not _page_shortage(each, room)]
        if not near and room.binds(request):
            raise NoRoomError(_page_shortage(proposals[0], room))
        return near or list(proposals)

    def commit(self, placement: Placement, room: IsolatedSet) -> None:
        for name, wanted in placement.request.huge_pages.items():
            for id_, free in _free_pages(name, placement, room).items():
                share = min(wanted, free)
                room.taken_pages[id_, name] = room.taken_pages.get((id_, name), 0) + share
                wanted -= share


def _free_pages(name: str, placement: Placement, room: IsolatedSet) -> dict[int, int]:
    homes = room.memory_beside(placement.cpus)
    return {
        node.id: node.hugepages.get(name, 0) - room.taken_pages.get((node.id, name), 0)
        for node in room.topology.nodes
        if node.id in homes
    }


def _page_shortage(placement: Placement, room: IsolatedSet) -> str:
    for name, wanted in placement.request.huge_pages.items():
        free = _free_pages(name, placement, room)
        if wanted > sum(free.values()):
            return _shortage(wanted, name, free, sum(free.values()))
    return ""


class DevicePolicy:
    """A bound pod goes beside its devices, where there is room."""

    def refine(self, proposals: Sequence[Placement], room: IsolatedSet) -> list[Placement]:
        request = proposals[0].request
        homes = request.device_nodes if room.binds(request) else EMPTY
        return sorted(
            proposals, key=lambda e: any(n.id not in homes for n in room.nodes_of(e.cpus))
        )

    def commit(self, placement: Placement, room: IsolatedSet) -> None:
        """Kubelet hands devices out."""


POLICIES: tuple[ResourcePolicy, ...] = (
    CpuPolicy(),
    MemoryPolicy(),
    HugePagePolicy(),
    DevicePolicy(),
)
