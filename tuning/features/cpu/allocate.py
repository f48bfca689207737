"""The allocator: an intent and a machine in, exact CPU sets out."""

import contextlib
from typing import Callable

from tuning.features.cpu import isolation, picking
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
        named = sorted(set(intent.pools) - {RECLAIMED, SHARED})
        listed = [name for name in [*named, RECLAIMED] if name in intent.pools]
        self.pools = {name: intent.pools[name] for name in listed}
        self.pools[SHARED] = intent.pools.get(SHARED, Size(REST))
        self.sizes = {RESERVED: intent.reserved, ISOLATED: intent.isolated or Size(), **self.pools}
        self.order = [RESERVED, ISOLATED, SHARED, RECLAIMED, *named]
        self.cpus: dict[str, IdSet] = {}
        self.reasons: dict[str, str] = {}
        self.warnings: list[str] = []

    @property
    def free(self) -> IdSet:
        return self.topology.online - union(self.cpus.values())

    def run(self) -> Allocation:
        self._claim_lists()
        self._take_reserved()
        self._take_isolated()
        self._take_pools()
        self._give_rest()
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
        count = amount.of(base)
        try:
            cpus = pick(count)
        except picking.NotEnoughCpusError:
            raise self._too_big(name, "cpus", count) from None
        reason = f"cpus: {count}" if amount.percent is None else f"{amount.text} of {base}"
        is_fraction = amount.percent is not None and amount.percent * base % 100
        if len(cpus) > count or (is_fraction and self.intent.whole_cores):
            cores = sum(1 for core in self.topology.cores if core & cpus)
            reason += f", rounded up to {counted(cores, 'core')}"
        elif is_fraction:
            reason += f", rounded up to {count}"
        self._claim(name, "cpus", cpus, reason)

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
        nodes = isolation.node_order(self.topology, isolated)
        units = [unit for node in nodes for unit in reversed(self._units(node.cpus))]
        base = len(self.topology.online)

        def pick(count: int) -> IdSet:
            reach = self.topology.online
            if isolated.near:  # nearness comes before speed
                nearest = picking.take_in_order(units, count)
                reach = union(node.cpus for node in nodes if node.cpus & nearest)
            among = reach - self.avoided
            return picking.take_in_order((unit for unit in units if unit <= among), count)

        self._take(ISOLATED, isolated.cpus, base, pick)
        if self.avoided:
            self.reasons[ISOLATED] += ", on fast cores"
        if isolated.near:
            self.reasons[ISOLATED] += f", near {isolated.near}"

    def _take_pools(self) -> None:
        spoken_for = self.cpus.get(RESERVED, EMPTY) | self.cpus.get(ISOLATED, EMPTY)
        base = len(self.topology.online - spoken_for)
        percents = [size.cpus.percent if size.cpus else None for size in self.pools.values()]
        shared_absorbs = all(percents) and sum(filter(None, percents)) == 100
        for name, size in self.pools.items():
            if size.cpus is None or size.cpus.is_rest:
                continue
            if name == SHARED and shared_absorbs:
                reason = f"{size.cpus.text} of {base}, less the others' rounding"
                self._claim(name, "cpus", self.free, reason)
            else:
                self._take(name, size.cpus, base, self._pick_pool)

    def _pick_pool(self, count: int) -> IdSet:
        units = self._units(self.free)
        if self.sizes[ISOLATED].cpus == REST:  # the far end is the isolated set's
            return picking.take_compact(self.topology, units, count)
        return picking.take_compact(self.topology, units[::-1], count)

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
