"""`status` tells a dead agent from a live one."""

import json
from datetime import datetime, timedelta

import pytest

from tests.lab.harness import KUBECONFIG, becomes, eventually, faults, run

pytestmark = [pytest.mark.lab, pytest.mark.full]

PROFILE = "version: 1\nreserved: {cpus: 2}\nagent: {period: 1h}\n"
TUNED, SILENT = ("True", "Tuned"), ("Unknown", "AgentSilent")


def verdict(lab):
    command = [*lab.command, "status", "node1", "--kubeconfig", KUBECONFIG, "--format", "json"]
    tuned = json.loads(run(command, env=lab.environment).stdout)["nodes"][0]["tuned"]
    return tuned and (tuned["status"], tuned["reason"])


def heartbeat(lab):
    conditions = lab.get("node", "node1")["status"]["conditions"]
    (ours,) = (each for each in conditions if each["type"] == "NodeTuned")
    return datetime.strptime(ours["lastHeartbeatTime"], "%Y-%m-%dT%H:%M:%S%z")


def test_an_idle_agent_with_a_long_period_renews_its_heartbeat(lab):
    assert faults(lab.nodetune("apply", PROFILE)) == {}
    becomes(lambda: verdict(lab), TUNED)
    first = heartbeat(lab)

    def is_renewed():
        assert heartbeat(lab) - first >= timedelta(minutes=1)

    eventually(is_renewed)


def test_a_stopped_agent_shows_until_it_is_back(lab):
    lab.ssh("systemctl stop nodetune-agent")
    earlier = heartbeat(lab) - timedelta(minutes=5)  # in place of waiting
    ours = {"type": "NodeTuned", "lastHeartbeatTime": earlier.isoformat()}
    patch = json.dumps({"status": {"conditions": [ours]}})
    lab.kubectl("patch", "node", "node1", "--subresource=status", "-p", patch)
    assert verdict(lab) == SILENT
    lab.ssh("systemctl start nodetune-agent")
    becomes(lambda: verdict(lab), TUNED)
    lab.nodetune("remove", None, "--allow", "drain")
