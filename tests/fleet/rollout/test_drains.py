"""Cordons, evictions and reboots, through the command line and the real Kubernetes client."""

import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.fleet.rollout.test_waves import QUICK, interrupt
from tests.support.fake_cluster import FakeCluster, pod
from tuning.engine.probe import BOOT_ID
from tuning.fleet.cluster.evictions import pod_from, to_evict
from tuning.fleet.job import Job
from tuning.fleet.rollout import update
from tuning.fleet.transport import link
from tuning.model.errors import HostError
from tuning.model.setting import Impact

DRAIN = "apply -y --allow drain"
STEPS = ("cordon", "evict", "change", "reboot", "uncordon")


@pytest.fixture
def cluster(fleet):
    """Three Nodes with a pod each, named in the inventory. Reserving two CPUs needs a drain."""
    hosts = fleet.add(*"abc")
    with FakeCluster(hosts, fleet.events) as cluster:
        for host in hosts:
            host.node.request("7")
            cluster.pods.append(pod(f"web-{host.name}", f"node-{host.name}"))
        cluster.write_kubeconfig(fleet.home / "kubeconfig")
        fleet.write(2, kubeconfig="../kubeconfig", context="prod")
        yield cluster


def turns(names, *steps):
    return [f"{step} {'web-' * (step == 'evict')}{name}" for name in names for step in steps]


def test_one_node_at_a_time_is_cordoned_drained_changed_and_given_back(nodetune, fleet, cluster):
    done = nodetune(f"{DRAIN} --wave 100%")
    assert fleet.order_of(*STEPS) == turns("abc", "cordon", "evict", "change", "uncordon")
    assert (done.code, done.each("drained"), fleet.reserved) == (0, [True] * 3, [2] * 3)
    assert done.each("node") == ["node-a", "node-b", "node-c"]
    assert "will cordon and drain, through context prod, 1 at a time: a, b, c" in done.err


def test_at_most_so_many_are_out_at_once(nodetune, fleet, cluster):
    assert nodetune(f"{DRAIN} --canary 0 --wave 3 --max-unavailable 2").code == 0
    assert [each.split()[0] for each in fleet.order_of("cordon", "uncordon")].index("uncordon") == 2


def test_without_leave_nothing_is_drained(nodetune, fleet, cluster):
    done = nodetune("apply -y")
    assert (done.code, done.each("result"), fleet.order_of(*STEPS)) == (3, ["pending"] * 3, [])
    assert "nodetune drains node-a" in done.each("error")[0]


@pytest.mark.parametrize("is_named", [True, False])
def test_with_no_cluster_nothing_is_evicted_and_it_says_so(
    nodetune, fleet, cluster, monkeypatch, is_named
):
    monkeypatch.setenv("KUBECONFIG", str(fleet.home / "kubeconfig"))  # names no cluster by itself
    if not is_named:
        fleet.write(2)
    done = nodetune(f"{DRAIN} {'--no-cluster' * is_named}")
    assert (done.code, fleet.order_of(*STEPS)) == (0, turns("abc", "change"))
    assert "will evict nothing, since no cluster is named" in done.err


def test_a_change_that_needs_no_drain_gets_none(nodetune, fleet, cluster):
    fleet.write(1)
    assert nodetune(f"{DRAIN} --kubeconfig kubeconfig").code == 0
    assert fleet.order_of(*STEPS) == turns("abc", "change")


def test_an_operators_cordon_stays(nodetune, fleet, cluster):
    cluster.cordons["node-a"] = "kubectl"
    fleet.hosts["b"].hooks["change"] = lambda: cluster.cordons.update({"node-b": "kubectl"})
    assert nodetune(DRAIN).code == 0
    assert (cluster.cordons, cluster.pods) == ({"node-a": "kubectl", "node-b": "kubectl"}, [])


def test_a_blocked_drain_names_its_pod_and_changes_nothing(nodetune, fleet, cluster):
    cluster.pods.append(pod("db", "node-a"))
    cluster.guarded.add("db")
    done = nodetune(f"{DRAIN} --drain-timeout 0.05")
    assert (done.code, done.each("result")) == (1, ["failed", "skipped", "skipped"])
    assert "pod shop/db cannot be evicted: Not now. The budget `one`" in done.each("error")[0]
    assert fleet.order_of(*STEPS) == ["cordon a", "uncordon a"]


def test_a_drain_waits_for_a_budget_and_outlasts_the_servers_hiccups(nodetune, fleet, cluster):
    hiccups = {"PATCH": [409, 503], "POST": [429, 429, 500, 429]}
    cluster.refuse = lambda method, _: hiccups.get(method) and hiccups[method].pop()
    assert (nodetune(f"{DRAIN} --limit a").code, hiccups) == (0, {"PATCH": [], "POST": []})
    assert fleet.order_of(*STEPS) == turns("a", "cordon", "evict", "change", "uncordon")


def test_an_eviction_that_is_forbidden_fails_at_once(nodetune, fleet, cluster):
    cluster.refuse = lambda method, _: method == "POST" and 403
    assert "`create` on pods/eviction" in nodetune(DRAIN).each("error")[0]
    assert (cluster.cordons, fleet.reserved) == ({}, [0, 0, 0])


def test_pods_that_would_lose_something_need_consent_and_the_nodes_own_stay(
    nodetune, fleet, cluster
):
    own = [
        pod("logs", "node-a", "DaemonSet", volumes=[{"emptyDir": {}}]),
        pod("etcd", "node-a", "Node", {"annotations": {"kubernetes.io/config.mirror": "1"}}),
        pod("over", "node-a", None, phase="Succeeded"),
    ]
    cluster.pods[1:] = [
        *own,
        pod("bare", "node-a", None),
        pod("cache", "node-a", volumes=[{"emptyDir": {}}]),
    ]
    (error,) = nodetune(f"{DRAIN} --limit a").each("error")
    assert "shop/bare has no controller" in error
    assert "shop/cache would lose the data" in error
    assert ("--evict emptydir,unmanaged" in error, fleet.order_of(*STEPS)) == (True, [])
    assert (nodetune(f"{DRAIN} --limit a --evict emptydir,unmanaged").code, cluster.pods) == (
        0,
        own,
    )


def test_a_pod_that_ignores_the_cordon_is_evicted_only_once():
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    usual = {"tolerations": [{"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}]}
    pods = [pod("old", "n", **anywhere), pod("new", "n", **anywhere), pod("late", "n", **usual)]
    evicted = to_evict(list(map(pod_from, pods)), {"uid-old"})
    assert [each.name for each in evicted] == ["old", "late"]


@pytest.mark.parametrize(
    ("info", "said"),
    [
        ({"systemUUID": "another"}, "no Node of context prod has its system UUID, UUID-OF-C"),
        ({"bootID": "another"}, "has its system UUID, but not its boot id"),
    ],
)
def test_the_wrong_cluster_is_never_drained(nodetune, fleet, cluster, info, said):
    cluster.overrides["node-c"] = info
    done = nodetune(DRAIN)
    assert (done.code, fleet.order_of(*STEPS)) == (1, [])
    assert said in done.each("error")[2]


def test_each_group_goes_through_its_own_cluster(nodetune, fleet, cluster):
    with FakeCluster([cluster.hosts.pop("node-c")], fleet.events) as other:
        other.pods = [pod("elsewhere", "node-c")]
        other.write_kubeconfig(fleet.home / "other", "edge")
        (fleet.home / "inventory/hosts.yaml").write_text(
            "version: 1\ndefaults: {profile: ../p.yaml, kubeconfig: ../kubeconfig}\ngroups:\n"
            "  one: {context: prod, hosts: [{name: a, address: 127.0.0.1}]}\n"
            "  two: {kubeconfig: ../other, context: edge, hosts: [{name: c, address: 127.0.0.1}]}\n"
        )
        assert nodetune(DRAIN).code == 0
    assert fleet.order_of("evict") == ["evict web-a", "evict elsewhere"]


@pytest.mark.parametrize(
    ("options", "status", "code", "said"),
    [
        ("--context typo", None, 2, "cannot be used"),
        ("--kubeconfig p.yaml", None, 2, "p.yaml cannot be used"),
        ("", 403, 1, "needs `get` and `list` on nodes"),
        ("", 200, 1, "not what a Kubernetes API server sends"),
    ],
)
def test_a_cluster_that_cannot_be_read_stops_it_all(
    nodetune, fleet, cluster, options, status, code, said
):
    cluster.refuse = lambda *_: status
    done = nodetune(f"{DRAIN} {options}")
    assert (done.code, said in done.err, fleet.order_of(*STEPS)) == (code, True, [])
    assert "SECRET" not in done.err + done.out


def test_a_node_that_restored_itself_goes_back_into_service(nodetune, fleet, cluster):
    fleet.hosts["a"].node.rejects = "reservedSystemCPUs"
    assert nodetune(DRAIN).each("result") == ["rolled-back", "skipped", "skipped"]
    assert fleet.order_of(*STEPS) == turns("a", "cordon", "evict", "change", "uncordon")


def test_a_node_that_is_not_ready_stays_cordoned_and_keeps_its_place(nodetune, fleet, cluster):
    fleet.hosts["b"].hooks["changed"] = lambda: cluster.not_ready.add("node-b")
    for why in ("still out of service: b", "changed b, which never passed"):
        done = nodetune(f"{DRAIN} --max-failures 5 {QUICK}")
        assert (cluster.cordons, fleet.reserved) == ({"node-b": "nodetune"}, [2, 2, 0])
        assert "Node condition is NotReady" in done.each("error")[1]
        assert why in done.each("error")[2]
        assert "node-b stays cordoned" in done.err
    cluster.not_ready.clear()
    assert (nodetune(DRAIN).code, cluster.cordons, fleet.reserved) == (0, {}, [2, 2, 2])


def test_a_failed_canary_that_was_rebooted_is_still_checked_and_given_back(
    nodetune, fleet, cluster
):
    a = fleet.hosts["a"]
    a.hooks["changed"] = lambda: cluster.not_ready.add("node-a")
    nodetune(f"{DRAIN} {QUICK}")
    a.node.put(BOOT_ID, "a boot 1")
    for info, said in (({}, "an earlier boot's"), ({"systemUUID": "another"}, "no Node of")):
        cluster.overrides["node-a"] = {"bootID": "a boot 0", **info}
        assert said in nodetune(f"{DRAIN} {QUICK}").each("error")[0]
        assert fleet.order_of(*STEPS) == []
    cluster.overrides.clear()
    cluster.not_ready.clear()
    assert (nodetune(DRAIN).code, cluster.cordons) == (0, {})


def test_a_canary_whose_repair_is_refused_stops_the_rest(nodetune, fleet, cluster):
    fleet.hosts["a"].hooks["changed"] = lambda: cluster.not_ready.add("node-a")
    nodetune(f"{DRAIN} {QUICK}")
    fleet.hosts["b"].node.manifests.clear()
    fleet.write(3, kubeconfig="../kubeconfig", context="prod")
    done = nodetune("apply -y")
    assert (done.each("result"), fleet.reserved) == (["pending", "skipped", "pending"], [2, 0, 0])


def test_a_selectors_recorded_nodes_are_rolled_back_while_the_cluster_is_down(
    nodetune, fleet, monkeypatch
):
    def down(_query):
        raise HostError("the API server did not answer")

    fleet.add("a")
    fleet.write(1, hosts=[], selector="pool=a")
    monkeypatch.setattr("tuning.cli.targets.ask_cluster", lambda _: {"a": "127.0.0.1"})
    assert [nodetune(each).code for each in ("snapshot", "apply -y")] == [0, 0]
    monkeypatch.setattr("tuning.cli.targets.ask_cluster", down)
    assert (nodetune("rollback -y --run last").code, fleet.reserved) == (1, [1])
    done = nodetune("rollback -y --run last --no-cluster")
    assert (done.code, fleet.reserved, "Using the recorded Nodes" in done.err) == (0, [0], True)


def test_a_rollback_gives_back_a_node_that_the_run_left_cordoned(nodetune, fleet, cluster):
    fleet.hosts["b"].hooks["changed"] = lambda: cluster.not_ready.symmetric_difference_update(
        ["node-b"]
    )
    done = nodetune(f"{DRAIN} --rollback-on-failure {QUICK}")
    assert done.each("result") == ["rolled-back", "rolled-back", "skipped"]
    assert (cluster.cordons, fleet.reserved) == ({}, [0, 0, 0])


def test_ctrl_c_during_a_drain_gives_the_node_back(nodetune, fleet, cluster, monkeypatch):
    cluster.guarded.add("web-a")
    monkeypatch.setattr("tuning.fleet.rollout.stop_signal.StopSignal.wait", lambda *_: interrupt())
    done = nodetune(DRAIN)
    assert (done.code, done.each("result")) == (130, ["skipped"] * 3)
    assert fleet.order_of(*STEPS) == ["cordon a", "uncordon a"]


@pytest.mark.parametrize(("options", "result"), [("", "changed"), ("--plan plan.json", "pending")])
def test_pods_that_came_after_the_plan_are_drained_unless_it_was_saved(
    nodetune, fleet, cluster, options, result
):
    a, b = fleet.hosts["a"], fleet.hosts["b"]
    b.node.manifests.clear()
    a.hooks["changed"] = lambda: b.node.request("7")
    nodetune("plan --out plan.json")
    done = nodetune(f"{DRAIN} --limit a,b {options}")
    assert (done.each("result")[1], "evict web-b" in fleet.events) == (result, result == "changed")


@pytest.fixture
def rebooting(fleet, cluster, monkeypatch):
    """No setting has the impact `reboot`, so every change is given it."""

    def marking(method):
        def marked(job, *arguments):
            method(job, *arguments)
            job.found.changes = [replace(each, impact=Impact.REBOOT) for each in job.found.changes]

        return marked

    monkeypatch.setattr(Job, "examine", marking(Job.examine))
    monkeypatch.setattr(Job, "record", marking(Job.record))
    for host in fleet.hosts.values():
        host.node.manifests.clear()
        host.hooks["reboot"] = lambda host=host: host.node.put(BOOT_ID, f"{host.name} boot 1")


def test_a_reboot_comes_between_the_change_and_the_uncordon(nodetune, fleet, rebooting):
    done = nodetune("apply -y --allow drain,reboot --wave 100%")
    assert fleet.order_of(*STEPS) == turns("abc", *STEPS)
    assert (done.code, done.each("rebooted")) == (0, [True] * 3)


@pytest.mark.parametrize("options", ["", "--allow drain", "--allow reboot"])
def test_without_both_leaves_the_reboot_is_left_pending(nodetune, fleet, rebooting, options):
    done = nodetune(f"apply -y --limit a {options}")
    assert (done.code, done.each("result"), fleet.order_of(*STEPS)) == (
        3,
        ["pending"],
        ["change a"],
    )
    assert "--allow drain,reboot" in done.each("warnings")[0][-1]


def test_a_node_that_does_not_come_back_stays_cordoned(
    nodetune, fleet, cluster, rebooting, monkeypatch
):
    def clock():  # each look takes ten minutes
        return time.monotonic() + 600 * fleet.events.count("probe a")

    monkeypatch.setattr(update, "time", SimpleNamespace(monotonic=clock))
    fleet.hosts["a"].hooks.clear()
    done = nodetune("apply -y --allow drain,reboot")
    assert "did not come back from its reboot" in done.each("error")[0]
    assert (cluster.cordons, fleet.reserved) == ({"node-a": "nodetune"}, [2, 0, 0])


def test_ready_from_before_the_reboot_does_not_count(nodetune, fleet, cluster, rebooting):
    cluster.overrides["node-a"] = {"bootID": "a boot 0"}
    error = nodetune(f"apply -y --allow drain,reboot {QUICK}").each("error")[0]
    assert "Node condition is an earlier boot's" in error


def test_a_reboot_that_systemd_refuses_is_reported(tmp_path):
    (tmp_path / "systemctl").write_text('#!/bin/sh\necho "no $*"; exit 1\n')
    (tmp_path / "systemctl").chmod(0o755)
    done = subprocess.run(
        [sys.executable, "-I", "-"],
        input=link.script(link.REBOOT),
        env={"PATH": str(tmp_path)},  # only the stand-in can be found
        capture_output=True,
        text=True,
    )
    with pytest.raises(HostError, match="systemctl reboot: no --no-block reboot"):
        link.answer((done.stdout + done.stderr).splitlines())
