import pytest

from tests.support.machines import unpack_capture
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model.errors import HostError
from tuning.model.idset import format_list


def read(root, files):
    for name, text in files.items():
        path = root / "sys/devices/system" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return read_topology(Machine(root))


def lists(sets):
    return [format_list(each) for each in sets]


def test_offline_cpus_are_in_no_set(tmp_path):
    files = {"cpu/online": "1-3\n", "node/node0/cpulist": "0-3"}
    for cpu in (1, 2, 3):
        files[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = "1,3" if cpu % 2 else "0,2\n\0"
    topology = read(tmp_path, files)
    assert lists(topology.cores) == ["1,3", "2"]
    assert lists([*topology.sockets, topology.nodes[0].cpus]) == ["1-3", "1-3"]


def test_without_the_online_list_each_cpu_says(tmp_path):
    files = {"cpu/cpu0/x": "", "cpu/cpu1/online": "0", "cpu/cpu2/online": "1", "cpu/cpufreq/x": ""}
    assert read(tmp_path, files).online == {0, 2}


def test_sparse_nodes_memory_and_distances(tmp_path):
    topology = read(
        tmp_path,
        {
            "cpu/online": "0-3",
            "node/node0/cpumap": "3",
            "node/node0/meminfo": "\nNode 0 MemTotal:  8192 kB",
            "node/node0/hugepages/hugepages-2048kB/nr_hugepages": "2",
            "node/node8/cpulist": "2-3",
            "node/node8/meminfo": "Node 8 MemTotal: 0 kB",
            "node/node8/distance": "40 10",
        },
    )
    first, second = topology.nodes
    assert (first.cpus, first.memory_bytes, first.hugepage_bytes) == ({0, 1}, 8 << 20, 4 << 20)
    assert (second.id, second.distances) == (8, {0: 40, 8: 10})
    assert topology.memory_nodes == {0}


@pytest.mark.parametrize(
    ("first", "second", "wanted"), [("0-3", "0-3", ["0-3", ""]), ("0", "2-3", ["0-1", "2-3"])]
)
def test_each_cpu_is_in_exactly_one_node(tmp_path, first, second, wanted):
    files = {"cpu/online": "0-3", "node/node0/cpulist": first, "node/node1/cpulist": second}
    topology = read(tmp_path, files)
    assert lists(node.cpus for node in topology.nodes) == wanted
    assert topology.memory_nodes == {0, 1}


@pytest.mark.parametrize("files", [{}, {"cpu/online": "x"}, {"cpu/online": "0-99999999"}])
def test_nonsense_is_a_message(tmp_path, files):
    with pytest.raises(HostError, match=r"no CPUs|malformed"):
        read(tmp_path, files)


@pytest.mark.parametrize(
    ("name", "nodes"), [("power9-gpu-nodes", "0,8"), ("xeon-2s-snc2-cpuless-nodes", "0-3")]
)
def test_special_memory_is_not_ordinary(tmp_path, name, nodes):
    topology = read_topology(Machine(unpack_capture(name, tmp_path)))
    assert format_list(topology.memory_nodes) == nodes


@pytest.mark.parametrize(
    ("pmus", "capacities", "slow"),
    [
        ({"cpu_atom": "2,4-7", "cpu_lowpower": "3"}, [1024] * 4, "2-3"),
        ({"cpu_atom": "0-7"}, [], ""),
        ({}, [446, 446, 990, 1024], "0-1"),
        ({}, [446] * 4, ""),
    ],
)
def test_cores_are_slow_only_beside_faster_ones(tmp_path, pmus, capacities, slow):
    for name, cpus in pmus.items():
        Machine(tmp_path).write(f"/sys/devices/{name}/cpus", cpus)
    files = {f"cpu/cpu{cpu}/cpu_capacity": f"{each}\n" for cpu, each in enumerate(capacities)}
    assert format_list(read(tmp_path, {"cpu/online": "0-3", **files}).slow_cpus) == slow
