"""Isolated partitions on a cgroup tree. test_pod_keeper.py puts them through random lives."""

from dataclasses import replace

import pytest

from tests.features.pods.test_placer import BASE, World
from tests.support.fake_partitions import EXCLUSIVE, NO_CPUS
from tests.support.pods import DEDICATED, PARTITIONED, pod
from tuning.features.pods.partition_files import NOHZ_FULL
from tuning.host import store
from tuning.host.cgroups.tree import ROOT, Cgroups
from tuning.model.idset import parse_list as ids
from tuning.model.intent import Amount, Reserved, Size

FIRST, SECOND, THIRD = ids("6,15"), ids("7,16"), ids("8,17")


@pytest.fixture(params=["systemd", "cgroupfs"])
def world(request):
    return World(2, request.param)


def start(world, uid, qos="Guaranteed"):
    world.start(uid, marking=PARTITIONED, qos=qos)
    world.round()


def test_pods_of_every_qos_class_get_one_and_none_disturbs_another(world):
    start(world, "p-10")

    def the_first_stays():
        assert world.partitions()["p-10"] == FIRST

    world.tree.after_write = the_first_stays
    start(world, "p-11", "Burstable")
    start(world, "p-12", "BestEffort")
    assert world.partitions() == world.cpus() == {"p-10": FIRST, "p-11": SECOND, "p-12": THIRD}
    assert (world.round(), Cgroups(world.tree).everything("AllowedCPUs")) == ([], "0-17")
    world.end("p-11")
    world.end("p-12")
    world.round()
    assert world.partitions() == {"p-10": FIRST}


def test_a_pod_that_stops_asking_keeps_its_cpus_and_nothing_else_stays(world):
    start(world, "p-10")
    world.listed["p-10"] = pod("p-10", qos="Guaranteed", annotations=DEDICATED)
    world.restart()
    world.round()
    assert world.cpus() == {"p-10": FIRST}
    assert world.tree.partitions.states == world.tree.partitions.exclusive == {}
    assert store.PARTITIONS not in world.tree.files


def test_the_next_pod_gets_the_cpus_of_one_whose_cgroup_lingers(world):
    start(world, "p-10")
    del world.listed["p-10"]
    world.tree.groups[world.running.pop("p-10")].has_tasks = False
    start(world, "p-11")
    assert world.partitions() == {"p-11": FIRST}


def test_a_pod_that_grows_takes_its_partition_along(world):
    start(world, "p-10")
    world.listed["p-10"] = replace(world.listed["p-10"], cpu_millis=4000)
    world.round()
    assert world.partitions() == world.cpus() == {"p-10": FIRST | SECOND}


@pytest.mark.parametrize("left", ["", "6"])
def test_one_that_was_broken_or_cut_from_above_is_made_again(world, left):
    start(world, "p-10", "Burstable")
    world.tree.write_kernel(f"{ROOT}/{world.scheme.top}/{EXCLUSIVE}", left)
    world.round()
    assert world.partitions() == world.cpus() == {"p-10": FIRST}


def test_it_stays_while_the_checkpoint_is_lost_and_the_api_away(world):
    start(world, "p-10")
    world.api_is_up = False
    world.damage()
    world.round()
    assert world.partitions() == {"p-10": FIRST}


def test_a_refusal_gives_the_kernels_reason_and_is_tried_again_ever_less_often(world):
    world.tree.now, world.tree.partitions.refusal = lambda: 0, NO_CPUS
    start(world, "p-10")
    assert world.round() != []
    assert world.round() == []
    assert world.cpus() == {"p-10": FIRST}
    assert NO_CPUS in world.keeper.no_partition["p-10"]
    assert NO_CPUS in world.keeper.partition_faults[0]
    world.tree.now, world.tree.partitions.refusal = lambda: 5, None
    world.round()
    assert (world.partitions(), world.keeper.no_partition) == ({"p-10": FIRST}, {})


@pytest.mark.parametrize(("version", "why"), [(1, "cgroup v1"), (2, "Linux 6.7")])
def test_without_the_feature_the_pod_runs_where_it_would(version, why):
    world = World(version, "systemd")
    world.tree.has_partitions = False
    start(world, "p-10")
    assert (world.cpus(), world.keeper.partition_faults) == ({"p-10": FIRST}, [])
    assert why in world.keeper.no_partition["p-10"]
    assert world.round() == []


def test_a_stand_in_is_never_a_siblings_only_cpu(world):
    pools = {"web": Size(cpuset=ids("1"))}
    world.apply(replace(BASE, reserved=Reserved(Amount("1")), pools=pools, whole_cores=False))
    world.start("p-11", marking={"nodetune.io/pool": "web"})
    start(world, "p-10")
    assert world.partitions() == {"p-10": FIRST}


def test_nothing_is_read_for_it_once_no_pod_asks(world):
    start(world, "p-10")
    world.start("p-11")
    world.end("p-10")
    world.round()
    paths, tree = [], world.tree
    for name in ("read_bytes", "exists"):
        real = getattr(tree, name)
        setattr(tree, name, lambda path, real=real: paths.append(path) or real(path))
    world.round()
    assert paths
    assert [each for each in paths if "partition" in each or "exclusive" in each] == []


def test_kernel_threads_are_held_off_tickless_cpus_before_the_kernel_widens_them(world):
    tree, pinned = world.tree, []
    tree.groups[""].has_tasks = True
    tree.set_affinity = lambda pid, cpus: pinned.append((pid, cpus, world.partitions()))
    tree.files.update({NOHZ_FULL: "6-8,15-17", "/proc/1/status": "Cpus_allowed_list:\t0-5\n"})
    start(world, "p-10")
    assert pinned == [(1, ids("0-5"), {})]
    world.listed["p-10"] = pod("p-10", qos="Guaranteed", annotations=DEDICATED)
    world.round()
    assert pinned[1:] == [(1, ids("0-5"), {"p-10": FIRST})]
