"""Which hosts change next. Each host has a kind: its profile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice


@dataclass(frozen=True)
class Wave:
    hosts: tuple[str, ...]
    is_canary: bool


def next_wave(waiting: Mapping[str, str], passed: Counter[str], canary: int, size: int) -> Wave:
    """A canary proves only its own profile, so every profile has its own, one after another."""
    for kind in dict.fromkeys(waiting.values()):
        if passed[kind] < canary:
            alike = (name for name, its_kind in waiting.items() if its_kind == kind)
            return Wave(tuple(islice(alike, canary - passed[kind])), True)
    return Wave(tuple(islice(waiting, size)), False)
