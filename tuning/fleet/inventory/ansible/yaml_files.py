"""Ansible's YAML: an inventory, and the files of variables beside it.

Our own reader is too strict for these: they have tags, repeat keys, and are often all comments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.nodes import MappingNode, Node, ScalarNode

from tuning.fleet.inventory.ansible.tree import ALL, VAULTED, Tree, Variable, Variables, error_at
from tuning.profile.section import nearest
from tuning.profile.yaml_file import MAX_DEPTH, MAX_VALUES, read_text

MAX_BYTES = 16 << 20
_GROUP_KEYS = ("hosts", "children", "vars")
_SUFFIXES = ("", ".yml", ".yaml", ".json")


class YamlFile:
    def __init__(self, text: str, path: Path) -> None:
        self._path, self._nodes = path, 0
        self._limit = MAX_VALUES + len(text)  # only aliases can lead past it
        try:
            self._root = yaml.compose(text, yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            mark = getattr(error, "problem_mark", None)
            raise error_at(
                f"{path}:{mark.line + 1 if mark else 1}",
                "not valid YAML",
                "Check the indentation, quotes and brackets up to here. Use spaces, not tabs.",
            ) from None

    def has_groups(self) -> bool:
        """Whether it is shaped like Ansible's inventories, and not like our files."""
        if not isinstance(self._root, MappingNode):
            return False
        top = {name: node for name, node, _ in self._items(self._root)}
        return not top.keys() & {"version", "groups", "defaults"} and any(
            name in (ALL, "plugin")
            or (
                isinstance(node, MappingNode)
                and any(key in _GROUP_KEYS for key, _, _ in self._items(node))
            )
            for name, node in top.items()
        )

    def tree(self) -> Tree:
        tree = Tree(f"{self._path}:1")
        for name, node, source in self._items(self._root):
            if name == "plugin":
                fix = "Save its hosts with `ansible-inventory --list --yaml`, and use that file."
                raise error_at(source, "only Ansible can run an inventory plugin", fix)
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
                    tree.group(child, line).parents.add(name)
                    self._add_group(tree, child, own, line, depth + 1)
            else:
                raise error_at(place, "a group has no such key", nearest(key, _GROUP_KEYS))

    def _names(self, node: Node) -> Iterator[tuple[str, Any, str]]:
        if isinstance(node, ScalarNode) and not _is_null(node):
            return iter([(node.value, None, self._source(node))])
        return self._items(node)

    def _variables(self, node: Node | None) -> Variables:
        return {
            key: Variable(self._plain(value, 0), source, value.tag != "!unsafe")
            for key, value, source in self._items(node)
        }

    def _plain(self, node: Node, depth: int) -> Any:
        self._count(node, depth)
        if node.tag == "!vault":
            return VAULTED
        if isinstance(node, MappingNode):
            return {key: self._plain(value, depth + 1) for key, value, _ in self._items(node)}
        if not isinstance(node, ScalarNode):
            return [self._plain(item, depth + 1) for item in node.value]
        if node.tag.endswith(":bool"):
            return node.value.lower() in ("true", "yes", "on")
        return None if _is_null(node) else node.value

    def _items(self, node: Node | None, depth: int = 0) -> Iterator[tuple[str, Node, str]]:
        if node is None or _is_null(node):
            return
        self._count(node, depth)
        wrong = error_at(
            self._source(node),
            "expected keys and values",
            "Write each as `name:` on a line of its own, with no dash.",
        )
        if not isinstance(node, MappingNode):
            raise wrong
        try:
            SafeConstructor().flatten_mapping(node)
        except (yaml.YAMLError, RecursionError):
            raise wrong from None
        for key, value in {str(pair[0].value): pair for pair in node.value}.values():
            if not isinstance(key, ScalarNode):
                fix = 'Put a value that starts with {{ in quotes: "{{ name }}".'
                raise error_at(self._source(key), "a key must be a plain word", fix)
            yield key.value, value, self._source(key)

    def _count(self, node: Node, depth: int) -> None:
        self._nodes += 1
        if depth > 2 * MAX_DEPTH or self._nodes > self._limit:
            fix = "Flatten it, and check that no alias contains itself."
            raise error_at(self._source(node), "it nests or expands too far", fix)

    def _source(self, node: Any) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"


def _is_null(node: Node) -> bool:
    return node.tag.endswith(":null")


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
