"""Kubernetes objects from YAML or JSON files, as values that know their file and line."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tuning.model.errors import InputError, Problem
from tuning.profile.yaml_file import read_text

MAX_BYTES = 256 << 20  # the Nodes of a large cluster
MAX_DEPTH = 100

_Keys = tuple[Any, ...]


@dataclass(frozen=True)
class Value:
    """A place in an object. Absent and null are the same, as they are to the API server."""

    data: Any
    locate: Callable[[_Keys], str]
    keys: _Keys = ()

    def __getitem__(self, key: str) -> Value:
        return Value(self._as(dict, "keys and values").get(key), self.locate, (*self.keys, key))

    def entries(self) -> dict[str, Value]:
        return {str(key): self[key] for key in self._as(dict, "keys and values")}

    def items(self) -> list[Value]:
        listed = enumerate(self._as(list, "a list"))
        return [Value(each, self.locate, (*self.keys, index)) for index, each in listed]

    def text(self, default: str = "") -> str:
        if isinstance(self.data, (bool, int, float)):
            return json.dumps(self.data)
        return str(self._as(str, "a single value")) or default

    def problem(self, cause: str, fix: str) -> Problem:
        return Problem(".".join(map(str, self.keys)), cause, fix, self.locate(self.keys))

    def error(self, cause: str, fix: str) -> InputError:
        return InputError(self.problem(cause, fix))

    def _as(self, kind: type, name: str) -> Any:
        if self.data is not None and not isinstance(self.data, kind):
            raise self.error(
                f"expected {name}", "Check the indentation, dashes and the space after each colon."
            )
        return kind() if self.data is None else self.data


def read_objects(path: Path) -> list[tuple[str, Value]]:
    """Each object with its kind, which is empty where the file does not say. Lists are opened."""
    text = read_text(path, MAX_BYTES)
    try:
        documents = list(_json_documents(text, path))
    except (ValueError, RecursionError):  # JSON is YAML too, and that reader names the line
        documents = _yaml_documents(text, path)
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


def _json_documents(text: str, path: Path) -> Iterator[Value]:
    """One after another, as jq prints them."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_without_repeats)
    end, word = 0, re.compile(r"\S")
    while match := word.search(text, end):
        data, end = decoder.raw_decode(text, match.start())
        yield Value(data, _json_locator(text, match.start(), end, path))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def _json_locator(text: str, start: int, end: int, path: Path) -> Callable[[_Keys], str]:
    def locate(keys: _Keys) -> str:
        above = text.count("\n", 0, start)
        try:
            root = yaml.compose(text[start:end].replace("\t", " "), _Loader)
        except yaml.YAMLError:  # an escape that only JSON has
            return f"{path}:{above + 1}"
        return f"{path}:{above + _line(root, keys)}"

    return locate


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Scalars stay text, so that no quantity passes through a float."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"duplicate key {key.value}", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)


def _yaml_documents(text: str, path: Path) -> list[Value]:
    def document(root: yaml.Node) -> Value:
        return Value(_Loader("").construct_document(root), lambda at: f"{path}:{_line(root, at)}")

    try:
        _check_nesting(text)
        return [document(root) for root in yaml.compose_all(text, _Loader)]
    except yaml.YAMLError as error:
        raise InputError(_syntax_problem(error, text, path)) from None


def _check_nesting(text: str) -> None:
    """On the flat stream of events, before anything recursive sees the file."""
    anchors: list[str | None] = []
    event: Any
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.append(event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchors.pop()
        if len(anchors) > MAX_DEPTH or (
            isinstance(event, yaml.AliasEvent) and event.anchor in anchors
        ):
            raise yaml.MarkedYAMLError(
                problem=f"nesting deeper than {MAX_DEPTH} levels, or an alias inside itself",
                problem_mark=event.start_mark,
            )


def _line(node: Any, keys: _Keys) -> int:
    """Of the key, or of its nearest ancestor that the file has."""
    mark = node.start_mark
    for key in keys:
        if isinstance(node, yaml.SequenceNode):
            node = node.value[key]
            mark = node.start_mark
            continue
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        found = [(name.start_mark, value) for name, value in pairs if name.value == key]
        if not found:
            break
        mark, node = found[-1]
    return int(mark.line) + 1


def _syntax_problem(error: yaml.YAMLError, text: str, path: Path) -> Problem:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line, cause = error.problem_mark.line, str(error.problem)
    else:
        line, cause = text.count("\n", 0, getattr(error, "position", 0)), "a control character"
    content = "".join(text.split("\n")[line : line + 1])
    fix = "Check the indentation, quotes and brackets up to here."
    if cause.startswith("duplicate key"):
        fix = "Keep one of the two, or put --- between two objects."
    elif "{{" in content:
        fix = "Render the template first, as `helm template` does."
    elif content.lstrip().startswith("```"):
        fix = "Remove the ``` lines: they are Markdown."
    elif "\t" in content:
        fix = "Use spaces, not tabs."
    return Problem("", f"not valid YAML or JSON: {cause}", fix, f"{path}:{line + 1}")
