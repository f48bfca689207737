"""A profile's file and all that it extends, as one document."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from tuning.profile.colocation_models import with_switches_read
from tuning.profile.layers import merged
from tuning.profile.yaml_file import Document, load_yaml
from tuning.profile.yaml_reader import error_at

MAX_EXTENDS = 16
MAX_FILES = 64


def with_bases(path: Path) -> Document:
    """Each file counts once, so a base that two others share undoes neither's changes."""
    reader = _Reader()
    lowest, *rest = (reader.documents[each] for each in reversed(reader.order(path, [])))
    layers = (with_switches_read(each, has_base=True) for each in rest)
    return functools.reduce(merged, layers, with_switches_read(lowest))


def _identity(path: Path) -> str:
    """A link's `extends` are relative to the link, so only its folder is resolved."""
    return os.path.join(os.path.realpath(path.parent), path.name)


class _Reader:
    def __init__(self) -> None:
        self.documents: dict[str, Document] = {}
        self._orders: dict[str, list[str]] = {}

    def order(self, path: Path, chain: list[Path]) -> list[str]:
        """The file and its bases, from the strongest."""
        key = _identity(path)
        if key not in self._orders:
            document = self.documents[key] = load_yaml(path)
            chain = [*chain, path]
            orders = [self.order(base, chain) for base in self._bases(document, chain)]
            strongest_first = list({each[0]: each for each in reversed(orders)}.values())
            self._orders[key] = [key, *_linearized(strongest_first, document)]
        return self._orders[key]

    def _bases(self, document: Document, chain: list[Path]) -> Iterator[Path]:
        given = document.data.get("extends")
        for index, name in enumerate(given if isinstance(given, list) else [given]):
            if given is None:
                return
            source = document.source_of(f"extends.{index}")
            refused = functools.partial(error_at, source, field="extends")
            if type(name) not in (str, int):
                raise refused("expected a path, or a list of paths", "Write a path.")
            path = Path(os.path.normpath(chain[-1].parent / str(name).strip()))
            if not os.path.isfile(path):
                raise refused(f"there is no file {path}", "Give a path relative to this profile.")
            if any(path.samefile(each) for each in chain):
                cycle = " → ".join(map(str, [*chain, path]))
                raise refused(f"a cycle: {cycle}", "Remove one of these `extends`.")
            if len(chain) >= MAX_EXTENDS:
                cause = f"more than the limit of {MAX_EXTENDS} profiles in a chain"
                raise refused(cause, "Merge some.")
            if len(self.documents) >= MAX_FILES and _identity(path) not in self.documents:
                raise refused(f"more than the limit of {MAX_FILES} files in all", "Merge some.")
            yield path


def _linearized(orders: list[list[str]], document: Document) -> Iterator[str]:
    """C3, as for Python's classes: one order that keeps each base's own, and their list's."""
    waiting = [*orders, [each[0] for each in orders]]
    while waiting := [each for each in waiting if each]:
        heads = list(dict.fromkeys(each[0] for each in waiting))
        free = [head for head in heads if not any(head in each[1:] for each in waiting)]
        if not free:
            names = " and ".join(os.path.basename(each) for each in heads)
            fix = "List a file before those that extend it, and in the same order everywhere."
            cause = f"{names} would each have to win over the other"
            raise error_at(document.source_of("extends"), cause, fix, "extends")
        yield free[0]
        waiting = [[name for name in each if name != free[0]] for each in waiting]
