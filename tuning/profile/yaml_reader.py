"""The controller's one YAML reader: text to nodes, and nodes to plain values, within limits.

A subclass is a dialect, and says only how it differs: our own files (`yaml_file`), Kubernetes
objects (`kube_files`) and Ansible's inventories. PyYAML and ruamel.yaml give nodes of one shape.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml.error import YAMLError

from tuning.model.errors import InputError, Problem

MAX_DEPTH = 20
MAX_VALUES = 200_000  # after aliases are expanded


def error_at(source: str, cause: str, fix: str, field: str = "") -> InputError:
    return InputError(Problem(field, cause, fix, source))


def is_null(node: Any) -> bool:
    return str(node.tag).endswith(":null")


class YamlReader:
    loader: Any = yaml.SafeLoader
    max_depth, max_values = MAX_DEPTH, MAX_VALUES

    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path, self._values = text, path, 0

    def source(self, marked: Any) -> str:
        return f"{self.path}:{marked.start_mark.line + 1}"

    def roots(self) -> list[Any]:
        """Limits are checked on the flat stream of events, before anything recursive sees it."""
        anchors: list[str | None] = []
        try:
            for event in self.events():
                kind = type(event).__name__
                if kind in ("MappingStartEvent", "SequenceStartEvent"):
                    anchors.append(event.anchor)
                elif kind in ("MappingEndEvent", "SequenceEndEvent"):
                    anchors.pop()
                self.check(event, anchors)
            return list(self.compose())
        except (yaml.YAMLError, YAMLError) as error:
            raise self.syntax_error(error) from None

    def events(self) -> Iterable[Any]:
        yield from yaml.parse(self.text, self.loader)

    def check(self, event: Any, anchors: list[str | None]) -> None:
        """`anchors` has an entry for each collection that is open."""

    def compose(self) -> Iterable[Any]:
        yield from yaml.compose_all(self.text, self.loader)

    def syntax_error(self, error: Exception) -> InputError:
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else self.text.count("\n", 0, getattr(error, "position", 0))
        content = "".join(self.text.split("\n")[line : line + 1])
        cause, fix = self.explain(getattr(error, "problem", None) if mark else None, content)
        if not fix:
            fix = "Check the indentation, quotes and brackets up to here."
            if content.lstrip().startswith("```"):
                fix = "Remove the ``` lines: they are Markdown."
            elif "\t" in content:
                fix = "Use spaces, not tabs."
        return error_at(f"{self.path}:{line + 1}", cause, fix)

    def explain(self, problem: str | None, line: str) -> tuple[str, str]:
        """The cause, and any fix of the dialect's own. A control character has no `problem`."""
        raise NotImplementedError

    def plain(self, node: Any, field: str = "", depth: int = 0) -> Any:
        """`field` is the node's dotted key."""
        self.count(node, depth)
        if node.id == "mapping":
            return self.mapping(node, field, depth)
        if node.id == "sequence":
            items = enumerate(node.value)
            return [self.plain(item, f"{field}.{index}", depth + 1) for index, item in items]
        if str(node.tag).endswith(":bool"):
            return node.value.lower() in ("true", "yes", "on")
        return None if is_null(node) else node.value

    def mapping(self, node: Any, field: str, depth: int) -> dict[str, Any]:
        raise NotImplementedError

    def count(self, node: Any, depth: int) -> None:
        self._values += 1
        if depth > self.max_depth or self._values > self.max_values:
            raise self.too_large(node, depth > self.max_depth)

    def too_large(self, marked: Any, is_too_deep: bool) -> InputError:
        fix = "Flatten it, and check that no alias contains itself."
        return error_at(self.source(marked), "it nests or expands too far", fix)
