# ruff: noqa: F811
import http.client
import json
import select
import socket
import sys
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.support.fake_api import (
    api,  # noqa: F401
    client,  # noqa: F401
    keys,  # noqa: F401
    manifest,
)
from tests.support.fake_devices import GPU, allocatable, checkpoint
from tests.support.fake_node import BURSTABLE, FULL, PACKED, PROGRAM
from tuning.agent import local
from tuning.agent.loop import PackedProgram
from tuning.agent.service import Service
from tuning.features.reporting import grpc_call
from tuning.features.reporting.device_reader import CHECKPOINT
from tuning.features.reporting.exporter import Exporter
from tuning.host import store
from tuning.host.cgroups.tree import ROOT, Cgroups
from tuning.host.inotify import FolderWatch
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.allocation import RESERVATION_ANNOTATION
from tuning.model.errors import HostError
from tuning.model.intent import ISOLATED_RESOURCE
from tuning.model.kube.node_status import node_facts

INTENT = replace(FULL, metrics_address=None, metrics_folder="/var/metrics")
TEXTFILE = "/var/metrics/nodetune.prom"


@pytest.fixture
def service(node, client):
    node.apply(INTENT)
    return Service(node, PACKED, lambda: client)


def turn(service):
    """What the three threads do, one after the other."""
    service._watch.step()
    service.step(True)
    service._publisher.step(0)


def test_nothing_is_published_until_the_pods_are_known(node, api, service):
    api.pods = [manifest("a", {ISOLATED_RESOURCE: "6"})]
    api.refuse = lambda call: call.path == "pods" and 503
    turn(service)
    assert api.writes == [] and "nodetune_api_up 0" in node.read(TEXTFILE)
    api.refuse = lambda call: None
    turn(service)
    assert api.node["status"]["capacity"] == {ISOLATED_RESOURCE: "6"}
    assert "nodetune_api_up 1" in node.read(TEXTFILE)


def test_an_idle_period_writes_nothing(node, api, service):
    turn(service)
    node.steps.clear()
    api.calls.clear()
    node.sleep(5)
    turn(service)
    assert (node.steps, api.writes) == ([], [])


@pytest.mark.parametrize("change", [{"agent_events": True}, {"agent_period": 5}])
def test_an_apply_ends_the_wait_of_a_slow_poll(node, service, change):
    slow = replace(FULL, agent_events=False, agent_period=300)
    node.apply(slow)
    service.step(True)
    assert service._watch.step() == 300
    service.step(True)
    assert not service._watch._hurry.is_set()
    node.apply(replace(slow, **change))
    service.step(True)
    assert service._watch._hurry.is_set()


def test_a_resync_does_not_cancel_the_second_look(node, service):
    assert service.step(False) == 5
    node.sleep(4.75)
    assert service.step(True) == 0.25
    node.sleep(0.25)
    assert service.step(False) == 0.25
    node.sleep(0.25)
    assert service.step(False) == 4.75


def test_a_round_that_meets_the_lock_stays_due(node, service):
    with store.locked(node, 0):
        assert service.step(False) is None
    service.step(False)
    assert node.exists(TEXTFILE)


def test_a_pod_that_came_during_a_round_ends_the_wait(api, service):
    service._watch.step()
    assert [service._wait(0), service._wait(0)] == [True, False]


def test_a_deleted_textfile_comes_back(node, service):
    turn(service)
    turn(service)
    node.delete(TEXTFILE)
    turn(service)
    assert node.exists(TEXTFILE)


def test_no_port_is_opened_without_a_profile(node, client, monkeypatch):
    monkeypatch.setattr(socket, "create_server", Mock())
    Service(node, PACKED, lambda: client).step(True)
    socket.create_server.assert_not_called()


def test_a_thread_that_ends_takes_the_service_with_it(service, monkeypatch):
    for each in (service._watch, service._node_watch, service._publisher):
        monkeypatch.setattr(each, "run_forever", lambda: None)
    monkeypatch.setattr(service, "_wait", lambda seconds: False)
    with pytest.raises(HostError, match="has died"):
        service.run_forever(lambda: None)


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_a_new_folder_wakes_the_watch_once(tmp_path):
    watch, folders = FolderWatch(), [str(tmp_path), str(tmp_path / "absent")]
    assert [watch.watch(folders), watch.watch(folders)] == [True, False]
    (tmp_path / "pod").mkdir()
    assert select.select([watch], [], [], 0)[0]
    watch.drain()
    assert not select.select([watch], [], [], 0)[0]


def test_a_replaced_or_added_container_is_seen_at_once(tmp_path):
    machine = Machine(tmp_path)
    machine.write(f"{ROOT}/cgroup.controllers", "")
    machine.make_folder(f"{ROOT}/pod/a")
    cgroups = Cgroups(machine)
    assert cgroups.children("pod") == ["pod/a"]
    machine.path(f"{ROOT}/pod/a").rename(machine.path(f"{ROOT}/pod/b"))
    assert cgroups.children("pod") == ["pod/b"]
    machine.make_folder(f"{ROOT}/pod/c")
    assert sorted(cgroups.children("pod")) == ["pod/b", "pod/c"]


@pytest.mark.parametrize("end", [b"", b"a", b"b", b"aa"])
def test_the_program_is_compared_to_its_last_byte(tmp_path, end):
    machine, program = Machine(tmp_path), PackedProgram(bytes(65536) + b"a")
    machine.write(layout.PROGRAM, program.unpack())
    assert program.is_installed(machine)
    machine.write(layout.PROGRAM, bytes(65536) + end)
    assert program.is_installed(machine) == (end == b"a")


@pytest.fixture
def exporter(tmp_path):
    exporter = Exporter(Machine(tmp_path))
    yield exporter
    exporter.show("", INTENT)


def on_port(port):
    return replace(INTENT, metrics_address=f"127.0.0.1:{port}")


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, response.read()


@pytest.mark.skipif(sys.platform != "linux", reason="shuts a listening socket down")
def test_metrics_are_served_once_the_port_is_free_and_until_switched_off(exporter, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match="in use"):
            exporter.show("a 1\n", on_port(port))
    assert Machine(tmp_path).read(TEXTFILE) == "a 1\n"
    exporter.show("a 2\n", on_port(port))
    socket.create_connection(("127.0.0.1", port)).close()
    assert [get(port, "/metrics"), get(port, "/metricsx")] == [(200, b"a 2\n"), (404, b"")]
    exporter.show("a 2\n", INTENT)
    with pytest.raises(ConnectionRefusedError):
        get(port, "/metrics")


def test_an_unusable_folder_does_not_stop_http(exporter, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "var").touch()
    with pytest.raises(NotADirectoryError):
        exporter.show("a 1\n", on_port(port))
    assert get(port, "/metrics") == (200, b"a 1\n")
    (tmp_path / "var").unlink()


def test_an_annotation_on_the_node_reaches_pods_and_the_topology_report(node, api, service):
    api.serves_topology = True
    api.node["metadata"]["annotations"] = {RESERVATION_ANNOTATION: '{"resources": {"cpu": 1}}'}
    service._node_watch.step()
    api.pods = [manifest("2")]
    turn(service)
    reported = json.loads(api.topology["metadata"]["annotations"][RESERVATION_ANNOTATION])
    assert (reported["reservedCPUs"], node.cpus(BURSTABLE)) == ("1", "2")
    api.refuse = lambda call: 503
    assert service._node_watch.step() > 0
    assert service._node_watch.facts.reservation


def test_devices_are_reported_while_the_node_has_them_all_healthy(node, api, service, monkeypatch):
    asked = Mock(return_value=allocatable({GPU: {"a": [0], "b": [0]}}))
    monkeypatch.setattr(grpc_call, "call", asked)
    node.write(CHECKPOINT, checkpoint({GPU: "ab"}))
    api.serves_topology = True

    def listed(**counts):
        for table, count in counts.items():
            api.node["status"].setdefault(table, {})[GPU] = count
        service._node_watch.facts = node_facts(api.node)
        turn(service)
        resources = api.topology["zones"][0]["resources"]
        return [each["available"] for each in resources if each["name"] == GPU]

    assert (listed(), asked.call_count) == ([], 0)
    assert listed(capacity="2", allocatable="2") == listed() == ["2"]
    assert (listed(capacity="3"), asked.call_count) == ([], 1)


def test_an_untuned_node_takes_its_topology_report_back(node, api, service):
    api.serves_topology = True
    turn(service)
    api.topology["metadata"].update(uid="u", resourceVersion="1")
    local.switch(node, PROGRAM, on=False, allow_drain=False)
    turn(service)
    assert api.writes[-1].method == "DELETE"
