"""Nodes as a table, one node with its arithmetic, and both as JSON."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from fractions import Fraction
from typing import Any

from tuning.fleet.cluster.node_view import CPU_NAMES, MEMORY_NAMES, NO_HEARTBEAT, SILENT, NodeView
from tuning.model.follow import IN_FORCE
from tuning.model.idset import IdSet, format_list
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, SHARED
from tuning.model.kube.node_status import BATCH_MEMORY, Figure
from tuning.model.quantity import counted, rough_bytes

_HEADINGS = ("NODE", "READY", "TUNED", "PROFILE", "HASH", "BATCH CPU", "BATCH MEMORY", "POOLS")
_ORDER = {RESERVED: 0, ISOLATED: 1, SHARED: 2, RECLAIMED: 4}  # named pools are 3
_UNHEARD = {SILENT: "with a silent agent", NO_HEARTBEAT: "with an old agent"}
_MOST_DIFFERENCES = 10
_WIDEST_REASON = 30  # one node may not widen every row

_listed = functools.lru_cache(256)(format_list)  # most nodes are alike


def _safe(text: str) -> str:
    """A node's text may not drive the terminal, reorder a line or start another."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _millis(amount: int | None) -> str:
    return "-" if amount is None else f"{amount}m"


def _bytes(amount: int | None) -> str:
    return "-" if amount is None else rough_bytes(amount)


def _sets(node: NodeView) -> list[tuple[str, IdSet]]:
    sets = [(name, cpus) for name, cpus in node.status.sets.items() if cpus]
    return sorted(sets, key=lambda pair: (_ORDER.get(pair[0], 3), pair[0]))


def _readiness(node: NodeView) -> str:
    status = node.ready.status if node.ready else ""
    return {"True": "Ready", "False": "NotReady"}.get(status, "Unknown")


def _aligned(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)][:-1]
    lines = ("  ".join([*map(str.ljust, row, widths), row[-1]]) for row in rows)
    return [_safe(indent + line).rstrip() for line in lines]


def table_lines(nodes: Sequence[NodeView]) -> list[str]:
    if not nodes:
        return ["No nodes found."]
    rows: list[tuple[str, ...]] = [_HEADINGS, *map(_row, nodes)]
    if any(node.wanted or node.status.follow for node in nodes):
        wanted = ["WANTED", *(_wanted(node) or "-" for node in nodes)]
        rows = [(*row[:5], cell, *row[5:]) for row, cell in zip(rows, wanted)]
    differences = Counter(filter(None, map(_difference, nodes))).most_common(_MOST_DIFFERENCES)
    reasons = (_safe(f"{counted(count, 'node')}: {why}") for why, count in differences)
    return [*_aligned(rows), "", *_summary(nodes), *reasons]


def _wanted(node: NodeView) -> str:
    follow = node.status.follow
    its_hash = follow.wanted_hash if follow and follow.wanted == node.wanted else None
    return " ".join(each[:63] for each in (node.wanted, its_hash) if each)


def _difference(node: NodeView) -> str:
    """Why the running profile is not the wanted one."""
    follow, name = node.status.follow, node.wanted or "the wanted profile"
    if follow is None:
        return f"{name} is not in force: the node does not follow." if node.wanted else ""
    if follow.wanted != node.wanted:
        return f"{name} is not in force: the node has yet to see its label."
    why = follow.why[:600].rstrip(".")
    return "" if follow.state == IN_FORCE else f"{name} is not in force: {why}."


def _row(node: NodeView) -> tuple[str, ...]:
    pools = " ".join(f"{name}={len(cpus)}" for name, cpus in _sets(node)) or "-"
    return (
        node.name,
        _readiness(node),
        (node.tuned.reason or node.tuned.status)[:_WIDEST_REASON] if node.tuned else "-",
        node.profile or "-",
        node.profile_hash or "-",
        _millis(node.amount(CPU_NAMES)) + ("*" if node.status.withheld else ""),
        _bytes(node.amount(MEMORY_NAMES)),
        f"? {node.error}" if node.error else pools,
    )


def _summary(nodes: Sequence[NodeView]) -> Iterator[str]:
    states = Counter(map(_state, nodes))
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    yield f"{counted(len(nodes), 'node')}: {counts}."
    if states[_UNHEARD[NO_HEARTBEAT]]:
        yield "An old agent sends no heartbeat, so it may have died. `nodetune apply` upgrades it."
    if any(node.status.withheld for node in nodes):
        yield "* Nothing new is on offer. `nodetune status NODE` says why."


def _state(node: NodeView) -> str:
    if not node.has_nodetune:
        return "without nodetune"
    if _readiness(node) != "Ready":
        return "not ready"  # and what its agent last said may be old
    if node.tuned and node.tuned.reason in _UNHEARD:
        return _UNHEARD[node.tuned.reason]
    return "tuned" if node.tuned and node.tuned.status == "True" else "not tuned"


def detail_lines(node: NodeView, now: datetime) -> list[str]:
    status = node.status
    lines = ["  ".join([node.name, node.profile or "", node.profile_hash or ""])]
    health = []
    for name, each in (("Ready", node.ready), ("NodeTuned", node.tuned)):
        why = ": ".join(filter(None, (each.reason, each.message))) if each else "not reported"
        health.append((name, each.status if each else "-", why))
    lines += ["", *_aligned(health, "  ")]
    if node.wanted or status.follow:
        home = f", from the namespace {status.follow.namespace}" if status.follow else ""
        lines += ["", f"  Wanted: {_wanted(node) or 'none'}{home}."]
        lines += [f"  {_difference(node) or 'It is in force.'}"]
    if not node.has_nodetune:
        lines += ["", "  No nodetune agent reports on this node."]
    if node.error:
        lines += ["", f"  {node.error}"]
    if sets := _sets(node):
        lines += ["", *_aligned([(name, str(len(ids)), _listed(ids)) for name, ids in sets], "  ")]
    if status.annotated:
        lines += [f"  The Node's annotation reserves {_listed(status.annotated)}."]
    if status.figures:
        lines += ["", "  capacity × threshold − production − max(system, reserved)"]
        lines += _aligned([row for each in status.figures for row in _formula(each)], "  ")
    if status.sampled_at:
        lines += [f"  Sampled at {status.sampled_at}{_age(status.sampled_at, now)}."]
    if node.published:
        lines += ["", "  Published, as allocatable:"]
        lines += _aligned([_offer(*each) for each in node.published.items()], "  ")
    elif node.has_nodetune and not node.error:
        lines += ["", "  No batch capacity is published."]
    if status.withheld:
        lines += [f"  Nothing new is on offer: {status.withheld}"]
    return [_safe(line).rstrip() for line in lines]


def _formula(figure: Figure) -> Iterator[tuple[str, str]]:
    unit = _bytes if figure.name == BATCH_MEMORY else _millis
    share = int(figure.capacity * Fraction(str(figure.threshold)) / 100)
    value = share - figure.production - max(figure.system, figure.reserved)
    is_bounded = abs(value - figure.result) > 1  # the agent may round the other way
    offered = f"{unit(figure.capacity)} × {figure.threshold:g}%"
    used = f"{unit(figure.production)} − max({unit(figure.system)}, {unit(figure.reserved)})"
    yield figure.name, f"{offered} − {used} = {unit(value if is_bounded else figure.result)}"
    if figure.note or is_bounded:
        yield "", f"{figure.note} → {unit(figure.result)}".lstrip() if is_bounded else figure.note


def _offer(name: str, amount: int | None) -> tuple[str, str]:
    if amount is None:
        return name, "missing from the Node"
    return name, f"{amount} ({_bytes(amount)})" if name in MEMORY_NAMES else str(amount)


def _age(timestamp: str, now: datetime) -> str:
    try:
        seconds = (now - datetime.fromisoformat(timestamp.replace("Z", "+00:00"))).total_seconds()
    except (ValueError, TypeError):
        return ""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f", {seconds // size:.0f}{unit} ago"
    return f", {seconds:.0f}s ago" if seconds >= 0 else ""


def json_entry(node: NodeView) -> dict[str, Any]:
    status = node.status
    return {
        "name": node.name,
        "error": node.error,
        "profile": node.profile,
        "profile_hash": node.profile_hash,
        "wanted_profile": node.wanted,
        "follow": vars(status.follow) if status.follow else None,
        "ready": _readiness(node) == "Ready",
        "tuned": vars(node.tuned) if node.tuned else None,
        "cpus": {name: _listed(cpus) for name, cpus in status.sets.items()},
        "annotated": _listed(status.annotated),
        "batch_cpu_millis": node.amount(CPU_NAMES),
        "batch_memory_bytes": node.amount(MEMORY_NAMES),
        "published": node.published,
        "withheld": status.withheld or None,
        "figures": [vars(each) for each in status.figures],
        "sampled_at": status.sampled_at or None,
    }
