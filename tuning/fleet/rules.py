"""What the operator asked of a rollout."""

import re
from dataclasses import dataclass

DRAIN, REBOOT = "drain", "reboot"
_UNITS = {"h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class Share:
    """So many hosts, or a percentage of those that change."""

    number: int
    is_percent: bool = False

    def at_least(self, total: int) -> int:
        return -(-total * self.number // 100) if self.is_percent else self.number

    def at_most(self, total: int) -> int:
        return total * self.number // 100 if self.is_percent else self.number

    def __str__(self) -> str:
        return f"{self.number}{'%' if self.is_percent else ''}"


@dataclass(frozen=True)
class Rules:
    """Times are in seconds."""

    canary: int = 1
    wave: Share = Share(25, True)
    parallel: int = 32
    max_failures: Share = Share(0)
    soak: float = 0
    health_timeout: float = 300
    host_timeout: float = 900
    skip_unreachable: bool = False
    evict: frozenset[str] = frozenset()
    max_unavailable: int = 1
    drain_timeout: float = 600
    drains_unplanned: bool = True  # where pods that came after the plan make a drain necessary


def parse_share(text: str, least: int) -> Share:
    match = re.fullmatch(r"([0-9]{1,9})(%?)", text.strip())
    if not match or int(match[1]) < least or (match[2] and int(match[1]) > 100):
        raise ValueError(f"{text!r} is not a count from {least}, or a percentage such as 25%.")
    return Share(int(match[1]), bool(match[2]))


def parse_time(text: str, may_be_zero: bool) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,3})?)([hms]?)", text.strip())
    if not match or not (float(match[1]) or may_be_zero):
        above = "" if may_be_zero else " above zero,"
        raise ValueError(f"{text!r} is not a time{above} such as 30s, 10m or 1h.")
    return float(match[1]) * _UNITS[match[2] or "s"]


def format_time(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds and not seconds % size), "s")
    return f"{seconds / _UNITS[unit]:g}{unit}"


def parse_words(text: str, known: tuple[str, ...]) -> frozenset[str]:
    words = frozenset(word.strip() for word in text.split(",")) - {""}
    for word in sorted(words.difference(known)):
        raise ValueError(f"{word!r} is not {' or '.join(known)}. Join several with commas.")
    return words
