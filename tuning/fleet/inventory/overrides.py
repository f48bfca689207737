"""Which of an inventory's `overrides` each host gets, and in what order."""

from collections import defaultdict
from enum import IntEnum
from typing import Any

from tuning.model.errors import InputError, Problem
from tuning.profile.layers import Overrides, require_agreement
from tuning.profile.yaml_file import Document


class Rank(IntEnum):
    """A later one wins. Overrides of one rank must agree."""

    DEFAULTS = 0
    GROUP = 1
    RANGE = 2
    ALONE = 3


_Ranked = tuple[tuple[Rank, Overrides], ...]


class InventoryOverrides:
    """Of a document that is known to have an inventory's shape."""

    def __init__(self, document: Document) -> None:
        self.problems: list[Problem] = []
        self._by_place: dict[str, Overrides] = {}
        self._by_host: dict[str, _Ranked] = {}
        self._ordered: dict[_Ranked, tuple[Overrides, ...]] = {}
        sources: dict[str, dict[str, str]] = defaultdict(dict)
        sections = {f"{place}.overrides": each for place, each in _sections(document.data).items()}
        for field, source in document.sources.items():
            start = field
            while start and start not in sections:
                start = start.rpartition(".")[0]
            sources[start][field[len(start) + 1 :]] = source
        for field, data in sections.items():
            blanks = [key for key in sources[field] if f"{field}.{key}" in document.blanks]
            try:
                place = field.removesuffix(".overrides")
                self._by_place[place] = Overrides.of(data, sources[field], blanks)
            except InputError as error:
                self.problems += error.problems

    @property
    def written(self) -> list[Overrides]:
        """All of them, whether or not a host gets them."""
        return list(self._by_place.values())

    def add(self, host: str, rank: Rank, place: str) -> None:
        """`place` is the dotted key of the defaults, a group or an entry."""
        if overrides := self._by_place.get(place):
            self._by_host[host] = (*self._by_host.get(host, ()), (rank, overrides))

    def of(self, host: str) -> tuple[Overrides, ...]:
        """From the weakest. A clash is added to `problems`, for the first host that has it."""
        self.add(host, Rank.DEFAULTS, "defaults")
        given = self._by_host.get(host, ())
        if given not in self._ordered:
            ranked = sorted(dict.fromkeys(given), key=lambda each: each[0])
            layers = self._ordered[given] = tuple(overrides for _, overrides in ranked)
            try:
                require_agreement(host, layers, lambda a, b: ranked[a][0] == ranked[b][0])
            except InputError as error:
                self.problems += error.problems
        return self._ordered[given]


def _sections(inventory: dict[str, Any]) -> dict[str, Any]:
    """As written, since validation drops the nulls that remove a profile's keys."""
    places = {"defaults": inventory.get("defaults")}
    for name, group in inventory["groups"].items():
        places[f"groups.{name}"] = group
        for index, entry in enumerate((group or {}).get("hosts") or ()):
            places[f"groups.{name}.hosts.{index}"] = entry
    found = {
        place: each.get("overrides") for place, each in places.items() if isinstance(each, dict)
    }
    return {place: each for place, each in found.items() if each is not None}
