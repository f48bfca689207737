"""What plan and verify say of a pod whose containers have sets of their own, and of NRI."""

from dataclasses import replace

import pytest

from tests.support import nodes
from tests.support.fake_node import CGROUP, FULL, PACKED
from tests.support.pods import with_containers
from tuning.agent.loop import Agent
from tuning.engine.verify import verify
from tuning.features.contract import Diff
from tuning.features.pods.changes import uses_nri, warnings
from tuning.features.pods.placements import pod_rows, table_lines
from tuning.model import layout

POD = "kubepods.slice/kubepods-poddb.slice"
APP, PROXY, SANDBOX = (f"{POD}/cri-containerd-{id_}.scope" for id_ in ("a1", "b2", "c3"))
SOCKETS = "Num RefCount Protocol Flags Type St Inode Path\n0: 2 0 00000000 0001 03 77\n"


@pytest.fixture
def db(node):
    sizes, ids = {"app": "1", "proxy": "500m"}, {"app": "a1", "proxy": "b2"}
    node.manifests.append(with_containers("db", "app", sizes, ids=ids, qos="Guaranteed"))
    for cgroup in (POD, APP, PROXY, SANDBOX):
        node.add_cgroup(cgroup)
        node.put(
            f"{CGROUP}/{cgroup}/cpu.max", "max 100000" if cgroup == SANDBOX else "50000 100000"
        )
    node.put(f"{CGROUP}/{APP}/cgroup.procs", "900\n901\n")
    node.apply(FULL)
    assert (node.cpus(APP), node.cpus(PROXY), node.faults()) == ("4", "1-2", {})
    return node


def table(node):
    snapshot, live = node.look()
    return table_lines(pod_rows(snapshot.ledger.current, snapshot, live))[2:]


@pytest.mark.parametrize(
    ("path", "value", "target"),
    [
        (f"{APP}/cpuset.cpus", "1-2,4", "container app AllowedCPUs"),
        (f"{PROXY}/cpuset.cpus", "4", "container proxy AllowedCPUs"),
        (f"{APP}/cpu.max", "50000 100000", "container app CPUQuota"),
        (f"{POD}/cpu.max", "50000 100000", "CPUQuota"),
    ],
)
def test_verify_sees_each_containers_drift_and_the_agent_repairs_it(db, path, value, target):
    db.write_kernel(f"{CGROUP}/{path}", value)
    assert db.faults() == {f"pod kube-system/db {target}": "drift"}
    Agent(db, PACKED).round(db.pods())
    assert db.faults() == {}


def test_a_container_that_the_status_does_not_name_is_not_verified(db):
    db.manifests[-1]["status"]["containerStatuses"].pop()
    assert db.faults() == {"pod kube-system/db containers": "unknown"}
    snapshot, live = db.look()
    checks = {each.target: each for each in verify(snapshot.ledger.current, snapshot, live)}
    assert "delete the pod" in checks["pod kube-system/db containers"].advice  # it can last


@pytest.mark.parametrize(
    ("listed", "has_sandbox", "is_known"),
    [("ab", False, True), ("ab", True, True), ("a", False, False), ("af", False, False)],
)
def test_where_cri_o_runs_no_sandbox_none_is_taken_for_it(node, listed, has_sandbox, is_known):
    ids = {name: letter * 64 for name, letter in zip(("app", "proxy"), listed)}
    sizes = {"app": "1", "proxy": "500m"}
    node.manifests.append(with_containers("db", "app", sizes, ids=ids, qos="Guaranteed"))
    node.add_cgroup(POD)
    for letter in "abc" if has_sandbox else "ab":
        node.add_cgroup(f"{POD}/crio-{letter * 64}.scope")
    node.apply(FULL)
    assert node.faults() == ({} if is_known else {"pod kube-system/db containers": "unknown"})


def test_on_cgroup_v1_verify_does_not_say_that_nri_placed_a_named_container(db):
    db.put("/proc/900/environ", "NODETUNE_DEDICATED_CPUS=4\0")
    snapshot, live = db.look()
    snapshot = replace(snapshot, system=replace(snapshot.system, cgroup_version=1))
    rows = pod_rows(snapshot.ledger.current, snapshot, live)
    assert table_lines(rows)[2] == "  app: 4, placed after its start, with its environment"


def test_the_plan_warns_before_it_outdates_an_environment(db):
    def said(intent):
        snapshot, live = db.look()
        return "".join(warnings(Diff(nodes.plan(intent, snapshot).desired, snapshot, live, [])))

    db.manifests[-1]["metadata"]["annotations"]["nodetune.io/shared-cpus"] = "true"
    assert "kube-system/db" not in said(replace(FULL, pools={}))
    db.put("/proc/900/environ", "NODETUNE_DEDICATED_CPUS=4\0NODETUNE_SHARED_CPUS=1-2\0")
    assert "kube-system/db" not in said(FULL)
    assert "restart these containers: app of kube-system/db" in said(replace(FULL, pools={}))


def test_verify_says_how_each_container_was_placed(db):
    assert table(db) == ["  app: 4, placed after its start, with no environment", "  proxy: 1-2"]
    db.put("/proc/901/environ", "KEY=secret\0NODETUNE_DEDICATED_CPUS=4\0")
    assert (table(db)[0], db.faults()) == ("  app: 4, placed through NRI, with its environment", {})
    assert "secret" not in repr(db.look())


def test_an_outdated_environment_fails_verify(db):
    db.put("/proc/900/environ", "NODETUNE_DEDICATED_CPUS=5\0")
    assert db.faults() == {"pod kube-system/db container app environment": "drift"}


@pytest.mark.parametrize(
    ("line", "is_on", "is_used"),
    [
        ("1: 2 0 00010000 0001 01 78 /var/run/nri/nri.sock", True, True),
        ("1: 2 0 00010000 0001 01 78 /run/nri/nri.sock", True, True),
        ("1: 2 0 00010000 0001 01 78 /run/nri/nri.sock", False, False),
        ("1: 2 0 00010000 0001 01 78 /tmp/run/nri/nri.sock", True, False),
        ("1: 2 0 00000000 0001 03 78 /run/nri/nri.sock", True, False),
    ],
)
def test_nri_is_used_where_the_runtime_listens(node, line, is_on, is_used):
    node.put("/proc/net/unix", SOCKETS + line)
    node.apply(replace(FULL, agent_nri=is_on))
    for inode in ("", "76", "77"):
        node.put(layout.NRI_CONNECTION, inode)
        snapshot, live = node.look()
        said = "".join(warnings(Diff(snapshot.ledger.current, snapshot, live, [])))
        assert uses_nri(snapshot.ledger.current, snapshot) is is_used
        assert ("agent is not connected" in said) == (is_used and inode != "77")
