"""A pod's block I/O annotations, ours and Koordinator's. Each entry stands or falls alone."""

import json
from dataclasses import dataclass, field
from typing import Any

from tuning.model.blkio import KOORDINATOR_ANNOTATION, MOST, OWN_ANNOTATION, parse_limit
from tuning.model.kube.pod import LONGEST_VALUE, Pod

_SELECTORS = ("volume", "device", "volumeGroup")
_KOORDINATOR_TYPES = {"podvolume": "volume", "device": "device", "volumegroup": "volumeGroup"}
_LIMITS = {name.lower(): name for name in MOST}
# They are for a disk as a whole, and Koordinator too passes over them on a pod.
_KOORDINATOR_ROOT_KEYS = ("readlatency", "writelatency", "enableusermodel", "model")


@dataclass(frozen=True)
class Ask:
    label: str
    selector: str = ""
    name: str = ""
    limits: dict[str, int] = field(default_factory=dict)
    weight: int = 0
    percent: int = 0  # of its class's weight
    fault: str = ""


def asks_of(pod: Pod) -> list[Ask]:
    asks = []
    for key, read in ((OWN_ANNOTATION, _own), (KOORDINATOR_ANNOTATION, _koordinators)):
        try:
            entries = _entries(key, pod.annotations.get(key, ""))
        except ValueError as error:
            asks.append(Ask(key, fault=str(error)))
            continue
        for index, entry in enumerate(entries):
            label = f"{key}[{index}]"
            try:
                asks.append(read(label, _lowered(entry, "it")))
            except ValueError as error:
                asks.append(Ask(label, fault=str(error).replace("\n", ". ").rstrip(".")))
    return asks


def _entries(key: str, text: str) -> list[Any]:
    if len(text) >= LONGEST_VALUE:
        raise ValueError(f"it is not shorter than {LONGEST_VALUE} characters")
    try:
        document = json.loads(text) if text.strip() else None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if document is None:
        return []
    if key == OWN_ANNOTATION:
        return document if isinstance(document, list) else [document]
    fields = _lowered(document, "it")
    _require_known(fields, ["blocks", "enable"])
    blocks = fields.get("blocks", [])
    if not isinstance(blocks, list):
        raise ValueError("blocks is not a list")
    return [] if fields.get("enable") is False else blocks


def _lowered(value: Any, what: str) -> dict[str, Any]:
    """Go reads JSON keys in any case, so Koordinator's users may have written them so."""
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not a JSON object")
    return {key.lower(): each for key, each in value.items() if each is not None}


def _require_known(fields: dict[str, Any], known: list[str]) -> None:
    for key in sorted(fields.keys() - {each.lower() for each in known}):
        raise ValueError(f"the key {key[:63]!r} is not one of {', '.join(known)}")


def _own(label: str, fields: dict[str, Any]) -> Ask:
    _require_known(fields, [*_SELECTORS, "weight", *MOST])
    given = [each for each in _SELECTORS if each.lower() in fields]
    if len(given) != 1:
        raise ValueError(f"it needs exactly one of {', '.join(_SELECTORS)}")
    name, weight = _name(fields[given[0].lower()]), _number(fields, "weight", 10000)
    return Ask(label, given[0], name, _limits(fields), weight=weight)


def _koordinators(label: str, block: dict[str, Any]) -> Ask:
    _require_known(block, ["name", "type", "ioCfg"])
    kind = str(block.get("type", ""))
    if kind not in _KOORDINATOR_TYPES:
        raise ValueError(f"its type is {kind[:63]!r}, not one of {', '.join(_KOORDINATOR_TYPES)}")
    fields = {
        key: value
        for key, value in _lowered(block.get("iocfg", {}), "ioCfg").items()
        if not key.startswith(_KOORDINATOR_ROOT_KEYS)
    }
    _require_known(fields, ["ioWeightPercent", "readBPS", "writeBPS", "readIOPS", "writeIOPS"])
    percent = _number(fields, "ioWeightPercent", 100) % 100  # all of it is no request
    name = _name(block.get("name"))
    return Ask(label, _KOORDINATOR_TYPES[kind], name, _limits(fields), percent=percent)


def _name(value: Any) -> str:
    if not (isinstance(value, str) and 0 < len(value) < 256 and value.isprintable()):
        raise ValueError("it names no storage")
    return value


def _number(fields: dict[str, Any], key: str, most: int) -> int:
    text = str(fields.get(key.lower(), ""))
    if key.lower() in fields and not (text.isdecimal() and len(text) < 9 and 0 < int(text) <= most):
        raise ValueError(f"{key} is {text[:63]!r}, not a whole number from 1 to {most}")
    return int(text or 0)


def _limits(fields: dict[str, Any]) -> dict[str, int]:
    limits = {}
    for key, name in _LIMITS.items():
        try:
            limits[name] = parse_limit(name, str(fields.get(key, 0)))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return {name: amount for name, amount in limits.items() if amount}
