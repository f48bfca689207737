"""Kubernetes quantities, read exactly."""

import math
import re
from fractions import Fraction

MIB = 1 << 20
GIB = 1 << 30
_BINARY: dict[str, int] = {
    unit: 1024 ** (power + 1) for power, unit in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])
}
_DECIMAL = {
    unit: Fraction(1000) ** (power - 3)
    for power, unit in enumerate(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"])
}
_QUANTITY = re.compile(r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(.*)")


def parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if match:
        number, unit = Fraction(match[1]), match[2]
        if unit in _BINARY:
            return number * _BINARY[unit]
        if unit in _DECIMAL:
            return number * _DECIMAL[unit]
        if re.fullmatch(r"[eE][-+]?[0-9]{1,2}", unit):
            return number * Fraction(10) ** int(unit[1:])
    raise ValueError(f"{text!r} is not a quantity such as 512Mi or 2")


def parse_bytes(text: str) -> int:
    return math.ceil(parse_quantity(text))


def parse_millis(text: str) -> int:
    return math.ceil(parse_quantity(text) * 1000)


def exact_bytes(count: int) -> str:
    """The shortest binary quantity that is exactly `count`."""
    for unit, size in reversed(_BINARY.items()):
        if count and count % size == 0:
            return f"{count // size}{unit}"
    return str(count)


def rough_bytes(count: int) -> str:
    for unit, size in reversed(_BINARY.items()):
        if abs(count) >= size:
            return f"{count / size:.1f}".removesuffix(".0") + unit
    return str(count)


def format_millis(millis: int) -> str:
    return f"{millis / 1000:.3f}".rstrip("0").rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
