"""Huge pages: how many each NUMA node gets, and what that leaves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tuning.features.kernel import knobs
from tuning.model.errors import refusal
from tuning.model.idset import IdSet, format_list
from tuning.model.kernel import HugePages
from tuning.model.quantity import MIB, exact_bytes
from tuning.model.setting import Change
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Counts, Topology

LEAST_ORDINARY_MEMORY = 512 * MIB  # with less, a node that takes its pages at boot never comes up


@dataclass(frozen=True)
class Pool:
    entry: HugePages
    field: str
    counts: dict[int, int]  # by NUMA node

    @property
    def is_spread(self) -> bool:
        return not (self.entry.numa_nodes or self.entry.on_isolated)


def plan_pools(entries: Iterable[HugePages], isolated: IdSet, snapshot: Snapshot) -> list[Pool]:
    pools: list[Pool] = []
    for index, entry in enumerate(entries):
        field = f"kernel.hugePages.{index}"
        pool = Pool(entry, field, _by_node(entry, field, isolated, snapshot.topology))
        require_size(entry.size_bytes, f"{field}.size", snapshot)
        for other in (each for each in pools if each.entry.size_bytes == entry.size_bytes):
            if both := other.counts.keys() & pool.counts.keys():
                size = exact_bytes(entry.size_bytes)
                cause = f"{other.field} has {size} pages on NUMA node {format_list(both)} already"
                raise refusal(field, cause, "Give each node one count for each size.")
        pools.append(pool)
    return pools


def _by_node(entry: HugePages, field: str, isolated: IdSet, topology: Topology) -> dict[int, int]:
    usable = sorted(topology.memory_nodes)
    if entry.on_isolated:
        return dict.fromkeys(sorted(topology.memory_beside(isolated)), entry.count)
    if entry.numa_nodes is None:
        share, left = divmod(entry.count, len(usable))
        return {node: share + (index < left) for index, node in enumerate(usable)}
    if wrong := entry.numa_nodes - topology.memory_nodes:
        cause = f"there is no NUMA node {format_list(wrong)} with memory"
        raise refusal(f"{field}.numaNodes", cause, f"Choose among {format_list(usable)}.")
    return dict.fromkeys(sorted(entry.numa_nodes), entry.count)


def require_size(size_bytes: int | None, field: str, snapshot: Snapshot) -> None:
    sizes = {size for _, size in found_counts(snapshot.values)}
    if size_bytes and sizes and size_bytes not in sizes:
        fix = f"It has {' and '.join(map(exact_bytes, sorted(sizes)))}."
        raise refusal(field, f"the kernel has no huge pages of {exact_bytes(size_bytes)}", fix)


def found_counts(values: Mapping[str, str]) -> Counts:
    return {
        parts: int(value)
        for name, value in values.items()
        if value.isdigit() and (parts := knobs.huge_page_parts(name))
    }


def changed_counts(changes: Iterable[Change]) -> Counts:
    return found_counts({str(each.target): each.after or "" for each in changes})


def wanted_counts(pools: Iterable[Pool]) -> Counts:
    return {
        (node, pool.entry.size_bytes): count
        for pool in pools
        for node, count in pool.counts.items()
    }


def require_room(pools: Iterable[Pool], after: Topology) -> None:
    ordinary = {
        node.id: node.memory_bytes - node.hugepage_bytes
        for node in after.nodes
        if node.memory_bytes is not None
    }
    for pool in pools:
        size = pool.entry.size_bytes
        for id_, asked in pool.counts.items():
            elsewhere = sum(max(0, left) for other, left in ordinary.items() if other != id_)
            spare = ordinary.get(id_, LEAST_ORDINARY_MEMORY)
            spare -= max(0, LEAST_ORDINARY_MEMORY - elsewhere)
            if asked and spare < 0:
                raise refusal(
                    f"{pool.field}.count",
                    f"NUMA node {id_} needs {asked} huge pages of {exact_bytes(size)}, and has "
                    f"room for {max(0, asked + spare // size)}",
                    f"Ask for fewer. The machine keeps {exact_bytes(LEAST_ORDINARY_MEMORY)} in "
                    "ordinary pages.",
                )
