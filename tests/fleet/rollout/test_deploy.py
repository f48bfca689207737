"""`tune()` after other operations of the same deploy, under pyinfra's own command."""

import pytest

from tests.fleet.rollout.test_over_ssh import DEPLOY, finish, servers, start  # noqa: F401
from tests.support.fake_node import DROP_IN, MAIN
from tuning.fleet.rollout import runs

WITH_EARLIER_OPERATION = """\
from pyinfra import host
from pyinfra.api import StringCommand, operation
from tuning.fleet.deploy import tune

@operation()
def earlier():
    if host.name in host.data.get("touched", ""):
        yield StringCommand("true", _stdin="foreign command")

earlier()
tune()
"""
ORDERS = pytest.mark.parametrize("order", ["", "--serial"])


@pytest.fixture
def deploy(fleet, servers):  # noqa: F811
    (fleet.home / "deploy.py").write_text(WITH_EARLIER_OPERATION)

    def deploy(touched, options="", command=DEPLOY):
        fleet.events.clear()
        code, _, err = finish(start(f"{command} --data touched={touched} {options}"))
        return code, err

    return deploy


def change_kubelet(host):
    host.node.put(MAIN, f"{host.node.value(MAIN)}\nkubeReserved: {{memory: 300Mi}}\n")


def probes(fleet):
    return sorted(event.split()[1] for event in fleet.order_of("probe"))


@ORDERS
def test_a_host_is_tuned_after_its_kubelet_was_configured(fleet, deploy, order):
    for host in fleet.hosts.values():
        host.hooks["foreign"] = lambda host=host: change_kubelet(host)
    code, err = deploy("abc", order)
    assert (code, fleet.reserved) == (0, [1, 1, 1]), err
    assert len(runs.run_to_undo("last").changed) == 3
    assert not list(runs.runs_folder().glob("*.open.jsonl"))


@ORDERS
def test_a_host_that_had_no_work_is_tuned_once_it_has(fleet, deploy, order):
    assert deploy("x")[0] == 0
    for host in fleet.hosts.values():
        host.hooks["foreign"] = lambda host=host: host.node.write(DROP_IN, "{}")
    code, err = deploy("ac", order)
    assert (code, fleet.reserved) == (0, [1, 1, 1]), err
    assert sorted(fleet.order_of("change")) == ["change a", "change c"]
    assert sorted(runs.run_to_undo("last").changed) == ["a", "c"]


def test_only_a_host_that_ran_a_command_is_read_again(fleet, deploy):
    assert deploy("x")[0] == 0
    assert (deploy("b")[0], probes(fleet), fleet.order_of("change")) == (0, [*"abbc"], [])


def test_a_dry_run_shows_the_plan_and_reads_once(fleet, deploy):
    code, err = deploy("abc", command=DEPLOY.replace("-y", "--dry"))
    assert (code, probes(fleet), fleet.order_of("foreign", "change")) == (0, [*"abc"], [])
    assert err.count("R reserved") == 3


def test_a_profile_that_does_not_fit_stops_the_earlier_operations_too(fleet, deploy):
    fleet.write(64, key="../key", user="ops")
    assert (deploy("abc")[0], fleet.order_of("foreign", "change")) == (1, [])


def test_a_host_that_can_no_longer_be_read_stops_the_tuning(fleet, deploy):
    b = fleet.hosts["b"]
    b.hooks["foreign"] = lambda: b.node.put(MAIN, "[")
    code, err = deploy("b")
    assert (code, fleet.reserved, "b could not be planned again" in err) == (1, [0] * 3, True), err


def test_a_second_call_starts_from_what_the_first_left(fleet, deploy):
    (fleet.home / "q.yaml").write_text("version: 1\nreserved: {cpus: 2}\n")
    (fleet.home / "deploy.py").write_text(f"{WITH_EARLIER_OPERATION}tune('q.yaml')\n")
    code, err = deploy("x")
    assert (code, fleet.reserved, len(fleet.order_of("change"))) == (0, [2, 2, 2], 6), err
