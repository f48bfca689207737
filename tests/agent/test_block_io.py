"""Pods' block I/O, from an apply and through the agent's rounds."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.support.fake_node import CGROUP, PACKED, PROGRAM
from tests.support.pods import CLASS, manifest
from tuning.agent import local
from tuning.agent.loop import Agent
from tuning.features.reporting import report
from tuning.model import layout
from tuning.model.blkio import OWN_ANNOTATION, Latency
from tuning.model.errors import InputError
from tuning.model.intent import BlockIo, Intent
from tuning.model.wire import Result

WEIGHTS = BlockIo("path", "/", {"shared": 300, "reclaimed": 10}, "iocost")
INTENT = Intent(blkio=(replace(WEIGHTS, limits={"reclaimed": {"readIops": 1000}}),))
SLICE = "kubepods.slice/kubepods-besteffort.slice"
RECLAIMED = {CLASS: "reclaimed"}
HOME = "/var/lib/kubelet/pods/db"


def start(node, uid, annotations=None, volumes=()):
    pod = manifest(uid, qos="BestEffort", annotations=annotations or {})
    pod["spec"]["volumes"] = list(volumes)
    pod["status"]["containerStatuses"] = [{"name": "main", "containerID": "x://1"}]
    node.manifests.append(pod)
    node.add_cgroup(f"{SLICE}/kubepods-besteffort-pod{uid}.slice")


def file(uid, name):
    return f"{CGROUP}/{SLICE}/kubepods-besteffort-pod{uid}.slice/{name}"


def ask(node, entries):
    annotations = {} if entries is None else {OWN_ANNOTATION: json.dumps(entries)}
    node.manifests[-1]["metadata"]["annotations"] = annotations


class Rounds:
    def __init__(self, node):
        self.node, self.agent, self.reads = node, Agent(node, PACKED), {}

    def __call__(self, **rates):
        self.node.clock += 5
        for uid, rate in rates.items():
            self.reads[uid] = self.reads.get(uid, 0) + 5 * rate
            self.node.put(file(uid, "io.stat"), f"7:0 254:0 rbytes=0 rios={self.reads[uid]}")
        self.agent.round(self.node.pods())
        assert self.agent.status.faults == []
        return self.agent.status


@pytest.fixture
def tick(node):
    for uid, annotations in (("job", RECLAIMED), ("idle", RECLAIMED), ("proxy", {})):
        start(node, uid, annotations)
    node.before = node.state()
    assert node.apply(INTENT).result is Result.CHANGED
    assert node.faults() == {}
    rounds = Rounds(node)
    rounds()
    return rounds


def test_a_class_limit_follows_its_busy_pod_and_spares_the_rest_of_its_slice(node, tick):
    def limits():
        return [node.value(file(uid, "io.max")) for uid in ("job", "idle", "proxy")]

    assert limits() == ["254:0 riops=500", "254:0 riops=500", ""]
    tick(job=500)
    assert limits() == ["254:0 riops=950", "254:0 riops=50", ""]
    node.steps.clear()
    tick(job=950)
    tick()
    assert (node.steps, node.faults(), node.value(f"{CGROUP}/{SLICE}/io.max")) == ([], {}, "")


def test_a_slice_takes_its_busy_pods_weight_and_that_is_no_drift(node, tick):
    weight = f"{CGROUP}/{SLICE}/io.weight"
    assert [node.value(file(uid, "io.weight")) for uid in ("job", "proxy")] == [
        "254:0 10",
        "254:0 300",
    ]
    tick(proxy=100)
    assert (node.value(weight), node.faults()) == ("254:0 300", {})
    assert node.apply(INTENT).result is Result.UNCHANGED
    node.run("systemctl", "daemon-reload")
    tick()
    assert node.value(weight) == "254:0 300"
    node.put(weight, "254:0 77")
    assert node.faults() == {"kubepods-besteffort.slice io.weight /dev/vda": "drift"}
    tick(job=100)
    assert (node.value(weight), node.exists(layout.REFINED_WEIGHTS)) == ("254:0 10", False)


@pytest.mark.parametrize(
    ("name", "text", "target"),
    [
        ("io.max", "", "class reclaimed readIops on /"),
        ("io.max", "254:0 riops=9000", "class reclaimed readIops on /"),
        ("io.max", "254:0 riops=20", "class reclaimed readIops on /"),
        ("io.weight", "254:0 900", "pod kube-system/job weight on vda"),
    ],
)
def test_tampering_is_seen_and_repaired(node, tick, name, text, target):
    node.put(file("job", name), text)
    assert node.faults() == {target: "drift"}
    tick()
    assert node.faults() == {}


@pytest.mark.parametrize(
    "qos", ["254:0 enable=0 ctrl=user", "254:0 enable=1 ctrl=auto rlat=250000"]
)
def test_weights_are_not_enforced_while_iocost_is_off_or_has_no_target(node, tick, qos):
    node.put(f"{CGROUP}/io.cost.qos", qos)
    faults = node.faults()
    assert faults.pop("/dev/vda io.cost.qos") == "drift"
    assert (len(faults), set(faults.values())) == (7, {"not-enforced"})


@pytest.mark.parametrize("goal", ["remove", "rollback", Intent()])
def test_taking_it_back_leaves_nothing(node, tick, goal):
    tick(job=500, proxy=500)
    assert node.apply(goal).result is Result.CHANGED
    assert not node.exists(layout.ORIGINAL_IO) and not node.exists(layout.REFINED_WEIGHTS)
    assert {key: each for key, each in node.state().items() if "io" in key.split()[-1][:2]} == {
        key: each for key, each in node.before.items() if "io" in key.split()[-1][:2]
    }


@pytest.mark.parametrize("first", ["enable=0 ctrl=user rlat=7", "enable=1 ctrl=auto"])
def test_iocosts_first_state_and_model_come_back(node, first):
    node.put(f"{CGROUP}/io.cost.qos", f"254:0 {first}")
    model = dict.fromkeys(("rbps", "wbps", "rseqiops", "wseqiops", "rrandiops", "wrandiops"), 9)
    node.apply(Intent(blkio=(replace(WEIGHTS, latency=Latency(500), model=model),)))
    assert "enable=1 ctrl=user rpct=95.00 rlat=500 " in node.value(f"{CGROUP}/io.cost.qos")
    assert "ctrl=user model=linear rbps=9 rseqiops=9" in node.value(f"{CGROUP}/io.cost.model")
    node.apply("remove")
    assert node.value(f"{CGROUP}/io.cost.qos") == f"254:0 {first}"
    assert node.value(f"{CGROUP}/io.cost.model") == "254:0 ctrl=auto"


@pytest.fixture
def db(node):
    """With no `blkio` in the profile."""
    node.add_block("dm-0", "253:0", members=["vda"])
    node.put(f"{HOME}/volumes/kubernetes.io~csi/inline/mount/x", "")
    node.put(f"{HOME}/volumes/kubernetes.io~empty-dir/cache/x", "")
    node.put(f"{HOME}/volumes/kubernetes.io~empty-dir/memory/x", "")
    mounts = [
        "1 0 254:0 / / rw - ext4 /dev/vda rw",
        f"2 1 253:0 / {HOME}/volumes/kubernetes.io~csi/inline/mount rw - xfs /dev/mapper/a rw",
        f"3 1 0:9 / {HOME}/volumes/kubernetes.io~empty-dir/memory rw - tmpfs tmpfs rw",
        "4 1 253:0 / /data rw - xfs /dev/mapper/a rw",
    ]
    node.put("/proc/self/mountinfo", "\n".join(mounts))
    volumes = [
        {"name": "inline", "csi": {}},
        {"name": "cache", "emptyDir": {}},
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
        {"name": "host", "hostPath": {"path": "/data/db"}},
        {"name": "claim", "persistentVolumeClaim": {"claimName": "unreadable"}},
    ]
    start(node, "db", {}, volumes)
    node.apply(Intent())
    return Rounds(node)


@pytest.mark.parametrize(
    ("volume", "number"), [("inline", "253:0"), ("cache", "254:0"), ("host", "253:0")]
)
def test_a_volume_is_limited_until_its_annotation_goes(node, db, volume, number):
    node.put(file("db", "io.max"), f"{number} wiops=5")  # somebody else's
    ask(node, {"volume": volume, "readIops": 50, "writeIops": 60})
    assert set(node.faults().values()) == {"drift"}
    db()
    assert (node.value(file("db", "io.max")), node.faults()) == (f"{number} riops=50 wiops=60", {})
    ask(node, None)
    assert len(node.faults()) == 2
    Rounds(node)()  # an agent that never saw the annotation
    assert (node.value(file("db", "io.max")), node.faults()) == (f"{number} wiops=5", {})


def test_limits_stay_while_the_api_is_away(node, db):
    ask(node, {"volume": "inline", "readIops": 50})
    db()
    Agent(node, PACKED).round(None)
    assert node.value(file("db", "io.max")) == "253:0 riops=50"


def test_a_limit_stays_while_its_claim_cannot_be_read(node, db):
    ask(node, {"volume": "inline", "readIops": 50})
    db()
    ask(node, {"volume": "claim", "readIops": 50})
    db()
    assert node.value(file("db", "io.max")) == "253:0 riops=50"


def test_a_host_path_with_a_nul_harms_nothing(node, db):
    start(node, "odd", {}, [{"name": "x", "hostPath": {"path": "/dev/a\0b"}}])
    ask(node, [])
    assert (db().io_problems, node.faults()) == ([], {})


def test_a_change_of_control_leaves_no_weight_behind(node, tick):
    node.apply(Intent(blkio=(replace(WEIGHTS, control="bfq"),)))
    node.put(file("proxy", "io.bfq.weight"), "")  # as the kernel does when BFQ goes
    node.apply("remove")
    assert any(step.endswith("podproxy.slice IODeviceWeight=") for step in node.steps)
    assert [node.value(file("proxy", name)) for name in ("io.weight", "io.bfq.weight")] == ["", ""]


def test_bad_entries_reach_an_event_the_condition_and_verify(node, db):
    entries = [{"volume": name, "readIops": 50} for name in ("memory", "claim", "inline")]
    ask(node, [*entries, {"volume": "cache", "weight": 50}])
    status = db()
    (event,) = report.events(status)
    condition = report.node_report(status).condition
    assert (event.reason, event.name, condition["reason"]) == ("BlockIoRefused", "db", event.reason)
    for said in ("it is on tmpfs", "unreadable could not be read", "neither iocost nor BFQ"):
        assert said in event.message and said in condition["message"]
    assert list(node.faults().values()) == ["drift", "drift", "not-enforced"]
    assert node.value(file("db", "io.max")) == "253:0 riops=50"


def plug(node, name, number):
    node.add_block(name, number)
    node.path("/dev/disk/by-id").mkdir(parents=True, exist_ok=True)
    node.path("/dev/disk/by-id/data").unlink(missing_ok=True)
    node.path("/dev/disk/by-id/data").symlink_to(f"../../{name}")
    node.put("/sys/kernel/uevent_seqnum", number)


def test_a_disk_that_comes_back_under_another_name_is_followed(node):
    entry = BlockIo("device", "/dev/disk/by-id/data", {"shared": 300}, "bfq")
    intent = Intent(blkio=(replace(entry, limits={"shared": {"readIops": 50}}),))
    start(node, "web")
    plug(node, "vdb", "254:16")
    node.apply(intent)
    tick = Rounds(node)
    tick()
    node.put("/sys/block/vdb/queue/scheduler", "[kyber] bfq")  # a stranger has its name now
    node.put(file("web", "io.max"), "")
    plug(node, "vdc", "254:32")
    tick()
    assert node.value(file("web", "io.max")) == "254:32 riops=50"
    assert "nodetune-disks" in node.steps[-1]
    assert local.follow_disks(node, PROGRAM).result is Result.CHANGED
    tick()
    assert [node.value(f"/sys/block/{disk}/queue/scheduler") for disk in ("vdb", "vdc")] == [
        "[kyber] bfq",
        "none [bfq]",
    ]
    assert node.faults() == {}
    shutil.rmtree(node.path("/sys/block/vdc"))
    node.path("/sys/class/block/vdc").unlink()
    node.put("/sys/kernel/uevent_seqnum", "gone")
    assert "there is no device" in report.events(tick())[0].message
    assert local.follow_disks(node, PROGRAM).result is Result.CHANGED
    assert node.faults() == {"blkio.0.device": "drift"}
    assert node.apply(Intent(blkio=(WEIGHTS, *intent.blkio))).result is Result.CHANGED
    with pytest.raises(InputError, match="there is no device"):
        node.apply(Intent(blkio=(entry,)))  # only an entry that was applied is excused
