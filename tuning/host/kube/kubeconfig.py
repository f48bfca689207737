"""A kubeconfig as kubeadm writes it, read without the YAML library."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from tuning.host.kubelet.discovery import load_yaml

_ENTRY = re.compile(r"([a-z][a-z-]*[A-Za-z]*):(?: (.+))?")
_WORD = re.compile(r"[A-Za-z/](?:[A-Za-z0-9_./:@+=-]*[A-Za-z0-9/=+])?")
_NOT_WORDS = ("yes", "no", "on", "off", "true", "false", "null")


def load_kubeconfig(text: str) -> Any:
    """The YAML library would be a tenth of the agent's memory, and kubeadm's form needs none."""
    lines: list[tuple[int, str]] = []
    for line in text.strip("\n").split("\n"):
        indent = len(line) - len(line.lstrip(" "))
        if line.startswith("- ", indent):
            lines.append((indent, "-"))
            indent += 2
        lines.append((indent, line[indent:]))
    lines = [(-1, ""), *reversed(lines)]
    with contextlib.suppress(ValueError):
        config = _block(lines)
        if len(lines) == 1:
            return config
    return load_yaml(text)


def _block(lines: list[tuple[int, str]]) -> Any:
    """Takes one list or map off the end. Raises ValueError for all but plain words in blocks."""
    indent, first = lines[-1]
    if first == "-":
        items = []
        while lines[-1] == (indent, "-"):
            lines.pop()
            if lines[-1][0] <= indent:
                raise ValueError
            items.append(_block(lines))
        return items
    entries = {}
    while lines[-1][0] == indent and lines[-1][1] != "-":
        entry = _ENTRY.fullmatch(lines.pop()[1])
        if not entry or entry[1].lower() in _NOT_WORDS:
            raise ValueError
        key, value = entry.groups()
        if value is None and (lines[-1][0] > indent or lines[-1] == (indent, "-")):
            entries[key] = _block(lines)
        elif value in ("{}", "true", "false", "null"):
            entries[key] = json.loads(value)
        elif value and _WORD.fullmatch(value) and value.lower() not in _NOT_WORDS:
            entries[key] = value
        else:
            raise ValueError
    return entries
