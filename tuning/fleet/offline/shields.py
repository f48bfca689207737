"""Where an inventory's override keeps a change from reaching a host."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuning.features.cpu.allocate import allocate
from tuning.fleet.job import Job
from tuning.model.errors import InputError
from tuning.model.intent import ISOLATED, RESERVED
from tuning.profile.loader import Profile
from tuning.profile.yaml_file import Document

_Keys = tuple[str, ...]
_AMOUNT = "cpus", "minCpus", "maxCpus"


@dataclass(frozen=True)
class Shield:
    key: str
    source: str  # the override's FILE:LINE
    value: Any = field(compare=False)  # None where the override removes the key


def shields_by_host(
    jobs: Sequence[Job], earlier: Mapping[str, Profile | None]
) -> dict[str, tuple[Shield, ...]]:
    found: dict[tuple[int, int], tuple[Shield, ...]] = {}
    by_host = {}
    for job in jobs:
        before, after = earlier.get(job.name), job.profile
        if before and after and after.overrides and job.found.plan:
            key = id(before), id(job.found.plan)
            if key not in found:
                direct = shields(_layers(before), _layers(after))
                found[key] = tuple(dict.fromkeys([*direct, *_of_amounts(before, after, job)]))
            by_host[job.name] = found[key]
    return {name: each for name, each in by_host.items() if each}


def _layers(profile: Profile) -> list[Document]:
    return [profile.files or profile.document, *(each.document for each in profile.overrides)]


def shields(before: Sequence[Document], after: Sequence[Document]) -> tuple[Shield, ...]:
    """Each is a profile's files, and then its overrides from the weakest.

    A key is shielded where an override holds it at the value that it had, and a layer under that
    override has changed it.
    """
    found = []
    for keys in dict.fromkeys(keys for layer in (*before, *after) for keys in _paths(layer.data)):
        said = [(layer, each) for layer in after[1:] if (each := _setting(layer.data, keys))]
        if not said:
            continue
        layer, (held, value) = said[-1]
        old, new = _history(before, keys), _history(after, keys)
        if old != new and old[-1] == new[-1] and not isinstance(value, dict):
            key = ".".join(held)
            found.append(Shield(key, layer.source_of(key), value))
    return tuple(dict.fromkeys(found))


def _of_amounts(before: Profile, after: Profile, job: Job) -> Iterator[Shield]:
    """An amount and its bounds are three keys. An override of one can undo an edit to another."""
    desired, snapshot = job.planned
    old, new = snapshot.ledger.current.allocation, desired.allocation
    (earlier_files, *_), (files, *overrides) = _layers(before), _layers(after)
    if not (old and new):
        return
    for name, cpus in new.cpus.items():
        section = (name,) if name in (RESERVED, ISOLATED) else ("pools", name)
        keys = [(*section, each) for each in _AMOUNT]
        edited = [e for e in keys if _setting(earlier_files.data, e) != _setting(files.data, e)]
        said = {
            found[0]: (found[1], layer)
            for layer in overrides
            for each in keys
            if (found := _setting(layer.data, each))
        }
        stays = len(cpus) == len(old.cpus.get(name, ()))
        if not (said and stays and set(edited) - said.keys()):
            continue
        try:
            plain = [
                allocate(e.without_overrides().intent, snapshot.topology) for e in (before, after)
            ]
        except InputError:
            return
        if len({len(each.cpus.get(name, ())) for each in plain}) > 1:
            for held, (value, layer) in said.items():
                yield Shield(".".join(held), layer.source_of(".".join(held)), value)


def _paths(data: Any, above: _Keys = ()) -> Iterator[_Keys]:
    for key, value in data.items() if isinstance(data, dict) else ():
        yield (*above, key)
        yield from _paths(value, (*above, key))


def _setting(data: Any, keys: _Keys) -> tuple[_Keys, Any] | None:
    """What a layer says of a key, or of the section that it replaces with the key in it."""
    for depth, key in enumerate(keys):
        if not isinstance(data, dict):
            return keys[:depth], data
        if key not in data:
            return None
        data = data[key]
    return keys, {} if isinstance(data, dict) else data


def _history(layers: Sequence[Document], keys: _Keys) -> list[Any]:
    """The values that a key takes on its way through the layers."""
    first, *later = (_setting(layer.data, keys) for layer in layers)
    settings = [first or (keys, None), *filter(None, later)]
    values = (value if held == keys else None for held, value in settings)
    return [value for value, _ in itertools.groupby(values)]
