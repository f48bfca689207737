"""What defeats a profile although every value of it is in place."""

import json
from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import MINIMAL
from tuning.engine import diff
from tuning.model.intent import Intent, Isolated, KubeletIntent

ISOLCPUS = "/sys/devices/system/cpu/isolated"
ISOLATING = replace(MINIMAL, isolated=Isolated(numa_nodes=frozenset({1})))


def warnings(node, intent):
    desired, (snapshot, live) = node.order(intent).desired, node.look()
    changes = diff.changes_to(desired, snapshot, live)
    return " ".join(diff.diff_warnings(changes, desired, snapshot, live))


@pytest.mark.parametrize(
    ("intent", "isolcpus", "is_fault"),
    [
        (MINIMAL, "6-7", True),
        (ISOLATING, "3-7", True),
        (ISOLATING, "4-7", False),
        (MINIMAL, "", False),
        (Intent(), "6-7", False),
    ],
)
def test_isolcpus_in_a_pool_fails_verify(node, intent, isolcpus, is_fault):
    node.put(ISOLCPUS, isolcpus)
    node.apply(intent)
    assert node.faults() == ({"isolcpus in pools": "drift"} if is_fault else {})


@pytest.mark.parametrize("cgroup", ["kubepods.slice", "kubepods.slice/kubepods-besteffort.slice"])
def test_an_idle_class_is_named_before_a_restart_and_fails_verify(node, cgroup):
    assert "cpu.idle" not in warnings(node, MINIMAL)
    node.put(f"{fake.CGROUP}/{cgroup}/cpu.idle", "1\n")
    name = cgroup.rpartition("/")[2]
    assert f"{name} has cpu.idle set" in warnings(node, MINIMAL)
    node.apply(MINIMAL)
    assert (node.faults(), warnings(node, MINIMAL)) == ({f"{name} cpu.idle": "drift"}, "")


def test_a_restart_names_the_pinned_pods(node):
    static = replace(MINIMAL, kubelet=KubeletIntent("static"))
    node.apply(static)
    node.run_pod("pinned", "4")
    entries = {"pinned": {"main": "2-5"}}
    state = {"policyName": "static", "defaultCpuSet": "1,6-7", "entries": entries, "checksum": 0}
    node.put(fake.CPU_STATE, json.dumps(state))
    restarting = replace(static, kubelet=KubeletIntent("static", eviction_memory_bytes=200 << 20))
    assert "may refuse one: kube-system/pinned." in warnings(node, restarting)
    assert "pinned" not in warnings(node, static)
