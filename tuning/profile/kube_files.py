"""Kubernetes objects from YAML or JSON files, as values that know their file and line."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import yaml

from tuning.model.errors import InputError, Problem
from tuning.profile.yaml_file import read_text
from tuning.profile.yaml_reader import YamlReader

MAX_BYTES = 256 << 20  # the Nodes of a large cluster
MAX_DEPTH = 100

Keys = tuple[Any, ...]
V = TypeVar("V", bound="Value")


class Value:
    """A place in an object. Absent and null are the same, as they are to the API server."""

    def __init__(self, data: Any, locate: Callable[[Keys], str], keys: Keys = ()) -> None:
        self.data, self.locate, self.keys = data, locate, keys

    @cached_property
    def name(self) -> str:
        return ".".join(map(str, self.keys))

    @cached_property  # finding a line in JSON parses the file again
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

    def problem(self, cause: str, fix: str) -> Problem:
        return Problem(self.name, cause, fix, self.source)

    def error(self, cause: str, fix: str) -> InputError:
        return InputError(self.problem(cause, fix))

    def _child(self: V, key: str | int, data: Any) -> V:
        return type(self)(data, self.locate, (*self.keys, key))

    def _as(self, kind: type, name: str) -> Any:
        if self.data is not None and not isinstance(self.data, kind):
            fix = "Check the indentation, dashes and the space after each colon."
            raise self.error(f"expected {name}", fix)
        return kind() if self.data is None else self.data


def read_objects(path: Path) -> list[tuple[str, Value]]:
    """Each object with its kind, which is empty where the file does not say. Lists are opened."""
    text = read_text(path, MAX_BYTES)
    try:
        documents = list(_json_documents(text, path))
    except (ValueError, RecursionError):  # JSON is YAML too, and that reader names the line
        documents = _KubeYaml(text, path).documents()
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
        yield Value(data, partial(_json_source, text, match.start(), end, path))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def _json_source(text: str, start: int, end: int, path: Path, keys: Keys) -> str:
    above = text.count("\n", 0, start)
    try:
        root = yaml.compose(text[start:end].replace("\t", " "), _Loader)
    except yaml.YAMLError:  # an escape that only JSON has
        return f"{path}:{above + 1}"
    return f"{path}:{above + _line(root, keys)}"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Scalars stay text, so that no quantity passes through a float."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    problem = f"duplicate key {key.value}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)


class _KubeYaml(YamlReader):
    """YAML 1.1, through libyaml: a cluster's Nodes are many megabytes. Aliases stay shared."""

    loader = _Loader

    def documents(self) -> list[Value]:
        def document(root: yaml.Node) -> Value:
            data = _Loader("").construct_document(root)
            return Value(data, lambda keys: f"{self.path}:{_line(root, keys)}")

        try:
            return list(map(document, self.roots()))
        except yaml.YAMLError as error:
            raise self.syntax_error(error) from None

    def check(self, event: Any, anchors: list[str | None]) -> None:
        is_loop = isinstance(event, yaml.AliasEvent) and event.anchor in anchors
        if is_loop or len(anchors) > MAX_DEPTH:
            problem = f"nesting deeper than {MAX_DEPTH} levels, or an alias inside itself"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)

    def explain(self, problem: str | None, line: str) -> tuple[str, str]:
        fix = "Render the template first, as `helm template` does." if "{{" in line else ""
        if problem and problem.startswith("duplicate key"):
            fix = "Keep one of the two, or put --- between two objects."
        return f"not valid YAML or JSON: {problem or 'a control character'}", fix


def _line(node: Any, keys: Keys) -> int:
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
