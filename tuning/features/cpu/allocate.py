"""The allocator: an intent and a machine in, exact CPU sets out."""

import contextlib
import functools
from typing import Callable

from tuning.features.cpu import isolation, picking
from tuning.features.cpu.nearness import Nearness, far_end_first, named, nearness
from tuning.model.allocation import Allocation
from tuning.model.errors import InputError, refusal
from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, REST, SHARED, Amount, Intent, Size
from tuning.model.quantity import counted
from tuning.model.topology import Topology


def allocate(intent: Intent, topology: Topology) -> Allocation:
    """Raises InputError, with the arithmetic, where the intent does not fit."""
    if intent.isolated and topology.slow_cpus:
        with contextlib.suppress(InputError):  # slow cores and a warning are better than a refusal
            return _Allocator(intent, topology, avoided=topology.slow_cpus).run()
    return _Allocator(intent, topology).run()


def _field(name: str, key: str) -> str:
    return f"{name}.{key}" if name in (RESERVED, ISOLATED) else f"pools.{name}.{key}"


class _Allocator:
    def __init__(self, intent: Intent, topology: Topology, avoided: IdSet = EMPTY) -> None:
        self.intent, self.topology = intent, topology
        self.avoided = avoided  # by an isolated set that is given as an amount
        further = sorted(set(intent.pools) - {RECLAIMED, SHARED})
        listed = [name for name in [*further, RECLAIMED] if name in intent.pools]
        self.pools = {name: intent.pools[name] for name in listed}
        self.pools[SHARED] = intent.pools.get(SHARED, Size(REST))
        self.sizes = {RESERVED: intent.reserved, ISOLATED: intent.isolated or Size(), **self.pools}
        self.order = [RESERVED, ISOLATED, SHARED, RECLAIMED, *further]
        self.cpus: dict[str, IdSet] = {}
        self.reasons: dict[str, str] = {}
        self.warnings: list[str] = []
        anchors = {name: each for name, each in intent.anchors.items() if name in self.pools}
        words = {name: each.near for name, each in anchors.items()}
        words[ISOLATED] = intent.isolated.near if intent.isolated else None
        self.near = {
            name: nearness(topology, near, _field(name, "near"))
            for name, near in words.items()
            if near
        }
        nodes = {node.id: node.cpus for node in topology.cpu_nodes}
        self.within = {
            name: isolation.cpus_in(_field(name, "numaNodes"), "NUMA node", nodes, each.numa_nodes)
            for name, each in anchors.items()
            if each.numa_nodes
        }

    @property
    def free(self) -> IdSet:
        return self.topology.online - union(self.cpus.values())

    def run(self) -> Allocation:
        self._claim_lists()
        self._take_reserved()
        self._take_isolated()
        if self._is_reserved_in_the_way():
            del self.cpus[RESERVED], self.cpus[ISOLATED]
            self._take_isolated()
            self._take_reserved()
        self._take_pools()
        self._give_rest()
        self._explain_anchors()
        self._warn_of_bounds()
        cpus = {name: self.cpus.get(name, EMPTY) for name in self.order}
        mems = dict.fromkeys(self.order, self.topology.memory_nodes)
        if self.intent.isolated and self.intent.isolated.exclusive_memory:
            own, others = isolation.exclusive_memory(self.topology, cpus[ISOLATED])
            mems = {name: own if name == ISOLATED else others for name in self.order}
            movable = (e.id for e in self.topology.nodes if e.memory_bytes and not e.has_memory)
            if lost := format_list(frozenset(movable)):
                why = "CUDA does not start without its GPU's node: use `memory: shared`."
                self.warnings.append(f"No set gets the device memory of NUMA nodes {lost}. {why}")
        if slow := format_list(cpus[ISOLATED] & self.topology.slow_cpus):
            fast = format_list(self.topology.online - self.topology.slow_cpus)
            self.warnings.append(
                f"The isolated CPUs {slow} are E cores (cpu_atom, or a low cpu_capacity), so "
                f"dedicated pods run slower there. The fast CPUs are {fast}."
            )
        return Allocation(cpus, mems, self.reasons, tuple(self.warnings))

    def _claim_lists(self) -> None:
        for name, size in self.sizes.items():
            if size.cpuset is not None:
                self._claim(name, "cpuset", size.cpuset, "as listed")
                self._warn_of_split_cores(name, size.cpuset)
        isolated = self.intent.isolated
        if isolated and isolated.cpus is None and isolated.cpuset is None:
            listed = union(self.cpus.values())
            self._claim(ISOLATED, *isolation.whole_units(self.topology, isolated, listed))

    def _claim(self, name: str, key: str, cpus: IdSet, reason: str) -> None:
        online = self.topology.online
        if cpus - online:
            raise refusal(
                _field(name, key),
                f"CPUs {format_list(cpus - online)} are not online",
                f"The online CPUs are {format_list(online)}.\n"
                "List only those, or give an amount with `cpus`.",
            )
        for other, taken in self.cpus.items():
            if cpus & taken:
                cause = f"CPUs {format_list(cpus & taken)} are also in {other}"
                fix = "A CPU belongs to one set. Take them out of one of the two."
                raise refusal(_field(name, key), cause, fix)
        if name != SHARED and cpus >= self.free and SHARED not in self.cpus:
            raise self._too_big(name, key, len(cpus))
        self.cpus[name], self.reasons[name] = cpus, reason

    def _warn_of_split_cores(self, name: str, cpus: IdSet) -> None:
        left_out = union(core for core in self.topology.cores if core & cpus) - cpus
        if left_out and self.intent.whole_cores:
            self.warnings.append(
                f"{_field(name, 'cpuset')} splits a core: it leaves out the sibling CPUs "
                f"{format_list(left_out)}, so other work shares those cores."
            )

    def _take(self, name: str, amount: Amount, base: int, pick: Callable[[int], IdSet]) -> None:
        asked = amount.of(base)
        count = amount.bounded(asked)
        try:
            cpus = pick(count)
        except picking.NotEnoughCpusError:
            raise self._too_big(name, "cpus", count) from None
        reason = f"cpus: {count}" if amount.percent is None else f"{amount.text} of {base}"
        if count != asked:
            reason += f", {'raised to minCpus' if count > asked else 'cut to maxCpus'}: {count}"
        is_fraction = count == asked and amount.percent and amount.percent * base % 100
        if len(cpus) > count or (is_fraction and self.intent.whole_cores):
            cores = sum(1 for core in self.topology.cores if core & cpus)
            reason += f", rounded up to {counted(cores, 'core')}"
        elif is_fraction:
            reason += f", rounded up to {count}"
        self._claim(name, "cpus", cpus, reason)

    def _warn_of_bounds(self) -> None:
        for name, size in self.sizes.items():
            if size.cpus and size.cpus.most and len(self.cpus[name]) > size.cpus.most:
                self.warnings.append(
                    f"{name} has {len(self.cpus[name])} CPUs, over `{_field(name, 'maxCpus')}: "
                    f"{size.cpus.most}`, because it rounds up to whole cores. For a bound that "
                    "holds, make it whole cores too, or set `wholeCores: false`."
                )

    def _units(self, among: IdSet) -> list[IdSet]:
        return picking.free_units(self.topology, among & self.free, self.intent.whole_cores)

    def _take_reserved(self) -> None:
        reserved, topology = self.intent.reserved, self.topology

        def pick(count: int) -> IdSet:
            if reserved.spread:
                nodes, whole = topology.cpu_nodes, self.intent.whole_cores
                return picking.take_spread(topology, nodes, self.free, count, whole)
            if self.intent.whole_cores:
                return picking.take_in_order(self._units(self.free), count)
            return picking.take_packed(topology, self.free, count)

        if reserved.cpus:
            self._take(RESERVED, reserved.cpus, len(topology.online), pick)

    def _take_isolated(self) -> None:
        isolated = self.intent.isolated
        if not isolated or isolated.cpus is None or isolated.cpus.is_rest:
            return
        near = self.near.get(ISOLATED)

        def pick_among(among: IdSet, count: int) -> IdSet:
            nodes = far_end_first(self.topology)
            units = (u for node in nodes for u in reversed(self._units(node.cpus & among)))
            return picking.take_in_order((u for u in units if not u & self.avoided), count)

        def pick(count: int) -> IdSet:
            if near:  # nearness comes before speed
                return self._pick_near(near, count, pick_among)
            return pick_among(self.free, count)

        self._take(ISOLATED, isolated.cpus, len(self.topology.online), pick)
        if self.avoided:
            self.reasons[ISOLATED] += ", on fast cores"

    def _is_reserved_in_the_way(self) -> bool:
        """Reserved may lie anywhere, so it gives way to an isolated set that must be near."""
        near = self.near.get(ISOLATED)
        if not (near and self.intent.reserved.cpus and self.sizes[ISOLATED].cpus):
            return False
        isolated, reserved = self.cpus.get(ISOLATED, EMPTY), self.cpus[RESERVED]
        falls_short = isolated - near.cpus or near.missed(isolated)
        return bool(isolated and falls_short and reserved & near.cpus)

    def _pick_near(self, near: Nearness, count: int, pick: Callable[[IdSet, int], IdSet]) -> IdSet:
        """Evenly from the devices' nodes. What those lack comes from the nearest others."""
        room = {node.id: union(self._units(node.cpus)) for node in self.topology.cpu_nodes}
        at_home = min(count, sum(len(room[node.id]) for node in near.homes))
        whole = self.intent.whole_cores
        shares = picking.take_spread(self.topology, near.homes, self.free, at_home, whole)
        taken = EMPTY
        for node in (*near.homes, *near.others):
            share = len(node.cpus & shares if node in near.homes else room[node.id])
            if (wanted := min(share, count - len(taken))) > 0:
                taken |= pick(node.cpus, wanted)
        if len(taken) < count:
            raise picking.NotEnoughCpusError
        return taken

    def _take_pools(self) -> None:
        spoken_for = self.cpus.get(RESERVED, EMPTY) | self.cpus.get(ISOLATED, EMPTY)
        base = len(self.topology.online - spoken_for)
        percents = [size.cpus.percent if size.cpus else None for size in self.pools.values()]
        shared_absorbs = all(percents) and sum(filter(None, percents)) == 100

        def choice(name: str) -> tuple[int, int]:
            """The pools with the least choice go first."""
            if name == SHARED and shared_absorbs:
                return 3, 0
            if name in self.within:
                return 0, len(self.within[name])
            return (1, len(self.near[name].homes)) if name in self.near else (2, 0)

        for name in sorted(self.pools, key=choice):
            amount, free = self.pools[name].cpus, self.free
            if amount is None or amount.is_rest:
                continue
            suits = amount.bounded(len(free)) == len(free) and free <= self.within.get(name, free)
            if name == SHARED and shared_absorbs and suits:
                reason = f"{amount.text} of {base}, less the others' rounding"
                self._claim(name, "cpus", free, reason)
            else:
                self._take(name, amount, base, functools.partial(self._pick_pool, name))

    def _pick_pool(self, name: str, count: int) -> IdSet:
        if name in self.near:
            return self._pick_near(self.near[name], count, self._pick_compact)
        if name in self.within and len(union(self._units(self.within[name]))) < count:
            raise self._too_big_for_its_nodes(name, count)
        return self._pick_compact(self.within.get(name, self.free), count)

    def _pick_compact(self, among: IdSet, count: int) -> IdSet:
        units = self._units(among)
        if self.sizes[ISOLATED].cpus == REST:  # the far end is the isolated set's
            return picking.take_compact(self.topology, units, count)
        return picking.take_compact(self.topology, units[::-1], count)

    def _explain_anchors(self) -> None:
        for name in self.within:
            self.reasons[name] += (
                f", on {named('NUMA node', self.topology.nodes_of(self.cpus[name]))}"
            )
        for name, near in self.near.items():
            self.reasons[name] += f", {near.reason(self.cpus[name])}"
            self.warnings += near.warnings(name, self.cpus[name], self.cpus)

    def _give_rest(self) -> None:
        takers = [name for name, size in self.sizes.items() if size.cpus == REST]
        if takers and not self.free:
            fix = f"{self._arithmetic()}.\nMake another set smaller."
            raise refusal(_field(takers[0], "cpus"), "no CPUs are left for `rest`", fix)
        if takers:
            self._claim(takers[0], "cpus", self.free, "the rest")
        elif self.free:
            cause = f"CPUs {format_list(self.free)} belong to nobody"
            fix = f"{self._arithmetic()}.\nGive one pool, or `isolated`, `cpus: rest`."
            raise refusal(f"pools.{SHARED}", cause, fix)

    def _arithmetic(self) -> str:
        taken = [name for name in self.sizes if name in self.cpus]
        terms = "".join(f" − {len(self.cpus[name])} {name}" for name in taken)
        online, left = len(self.topology.online), len(self.free)
        return f"{online} online{terms} leaves {left}" if terms else f"{online} are online"

    def _too_big(self, name: str, key: str, count: int) -> InputError:
        arithmetic = self._arithmetic()
        in_whole_cores = len(union(self._units(self.free)))
        if in_whole_cores < len(self.free):
            arithmetic += f", of which {in_whole_cores} make whole cores"
        if name != SHARED and SHARED not in self.cpus:
            arithmetic += ", and shared needs one core"
        fix = "Ask for fewer CPUs, or use a percentage."
        if key != "cpus":
            fix = "Ask for less, or give an amount with `cpus`."
        elif ISOLATED in self.cpus:
            fix = "Use a percentage, or isolate fewer CPUs."
        cause = f"{counted(count, 'CPU')} {'does' if count == 1 else 'do'} not fit"
        return refusal(_field(name, key), cause, f"{arithmetic}.\n{fix}")

    def _too_big_for_its_nodes(self, name: str, count: int) -> InputError:
        cpus = self.within[name]
        terms = "".join(
            f" − {len(ids & cpus)} {other}" for other, ids in self.cpus.items() if ids & cpus
        )
        left, usable = len(cpus & self.free), len(union(self._units(cpus)))
        arithmetic = f"{len(cpus)} there{terms} leaves {left}" if terms else f"{left} are there"
        arithmetic += f", of which {usable} make whole cores" if usable < left else ""
        where = named("NUMA node", self.topology.nodes_of(cpus))
        cause = f"{counted(count, 'CPU')} {'does' if count == 1 else 'do'} not fit in {where}"
        fix = f"{arithmetic}.\nAsk for fewer CPUs, or list more nodes."
        return refusal(_field(name, "numaNodes"), cause, fix)
