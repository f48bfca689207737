"""Any inventory that nodetune reads, told apart by its content."""

import re
from collections.abc import Callable
from pathlib import Path

from tuning.fleet.inventory.ansible.hosts import hosts_of
from tuning.fleet.inventory.ansible.ini_file import read_ini
from tuning.fleet.inventory.ansible.tree import Tree
from tuning.fleet.inventory.ansible.yaml_files import MAX_BYTES, YamlFile
from tuning.fleet.inventory.hosts import Host, load_inventory
from tuning.fleet.inventory.node_groups import NodeFinder
from tuning.model.errors import InputError
from tuning.profile.yaml_file import read_text
from tuning.profile.yaml_reader import error_at

_OUR_KEY = re.compile(r"^(version|groups|defaults)\s*:", re.MULTILINE)
_FIRST_LINE = re.compile(r"^[ \t]*([^#;\s].*)", re.MULTILINE)
_YAML_START = re.compile(r"""---|[{%]|["']?[\w.-]+["']?\s*:(\s|$)""")
_USUAL_NAMES = re.compile(r"(hosts|inventory)(\.ya?ml|\.ini|\.cfg)?")


def inventory_file(path: Path) -> Path:
    """Kubespray's users name the folder."""
    if not path.is_dir():
        return path
    named = (each for each in path.iterdir() if _USUAL_NAMES.fullmatch(each.name))
    found = sorted(each for each in named if each.is_file())
    if len(found) != 1:
        held = " and ".join(each.name for each in found) or "no hosts.yaml or inventory.ini"
        raise error_at(str(path), f"this folder holds {held}", "Name the inventory's file.")
    return found[0]


def ansible_tree(path: Path) -> Tree | None:
    """None for a file of our own, and for one that our reader can better find fault with."""
    if path.suffix == ".py":
        fix = f"Run `pyinfra {path} deploy.py`, or give a YAML or INI inventory."
        raise error_at(str(path), "only pyinfra reads its own inventories", fix)
    text = read_text(path, MAX_BYTES)
    if text.startswith("$ANSIBLE_VAULT"):
        fix = "Keep the hosts in the clear, and only the secrets in a vault."
        raise error_at(f"{path}:1", "the whole inventory is in a vault", fix)
    if text.startswith("#!"):
        fix = "Save its hosts with `ansible-inventory --list --yaml`, and use that file."
        raise error_at(f"{path}:1", "only Ansible can run an inventory script", fix)
    first = _FIRST_LINE.search(text)
    if _OUR_KEY.search(text) or not first:
        return None
    if path.suffix.lower() not in (".yaml", ".yml", ".json") and not _YAML_START.match(first[1]):
        return read_ini(text, path)
    try:
        file = YamlFile(text, path)
    except InputError:
        if "ansible_" in text or re.search("^all:", text, re.MULTILINE):
            raise
        return None
    return file.tree() if file.has_groups() else None


def read_hosts(path: Path, find_nodes: NodeFinder, warn: Callable[[str], None]) -> list[Host]:
    tree = ansible_tree(path)
    return hosts_of(tree, path.parent, warn) if tree else load_inventory(path, find_nodes)
