"""A peer's document, which remembers what was read so that nothing is dropped in silence."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from tuning.model.idset import EMPTY, IdSet
from tuning.profile.kube_files import Keys, Value
from tuning.profile.values import id_list, truth
from tuning.profile.yaml_reader import MAX_DEPTH


class Field(Value):
    """A place in a peer's document. Empty text counts as absent too."""

    def __init__(
        self, data: Any, locate: Callable[[Keys], str], keys: Keys = (), name: str = ""
    ) -> None:
        super().__init__(data, locate, keys)
        self.name = name
        self._children: dict[str | int, Field] = {}
        self._is_read = False

    @classmethod
    def lone(cls, name: str, data: Any = None, source: str = "") -> Field:
        """One that belongs to no document."""
        return cls(data, lambda _: source, name=name)

    @property
    def is_given(self) -> bool:
        return self.data not in (None, "", [], {})

    def skip(self) -> None:
        """Count it, and all below it, as dealt with."""
        self._is_read = True

    def text(self, default: str = "") -> str:
        self.skip()
        return super().text().strip() or default

    def switch(self, default: bool = False) -> bool:
        text = self.text(str(default))
        if (is_on := truth(text)) is None:
            raise self.error(f"{text} is neither true nor false", "Write `true` or `false`.")
        return is_on

    def number(self, default: int | None = None) -> int:
        text = self.numeral("" if default is None else str(default))
        if not re.fullmatch(r"[0-9]{1,19}(\.0+)?", text):
            cause = f"{text} is not a whole number" if text else "this field is required"
            raise self.error(cause, "Write a whole number, with no sign or unit.")
        return int(text.partition(".")[0])

    def choice(self, default: str, *others: str) -> str:
        text, choices = self.text(default), (default, *others)
        for each in choices:
            if each.lower() == text.lower():
                return each
        raise self.error(f"{text} is not a choice here", f"Write one of: {', '.join(choices)}.")

    def cpus(self) -> IdSet:
        self.skip()
        try:
            return id_list(self.data) if self.is_given else EMPTY
        except ValueError as error:
            raise self.error(*str(error).split("\n", 1)) from None

    def open_json(self) -> Field:
        """Kubernetes keeps documents inside annotations and ConfigMaps, as text."""
        if isinstance(self.data, str):
            text, hook = self.data.strip() or "{}", self._without_repeats
            try:
                self.data = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=hook)
            except json.JSONDecodeError as error:
                cause = f"not valid JSON, at line {error.lineno} of this value: {error.msg}"
                raise self.error(cause, "Check its commas, double quotes and brackets.") from None
            except RecursionError:
                raise self.error("the JSON is nested too deeply", "Flatten it.") from None
        return self

    def unread(self, known: tuple[str, ...] = ()) -> Iterator[tuple[Field, tuple[str, ...]]]:
        """Each given field that nothing has read, with the names that were looked for beside it."""
        if self._is_read or self.data is None:
            return
        if not self._children:
            if self.is_given:
                yield self, known
            return
        sought = tuple(str(key) for key, each in self._children.items() if each.data is None)
        for child in self.items() if isinstance(self.data, list) else self.entries().values():
            yield from child.unread(sought)

    def shown(self) -> str:
        return "".join(islice(_pieces(self.data, 0), 400))

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if mapping.setdefault(key, value) != value:
                raise self.error(f"the JSON has two values for {key}", "Keep one of the two.")
        return mapping

    def _child(self, key: str | int, data: Any) -> Field:
        if key not in self._children:
            name = f"{self.name}.{key}".removeprefix(".")
            self._children[key] = Field(data, self.locate, (*self.keys, key), name)
        return self._children[key]

    def _as(self, kind: type, name: str) -> Any:
        return kind() if self.data == "" else super()._as(kind, name)


def _pieces(data: Any, depth: int) -> Iterator[str]:
    """Lazily, because a few YAML aliases can stand for a great many values."""
    if not isinstance(data, (dict, list)):
        yield json.dumps(data) if data in (None, "") or isinstance(data, bool) else str(data)
    elif depth > MAX_DEPTH:
        yield "..."
    else:
        is_map = isinstance(data, dict)
        yield "{" if is_map else "["
        for index, each in enumerate(data):
            yield (", " if index else "") + (f"{each}: " if is_map else "")
            yield from _pieces(data[each] if is_map else each, depth + 1)
        yield "}" if is_map else "]"
