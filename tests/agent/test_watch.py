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
from tuning.agent.watches import FIRST_PAUSE, LONGEST_PAUSE, PodWatch
from tuning.host.machine import Machine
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
    return [call.query.get("resourceVersion", "list") for call in api.calls]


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
        api.refuse = lambda call: call.query.get("resourceVersion") == "100" and 410
    else:
        api.stream.put({"type": "ERROR", "object": {"code": 410, "message": "too old"}})
    api.pods, api.version = [manifest("c")], 200
    watch.step()
    assert (names(watch), watch.error) == (["a", "b"], None)
    watch.step()
    assert (names(watch), requests(api)[-2:]) == (["c"], ["list", "200"])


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


def test_a_server_that_ends_every_watch_is_not_hammered(watch):
    assert [watch.step() for _ in range(7)][-1] >= LONGEST_PAUSE / 2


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
    assert (watch.step(), requests(api), wake.call_count) == (5, ["list", "list"], 0)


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
