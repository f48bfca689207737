"""A Node as a rollout sees it, and which Node is which machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuning.model.errors import HostError

# The API server records who set each field. Unlike an annotation, that cannot go stale: once an
# operator uncordons and cordons again, the cordon is theirs.
FIELD_MANAGER = "nodetune"
# What reading JSON of an unexpected shape can raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_WRONG_CLUSTER = "Check the context. `--no-cluster` goes on without one, and drains nothing."


class ApiError(HostError):
    """`status` is 0 where no answer came."""

    def __init__(self, cluster: str, status: int, reason: str) -> None:
        happened = f"answered {status}" if status else "did not answer"
        super().__init__(f"{cluster} {happened}: {reason}")
        self.status, self.reason = status, reason

    @property
    def may_pass(self) -> bool:
        return self.status in (0, 409, 429) or self.status >= 500


@dataclass(frozen=True)
class Node:
    name: str
    version: str
    system_uuid: str
    boot_id: str
    is_ready: bool
    is_cordoned: bool
    cordoned_by: frozenset[str]
    allocatable: dict[str, str]

    @property
    def has_our_cordon(self) -> bool:
        return self.is_cordoned and self.cordoned_by == {FIELD_MANAGER}


def node_from(manifest: dict[str, Any]) -> Node:
    metadata, status = manifest["metadata"], manifest.get("status", {})
    info = status.get("nodeInfo", {})
    conditions = {each["type"]: each["status"] for each in status.get("conditions") or ()}
    managed = metadata.get("managedFields") or ()
    specs = ((each, each.get("fieldsV1", {}).get("f:spec", {})) for each in managed)
    return Node(
        metadata["name"],
        metadata["resourceVersion"],
        info.get("systemUUID", "").lower(),
        info.get("bootID", ""),
        conditions.get("Ready") == "True",
        bool(manifest.get("spec", {}).get("unschedulable")),
        frozenset(each.get("manager", "") for each, spec in specs if "f:unschedulable" in spec),
        status.get("allocatable", {}),
    )


def by_boot_id(nodes: Sequence[Node]) -> dict[str, Node]:
    """A machine that was renamed has two Nodes, and the Ready one is its own."""
    ready_last = sorted(nodes, key=lambda node: node.is_ready)
    return {node.boot_id: node for node in ready_last if node.boot_id}


def node_of(nodes: Sequence[Node], cluster: str, uuid: str, boot_id: str, to_drain: bool) -> Node:
    """Clones share a system UUID, so a Node to drain must also report the machine's boot id."""
    alike = [node for node in nodes if uuid and node.system_uuid == uuid.lower()]
    if not alike:
        cause = f"no Node of {cluster} has its system UUID, {uuid or 'which is empty'}"
        raise HostError(f"{cause}\n{_WRONG_CLUSTER}")
    node = by_boot_id(alike).get(boot_id)
    if node is None and (to_drain or len(alike) > 1):
        cause = f"Node {alike[0].name} of {cluster} has its system UUID, but not its boot id"
        why = "it is a clone, or kubelet has not reported since the boot"
        raise HostError(f"{cause}: {why}\n{_WRONG_CLUSTER}")
    return node or alike[0]
