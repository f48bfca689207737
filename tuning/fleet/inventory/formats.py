"""Any inventory that nodetune reads, told apart by its content."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tuning.fleet.inventory.ansible.ini_file import read_ini
from tuning.fleet.inventory.ansible.tree import Group, Tree
from tuning.fleet.inventory.ansible.yaml_files import MAX_BYTES, YamlFile
from tuning.fleet.inventory.hosts import Host, load_inventory
from tuning.fleet.inventory.node_groups import NodeFinder
from tuning.model.errors import InputError
from tuning.profile.yaml_file import is_conflict, read_text
from tuning.profile.yaml_reader import error_at

SNAPSHOTS = "snapshots"
_OUR_KEY = re.compile(r"^(version|groups|defaults)\s*:", re.MULTILINE)
_FIRST_LINE = re.compile(r"^[ \t]*([^#;\s].*)", re.MULTILINE)
_YAML_START = re.compile(r"""---|[{%]|["']?[\w.-]+["']?\s*:(\s|$)""")
_YAML_SUFFIXES = (".yaml", ".yml", ".json")
_USUAL_NAMES = re.compile(r"(hosts|inventory)(\.ya?ml|\.ini|\.cfg)?")
# What Ansible passes over in a folder; then kubespray's secrets, and our own files.
_IGNORED = re.compile(
    r"\..*|host_vars|group_vars|vars_plugins|.*~|.*\.(pyc|pyo|swp|bak|rpm|md|txt|rst|orig|cfg|retry)"
    rf"|artifacts|credentials|.*\.(creds|gpg)|{SNAPSHOTS}|__pycache__"
)
_SIGNS = re.compile(r"^\[[\w.:-]+\]|^all:|^ +(hosts|children):|\bansible_\w+ *[=:]", re.MULTILINE)
_EXPORT = "Save its hosts with `ansible-inventory --list --yaml`, and use that file."
_ONLY_NAMED = "it counts only where -i names it"
_DECRYPT = "Keep the hosts in the clear, and only the secrets in a vault."

Warn = Callable[[str], None]


def inventory_file(path: Path) -> Path:
    """Of a folder, the one file that has an inventory's usual name."""
    if not path.is_dir():
        return path
    found = _usual_files(path)
    if len(found) != 1:
        held = " and ".join(each.name for each in found) or "no inventory"
        raise error_at(str(path), f"this folder holds {held}", "Name the inventory's file.")
    return found[0]


def inventory_home(path: Path) -> Path:
    """Where group_vars/, host_vars/ and snapshots/ are."""
    return path if path.is_dir() else path.parent


def ansible_tree(path: Path, warn: Warn = lambda _: None) -> Tree | None:
    """None for a file of our own, and for one that our reader can better find fault with."""
    tree = Tree(f"{path}:1")
    if not path.is_dir():
        return tree if _add_file(tree, path, read_text(path, MAX_BYTES)) else None
    if ours := [each for each in _usual_files(path) if _OUR_KEY.search(read_text(each, MAX_BYTES))]:
        for file in _files(path, set()):
            with contextlib.suppress(InputError):
                if file in ours or not _add_member(Tree(""), file, warn):
                    continue
            warn(f"{file}: the file is not read: beside {ours[0].name}, {_ONLY_NAMED}.")
        return None
    return tree if [file for file in _files(path, set()) if _add_member(tree, file, warn)] else None


def read_hosts(
    path: Path, find_nodes: NodeFinder, warn: Warn, with_stand_ins: bool = False
) -> list[Host]:
    """`path` is a file or a folder."""
    if tree := ansible_tree(path, warn):
        from tuning.fleet.inventory.ansible.hosts import hosts_of  # Jinja is slow to load

        return hosts_of(tree, inventory_home(path), warn)
    return load_inventory(inventory_file(path), find_nodes, with_stand_ins)


def _usual_files(folder: Path) -> list[Path]:
    named = (each for each in folder.iterdir() if _USUAL_NAMES.fullmatch(each.name))
    return sorted(each for each in named if each.is_file())


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """In Ansible's order. `seen` ends a loop of links."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if _IGNORED.fullmatch(path.name) and not _USUAL_NAMES.fullmatch(path.name):
            continue
        if not path.is_dir():
            yield from [path] if path.is_file() or not path.exists() else []
        elif path.resolve() not in seen:
            yield from _files(path, seen)


def _add_member(tree: Tree, path: Path, warn: Warn) -> bool:
    """A fault is an error in a file that is meant as an inventory, and a warning in any other."""
    is_meant = path.suffix == ".ini" or bool(_USUAL_NAMES.fullmatch(path.name))
    may_be_yaml = is_meant or path.suffix in ("", *_YAML_SUFFIXES)
    try:
        text = read_text(path, MAX_BYTES)
    except InputError as error:
        if is_meant or path.suffix in _YAML_SUFFIXES or (may_be_yaml and is_conflict(error)):
            raise
        warn(f"{path}: the file is not read: {error.problems[0].cause}.")
        return False
    is_meant |= may_be_yaml and bool(_SIGNS.search(text))
    try:
        if path.suffix == ".py" and not text.startswith("#!"):
            return False  # pyinfra's view of the same hosts
        is_like_ours = re.search("^groups *:", text, re.M) or (is_meant and _OUR_KEY.search(text))
        if is_like_ours or (_is_yaml(text) and not may_be_yaml):
            raise error_at(str(path), _ONLY_NAMED, _EXPORT)
        if not is_meant:  # a trial, so that no line of a stray file becomes a host
            trial = Tree("")
            trial.groups |= {name: Group("") for name in tree.groups}
            _add_file(trial, path, text, is_anybodys=True)
        return _add_file(tree, path, text, is_anybodys=True)
    except InputError as error:
        fault = error.problems[0]
        if is_meant and fault.fix not in (_EXPORT, _DECRYPT):
            raise
        warn(f"{fault.source}: the file is not read: {fault.cause}.")
        return False


def _is_yaml(text: str) -> bool:
    first = _FIRST_LINE.search(text)
    return bool(first and _YAML_START.match(first[1]))


def _add_file(tree: Tree, path: Path, text: str, is_anybodys: bool = False) -> bool:
    """Whether it is Ansible's. A file that `is_anybodys` goes to no other reader after this one."""
    if text.startswith("$ANSIBLE_VAULT"):
        raise error_at(f"{path}:1", "the whole inventory is in a vault", _DECRYPT)
    if text.startswith("#!"):
        raise error_at(f"{path}:1", "only Ansible can run an inventory script", _EXPORT)
    if path.suffix == ".py":
        fix = f"Run `pyinfra {path} deploy.py`, or give a YAML or INI inventory."
        raise error_at(str(path), "only pyinfra reads its own inventories", fix)
    if path.suffix == ".toml":
        raise error_at(str(path), "only Ansible reads an inventory in TOML", _EXPORT)
    if _OUR_KEY.search(text) or not _FIRST_LINE.search(text):
        return False
    if path.suffix.lower() not in _YAML_SUFFIXES and not _is_yaml(text):
        read_ini(text, path, tree)
        return True
    try:
        file = YamlFile(text, path)
    except InputError:
        if is_anybodys or "ansible_" in text or re.search("^all:", text, re.MULTILINE):
            raise
        return False
    if source := file.plugin_source():
        raise error_at(source, "only Ansible can run an inventory plugin", _EXPORT)
    return file.has_groups() and bool(file.tree(tree))
