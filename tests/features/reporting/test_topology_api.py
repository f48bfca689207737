import pytest

from tests.support.fake_custom_resource import Server
from tests.support.pinnings import pinning
from tests.support.pods import DEDICATED, pod
from tuning.features.reporting.topology_api import (
    RECHECK_SECONDS,
    TopologyPublisher,
    withdraw_topology,
)
from tuning.features.reporting.topology_report import topology_report
from tuning.host.kube.api import RefusedError
from tuning.model.errors import HostError

IDLE = topology_report(pinning())
BUSY = topology_report(pinning(pod(annotations=DEDICATED)))
FOREIGN = {"metadata": {"name": "n", "uid": "x", "resourceVersion": "1"}, "zones": []}


@pytest.fixture
def server():
    return Server()


def an_hour(server, report=IDLE):
    publisher = TopologyPublisher()
    return {publisher.step(server, report, minute * 60) for minute in range(60)}


def test_an_idle_node_writes_once_and_a_restart_not_at_all(server):
    assert an_hour(server) == an_hour(server) == {""}
    assert server.writes == ["POST"] and len(server.calls) < 30
    assert server.object["metadata"]["ownerReferences"][0]["uid"] == "node-uid"


def test_a_change_is_written_at_once_and_others_metadata_stays(server):
    publisher = TopologyPublisher()
    publisher.step(server, IDLE, 0)
    server.object["metadata"]["annotations"]["team"] = "a"
    assert publisher.step(server, BUSY, 1) == publisher.step(server, None, 2) == ""
    assert server.object["zones"] == BUSY["zones"] != IDLE["zones"]
    assert server.object["metadata"]["annotations"]["team"] == "a"


@pytest.mark.parametrize("harm", [None, {"zones": []}, {"attributes": []}])
def test_a_changed_or_deleted_object_is_repaired(server, harm):
    publisher = TopologyPublisher()
    publisher.step(server, IDLE, 0)
    server.object = harm and {**server.object, **harm}
    assert publisher.step(server, IDLE, RECHECK_SECONDS) == ""
    assert all(server.object[key] == IDLE[key] for key in ("zones", "attributes"))


def test_without_the_crd_nothing_is_written_or_said(server):
    server.has_crd = False
    assert an_hour(server) == {""} and server.writes == []


def test_without_a_grant_even_changes_wait_for_the_next_try(server):
    server.failures["GET"], publisher = RefusedError("403", 403), TopologyPublisher()
    assert publisher.step(server, IDLE, 0) == publisher.step(server, BUSY, 1) == ""
    assert server.calls == ["GET"]
    server.failures.clear()
    publisher.step(server, BUSY, RECHECK_SECONDS)
    assert server.object["zones"] == BUSY["zones"]


@pytest.mark.parametrize(
    ("failure", "is_told", "is_retried_soon"),
    [
        (HostError("away"), True, True),
        (RefusedError("500", 500), True, True),
        (RefusedError("409", 409), False, True),
        (RefusedError("422", 422), True, False),
    ],
)
def test_a_failed_write(server, failure, is_told, is_retried_soon):
    server.failures["POST"], publisher = failure, TopologyPublisher()
    assert bool(publisher.step(server, IDLE, 0)) == is_told
    server.failures.clear()
    publisher.step(server, IDLE, 5)
    assert bool(server.object) == is_retried_soon


def test_another_exporters_object_is_neither_written_nor_deleted(server):
    server.object = FOREIGN
    (fault,) = an_hour(server)
    withdraw_topology(server)
    assert "another exporter" in fault and server.writes == []


def test_an_exporter_that_takes_our_object_over_keeps_it(server):
    publisher = TopologyPublisher()
    for turn in range(10):
        fault = publisher.step(server, IDLE, turn * RECHECK_SECONDS)
        server.object.update(zones=[], attributes=[])
    withdraw_topology(server)
    assert "another exporter" in fault and server.writes == ["POST", "PUT", "PUT"]
    server.object = None
    assert publisher.step(server, IDLE, 10 * RECHECK_SECONDS) == "" and server.object


def test_withdrawal_deletes_ours_and_complains_only_of_a_failing_server(server):
    an_hour(server)
    withdraw_topology(server)
    withdraw_topology(server)
    server.failures["GET"] = RefusedError("403", 403)
    withdraw_topology(server)
    assert server.writes == ["POST", "DELETE"]
    server.failures["GET"] = RefusedError("500", 500)
    with pytest.raises(HostError):
        withdraw_topology(server)
