import json
from dataclasses import replace

import pytest

from tests.support.nodes import STORAGE
from tests.support.pods import CLASS, pod
from tuning.features.blkio.goals import io_goals
from tuning.model.blkio import KOORDINATOR_ANNOTATION as THEIRS
from tuning.model.blkio import OWN_ANNOTATION as OURS
from tuning.model.blkio import Location, PodIoRules
from tuning.model.intent import BlockIo, Intent

INTENT = Intent(
    blkio=(
        BlockIo("path", "/data", {"shared": 300, "reclaimed": 10}, "bfq"),
        BlockIo("volumeGroup", "both", {}, limits={"reclaimed": {"readIops": 500}}),
    )
)
VOLUMES = {
    "data": Location(("sda",), ("dm-0",)),
    "logs": Location(("sda",), ("dm-0",)),
    "fast": Location(("nvme0n1",), ("nvme0n1",)),
    "nfs": Location(fault="it is on nfs4, which is no block device"),
    "late": Location(),
}
GOOD = {"device": "/dev/vda", "writeIops": 77}


def goals(key, value, intent=INTENT):
    text = value if isinstance(value, str) else json.dumps(value)
    spec = {"volumes": [{"name": name, "csi": {}} for name in VOLUMES]}
    pods = [
        pod("a", annotations={key: text}, spec=spec),
        pod("b", annotations={CLASS: "reclaimed"}),
    ]
    return io_goals(intent, pods, STORAGE, {"a": VOLUMES}, {"sda": "bfq"})


def own(found):
    return {(each.devices, each.name): each.total for each in found.budgets if each.uids == ("a",)}


def block(kind, name, **config):
    return {"blocks": [{"type": kind, "name": name, "ioCfg": config}]}


def test_each_pod_has_its_classs_weight_and_a_class_shares_one_total():
    found = goals(OURS, "")
    assert found.class_weights == {("a", "sda"): 300, ("b", "sda"): 10}
    (budget,) = found.budgets
    assert (budget.uids, budget.devices, budget.total) == (("b",), ("nvme0n1", "sda"), 500)


def test_koordinators_annotation_is_read_unchanged():
    config = {"readBPS": 1048576, "writeBPS": 0, "writeIOPS": 1024, "ioWeightPercent": 60}
    found = goals(THEIRS, block("podvolume", "data", readLatency=3000, **config))
    assert own(found) == {(("dm-0",), "readBps"): 1 << 20, (("dm-0",), "writeIops"): 1024}
    assert (found.own_weights, found.problems) == ({("a", "sda"): 180}, [])
    assert own(goals(THEIRS, block("device", "/dev/sda1", readIOPS=50))) == {
        (("sda",), "readIops"): 50
    }
    assert own(goals(THEIRS, block("volumegroup", "both", readiops=50))) == {
        (("nvme0n1", "sda"), "readIops"): 50
    }


@pytest.mark.parametrize(
    "value",
    ["", " ", "{}", "null", block("podvolume", "fast", readBPS=0, ioWeightPercent=100)],
)
def test_what_asks_for_nothing_gets_nothing(value):
    found = goals(THEIRS, value)
    assert (own(found), found.own_weights, found.problems) == ({}, {}, [])


@pytest.mark.parametrize("text", [10 << 20, "10Mi", "10MiB", "10 MiB/s", "10240Ki"])
def test_a_rate_as_people_write_it(text):
    assert own(goals(OURS, {"volume": "data", "readBps": text})) == {
        (("dm-0",), "readBps"): 10 << 20
    }


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"device": "/dev/sdz", "readIops": 50}, "there is no device /dev/sdz"),
        ({"volumeGroup": "x", "readIops": 50}, "there is no volumeGroup x"),
        ({"volume": "nfs", "readIops": 50}, "the volume nfs: it is on nfs4"),
        ({"volume": "dta", "readIops": 50}, "no volume dta, only: data"),
        ({"volume": "data", "weight": 0}, "weight is '0', not a whole number from 1"),
        ({"volume": "data", "weight": True}, "weight is 'True'"),
        ({"volume": "data", "weight": 301, "readIops": 50}, "above its class's 300 on sda"),
        ({"volume": "data", "readIops": -1}, "readIops: '-1' is not a rate"),
        ({"volume": "data", "readBps": "\ud800\x1b"}, r"'\ud800\x1b' is not a rate"),
        ({"volume": "data", "readIops": 1e30}, "kernel can hold"),
        ({"volume": "data", "readBps": "100m"}, "kernel can hold"),
        ({"volume": "data", "readBps": 100}, "podIo.leastBps is 64Ki"),
        ({"volume": "data", "readIop": 50}, "the key 'readiop'"),
        ({"device": "/dev/vda", "writeIops": 78}, "both on vda, and disagree"),
        ({"volume": ["data"]}, "names no storage"),
        ({"readIops": 50}, "exactly one of"),
        (7, "not a JSON object"),
    ],
)
def test_a_bad_entry_is_named_and_fails_alone(entry, said):
    found = goals(OURS, [GOOD, entry])
    (problem,) = found.problems
    assert (problem.pod, problem.entry, said in problem.cause) == (
        "kube-system/a",
        f"{OURS}[1]",
        True,
    ), problem
    assert (own(found), found.own_weights) == ({(("vda",), "writeIops"): 77}, {})


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("{", "not JSON"),
        ("[" * 4000, "not JSON"),
        ("[]" + " " * 5000, "not shorter than"),
        ({"blocks": {}}, "not a list"),
        ({"block": []}, "the key 'block'"),
        (block("disk", "a"), "its type is 'disk'"),
        (block("podvolume", "data", ioWeightPercent=101), "from 1 to 100"),
    ],
)
def test_a_malformed_annotation_costs_no_class_setting(value, said):
    found = goals(THEIRS, value)
    assert said in found.problems[0].cause
    assert (len(found.budgets), len(found.class_weights)) == (1, 2)


def test_two_volumes_on_one_device_may_agree_and_one_yet_to_come_is_no_fault():
    found = goals(OURS, [{"volume": name, "readIops": 50} for name in ("data", "logs", "late")])
    assert (len(found.budgets), found.problems) == (2, [])


def test_a_weight_that_the_kernel_would_ignore_leaves_the_entrys_limit_in_force():
    found = goals(OURS, {"volume": "fast", "weight": 50, "readIops": 50})
    assert (found.problems[0].is_ignored, found.own_weights, len(own(found))) == (True, {}, 1)


def test_the_profile_says_who_may_ask():
    found = goals(OURS, GOOD, replace(INTENT, pod_io=PodIoRules(("shop",))))
    assert (found.problems[0].cause, own(found)) == ("podIo.namespaces allows shop", {})
