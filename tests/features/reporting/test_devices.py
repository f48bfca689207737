"""From kubelet's checkpoint and socket to a report's zones."""

import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import fake_devices as fake
from tests.support.fake_devices import GPU, allocatable, checkpoint, frame, reply
from tests.support.pinnings import pinning
from tests.support.pods import pod
from tuning.features.reporting import device_reader, grpc_call
from tuning.features.reporting.device_reader import CHECKPOINT, DeviceReader
from tuning.features.reporting.topology_report import topology_report
from tuning.host.machine import Machine

VF = "example.com/vf"
HOMES = {"a": [0], "b": [0], "c": [2], "d": [2]}
WHOLE = allocatable({GPU: HOMES})


class Node(Machine):
    clock = 0

    def now(self):
        return self.clock

    def answers(self, frames):
        arguments = self.listener, lambda _stream: frames
        threading.Thread(target=fake.serve, args=arguments, daemon=True).start()

    def reported(self, *pods, counts=None):
        devices = self.reader.read("/k", counts or {GPU: "4"})
        report = topology_report(replace(pinning(*pods), devices=devices))
        return [
            "{0} {name} {capacity} {allocatable} {available}".format(zone["name"], **each)
            for zone in report["zones"]
            for each in zone["resources"]
            if "/" in each["name"]
        ]


@pytest.fixture
def node():
    with tempfile.TemporaryDirectory(dir="/tmp") as root:  # a socket's path must be short
        node = Node(Path(root))
        node.reader = DeviceReader(node)
        node.write(CHECKPOINT, checkpoint({GPU: HOMES}))
        node.path("/k/pod-resources").mkdir(parents=True)
        with fake.listen(node.path("/k/pod-resources/kubelet.sock")) as node.listener:
            yield node


def test_available_devices_are_those_of_no_active_pod(node):
    held = {pod("one").cgroup_uid: "ac", pod("two").cgroup_uid: "d", "ended": "b"}
    node.write(CHECKPOINT, checkpoint({GPU: HOMES}, **held))
    node.answers(reply(1, WHOLE))
    assert node.reported(pod("one"), pod("two")) == [f"node-0 {GPU} 2 2 1", f"node-2 {GPU} 2 2 0"]
    assert node.reported(pod("one"))[1] == f"node-2 {GPU} 2 2 1"  # and nobody answers again
    node.write(CHECKPOINT, checkpoint({GPU: HOMES}))
    node.answers(reply(1, WHOLE))
    assert node.reported(pod("one"))[1] == f"node-2 {GPU} 2 2 2"


@pytest.mark.parametrize(
    ("homes", "count"),
    [
        ({**HOMES, "d": []}, 4),
        ({**HOMES, "d": [0, 1]}, 4),
        ({**HOMES, "d": [-1]}, 4),
        ({**HOMES, "d": [7]}, 4),
        ({"a": [0]}, 4),
        (dict(zip("abcx", HOMES.values())), 4),
        (HOMES, 5),
    ],
)
def test_a_resource_in_doubt_is_left_out_and_others_stay(node, homes, count):
    functions = {f"0000:3b:{n}": [1] for n in range(2000)}  # several frames
    node.write(CHECKPOINT, checkpoint({GPU: HOMES, VF: functions}))
    node.answers(reply(1, allocatable({GPU: homes, VF: functions})))
    assert node.reported(counts={GPU: str(count), VF: "2k"}) == [f"node-1 {VF} 2000 2000 2000"]


@pytest.mark.parametrize(
    ("frames", "said"),
    [
        (None, "does not answer"),
        (b"", "timed out"),
        (frame(fake.HEADERS, 5, 1), "refused"),
        (frame(fake.DATA, 0, 1, b"\0\0\0\0\x09a") + frame(fake.RESET, 0, 1, bytes(4)), "refused"),
        (reply(1, WHOLE[:-1]), "malformed"),
        (reply(1, b"\xff" * 11), "malformed"),
        (reply(1, WHOLE * 99), "over the limit"),
    ],
    ids=range(7),
)
def test_after_a_bad_answer_devices_go_until_a_good_one(node, frames, said, monkeypatch, caplog):
    node.answers(reply(1, WHOLE))
    assert node.reported()
    node.write(CHECKPOINT, checkpoint({GPU: HOMES}, new="a"))
    with monkeypatch.context() as patch:
        patch.setattr(device_reader, "PATIENCE", 0.3 if said == "timed out" else 10)
        patch.setattr(grpc_call, "MOST_BYTES", 4096)
        node.answers(frames)
        assert node.reported() == node.reported() == []
    assert [said in each for each in caplog.messages] == [True]
    node.clock += 30
    node.answers(reply(1, WHOLE))
    assert node.reported()


TOO_MANY = checkpoint({GPU: HOMES, VF: map(str, range(9997))})


@pytest.mark.parametrize("text", ["{", "[]", '{"Data": 1}', checkpoint({}), TOO_MANY], ids=range(5))
def test_kubelet_is_not_asked_where_its_checkpoint_is_of_no_use(node, text):
    node.write(CHECKPOINT, text)
    assert node.reported() == []
    node.listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        node.listener.accept()
