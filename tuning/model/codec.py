"""Frozen dataclasses to JSON and back, by their annotations and by `formats`.

Nodes have no pydantic, and both ends of the wire must read the same documents.
"""

import dataclasses
import enum
import functools
import hashlib
import json
import math
from typing import (
    Any,
    NamedTuple,
    Optional,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from tuning.model import formats
from tuning.model.idset import format_list, parse_list

T = TypeVar("T")


class _Field(NamedTuple):
    name: str
    key: str
    default: Any
    is_always_written: bool
    is_float: bool


def encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {
            # 5 and 5.0 are equal, so they must give the same text and the same hash.
            each.key: float(item) if each.is_float and type(item) is int else encode(item)
            for each in _fields(cast(Any, type(value)))
            for item in [getattr(value, each.name)]
            if each.is_always_written or item != each.default
        }
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, frozenset):
        return format_list(value)
    if isinstance(value, dict):
        return {str(key): encode(value[key]) for key in sorted(value)}
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    return value


def decode(kind: type[T], data: Any, strict: bool = True) -> T:
    """Raises ValueError, naming the field, for a wrong shape, a bad value or an unknown key.

    What other nodes publish may come from a later release, and is read without `strict`.
    """
    return cast(T, _decode(kind, data, kind.__name__.lower(), strict))


def to_json(value: Any) -> str:
    return json.dumps(encode(value), indent=2) + "\n"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(encode(value)).encode()).hexdigest()


@functools.cache
def _fields(kind: Any) -> tuple[_Field, ...]:
    keys = formats.keys_of(kind.__name__) if kind.__module__.startswith("tuning.model") else None
    return tuple(
        _Field(
            each.name,
            (keys or {}).get(each.name, each.name),
            each.default if each.default_factory is dataclasses.MISSING else each.default_factory(),
            keys is None or each.name in keys,
            each.type in (float, Optional[float], "float", "Optional[float]"),
        )
        for each in dataclasses.fields(kind)
    )


@functools.cache
def _hints(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)


def _decode(kind: Any, data: Any, path: str, strict: bool) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return data
    if origin is Union:
        return None if data is None else _decode(arguments[0], data, path, strict)
    if origin is frozenset:
        return _converted(parse_list, _expect(str, data, path), path)
    if origin is tuple:
        items = enumerate(_expect(list, data, path))
        return tuple(
            _decode(arguments[0], item, f"{path}.{index}", strict) for index, item in items
        )
    if origin is dict:
        return {
            _converted(arguments[0], key, path): _decode(
                arguments[1], item, f"{path}.{key}", strict
            )
            for key, item in _expect(dict, data, path).items()
        }
    if dataclasses.is_dataclass(kind):
        return _decode_record(kind, _expect(dict, data, path), path, strict)
    if issubclass(kind, enum.Enum):
        return _converted(kind, data, path)
    if type(data) is float and not math.isfinite(data):
        raise ValueError(f"{path} cannot be {data}")
    is_whole = kind is float and type(data) is int
    return _converted(float, data, path) if is_whole else _expect(kind, data, path)


def _decode_record(kind: Any, data: dict[str, Any], path: str, strict: bool) -> Any:
    record, fields, values = kind.__name__, _fields(kind), {}
    if record in formats.VERSIONS:
        formats.require_version(data.get("version", 1), formats.VERSIONS[record], f"{path}.version")
    for name, key, default, *_ in fields:
        if key in data:
            values[name] = _decode(_hints(kind)[name], data[key], f"{path}.{key}", strict)
            formats.require_valid(f"{record}.{name}", data[key], f"{path}.{key}")
        elif default is dataclasses.MISSING:
            raise ValueError(f"{path}.{key} is missing")
    if strict and len(data) > len(values):
        unknown = min(data.keys() - {each.key for each in fields})
        raise formats.NewerFormatError(f"{path} has the unknown key {unknown[:63]!r}")
    return kind(**values)


def _converted(convert: Any, data: Any, path: str) -> Any:
    try:
        return convert(data)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from None


def _expect(kind: type, data: Any, path: str) -> Any:
    if type(data) is not kind:
        raise ValueError(f"{path} should be {kind.__name__}, not {type(data).__name__}")
    return data
