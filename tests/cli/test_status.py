"""`nodetune status` against a mock API server on loopback."""
# ruff: noqa: F811

import json
import re
import socket
import subprocess
import sys
from datetime import datetime, timezone

import pytest

from tests.support.cluster_nodes import GIB, plain_node, tuned_node
from tests.support.fake_node_list import api, kubeconfig  # noqa: F401
from tests.support.machines import ROOT
from tuning.cli.main import run
from tuning.fleet.cluster import client
from tuning.fleet.cluster.node_view import node_view
from tuning.fleet.views.status import detail_lines
from tuning.model.kube.heartbeat import timestamp
from tuning.model.kube.node_status import BATCH_CPU, STATUS_ANNOTATION, Figure


@pytest.fixture
def status(api, capsys):
    def status(*arguments, code=0):
        assert run(["status", *arguments]) == code
        out, err = capsys.readouterr()
        if "json" in arguments:
            return json.loads(out)
        assert not (out if code else err)
        return re.sub(" +", " ", err if code else out)

    return status


def test_the_table(api, status):
    sick = tuned_node("sick", names="katalyst", withheld="samples are stale")
    sick["status"]["conditions"][0]["status"] = "False"
    drifting = tuned_node("drifting", resources=())
    drifting["status"]["conditions"][1] |= {"status": "False", "reason": "Drift"}
    api.nodes += [sick, drifting, {"metadata": {"name": "new"}}]
    pools = "reserved=4 shared=20 reclaimed=8"
    assert status().splitlines() == [
        "NODE READY TUNED PROFILE HASH BATCH CPU BATCH MEMORY POOLS",
        f"a.example.com Ready Tuned colocation 0123456789ab 9200m 40Gi {pools}",
        "bare Ready - - - - - -",
        f"sick NotReady Tuned colocation 0123456789ab 9200m* 40Gi {pools}",
        f"drifting Ready Drift colocation 0123456789ab - - {pools}",
        "new Unknown - - - - - -",
        "",
        "5 nodes: 2 without nodetune, 1 tuned, 1 not ready, 1 not tuned.",
        "* Nothing new is on offer. `nodetune status NODE` says why.",
    ]


def test_one_node_shows_its_arithmetic(api, status):
    shown = status("a.example.com")
    for line in (
        "NodeTuned True Tuned: The profile is in force.",
        "reserved 4 0-1,16-17",
        "The Node's annotation reserves 1,17.",
        "batch CPU 32000m × 60% − 6000m − max(700m, 4000m) = 9200m\n production by usage",
        "batch memory 100Gi × 65% − 20Gi − max(5Gi, 1Gi) = 40Gi",
        "suppression 32000m × 65% − 6000m − max(700m, 4000m) = 10800m",
        "kubernetes.io/batch-cpu 9200",
        f"kubernetes.io/batch-memory {40 * GIB} (40Gi)",
    ):
        assert f" {line}\n" in shown
    assert len(api.requests) == 1
    assert "No nodetune agent reports" in status("bare")


def test_a_bound_and_a_withheld_offer_are_shown(api, status):
    figure = Figure(BATCH_CPU, 8000, 60.0, 5000, 300, 1000, 0, "never below zero")
    api.nodes = [tuned_node("a", figures=(figure,), withheld="samples are stale")]
    del api.nodes[0]["status"]["allocatable"]["kubernetes.io/batch-cpu"]
    shown = status("a")
    assert "max(300m, 1000m) = -1200m\n never below zero → 0m\n" in shown
    assert "kubernetes.io/batch-cpu missing from the Node" in shown
    assert "Nothing new is on offer: samples are stale" in shown


@pytest.mark.parametrize(
    ("sampled", "age"),
    [
        ("2026-03-01T12:09:15Z", ", 45s ago"),
        ("2026-03-01T12:00:00Z", ", 10m ago"),
        ("2026-03-02T12:00:00Z", ""),
        ("2026-03-01", ""),
        ("noon", ""),
    ],
)
def test_the_age_of_the_figures(sampled, age):
    now = datetime(2026, 3, 1, 12, 10, tzinfo=timezone.utc)
    lines = detail_lines(node_view(tuned_node("a", sampled_at=sampled)), now)
    assert f"  Sampled at {sampled}{age}." in lines


def test_json(api, status):
    api.nodes[0]["status"]["allocatable"]["kubernetes.io/batch-cpu"] = "9k"
    document = status("--format", "json")
    tuned, bare = document["nodes"]
    assert document["version"] == 1
    assert status("a.example.com", "--format", "json")["nodes"] == [tuned]
    assert tuned.keys() == bare.keys()
    assert (bare["profile"], bare["tuned"], bare["batch_cpu_millis"]) == (None, None, None)
    assert [each["result"] for each in tuned.pop("figures")] == [9200, 40 * GIB, 10800]
    assert tuned == {
        "name": "a.example.com",
        "error": None,
        "profile": "colocation",
        "profile_hash": "0123456789ab",
        "wanted_profile": None,
        "follow": None,
        "ready": True,
        "tuned": {"status": "True", "reason": "Tuned", "message": "The profile is in force."},
        "cpus": {
            "reserved": "0-1,16-17",
            "isolated": "",
            "shared": "2-11,18-27",
            "reclaimed": "12-15,28-31",
        },
        "annotated": "1,17",
        "batch_cpu_millis": 9000,
        "batch_memory_bytes": 40 * GIB,
        "published": {"kubernetes.io/batch-cpu": 9000, "kubernetes.io/batch-memory": 40 * GIB},
        "withheld": None,
        "sampled_at": "2026-03-01T12:00:00Z",
    }


@pytest.mark.parametrize(
    ("age", "reason"),
    [(0, "Tuned"), (250, "Tuned"), (-20, "Tuned"), (271, "AgentSilent"), (-31, "AgentSilent")],
)
def test_a_heartbeat_is_judged_by_the_api_servers_clock(api, status, age, reason):
    api.clock = lambda: 10**9  # decades behind ours
    api.nodes[0]["status"]["conditions"][1]["lastHeartbeatTime"] = timestamp(10**9 - age)
    for arguments in ([], ["a.example.com"]):
        tuned = status(*arguments, "--format", "json")["nodes"][0]["tuned"]
        assert (tuned["reason"], tuned["status"] == "True") == (reason, reason == "Tuned")


@pytest.mark.parametrize("heartbeat", ["2001-01-01T00:00:00Z", None, "noon"])
def test_a_silent_agent_is_counted_and_its_last_word_is_shown(api, status, heartbeat):
    last = {"status": "False", "reason": "Drift", "message": "why", "lastHeartbeatTime": heartbeat}
    api.nodes[0]["status"]["conditions"][1] |= last
    assert "2 nodes: 1 with a silent agent, 1 without nodetune." in status()
    assert re.search("Unknown AgentSilent: No heartbeat.* said Drift: why", status("a.example.com"))


def test_an_agent_of_the_first_release_is_called_neither_tuned_nor_silent(api, status):
    api.nodes = [tuned_node(name, has_heartbeat=False) for name in "ab"]
    api.nodes[1]["status"]["conditions"][1] |= {"status": "False", "reason": "Drift"}
    found = [each["tuned"] for each in status("--format", "json")["nodes"]]
    verdicts = [(each["status"], each["reason"]) for each in found]
    assert verdicts == [("Unknown", "NoHeartbeat"), ("False", "Drift")]
    assert "1 with an old agent, 1 not tuned.\nAn old agent sends no heartbeat" in status()


def test_an_empty_cluster(api, status):
    api.nodes = []
    assert status() == "No nodes found.\n"
    assert status("--format", "json") == {"version": 1, "nodes": []}


def with_figure(**changes):
    figure = vars(Figure(BATCH_CPU, 1, 1.0, 1, 1, 1, 1)) | changes
    return json.dumps({"version": 1, "figures": [figure]})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "cannot be read"),
        ("[]", "no version"),
        pytest.param("[" * 100_000, "cannot be read", id="deep"),
        ('{"version": 2, "sets": 7}', "version 2. Upgrade nodetune"),
        ('{"version": 1, "sets": {"a": 7}}', "not lists of CPUs"),
        ('{"version": 1, "sets": {"a": "3-1"}}', "runs backwards"),
        ('{"version": 1, "sets": {"a": "0-60000", "b": "0-60001"}}', "more CPUs than"),
        ('{"version": 1, "figures": [{}]}', "figure.name is missing"),
        ('{"version": 1, "figures": 7}', "not a list"),
        pytest.param(with_figure(result="1"), "result should be int", id="text for a number"),
        pytest.param(with_figure(threshold=float("nan")), "out of range", id="nan"),
        pytest.param(with_figure(threshold=10**400), "cannot be read", id="huge threshold"),
        pytest.param(with_figure(capacity=10**400), "out of range", id="huge capacity"),
    ],
)
def test_an_unreadable_annotation_spoils_only_its_own_part(api, status, text, words):
    api.nodes[0]["metadata"]["annotations"][STATUS_ANNOTATION] = text
    assert words in status()
    assert words in status("a.example.com")
    entry, other = status("--format", "json")["nodes"]
    assert words in entry["error"]
    assert (entry["profile"], entry["ready"], other["error"]) == ("colocation", True, None)


def test_a_nodes_text_cannot_drive_the_terminal(api, status):
    text = "x\x1b]0;t\x07\x9b\r\n\u202e\ud800y"
    figures = (Figure(text, 1, 1.0, 1, 1, 1, 1, text),)
    changes = {"sets": {text: frozenset({0})}, "resources": (text,), "figures": figures}
    api.nodes = [tuned_node("a", withheld=text, sampled_at=text, **changes)]
    api.nodes[0]["status"]["conditions"][1] |= {"reason": text, "message": text}
    for shown, count in ((status(), 2), (status("a"), 8)):
        assert shown.count("x?]0;t??????y") == count
        assert shown.replace("\n", "").isprintable()


@pytest.fixture
def names_in_pages(api, status, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    api.nodes = [plain_node(name) for name in "abcde"]
    return lambda *more: "".join(
        each["name"] for each in status("--format", "json", *more)["nodes"]
    )


def test_every_page_is_read_with_the_selector(api, names_in_pages):
    assert names_in_pages("--selector", "a/b in (c, d),!e") == "abcde"
    assert [each["labelSelector"] for each in api.requests] == ["a/b in (c, d),!e"] * 3


@pytest.mark.parametrize(
    ("code", "tokens"), [(410, [None, "2", None, "2", "4"]), (429, [None, "2", "2", "4"])]
)
def test_an_expired_list_starts_again_and_a_busy_server_is_asked_again(
    api, names_in_pages, code, tokens
):
    api.answers = {2: (code, {"message": "not now"})}
    assert names_in_pages() == "abcde"
    assert [each.get("continue") for each in api.requests] == tokens


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((403, {"message": "nodes is\x1b forbidden"}), "403: nodes is? forbidden\n `nodetune"),
        ((410, {"message": "too old"}), "expired each time"),
        ((429, {"message": "slow down"}), "429: slow down"),
        ((502, b"<html>"), "502: Bad Gateway"),
        ((200, b"<html>"), "did not answer with Nodes"),
        ((200, {"metadata": {}, "items": [7]}), "did not answer with Nodes"),
    ],
)
def test_a_refusing_api_exits_1(api, status, answer, words):
    api.answers = dict.fromkeys(range(20), answer)
    assert words in status(code=1)
    document = status("--format", "json", code=1)
    assert (document["nodes"], bool(document["error"])) == ([], True)


def test_the_context_chooses_the_credentials(status):
    assert "401: Unauthorized" in status("--context", "bad", code=1)


def test_an_unreachable_api_exits_1(status, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and never listening
        (tmp_path / "closed").write_text(kubeconfig(closed.getsockname()[1]))
        assert re.search("is unreachable: .*refused", status("--kubeconfig", "closed", code=1))


@pytest.mark.parametrize(
    ("name", "words"),
    [("a", "mean `a.example.com`?"), ("Baer", "mean `bare`?"), ("z z?", "lists the nodes")],
)
def test_an_unknown_node_exits_1(status, name, words):
    shown = status(name, code=1)
    assert f"has no node {name}\n" in shown
    assert words in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--kubeconfig", "absent"], "there is no kubeconfig at absent"),
        (["--kubeconfig", "."], "cannot be used"),
        (["--kubeconfig", "broken"], "cannot be used"),
        (["--context", "absent"], "absent"),
        (["bare", "--selector", "a=b"], "not both"),
        (["../pods"], "not a node's name"),
        ([""], "not a node's name"),
        (["--selector", "a=="], "--selector: unable to parse"),
    ],
)
def test_bad_input_exits_2(api, status, tmp_path, arguments, words):
    (tmp_path / "broken").write_text("users: [{token: 'sesame")
    api.answers = {1: (400, {"message": "unable to parse requirement"})}
    shown = status(*arguments, code=2)
    assert words in shown
    assert "sesame" not in shown


def test_status_loads_no_other_command(api):
    script = "import sys, tuning.cli.main as m; m.run(['status']); print(*sys.modules)"
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, encoding="utf-8")
    assert "a.example.com" in shown
    assert not {"rich", "pyinfra", "tuning.profile", "tuning.cli.targets"} & set(shown.split())
