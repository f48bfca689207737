"""Real processes and real SSH: signals, lost connections, and pyinfra's own command."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import paramiko
import pytest

from tests.support.fake_cluster import FakeCluster, pod
from tests.support.machines import ROOT
from tests.support.ssh_host import SshHost

APPLY = "tuning apply -y --format json"
DEPLOY = "pyinfra inventory/hosts.py deploy.py -y"


@pytest.fixture
def servers(fleet):
    key = paramiko.ECDSAKey.generate()
    key.write_private_key_file(str(fleet.home / "key"))
    with contextlib.ExitStack() as stack:
        servers = {
            host.name: stack.enter_context(contextlib.closing(SshHost(host, key)))
            for host in fleet.add(*"abc")
        }
        fleet.write(1, key="../key", user="ops")
        for name in ("deploy.py", "inventory/hosts.py"):
            shutil.copy(ROOT / name, fleet.home / name)
        yield servers


def start(command):
    return subprocess.Popen(
        [sys.executable, "-m", *command.split()],
        env={"HOME": os.environ["HOME"], "PYTHONPATH": str(ROOT)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate()
    assert "Traceback" not in err, err
    return process.returncode, out, err


def results(out):
    return [host["result"] for host in json.loads(out)["hosts"]]


@pytest.mark.parametrize(
    ("command", "number", "code"),
    [(APPLY, signal.SIGINT, 130), (APPLY, signal.SIGTERM, 130), (DEPLOY, signal.SIGINT, 1)],
)
def test_a_signal_lets_the_host_under_way_finish(fleet, servers, command, number, code):
    begun, heard = threading.Event(), threading.Event()
    for host in fleet.hosts.values():
        host.hooks["change"] = lambda: (begun.set(), heard.wait())
    process = start(command)
    assert begun.wait(120), finish(process)
    process.send_signal(number)
    assert any("Interrupted" in line for line in process.stderr)
    heard.set()
    assert (finish(process)[0], sorted(fleet.reserved)) == (code, [0, 0, 1])


def test_a_dropped_connection_is_made_again_unless_a_change_was_on_it(fleet, servers):
    fleet.hosts["a"].hooks["change"] = servers["b"].drop_connections
    fleet.hosts["c"].hooks["changed"] = servers["c"].drop_connections
    code, out, err = finish(start(APPLY))
    assert (code, results(out)) == (1, ["changed", "changed", "failed"])
    assert "the connection was lost during the change" in err
    code, out, _ = finish(start(APPLY))
    assert (code, results(out)) == (0, ["unchanged"] * 3)


def test_a_drain_goes_through_the_patched_process(fleet, servers):
    with FakeCluster(fleet.hosts.values(), fleet.events) as cluster:
        cluster.write_kubeconfig(fleet.home / "kubeconfig")
        cluster.pods.append(pod("web", "node-b"))
        fleet.hosts["b"].node.request("7500m")
        code, _, err = finish(start(f"{APPLY} --allow drain --kubeconfig kubeconfig"))
    assert code == 0, err
    assert fleet.order_of("cordon", "evict", "uncordon") == ["cordon b", "evict web", "uncordon b"]


def test_pyinfra_makes_a_run_that_nodetune_can_undo(fleet, servers):
    assert (finish(start(DEPLOY.replace("-y", "--dry")))[0], fleet.reserved) == (0, [0, 0, 0])
    code, _, err = finish(start(DEPLOY))
    assert (code, fleet.reserved) == (0, [1, 1, 1])
    run = re.search(r"Run (\d\S+)", err)[1]
    assert (finish(start(f"tuning rollback -y --run {run}"))[0], fleet.reserved) == (0, [0, 0, 0])


def test_pyinfra_stops_at_a_canary_that_fails_the_gate_each_time(fleet, servers):
    for host in fleet.hosts.values():
        host.hooks["changed"] = host.break_kubelet
    for _ in range(2):
        code, _, err = finish(start(f"{DEPLOY} --data nodetune_health_timeout=0.001"))
        assert (code, sorted(fleet.reserved)) == (1, [0, 0, 1])
        assert "failed the health gate" in err


def test_pyinfra_takes_an_edit_to_the_broken_canary_and_does_not_skip_it_once_dead(fleet, servers):
    for host in fleet.hosts.values():
        host.hooks["changed"] = host.break_kubelet
    finish(start(f"{APPLY} --limit b --health-timeout 0.001 --soak 0.001"))
    fleet.write(2, key="../key", user="ops")
    code, _, err = finish(start(f"{DEPLOY} --data nodetune_health_timeout=0.001"))
    assert (code, fleet.reserved) == (1, [0, 2, 0]), err
    servers["b"].close()
    code, _, err = finish(start(DEPLOY))
    assert (code, fleet.reserved, "gone for good" in err) == (1, [0, 2, 0], True), err


def test_pyinfra_reports_a_transaction_that_went_back_and_never_repeats_it(fleet, servers):
    for host in fleet.hosts.values():
        host.node.rejects = "reservedSystemCPUs"
    code, _, err = finish(start(f"{DEPLOY} --retry 1 --retry-delay 0"))
    assert (code, len(fleet.order_of("change")), "] nested Success" in err) == (1, 1, False)


def test_pyinfra_can_be_made_to_stop_for_a_dead_host(fleet, servers):
    servers["b"].close()
    assert (finish(start(f"{DEPLOY} --fail-percent 0"))[0], fleet.reserved) == (1, [0, 0, 0])


def test_pyinfra_refuses_a_bad_setting_before_any_change(fleet, servers):
    code, _, err = finish(start(f"{DEPLOY} --data nodetune_soak=soon"))
    assert (code, "nodetune_soak: 'soon' is not a time" in err, fleet.reserved) == (
        1,
        True,
        [0] * 3,
    )
