"""Following nodes and their operator, under a real API server's authorization. No guest runs."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

from tests.lab.guide import Guide
from tests.lab.harness import becomes, run
from tests.lab.simulated_nodes import BASE, following_fleet
from tuning.features.follow.node_request import NodeRequest, pack, request_id
from tuning.model.follow import REPLY_ANNOTATION, REQUEST_ANNOTATION, REQUEST_LABEL, WANTED_LABEL
from tuning.model.kube.heartbeat import HEARTBEAT_SECONDS
from tuning.model.wire import Request

pytestmark = [pytest.mark.lab, pytest.mark.full]

POOL = f"{BASE}pools: {{reclaimed: {{cpus: 2}}}}\n"
RELABEL = json.dumps({"metadata": {"labels": {WANTED_LABEL: "other"}}}).replace(" ", "")
WORKERS = "configmap nodetune-profile-workers -n nodetune"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with following_fleet(tmp_path_factory.mktemp("fleet"), 3) as fleet:
        becomes(fleet.states, {"InForce": 3})
        yield fleet


def as_node1(fleet, arguments):
    kubectl = [fleet.home / "bin/kubectl", "--kubeconfig", fleet.home / "pki/node1.kubeconfig"]
    return run([*kubectl, *arguments.split()], check=False)


@pytest.mark.parametrize(
    "arguments",
    [
        f"label node node1 {WANTED_LABEL}=other",
        f"label node node1 {REQUEST_LABEL}=mine",
        f"patch node node1 --subresource status -p {RELABEL}",
        f"annotate node node2 {REPLY_ANNOTATION}=forged",
        "annotate node node2 --overwrite nodetune.io/status={}",
        'patch node node2 --subresource status -p {"status":{"conditions":null}}',
        f'patch {WORKERS} -p {{"data":null}}',
        "create configmap nodetune-profile-mine -n nodetune",
        "get configmaps -n nodetune",
    ],
)
def test_a_node_can_neither_choose_a_profile_nor_speak_for_another(fleet, arguments):
    assert "forbidden" in as_node1(fleet, arguments).stderr


def test_a_node_cannot_drop_its_label_or_approve_itself(fleet):
    fleet.publish(POOL, "batch")
    fleet.kubectl("label", "node", "node1", f"{WANTED_LABEL}=batch")
    becomes(lambda: fleet.standings()["node1"]["wanted"], "batch")
    assert "forbidden" in as_node1(fleet, f"label node node1 {WANTED_LABEL}-").stderr
    packed = pack(NodeRequest("1", time.time() + 600, Request("pause")))
    assert as_node1(fleet, f"annotate node node1 {REQUEST_ANNOTATION}={packed}").returncode == 0
    refused = as_node1(fleet, f"label node node1 {REQUEST_LABEL}={request_id(packed)}")
    assert "forbidden" in refused.stderr
    fleet.nodetune("verify --cluster")
    fleet.kubectl("label", "node", "node1", f"{WANTED_LABEL}-")
    becomes(lambda: fleet.standings()["node1"]["wanted"], "workers")
    becomes(fleet.states, {"InForce": 3})


def test_a_profile_that_is_withdrawn_shows_and_one_from_kustomize_goes_in(fleet):
    fleet.kubectl("delete", *WORKERS.split())
    becomes(fleet.states, {"Missing": 3})
    folder = fleet.home / "kustomized"
    folder.mkdir()
    (folder / "nodetune.yaml").write_text(fleet.manifests(POOL))
    (folder / "kustomization.yaml").write_text("resources: [nodetune.yaml]\n")
    fleet.kubectl("apply", "--server-side", "-k", folder)
    becomes(fleet.states, {"InForce": 3})
    fleet.nodetune("verify --cluster")
    assert fleet.nodetune("status").stdout.count("reclaimed=2") == 3


def test_an_idle_node_makes_only_watches_and_heartbeats(fleet):
    time.sleep(5)
    with fleet.requests() as seen:
        time.sleep(HEARTBEAT_SECONDS + 10)
    assert 3 <= seen.pop("patch nodes/status") <= 6 and seen.pop("get nodes") <= 6
    assert not [each for each in seen if not each.startswith("watch ") and "topology" not in each]


def test_the_guides_grant_is_enough_for_a_rollout_and_its_undo(fleet):
    folders = [str(fleet.home / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = {"PATH": os.pathsep.join(folders), "KUBECONFIG": str(fleet.kubeconfig)}
    Guide("follow", fleet.home, environment).follow("Who may do what")
    own = fleet.home / "operator.kubeconfig"
    own.write_text(fleet.kubeconfig.read_text())
    token = fleet.kubectl("create", "token", "rollout", "-n", "nodetune").strip()
    for words in ("unset users.lab", f"set-credentials lab --token={token}"):
        run([fleet.home / "bin/kubectl", "--kubeconfig", own, "config", *words.split()])
    fleet.publish(POOL + "kubelet: {topologyManagerPolicy: best-effort}\n")
    becomes(fleet.states, {"Pending": 3})
    fleet.nodetune("apply --cluster -y", own)
    becomes(fleet.states, {"InForce": 3})
    fleet.nodetune("rollback --cluster --run last -y", own)
    becomes(fleet.states, {"RolledBack": 3})
