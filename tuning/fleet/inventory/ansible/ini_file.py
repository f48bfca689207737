"""Ansible's INI syntax, which configparser cannot read."""

import ast
import re
import shlex
import warnings
from pathlib import Path
from typing import Any

from tuning.fleet.inventory.ansible.tree import UNGROUPED, Tree, Variable
from tuning.model.errors import InputError, Problem
from tuning.profile.yaml_reader import error_at

_SECTION = re.compile(r"\[\s*([^\s:\]]+)\s*(?::\s*(\w+)\s*)?\]\s*(?:[#;].*)?")
_KINDS = ("hosts", "vars", "children")


def read_ini(text: str, path: Path, tree: Tree | None = None) -> Tree:
    """Adds to the `tree` of a folder's earlier files."""
    tree, problems = tree or Tree(f"{path}:1"), list[Problem]()
    group, kind, declared = UNGROUPED, "hosts", set(tree.groups)
    waiting: dict[str, list[str]] = {}  # as in Ansible, a child takes its place when declared
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        source = f"{path}:{number}"
        if not line or line[0] in "#;":
            continue
        try:
            if section := _SECTION.fullmatch(line):
                tree.group(section[1], source)
                group, kind = section[1], section[2] or "hosts"
                if kind != "vars":
                    declared.add(group)
                    for parent in waiting.pop(group, ()):
                        tree.add_child(parent, group)
                if kind not in _KINDS:
                    fix = "Write [GROUP], [GROUP:vars] or [GROUP:children]."
                    raise error_at(source, f"{kind} is not a kind of section", fix)
            elif kind == "hosts":
                _add_hosts(tree, group, line, source)
            elif kind == "vars":
                tree.groups[group].variables.update([_assignment(line, source)])
            elif kind == "children":
                tree.group(child := line.partition("#")[0].strip(), source)
                if child in declared:
                    tree.add_child(group, child)
                else:
                    waiting.setdefault(child, []).append(group)
        except InputError as error:
            problems += error.problems
    for name, each in tree.groups.items():
        if name not in declared:
            fix = f"Correct it, or add [{name}]."
            problems.append(Problem("", f"there is no group {name}", fix, each.source))
    if problems:
        raise InputError(*problems)
    return tree


def _add_hosts(tree: Tree, group: str, line: str, source: str) -> None:
    try:
        pattern, *words = shlex.split(line, comments=True)
    except ValueError:
        raise error_at(source, "a quote is not closed", "Close it on the same line.") from None
    tree.add_hosts(pattern, group, dict(_assignment(word, source) for word in words), source)


def _assignment(text: str, source: str) -> tuple[str, Variable]:
    key, equals, value = map(str.strip, text.partition("="))
    if not (key and equals):
        fix = "After a host, put no spaces around =, and quote a value that holds spaces."
        raise error_at(source, "expected key=value", fix)
    return key, Variable(_literal(value), source)


def _literal(text: str) -> Any:
    """Ansible reads a value as a Python literal where it can, which also takes its quotes off."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    return value if isinstance(value, (str, int, list, dict)) else text
