"""Ansible's YAML: an inventory, and the files of variables beside it.

They are YAML 1.1, have tags, repeat keys, and are often all comments.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tuning.fleet.inventory.ansible.tree import ALL, OVERRIDES, VAULTED, Tree, Variable, Variables
from tuning.profile.section import nearest
from tuning.profile.yaml_file import read_text
from tuning.profile.yaml_reader import MAX_DEPTH, YamlReader, error_at, is_null

MAX_BYTES = 16 << 20
_GROUP_KEYS = ("hosts", "children", "vars")
_SUFFIXES = ("", ".yml", ".yaml", ".json")


class YamlFile(YamlReader):
    max_depth = 2 * MAX_DEPTH

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text, path)
        self.max_values += len(text)  # only aliases can lead past it
        try:
            self._root = yaml.compose(text, self.loader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            raise self.syntax_error(error) from None

    def explain(self, problem: str | None, line: str) -> tuple[str, str]:
        return "not valid YAML", ""  # `problem` may quote a password

    def has_groups(self) -> bool:
        """Whether it is shaped like Ansible's inventories, and not like our files."""
        if not isinstance(self._root, MappingNode):
            return False
        top = {name: node for name, node, _ in self._items(self._root)}
        if top.keys() & {"version", "groups", "defaults", "apiVersion"}:
            return False
        return any(name == ALL or self._is_group(node) for name, node in top.items())

    def _is_group(self, node: Node) -> bool:
        items = self._items(node) if isinstance(node, MappingNode) else ()
        return any(key in _GROUP_KEYS for key, _, _ in items)

    def plugin_source(self) -> str | None:
        """Where it names an inventory plugin."""
        items = self._items(self._root) if isinstance(self._root, MappingNode) else ()
        return next((source for name, _, source in items if name == "plugin"), None)

    def tree(self, tree: Tree | None = None) -> Tree:
        """Adds to the `tree` of a folder's earlier files."""
        tree = tree or Tree(f"{self.path}:1")
        for name, node, source in self._items(self._root):
            self._add_group(tree, name, node, source, 0)
        return tree

    def variables(self) -> Variables:
        return self._variables(self._root)

    def _add_group(self, tree: Tree, name: str, node: Node, source: str, depth: int) -> None:
        group = tree.group(name, source)
        for key, value, place in self._items(node, depth):
            if key == "vars":
                group.variables.update(self._variables(value))
            elif key == "hosts":
                for pattern, own, line in self._names(value):
                    tree.add_hosts(pattern, name, self._variables(own), line)
            elif key == "children":
                for child, own, line in self._names(value):
                    tree.group(child, line)
                    tree.add_child(name, child)
                    self._add_group(tree, child, own, line, depth + 1)
            else:
                raise error_at(place, "a group has no such key", nearest(key, _GROUP_KEYS))

    def _names(self, node: Node) -> Iterator[tuple[str, Any, str]]:
        if isinstance(node, ScalarNode) and not is_null(node):
            return iter([(node.value, None, self.source(node))])
        return self._items(node)

    def _variables(self, node: Node | None) -> Variables:
        return {
            key: Variable(
                self.plain(value),
                source,
                value.tag != "!unsafe",
                dict(self._sources(value, "")) if key == OVERRIDES else {},
            )
            for key, value, source in self._items(node)
        }

    def _sources(self, node: Node, prefix: str) -> Iterator[tuple[str, str]]:
        """Of each dotted key under a node that `plain` has read, and so held to the limits."""
        parts = list(self._items(node)) if isinstance(node, MappingNode) else []
        if isinstance(node, SequenceNode):
            parts = [(str(index), each, self.source(each)) for index, each in enumerate(node.value)]
        for key, value, source in parts:
            yield f"{prefix}{key}", source
            yield from self._sources(value, f"{prefix}{key}.")

    def plain(self, node: Any, field: str = "", depth: int = 0) -> Any:
        if node.tag == "!vault":
            return VAULTED
        value = super().plain(node, field, depth)
        is_number = node.tag.endswith(":int") and re.fullmatch("0|-?[1-9][0-9]{0,28}", str(value))
        return int(value) if is_number else value

    def mapping(self, node: Any, field: str, depth: int) -> dict[str, Any]:
        return {key: self.plain(value, key, depth + 1) for key, value, _ in self._items(node)}

    def _items(self, node: Node | None, depth: int = 0) -> Iterator[tuple[str, Node, str]]:
        if node is None or is_null(node):
            return
        self.count(node, depth)
        fix = "Write each as `name:` on a line of its own, with no dash."
        wrong = error_at(self.source(node), "expected keys and values", fix)
        if not isinstance(node, MappingNode):
            raise wrong
        try:
            SafeConstructor().flatten_mapping(node)
        except (yaml.YAMLError, RecursionError):
            raise wrong from None
        for key, value in {str(pair[0].value): pair for pair in node.value}.values():
            if not isinstance(key, ScalarNode):
                fix = 'Put a value that starts with {{ in quotes: "{{ name }}".'
                raise error_at(self.source(key), "a key must be a plain word", fix)
            yield key.value, value, self.source(key)


def read_variables(folder: Path, name: str, warn: Callable[[str], None]) -> Variables:
    """From group_vars/ or host_vars/: the first of NAME, NAME.yml and so on, file or folder."""
    candidates = (folder / f"{name}{suffix}" for suffix in _SUFFIXES)
    found = next((path for path in candidates if path.exists()), None)
    variables: Variables = {}
    for path in _files(found) if found else ():
        text = read_text(path, MAX_BYTES)
        if text.startswith("$ANSIBLE_VAULT"):
            warn(f"{path} is in a vault, so its variables are left out.")
        else:
            variables |= YamlFile(text, path).variables()
    return variables


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for each in sorted(path.iterdir()):
        is_wanted = not each.suffix if each.is_dir() else each.suffix in _SUFFIXES
        if is_wanted and not each.name.startswith(".") and not each.name.endswith("~"):
            yield from _files(each)
