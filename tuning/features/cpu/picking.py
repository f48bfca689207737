"""Ways to take a number of CPUs from those that are free."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Callable

from tuning.model.idset import EMPTY, IdSet, union
from tuning.model.topology import NumaNode, Topology

_MAX_COMBINATIONS = 1000  # covers every choice among 12 nodes


class NotEnoughCpusError(Exception):
    pass


def free_units(topology: Topology, free: IdSet, whole_cores: bool) -> list[IdSet]:
    """What can be handed out, lowest first: wholly free cores, or single CPUs core by core."""
    if whole_cores:
        return [core for core in topology.cores if core <= free]
    return [frozenset({cpu}) for core in topology.cores for cpu in sorted(core & free)]


def take_in_order(units: Iterable[IdSet], count: int) -> IdSet:
    taken: set[int] = set()
    for unit in units:
        if len(taken) >= count:
            break
        taken |= unit
    if len(taken) < count:
        raise NotEnoughCpusError
    return frozenset(taken)


def take_packed(topology: Topology, free: IdSet, count: int) -> IdSet:
    """Kubelet's default order: whole big units, whole small ones, whole cores, single CPUs."""
    if count > len(free):
        raise NotEnoughCpusError
    outer: Sequence[IdSet] = [node.cpus for node in topology.cpu_nodes]
    inner: Sequence[IdSet] = topology.sockets
    if len(inner) < len(outer):
        outer, inner = inner, outer
    levels = [outer, inner, topology.cores]
    taken = EMPTY
    for depth in range(len(levels)):
        for unit in _fullest_first(levels[: depth + 1], free - taken):
            if unit <= free - taken and len(unit) <= count - len(taken):
                taken |= unit
    rest = free - taken
    threads = [cpu for core in _fullest_first(levels, rest) for cpu in sorted(core & rest)]
    return taken | frozenset(threads[: count - len(taken)])


def _fullest_first(levels: Sequence[Sequence[IdSet]], free: IdSet) -> list[IdSet]:
    """The last level's units, parent by parent, fewest free CPUs first at each level."""
    order = [free]
    for level in levels:
        ranked = sorted(level, key=lambda unit: len(unit & free))
        order = list(dict.fromkeys(u for parent in order for u in ranked if u & parent & free))
    return order


def take_spread(
    topology: Topology, nodes: Sequence[NumaNode], free: IdSet, count: int, whole_cores: bool
) -> IdSet:
    """One unit at a time, each from the node that has given least."""
    queues = [free_units(topology, free & node.cpus, whole_cores) for node in nodes]
    given = [EMPTY for _ in nodes]
    while sum(map(len, given)) < count:
        able = [index for index, queue in enumerate(queues) if queue]
        if not able:
            raise NotEnoughCpusError
        index = min(able, key=lambda index: len(given[index]))
        given[index] |= queues[index].pop(0)
    return union(given)


def take_compact(topology: Topology, units: Sequence[IdSet], count: int) -> IdSet:
    """Within as few NUMA nodes, and then L3 groups, as `count` allows. Ties go by `units`."""
    rank = {cpu: index for index, unit in enumerate(units) for cpu in unit}
    caches = topology.l3 or (topology.online,)

    def fewest(groups: Iterable[IdSet], among: IdSet, cost: Callable[[IdSet], int]) -> list[IdSet]:
        left = [group & among for group in groups if group & among]
        left.sort(key=lambda group: (-len(group), min(rank[cpu] for cpu in group)))
        chosen: list[IdSet] = []
        while left:
            held = union(chosen)
            enough = [group for group in left if len(held) + len(group) >= count]
            if enough:
                # The tightest fit keeps big groups whole for the pools that follow.
                return [*chosen, min(enough, key=lambda group: (cost(held | group), len(group)))]
            chosen.append(left.pop(0))
        raise NotEnoughCpusError

    def cache_groups(among: IdSet) -> list[IdSet]:
        return fewest([*caches, among - union(caches)], among, lambda _: 0)

    nodes = [node.cpus for node in topology.nodes]
    nodes.append(topology.online - union(nodes))
    free = frozenset(rank)
    biggest = fewest(nodes, free, lambda among: len(cache_groups(among)))
    # As many nodes, but other ones, may do with fewer L3 groups.
    others = itertools.combinations([node & free for node in nodes if node & free], len(biggest))
    options = map(union, [biggest, *itertools.islice(others, _MAX_COMBINATIONS)])
    large_enough = (each for each in options if len(each) >= count)
    within = min(large_enough, key=lambda among: len(cache_groups(among)))
    return take_in_order((u for group in cache_groups(within) for u in units if u & group), count)
