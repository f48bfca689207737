"""Isolated partitions through plan, apply, verify, undo and the agent."""

from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import CGROUP, FULL, PACKED
from tests.support.fake_partition_node import PartitionNode
from tests.support.fake_partitions import NO_CPUS, PartitionRules
from tests.support.pods import PARTITIONED
from tuning.agent.loop import Agent
from tuning.engine.diff import changes_to, diff_warnings
from tuning.features.reporting.report import events
from tuning.host import store
from tuning.model import layout
from tuning.model.idset import parse_list as ids
from tuning.model.intent import Isolated
from tuning.model.wire import Result

DB, CHECK = "kubepods.slice/kubepods-poddb.slice", "pod kube-system/db partition"
WIDE = "kubepods.slice/kubepods-burstable.slice"
SMALLER = replace(FULL, isolated=Isolated(cpuset=ids("6-7")))


@pytest.fixture
def new(node):
    node.__class__ = PartitionNode
    node.rules = PartitionRules(lambda: node.cgroups, node.configured)
    node.run_pod("db", "2", annotations=PARTITIONED)
    return node


@pytest.fixture
def tuned(new):
    assert new.apply(FULL).result is Result.CHANGED
    assert (new.rules.valid, new.cpus(WIDE)) == ({DB: ids("4-5")}, "0-3,6-7")
    return new


def told(node):
    """The plan's warnings about partitions, and the agent's events."""
    agent = Agent(node, PACKED)
    agent.round(node.pods())
    snapshot, live = node.look()
    warnings = diff_warnings([], snapshot.ledger.current, snapshot, live)
    found = {each.reason: each.message for each in events(agent.status)}
    return [each for each in warnings if "partition" in each], found


def test_the_cpus_that_parents_lose_are_no_drift(tuned):
    tuned.steps.clear()
    assert (tuned.faults(), told(tuned), tuned.steps) == ({}, ([], {}), [])
    assert tuned.apply(FULL).result is Result.UNCHANGED


def test_a_parent_that_was_narrowed_by_just_those_cpus_is_drift(tuned):
    tuned.write_kernel(f"{CGROUP}/{WIDE}/cpuset.cpus", "0-3,6-7")
    assert tuned.faults() == {f"kubepods-burstable.slice {layout.CPUS}": "drift"}


def test_one_that_was_undone_is_planned_and_repaired(tuned):
    tuned.write_kernel(f"{CGROUP}/{DB}/cpuset.cpus.partition", "member")
    snapshot, live = tuned.look()
    (change,) = changes_to(snapshot.ledger.current, snapshot, live)
    assert (str(change.target), change.before, change.after) == (CHECK, "member", "isolated")
    assert tuned.faults() == {CHECK: "drift"}
    Agent(tuned, PACKED).round(tuned.pods())
    assert tuned.faults() == {}


def test_an_apply_releases_one_whose_pod_has_stopped_asking(tuned):
    tuned.manifests[-1]["metadata"]["annotations"] = {"nodetune.io/class": "dedicated"}
    assert tuned.faults() == {CHECK: "drift"}
    assert tuned.apply(FULL).result is Result.CHANGED
    assert (tuned.rules.exclusive, tuned.cpus(DB)) == ({}, "4-5")


def test_an_apply_that_takes_none_of_its_cpus_leaves_it_alone(tuned):
    tuned.steps.clear()
    assert tuned.apply(replace(FULL, pools={})).result is Result.CHANGED
    assert [each for each in tuned.steps if "partition" in each] == []


def test_it_is_released_before_a_pool_gets_its_cpus(tuned):
    assert tuned.apply(SMALLER, allow_drain=True).result is Result.CHANGED
    assert (tuned.rules.valid, tuned.faults()) == ({DB: ids("6-7")}, {})


@pytest.mark.parametrize("goal", ["remove", "rollback"])
def test_going_back_leaves_nothing(tuned, goal):
    assert tuned.apply(goal, allow_drain=True).result is Result.CHANGED
    assert tuned.rules.exclusive == tuned.rules.states == {}
    assert {tuned.cpus(each) for each in tuned.cgroups} == {"0-7"}
    assert not tuned.exists(store.PARTITIONS)


def test_a_first_apply_that_fails_leaves_nothing(new):
    new.rejects = "reservedSystemCPUs"
    assert new.apply(FULL).result is Result.ROLLED_BACK
    assert any(each.endswith("echo isolated") for each in new.steps)
    assert new.rules.exclusive == new.rules.states == {}
    assert {new.cpus(each) for each in new.cgroups} == {"0-7"}


def test_a_later_apply_that_fails_brings_it_back(tuned):
    tuned.rejects = "2Gi"
    goal = replace(SMALLER, reserved=replace(FULL.reserved, memory_bytes=2 << 30))
    assert tuned.apply(goal, allow_drain=True).result is Result.ROLLED_BACK
    assert (tuned.rules.valid, tuned.faults()) == ({DB: ids("4-5")}, {})


def test_the_kernels_refusal_is_told_and_fails_no_apply(new):
    new.rules.refusal = NO_CPUS
    assert new.apply(FULL).result is Result.CHANGED
    (warning,), found = told(new)
    assert all(NO_CPUS in each for each in (warning, found["NoCpuPartition"], found["TuningDrift"]))
    assert (new.faults(), new.cpus(DB)) == ({CHECK: "not-enforced"}, "4-5")


@pytest.mark.parametrize(
    ("goal", "pod_class", "why", "cpus"),
    [
        (FULL, "dedicated", "Linux 6.7", "4-5"),
        (FULL, "shared", "no dedicated CPUs", "1-2"),
        (fake.STATIC, "dedicated", "static policy", "0-7"),
    ],
)
def test_elsewhere_the_pod_runs_and_is_told_why(node, goal, pod_class, why, cpus):
    node.run_pod("db", "2", annotations={**PARTITIONED, "nodetune.io/class": pod_class})
    assert node.apply(goal, allow_drain=True).result is Result.CHANGED
    (warning,), found = told(node)
    assert why in warning
    assert why in found.pop("NoCpuPartition")
    assert (node.faults(), node.cpus(DB), found) == ({CHECK: "not-enforced"}, cpus, {})
    assert node.apply(goal).result is Result.UNCHANGED
