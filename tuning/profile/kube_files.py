"""Kubernetes objects from YAML or JSON files, as values that know their file and line."""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import yaml

from tuning.model.errors import InputError, Problem
from tuning.profile.yaml_file import read_text
from tuning.profile.yaml_reader import YamlReader

MAX_BYTES = 256 << 20  # the Nodes of a large cluster
MAX_DEPTH = 100
MAX_ALIASED = 2_000_000  # values that aliases stand for

Keys = tuple[Any, ...]
V = TypeVar("V", bound="Value")


def shortened(text: str, most: int = 400) -> str:
    """No valid name is that long."""
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-most // 2 :]}"


def one_line(text: str, most: int = 400) -> str:
    """A file's own words, for a message: they may not start a line, nor fill the screen."""
    text = shortened(text, most)
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


class _Numeral(str):
    """A number without quotes, as it is written. To kubectl 010 is 8, and "010" is 10."""

    def decimal(self) -> str:
        plain = self.replace("_", "")
        if re.fullmatch(r"[-+]?0[0-7]+", plain):
            return str(int(plain, 8))
        return str(int(plain, 0)) if re.match(r"[-+]?0[xXoObB]", plain) else plain


class Value:
    """A place in an object. Absent and null are the same, as they are to the API server."""

    def __init__(self, data: Any, locate: Callable[[Keys], str], keys: Keys = ()) -> None:
        self.data, self.locate, self.keys = data, locate, keys

    @cached_property
    def name(self) -> str:
        return ".".join(map(str, self.keys))

    @cached_property  # finding a line parses the file again
    def source(self) -> str:
        return self.locate(self.keys)

    def __getitem__(self: V, key: str) -> V:
        return self._child(key, self._as(dict, "keys and values").get(key))

    def entries(self: V) -> dict[str, V]:
        return {str(key): self[key] for key in self._as(dict, "keys and values")}

    def items(self: V) -> list[V]:
        return [self._child(index, each) for index, each in enumerate(self._as(list, "a list"))]

    def text(self, default: str = "") -> str:
        if isinstance(self.data, (bool, int, float)):
            return json.dumps(self.data)
        return str(self._as(str, "a single value")) or default

    def numeral(self, default: str = "") -> str:
        """As `text`, for a place that holds a number or a quantity."""
        text = self.text(default)
        return self.data.decimal() if isinstance(self.data, _Numeral) else text

    def problem(self, cause: str, fix: str) -> Problem:
        return Problem(one_line(self.name), one_line(cause), fix, self.source)

    def error(self, cause: str, fix: str) -> InputError:
        return InputError(self.problem(cause, fix))

    def _child(self: V, key: str | int, data: Any) -> V:
        if len(self.keys) >= MAX_DEPTH and data is not None:  # JSON's reader has no such limit
            raise self.error(f"nesting deeper than {MAX_DEPTH} levels", "Flatten it.")
        return type(self)(data, self.locate, (*self.keys, key))

    def _as(self, kind: type, name: str) -> Any:
        if self.data is not None and not isinstance(self.data, kind):
            fix = "Check the indentation, dashes and the space after each colon."
            raise self.error(f"expected {name}", fix)
        return kind() if self.data is None else self.data


def read_objects(
    path: Path, warnings: list[str] | None = None, without: Collection[str] = ()
) -> list[tuple[str, Value]]:
    """Each object with its kind, which is empty where the file does not say. Lists are opened.

    A repeated key is an error, unless there is a list for `warnings`. Then the last one counts, as
    it does for kubectl and Helm. Keys in `without` lose their values, at any depth.
    """
    text = read_text(path, MAX_BYTES)
    try:
        documents = list(_json_documents(text, path, without))
    except (ValueError, RecursionError):  # JSON is YAML too, and that reader names the line
        documents = _KubeYaml(text, path, warnings, without).documents()
    return [each for document in documents for each in _opened(document, "")]


def _opened(value: Value, presumed: str) -> Iterator[tuple[str, Value]]:
    if isinstance(value.data, list):
        for item in value.items():
            yield from _opened(item, presumed)
    elif value.data is not None:
        kind = value["kind"].text(presumed)
        if "items" in value.data and (kind.endswith("List") or not kind):
            yield from _opened(value["items"], kind.removesuffix("List"))
        else:
            yield kind, value


def _json_documents(text: str, path: Path, without: Collection[str]) -> Iterator[Value]:
    """One after another, as jq prints them."""
    hook = partial(_json_mapping, without)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=hook)
    end, above, word = 0, 0, re.compile(r"\S")
    while match := word.search(text, end):
        start, above = match.start(), above + text.count("\n", end, match.start())
        data, end = decoder.raw_decode(text, start)
        lines = cache(partial(_json_lines, text, start, end, path))
        yield Value(data, partial(_source, path, above, lines, 0))
        above += text.count("\n", start, end)


def _json_mapping(without: Collection[str], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    for key in without:
        if key in mapping:
            mapping[key] = None
    return mapping


_Lines = tuple[int, Any]  # a value's line, from 0, and a list or map of those of its parts


def _json_lines(text: str, start: int, end: int, path: Path) -> list[_Lines]:
    try:
        return _KubeYaml(text[start:end].replace("\t", " "), path, []).built(as_lines=True)
    except InputError:  # an escape that only JSON has
        return [(0, None)]


def _source(
    path: Path, above: int, lines: Callable[[], list[_Lines]], index: int, keys: Keys
) -> str:
    """Of the key, or of its nearest ancestor that the file has."""
    line, parts = lines()[index]
    for key in keys:
        if not (isinstance(parts, list) or (isinstance(parts, dict) and key in parts)):
            break
        line, parts = parts[key]
    return f"{path}:{above + line + 1}"


_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE = object()
_NUMBER = re.compile(
    r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64}"
    r"|([0-9]{1,30}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?)"
)


@dataclass
class _Open:
    """A list or map whose end is still to come."""

    data: Any
    start: Any
    count_before: int
    depth: int = 1  # its own level, and those below it
    key: Any = None  # one that awaits its value
    key_mark: Any = None
    merged: frozenset[str] = frozenset()
    repeats: dict[str, Any] = field(default_factory=dict)

    def awaits_key(self) -> bool:
        return type(self.data) is dict and self.key is None


class _KubeYaml(YamlReader):
    """YAML as kubectl reads it. Scalars stay text, so that no quantity passes through a float.

    Values are built straight from libyaml's events: a tree of nodes for a cluster's objects would
    take ten times their memory. Lines are found by a second reading, once one is asked for.
    """

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

    def __init__(
        self, text: str, path: Path, warnings: list[str] | None, without: Collection[str] = ()
    ) -> None:
        super().__init__(text, path)
        self._warnings, self._without = warnings, without

    def documents(self) -> list[Value]:
        lines = cache(partial(_KubeYaml(self.text, self.path, []).built, as_lines=True))
        return [
            Value(data, partial(_source, self.path, 0, lines, index))
            for index, data in enumerate(self.built(as_lines=False))
        ]

    def built(self, as_lines: bool) -> list[Any]:
        try:
            return list(self._documents(as_lines))
        except yaml.YAMLError as error:
            raise self.syntax_error(error) from None

    def _documents(self, as_lines: bool) -> Iterator[Any]:
        above: list[_Open] = []
        anchors: dict[str, tuple[Any, int, int]] = {}  # each value, its size and its depth
        count = aliased = 0
        data: Any
        for event in self.events():
            kind, size, depth = type(event), 1, 0
            if kind is yaml.ScalarEvent:
                data, count = _scalar(event, above), count + 1
            elif kind in (yaml.MappingStartEvent, yaml.SequenceStartEvent):
                above.append(_Open({} if kind is yaml.MappingStartEvent else [], event, count))
                _check_depth(len(above), event)
                count += 1
                continue
            elif kind in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
                done = above.pop()
                _check_is_one_object(done)
                data, event = done.data, done.start
                size, depth = count - done.count_before, done.depth
            elif kind is yaml.AliasEvent:
                if any(each.start.anchor == event.anchor for each in above):
                    raise _fault("an alias inside itself", event.start_mark)
                if event.anchor not in anchors:
                    raise _fault(f"undefined alias {one_line(event.anchor)}", event.start_mark)
                data, size, depth = anchors[event.anchor]
                count, aliased = count + size, aliased + size
                _check_depth(len(above) + depth, event)
                if aliased > MAX_ALIASED:
                    raise _fault(f"aliases for more than {MAX_ALIASED} values", event.start_mark)
            else:
                anchors.clear()
                continue
            if event.anchor and kind is not yaml.AliasEvent and data is not _MERGE:
                anchors[event.anchor] = data, size, depth
            if above:
                above[-1].depth = max(above[-1].depth, depth + 1)
                self._add(above[-1], data, event.start_mark, as_lines)
            else:
                yield (event.start_mark.line, data) if as_lines else data

    def _add(self, to: _Open, data: Any, mark: Any, as_lines: bool) -> None:
        if type(to.data) is list:
            to.data.append((mark.line, data) if as_lines else data)
        elif to.key is None:
            if isinstance(data, (dict, list)):
                raise _fault("a key that is not text", mark)
            to.key, to.key_mark = "null" if data is None else data, mark
        elif to.key is _MERGE:
            sources = (
                [each[1] if as_lines else each for each in data] if type(data) is list else [data]
            )
            if not all(isinstance(each, dict) for each in sources):
                raise _fault("<< takes keys and values", to.key_mark)
            for each in reversed(sources):  # over earlier keys too, unlike in other readers
                to.data.update(each)
                to.merged = to.merged.union(each)
            to.key = None
        else:
            data = None if to.key in self._without else data
            if to.key in to.data and not as_lines:
                self._note_repeat(to, data)
            to.data[to.key], to.key = (to.key_mark.line, data) if as_lines else data, None

    def _note_repeat(self, to: _Open, data: Any) -> None:
        if to.key in to.merged:
            to.merged -= {to.key}
            return
        to.repeats[to.key], what = to.key_mark, f"duplicate key {one_line(to.key)}"
        if self._warnings is None:
            raise _fault(what, to.key_mark)
        if data != to.data[to.key]:
            where = f"{self.path}:{to.key_mark.line + 1}"
            self._warnings.append(f"{where}: {what}; the last one counts, as it does for kubectl")

    def explain(self, problem: str | None, line: str) -> tuple[str, str]:
        fix = "Render the template first, as `helm template` does." if "{{" in line else ""
        if problem and problem.startswith("duplicate key"):
            fix = "Keep one of the two, or put --- between two objects."
        return f"not valid YAML or JSON: {problem or 'a control character'}", fix


def _scalar(event: Any, above: list[_Open]) -> Any:
    text, is_bare = event.value, event.implicit[0]
    if (is_bare and text in _NULLS) or event.tag == "tag:yaml.org,2002:null":
        return None
    if is_bare and text == "<<" and above and above[-1].awaits_key():
        return _MERGE
    is_odd = text.startswith(("0", "+0", "-0")) or "_" in text
    is_typed = is_bare or event.tag in ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
    if is_odd and is_typed and text[0] != "_" and _NUMBER.fullmatch(text.replace("_", "")):
        return _Numeral(text)
    return sys.intern(text)


def _check_depth(depth: int, event: Any) -> None:
    if depth > MAX_DEPTH:
        raise _fault(f"nesting deeper than {MAX_DEPTH} levels", event.start_mark)


def _check_is_one_object(mapping: _Open) -> None:
    """kubectl would drop the first of two workloads with no --- between them, and say nothing."""
    if "kind" in mapping.repeats and "spec" in mapping.repeats:
        raise _fault("duplicate key kind", mapping.repeats["kind"])


def _fault(problem: str, mark: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
