"""Receive and transmit steering. Its one value is every CPU that a queue may be steered to.

Whoever set a queue's mask keeps the rest of it, and steering that is off stays off.
"""

from __future__ import annotations

import json
from typing import Any

from tuning.host.machine import Machine
from tuning.model.idset import IdSet, format_list, format_mask, parse_list, parse_mask, union

_HOME = "/sys/class/net"
_RECORD = "/run/nodetune-nic-queues.json"  # the CPUs allowed, and each mask as found and as written
_ANY = "any"  # untuned. A list would bar the CPUs that come online later.
_FILES = {"rx": "rps_cpus", "tx": "xps_cpus"}


def _masks(machine: Machine) -> dict[str, IdSet]:
    paths = (
        f"{_HOME}/{nic}/queues/{queue}/{_FILES[queue[:2]]}"
        for nic in machine.names(_HOME)
        for queue in machine.names(f"{_HOME}/{nic}/queues")
    )
    texts = {path: machine.line(path) for path in paths}
    masks = {text: parse_mask(text) for text in set(texts.values()) if text}
    return {path: masks[text] for path, text in texts.items() if text}


def _online(machine: Machine) -> IdSet:
    return parse_list(machine.line("/sys/devices/system/cpu/online"))


def _record(machine: Machine) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(machine.value(_RECORD) or "{}")
    return record


def read_reach(machine: Machine) -> str | None:
    masks, allowed = _masks(machine), parse_list(_record(machine).get("allowed", ""))
    if not masks:
        return None
    return format_list(allowed | (union(masks.values()) & _online(machine))) if allowed else _ANY


def write_reach(machine: Machine, value: str) -> None:
    online, masks, is_tuned = _online(machine), _masks(machine), value != _ANY
    cpus = parse_list(value) if is_tuned else online
    barred, earlier, kept, due = online - cpus, _record(machine).get("queues", {}), {}, {}
    for path, mask in masks.items():
        found, *written = earlier.get(path, [""])
        own = parse_list(found) if format_list(mask) in written else mask
        wanted = own - barred
        if own and not wanted and path.endswith(_FILES["rx"]):
            wanted = cpus  # an empty mask would turn it off
        if wanted != own:
            kept[path] = format_list(own), format_list(wanted)
        if wanted != mask:
            due[path] = wanted
    if is_tuned:  # first, so that a crash loses no mask. Until its write, the old one is ours too.
        either = {path: (*each, format_list(masks[path])) for path, each in kept.items()}
        machine.write(_RECORD, json.dumps({"allowed": value, "queues": {**earlier, **either}}))
    for path, wanted in due.items():
        try:
            machine.write_kernel(path, format_mask(wanted))
        except OSError:
            if machine.exists(path):  # a pod's interface may go at any moment
                raise
    machine.write_lines(_RECORD, [json.dumps({"allowed": value, "queues": kept})] * is_tuned)
