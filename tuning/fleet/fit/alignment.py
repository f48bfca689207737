"""Kubelet's topology, CPU, memory and device managers, as they admit one pod's containers."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from tuning.features.reporting.zones import Zone, ZoneReport
from tuning.model.kube.node_status import may_be_device
from tuning.model.quantity import counted, exact_bytes, format_millis, rough_bytes
from tuning.model.topology import HUGE_PAGES

Mask = tuple[int, ...]  # places in a report's list of zones
Needs = Mapping[str, int]  # in thousandths, whatever the resource

MOST_MASKS = 1000  # covers every choice among 12 zones


class MisfitError(Exception):
    def __init__(self, reason: str, summary: str = "") -> None:
        super().__init__(reason)
        self.summary = summary or reason


class TooWideError(Exception):
    """There is no telling how a request would be spread over zones."""


def is_memory(name: str) -> bool:
    return name == "memory" or name.startswith(HUGE_PAGES)


class _Threads:
    """A zone's free CPUs, in kubelet's order: whole cores, then the threads of split ones.

    It takes no care to hand an init container's CPUs on, so the order decides if it does.
    """

    def __init__(self, zone: Zone) -> None:
        self._width = zone.threads
        self._whole = range(zone.free_cores * zone.threads)
        self._split = range(len(self._whole), zone.available["cpu"] // 1000)
        self.reusable: set[int] = set()

    def take(self, count: int, for_good: bool) -> None:
        cores = self._whole[: count - count % self._width]
        odd = self._split[: count - len(cores)]
        whole, split = self._whole[len(cores) :], self._split[len(odd) :]
        taken = {*cores, *odd}
        if missing := count - len(taken):
            taken.update(whole[:missing])
            whole, split = whole[self._width :], whole[missing : self._width]
        if for_good:
            self._whole, self._split = whole, split
            self.reusable -= taken
        else:
            self.reusable |= taken


class Managers:
    """What an init container had stays the pod's, and counts as free for those that follow."""

    def __init__(self, report: ZoneReport) -> None:
        self._report, self._zones = report, report.zones
        self._free = [dict(zone.available) for zone in report.zones]
        self._reusable: dict[tuple[str, int], int] = {}  # CPUs and devices, by name and place
        self._lenders: dict[str, str] = {}  # the first init container to have each
        self._threads: dict[int, _Threads] = {}
        self._memory_groups: dict[int, Mask] = {
            place: tuple(at for at, each in enumerate(report.zones) if each.id in zone.bound_with)
            for place, zone in enumerate(report.zones)
            if zone.bound_with
        }
        self._split: set[str] = set()  # devices of which kubelet could take any, from several zones
        self.guessed: set[str] = set()  # those of them that a later container had to align
        self.has_left_init_zone = self.has_spread_memory = False

    def named(self, mask: Mask) -> str:
        return "node-" + "+".join([str(self._zones[place].id) for place in mask])

    def admit(self, container: str, needs: Needs, for_good: bool, within: Mask | None) -> Mask:
        """`within` is the pod's own choice, in pod scope."""
        if self._report.full_cores and "cpu" in needs:
            self._check_cores(needs["cpu"] // 1000)
        if not within:
            self.guessed |= self._split & needs.keys()
        mask = self._first(needs, [within]) if within else self.choose(needs)
        for name, amount in needs.items():
            if is_memory(name):
                if amount % 1000:  # as 1.1Gi is
                    raise MisfitError(f"kubelet's memory manager refuses {name} in parts of a byte")
                self._memory_groups.update(dict.fromkeys(mask, mask))
                self.has_spread_memory |= len(mask) > 1
            elif not for_good:
                self._lenders.setdefault(name, container)
            if len(mask) > 1 and may_be_device(name) and amount < self._has(name, mask):
                self._split.add(name)
            for place, share in self._shares(name, amount, mask):
                self._take(name, share, place, for_good)
        return mask

    def choose(self, needs: Needs) -> Mask:
        count = len(self._zones)
        if self._report.policy == "single-numa-node":
            width = 1
        else:
            width = self._narrowest(needs) if self._report.policy == "restricted" else count
        masks = _masks(count, width) if count else ()
        # Kubelet offers only zones that hold all that init containers left of a resource.
        held = [key for key, amount in self._reusable.items() if amount and key[0] in needs]
        if not held or width == count:
            return self._first(needs, masks)
        names, places = {name for name, _ in held}, {place for _, place in held}
        try:
            return self._first(needs, [mask for mask in masks if places.issubset(mask)])
        except MisfitError as misfit:
            lent = " and ".join(f"the {name} of {self._lenders[name]}" for name in sorted(names))
            tie = f"kubelet keeps it with {lent}, which ran before it"
            where = f"{misfit}, and {tie}" if len(places) <= width else f"{tie}, in other zones"
            raise MisfitError(where, f"{tie}, where there is no room") from None

    def _first(self, needs: Needs, masks: Sequence[Mask]) -> Mask:
        for mask in masks:
            for name, amount in needs.items():
                if self._has(name, mask) < amount or self._is_regrouped(name, mask):
                    break
            else:
                return mask
        raise self._shortage(needs, masks)

    def _has(self, name: str, mask: Mask) -> int:
        if len(mask) == 1:
            return self._free[mask[0]].get(name, 0)
        return sum(self._free[place].get(name, 0) for place in mask)

    def _is_regrouped(self, name: str, mask: Mask) -> bool:
        """A zone's memory is used alone, or with one fixed set of others."""
        if self._report.policy != "restricted" or not is_memory(name):
            return False
        return any(self._memory_groups.get(place, mask) != mask for place in mask)

    def _shortage(self, needs: Needs, masks: Sequence[Mask]) -> MisfitError:
        parts, scarce = [], set()
        for mask in masks:
            words = []
            for name, amount in needs.items():
                if (left := self._has(name, mask)) < amount:
                    is_listed = left or any(name in self._free[place] for place in mask)
                    words.append(
                        _falls_short(name, left, amount) if is_listed else f"lists no {name}"
                    )
                    scarce.add(name)
            lack = " and ".join(words) or "has memory that is bound to another set of zones"
            parts.append(f"{self.named(mask)} {lack}")
        summary = f"too little {' or '.join(sorted(scarce))}" if scarce else ""
        return MisfitError("; ".join(parts) or "the report has no NUMA zone", summary)

    def _narrowest(self, needs: Needs) -> int:
        """`restricted` wants one set of zones, as few as each resource would need on an idle node.

        Memory and huge pages count as one resource.
        """
        memory = {name: amount for name, amount in needs.items() if is_memory(name)}
        groups = [{name: amount} for name, amount in needs.items() if name not in memory]
        widths = {" and ".join(each): self._width(each) for each in (*groups, memory) if each}
        if len(set(widths.values())) > 1:
            spans = ", ".join(f"{name} {counted(n, 'zone')}" for name, n in widths.items())
            raise MisfitError(f"restricted wants the same zones for all, and they span: {spans}")
        return max(widths.values())

    def _width(self, needs: Needs) -> int:
        for name in needs:
            if any(name in zone.available and name not in zone.sizes for zone in self._zones):
                raise TooWideError(f"restricted goes by each zone's size, and {name} has none")
        for width in range(1, len(self._zones)):
            for mask in _masks(len(self._zones), width):
                sizes = [self._zones[place].sizes for place in mask]
                if all(sum(each.get(name, 0) for each in sizes) >= n for name, n in needs.items()):
                    return width
        return len(self._zones)

    def _check_cores(self, count: int) -> None:
        threads = max((zone.threads for zone in self._zones), default=0) or 1
        if count % threads:
            cause = f"{count} is not a multiple of {threads}, the threads of a core"
            raise MisfitError(f"full-pcpus-only refuses it: {cause}")
        # Here kubelet forgets that init containers' CPUs can be used again.
        lent = sum(amount for (name, _), amount in self._reusable.items() if name == "cpu")
        taken = sum(
            zone.available.get("cpu", 0) - free.get("cpu", 0)
            for zone, free in zip(self._zones, self._free)
        )
        left = sum(zone.free_cores for zone in self._zones) * threads - (lent + taken) // 1000
        if count > left and any(zone.threads for zone in self._zones):
            less = ", less those of init containers" if lent else ""
            cause = f"the node has {left} of the {count} cpu needed in whole cores{less}"
            summary = "too few whole cores for full-pcpus-only"
            raise MisfitError(f"full-pcpus-only refuses it: {cause}", summary)

    def _shares(self, name: str, amount: int, mask: Mask) -> Iterator[tuple[int, int]]:
        """Idle zones that it would fill go first, and then the fullest."""

        def rank(place: int) -> tuple[bool, int]:
            free = self._free[place].get(name, 0)
            return not (free == self._zones[place].sizes.get(name) and free <= amount), free

        for place in sorted(mask, key=rank) if len(mask) > 1 else mask:
            if share := min(amount, self._free[place].get(name, 0)):
                amount -= share
                yield place, share

    def _take(self, name: str, amount: int, place: int, for_good: bool) -> None:
        if for_good:
            self._free[place][name] -= amount
        if name not in self._lenders and not (name == "cpu" and self._zones[place].threads):
            return
        before = self._reusable.get((name, place))
        if name == "cpu" and self._zones[place].threads:
            if place not in self._threads:
                self._threads[place] = _Threads(self._zones[place])
            self._threads[place].take(amount // 1000, for_good)
            after = len(self._threads[place].reusable) * 1000
        else:
            after = max((before or 0) - amount, 0) if for_good else max(before or 0, amount)
            self.has_left_init_zone |= name == "cpu" and for_good and before is None
        self._reusable[name, place] = after


@lru_cache
def _masks(count: int, width: int) -> Sequence[Mask]:
    """In kubelet's order of choice: the lowest, read as a binary number."""
    if math.comb(count, width) > MOST_MASKS:
        raise TooWideError(f"there are over {MOST_MASKS} ways to choose {width} of {count} zones")
    return sorted(itertools.combinations(range(count), width), key=lambda mask: mask[::-1])


@lru_cache(maxsize=4096)
def _falls_short(name: str, left: int, needed: int) -> str:
    """Memory is rounded, unless that could hide the difference."""
    if is_memory(name):
        shown = exact_bytes if (needed - left) * 10 < needed else rough_bytes
        return f"has {shown(left // 1000)} of the {shown(needed // 1000)} {name} needed"
    return f"has {format_millis(left)} of the {format_millis(needed)} {name} needed"
