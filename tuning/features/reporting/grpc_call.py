"""One unary gRPC call over a unix socket. Nodes have no library for it."""

from __future__ import annotations

import socket
import struct
import time

from tuning.model.errors import HostError

MOST_BYTES = 16 << 20

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM, _ACK, _END_HEADERS, _PADDED = 1, 1, 4, 8
_INITIAL_WINDOW_SIZE = 4


def call(path: str, method: str, request: bytes, seconds: float) -> bytes:
    """The answer's message. A failed call has none, so the headers need not be decoded."""
    deadline = time.monotonic() + seconds
    with socket.socket(socket.AF_UNIX) as peer:

        def receive(count: int) -> bytes:
            data = bytearray()
            while len(data) < count:
                if (left := deadline - time.monotonic()) <= 0:
                    raise HostError("timed out")
                peer.settimeout(left)
                if not (chunk := peer.recv(count - len(data))):
                    raise HostError("the connection was closed")
                data += chunk
            return bytes(data)

        peer.settimeout(seconds)
        peer.connect(path)
        peer.sendall(_opening(method, request))
        body = bytearray()
        while True:
            size, kind, flags, stream = struct.unpack(">3sBBI", receive(9))
            payload = receive(int.from_bytes(size, "big"))
            if kind == _DATA:
                body += payload[1 : len(payload) - sum(payload[:1])] if flags & _PADDED else payload
            elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                peer.sendall(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            if len(body) >= MOST_BYTES:
                raise HostError(f"the answer is over the limit of {MOST_BYTES >> 20} MiB")
            if stream and (kind == _RESET or (kind == _HEADERS and flags & _END_STREAM)):
                break
    if body != _prefixed(bytes(body[5:])):
        raise HostError("the call was refused")
    return bytes(body[5:])


def _opening(method: str, request: bytes) -> bytes:
    """The windows are opened wide enough for the whole answer."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": method,
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in headers.items())  # HPACK literals
    return (
        _PREFACE
        + _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, MOST_BYTES))
        + _frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", MOST_BYTES))
        + _frame(_HEADERS, _END_HEADERS, 1, block.encode("ascii"))
        + _frame(_DATA, _END_STREAM, 1, _prefixed(request))
    )


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">3sBBI", len(payload).to_bytes(3, "big"), kind, flags, stream) + payload


def _prefixed(message: bytes) -> bytes:
    return struct.pack(">?I", False, len(message)) + message  # not compressed
