"""SSH and the cluster each say who owns a node, and how to take it over."""

from pathlib import Path

import pytest
import yaml

from tests.fleet.following.conftest import BASE, OWN
from tuning.model.follow import WANTED_LABEL

MORE = BASE.replace("1}", "2}")


def test_ssh_leaves_a_following_node_alone_until_it_takes_over(cluster, fleet, nodetune):
    refused = cluster.own(MORE)
    assert (refused.code, fleet.reserved) == (3, [1] * 3)
    assert "the cluster owns it: it follows the profile workers" in refused.each("error")[0]
    assert "--take-over" in refused.each("error")[0]
    assert cluster.own(MORE, "--take-over --limit a").code == 0
    assert (fleet.reserved, cluster.standing("node-a")) == ([2, 1, 1], None)
    done = nodetune("apply -y --cluster")
    assert done.each("name") == ["node-b", "node-c"]
    assert "node-a does not follow the cluster" in done.err and "has `follow`" in done.err


def test_a_labelled_node_that_does_not_follow_fails_verify(cluster, nodetune):
    cluster.own(BASE, "--take-over --limit a")
    cluster.metadata["node-a"]["labels"][WANTED_LABEL] = "workers"
    done = nodetune("verify --cluster")
    assert (done.code, "does not follow" in done.each("error")[0]) == (1, True)


def test_the_owner_changes_the_bounds_and_the_followed_profile_stays(cluster, fleet, nodetune):
    cluster.publish(MORE)
    nodetune("apply -y --cluster")
    done = cluster.own(OWN.replace("workers", "workers, sysctls: vm.*"))
    assert (done.code, fleet.reserved, cluster.states()) == (0, [2] * 3, ["InForce"] * 3)
    assert "Only `follow` is taken" in nodetune("verify", text=True).out


def test_status_shows_both_profiles_and_why_they_differ(cluster, nodetune):
    cluster.publish(MORE)
    table, detail = (nodetune(each, text=True).out for each in ("status", "status node-a"))
    (node, *_) = nodetune("status").document["nodes"]
    wanted = f"workers {node['follow']['wanted_hash']}"
    why = "workers is not in force: it needs a restart of kubelet, which is not in `follow.allow`."
    assert "WANTED" in table and wanted in table and f"3 nodes: {why}" in table
    assert f"Wanted: {wanted}" in detail and why in detail
    assert (node["wanted_profile"], node["follow"]["state"]) == ("workers", "Pending")


def test_publish_is_flat_and_stable(fleet, nodetune):
    Path("base.yaml").write_text(BASE)
    Path("b.yaml").write_text("version: 1\nextends: base.yaml\n")
    Path("1e3.yaml").write_text(MORE)
    text = nodetune("publish b.yaml 1e3.yaml", text=True).out
    Path("b.yaml").write_text(f"# now with no base\n{BASE}")
    assert nodetune("publish 1e3.yaml b.yaml ./b.yaml", text=True).out == text
    objects = list(yaml.safe_load_all(text))
    assert [each["kind"] for each in objects] == [
        "Namespace",
        *["Role", "RoleBinding", "ConfigMap"] * 2,
    ]
    assert "nodetune.io/profile: '1e3'" in text and "&id" not in text
    (rule,) = objects[1]["rules"]
    assert (rule["resourceNames"], rule["verbs"]) == (["nodetune-profile-1e3"], ["list", "watch"])


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a", OWN, "", "a.yaml:3: follow: a published profile cannot set this"),
        ("A_b", BASE, "", "no profile can be published as 'A_b'"),
        ("a", f"{BASE}pols: 1\n", "", "a.yaml:3: pols"),
        ("a", BASE, "-n Big", "is not a namespace's name"),
        ("a", BASE, "other/a.yaml", "a.yaml is published as a too"),
    ],
)
def test_publish_prints_nothing_for_bad_input(fleet, nodetune, name, text, options, message):
    Path("other").mkdir()
    for folder in (".", "other"):
        Path(folder, f"{name}.yaml").write_text(text)
    done = nodetune(f"publish {name}.yaml {options}", text=True)
    assert (done.code, done.out, message in done.err) == (2, "", True), done.err
