"""plan, apply, verify and rollback with --cluster."""

import json
import time
from pathlib import Path

import pytest

from tests.fleet.following.conftest import BASE, OWN
from tests.support.fake_node import BEST_EFFORT
from tuning.features.follow.node_request import Approval, NodeRequest, pack, request_id, unpack
from tuning.fleet.following import exchange, records
from tuning.model import follow
from tuning.model.wire import Reply, Request

MORE = BASE.replace("1}", "2}")
POOL = f"{BASE}pools: {{reclaimed: {{cpuset: 7}}}}\nqos: {{bestEffort: reclaimed}}\n"
APPLY = "apply -y --cluster --health-timeout 0.1s"


def runs_of(cluster):
    labels = {key[1]: each["metadata"]["labels"] for key, each in cluster.config_maps.items()}
    return [each[records.RUN_LABEL] for each in labels.values() if records.RUN_LABEL in each]


def leftovers(cluster):
    keys = {
        key for each in cluster.metadata.values() for key in each["annotations"] | each["labels"]
    }
    return keys - {"nodetune.io/status"}


def test_a_pending_change_rolls_through_in_waves_with_no_ssh(cluster, fleet, nodetune):
    cluster.publish(MORE)
    planned = nodetune("plan --cluster --check")
    assert (planned.code, fleet.reserved) == (3, [1] * 3)
    assert "does not take this by itself" in " ".join(planned.each("warnings")[0])
    done = nodetune(f"{APPLY} --wave 1")
    assert (done.code, done.each("wave"), fleet.reserved) == (0, [1, 2, 3], [2] * 3)
    assert (fleet.events, cluster.states()) == ([], ["InForce"] * 3)
    assert (runs_of(cluster), leftovers(cluster)) == (["finished"], set())
    assert nodetune("verify --cluster").code == 0
    assert nodetune(APPLY).each("result") == ["unchanged"] * 3


def test_a_selector_chooses(cluster, fleet, nodetune):
    cluster.metadata["node-b"]["labels"]["pool"] = "edge"
    cluster.publish(MORE)
    assert nodetune(f"{APPLY} -l pool=edge").each("name") == ["node-b"]
    assert fleet.reserved == [1, 2, 1]
    assert "has no Node with pool=x" in nodetune(f"{APPLY} -l pool=x").err


def test_a_broken_canary_is_undone_and_goes_no_further(cluster, fleet, nodetune):
    for host in cluster.hosts.values():
        host.node.rejects, host.node.steps = '"0-1"', []
    cluster.publish(MORE)
    done = nodetune(APPLY)
    assert (done.code, done.each("result")) == (1, ["rolled-back", "skipped", "skipped"])
    assert (fleet.reserved, cluster.states()) == ([1] * 3, ["RolledBack", "Pending", "Pending"])
    assert not any("kubelet" in each for each in fleet.hosts["b"].node.steps)


def test_a_colleague_resumes_and_then_undoes_the_run(cluster, fleet, nodetune, monkeypatch):
    cluster.publish(MORE)
    cluster.not_ready = {"node-b"}
    stopped = nodetune(f"{APPLY} --wave 1")
    assert (stopped.code, fleet.reserved) == (1, [2, 2, 1])
    assert (runs_of(cluster), leftovers(cluster)) == (["open"], {records.MARK_ANNOTATION})
    monkeypatch.setenv("NODETUNE_RUNS", "/nonexistent/runs")
    assert (nodetune(APPLY).code, fleet.reserved) == (1, [2, 2, 1])  # b has yet to pass
    cluster.not_ready = set()
    resumed = nodetune(APPLY)
    assert (resumed.code, resumed.document["run"]) == (0, stopped.document["run"])
    undone = nodetune("rollback -y --cluster --run last")
    assert (undone.code, fleet.reserved) == (0, [1] * 3)


def test_what_a_rollback_undid_stays_out_until_it_is_applied(cluster, fleet, nodetune):
    node = fleet.hosts["a"].node
    cluster.publish(POOL)
    assert nodetune("rollback -y --cluster").code == 0
    cluster.follow()
    assert (cluster.states(), node.cpus(BEST_EFFORT)) == (["RolledBack"] * 3, "1-7")
    assert nodetune("verify --cluster").code == 1
    assert (nodetune(APPLY).code, node.cpus(BEST_EFFORT)) == (0, "7")


def test_rollback_on_failure(cluster, fleet, nodetune):
    fleet.hosts["b"].node.rejects = '"0-1"'
    cluster.publish(MORE)
    done = nodetune(f"{APPLY} --wave 1 --rollback-on-failure")
    assert done.each("result") == ["rolled-back", "rolled-back", "skipped"]
    assert fleet.reserved == [1] * 3


def test_the_cluster_cannot_undo_the_owners_bounds(cluster, nodetune):
    cluster.own(OWN.replace("workers", "workers, allow: []"))
    done = nodetune("rollback -y --cluster")
    assert (done.code, "only the node's owner" in done.each("error")[0]) == (2, True)


def test_a_drain_waits_for_consent_and_takes_one_node_at_a_time(cluster, fleet, nodetune):
    for host in cluster.hosts.values():
        host.node.request("6500m")
    cluster.publish(MORE)
    assert nodetune(APPLY).each("result") == ["pending"] * 3

    def evict(method, parts):
        for name in (name for name in cluster.cordons if cluster.cordons[name]):
            cluster.hosts[name].node.manifests.clear()

    cluster.refuse = evict
    done = nodetune(f"{APPLY} --allow drain --evict unmanaged --wave 100%")
    assert (done.code, fleet.reserved) == (0, [2] * 3)
    assert [each.split()[0] for each in fleet.events] == ["cordon", "uncordon"] * 3


def test_pods_keep_their_class_and_their_annotations_stay_off_the_node(cluster, fleet, nodetune):
    dedicated = {"nodetune.io/class": "dedicated", "secret": "hunter2"}
    fleet.hosts["a"].node.run_pod("db", annotations=dedicated)
    cluster.publish(f"{BASE}isolated: {{cpus: 2}}\nqos: {{namespaces: {{dedicated: '*'}}}}\n")
    replies = []

    def note(*_):
        replies.append(cluster.metadata["node-a"]["annotations"].get(follow.REPLY_ANNOTATION, ""))

    cluster.refuse = note
    done = nodetune("verify --cluster --limit node-a")
    assert (done.code, [each["class"] for each in done.each("pods")[0]]) == (0, ["dedicated"])
    seen = [str(unpack(Reply, each.partition(":")[2])) for each in replies if ":" in each]
    assert seen and not any("hunter2" in each for each in seen)


def test_a_node_that_takes_no_request_is_unreachable_and_the_request_is_withdrawn(
    cluster, fleet, nodetune, monkeypatch
):
    monkeypatch.setattr(exchange, "TAKE_PATIENCE", 2)
    cluster.publish(MORE)
    cluster.deaf = {"node-b"}
    done = nodetune(f"{APPLY} --skip-unreachable")
    assert (done.each("result"), fleet.reserved) == (["changed", "skipped", "changed"], [2, 1, 2])
    assert ("did not take the request" in done.each("error")[1], leftovers(cluster)) == (
        True,
        set(),
    )


def post(cluster, request, label=None):
    packed = pack(request)
    labels = {follow.REQUEST_LABEL: label or request_id(packed)} if label != "" else {}
    cluster.patch_node(
        "node-a", {"labels": labels, "annotations": {follow.REQUEST_ANNOTATION: packed}}
    )
    cluster.follow("node-a")
    reply = cluster.metadata["node-a"]["annotations"].get(follow.REPLY_ANNOTATION)
    return reply and unpack(Reply, reply.partition(":")[2])


def test_a_node_takes_only_a_fresh_request_that_the_label_names(cluster):
    host, soon = cluster.hosts["node-a"], time.time() + 60
    pause = NodeRequest("1", soon, Request("pause"))
    assert post(cluster, pause, label="") is None
    assert "is not the one" in post(cluster, pause, label="another").error
    assert "expired" in post(cluster, NodeRequest("2", 0, Request("pause"))).error
    assert "no reboot is pending" in post(cluster, NodeRequest("3", soon, Request("reboot"))).error
    assert "no such request" in post(cluster, NodeRequest("4", soon, Request("converge"))).error
    blind = NodeRequest("5", soon, Request("converge"), Approval("0" * 64, ""))
    assert "not the one that was shown" in post(cluster, blind).outcome.error
    assert not host.is_paused
    assert (post(cluster, pause).error, host.is_paused) == (None, True)


def test_a_profile_that_changes_after_the_plan_is_not_applied(cluster, fleet, nodetune):
    cluster.publish(BASE.replace("1}", "3}"))
    later = dict(cluster.config_maps)
    cluster.publish(MORE)
    cluster.refuse = lambda method, _: cluster.config_maps.update(later) if method == "POST" else 0
    done = nodetune(APPLY)
    assert ("not the one that was shown" in done.each("error")[0], fleet.reserved) == (
        True,
        [1] * 3,
    )


def test_a_run_that_somebody_holds_is_not_taken_up(cluster, fleet, nodetune):
    cluster.publish(MORE)
    cluster.not_ready = {"node-a"}
    run_id = nodetune(APPLY).document["run"]
    lease = cluster.config_maps["nodetune", f"nodetune-run-{run_id}"]["metadata"]["annotations"]
    cluster.not_ready, lease[records.HOLDER] = set(), "somebody"
    refused = nodetune(APPLY)
    assert (refused.code, "another command has taken up" in refused.err) == (2, True)
    lease[records.RENEWED] = str(int(time.time()) - 2 * records.LEASE_SECONDS)
    assert (nodetune(APPLY).code, fleet.reserved) == (0, [2] * 3)


def test_a_run_that_cannot_be_recorded_changes_nothing(cluster, fleet, nodetune):
    cluster.publish(MORE)
    cluster.refuse = lambda method, _: 403 if method == "POST" else None
    done = nodetune(APPLY)
    assert (done.code, "cannot be recorded" in done.err, fleet.reserved) == (2, True, [1] * 3)


@pytest.mark.parametrize("what", ["nodes", "configmaps"])
def test_a_refusal_by_the_server_is_told(cluster, nodetune, what):
    cluster.refuse = lambda _, parts: 403 if what in parts else None
    done = nodetune("plan --cluster")
    assert (done.code, "answered 403" in done.err) == (1, True)


def test_snapshots_feed_an_offline_plan_and_its_saved_plan_applies(cluster, fleet, nodetune):
    groups = {"w": {"profile": "../workers.yaml", "selector": "pool", "nodeAddress": "name"}}
    Path("inventory/hosts.yaml").write_text(json.dumps({"version": 1, "groups": groups}))
    for each in cluster.metadata.values():
        each["labels"]["pool"] = "w"
    assert nodetune("snapshot --cluster").code == 0
    assert nodetune("plan --offline --check").code == 0
    Path("workers.yaml").write_text(MORE)
    planned = nodetune("plan --offline --out saved.json")
    assert [each["reserved"] for each in planned.each("cpus")] == ["0-1"] * 3
    assert "profile changed after" in nodetune(f"{APPLY} --plan saved.json").each("error")[0]
    cluster.publish(MORE)
    assert (nodetune(f"{APPLY} --plan saved.json").code, fleet.reserved) == (0, [2] * 3)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("plan -l a=b", "goes with --cluster"),
        ("plan --context a", "goes with --cluster"),
        ("plan --cluster --selector=", "is empty"),
        ("plan --cluster --offline", "more than one target"),
        ("plan --cluster --host a", "more than one target"),
        ("plan --cluster --against main", "needs snapshots"),
        ("apply --cluster -p workers.yaml", "only what is published"),
        ("apply --cluster --take-over", "only the node's owner"),
        ("apply --cluster --no-cluster", "given too"),
        ("remove --cluster --all", "only a node's owner"),
        ("rollback --cluster --run last", "has no record of an apply"),
        ("show --cluster", "reads files alone"),
    ],
)
def test_bad_options(cluster, nodetune, command, cause):
    done = nodetune(command)
    assert (done.code, cause in done.err) == (2, True), done.err


@pytest.mark.parametrize("report", [None, '{"follow": 3', '{"version": 9}'])
def test_a_node_whose_report_is_lost_fails_verify(cluster, nodetune, report):
    labels, annotations = {"nodetune.io/profile": "workers"}, {"nodetune.io/status": report}
    cluster.patch_node("node-a", {"labels": labels, "annotations": annotations})
    done = nodetune("verify --cluster")
    assert (done.code, "nodetune status node-a" in done.each("error")[0]) == (1, True)


def test_a_rollback_passes_over_a_node_that_has_taken_nothing_yet(cluster, nodetune):
    cluster.publish(POOL)
    nodetune("remove -y --limit c")
    cluster.own(OWN.replace("workers", "unpublished"), "--limit c")
    done = nodetune("rollback -y --cluster")
    assert (done.code, done.each("result")) == (0, ["changed", "changed", "unchanged"])
