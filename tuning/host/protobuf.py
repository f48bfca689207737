"""Protocol buffers' wire format, field by field. Nodes have no library for it."""

from __future__ import annotations

_VARINT, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def field(number: int, value: int | str | bytes) -> bytes:
    """A message is its fields, joined. As in proto3, a zero or an empty value is left out."""
    if not value:
        return b""
    if isinstance(value, int):
        return _as_varint(number << 3 | _VARINT) + _as_varint(value % (1 << 64))
    data = value.encode() if isinstance(value, str) else value
    return _as_varint(number << 3 | _BYTES) + _as_varint(len(data)) + data


def _as_varint(value: int) -> bytes:
    more = _as_varint(value >> 7) if value >> 7 else b""
    return bytes([value & 0x7F | (0x80 if more else 0)]) + more


def part(message: bytes, *path: int) -> bytes:
    """A string or a message inside messages. Empty where it is absent."""
    for number in path:
        message = b"".join(parts(message, number))
    return message


def parts(message: bytes, number: int) -> list[bytes]:
    """The values of a field that holds strings or messages."""
    return [value for at, value in _fields(message) if at == number and isinstance(value, bytes)]


def integer(message: bytes, number: int) -> int:
    """Unsigned. Zero is never sent."""
    values = [value for at, value in _fields(message) if at == number and isinstance(value, int)]
    return values[-1] if values else 0


def _fields(message: bytes) -> list[tuple[int, int | bytes]]:
    """Raises ValueError or LookupError for what is no message."""
    fields: list[tuple[int, int | bytes]] = []
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, kind = divmod(key, 8)
        value, at = _varint(message, at) if kind in (_VARINT, _BYTES) else (_FIXED_SIZES[kind], at)
        fields.append((number, value if kind == _VARINT else message[at : at + value]))
        at += 0 if kind == _VARINT else value
    if at > len(message):
        raise ValueError("a field is cut short")
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a number has no end")
