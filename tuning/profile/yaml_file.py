"""Reading a YAML file as people save it, with the line of every key."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from tuning.model.errors import InputError, Problem
from tuning.profile.yaml_reader import MAX_DEPTH, MAX_VALUES, YamlReader, error_at, is_null

MAX_BYTES = 1 << 20
MAX_ALIASES = 1000

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What web pages and word processors put in place of a space.
_ODD_SPACES = {0xA0: " ", 0x202F: " ", 0x2009: " ", 0x200B: None, 0xFEFF: None}
_CONFLICT_MARKER = re.compile(r"^(?:(?:<{7,}|>{7,}|\|{7})(?: |$)|={7} *$)", re.MULTILINE)
_CONFLICT = "it holds a merge conflict marker"


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]
    sources: dict[str, str]  # dotted key → FILE:LINE; "" is the file itself
    problems: tuple[Problem, ...] = ()  # those that did not stop the reading
    blanks: frozenset[str] = frozenset()  # keys that are null because nothing follows them

    def source_of(self, field: str) -> str:
        """Of the key, or of its nearest ancestor that the file has."""
        while field and field not in self.sources:
            field = field.rpartition(".")[0]
        return self.sources[field]


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise error_at(str(path), f"cannot be read: {cause}", "Check the path.") from None
    if len(raw) > limit:
        cause = f"is larger than the limit of {limit >> 20} MiB"
        raise error_at(str(path), cause, "Check that it is the right file, or split it.")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if raw.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")  # an accent in a comment, saved on Windows
    del raw  # a cluster's Nodes can be 100 MB
    text = text.replace("\r\n", "\n").replace("\r", "\n").translate(_ODD_SPACES)
    require_no_conflict(text, str(path))
    return text


def require_no_conflict(text: str, name: str) -> None:
    if marker := _CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        fix = "Finish the merge: keep one side, and delete the marker lines."
        raise error_at(f"{name}:{line}", _CONFLICT, fix)


def is_conflict(error: InputError) -> bool:
    return error.problems[0].cause == _CONFLICT


def load_yaml(path: Path) -> Document:
    reader = _OwnYaml(read_text(path), path)
    roots = [root for root in reader.roots() if not is_null(root)]
    if not roots:
        raise error_at(f"{path}:1", "the file is empty", "Start it with `version: 1`.")
    if len(roots) > 1:
        fix = "Keep one document in a file."
        raise error_at(reader.source(roots[1]), "a second document starts here", fix)
    source = reader.source(roots[0])
    if not isinstance(roots[0], MappingNode):
        fix = "Start with `version: 1`, with a space after the colon."
        raise error_at(source, "expected keys and values", fix)
    data = reader.plain(roots[0])
    sources = {"": source, **reader.sources}
    return Document(data, sources, tuple(reader.problems), frozenset(reader.blanks))


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False  # YAML allows it: the latest one counts
    return yaml


class _OwnYaml(YamlReader):
    """YAML 1.2 without tags. Numbers other than decimal integers stay text, so none is misread."""

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text, path)
        self._aliases = 0
        self.sources: dict[str, str] = {}
        self.problems: list[Problem] = []
        self.blanks: set[str] = set()

    def events(self) -> Iterator[Any]:
        line = 1
        try:
            for event in _yaml().parse(io.StringIO(self.text)):
                line = event.end_mark.line + 1
                if re.search("[\ud800-\udfff]", getattr(event, "value", "")):
                    raise ValueError("half of a UTF-16 pair is no text")
                yield event
        except (ValueError, OverflowError, AssertionError):  # what ruamel lets through
            cause = "not valid YAML: an impossible escape or directive"
            fix = "Use single quotes around backslashes, and remove any %YAML line."
            raise error_at(f"{self.path}:{line}", cause, fix) from None

    def check(self, event: Any, anchors: list[str | None]) -> None:
        self._aliases += isinstance(event, AliasEvent)
        if len(anchors) > MAX_DEPTH:
            raise self.too_large(event, is_too_deep=True)
        if self._aliases > MAX_ALIASES:
            cause = f"more than the limit of {MAX_ALIASES} aliases"
            raise error_at(self.source(event), cause, "Use `extends` or `defaults`.")
        if getattr(event, "tag", None):
            cause = f"the tag {event.tag} is not allowed"
            raise error_at(self.source(event), cause, "Remove it, or quote the value.")
        if getattr(event, "version", None) not in (None, (1, 2)):
            raise error_at(f"{self.path}:1", "only YAML 1.2 is read", "Remove the %YAML line.")

    def compose(self) -> Iterator[Any]:
        yield from _yaml().compose_all(io.StringIO(self.text))

    def explain(self, problem: str | None, line: str) -> tuple[str, str]:
        has_star = re.search(r"(^|[\s\[,])\*\s*($|[\],}#])", line)
        fix = 'Put the star in quotes: "*". Bare, it starts an alias.' if has_star else ""
        return f"not valid YAML: {problem or 'it holds a control character'}", fix

    def too_large(self, marked: Any, is_too_deep: bool) -> InputError:
        cause, fix = f"aliases expand past the limit of {MAX_VALUES} values", "Use fewer aliases."
        if is_too_deep:
            cause = f"nesting is deeper than the limit of {MAX_DEPTH} levels"
            fix = "Flatten it, and check that no alias contains itself."
        return error_at(self.source(marked), cause, fix)

    def plain(self, node: Any, field: str = "", depth: int = 0) -> Any:
        for index, item in enumerate(node.value if isinstance(node, SequenceNode) else ()):
            self.sources[f"{field}.{index}"] = self.source(item)
        value = super().plain(node, field, depth)
        if value is None and not node.value:
            self.blanks.add(field)
        is_number = str(node.tag).endswith(":int") and re.fullmatch("0|[1-9][0-9]{0,28}", value)
        return int(value) if is_number else value

    def mapping(self, node: Any, field: str, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        # Merges first, so that a key of the mapping's own keeps its own line.
        for key, value in sorted(node.value, key=lambda pair: not _is_merge(pair[0])):
            source = self.source(key)
            if not isinstance(key, ScalarNode):
                fix = "Quote it, or remove the extra brackets."
                raise error_at(source, "a key must be a plain word", fix)
            name = f"{field}.{key.value}".removeprefix(".")
            if _is_merge(key):
                # The first parent wins, so it is read last, and its lines stay.
                for parent in value.value[::-1] if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(parent, MappingNode):
                        fix = "Point it at a mapping."
                        raise error_at(source, "`<<` merges only keys and values", fix)
                    inherited |= self.plain(parent, field, depth + 1)
            elif key.value in own:
                cause = f"duplicate key, first on line {self.sources[name].rpartition(':')[2]}"
                self.problems.append(Problem(name, cause, "Keep one of the two.", source))
            else:
                self.sources[name] = source
                own[key.value] = self.plain(value, name, depth + 1)
        return {**inherited, **own}


def _is_merge(key: Any) -> bool:
    return str(key.tag).endswith(":merge")
