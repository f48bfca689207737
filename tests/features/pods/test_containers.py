"""Dedicated pods that name their containers, and those that have devices."""

import json
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.features.pods.test_place import BOUND, EXCLUSIVE, INTENT, TOPOLOGY, asks, placed, sets
from tests.features.pods.test_placer import World, every_kind
from tests.support import pods
from tests.support.pods import with_containers
from tuning.features.cpu.allocate import allocate
from tuning.features.pods.classify import classify
from tuning.features.pods.partitions import why_ineligible
from tuning.features.pods.place import place
from tuning.host.cgroups.tree import cgroup_of
from tuning.host.kubelet.pod_devices import CHECKPOINT, PodDevices
from tuning.model.idset import format_list, union
from tuning.model.idset import parse_list as ids
from tuning.model.kube.placement import Checkpoint
from tuning.model.kube.pod import MAIN_CONTAINER, pod_from_manifest

SIZES = {"app": "3", "feed": "500m", "proxy": "200m"}
IDS = {name: f"{index}f" * 32 for index, name in enumerate([*SIZES, "sandbox"])}


def request(named, annotations=()):
    return classify(pod_from_manifest(with_containers("a", named, SIZES, annotations)), INTENT)


def lists(placement):
    return [format_list(placement.cpus_of(name)) for name in SIZES]


@pytest.mark.parametrize(
    ("named", "annotations", "wanted"),
    [
        (None, {}, ["2-3,10-11"] * 3),
        ("app", {}, ["2-3,10-11", "1,9", "1,9"]),
        (" feed, app,", {}, ["2-3,10-11", "4,12", "1,9"]),
        (None, {MAIN_CONTAINER: "feed"}, ["1,9", "2,10", "1,9"]),
        (None, {MAIN_CONTAINER: "gone"}, ["2-3,10-11"] * 3),
        ("feed", {"nodetune.io/shared-cpus": "true"}, ["1,9", "1-2,9-10", "1,9"]),
        (None, {"nodetune.io/shared-cpus": "true"}, ["1-3,9-11"] * 3),
        ("feed", {"nodetune.io/numa-exclusive": "true"}, ["1,9", "2-3,10-11", "1,9"]),
        ("app", {pods.CLASS: "shared"}, ["1,9"] * 3),
    ],
)
def test_each_containers_cpus(named, annotations, wanted):
    (found,) = placed(request(named, annotations))
    assert (lists(found), found.problem) == (wanted, "")


@pytest.mark.parametrize("named", ["ap", "", "app,ap"])
def test_a_name_that_is_no_container_is_refused(named):
    (found,) = placed(request(named))
    assert found.home == "shared" and "are: app, feed, proxy" in found.problem


def test_a_pod_that_shares_cpus_is_no_partition():
    (found,) = placed(request("app", {"nodetune.io/cpu-partition": "true"}))
    assert not found.is_partition and "shared pool" in why_ineligible(found, False)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.dictionaries(st.sampled_from("abcd"), st.integers(0, 5000), min_size=1), max_size=4
    ),
    st.sets(st.integers(2, 7)),
)
def test_through_resizes_containers_keep_their_cpus_and_share_no_core(sizes, split):
    cores = [frozenset({cpu}) for core in TOPOLOGY.cores if core & split for cpu in core]
    cores += [core for core in TOPOLOGY.cores if not core & split]
    topology, old = replace(TOPOLOGY, cores=tuple(sorted(cores, key=min))), Checkpoint()
    for asked in sizes:
        inputs = INTENT, allocate(INTENT, topology), topology, [asks(1, containers=asked)]
        (found,) = place(*inputs, old.assignments, divisions=old.divisions)
        new, own = Checkpoint(placements=(found,)), found.containers
        assert place(*inputs, new.assignments, divisions=new.divisions) == [found] or found.problem
        if found.is_dedicated:
            assert union(own.values()) == found.cpus
            assert all(sum(bool(core & each) for each in own.values()) <= 1 for core in cores)
            for name, millis in asked.items():
                assert old.divisions.get("z", {}).get(name, frozenset()) <= own[name]
                assert found.problem or len(own[name]) >= max(1, math.ceil(millis / 1000))
        old = new


def start(world, listed):
    """Returns each container's cgroup."""
    known = {name: IDS[name] for name in listed}
    world.listed["a"] = pod_from_manifest(with_containers("a", "app,feed", SIZES, ids=known))
    world.round()
    home, has_units = cgroup_of(world.scheme.pod("a", "Burstable")), world.scheme.has_units
    cgroups = {
        name: f"{home}/cri-containerd-{id_}.scope" if has_units else f"{home}/{id_}"
        for name, id_ in IDS.items()
    }
    for cgroup in set(cgroups.values()) - set(world.tree.groups):
        world.tree.create(cgroup)
        world.tree.groups[cgroup].has_tasks, world.tree.groups[cgroup].quota = True, "50000"
    world.round()
    return cgroups


def held(world, cgroups):
    tree = world.tree
    return [(format_list(tree.effective(e)), tree.groups[e].quota) for e in cgroups.values()]


@every_kind
def test_containers_are_placed_once_named_and_stay_through_an_outage(version, driver):
    world = World(version, driver)
    cgroups = start(world, [])
    shared, whole = format_list(world.allocation.cpus["shared"]), held(world, cgroups)[0]
    assert held(world, cgroups) == [whole] * 4
    start(world, SIZES)
    wanted = [("6-7,15-16", ""), ("8,17", ""), (shared, "50000"), whole]
    assert (held(world, cgroups), world.round()) == (wanted, [])
    world.api_is_up = False
    world.restart()
    assert world.round() == []
    world.damage()
    world.round()
    assert held(world, cgroups) == wanted
    world.api_is_up = True
    world.round()
    assert held(world, cgroups) == wanted
    world.listed["a"] = pods.pod("a")
    world.round()
    assert held(world, cgroups) == [(shared, "50000")] * 4


@pytest.mark.parametrize(
    ("wishes", "held", "wanted"),
    [
        (BOUND, {}, ("6,14", "3")),
        (EXCLUSIVE, {}, ("6-7,14-15", "3")),
        (BOUND, {"other": "6-7,14-15"}, ("2,10", "1")),
        (BOUND, {"z": "2,10"}, ("2,10", "1")),
        ({}, {}, ("2,10", None)),
    ],
)
def test_a_bound_pod_prefers_the_node_of_its_devices(wishes, held, wanted):
    others = [asks(4, "other")] if "other" in held else []
    found = placed(asks(1, device_nodes=ids("3"), **wishes), *others, held=held)
    assert sets(found[-1]) == wanted


def entries(*nodes):
    listed = [{"PodUID": "p-10", "DeviceIDs": {str(node): ["gpu"]}} for node in nodes]
    return json.dumps({"Data": {"PodDeviceEntries": listed}})


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (entries(2, -1, 0), {"p-10": ids("0,2")}),
        (entries(-1), {}),
        (entries("x"), {}),
        ('{"Data": {"PodDeviceEntries": null}}', {}),
        ("", {}),
    ],
)
def test_kubelets_account_of_devices(text, wanted):
    tree = World(2, "systemd").tree
    tree.files[CHECKPOINT] = text
    assert PodDevices(tree).read() == wanted


@every_kind
@pytest.mark.parametrize(("runs", "wanted"), [(False, "6,15"), (True, "3,12")])
def test_a_pod_follows_its_devices_until_it_runs(version, driver, runs, wanted):
    world = World(version, driver)
    world.tree.stamp = world.tree.files.get
    world.apply(
        replace(world.intent, isolated=replace(INTENT.isolated, numa_nodes=ids("1-2")), pools={})
    )
    world.start("p-10", marking=pods.BOUND)
    world.tree.groups[world.running["p-10"]].has_tasks = runs
    world.tree.files[CHECKPOINT] = entries(2)
    world.round()
    assert world.cpus() == {"p-10": ids(wanted)}


def test_a_pod_that_is_not_bound_keeps_its_cpus_when_it_gets_devices():
    world = World(2, "systemd")
    world.tree.stamp = world.tree.files.get
    world.start("p-09")
    world.start("p-10")
    world.end("p-09")
    world.tree.groups[world.running["p-10"]].has_tasks = False
    before = world.cpus()
    world.tree.files[CHECKPOINT] = entries(2)
    world.round()
    assert world.cpus() == before
