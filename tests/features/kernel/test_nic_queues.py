import errno
from dataclasses import replace

import pytest

from tests.support.fake_kernel import KernelNode
from tests.support.fake_node import PACKED
from tuning.agent.loop import Agent
from tuning.model import layout
from tuning.model.errors import InputError
from tuning.model.intent import Intent
from tuning.model.kernel import KernelIntent

NODE = KernelNode
HOME = "/sys/class/net/eth0/queues"
FOUND = {"rx-0/rps_cpus": "f0", "rx-1/rps_cpus": "c0", "rx-2/rps_cpus": "0", "tx-0/xps_cpus": "c0"}


def steering(*quiet):
    return Intent(kernel=KernelIntent(cpuset=frozenset(quiet), nic_queues=True))


def masks(node):
    return [node.value(f"{HOME}/{file}") for file in FOUND]


@pytest.fixture
def node(node):
    for file, mask in FOUND.items():
        node.put(f"{HOME}/{file}", mask)
    return node


def test_each_queue_keeps_what_it_can_and_gets_it_all_back(node):
    node.apply(steering(6, 7))
    assert (masks(node), node.faults()) == (["30", "3f", "0", "0"], {})
    assert "CAP_NET_ADMIN" in node.value(f"{layout.UNIT_DIR}/{layout.AGENT_UNIT}")
    node.apply(steering(7))
    assert masks(node) == ["70", "40", "0", "40"]
    node.apply(Intent())
    assert masks(node) == list(FOUND.values())
    assert not node.glob("/run/*nic*")


def test_another_writers_mask_loses_only_the_quiet_cpus(node):
    node.apply(steering(6, 7))
    node.put(f"{HOME}/rx-0/rps_cpus", "3")
    assert node.faults() == {}
    node.put(f"{HOME}/rx-2/rps_cpus", "81")
    assert node.faults() == {"NIC queues steering": "drift"}
    Agent(node, PACKED).round(node.pods())
    assert (masks(node), node.faults()) == (["3", "3f", "1", "0"], {})
    node.apply("remove")
    assert masks(node) == ["3", "c0", "81", "c0"]


@pytest.mark.parametrize("refused", ["rx-0/rps_cpus", "rx-1/rps_cpus", "tx-0/xps_cpus"])
def test_a_change_that_fails_halfway_loses_no_owners_mask(node, monkeypatch, refused):
    node.apply(steering(7))
    before, write, left = masks(node), node.write_kernel, {f"{HOME}/{refused}"}

    def refuse_once(path, value):
        if path in left:
            left.clear()
            raise OSError(errno.ENOMEM, "Cannot allocate memory", path)
        write(path, value)

    monkeypatch.setattr(node, "write_kernel", refuse_once)
    assert (node.apply(steering(6, 7)).result.value, masks(node)) == ("rolled-back", before)
    node.apply("remove")
    assert masks(node) == list(FOUND.values())


def test_removal_bars_no_cpu_that_has_come_online_since(node):
    node.apply(steering(6, 7))
    node.resize(12)
    node.put(f"{HOME}/rx-2/rps_cpus", "f00")
    assert node.apply("remove").error is None
    assert (masks(node), node.glob("/run/*nic*")) == (["f0", "c0", "f00", "c0"], ())


def test_it_needs_quiet_cpus(node):
    with pytest.raises(InputError, match="no CPUs to keep quiet"):
        node.order(replace(Intent(), kernel=KernelIntent(nic_queues=True)))
