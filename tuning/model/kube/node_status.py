"""What a node uses, what its Node object says, and what the agent keeps there for `status`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Optional

from tuning.model import codec
from tuning.model.allocation import RESERVATION_ANNOTATION
from tuning.model.follow import WANTED_LABEL, FollowStatus, open_request
from tuning.model.idset import EMPTY, IdSet
from tuning.model.intent import BATCH_RESOURCES, ISOLATED_RESOURCE, is_pool_resource
from tuning.model.quantity import parse_bytes, parse_millis

STATUS_ANNOTATION = "nodetune.io/status"
STATUS_VERSION = 1
BATCH_CPU, BATCH_MEMORY, SUPPRESSION = "batch CPU", "batch memory", "suppression"
CPU, MEMORY = 0, 1


@dataclass(frozen=True)
class Figure:
    """capacity × threshold − production − max(system, reserved), in millicores or bytes."""

    name: str
    capacity: int  # without what reclaimed pods can never reach
    threshold: float  # percent
    production: int
    system: int
    reserved: int
    result: int
    note: str = ""  # the policy's meaning, and any bound that decided `result`


@dataclass(frozen=True)
class NodeStatus:
    version: int = STATUS_VERSION
    sets: dict[str, IdSet] = field(default_factory=dict)  # as in force, by name
    annotated: IdSet = EMPTY  # the part of reserved that the Node's annotation asks for
    resources: tuple[str, ...] = ()  # the batch resources in the Node's capacity that are ours
    withheld: str = ""  # why nothing new is on offer, if so
    figures: tuple[Figure, ...] = ()
    sampled_at: str = ""  # of the figures, in RFC 3339
    has_heartbeat: bool = False  # the first release's agent sends none
    follow: Optional[FollowStatus] = None


def status_text(node: dict[str, Any]) -> str | None:
    text: str | None = node["metadata"].get("annotations", {}).get(STATUS_ANNOTATION)
    return text


def published_status(node: dict[str, Any]) -> NodeStatus:
    """An edited annotation cannot make somebody else's resource ours."""
    try:
        ours = codec.decode(NodeStatus, json.loads(status_text(node) or "{}"), strict=False)
    except (ValueError, RecursionError):
        return NodeStatus()
    return replace(ours, resources=tuple(n for n in ours.resources if n in BATCH_RESOURCES))


class Amounts(NamedTuple):
    """Indexed by CPU and MEMORY."""

    cpu_millis: int = 0
    memory_bytes: int = 0


@dataclass(frozen=True)
class Usage:
    node: Amounts
    all_pods: Amounts
    pods: dict[str, Amounts]  # by UID; a pod has no sample until it has been seen twice

    def system(self, resource: int) -> int:
        return max(0, self.node[resource] - self.all_pods[resource])


@dataclass(frozen=True)
class NodeFacts:
    reservation: Optional[str] = None  # the annotation's text
    kubelet_reserved: Amounts = field(default_factory=Amounts)
    batch_resources: tuple[str, ...] = ()  # those that the agent advertises
    huge_page_bytes: Optional[int] = None  # as kubelet counted them; None until it has said
    devices: dict[str, str] = field(default_factory=dict)  # capacity, where none is unhealthy
    zeroed: tuple[str, ...] = ()  # those of our resources that stand at 0
    advertised: Optional[dict[str, int]] = None  # allocatable pools and isolated CPUs, once known
    wanted_profile: Optional[str] = None  # by its label
    open_request: str = ""
    uid: str = ""


def _is_ours(resource: str) -> bool:
    return resource == ISOLATED_RESOURCE or is_pool_resource(resource)


def may_be_device(resource: str) -> bool:
    """Only the node knows whether a device plugin is behind an extended resource."""
    return "/" in resource and "kubernetes.io/" not in resource and not _is_ours(resource)


def node_facts(node: dict[str, Any]) -> NodeFacts:
    status = node.get("status", {})
    capacity, allocatable = status.get("capacity", {}), status.get("allocatable", {})
    gaps = (
        max(0, parse(capacity.get(name, "0")) - parse(allocatable.get(name, "0")))
        for name, parse in (("cpu", parse_millis), ("memory", parse_bytes))
    )
    labels, annotations = (node["metadata"].get(key, {}) for key in ("labels", "annotations"))
    pages = (parse_bytes(size) for name, size in capacity.items() if name.startswith("hugepages-"))
    ours = published_status(node).resources
    healthy = (name for name in capacity if capacity[name] == allocatable.get(name) != "0")
    advertised = {name: parse_bytes(allocatable[name]) for name in filter(_is_ours, allocatable)}
    return NodeFacts(
        annotations.get(RESERVATION_ANNOTATION),
        Amounts(*gaps),
        ours,
        sum(pages) if "memory" in capacity else None,
        {name: capacity[name] for name in healthy if may_be_device(name) and name not in ours},
        tuple(name for name in (*ours, *filter(_is_ours, capacity)) if capacity.get(name) == "0"),
        advertised if allocatable else None,
        labels.get(WANTED_LABEL),
        open_request(labels, annotations),
        node["metadata"].get("uid", ""),
    )
