"""The Node Resource Interface's protocol: ttrpc calls both ways, over one multiplexed socket.

Field numbers are those of NRI's api.proto.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tuning.host.cgroups.tree import cgroup_of
from tuning.host.protobuf import field, integer, part
from tuning.model.errors import HostError

NAME = "nodetune"
INDEX = "99"  # the last, so that it sees what other plugins set: two that set one field fail it
CREATE, UPDATE = "CreateContainer", "UpdateContainer"
DEFAULT_TIMEOUT = 2.0  # containerd 1.7 does not tell its own

_EVENTS = 0x88  # CREATE and UPDATE
_TO_PLUGIN, _TO_RUNTIME = 1, 2
_REQUEST, _RESPONSE = 1, 2
_CHANNEL, _MESSAGE = struct.Struct(">II"), struct.Struct(">IIBB")
_MOST_BYTES = (4 << 20) + _MESSAGE.size


class Call(NamedTuple):
    stream: int
    method: str
    payload: bytes


class Container(NamedTuple):
    pod_uid: str
    id: str
    name: str
    cgroup: str
    cpus: str  # these three as kubelet and earlier plugins want them
    mems: str
    quota_millis: int  # 0 for none


class Adjustment(NamedTuple):
    """What is empty stays as it is."""

    cpus: str = ""
    mems: str = ""
    lifts_quota: bool = False
    environment: Mapping[str, str] = {}


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._unread = {_TO_PLUGIN: bytearray(), _TO_RUNTIME: bytearray()}

    def register(self) -> None:
        """The runtime's first call may come before its answer, so `calls` reads that."""
        request = field(1, "nri.pkg.api.v1alpha1.Runtime") + field(2, "RegisterPlugin")
        self._send(_TO_RUNTIME, 1, _REQUEST, request + field(3, field(1, NAME) + field(2, INDEX)))

    def calls(self) -> Iterator[Call]:
        """Until the runtime hangs up."""
        with self._peer.makefile("rb") as file:
            while len(header := file.read(_CHANNEL.size)) == _CHANNEL.size:
                channel, size = _CHANNEL.unpack(header)
                if channel not in self._unread or size > _MOST_BYTES:
                    raise HostError("it does not speak NRI")
                self._unread[channel] += file.read(size)
                for stream, kind, body in _messages(self._unread[channel]):
                    if (channel, kind) == (_TO_PLUGIN, _REQUEST):
                        yield Call(stream, _text(body, 2), part(body, 3))
                    elif channel == _TO_RUNTIME and integer(part(body, 1), 1):
                        raise HostError(f"it refuses the plugin: {_text(body, 1, 2)[:200]!r}")

    def answer(self, call: Call, payload: bytes) -> None:
        """Never with an error, which would fail the container."""
        self._send(_TO_PLUGIN, call.stream, _RESPONSE, field(2, payload))

    def _send(self, channel: int, stream: int, kind: int, body: bytes) -> None:
        message = _MESSAGE.pack(len(body), stream, kind, 0) + body
        self._peer.sendall(_CHANNEL.pack(channel, len(message)) + message)


def _messages(unread: bytearray) -> Iterator[tuple[int, int, bytes]]:
    """Takes the whole ones out."""
    while len(unread) >= _MESSAGE.size:
        size, stream, kind, _ = _MESSAGE.unpack_from(unread)
        end = _MESSAGE.size + size
        if end > _MOST_BYTES:
            raise HostError("it does not speak NRI")
        if len(unread) < end:
            return
        body = bytes(unread[_MESSAGE.size : end])
        del unread[:end]
        yield stream, kind, body


def _text(message: bytes, *path: int) -> str:
    return part(message, *path).decode(errors="replace")


def request_timeout(configure: Call) -> float:
    return integer(configure.payload, 5) / 1000 or DEFAULT_TIMEOUT


def plain_answer(call: Call) -> bytes:
    """One that changes nothing. The reconciler sees to containers that run already."""
    if call.method == "Configure":
        return field(2, _EVENTS)
    return field(2, integer(call.payload, 3)) if call.method == "Synchronize" else b""


def container_of(call: Call) -> Container:
    container = part(call.payload, 2)
    linux = part(container, 11)
    cpu = part(call.payload, 3, 2) if call.method == UPDATE else part(linux, 3, 2)
    quota, period = (integer(part(cpu, number), 1) for number in (2, 3))
    millis = round(quota * 1000 / period) if period and quota < 1 << 63 else 0
    uid, id_, name = _text(call.payload, 1, 3), _text(container, 1), _text(container, 3)
    return Container(uid, id_, name, _cgroup(_text(linux, 5)), _text(cpu, 6), _text(cpu, 7), millis)


def _cgroup(path: str) -> str:
    """With the systemd driver, the runtime writes SLICE:PREFIX:NAME."""
    parent, *scope = path.split(":")
    return f"{cgroup_of(parent)}/{'-'.join(scope)}.scope" if scope else path.strip("/")


def adjusting_answer(call: Call, container: Container, change: Adjustment) -> bytes:
    no_quota = field(2, field(1, -1)) if change.lifts_quota else b""
    resources = field(2, no_quota + field(6, change.cpus) + field(7, change.mems))
    if call.method == UPDATE:
        update = field(1, container.id) + field(2, field(1, resources)) + field(3, True)
        return field(1, update) if resources else b""
    variables = (field(4, field(1, k) + field(2, v)) for k, v in change.environment.items())
    return field(1, b"".join(variables) + field(6, field(2, resources)))
