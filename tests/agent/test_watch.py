# ruff: noqa: F811
import json
from unittest.mock import Mock

import pytest

from tests.support.fake_api import (
    KUBECONFIG,
    api,  # noqa: F401
    client,  # noqa: F401
    keys,  # noqa: F401
    manifest,
)
from tuning.agent.service import Connector
from tuning.agent.watches import FIRST_PAUSE, LONGEST_PAUSE, NodeWatch, PodWatch
from tuning.host.machine import Machine
from tuning.model.allocation import RESERVATION_ANNOTATION
from tuning.model.errors import HostError


@pytest.fixture
def wake():
    return Mock()


@pytest.fixture
def watch(api, client, wake):
    api.pods = [manifest("a"), manifest("b"), manifest("far", node="worker-2")]
    return PodWatch(lambda: client, wake, lambda: None)


def names(watch):
    return sorted(pod.name for pod in watch.pods)


def requests(api):
    """A watch's version; "list" for a consistent one; "list VERSION" for one from the cache."""

    def shown(query):
        version = query.get("resourceVersion", "")
        if "watch" in query:
            return version
        assert query.get("resourceVersionMatch") == ("NotOlderThan" if version else None)
        return f"list {version}".strip()

    return [shown(call.query) for call in api.calls]


def test_only_this_nodes_pods_are_listed_and_then_watched(api, watch):
    assert watch.pods is None
    watch.step()
    assert (names(watch), watch.error, requests(api)) == (["a", "b"], None, ["list", "100"])
    assert {call.query["fieldSelector"] for call in api.calls} == {"spec.nodeName=worker-1"}


def test_pods_come_change_finish_and_go(api, watch):
    api.tell("ADDED", manifest("c"))
    api.tell("MODIFIED", manifest("c", {"cpu": "2"}))
    api.tell("MODIFIED", {**manifest("a"), "status": {"phase": "Succeeded"}})
    api.tell("DELETED", manifest("b"))
    watch.step()
    assert [(pod.name, pod.cpu_millis) for pod in watch.pods] == [("c", 2000)]


def test_bookmarks_and_idle_changes_move_the_version_and_wake_nobody(api, watch, wake):
    watch.step()
    wake.reset_mock()
    api.tell("MODIFIED", manifest("a"))
    api.tell("BOOKMARK")
    watch.step()
    watch.step()
    assert requests(api) == ["list", "100", "100", "102"]
    assert api.calls[-1].query["allowWatchBookmarks"] == "true"
    wake.assert_not_called()


@pytest.mark.parametrize("form", ["status", "event"])
def test_an_expired_version_brings_a_new_list(api, watch, form):
    watch.step()
    if form == "status":
        api.refuse = lambda call: (
            "watch" in call.query and call.query["resourceVersion"] == "100" and 410
        )
    else:
        api.stream.put({"type": "ERROR", "object": {"code": 410, "message": "too old"}})
    api.pods, api.version = [manifest("c")], 200
    watch.step()
    assert (names(watch), watch.error) == (["a", "b"], None)
    watch.step()
    assert (names(watch), requests(api)[-2:]) == (["c"], ["list 100", "200"])


def test_half_a_list_is_never_used(api, watch):
    api.pods = [manifest(f"p{index}") for index in range(60)]
    api.refuse = lambda call: "continue" in call.query and 410
    watch.step()
    assert watch.pods is None
    api.refuse = lambda call: None
    watch.step()
    assert len(watch.pods) == 60


def test_an_outage_keeps_the_pods_backs_off_and_is_told_once(api, watch, wake, caplog):
    watch.step()
    wake.reset_mock()
    api.refuse, api.pods = lambda call: 503, [manifest("c")]
    pauses = [watch.step() for _ in range(8)]
    assert pauses[0] <= 2 * FIRST_PAUSE < LONGEST_PAUSE / 2 <= pauses[-1] <= LONGEST_PAUSE
    assert (names(watch), wake.call_count, caplog.text.count("503")) == (["a", "b"], 1, 1)
    api.refuse = lambda call: None
    api.tell("BOOKMARK")
    assert watch.step() <= FIRST_PAUSE
    assert (names(watch), watch.error) == (["c"], None)


@pytest.mark.parametrize("status", [429, 500, 504])
def test_a_short_outage_is_caught_up_with_before_the_pods_are_vouched_for(api, client, status):
    seen = []
    watch = PodWatch(
        lambda: client,
        lambda: seen.append((names(watch), not watch.error)),
        Mock(return_value=None),
    )
    watch.step()
    api.refuse = lambda call: status
    watch.step()
    api.refuse = lambda call: None
    api.tell("ADDED", manifest("c"))
    watch.step()
    assert requests(api) == ["list", "100", "100", "100", "101"]
    assert seen[-3:] == [([], False), (["c"], False), (["c"], True)]


def test_a_version_that_expired_in_an_outage_vouches_for_nothing(api, watch):
    watch.step()
    for status in (503, 410):
        api.stream.put({"type": "ERROR", "object": {"code": status}})
        watch.step()
        assert "503" in watch.error


def test_a_restored_etcd_is_listed_consistently_from_then_on(api, watch):
    watch.step()
    api.refuse = lambda call: 503
    for _ in range(8):
        watch.step()
    api.pods, api.version = [manifest("old")], 50
    api.refuse = lambda call: "resourceVersionMatch" in call.query and 504
    api.stream.put({"type": "ERROR", "object": {"code": 410}})
    api.calls.clear()
    watch.step()
    watch.step()
    assert (names(watch), requests(api)) == (["old"], ["list 100", "list", "50", "list", "50"])


def test_only_the_first_page_names_a_version(api, client):
    api.pods = [manifest(f"p{index}") for index in range(30)]
    assert len(client.list_pods(not_older_than="7")[0]) == 30
    assert requests(api) == ["list 7", "list"]


def test_an_event_that_could_not_be_handled_is_asked_for_again(api, client, wake):
    connect = Mock(side_effect=[client, HostError("no credentials"), client])
    watch = PodWatch(connect, wake, lambda: None)
    pod = manifest("db", None, {"nodetune.io/blkio": "[]"})
    pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]
    api.tell("ADDED", pod)
    api.version = 100
    watch.step()
    watch.step()
    assert requests(api)[:3] == ["list", "100", "100"]


@pytest.mark.parametrize("kind", ["pods", "node"])
@pytest.mark.parametrize(
    ("header", "least"),
    [("45", 45), ("9" * 400, 120), ("soon", 0), ("-1", 0), (None, 20)],
    ids=range(5),
)
def test_the_server_is_left_alone_for_as_long_as_it_asks(api, client, watch, kind, header, least):
    if header:
        api.refuse, api.retry_after = lambda call: 429, header
    for stream in (api.stream, api.node_stream):
        stream.put({"type": "ERROR", "object": {"code": 504, "details": {"retryAfterSeconds": 20}}})
    watch = watch if kind == "pods" else NodeWatch(lambda: client, Mock())
    assert least < watch.step() <= least + FIRST_PAUSE


def test_the_node_is_watched_from_the_cache_and_then_from_where_it_was(api, client, wake):
    api.node["metadata"] = {"resourceVersion": "7", "annotations": {RESERVATION_ANNOTATION: "{}"}}
    watch = NodeWatch(lambda: client, wake)
    watch.step()
    for event in (
        {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}},
        {"type": "ERROR", "object": {"code": 503}},
        {"type": "ERROR", "object": {"code": 410}},
        None,
    ):
        api.node_stream.put(event)
        watch.step()
    assert requests(api) == ["0", "7", "9", "9", "0"]
    with_bookmarks = ["allowWatchBookmarks" in each.query for each in api.calls]
    assert with_bookmarks == [False, True, True, True, False]
    assert (watch.facts.reservation, wake.call_count) == ("{}", 1)


def test_a_server_that_ends_every_watch_is_not_hammered(watch):
    assert [watch.step() for _ in range(8)][-1] >= LONGEST_PAUSE / 2


def test_an_unreadable_pod_hides_no_other(api, watch, caplog):
    api.pods.insert(0, {**manifest("bad"), "status": None})
    api.tell("MODIFIED", {**manifest("a"), "spec": {}})
    api.tell("ADDED", manifest("c"))
    watch.step()
    assert (names(watch), watch.error) == (["a", "b", "c"], None)
    assert "shop/bad cannot be read" in caplog.text


@pytest.mark.parametrize("event", [[1], {"type": "ADDED"}, {"type": "ADDED", "object": None}])
def test_a_malformed_event_is_survived(api, watch, event):
    api.stream.put(event)
    watch.step()
    assert watch.error and names(watch) == ["a", "b"]


def test_with_events_off_it_lists_each_period(api, client, wake):
    watch = PodWatch(lambda: client, wake, lambda: 5)
    watch.step()
    wake.reset_mock()
    assert (watch.step(), requests(api), wake.call_count) == (5, ["list", "list 100"], 0)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    machine.now = Mock(return_value=0)
    machine.run = Mock(return_value=json.dumps({"status": {"token": "SECRET"}}))
    monkeypatch.setattr("tuning.agent.service.find_credentials", lambda _: (KUBECONFIG, "worker-1"))
    return machine


PLUGIN = {"exec": {"apiVersion": "v1", "command": "plugin"}}


def test_a_rotated_file_is_read_before_the_old_one_is_refused(api, machine):
    api.install(machine, {"tokenFile": "/token"})
    connect = Connector(machine)
    for machine.now.return_value, api.token in ((0, "first"), (60, "the-second")):
        machine.write("/token", api.token)
        connect().list_pods()
    assert [call.token for call in api.calls] == ["first", "the-second"]


@pytest.mark.parametrize(
    ("expiry", "runs"),
    [(None, 1), ("2999-01-01T00:00:00.5+02:00", 1), ("2001-01-01T00:00:00Z", 3)],
)
def test_a_plugin_runs_again_only_when_its_token_expires(api, machine, expiry, runs):
    api.install(machine, PLUGIN)
    status = {"token": "SECRET", "expirationTimestamp": expiry}
    machine.run.return_value = json.dumps({"status": status})
    connect = Connector(machine)
    for machine.now.return_value in (0, 60, 120):
        connect().list_pods()
    assert machine.run.call_count == runs


def test_a_refused_token_is_renewed(api, machine, wake):
    api.install(machine, PLUGIN)
    watch = PodWatch(Connector(machine), wake, lambda: None)
    api.token = "NEW"
    watch.step()
    assert "401" in watch.error
    machine.run.return_value = json.dumps({"status": {"token": "NEW"}})
    machine.now.return_value = 2
    watch.step()
    assert watch.error is None


def test_a_failing_plugin_is_run_ever_less_often(api, machine):
    api.install(machine, PLUGIN)
    machine.run.side_effect = HostError("no identity")
    connect = Connector(machine)
    for machine.now.return_value in range(120):
        with pytest.raises(HostError, match="no identity"):
            connect()
    assert 5 < machine.run.call_count < 10


def test_an_open_watch_ends_once_events_are_turned_off(api, client):
    periods = iter([None, 5.0])
    watch = PodWatch(lambda: client, lambda: None, lambda: next(periods))
    api.tell("ADDED", manifest("late"))
    watch.step()
    assert watch.pods == ()


def test_a_claim_is_read_once_and_only_for_a_pod_that_asks_for_block_io(api, watch):
    def claiming(name, annotations):
        pod = manifest(name, annotations=annotations)
        pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        return pod

    def asked():
        return [call.path for call in api.calls if "persistentvolume" in call.path]

    db, claim = (
        claiming("db", {"nodetune.io/blkio": "[]"}),
        "namespaces/shop/persistentvolumeclaims/db",
    )
    api.pods = [db, claiming("other", {})]
    watch.step()
    assert (watch.error, asked(), watch.pods[0].volumes[0].is_unbound) == (None, [claim], True)
    api.storage = {claim: {"spec": {"volumeName": "pv-1"}}, "persistentvolumes/pv-1": {"spec": {}}}
    api.tell("BOOKMARK")
    api.tell("MODIFIED", db)
    api.tell("BOOKMARK")
    watch.step()
    assert (watch.pods[0].volumes[0].folder, asked()) == ("pv-1", [claim, *api.storage])
