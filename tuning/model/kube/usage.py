"""What a node and its pods use, and what its Node object says."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

from tuning.model.kube.node_status import published_status
from tuning.model.quantity import parse_bytes, parse_millis
from tuning.model.reservation import RESERVATION_ANNOTATION

CPU, MEMORY = 0, 1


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


def node_facts(node: dict[str, Any]) -> NodeFacts:
    status = node.get("status", {})
    capacity, allocatable = status.get("capacity", {}), status.get("allocatable", {})
    gaps = (
        max(0, parse(capacity.get(name, "0")) - parse(allocatable.get(name, "0")))
        for name, parse in (("cpu", parse_millis), ("memory", parse_bytes))
    )
    annotations = node["metadata"].get("annotations", {})
    return NodeFacts(
        annotations.get(RESERVATION_ANNOTATION), Amounts(*gaps), published_status(node).resources
    )
