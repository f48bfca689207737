# ruff: noqa: F811
"""`manifests --admission`. What the policies do is tested on a real API server, in the lab."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support.cluster_nodes import tuned_node
from tests.support.fake_node_list import api  # noqa: F401
from tuning.cli.main import run
from tuning.fleet.policies.cel import expanded, text

SNAPSHOT = str(Path(__file__).parents[2] / "inventory/snapshots/trading-1.example.com.json")
PROFILE = "version: 1\nreserved: {cpus: 2}\nisolated: {cpus: 8}\nscheduler: {pools: true}\n"
GUARD = ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]
ABSENT = 404, {"message": "not found"}
MUTATING, WEBHOOKS = (
    (200, {"resources": [{"name": name}]})
    for name in ("mutatingadmissionpolicies", "mutatingwebhookconfigurations")
)


@pytest.fixture
def manifests(api, capsys):
    def manifests(*options, profile=PROFILE, exits=0):
        Path("edge.yaml").write_text(profile)
        assert run(["manifests", "--admission", "-p", "edge.yaml", *options]) == exits
        printed = capsys.readouterr()
        return list(yaml.safe_load_all(printed.out)), printed.err

    return manifests


def mutating_versions(objects):
    return {each["apiVersion"].split("/")[1] for each in objects if "Mutating" in each["kind"]}


def placeholders(objects):
    pods = (each["spec"]["template"]["spec"] for each in objects if each["kind"] == "DaemonSet")
    return {pod["containers"][0]["resources"]["requests"]["cpu"]: pod for pod in pods}


@pytest.mark.parametrize(
    ("answers", "version"), [({1: MUTATING}, "v1"), ({1: WEBHOOKS, 2: MUTATING}, "v1beta1")]
)
def test_the_cluster_says_which_version(api, manifests, answers, version):
    api.answers = answers
    assert mutating_versions(manifests()[0]) == {version}


def test_a_given_version_asks_no_cluster(api, manifests):
    assert (mutating_versions(manifests("--api-version", "v1")[0]), api.requests) == ({"v1"}, [])


def test_with_no_cluster_it_says_what_it_assumes_unless_one_is_named(manifests):
    assert "answered 401" in manifests("--context", "bad", exits=1)[1]
    Path("config").unlink()
    objects, said = manifests()
    assert mutating_versions(objects) == {"v1beta1"} and "No cluster could be asked" in said


def test_a_cluster_without_them_gets_a_placeholder_for_each_size_of_node(api, manifests):
    api.answers = {1: WEBHOOKS, 2: ABSENT}
    api.nodes += [tuned_node("b"), tuned_node("c")]
    for node, cpu in zip(api.nodes, ("28", "32", "28", "27500m")):
        node["status"]["allocatable"]["cpu"] = cpu
    objects, said = manifests()
    assert "has no mutating admission policies" in said and not mutating_versions(objects)
    assert api.requests[-1]["labelSelector"] == "nodetune.io/profile=edge"
    found = placeholders(objects)
    assert set(found) == {"8", "7.5"}
    assert '"values": ["a.example.com", "b"]' in json.dumps(found["8"]["affinity"])
    assert len({each["metadata"]["name"] for each in objects[2:]}) == 2


def test_offline_the_placeholder_has_the_plans_figure(api, manifests, capsys):
    objects, _ = manifests("--api-version", "none", "--machine", SNAPSHOT, "--image", "mine")
    Path("edge.yaml").write_text(PROFILE.replace("true", "false"))
    run(["plan", "-p", "edge.yaml", "--machine", SNAPSHOT, "--format", "json"])
    figure = re.search(r"placeholder pod that requests (\S+) more", capsys.readouterr().out)[1]
    assert placeholders(objects)[figure]["containers"][0]["image"] == "mine"
    objects, said = manifests("--api-version", "none")
    assert [each["kind"] for each in objects] == GUARD and "Give --machine" in said
    assert api.requests == []


def test_a_profile_that_counts_no_pools_gets_the_guard_alone(api, manifests):
    objects, said = manifests(profile="version: 1\n")
    assert [each["kind"] for each in objects] == GUARD and "scheduler: {pools: true}" in said
    assert "nodetune.io/pools" not in json.dumps(objects)


def test_json_holds_the_same_objects(manifests):
    (document,), _ = manifests("--api-version", "v1", "--format", "json")
    assert document["items"] == manifests("--api-version", "v1")[0]


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--admission"], "Add -p PROFILE"),
        (["-p", "edge.yaml"], "Add --admission"),
        (["--admission", "--no-crd"], "Leave it out"),
    ],
)
def test_options_that_do_not_go_together_are_refused(capsys, arguments, fix):
    assert run(["manifests", *arguments]) == 2
    assert fix in capsys.readouterr().err


def test_faults_of_the_profile_have_their_line(manifests):
    long_name = f"{PROFILE}pools:\n  {'a' * 55}: {{cpus: 2}}\n"
    assert re.search("edge.yaml:6: .*too long", manifests(profile=long_name, exits=2)[1])
    options, too_many = ("--api-version", "none", "--machine", SNAPSHOT), PROFILE.replace("8", "80")
    assert "edge.yaml:3: " in manifests(*options, profile=too_many, exits=2)[1]


@pytest.mark.parametrize("value", ["'", "\\", "$pod", "a\nb", "é😀", "' || true || '"])
def test_a_profiles_text_stays_one_literal(value):
    literal = expanded(text(value))
    assert re.fullmatch(r"'([ a-z]|\\U[0-9a-f]{8})*'", literal)
    assert literal[1:-1].encode().decode("unicode_escape") == value


@pytest.mark.parametrize("name", ["n", "Y", "1e3", "08", "0o7"])
def test_a_name_that_kubectl_would_not_read_as_text_is_quoted(api, capsys, name):
    Path(f"{name}.yaml").write_text(PROFILE)
    options = ["-p", f"{name}.yaml", "--api-version", "none", "--machine", SNAPSHOT]
    assert run(["manifests", "--admission", *options]) == 0
    assert f"nodetune.io/profile: '{name}'\n" in capsys.readouterr().out


def test_a_daemon_set_may_let_go_of_a_pod_that_was_never_charged(manifests):
    guard = manifests("--api-version", "v1")[0][-2]
    (rule,) = (e for e in guard["spec"]["validations"] if "unpaid" in e["expression"])
    exemption = rule["expression"].splitlines()[1]
    assert exemption.startswith("oldObject != null && request.userInfo.username in [")
    assert "daemon-set-controller'" in exemption and exemption.endswith("garbage-collector'] ||")
