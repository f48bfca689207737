"""What a Node object says about nodetune. A node writes its own, so nothing in it is trusted."""

import functools
import json
from dataclasses import dataclass, replace
from typing import Any, get_type_hints

from tuning.features.reporting.report import CONDITION, HASH_LABEL, PROFILE_LABEL
from tuning.model import codec
from tuning.model.follow import WANTED_LABEL
from tuning.model.idset import HIGHEST_ID, IdSet, parse_list
from tuning.model.intent import BATCH_NAMES
from tuning.model.kube.heartbeat import SERVER_SKEW, SILENT_SECONDS, seconds_of
from tuning.model.kube.node_status import STATUS_ANNOTATION, STATUS_VERSION, Figure, NodeStatus
from tuning.model.quantity import parse_bytes

CPU_NAMES, MEMORY_NAMES = zip(*BATCH_NAMES.values())
SILENT, NO_HEARTBEAT = "AgentSilent", "NoHeartbeat"
_LARGEST = 2**63
_FIGURE_KINDS = get_type_hints(Figure)

_parse_list = functools.lru_cache(256)(parse_list)  # most nodes are alike


class NewerStatusError(ValueError):
    """The agent is newer than this controller."""


@dataclass(frozen=True)
class Condition:
    status: str
    reason: str
    message: str


@dataclass(frozen=True)
class NodeView:
    name: str
    profile: str | None
    profile_hash: str | None
    ready: Condition | None
    tuned: Condition | None
    status: NodeStatus  # empty where there is none, or it cannot be read
    published: dict[str, int | None]  # the allocatable amount of each of `status.resources`
    error: str | None
    wanted_label: str | None = None

    @property
    def wanted(self) -> str | None:
        """The published profile: by the label itself, whatever the node has seen of it so far."""
        follow = self.status.follow
        return self.wanted_label or (follow.fallback if follow else None)

    @property
    def has_nodetune(self) -> bool:
        return bool(self.profile or self.tuned or self.error or self.status != NodeStatus())

    def amount(self, names: tuple[str, ...]) -> int | None:
        """Both vendors' names can be there, while pods still hold the former."""
        return next((amount for name, amount in self.published.items() if name in names), None)


def node_view(node: dict[str, Any], now: float | None = None) -> NodeView:
    """`now` is the API server's time. Without it, the agent's last word is taken as it stands."""
    metadata, state = node["metadata"], node.get("status") or {}
    labels, allocatable = metadata.get("labels") or {}, state.get("allocatable") or {}
    conditions = {each.get("type"): each for each in state.get("conditions") or ()}
    text = (metadata.get("annotations") or {}).get(STATUS_ANNOTATION)
    status, error = NodeStatus(), None
    try:
        status = status if text is None else _status(text)
    except NewerStatusError as newer:
        error = f"{STATUS_ANNOTATION} has version {newer}. Upgrade nodetune to read it."
    except (ValueError, OverflowError, RecursionError) as cause:
        error = f"{STATUS_ANNOTATION} cannot be read: {str(cause)[:200]}"
    tuned = _condition(conditions.get(CONDITION))
    if tuned and now is not None:
        heartbeat = conditions[CONDITION].get("lastHeartbeatTime")
        tuned = _believed(tuned, heartbeat, status.has_heartbeat or bool(error), now)
    return NodeView(
        name=metadata["name"],
        profile=labels.get(PROFILE_LABEL),
        profile_hash=labels.get(HASH_LABEL),
        ready=_condition(conditions.get("Ready")),
        tuned=tuned,
        status=status,
        published={name: _amount(allocatable.get(name, "")) for name in status.resources},
        error=error,
        wanted_label=labels.get(WANTED_LABEL),
    )


def _condition(found: dict[str, str] | None) -> Condition | None:
    keys = "status", "reason", "message"
    return None if found is None else Condition(*(found.get(key, "") for key in keys))


def _believed(said: Condition, heartbeat: str | None, has_heartbeat: bool, now: float) -> Condition:
    """A condition outlives the agent that wrote it."""
    at = seconds_of(heartbeat)
    if not has_heartbeat:
        if said.status != "True":
            return said
        reason = NO_HEARTBEAT
        why = "This agent is too old to send heartbeats. `nodetune apply` upgrades it."
    elif at is not None and at > now + SERVER_SKEW:
        reason, why = SILENT, f"The heartbeat, {heartbeat}, is ahead of this API server's clock."
    elif at is None or at < now - SILENT_SECONDS:
        reason = SILENT
        why = (
            f"No heartbeat since {heartbeat or 'it started'}: the agent is stopped, hung or cut "
            "off. See `journalctl -u nodetune-agent` on the node."
        )
    else:
        return said
    return Condition("Unknown", reason, f"{why} It last said {said.reason}: {said.message}")


def _amount(quantity: str) -> int | None:
    """The API server writes 9000 as 9k."""
    try:
        return int(quantity) if quantity.isdecimal() else parse_bytes(quantity)
    except ValueError:
        return None


def _status(text: str) -> NodeStatus:
    data = json.loads(text)
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no version")
    if version > STATUS_VERSION:
        raise NewerStatusError(str(version)[:20])
    sets, figures = _sets(data.pop("sets", {})), data.pop("figures", [])
    if not isinstance(figures, list):
        raise ValueError("its figures are not a list")
    status = codec.decode(NodeStatus, data, strict=False)
    return replace(status, sets=sets, figures=tuple(map(_figure, figures)))


def _figure(data: Any) -> Figure:
    """The codec is slow for thousands of nodes, so it gets only what is not exactly right."""
    kinds = {key: type(each) for key, each in data.items()} if isinstance(data, dict) else None
    figure = Figure(**data) if kinds == _FIGURE_KINDS else codec.decode(Figure, data, strict=False)
    numbers = figure.capacity, figure.production, figure.system, figure.reserved, figure.result
    if not (0 <= figure.threshold < _LARGEST and max(map(abs, numbers)) < _LARGEST):
        raise ValueError("a figure is out of range")
    return figure


def _sets(data: Any) -> dict[str, IdSet]:
    """One by one, so that a few bytes of wide ranges cannot fill the memory."""
    if not isinstance(data, dict) or not all(isinstance(each, str) for each in data.values()):
        raise ValueError("its sets are not lists of CPUs")
    sets, total = {}, 0
    for name, text in data.items():
        sets[name] = _parse_list(text)
        total += len(sets[name])
        if total > HIGHEST_ID:
            raise ValueError("its sets hold more CPUs than any machine")
    return sets
