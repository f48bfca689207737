"""What defeats a profile although every value of it is in place."""

import json
from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import MINIMAL
from tuning.engine import diff, planner
from tuning.model import layout
from tuning.model.errors import InputError
from tuning.model.intent import BlockIo, Intent, Isolated, KubeletIntent, Reserved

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


CONFINED = replace(MINIMAL, reserved=Reserved(cpuset=frozenset({0, 1}), confine=True))


@pytest.mark.parametrize(
    ("cgroup", "cpus", "escapes"),
    [
        ("/mine", "0-7", True),
        ("/docker/abc", "2", True),
        ("/mine", "1", False),
        (f"/kubepods.slice/kubepods-pod{'a' * 32}.slice", "2-7", False),
    ],
)
def test_a_host_task_that_escapes_its_slices_fails_verify(node, cgroup, cpus, escapes):
    node.apply(CONFINED)
    node.add_process(7, "backup", cpus=cpus)
    node.put("/proc/7/cgroup", f"0::{cgroup}\n")
    assert node.faults() == ({"host tasks outside CPUs 0-1": "drift"} if escapes else {})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/etc/systemd/system/runtime.slice", "[Unit]\n"),
        ("/usr/lib/systemd/system/runtime-daemons.slice", ""),
        ("/etc/systemd/system/containerd.service.d/00.conf", "[Service]\nSlice=runtime.slice\n"),
        ("/usr/lib/systemd/system/kubelet.service", "[Service]\nSlice = runtime-k8s.slice\n"),
    ],
)
def test_a_slice_that_starts_after_the_apply_is_born_confined(node, path, text):
    node.put(path, text)
    node.put("/usr/lib/systemd/system/-.slice", "")
    node.apply(CONFINED)
    node.add_cgroup("runtime.slice")
    assert (node.cpus("runtime.slice"), node.faults()) == ("0-1", {})
    assert not node.glob(f"{layout.UNIT_DIR}/[-.]*")


@pytest.mark.parametrize(("version", "is_refused"), [("1.30.3", 1), ("1.31.4", 1), ("1.32.3", 0)])
def test_an_older_kubelet_keeps_options_that_a_drop_in_unsets(node, version, is_refused):
    node.version = f"Kubernetes v{version}"
    static = "cpuManagerPolicy: static\ncpuManagerPolicyOptions: {full-pcpus-only: 'true'}\n"
    node.put(fake.MAIN, fake.HEADER + static)
    unpinned = replace(MINIMAL, kubelet=KubeletIntent("none"))
    conflicts = planner.plan(unpinned, node.look()[0], fake.DIGEST).conflicts
    cause = f"{fake.MAIN} overrides cpuManagerPolicyOptions"
    assert [cause in each.cause for each in conflicts] == [True] * is_refused


@pytest.mark.parametrize("version", ["247.3-7+deb11u5", "249.11-0ubuntu3.12"])
def test_an_older_systemd_gets_iocost_since_it_erases_bfqs_weights(node, version):
    def weighted(control):
        return Intent(blkio=(BlockIo("device", "/dev/vda", {"shared": 300}, control),))

    node.systemd = version
    node.put(fake.SCHEDULER, "none [bfq]")
    for control in ("bfq", None):
        with pytest.raises(InputError, match="systemd is older than 251"):
            node.order(weighted(control))
    node.apply(weighted("auto"))
    assert (node.value(f"{fake.CGROUP}/kubepods.slice/io.weight"), node.faults()) == (
        "254:0 300",
        {},
    )


def test_strict_guarantees_come_are_verified_and_go(node):
    file = fake.SCHEDULER.replace("scheduler", "iosched/strict_guarantees")
    entry = BlockIo("device", "/dev/vda", {"shared": 300}, "bfq")
    strict = Intent(blkio=(replace(entry, strict_guarantees=True),))
    node.apply(strict)
    assert (node.value(file), node.faults()) == ("1", {})
    node.put(file, "0")
    assert node.faults() == {"/dev/vda strict_guarantees": "drift"}
    node.apply(strict)
    node.apply(Intent(blkio=(entry,)))
    assert (node.value(file), node.faults()) == ("0", {})
    node.apply("rollback")
    assert node.value(file) == "1"
    assert (node.apply("remove").error, node.exists(file)) == (None, False)
