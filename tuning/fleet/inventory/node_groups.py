"""A label selector's Nodes, as `snapshot` records them for work with no cluster."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from tuning.fleet.inventory.hosts import NodeQuery
from tuning.host.machine import Machine
from tuning.model.errors import InputError, Problem
from tuning.profile.yaml_file import read_text

_FIX = "Run `nodetune snapshot` where the cluster can be reached, and commit its files."


def _name(query: NodeQuery) -> str:
    return f"groups/{query.group}.json"


def record_nodes(folder: Path, query: NodeQuery, addresses: Mapping[str, str]) -> str:
    record = {
        "selector": query.selector,
        "context": query.context,
        "nodes": sorted(addresses),
        "addresses": {query.address_type: dict(sorted(addresses.items()))},
    }
    folder.mkdir(parents=True, exist_ok=True)
    Machine(folder).write(_name(query), json.dumps(record, indent=2) + "\n")
    return str(folder / _name(query))


def recorded_nodes(folder: Path, query: NodeQuery) -> dict[str, str]:
    path = folder / _name(query)
    if not path.exists():
        raise query.error(f"its Nodes are not recorded at {path}", _FIX)
    try:
        record = json.loads(read_text(path))
        asked = record["selector"], record["context"]
        if not isinstance(record["nodes"], list):
            raise TypeError
        addresses = record.get("addresses", {}).get(query.address_type, {})
        nodes = {str(name): str(addresses.get(name, name)) for name in record["nodes"]}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(Problem("", "not a record of Nodes", _FIX, str(path))) from None
    if asked != (query.selector, query.context):
        raise query.error(f"{path} was recorded with another selector or context", _FIX)
    return nodes
