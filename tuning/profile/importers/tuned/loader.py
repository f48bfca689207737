"""Follows `include` as TuneD does: to the files near the given one, and then to stock profiles."""

import os
import re
from pathlib import Path

from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned.conf import MAIN, VARIABLES, Sections, option_name, parse_conf
from tuning.profile.importers.tuned.functions import split_outside
from tuning.profile.importers.tuned.stock import RELEASE, STOCK, STOCK_VARIABLES
from tuning.profile.importers.tuned.variables import Variables
from tuning.profile.yaml_file import read_text

PROFILE_FILE = "tuned.conf"
# The first that has a profile wins. Before 2.23, TuneD had no `profiles` folders.
_HOMES = ("etc/tuned/profiles", "etc/tuned", "usr/lib/tuned/profiles", "usr/lib/tuned")
_OWN_FOLDER = "${i:PROFILE_DIR}"
_MOST_FILES = 32


class Loader:
    def __init__(self, draft: Draft, file: str, inline: dict[str, str] | None = None) -> None:
        """`inline` has the texts of profiles that are in no file, by name."""
        self._draft, self._file, self._inline = draft, file, inline or {}
        self.inline_read: list[str] = []
        self._path = Path(os.path.abspath(file))
        # This machine's own TuneD counts only for its own files: the node's may be another.
        tree = re.match(r"(.*/)(etc|usr/lib)/tuned/", self._path.as_posix()) if file else None
        self._root = Path(tree[1]) if tree else None
        near = [self._path.parent.parent, self._path.parent] if os.path.isfile(file) else []
        self._folders = [self._root / each for each in _HOMES] if self._root else near
        self._files: list[Path] = []
        self._stock: list[str] = []

    def has(self, name: str) -> bool:
        return name in STOCK or name in self._inline or bool(self._found(name))

    def layers(self, sections: Sections, chain: tuple[Path, ...] = ()) -> list[Sections]:
        """What a profile includes, in order, and then the profile."""
        given = sections.get(MAIN, {}).pop("include", Field.lone("include"))
        # TuneD defines the variables only once all files are read.
        names = Variables(self._draft, self._file).expand(given)
        layers = []
        for name in filter(None, map(str.strip, split_outside(names, "[,;]"))):
            if "${" in name:
                reason = "Only TuneD can work out this name, so none of that profile is here."
                lost = Field.lone(given.name, name, given.source)
                self._draft.lose(lost, f"{reason} Include the one that your nodes get, first.")
            elif self.has(name.removeprefix("-")) or not name.startswith("-"):
                layers += self.included(name.removeprefix("-"), given, chain)
        return [*layers, sections]

    def included(self, name: str, given: Field, chain: tuple[Path, ...] = ()) -> list[Sections]:
        """Each file is read once. Those still open, in `chain`, may include a stock namesake."""
        if name in self._inline and name not in self.inline_read:
            self.inline_read.append(name)
            self._check_count(given)
            sections = parse_conf(self._draft, self._inline[name], name, name)
            return self.layers(sections, (*chain, Path(name)))
        if name in self._inline and Path(name) not in chain:
            return []
        found = self._found(name)
        if path := next((each for each in found if each not in (self._path, *self._files)), None):
            return self.layers(self._read(path, name, given), (*chain, path))
        if name in STOCK and name not in self._stock and set(found) <= {self._path, *chain}:
            self._stock.append(name)
            return self.layers(_as_fields(STOCK[name], name), chain)
        if not self.has(name):
            fix = f"Copy it from the node, as {name}/{PROFILE_FILE} beside this profile's folder."
            if not self._file:
                fix = "Add the Tuned that has it to the file, and choose with --name."
            raise given.error(f"the TuneD profile {name} is neither here nor built in", fix)
        return []

    def variables(self, given: Field) -> list[Sections]:
        """The file that [variables] names, if it can be had."""
        name = Path(given.text()).name
        if path := next(filter(os.path.isfile, self._places(given)), None):
            return [self._read(path, name, given, VARIABLES)]
        if (owner := name.removesuffix("-variables.conf")) in STOCK_VARIABLES:
            self._stock.append(name)
            return [_as_fields({VARIABLES: STOCK_VARIABLES[owner]}, name)]
        self._draft.lose(given, "This file is not here. Copy it from the node, beside the profile.")
        return []

    def notes(self) -> list[str]:
        notes = [f"Also read: {', '.join(map(str, self._files))}."] if self._files else []
        if self._stock:
            notes.append(
                f"Taken to be as in TuneD {RELEASE}: {', '.join(self._stock)}. If the node's "
                "differ, import with its files beside this one."
            )
        return notes

    def _found(self, name: str) -> list[Path]:
        paths = (each / os.path.basename(name) / PROFILE_FILE for each in self._folders)
        return list(dict.fromkeys(filter(os.path.isfile, paths)))

    def _places(self, given: Field) -> list[Path]:
        home = Path(given.source.rpartition(":")[0] or self._file).parent
        path = Path(given.text().replace(_OWN_FOLDER, str(home)))
        if _OWN_FOLDER in given.text():
            return [path]
        in_tree = [self._root / given.text().lstrip("/")] if self._root else []
        near = [each / path.name for each in (self._path.parent, *self._folders, home)]
        as_written = [path] if given.source and self._file and not self._root else []
        return [*in_tree, *(near if self._folders else []), *as_written]

    def _read(self, path: Path, owner: str, given: Field, heading: str = "") -> Sections:
        self._files.append(path)
        self._check_count(given)
        return parse_conf(self._draft, read_text(path), str(path), owner, heading)

    def _check_count(self, given: Field) -> None:
        if len(self._files) + len(self.inline_read) > _MOST_FILES:
            raise given.error(f"more than {_MOST_FILES} files are included", "Merge some of them.")


def _as_fields(sections: dict[str, dict[str, str]], owner: str) -> Sections:
    return {
        name: {key: Field.lone(option_name(owner, name, key), value) for key, value in each.items()}
        for name, each in sections.items()
    }
