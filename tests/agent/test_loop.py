from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import CGROUP, FULL, PACKED
from tuning.agent.loop import Agent
from tuning.host import store
from tuning.model import layout
from tuning.model.intent import KubeletIntent

TAMPERING = {
    "file": lambda node: node.put(layout.drop_in("user.slice"), "[Slice]\n"),
    "kubelet's file": lambda node: node.delete(fake.DROP_IN),
    "program": lambda node: node.put(layout.PROGRAM, "other"),
    "link": lambda node: node.delete(layout.wants_link(layout.BOOT_UNIT)),
    "flag": lambda node: node.put(fake.FLAGS, "KUBELET_EXTRA_ARGS=\n"),
    "property": lambda node: node.run(
        "systemctl", "set-property", "system.slice", "AllowedCPUs=0-7"
    ),
    "memory": lambda node: node.write_kernel(f"{CGROUP}/system.slice/cpuset.mems", "0-1"),
    "pod": lambda node: node.write_kernel(f"{CGROUP}/{fake.BURSTABLE}/cpuset.cpus", "4"),
    "container": lambda node: node.write_kernel(f"{CGROUP}/{fake.CONTAINER}/cpuset.cpus", "1"),
    "weight": lambda node: node.write_kernel(f"{CGROUP}/system.slice/io.weight", "254:0 7"),
    "disk": lambda node: node.write_kernel(f"{CGROUP}/io.cost.qos", "254:0 enable=0"),
}


@pytest.fixture
def agent(node):
    node.apply(FULL)
    node.steps.clear()
    return Agent(node, PACKED)


@pytest.mark.parametrize("kind", TAMPERING)
def test_drift_is_seen_and_repaired_without_touching_kubelet(node, agent, kind):
    before = node.state()
    TAMPERING[kind](node)
    assert node.faults()
    agent.round()
    assert node.state() == before
    assert not [step for step in node.steps if step.endswith("kubelet.service")]


def test_nothing_is_written_or_said_when_nothing_drifted(node, agent, caplog):
    agent.round()
    assert (node.steps, caplog.messages) == ([], [])


def test_the_agent_follows_a_new_apply(node, agent):
    agent.round()
    node.apply(fake.MINIMAL)
    node.steps.clear()
    agent.round()
    assert node.steps == []


def test_the_agent_keeps_out_while_a_command_runs(node, agent):
    TAMPERING["flag"](node)
    with store.locked(node, 0):
        agent.round()
    assert node.steps == []


def test_an_open_journal_is_handed_over(node, agent):
    TAMPERING["flag"](node)
    node.put(store.JOURNAL, "{}")
    agent.round()
    assert [step.split()[-1] for step in node.steps] == ["settle"]


def test_a_failed_repair_does_not_stop_the_others(node, agent, caplog):
    TAMPERING["file"](node)
    TAMPERING["pod"](node)
    node.steps, node.trap = [], (0, OSError(30, "Read-only file system"))
    agent.round()
    assert node.cpus(fake.BURSTABLE) == "1-2"
    assert "Read-only file system" in caplog.text


def test_what_needs_a_restart_is_reported_once(node, agent, caplog):
    node.put(fake.DROP_IN, fake.HEADER)
    node.start("kubelet.service")
    agent.round()
    agent.round()
    assert caplog.text.count("kubelet did not start with") == 1
    assert node.faults()["kubelet reservedSystemCPUs"] == "drift"


def test_a_field_written_with_the_value_in_force_is_no_drift(node, agent, caplog):
    node.apply(fake.MINIMAL)
    node.start("kubelet.service")
    before, node.steps = node.read(fake.DROP_IN), []
    node.apply(replace(fake.MINIMAL, kubelet=KubeletIntent(cpu_policy="none")))
    assert node.read(fake.DROP_IN) != before
    assert not [each for each in node.steps if each.endswith("kubelet.service")]
    agent.round()
    assert "kubelet" not in caplog.text


def test_a_start_without_the_flag_is_reported_until_one_with_it(node, agent):
    agent.round()
    TAMPERING["flag"](node)  # as an installer that rewrites its flags, and restarts at once
    node.start("kubelet.service")
    agent.round()
    assert ["started without --config-dir" in each for each in agent.status.faults] == [True]
    node.start("kubelet.service")
    agent.round()
    assert agent.status.faults == []


@pytest.mark.parametrize("by_flag", [True, False])
@pytest.mark.parametrize(("cpus", "is_fault"), [("3", True), ("0", False)])
def test_a_start_that_overrides_our_drop_in_is_reported(node, agent, by_flag, cpus, is_fault):
    agent.round()
    if by_flag:
        flags = f'KUBELET_KUBEADM_ARGS="--reserved-cpus={cpus} --kube-reserved=cpu=1"'
        node.put("/var/lib/kubelet/kubeadm-flags.env", flags)
    else:
        node.put(f"{layout.CONFIG_DIR}/99-a.conf", f"{fake.HEADER}reservedSystemCPUs: '{cpus}'")
    node.start("kubelet.service")
    agent.round()
    fault = (
        "a flag or a later drop-in overrides kubelet's reservedSystemCPUs; run `nodetune verify`"
    )
    assert (list(agent.status.faults), bool(node.faults())) == ([fault] * is_fault, is_fault)


def test_a_start_with_another_folder_is_not_taken_for_ours(node, agent):
    node.put(fake.FLAGS, "KUBELET_EXTRA_ARGS=--config-dir=/etc/other\n")
    node.start("kubelet.service")
    node.put(fake.FLAGS, f"KUBELET_EXTRA_ARGS=--config-dir={layout.CONFIG_DIR}\n")
    agent.round()
    assert "started without --config-dir" in agent.status.faults[0]
    assert node.faults()["kubelet reservedSystemCPUs"] == "drift"


def test_what_an_older_systemd_keeps_of_a_pod_goes_when_the_pod_does(node, agent):
    units = ("kubepods-pod1.slice", "kubepods-besteffort-pod9.slice", "my-pod9.slice")
    for unit in units:
        node.put(f"{layout.RUNTIME_PROPERTIES}/{unit}.d/50-MemoryMax.conf", "[Slice]\n")
    agent.round()
    assert node.names(layout.RUNTIME_PROPERTIES) == ["kubepods-pod1.slice.d", "my-pod9.slice.d"]
