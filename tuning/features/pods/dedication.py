"""The policies that find a dedicated pod its CPUs and its memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tuning.features.cpu import picking
from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.kube.placement import Claim, Placement
from tuning.model.quantity import counted, rough_bytes
from tuning.model.topology import NumaNode, Topology


class NoRoomError(Exception):
    """The message shows the arithmetic."""


@dataclass
class Board:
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

    def binds(self, claim: Claim) -> bool:
        return claim.numa_binding or self.topology_policy in ("restricted", "single-numa-node")


class ResourcePolicy(Protocol):
    def refine(self, proposals: Sequence[Placement], board: Board) -> list[Placement]:
        """The proposals with this resource settled, best first. Raises NoRoomError for none."""

    def commit(self, placement: Placement, board: Board) -> None:
        """Take the chosen placement's share off the board."""


class CpuPolicy:
    """Whole cores. A proposal arrives with the CPUs that its pod holds, and never loses them."""

    def refine(self, proposals: Sequence[Placement], board: Board) -> list[Placement]:
        refined = [
            replace(each, cpus=cpus)
            for each in proposals
            for cpus in _cpu_choices(each.claim, each.cpus, board)
        ]
        if not refined:
            raise NoRoomError(_cpu_arithmetic(proposals[0].claim, proposals[0].cpus, board))
        return refined

    def commit(self, placement: Placement, board: Board) -> None:
        board.free -= placement.cpus


def _needed(claim: Claim) -> int:
    return max(1, math.ceil(claim.cpu_millis / 1000))


def _cpu_choices(claim: Claim, held: IdSet, board: Board) -> Iterator[IdSet]:
    if claim.numa_exclusive:
        yield from (cpus for cpus in _whole_nodes(held, board) if len(cpus) >= _needed(claim))
        return
    home = board.nodes_of(held)
    on_one_node = claim.numa_binding or board.topology_policy == "single-numa-node"
    if on_one_node and len(home) > 1:
        return
    missing = _needed(claim) - len(held)
    if missing <= 0:
        yield held
        return
    cores = picking.free_units(board.topology, board.free, whole_cores=True)
    if board.topology_policy != "none" or on_one_node:
        # The fullest node that fits comes first, which keeps whole nodes free for those who ask.
        for node in home or sorted(
            board.nodes_of(board.free), key=lambda node: len(node.cpus & board.free)
        ):
            with contextlib.suppress(picking.NotEnoughCpusError):
                yield held | picking.take_compact(
                    board.topology, [c for c in cores if c <= node.cpus], missing
                )
    if not on_one_node:
        with contextlib.suppress(picking.NotEnoughCpusError):
            if board.topology_policy == "none":
                yield held | picking.take_in_order(cores, missing)
                return
            cpus = held | picking.take_compact(board.topology, cores, missing)
            if board.topology_policy != "restricted" or len(board.nodes_of(cpus)) <= _fewest_nodes(
                claim, board
            ):
                yield cpus


def _whole_nodes(held: IdSet, board: Board) -> Iterator[IdSet]:
    """Sets of wholly free nodes, the fewest nodes first."""
    base = union(node.cpus for node in board.nodes_of(held))
    if not base <= held | board.free:
        return
    others = sorted(
        (node.cpus for node in board.topology.cpu_nodes if node.cpus <= board.free - base), key=len
    )
    if base:
        yield base
    for count in range(len(others)):
        largest = union(others[len(others) - count :])
        yield from (base | largest | last for last in others[: len(others) - count])


def _fewest_nodes(claim: Claim, board: Board) -> int:
    """With the isolated set empty."""
    sizes = sorted(
        (len(node.cpus & board.isolated) for node in board.topology.cpu_nodes), reverse=True
    )
    return next(
        (count for count in range(1, len(sizes)) if sum(sizes[:count]) >= _needed(claim)),
        len(sizes),
    )


def _cpu_arithmetic(claim: Claim, held: IdSet, board: Board) -> str:
    shape = ""
    if claim.numa_exclusive:
        shape = " in whole NUMA nodes of its own"
    elif claim.numa_binding or board.topology_policy == "single-numa-node":
        shape = " on one NUMA node"
    elif board.topology_policy == "restricted":
        shape = f" on {counted(_fewest_nodes(claim, board), 'NUMA node')}"
    asks = f"it needs {counted(_needed(claim), 'CPU')}{shape}" + (
        f" and holds {len(held)}" if held else ""
    )
    if not board.isolated:
        return f"{asks}, and this node's profile isolates none"
    taken = len(board.isolated) - len(board.free) - len(board.not_yet_left)
    leaving = (
        f" − {len(board.not_yet_left)} that another pod has yet to leave"
        if board.not_yet_left
        else ""
    )
    whole_cores = union(picking.free_units(board.topology, board.free, whole_cores=True))
    by_node = ", ".join(
        f"node {node.id}: {len(node.cpus & whole_cores)} of {len(node.cpus)}"
        for node in board.nodes_of(board.isolated)
    )
    return (
        f"{asks}; {len(board.isolated)} isolated − {taken} assigned{leaving} leaves "
        f"{len(board.free)} (in whole cores, {by_node})"
    )


class MemoryPolicy:
    """A bound pod gets its CPUs' own memory, or the nearest where they have none."""

    def refine(self, proposals: Sequence[Placement], board: Board) -> list[Placement]:
        claim = proposals[0].claim
        if not board.binds(claim):
            return list(proposals)
        bound = [bind_memory(each, board) for each in proposals]
        fitting = [each for each in bound if _room(each, board) >= claim.memory_bytes]
        if not fitting:
            best = max(bound, key=lambda each: _room(each, board))
            raise NoRoomError(
                f"it needs {rough_bytes(claim.memory_bytes)} of memory beside its CPUs, and NUMA "
                "node "
                f"{format_list(best.mems or ())} has "
                f"{rough_bytes(max(0, int(_room(best, board))))} unclaimed"
            )
        return fitting

    def commit(self, placement: Placement, board: Board) -> None:
        if board.binds(placement.claim) and placement.mems:
            share = placement.claim.memory_bytes // len(placement.mems)
            for id_ in placement.mems:
                board.bound_memory[id_] = board.bound_memory.get(id_, 0) + share


def bind_memory(placement: Placement, board: Board) -> Placement:
    if not board.binds(placement.claim):
        return placement
    return replace(
        placement,
        mems=frozenset(map(board.topology.nearest_memory, board.nodes_of(placement.cpus))),
    )


def _room(placement: Placement, board: Board) -> float:
    return sum(
        (math.inf if node.memory_bytes is None else node.memory_bytes)
        - node.hugepage_bytes
        - board.bound_memory.get(node.id, 0)
        for node in board.topology.nodes
        if node.id in (placement.mems or ())
    )


class HugePagePolicy:
    """The kernel gives a task the pages nearest its CPU. A bound pod can reach no others."""

    def refine(self, proposals: Sequence[Placement], board: Board) -> list[Placement]:
        claim = proposals[0].claim
        near = [each for each in proposals if not _page_shortage(each, board)]
        if not near and board.binds(claim):
            raise NoRoomError(_page_shortage(proposals[0], board))
        return near or list(proposals)

    def commit(self, placement: Placement, board: Board) -> None:
        for name, wanted in placement.claim.huge_pages.items():
            for id_, free in _free_pages(name, placement, board).items():
                share = min(wanted, free)
                board.taken_pages[id_, name] = board.taken_pages.get((id_, name), 0) + share
                wanted -= share


def _free_pages(name: str, placement: Placement, board: Board) -> dict[int, int]:
    homes = set(map(board.topology.nearest_memory, board.nodes_of(placement.cpus)))
    return {
        node.id: node.hugepages.get(name, 0) - board.taken_pages.get((node.id, name), 0)
        for node in board.topology.nodes
        if node.id in homes
    }


def _page_shortage(placement: Placement, board: Board) -> str:
    for name, wanted in placement.claim.huge_pages.items():
        free = _free_pages(name, placement, board)
        if wanted > sum(free.values()):
            return (
                f"it needs {rough_bytes(wanted)} of {name} beside its CPUs, and NUMA node "
                f"{format_list(free)} has {rough_bytes(sum(free.values()))} unclaimed"
            )
    return ""


POLICIES: tuple[ResourcePolicy, ...] = (CpuPolicy(), MemoryPolicy(), HugePagePolicy())
