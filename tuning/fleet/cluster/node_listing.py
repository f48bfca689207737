"""A label selector's Nodes, from the API server."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tuning.fleet.cluster.status import Cluster
from tuning.fleet.inventory.hosts import NodeQuery
from tuning.model.errors import HostError, InputError

_FIX = "Check the group's `kubeconfig` and `context`."


class _Listing(Cluster):
    def addresses(self, query: NodeQuery) -> dict[str, str | None]:
        with self._expecting_nodes():
            return {
                str(node["metadata"]["name"]): _address(node, query.address_type)
                for node in self._list(query.selector, "application/json")
            }


def _address(node: dict[str, Any], kind: str) -> str | None:
    if kind == "name":
        return str(node["metadata"]["name"])
    listed = (node.get("status") or {}).get("addresses") or ()
    return next((str(each["address"]) for each in listed if each["type"] == kind), None)


def listed_nodes(query: NodeQuery) -> dict[str, str]:
    """Each Node's name, and its address."""
    try:
        cluster = _Listing(Path(query.kubeconfig) if query.kubeconfig else None, query.context)
        found = cluster.addresses(query)
    except InputError as error:
        raise query.error(error.problems[0].cause, _FIX) from None
    except HostError as error:
        cause = str(error).partition("\n")[0]
        if getattr(error, "code", None) == 400:
            raise query.error(cause, "Write labels as for kubectl, such as pool=batch.") from None
        fix = f"{_FIX} Their user needs `list` on nodes."
        raise HostError(str(query.error(cause, fix))) from None
    for name, address in found.items():
        if not address:
            raise query.error(f"{name} has no {query.address_type}", "Set `nodeAddress`.")
    return {name: str(found[name]) for name in sorted(found)}
