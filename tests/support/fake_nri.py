"""The runtime's end of an NRI connection. The lab holds the plugin against a real one."""

import socket
import struct

from tests.support.fake_devices import field
from tuning.host.protobuf import integer, part, parts


def frame(channel, stream, kind, body):
    message = struct.pack(">IIBB", len(body), stream, kind, 0) + body
    return struct.pack(">II", channel, len(message)) + message


def resources(cpus="", mems="", millis=0):
    quota = field(2, field(1, millis * 100)) + field(3, field(1, 100000)) if millis else b""
    return field(2, quota + field(6, cpus) + field(7, mems))


def container_request(uid, name, path="", extra=b"", **asked):
    path = path or f"kubepods-pod{uid}.slice:cri-containerd:{uid}-{name}"
    linux = field(11, field(3, resources(**asked)) + field(5, path))
    container = field(1, f"{uid}-{name}") + field(3, name) + linux + extra
    return field(1, field(3, uid)) + field(2, container)


def shown(linux_resources, variables=()):
    cpu = part(linux_resources, 2)
    found = {"cpus": part(cpu, 6).decode(), "mems": part(cpu, 7).decode()}
    found["quota"] = integer(part(cpu, 2), 1) - (1 << 64) if part(cpu, 2) else ""
    found.update((part(each, 1).decode(), part(each, 2).decode()) for each in variables)
    return {name: value for name, value in found.items() if value}


class Runtime:
    def __init__(self, path):
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(path)
        self.listener.listen()
        self.listener.settimeout(60)
        self.stream = 1

    def accept(self):
        """Returns the plugin's name and index."""
        self.peer = self.listener.accept()[0]
        self.peer.settimeout(60)
        self.file = self.peer.makefile("rb")
        channel, _, body = self.receive()
        assert (channel, part(body, 2)) == (2, b"RegisterPlugin")
        return part(body, 3, 1).decode(), part(body, 3, 2).decode()

    def greet(self, timeout_millis=60_000):
        self.accept()
        assert integer(self.call("Configure", field(5, timeout_millis)), 2) == 0x88
        self.peer.sendall(frame(2, 1, 2, b""))
        assert self.call("Synchronize") == b""
        self.call("StateChange")  # once it is answered, the plugin has dealt with the last

    def receive(self):
        channel, size = struct.unpack(">II", self.file.read(8))
        message = self.file.read(size)
        return channel, struct.unpack(">IIBB", message[:10])[1], message[10:]

    def call(self, method, payload=b"", piece=1 << 22):
        self.stream += 2
        body = field(1, "nri.pkg.api.v1alpha1.Plugin") + field(2, method) + field(3, payload)
        message = frame(1, self.stream, 1, body)[8:]
        for at in range(0, len(message), piece):
            data = message[at : at + piece]
            self.peer.sendall(struct.pack(">II", 1, len(data)) + data)
        channel, stream, answer = self.receive()
        assert (channel, stream, part(answer, 1)) == (1, self.stream, b""), "an error fails it"
        return part(answer, 2)

    def create(self, uid, name="main", **asked):
        adjustment = part(self.call("CreateContainer", container_request(uid, name, **asked)), 1)
        return shown(part(adjustment, 6, 2), parts(adjustment, 4))

    def update(self, uid, name="main", **asked):
        request = container_request(uid, name, cpus="63") + field(3, resources(**asked))
        update = part(self.call("UpdateContainer", request), 1)
        assert not update or (part(update, 1).decode(), integer(update, 3)) == (f"{uid}-{name}", 1)
        return shown(part(update, 2, 1))

    def hang_up(self):
        self.file.close()
        self.peer.close()
