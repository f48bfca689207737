"""From what the agent has to say, and its Node as it is, to the least that must be written."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tuning.features.reporting.report import CONDITION, HASH_LABEL, PROFILE_LABEL, NodeReport
from tuning.model import codec
from tuning.model.intent import ISOLATED_RESOURCE, is_pool_resource
from tuning.model.kube.heartbeat import seconds_of, timestamp
from tuning.model.kube.node_status import (
    STATUS_ANNOTATION,
    NodeStatus,
    published_status,
    status_text,
)
from tuning.model.quantity import parse_bytes

Patch = dict[str, Any]

_SAME_HEARTBEAT = 60  # seconds; also an agent that keeps restarting writes only one a minute


def patches(
    report: NodeReport, node: dict[str, Any], now: str, heartbeat: float | None = None
) -> tuple[Patch, Patch]:
    """Strategic merge patches for the Node and for its status. Each is empty if nothing differs."""
    labels, status = node["metadata"].get("labels", {}), node.get("status", {})
    wanted = {PROFILE_LABEL: report.profile, HASH_LABEL: report.profile_hash}
    relabel = {key: value for key, value in wanted.items() if labels.get(key) != value}
    # Only what we published is ours to take back: Koordinator itself uses the same names.
    earlier = published_status(node).resources
    lingering = [name for name in earlier if report.held.get(name) or not report.may_shrink]
    owned = sorted({*report.offers, *lingering})
    amounts: dict[str, int | None] = dict.fromkeys(earlier)
    amounts.update((n, max(report.offers.get(n, 0), report.held.get(n, 0))) for n in owned)
    amounts[ISOLATED_RESOURCE] = report.isolated_cpus or None
    listed = [*status.get("capacity", {}), *status.get("allocatable", {})]
    amounts.update(dict.fromkeys(filter(is_pool_resource, listed)))
    amounts.update(report.pools)
    if not report.may_shrink:
        for name, amount in amounts.items():
            advertised = _count(status.get("capacity", {}).get(name))
            amounts[name] = advertised if (advertised or 0) > (amount or 0) else amount
    ours = report.status and replace(report.status, resources=tuple(owned))
    return (
        {"metadata": {"labels": relabel}} if relabel else {},
        _status_patch(node, ours, amounts, _conditions(report.condition, status, now, heartbeat)),
    )


def withholding_patch(node: dict[str, Any], held: Mapping[str, int], why: str) -> Patch:
    """Lowers our batch resources to what pods hold, and touches nothing else."""
    ours = published_status(node)
    amounts = {name: held.get(name, 0) for name in ours.resources}
    return _status_patch(node, replace(ours, withheld=why), amounts, {}) if amounts else {}


def _status_patch(
    node: dict[str, Any], ours: NodeStatus | None, amounts: Mapping[str, int | None], more: Patch
) -> Patch:
    """The annotation rides along, so that an offer and its arithmetic are one write."""
    restate = dict(more)
    for table in ("capacity", "allocatable"):
        found = node.get("status", {}).get(table, {})
        differing = {
            name: None if amount is None else str(amount)
            for name, amount in amounts.items()
            if _count(found.get(name)) != amount
        }
        if differing:
            restate[table] = differing
    patch: Patch = {"status": restate} if restate else {}
    text = ours and json.dumps(codec.encode(ours), separators=(",", ":"))
    if text != status_text(node):
        patch["metadata"] = {"annotations": {STATUS_ANNOTATION: text}}
    return patch


def _conditions(
    wanted: dict[str, str] | None, status: dict[str, Any], now: str, heartbeat: float | None
) -> Patch:
    ours = (each for each in status.get("conditions", []) if each["type"] == CONDITION)
    found: dict[str, str] = next(ours, {})
    if wanted is None:
        return {"conditions": [{"type": CONDITION, "$patch": "delete"}]} if found else {}
    last = seconds_of(found.get("lastHeartbeatTime")) or 0
    is_due = heartbeat is not None and abs(heartbeat - last) >= _SAME_HEARTBEAT
    if wanted.items() <= found.items() and not is_due:
        return {}
    since = found.get("lastTransitionTime", now) if found.get("status") == wanted["status"] else now
    beat = now if heartbeat is None else timestamp(heartbeat)
    return {"conditions": [{**wanted, "lastHeartbeatTime": beat, "lastTransitionTime": since}]}


def _count(quantity: str | None) -> int | None:
    """The API server writes 1000 as 1k."""
    return None if quantity is None else parse_bytes(quantity)
