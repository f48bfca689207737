"""Exact answers. The rules themselves are in test_allocate_rules.py."""

from dataclasses import replace

import pytest

from tests.support.machines import hybrid, regular, unpack_capture
from tuning.features.cpu.allocate import allocate
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model.errors import InputError
from tuning.model.idset import format_list, parse_list
from tuning.model.intent import REST, Amount, Intent, Isolated, Reserved, Size

TWO = Reserved(Amount("2"))
NODE_1 = Isolated(numa_nodes=frozenset({1}))


def pools(**amounts):
    return {name: Size(Amount(str(text))) for name, text in amounts.items()}


def sets(intent, topology=None):
    cpus = allocate(intent, topology or regular()).cpus
    return {name: format_list(ids) for name, ids in cpus.items() if ids}


def test_sets_and_reasons_of_a_two_socket_worker():
    intent = Intent(Reserved(Amount("3")), NODE_1, pools(reclaimed="25%"))
    assert sets(intent) == {
        "reserved": "0-1,16-17",
        "isolated": "8-15,24-31",
        "shared": "2-5,18-21",
        "reclaimed": "6-7,22-23",
    }
    assert allocate(intent, regular()).reasons == {
        "reserved": "cpus: 3, rounded up to 2 cores",
        "isolated": "NUMA node 1",
        "shared": "the rest",
        "reclaimed": "25% of 12, rounded up to 2 cores",
    }


def test_a_refusal_shows_the_arithmetic():
    intent = Intent(TWO, NODE_1, pools(reclaimed=16))
    with pytest.raises(InputError) as caught:
        allocate(intent, regular(cores=4))
    assert str(caught.value) == (
        "pools.reclaimed.cpus: 16 CPUs do not fit\n"
        "  8 online − 2 reserved − 4 isolated leaves 2, and shared needs one core.\n"
        "  Use a percentage, or isolate fewer CPUs."
    )


@pytest.mark.parametrize(
    ("intent", "name", "cpus"),
    [
        (Intent(), "shared", "0-31"),
        (Intent(Reserved(Amount("5%"))), "reserved", "0,16"),
        (Intent(Reserved(Amount("4"), spread=True)), "reserved", "0,8,16,24"),
        (Intent(Reserved(Amount("4"), spread=True), NODE_1), "reserved", "0-1,16-17"),
        (Intent(Reserved(Amount("3")), whole_cores=False), "reserved", "0-1,16"),
        (Intent(TWO, Isolated(numa_nodes=frozenset({0}))), "reserved", "8,24"),
        (Intent(TWO, Isolated(Amount("3"))), "isolated", "14-15,30-31"),
        (Intent(TWO, Isolated(sockets=frozenset({1}))), "isolated", "8-15,24-31"),
        (Intent(TWO, Isolated(REST), pools(shared=4)), "isolated", "3-15,19-31"),
        (Intent(TWO, None, pools(shared=26, reclaimed="rest")), "reclaimed", "1-2,17-18"),
        (Intent(TWO, NODE_1, pools(shared="50%", reclaimed="50%")), "shared", "1-3,17-19"),
    ],
)
def test_examples(intent, name, cpus):
    assert sets(intent)[name] == cpus


def test_hybrid_cores_round_by_their_real_siblings():
    intent = Intent(Reserved(Amount("3")), Isolated(Amount("3")))
    assert sets(intent, hybrid([2, 2, 2, 1, 1, 1])) == {
        "reserved": "0-3",
        "isolated": "6-8",
        "shared": "4-5",
    }


P_AND_E = replace(hybrid([2, 2, 1, 1, 1, 1]), slow_cpus=parse_list("4-7"))
LITTLE_FIRST = replace(hybrid([1] * 8), slow_cpus=parse_list("0-3"))
SLOW_NODE = replace(regular(2, 2, 8, 1, devices={"eth0": 1}), slow_cpus=parse_list("4-7"))


@pytest.mark.parametrize(
    ("topology", "isolated", "sizes", "cpus", "slow"),
    [
        (P_AND_E, Isolated(Amount("2")), {}, "2-3", ""),
        (P_AND_E, Isolated(Amount("3")), {}, "5-7", "5-7"),
        (P_AND_E, Isolated(Amount("1")), {"shared": 5}, "7", "7"),
        (P_AND_E, Isolated(cpuset=parse_list("2-4")), {}, "2-4", "4"),
        (P_AND_E, Isolated(REST), {"shared": 2}, "4-7", "4-7"),
        (LITTLE_FIRST, Isolated(Amount("25%")), {}, "6-7", ""),
        (LITTLE_FIRST, Isolated(Amount("5")), {}, "3-7", "3"),
        (SLOW_NODE, Isolated(Amount("2")), {}, "2-3", ""),
        (SLOW_NODE, Isolated(Amount("2"), near="eth0"), {}, "6-7", "6-7"),
        (SLOW_NODE, NODE_1, {}, "4-7", "4-7"),
    ],
)
def test_isolated_gets_fast_cores_or_a_warning(topology, isolated, sizes, cpus, slow):
    allocation = allocate(Intent(TWO, isolated, pools(**sizes)), topology)
    assert format_list(allocation.cpus["isolated"]) == cpus
    assert [f"CPUs {slow} are E cores" in e for e in allocation.warnings] == [True] * bool(slow)


@pytest.mark.parametrize(
    ("name", "slow", "isolated"),
    [
        ("core-hybrid-4p8e", "8-15", "2-7"),
        ("nvidia-gb10", "0-4,10-14", "9,15-19"),
        ("kunpeng-920-2s", "", "122-127"),
    ],
)
def test_slow_cores_of_real_machines(tmp_path, name, slow, isolated):
    topology = read_topology(Machine(unpack_capture(name, tmp_path)))
    assert format_list(topology.slow_cpus) == slow
    assert sets(Intent(TWO, Isolated(Amount("6"))), topology)["isolated"] == isolated


@pytest.mark.parametrize("whole_cores", [True, False])
def test_a_list_that_splits_a_core_is_kept_with_a_warning(whole_cores):
    intent = Intent(Reserved(cpuset=parse_list("0-1")), whole_cores=whole_cores)
    allocation = allocate(intent, regular())
    assert allocation.cpus["reserved"] == {0, 1}
    assert ["16-17" in each for each in allocation.warnings] == [True] * whole_cores


@pytest.mark.parametrize(
    ("intent", "field", "words"),
    [
        (Intent(Reserved(Amount("31"))), "reserved.cpus", "shared needs one core"),
        (Intent(Reserved(cpuset=parse_list("30-33"))), "reserved.cpuset", "32-33 are not online"),
        (Intent(Reserved(cpuset=parse_list("8")), NODE_1), "isolated.numaNodes", "also in"),
        (Intent(TWO, Isolated(numa_nodes=frozenset({2}))), "isolated.numaNodes", "nodes 0-1"),
        (Intent(TWO, Isolated(sockets=frozenset({2}))), "isolated.sockets", "sockets 0-1"),
        (Intent(TWO, Isolated(numa_node_count=2)), "isolated.numaNodeCount", "shared needs"),
        (Intent(TWO, Isolated(numa_node_count=3)), "isolated.numaNodeCount", "has 2 with CPUs"),
        (Intent(TWO, Isolated(Amount("2"), near="eth9")), "isolated.near", "has: eth0"),
        (Intent(TWO, Isolated(Amount("2"), exclusive_memory=True)), "isolated.memory", "whole"),
        (Intent(TWO, None, pools(shared=4)), "pools.shared", "`cpus: rest`"),
        (Intent(TWO, None, pools(shared=30, batch="rest")), "pools.batch.cpus", "leaves 0"),
    ],
)
def test_refusals(intent, field, words):
    with pytest.raises(InputError) as caught:
        allocate(intent, regular(devices={"eth0": 0}))
    assert caught.value.problems[0].field == field
    assert words in str(caught.value)


def test_exclusive_memory_may_not_take_all_the_memory():
    topology = regular()
    first, second = topology.nodes
    topology = replace(topology, reported_nodes=(replace(first, has_memory=False), second))
    with pytest.raises(InputError, match="all the memory"):
        allocate(Intent(TWO, replace(NODE_1, exclusive_memory=True)), topology)


@pytest.mark.parametrize(
    ("name", "homes"),
    [
        ("xeon-e5-2680-2s-devices", {"eth0": 0, "eth1": 0, "sda": 0, "/dev/sda": 0, "ib0": 1}),
        ("xeon-e7-4870-4s-devices", {"ib0": 2}),
    ],
)
def test_near_starts_at_the_node_of_a_real_device(tmp_path, name, homes):
    topology = read_topology(Machine(unpack_capture(name, tmp_path)))
    for device, home in homes.items():
        node = topology.nodes[home].cpus
        whole = allocate(Intent(TWO, Isolated(numa_node_count=1, near=device)), topology)
        some = allocate(Intent(TWO, Isolated(Amount("3"), near=device)), topology)
        assert whole.cpus["isolated"] == node
        assert some.cpus["isolated"] == set(sorted(node)[-3:])


def test_near_refuses_a_device_whose_node_is_unknown(tmp_path):
    topology = read_topology(Machine(unpack_capture("xeon-e7-4870-4s-devices", tmp_path)))
    with pytest.raises(InputError, match="firmware does not say"):
        allocate(Intent(TWO, Isolated(numa_node_count=1, near="eth0")), topology)


def test_exclusive_memory_names_the_device_memory_that_it_takes_away():
    topology = regular()
    gpu = replace(topology.nodes[0], id=255, cpus=frozenset(), has_memory=False)
    topology = replace(topology, reported_nodes=(*topology.nodes, gpu))
    exclusive = Intent(TWO, replace(NODE_1, exclusive_memory=True))
    assert "device memory of NUMA nodes 255" in " ".join(allocate(exclusive, topology).warnings)
    assert allocate(Intent(TWO, NODE_1), topology).warnings == ()
