"""Kubelet's files and flags, checked and cut down to the fields that nodetune reasons about."""

import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tuning.model.idset import parse_list
from tuning.model.kube.kubelet_config import API_VERSION, FIELDS, KIND, READ_FIELDS, threshold_bytes
from tuning.model.quantity import parse_quantity
from tuning.model.snapshot import Fields

Flags = list[tuple[str, str]]


def load_yaml(text: str) -> Any:
    """YAML 1.1, as kubelet reads it. Raises ValueError."""
    import yaml

    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)  # JSON may be indented with tabs, and YAML may not
    try:
        return next(yaml.safe_load_all(text), None)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # its own text would quote the file
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is not valid YAML{where}") from None


def fields_of_document(document: Any) -> Fields:
    """Raises ValueError for a document that kubelet would not load."""
    header = document if isinstance(document, dict) else {}
    if (header.get("apiVersion"), header.get("kind")) != (API_VERSION, KIND):
        raise ValueError(f"it does not say apiVersion: {API_VERSION} and kind: {KIND}")
    return checked_fields(document)


def checked_fields(fields: Fields) -> Fields:
    return {
        name: _checked(name, fields[name]) for name in (*FIELDS, *READ_FIELDS) if name in fields
    }


def _checked(name: str, value: Any) -> Any:
    if value is None:
        return None
    expected = READ_FIELDS.get(name) or (type(FIELDS[name][1]),)
    if type(value) not in expected:
        raise ValueError(f"{name} should be of type {expected[-1].__name__}")
    try:
        return _with_valid_parts(name, value)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise ValueError(f"{name} is malformed: {error}") from None


def _with_valid_parts(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        _require_all(str, value)
    if name == "reservedSystemCPUs":
        parse_list(value)
    elif name == "reservedMemory":
        return [
            {"numaNode": int(entry.get("numaNode", 0)), "limits": _limits(entry["limits"])}
            for entry in value
        ]
    elif name in ("systemReserved", "kubeReserved"):
        return _quantities(value)
    elif name == "evictionHard":
        for threshold in _present(value):
            threshold_bytes(threshold, 1)
    elif name == "enforceNodeAllocatable":
        _require_all(str, value)
    elif isinstance(value, dict):
        _require_all(bool if name == "featureGates" else str, _present(value))
    elif name == "healthzPort" and not 0 <= value <= 65535:
        raise ValueError("it is not a port")
    return value


def _present(values: dict[str, Any]) -> list[Any]:
    """In a drop-in, null deletes a key."""
    return [value for value in values.values() if value is not None]


def _require_all(kind: type, values: Iterable[Any]) -> None:
    for value in values:
        if type(value) is not kind:
            raise ValueError(f"{value!r} should be of type {kind.__name__}")


def _limits(values: dict[str, Any]) -> dict[str, Any]:
    _require_all(str, values)
    return _quantities({key: value or 0 for key, value in values.items()})


def _quantities(values: dict[str, Any]) -> dict[str, Any]:
    texts = {key: None if value is None else str(value) for key, value in values.items()}
    for text in _present(texts):
        parse_quantity(text)
    return texts


def split_flags(arguments: Sequence[str]) -> Flags:
    """(name, value) pairs from `--a=b`, `--a b` and a bare `--a`."""
    pairs = []
    for index, argument in enumerate(arguments):
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            if not equals:
                following = arguments[index + 1] if index + 1 < len(arguments) else "-"
                value = "true" if following.startswith("-") else following
            pairs.append((name.replace("_", "-"), value))
    return pairs


def fields_of_flags(flags: Sequence[tuple[str, str]]) -> Fields:
    """Raises ValueError for a flag that kubelet would not accept."""
    names = {flag: name for name, (flag, _) in FIELDS.items() if flag}
    fields: Fields = {}
    for flag, text in flags:
        if flag in names:
            name = names[flag]
            value = _flag_value(name, text)
            if isinstance(value, dict):  # a repeated flag adds to itself
                value = {**fields.get(name, {}), **value}
            elif isinstance(value, list):
                value = fields.get(name, []) + value
            fields[name] = value
    return checked_fields(fields)


def _flag_value(name: str, text: str) -> Any:
    default = FIELDS[name][1]
    if name == "reservedMemory":
        entries = (entry.partition(":") for entry in text.split(";") if entry)
        return [{"numaNode": node, "limits": _pairs(limits)} for node, _, limits in entries]
    if name == "featureGates":
        return {gate: _truth(value) for gate, value in _pairs(text).items()}
    if isinstance(default, dict):
        return _pairs(text)
    if isinstance(default, list):
        return [item for item in text.split(",") if item]
    if isinstance(default, bool):
        return _truth(text)
    return int(text) if isinstance(default, int) else text


def _pairs(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, value in re.findall(r"([^,=<]+)[=<]([^,]*)", text)}


def _truth(text: str) -> bool:
    return text.lower() in ("true", "t", "1")
