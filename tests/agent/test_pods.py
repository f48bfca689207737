"""Plan, verify, the pod table and pausing, on a node with pods."""

from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import CGROUP, FULL, PACKED, PROGRAM
from tests.support.pods import CLASS, DEDICATED, EXCLUSIVE
from tuning.agent import local
from tuning.agent.loop import Agent
from tuning.features.pods.placements import pod_rows, table_lines
from tuning.host import store
from tuning.model import layout
from tuning.model.intent import Isolated, Rule, Size
from tuning.model.wire import Request, Result


def isolating(*cpus):
    return replace(FULL, isolated=Isolated(cpuset=frozenset(cpus)))


def rows(node):
    snapshot, live = node.look()
    return pod_rows(snapshot.ledger.current, snapshot, live)


@pytest.fixture
def db(node):
    """The container of a dedicated pod on CPUs 4-5."""
    container = node.run_pod("db", "2", annotations=DEDICATED)
    assert node.apply(FULL).result is Result.CHANGED
    assert (node.cpus(container), node.faults()) == ("4-5", {})
    node.steps.clear()
    return container


@pytest.mark.parametrize("goal", [isolating(5, 6, 7), fake.MINIMAL, "remove", "rollback"])
def test_taking_a_dedicated_pods_cpus_needs_a_drain(node, db, goal):
    outcome = node.apply(goal)
    assert (outcome.result, node.steps) == (Result.PENDING, [])
    assert "kube-system/db would lose CPUs 4-5" in outcome.error
    assert node.apply(goal, allow_drain=True).result is Result.CHANGED
    assert node.cpus(db) != "4-5"


@pytest.mark.parametrize("goal", [isolating(4, 5), replace(FULL, pools={})])
def test_other_changes_leave_it_in_place(node, db, goal):
    assert node.apply(goal).result is Result.CHANGED
    assert (node.cpus(db), node.faults()) == ("4-5", {})


def test_withdrawing_a_resource_that_a_pod_holds_needs_a_drain(node):
    node.apply(fake.MINIMAL)
    node.run_pod("db", requests={"nodetune.io/isolated-cpu": "2"})
    assert "pods hold 2 of nodetune.io/isolated-cpu" in node.apply("remove").error


def test_shrinking_a_pool_below_its_requests_needs_a_drain(node):
    node.run_pod("web", "2", annotations={"nodetune.io/pool": "web"})
    node.apply(replace(FULL, pools={"web": Size(cpuset=frozenset({2, 3}))}))
    outcome = node.apply(replace(FULL, pools={"web": Size(cpuset=frozenset({3}))}))
    assert "request 2 CPUs, and web has 1" in outcome.error


def test_remove_restores_the_quota_and_the_node_object(node, db):
    assert node.value(f"{CGROUP}/{db}/cpu.max") == "max"
    node.apply("remove", allow_drain=True)
    assert (node.cpus(db), node.value(f"{CGROUP}/{db}/cpu.max")) == ("0-7", "100000 100000")
    assert (len(node.published), node.exists(store.CHECKPOINT)) == (1, False)
    assert not node.glob(f"{layout.RUNTIME_UNIT_DIR}/*/{layout.POD_DROP_IN}")


@pytest.mark.parametrize(
    ("file", "value", "check"),
    [
        ("{db}/cpuset.cpus", "4", "AllowedCPUs"),
        ("{db}/cpu.max", "5000 100000", "CPUQuota"),
        (f"{fake.BURSTABLE}/cpuset.cpus", "2-4", "others on its CPUs"),
    ],
)
def test_verify_sees_what_the_agent_then_repairs(node, db, file, value, check):
    node.write_kernel(f"{CGROUP}/{file.format(db=db)}", value)
    assert node.faults()[f"pod kube-system/db {check}"] == "drift"
    Agent(node, PACKED).round(node.pods())
    assert node.faults() == {}


def test_the_cgroup_that_crun_makes_inside_a_container_is_read_held_and_restored(node, db):
    leaf = f"{db}/container"
    node.add_cgroup(leaf)
    node.put(f"{CGROUP}/{leaf}/cpu.max", "100000 100000")
    node.write_kernel(f"{CGROUP}/{leaf}/cpuset.cpus", "4")
    assert set(node.faults()) == {"pod kube-system/db CPUQuota", "pod kube-system/db AllowedCPUs"}
    Agent(node, PACKED).round(node.pods())
    assert (node.faults(), node.cpus(leaf)) == ({}, "4-5")
    assert node.value(f"{CGROUP}/{leaf}/cpu.max").startswith("max")
    node.apply("remove", allow_drain=True)
    assert (node.cpus(leaf), node.value(f"{CGROUP}/{leaf}/cpu.max")) == ("0-7", "100000 100000")


@pytest.mark.parametrize("news", ["replaced", "added", "leaf"])
def test_a_running_agent_repairs_a_cgroup_that_is_new_since_its_last_round(node, db, news):
    agent, pods = Agent(node, PACKED), node.pods()
    agent.round(pods)
    other = f"{db.rpartition('/')[0]}/cri-containerd-{'e' * 64}.scope"
    new = f"{db}/container" if news == "leaf" else other
    if news == "replaced":
        node.path(f"{CGROUP}/{db}").rename(node.path(f"{CGROUP}/{new}"))
        node.cgroups.remove(db)
    node.add_cgroup(new)
    node.write_kernel(f"{CGROUP}/{new}/cpuset.cpus", "4")
    assert node.cpus(new) == "4"
    agent.round(pods)
    assert node.cpus(new) == "4-5"


@pytest.mark.parametrize("marking", [EXCLUSIVE, {CLASS: "odd"}])
def test_a_pod_that_is_not_placed_fails_verify_and_blocks_no_apply(node, db, marking):
    container = node.run_pod("late", annotations=marking)
    assert node.apply(replace(FULL, pools={})).result is Result.CHANGED
    assert node.faults() == {"pod kube-system/late placement": "drift"}
    assert node.cpus(container) == "1-3"
    assert rows(node)[1]["problem"]


def test_with_the_api_away_known_pods_are_checked_and_the_rest_are_unknown(node, db):
    node.manifests = None
    node.write_kernel(f"{CGROUP}/{db}/cpuset.cpus", "4")
    assert node.faults() == {"pods": "unknown", "pod kube-system/db AllowedCPUs": "drift"}


def test_the_pod_table(node, db):
    node.request("1")
    assert table_lines(rows(node)) == [
        "POD             CLASS      SET        CPUS  MEMS  RULE",
        "a/2             shared     shared     1-2   0     unmarked",
        "kube-system/db  dedicated  dedicated  4-5   1     nodetune.io/class=dedicated",
    ]
    assert table_lines([]) == []


def test_under_the_static_policy_kubelets_assignments_are_checked_and_never_written(node):
    node.apply(fake.STATIC)
    container = node.run_pod("db", "2", annotations=DEDICATED)
    statuses = [{"name": "main", "containerID": "containerd://db"}]
    node.manifests[-1]["status"]["containerStatuses"] = statuses
    node.put(
        fake.CPU_STATE,
        '{"policyName": "static", "defaultCpuSet": "1,4-7", "checksum": 0,'
        ' "entries": {"db": {"main": "2-3"}}}',
    )
    node.steps.clear()
    Agent(node, PACKED).round(node.pods())
    assert node.steps == []
    assert node.faults()["pod kube-system/db container main"] == "drift"
    node.write_kernel(f"{CGROUP}/{container}/cpuset.cpus", "2-3")
    assert "pod kube-system/db container main" not in node.faults()
    assert [(row["cpus"], row["rule"]) for row in rows(node)] == [
        ("2-3", "kubelet's static policy")
    ]


def test_an_edit_stays_while_paused_and_is_repaired_on_resume(node, db):
    results = [node.ask(Request("pause")).outcome.result for _ in range(2)]
    assert results == [Result.CHANGED, Result.UNCHANGED]
    node.write_kernel(f"{CGROUP}/{db}/cpuset.cpus", "4")
    node.put(layout.drop_in("user.slice"), "[Slice]\n")
    node.steps.clear()
    agent = Agent(node, PACKED)
    agent.round(node.pods())
    assert node.apply(FULL).result is Result.SKIPPED
    assert (node.steps, agent.status.paused) == ([], True)
    node.ask(Request("resume"))
    agent.round(node.pods())
    assert (node.cpus(db), node.faults()) == ("4-5", {})


def test_a_pause_lasts_over_a_reboot(node, db):
    node.ask(Request("pause"))
    node.put(layout.drop_in("user.slice"), "[Slice]\n")
    node.reboot()
    assert local.boot(node, PROGRAM)[0].result is Result.SKIPPED
    assert node.read(layout.drop_in("user.slice")) == "[Slice]\n"
    assert node.exists(store.PAUSED)


def test_an_untuned_node_cannot_be_paused(node):
    assert "no profile" in node.ask(Request("pause")).error


def test_the_agent_stands_back_when_kubelet_turns_static_by_itself(node):
    node.apply(fake.MINIMAL)
    node.put(fake.CPU_STATE, '{"policyName":"static","defaultCpuSet":"2-7","checksum":0}')
    node.write_kernel(f"{CGROUP}/{fake.CONTAINER}/cpuset.cpus", "1")
    agent = Agent(node, PACKED)
    agent.round(node.pods())
    assert node.cpus(fake.CONTAINER) == "1"
    assert "turned to a static policy" in agent.status.faults[0]


def test_memory_that_kubelet_bound_is_neither_undone_nor_drift(node):
    container = node.run_pod("web")
    node.apply(fake.MINIMAL)
    node.put(
        "/var/lib/kubelet/memory_manager_state",
        '{"policyName":"Static","machineState":{},"checksum":0}',
    )
    node.write_kernel(f"{CGROUP}/{container}/cpuset.mems", "1")
    node.write_kernel(f"{CGROUP}/{container}/cpuset.cpus", "1")
    Agent(node, PACKED).round(node.pods())
    assert node.cpus(container) == "1-7"
    assert node.value(f"{CGROUP}/{container}/cpuset.mems.effective") == "1"
    assert not any(target.startswith("pod ") for target in node.faults())


def test_a_full_disk_stops_no_placement_and_the_checkpoint_catches_up(node):
    node.apply(FULL)
    container, agent = node.run_pod("db", "2", annotations=DEDICATED), Agent(node, PACKED)
    node.steps, node.trap = [], (0, OSError(28, "No space left on device"))
    agent.round(node.pods())
    assert node.cpus(container) == "4-5"
    assert "checkpoint cannot be saved" in agent.status.faults[0]
    agent.round(node.pods())
    assert (agent.status.faults, set(store.load_checkpoint(node).assignments)) == ([], {"db"})


def test_sending_more_pods_to_a_pool_than_it_holds_needs_a_drain(node):
    node.run_pod("batch", "2", namespace="ci")
    node.apply(FULL)
    rules = (Rule(pod_class="reclaimed", namespaces=("ci",)),)
    outcome = node.apply(replace(FULL, qos=replace(FULL.qos, rules=rules)))
    assert "request 2 CPUs, and reclaimed has 1" in outcome.error


def test_a_pool_that_is_oversold_already_blocks_no_other_change(node):
    node.apply(FULL)
    node.request("3")
    assert node.apply(replace(FULL, agent_period=9.0)).result is Result.CHANGED


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"pools": {"reclaimed": Size(cpuset=frozenset({2, 3}))}}, "shared shrinks"),
        ({"isolated": FULL.isolated}, "pods lose memory nodes"),
    ],
)
def test_taking_room_from_pods_that_cannot_be_read_needs_a_drain(node, change, said):
    start = replace(FULL, isolated=Isolated(numa_nodes=frozenset({1})))
    node.apply(start)
    node.manifests = None
    assert said in node.apply(replace(start, **change)).error
