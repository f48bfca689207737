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
    online, masks = _online(machine), _masks(machine)
    allowed = parse_list(_record(machine).get("allowed", "")) or online
    return format_list(allowed | (union(masks.values()) & online)) if masks else None


def write_reach(machine: Machine, value: str) -> None:
    cpus, earlier, kept, due = parse_list(value), _record(machine).get("queues", {}), {}, {}
    barred = _online(machine) - cpus
    for path, mask in _masks(machine).items():
        found, written = earlier.get(path, ("", None))
        own = parse_list(found) if written == format_list(mask) else mask
        wanted = own - barred
        if own and not wanted and path.endswith(_FILES["rx"]):
            wanted = cpus  # an empty mask would turn it off
        if wanted != own:
            kept[path] = format_list(own), format_list(wanted)
        if wanted != mask:
            due[path] = wanted
    if barred:  # first, so that a crash loses no mask
        machine.write(_RECORD, json.dumps({"allowed": value, "queues": {**earlier, **kept}}))
    for path, wanted in due.items():
        try:
            machine.write_kernel(path, format_mask(wanted))
        except OSError:
            if machine.exists(path):  # a pod's interface may go at any moment
                raise
    machine.write_lines(_RECORD, [json.dumps({"allowed": value, "queues": kept})] if barred else [])
