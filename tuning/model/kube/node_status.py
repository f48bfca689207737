"""What the agent keeps in an annotation on its Node, for `nodetune status`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any

from tuning.model import codec
from tuning.model.idset import EMPTY, IdSet
from tuning.model.sections.colocation import BATCH_RESOURCES

STATUS_ANNOTATION = "nodetune.io/status"
STATUS_VERSION = 1
BATCH_CPU, BATCH_MEMORY, SUPPRESSION = "batch CPU", "batch memory", "suppression"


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
