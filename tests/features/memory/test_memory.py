import json

import pytest

from tests.support.fake_node import CGROUP, HEADER, MAIN
from tests.support.valued_node import MIB, ValuedNode, home, intent
from tuning.features.memory.shares import ANNOTATION
from tuning.model import layout
from tuning.model.errors import InputError
from tuning.model.intent import Intent

NODE = ValuedNode
BOTH = intent({"memory.shared.protect": 80, "memory.reclaimed.throttle": 50})
HIGH = "pod kube-system/job MemoryHigh"
WEB, JOB, PODS = home("web"), home("job"), "kubepods.slice"


@pytest.fixture
def node(node):
    node.add("web")
    node.add("job", "reclaimed", memory="200Mi")
    return node


def mebibytes(node, cgroup, name):
    text = node.get(cgroup, f"memory.{name}")
    return text if text == "max" else int(text) / MIB


def test_each_class_gets_its_share_and_the_parent_the_sum(node):
    node.add("db", request="50Mi")
    assert {each.status.value for each in node.apply(BOTH).checks} == {"ok"}
    assert [mebibytes(node, e, "low") for e in (WEB, home("db"), JOB, PODS)] == [80, 40, 0, 120]
    assert [mebibytes(node, each, "high") for each in (WEB, JOB)] == ["max", 100]
    assert node.properties[PODS]["MemoryLow"] == str(120 * MIB)
    node.manifests.pop()
    node.round()
    assert mebibytes(node, PODS, "low") == 80


def test_a_value_that_was_changed_through_systemd_is_repaired_there_each_time(node):
    node.apply(BOTH)
    unit = JOB.rpartition("/")[2]
    for _ in range(3):
        node.run("systemctl", "set-property", "--runtime", unit, "MemoryHigh=infinity")
        node.set(JOB, "memory.high", "max")
        node.round()
        assert node.properties[unit]["MemoryHigh"] == str(100 * MIB)


def test_a_pod_with_no_limit_has_that_of_all_pods(node):
    node.add("free", "reclaimed")
    node.set(PODS, "memory.max", 1000 * MIB)
    node.apply(BOTH)
    node.round()
    node.set(PODS, "memory.max", 800 * MIB)
    node.round()
    assert (mebibytes(node, home("free"), "high"), node.faults()) == (400, {})


@pytest.mark.parametrize(
    ("cgroup", "name", "value", "check"),
    [
        (WEB, "memory.low", 0, "pod kube-system/web MemoryLow"),
        (PODS, "memory.low", 0, "kubepods.slice MemoryLow"),
        (JOB, "memory.high", "max", "pod kube-system/job MemoryHigh"),
    ],
)
def test_drift_is_seen_and_repaired(node, cgroup, name, value, check):
    node.apply(BOTH)
    node.set(cgroup, name, value)
    assert node.faults() == {check: "drift"}
    node.round()
    assert node.faults() == {}


@pytest.mark.parametrize("goal", [Intent(), "remove", "rollback"])
def test_deleting_the_keys_puts_the_old_values_back(node, goal):
    node.set(WEB, "memory.low", 4 * MIB)
    node.apply(BOTH)
    node.apply(goal)
    assert [mebibytes(node, each, "low") for each in (WEB, PODS)] == [4, 0]
    assert (node.get(JOB, "memory.high"), node.exists(layout.ORIGINAL_MEMORY)) == ("max", False)


def test_what_was_not_put_back_fails_verify(node):
    node.apply(BOTH)
    manifests, node.manifests = node.manifests, None  # the API is away, so it is left to the agent
    node.apply(Intent(), allow_drain=True)
    node.manifests = manifests
    assert len(node.faults()) == 3
    node.round()
    assert node.faults() == {}


def test_a_pod_that_is_stuck_at_its_mark_is_let_go_until_it_needs_less(node):
    def after(seconds, used, cache):
        node.set(JOB, "memory.current", used * MIB)
        node.set(JOB, "memory.stat", f"inactive_file {cache * MIB}")
        node.round()
        node.sleep(seconds)
        node.round()
        is_lifted = node.get(JOB, "memory.high") == "max"
        assert node.faults() == dict.fromkeys([HIGH] * is_lifted, "not-enforced")
        assert ("job" in node.events()) == is_lifted
        return mebibytes(node, JOB, "high")

    node.apply(BOTH)
    steps = [(60, 100, 50), (20, 101, 1), (20, 101, 1), (60, 85, 0), (0, 100, 30)]
    assert [after(*each) for each in steps] == [100, 100, "max", "max", 100]


def test_a_pod_that_is_near_its_mark_gets_one_and_keeps_it(node):
    node.set(JOB, "memory.current", 95 * MIB)
    node.apply(BOTH)
    assert mebibytes(node, JOB, "high") == 100
    node.set(JOB, "memory.high", "max")
    assert node.faults() == {HIGH: "drift"}


def test_a_stuck_pod_is_let_go_while_the_api_is_away_and_remove_forgets_it(node):
    node.apply(BOTH)
    node.set(JOB, "memory.current", 101 * MIB)
    for _ in range(8):
        node.agent.round(None)
        node.sleep(5)
    assert (mebibytes(node, JOB, "high"), mebibytes(node, WEB, "low")) == ("max", 80)
    node.apply("remove")
    assert not node.exists(layout.UNTHROTTLED)


@pytest.mark.parametrize(
    ("asked", "low", "high", "said"),
    [
        ({"lowLimitPercent": 50}, 50, 240, ""),
        ({"MINLIMITPERCENT": 60, "lowLimitPercent": 10, "wmarkRatio": 95}, 60, 240, ""),
        ({"policy": "auto"}, 80, 240, ""),
        ({"policy": "none"}, 0, 240, ""),
        ({"throttlingPercent": 50}, 80, 200, ""),
        ({"throttlingPercent": 0}, 80, 240, ""),
        ({"lowLimitPercent": 100}, 80, 240, "memory.shared.protect allows 80%, not 100%"),
        ({"throttlingPercent": 90}, 80, 240, "holds it to 80% of its limit"),
        ({"throttlingPercent": 900}, 80, 240, "over 100"),
        ({"lowLimitPercent": -1}, 80, 240, "not a percentage"),
        ({"policy": "always"}, 80, 240, "not one of"),
        ([], 80, 240, "not a JSON object"),
    ],
)
def test_koordinators_annotation_works_within_the_bounds(node, asked, low, high, said):
    node.add("db", annotations={ANNOTATION: json.dumps(asked)}, memory="300Mi")
    node.apply(intent({"memory.shared.protect": 80, "memory.shared.throttle": 80}))
    node.round()
    assert [mebibytes(node, home("db"), name) for name in ("low", "high")] == [low, high]
    assert said in node.events().get("db", "") and bool(node.events()) == bool(said)
    assert list(node.faults().values()) == ["not-enforced"] * bool(said)


@pytest.mark.parametrize(
    ("minor", "config", "theirs"),
    [
        (34, "memoryThrottlingFactor: 0.9", ""),
        (34, "featureGates: {MemoryQoS: true}", "protect throttle"),
        (36, "featureGates: {MemoryQoS: true}", "throttle"),
        (37, "", ""),
        (37, "memoryThrottlingFactor: 0.8", "throttle"),
        (37, "memoryReservationPolicy: TieredReservation", "protect"),
    ],
)
def test_it_stands_back_where_kubelet_writes_the_file(node, minor, config, theirs):
    node.version = f"Kubernetes v1.{minor}.0"
    node.put(MAIN, f"{HEADER}cgroupDriver: systemd\n{config}\n")
    node.apply(BOTH)
    node.round()
    assert (node.get(WEB, "memory.low") == "0") == ("protect" in theirs)
    assert (node.get(JOB, "memory.high") == "max") == ("throttle" in theirs)
    assert {k.rpartition(".")[2]: v for k, v in node.faults().items()} == dict.fromkeys(
        theirs.split(), "not-enforced"
    )


def test_protection_that_cannot_reach_containers_is_not_enforced(node):
    node.apply(BOTH)
    mounts = node.value("/proc/self/mountinfo")
    node.put("/proc/self/mountinfo", mounts.replace(",memory_recursiveprot", ""))
    assert node.faults() == {"memory_recursiveprot": "not-enforced"}


def test_with_the_pods_unknown_so_is_the_verdict(node):
    node.apply(BOTH)
    node.manifests = None
    assert node.faults()["pods MemoryHigh"] == "unknown"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"memory.shared.protect": "101.0"}, "not a percentage"),
        ({"memory.shared.protect": "nan"}, "not a percentage"),
        ({"memory.gold.protect": "1.0"}, "no feature"),
        ({"burst.shared": "-1.0"}, "not a percentage"),
    ],
)
def test_a_node_refuses_what_no_profile_can_say(node, options, cause):
    with pytest.raises(InputError, match=cause):
        node.order(Intent(options=options))


def test_cgroup_v1_is_refused(bare):
    bare.delete(f"{CGROUP}/cgroup.controllers")
    with pytest.raises(InputError, match="needs cgroup v2"):
        bare.order(BOTH)
