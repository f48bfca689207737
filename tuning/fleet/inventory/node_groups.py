"""A label selector's Nodes, from the cluster, or as `snapshot` records them for work with none."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tuning.fleet.cluster.node import MALFORMED, ApiError
from tuning.host.machine import Machine
from tuning.model.errors import HostError, InputError
from tuning.model.formats import NewerFormatError, newer_file, require_version
from tuning.profile.yaml_file import read_text
from tuning.profile.yaml_reader import error_at

MAX_RECORD_BYTES = 16 << 20
_RECORD = "groups/{}.json"
_FIX = "Run `nodetune snapshot` where the cluster can be reached, and commit its files."


@dataclass(frozen=True)
class NodeQuery:
    """A group's question to its cluster."""

    group: str
    selector: str
    address_type: str
    kubeconfig: str | None
    context: str | None
    source: str
    has_reference: bool = False  # then it may have had no Node to record

    def error(self, cause: str, fix: str) -> InputError:
        return error_at(self.source, cause, fix, f"groups.{self.group}.selector")


# To each Node's name and address, or to None where they are not asked for.
NodeFinder = Callable[[NodeQuery], Mapping[str, str] | None]


def ask_cluster(query: NodeQuery) -> dict[str, str]:
    from tuning.fleet.cluster.status import Cluster

    fix = "Check the group's `kubeconfig` and `context`."
    try:
        cluster = Cluster(query.kubeconfig, query.context)
        found = cluster.addresses(query.selector, query.address_type)
    except InputError as error:
        raise query.error(error.problems[0].cause, fix) from None
    except ApiError as error:
        cause, _ = cluster.explained(error)
        if error.status == 400:
            raise query.error(cause, "Write labels as for kubectl, such as pool=batch.") from None
        fix += " Their user needs `list` on nodes."
        raise HostError(str(query.error(cause, fix))) from None
    for name, address in found.items():
        if not address:
            raise query.error(f"{name} has no {query.address_type}", "Set `nodeAddress`.")
    return dict(sorted(found.items()))


def record_path(folder: Path, query: NodeQuery) -> Path:
    return folder / _RECORD.format(query.group)


def require_own_records(folders: Mapping[NodeQuery, Path]) -> None:
    """Two inventories in one folder may each have a group of the same name."""
    firsts: dict[Path, NodeQuery] = {}
    for query, folder in folders.items():
        path = record_path(folder, query)
        if (first := firsts.setdefault(path.resolve(), query)) is not query:
            fix = "Rename one group, or give each inventory a folder of its own."
            raise query.error(f"{path} would also record the group at {first.source}", fix)


def record_nodes(folder: Path, query: NodeQuery, addresses: Mapping[str, str]) -> str:
    record = {
        "selector": query.selector,
        "context": query.context,
        "nodes": sorted(addresses),
        "addresses": {query.address_type: dict(sorted(addresses.items()))},
    }
    name = _RECORD.format(query.group)
    folder.mkdir(parents=True, exist_ok=True)
    Machine(folder).write(name, json.dumps(record, indent=2) + "\n")
    return str(folder / name)


def recorded_nodes(folder: Path, query: NodeQuery) -> dict[str, str]:
    path = record_path(folder, query)
    if not path.exists():
        if query.has_reference:
            return {}
        raise query.error(f"its Nodes are not recorded at {path}", _FIX)
    try:
        record = json.loads(read_text(path, MAX_RECORD_BYTES))
        require_version(record.get("version", 1), 1, "version")
        asked = record["selector"], record["context"]
        if not isinstance(record["nodes"], list):
            raise TypeError
        addresses = record.get("addresses", {}).get(query.address_type, {})
        nodes = {str(name): str(addresses.get(name, name)) for name in record["nodes"]}
    except NewerFormatError as error:
        raise newer_file(str(path), error) from None
    except MALFORMED:
        raise error_at(str(path), "not a record of Nodes", _FIX) from None
    if asked != (query.selector, query.context):
        raise query.error(f"{path} was recorded with another selector or context", _FIX)
    return nodes
