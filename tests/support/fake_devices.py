"""Kubelet's account of devices, and a device plugin. The lab's guest runs this file by itself."""

import contextlib
import itertools
import json
import socket
import struct
import sys
import threading

GPU = "example.com/gpu"
DATA, HEADERS, RESET, SETTINGS, PING = 0, 1, 3, 4, 6


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def topology(nodes):
    return field(3, b"".join(field(1, field(1, node)) for node in nodes)) if nodes else b""


def allocatable(resources):
    """From each device's NUMA nodes, by resource. Kubelet's CPUs follow."""
    entries = (
        field(1, field(1, name) + field(2, id_) + topology(node))
        for name, devices in resources.items()
        for id_, nodes in devices.items()
        for node in [[each] for each in nodes] or [[]]
    )
    return b"".join(entries) + field(2, b"\1\2")


def checkpoint(registered, **held):
    entries = [
        {"PodUID": uid, "ContainerName": id_, "ResourceName": GPU, "DeviceIDs": {"0": [id_]}}
        for uid, ids in held.items()
        for id_ in ids
    ]
    lists = {name: list(ids) for name, ids in registered.items()}
    return json.dumps({"Data": {"PodDeviceEntries": entries or None, "RegisteredDevices": lists}})


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def reply(stream, message, ends=True):
    body = struct.pack(">BI", 0, len(message)) + message
    frames = [frame(HEADERS, 4, stream, b"\x88\0\x0ccontent-type\x10application/grpc")]
    frames += [frame(DATA, 0, stream, body[at : at + 9999]) for at in range(0, len(body), 9999)]
    frames += [frame(HEADERS, 5, stream, b"\0\x0bgrpc-status\x010")] if ends else []
    return b"".join(frames)


def listen(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    return listener


def serve(listener, answer):
    """One connection. `answer` gives the frames for a stream, or None to hang up."""
    with listener.accept()[0] as peer, peer.makefile("rb") as reader, contextlib.suppress(OSError):
        reader.read(24)
        peer.sendall(frame(SETTINGS, 0, 0))
        while head := reader.read(9):
            size, kind, flags, stream = struct.unpack(">3sBBI", head)
            payload = reader.read(int.from_bytes(size, "big"))
            if kind in (SETTINGS, PING) and not flags & 1:
                peer.sendall(frame(kind, 1, 0, payload if kind == PING else b""))
            elif kind == DATA and payload:
                if (frames := answer(stream)) is None:
                    return
                peer.sendall(frames)


def run_plugin(folder, nodes):
    """Kubelet asks for the options, then watches the list, and from then on allocates."""
    from tuning.features.reporting.grpc_call import call

    devices = [field(1, f"d{i}") + field(2, "Healthy") + topology([n]) for i, n in enumerate(nodes)]
    first = [(b"", True), (b"".join(field(1, each) for each in devices), False)]
    answers = itertools.chain(first, itertools.repeat((field(1, b""), True)))
    with listen(f"{folder}/fake.sock") as listener:
        arguments = listener, lambda stream: reply(stream, *next(answers))
        server = threading.Thread(target=serve, args=arguments, daemon=True)
        server.start()
        request = field(1, "v1beta1") + field(2, "fake.sock") + field(3, GPU)
        call(f"{folder}/kubelet.sock", "/v1beta1.Registration/Register", request, 60)
        server.join()


if __name__ == "__main__":
    run_plugin(sys.argv[1], map(int, sys.argv[2:]))
