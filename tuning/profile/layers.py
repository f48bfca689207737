"""Documents laid over each other: maps merge, lists replace, and null removes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from tuning.profile.colocation_models import with_switches_read
from tuning.profile.yaml_file import Document
from tuning.profile.yaml_reader import error_at

MAX_OVERRIDES = 64
_Keys = tuple[str, ...]


@dataclass(frozen=True)
class Value:
    """One value of a merged profile. None is a key that null removed."""

    value: Any
    source: str  # FILE:LINE
    is_override: bool = False


@dataclass(frozen=True, eq=False)
class Overrides:
    """Part of a profile, from an inventory. The hosts that get it share one object."""

    document: Document

    @classmethod
    def of(cls, data: Any, sources: dict[str, str], blanks: Sequence[str] = ()) -> "Overrides":
        """`sources` and `blanks` are by the profile's own keys."""
        if not isinstance(data, dict):
            fix = "Write a profile's keys, such as {reserved: {cpus: 8}}."
            raise error_at(sources[""], "expected keys and values", fix, "overrides")
        document = Document(data, sources, (), frozenset(blanks))
        if "extends" in data:
            cause, fix = "overrides cannot name other files", "Put `extends` in a profile."
            raise error_at(document.source_of("extends"), cause, fix, "extends")
        return cls(with_switches_read(document, has_base=True))

    @property
    def source(self) -> str:
        return self.document.sources[""]

    def to_json(self) -> dict[str, Any]:
        """For `pyinfra debug-inventory`."""
        return self.document.data


def as_written(value: Any, omitted: object = ...) -> Any:
    """Python's values as our YAML gives them: all but whole numbers and booleans are text."""
    if isinstance(value, dict):
        items = ((str(key), as_written(each, omitted)) for key, each in value.items())
        return {key: each for key, each in items if each != omitted}
    if isinstance(value, (list, tuple)):
        return [each for item in value if (each := as_written(item, omitted)) != omitted]
    return value if value is None or isinstance(value, int) else str(value)


def merged(base: Document, own: Document) -> Document:
    """A null stays until validation, which must see a misspelt key even if it has no value."""
    replaced: list[str] = []
    sources = dict(own.sources)

    def merge(under: Any, over: Any, prefix: str) -> Any:
        sources[prefix[:-1]] = own.source_of(prefix[:-1])  # an INI value's keys share its line
        if isinstance(under, dict) and isinstance(over, dict):
            parts = {key: merge(under.get(key), over[key], f"{prefix}{key}.") for key in over}
            return {**under, **parts}
        if isinstance(under, (dict, list)):
            replaced.append(prefix)
        return over

    data, gone = merge(base.data, own.data, ""), tuple(replaced)
    kept = {key: source for key, source in base.sources.items() if not key.startswith(gone)}
    return Document(data, {**kept, **sources}, base.problems + own.problems)


def leaves(value: Any, field: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key. A list of plain values is one value."""
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for key, each in value.items():
            yield from leaves(each, f"{field}.{key}" if field else key)
    elif field:
        yield field, value


def require_agreement(
    host: str, layers: Sequence[Overrides], are_peers: Callable[[int, int], bool]
) -> None:
    """`layers` run from the weakest. Peers must agree on what no stronger layer settles."""
    if len(layers) > MAX_OVERRIDES:
        cause = f"{host} has more than the limit of {MAX_OVERRIDES} overrides"
        raise error_at(layers[-1].source, cause, "Merge some.", "overrides")
    for first, second in combinations(range(len(layers)), 2):
        if not are_peers(first, second):
            continue
        one, other = layers[first].document, layers[second].document
        for keys in _clashes(one.data, other.data, ()):
            stronger = (e for e in range(second + 1, len(layers)) if not are_peers(second, e))
            if not any(_settles(layers[each].document.data, keys) for each in stronger):
                field = ".".join(keys)
                cause = f"{host} has two overrides: one here, and one at {one.source_of(field)}"
                fix = "Make the two agree, keep one, or give the host its own."
                raise error_at(other.source_of(field), cause, fix, field)


def _clashes(one: Any, other: Any, keys: _Keys) -> Iterator[_Keys]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in filter(other.__contains__, one):
            yield from _clashes(one[key], other[key], (*keys, key))
    elif one != other:
        yield keys


def _settles(data: Any, keys: _Keys) -> bool:
    if not isinstance(data, dict):
        return True
    return bool(keys) and keys[0] in data and _settles(data[keys[0]], keys[1:])
