"""`near`, `numaNodes` and bounds, from the profile's text to the sets and the warnings."""
# ruff: noqa: F811

import random
from dataclasses import replace

import pytest

from tests.features.cpu.test_allocate_rules import amount, attempt, machine
from tests.support.fake_node import bare, node  # noqa: F401
from tests.support.machines import GIB, ROOT, regular, unpack_capture, with_devices
from tuning.engine.diff import diff_warnings
from tuning.engine.planner import plan
from tuning.features.cpu.allocate import allocate
from tuning.features.cpu.changes import numa_moves
from tuning.fleet.views.cpu_map import topology_lines
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model import codec
from tuning.model.errors import InputError
from tuning.model.idset import format_list, union
from tuning.model.intent import Anchor, Intent, Isolated, Reserved, Size
from tuning.model.ledger import Desired
from tuning.model.topology import Device, NumaNode
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

# Four nodes of four CPUs.
BOX = with_devices(
    regular(4, 4, 16, 1),
    Device("0000:00:02.0", "nic", 0, driver="vfio-pci"),
    Device("0000:3b:00.0", "gpu", 0),
    Device("0000:3c:00.0", "gpu", 0),
    Device("0000:5e:00.0", "nic", 1, ("bond0", "ens1")),
    Device("0000:5e:02.0", "nic", 1, driver="vfio-pci", parent="0000:5e:00.0"),
    Device("0000:af:00.0", "gpu", 2),
    Device("0000:b0:00.0", "nic", 2, ("bond0", "ens2")),
    Device("0000:d8:00.0", "disk", -1, ("sda",)),
    Device("10000:01:00.0", "disk", 1, ("nvme0n1",)),
)


@pytest.fixture
def intent(tmp_path):
    def intent(*lines):
        (tmp_path / "p.yaml").write_text("\n".join(["version: 1", *lines]))
        return load_profile(tmp_path / "p.yaml").intent

    return intent


def sets(allocation, *names):
    return [format_list(allocation.cpus[name]) for name in names]


@pytest.mark.parametrize(
    ("near", "cpus"),
    [
        ("ens1", "6-7"),
        ("/dev/nvme0n1", "6-7"),
        ("00:02.0", "2-3"),  # a number to YAML 1.1
        ("0000:00:02.0", "2-3"),
        ("5e:02.0", "6-7"),
        ("00000000:AF:00.0", "10-11"),
        ("10000:01:00.0", "6-7"),
        ('"0000:3?:*"', "2-3"),
        ('"3b:*"', "2-3"),
        ("ens*", "7,11"),
        ("bond0", "7,11"),
        ("GPU", "3,11"),
        ("[ens1, 3b:00.0]", "3,7"),
        ('"ens1, 3b:00.0"', "3,7"),
    ],
)
def test_each_form_of_near(intent, near, cpus):
    for name, text in {"isolated": "isolated: @", "p": "pools: {p: @}"}.items():
        wanted = intent(text.replace("@", f"{{cpus: 2, near: {near}}}"))
        allocation = allocate(wanted, BOX)
        assert (sets(allocation, name), allocation.warnings) == ([cpus], ())
        assert codec.decode(Intent, codec.encode(wanted)) == wanted


@pytest.mark.parametrize(
    ("text", "cpus", "warning"),
    [
        (
            "cpus: 6, near: ens1",
            "4-7,14-15",
            "2 of the 6 CPUs of isolated are not near ens1: 14-15",
        ),
        ("numaNodeCount: 2, near: ens1", "4-7,12-15", "4 of the 8 CPUs"),
        ("numaNodeCount: 1, near: gpu", "0-3", "no CPU on NUMA node 2"),
        ("cpus: 2, near: disk", "6-7", "no NUMA node for sda"),
    ],
)
def test_the_plan_says_what_is_not_near(intent, text, cpus, warning):
    allocation = allocate(intent(f"isolated: {{{text}}}"), BOX)
    assert sets(allocation, "isolated") == [cpus]
    assert [warning in each for each in allocation.warnings] == [True]


@pytest.mark.parametrize(
    ("count", "isolated", "reserved", "reason"),
    [
        (4, "4-7", "0-3", "cpus: 4, near eth0"),
        (8, "0-7", "8-11", "cpus: 8, near eth0"),
        (10, "0-7,14-15", "8-11", "cpus: 10, 2 of 10 not near eth0"),
    ],
)
def test_reserved_gives_way_on_a_real_machine(intent, tmp_path, count, isolated, reserved, reason):
    topology = read_topology(Machine(unpack_capture("xeon-e5-2680-2s-devices", tmp_path)))
    wanted = intent("reserved: {cpus: 4}", f"isolated: {{cpus: {count}, near: eth0}}")
    allocation = allocate(wanted, topology)
    assert sets(allocation, "isolated", "reserved") == [isolated, reserved]
    assert allocation.reasons["isolated"] == reason


def test_anchored_pools_choose_before_the_others(intent):
    pools = "pools: {a: {cpus: 4}, b: {cpus: 4, near: gpu}, c: {cpus: 3, numaNodes: [2]}}"
    assert sets(allocate(intent(pools), BOX), "b", "c") == ["1-3,8", "9-11"]


def test_a_device_on_a_node_without_cpus_counts_for_the_nearest(intent):
    far = NumaNode(9, frozenset(), False, distances={0: 80, 1: 40, 2: 80, 3: 80})
    topology = replace(BOX, reported_nodes=(*BOX.nodes, far))
    topology = with_devices(topology, Device("0000:3b:00.0", "gpu", 9))
    allocation = allocate(intent("isolated: {cpus: 2, near: gpu}"), topology)
    assert (sets(allocation, "isolated"), allocation.warnings) == (["6-7"], ())


def test_a_snapshot_of_the_release_knows_names_only(intent):
    folder = ROOT / "tests/release/a4f93bf/inventory/snapshots"
    topology = load_snapshot(folder / "trading-1.example.com.json").topology
    by_name = allocate(intent("isolated: {cpus: 2, near: eno1}"), topology)
    assert sets(by_name, "isolated") == ["10-11"]
    with pytest.raises(InputError, match="take a new one"):
        allocate(intent("isolated: {cpus: 2, near: gpu}"), topology)


def test_topology_counts_virtual_functions_and_lists_what_has_no_node():
    drawn = "\n".join(line.plain for line in topology_lines(BOX))
    assert "nic    0000:5e:00.0 · bond0, ens1 · 1 VF (vfio-pci)\n" in drawn
    assert drawn.endswith("node ?   the firmware does not say\n    disk   0000:d8:00.0 · sda")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pools: {p: {cpus: 2, near: [gpu, eth9]}}", "pools.p.near: there is no GPU, NIC or disk"),
        ("pools: {p: {cpus: 2, near: accelerator}}", "there is no accelerator"),
        ("pools: {p: {cpus: 2, near: sda}}", "the firmware does not say"),
        *(
            (f"pools: {{p: {{cpus: 2, near: {name}}}}}", "name the disks under it")
            for name in ("md0", "/dev/md127", "md*", "dm-3", "sda1", "nvme0n1p2", "/dev/mapper/a")
        ),
        ("pools: {p: {cpus: 2, near: []}}", "has 0 devices"),
        ("pools: {p: {cpus: 2, near: {a: b}}}", "not keys"),
        ("pools: {p: {cpus: 2, numaNodes: [7]}}", "no online CPUs in NUMA node 7"),
        (
            "reserved: {cpus: 1}\npools: {p: {cpus: 4, numaNodes: 0}}",
            "4 there − 1 reserved leaves 3",
        ),
        ("pools: {p: {cpus: 50%}, shared: {cpus: 50%, numaNodes: 0}}", "do not fit in NUMA node 0"),
        ("pools: {p: {cpus: 2, near: gpu, numaNodes: [0]}}", "cannot be used together"),
        ("pools: {shared: {cpus: rest, numaNodes: [0]}}", "`numaNodes` needs an amount"),
        ("pools: {p: {cpuset: 1, near: gpu}}", "`near` needs an amount"),
        ("reserved: {cpus: 5%, minCpus: 4, maxCpus: 2}", "minCpus, 4, is more than maxCpus, 2"),
        ("reserved: {cpus: 12, maxCpus: 8}", "outside its bounds, with maxCpus: 8"),
        ("reserved: {cpus: 1, minCpus: 2, maxCpus: 8}", "outside its bounds, with minCpus: 2"),
        ("reserved: {cpuset: 0, minCpus: 2}", "minCpus can bound only an amount"),
        ("pools: {shared: {cpus: rest, maxCpus: 2}}", "maxCpus can bound only an amount"),
        ("isolated: {cpus: 5%, minCpus: 0}", "not a whole number from 1"),
        ("isolated: {cpus: 5%, minCpus: 99}", "99 CPUs do not fit"),
        ("pools: {p: {cpus: 50%}, shared: {cpus: 50%, maxCpus: 2}}", "belong to nobody"),
        ("reserved: {memory: 0%}", "above 0% and below 100%"),
        ("reserved: {memory: 100%}", "above 0% and below 100%"),
    ],
)
def test_refusals(intent, text, words):
    with pytest.raises(InputError) as caught:
        allocate(intent(text), BOX)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("cores", "count", "reason"),
    [
        (8, 4, "5% of 16, raised to minCpus: 3, rounded up to 2 cores"),
        (60, 6, "5% of 120"),
        (128, 8, "5% of 256, cut to maxCpus: 8"),
    ],
)
def test_one_amount_suits_many_sizes(intent, cores, count, reason):
    for name, text in {
        "reserved": "reserved: @",
        "isolated": "isolated: @",
        "p": "pools: {p: @}",
    }.items():
        wanted = intent(text.replace("@", "{cpus: 5%, minCpus: 3, maxCpus: 8}"))
        allocation = allocate(wanted, regular(cores=cores))
        assert (len(allocation.cpus[name]), allocation.reasons[name]) == (count, reason)


@pytest.mark.parametrize("amount", ["50%", "15%", "5"])
def test_whole_cores_that_pass_the_upper_bound_are_a_warning(intent, amount):
    text = f"pools: {{p: {{cpus: {amount}, maxCpus: 5}}}}"
    (warning,) = allocate(intent(text), regular(cores=16)).warnings
    assert warning.startswith("p has 6 CPUs, over `pools.p.maxCpus: 5`")
    for remedy in ([text, "wholeCores: false"], [text.replace("maxCpus: 5", "maxCpus: 6")]):
        assert not allocate(intent(*remedy), regular(cores=16)).warnings


def test_reserved_memory_as_a_percentage(intent):
    snapshot = load_snapshot(ROOT / "inventory/snapshots/worker-01.example.com.json")
    wanted = intent("reserved: {memory: 3%}")
    assert snapshot.topology.memory_bytes == 128 * GIB
    assert plan(wanted, snapshot, "").desired.kubelet_config["systemReserved"]["memory"] == "3933Mi"
    unknown = replace(snapshot, topology=replace(snapshot.topology, memory_bytes=None))
    with pytest.raises(InputError, match="memory is unknown"):
        plan(wanted, unknown, "")


def test_an_anchored_set_never_leaves_its_nodes_in_silence():
    rng, fitted, spilled = random.Random(13), 0, 0
    for _ in range(400):
        topology = machine(rng)
        nodes = topology.cpu_nodes
        gpus, listed = (rng.sample(nodes, rng.randint(1, min(2, len(nodes)))) for _ in range(2))
        found = (Device(f"0000:0{node.id:x}:00.0", "gpu", node.id) for node in gpus)
        topology, beside = with_devices(topology, *found), union(node.cpus for node in gpus)
        wanted = Intent(
            Reserved(amount(rng, topology), spread=rng.random() < 0.3),
            Isolated(amount(rng, topology), near="gpu"),
            {name: Size(amount(rng, topology)) for name in ("any", "held", "near")},
            whole_cores=rng.random() < 0.75,
            anchors={
                "held": Anchor(numa_nodes=frozenset(node.id for node in listed)),
                "near": Anchor("gpu"),
            },
        )
        if not (allocation := attempt(wanted, topology)):
            continue
        cpus, fitted = allocation.cpus, fitted + 1
        assert sorted(cpu for ids in cpus.values() for cpu in ids) == sorted(topology.online)
        assert cpus["held"] <= union(node.cpus for node in listed)
        assert cpus["isolated"] <= beside or beside <= cpus["isolated"]
        assert cpus["near"] <= beside or not beside & (cpus["any"] | cpus["shared"])
        for name in ("isolated", "near"):
            far = len(cpus[name] - beside)
            told = [e for e in allocation.warnings if f" of {name} " in e and "not near" in e]
            assert [int(each.split()[0]) for each in told] == [far] * bool(far)
            spilled += bool(far)
    assert fitted > 100
    assert spilled > 20


def moves(topology, *intents):
    return numa_moves(*(Desired(each, allocate(each, topology)) for each in intents), topology)


def test_a_pool_that_changes_socket_is_named_with_the_key_that_holds_it(intent):
    sides = tuple(frozenset(range(side, 112, 2)) for side in (0, 1))  # even and odd CPUs
    nodes = tuple(NumaNode(id_, cpus) for id_, cpus in enumerate(sides))
    topology = replace(regular(cores=56), l3=sides, sockets=sides, reported_nodes=nodes)
    pool = "pools: {reclaimed: {cpus: 20%}}"
    before, after = (intent(f"reserved: {{cpus: {count}}}", pool) for count in (4, 6))
    (warning,) = moves(topology, before, after)
    assert warning.startswith("reclaimed moves from NUMA node 1 to NUMA node 0")
    assert "`pools.reclaimed.numaNodes: [1]`" in warning
    held = intent("reserved: {cpus: 6}", pool.replace("%", "%, numaNodes: [1]"))
    assert moves(topology, before, held) == []


def test_huge_pages_that_multiply_are_named(intent):
    pages = "kernel: {hugePages: [{size: 1Gi, count: 8, numaNodes: isolated}]}"
    two, four, six = (intent(f"isolated: {{cpus: {count}}}", pages) for count in (2, 4, 6))
    spread, multiplied = moves(BOX, four, six)
    assert "isolated spreads from NUMA node 3 to NUMA nodes 2-3" in spread
    assert "go from 8 to 16" in multiplied
    assert "`kernel.hugePages.0.numaNodes: [3]`" in multiplied
    assert moves(BOX, two, four) == []
    assert len(moves(BOX, six, four)) == 1


def test_a_live_plan_compares_with_what_the_node_holds(intent, node):
    held = intent("pools: {first: {cpuset: 0}, p: {cpus: 2, numaNodes: [1]}}")
    assert {each.impact.value for each in node.apply(held).changes} == {"live"}
    assert node.faults() == {}
    snapshot, live = node.look()

    def warnings(wanted):
        return diff_warnings([], plan(wanted, snapshot, "").desired, snapshot, live)

    assert "p moves from NUMA node 1 to NUMA node 0" in warnings(replace(held, anchors={}))[0]
    assert not any("NUMA" in each for each in warnings(held))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("isolated: @", "replace `near` and its size with `isolated.numaNodes: [1]`."),
        ("pools: {p: @}", "replace `near` with `pools.p.numaNodes: [1]`."),
    ],
)
def test_a_set_that_outgrows_its_devices_node_is_told_which_keys_to_drop(intent, text, advice):
    sizes = (intent(text.replace("@", f"{{cpus: {count}, near: ens1}}")) for count in (4, 6))
    (warning,) = moves(BOX, *sizes)
    assert warning.endswith(advice)
