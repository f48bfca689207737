"""What a node does, with nobody asking, about the profile that is published for it."""

import json

import pytest

from tests.fleet.following.conftest import BASE, OWN
from tests.support.fake_following import OwnApi
from tests.support.fake_node import BEST_EFFORT
from tuning.agent import local
from tuning.agent.node_requests import NodeRequests
from tuning.features.follow.published import KEY
from tuning.fleet.packaging.program import node_program
from tuning.host import store
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.follow import WANTED_LABEL

POOL = f"{BASE}pools: {{reclaimed: {{cpuset: 7}}}}\nqos: {{bestEffort: reclaimed}}\n"
MORE = BASE.replace("1}", "2}")
WORKERS = "nodetune", "nodetune-profile-workers"


@pytest.fixture
def node(cluster):
    return cluster.hosts["node-a"].node


def test_a_live_change_goes_in_and_verifies(cluster, node, nodetune):
    assert cluster.states() == ["InForce"] * 3
    cluster.publish(POOL)
    assert (cluster.states(), node.cpus(BEST_EFFORT)) == (["InForce"] * 3, "7")
    assert nodetune("verify --cluster").code == 0


def test_a_restart_waits_unless_the_owner_allows_it(cluster, fleet, nodetune):
    cluster.publish(MORE)
    assert (cluster.states(), fleet.reserved) == (["Pending"] * 3, [1] * 3)
    verified = nodetune("verify --cluster", text=True)
    assert verified.code == 3
    assert "it needs a restart of kubelet" in verified.out
    cluster.own(OWN.replace("workers", "workers, allow: [live, kubelet-restart]"), "--limit b")
    assert (cluster.states(), fleet.reserved) == (["Pending", "InForce", "Pending"], [1, 2, 1])


def test_the_label_beats_the_owners_choice(cluster, node):
    cluster.metadata["node-a"]["labels"][WANTED_LABEL] = "batch"
    cluster.publish(POOL, "batch")
    wanted = [cluster.standing(name).wanted for name in cluster.hosts]
    assert (wanted, node.cpus(BEST_EFFORT)) == (["batch", "workers", "workers"], "7")
    assert cluster.hosts["node-b"].node.cpus(BEST_EFFORT) != "7"


def edited(cluster, **fields):
    data = cluster.config_maps[WORKERS]["data"]
    data[KEY] = json.dumps({**json.loads(data[KEY]), **fields})


@pytest.mark.parametrize(
    ("damage", "state", "why"),
    [
        (lambda c: c.config_maps.clear(), "Missing", "is not there"),
        (lambda c: c.config_maps[WORKERS].pop("data"), "Refused", "has no intent.json"),
        (lambda c: c.config_maps[WORKERS]["data"].update({KEY: "{"}), "Refused", "is not as"),
        (lambda c: c.config_maps[WORKERS]["data"].update({KEY: "[" * 9999}), "Refused", "not as"),
        (lambda c: edited(c, version=9), "Refused", "format"),
        (lambda c: edited(c, program="import os"), "Refused", "program"),
        (lambda c: edited(c, follow={"namespace": "x", "allow": ["drain"]}), "Refused", "follow"),
        (lambda c: c.publish(BASE.replace("1}", "64}")), "Refused", "does not fit"),
    ],
)
def test_a_bad_profile_leaves_the_last_good_one(cluster, node, nodetune, damage, state, why):
    cluster.publish(POOL)
    before = store.load_ledger(node)
    damage(cluster)
    cluster.follow()
    said = cluster.standing("node-a")
    assert (said.state, store.load_ledger(node)) == (state, before)
    assert why in said.why
    assert why in nodetune("status", text=True).out
    assert nodetune("verify --cluster --limit node-a").code == 1


FORBIDDEN = {
    "kernel: {sysctls: {vm.swappiness: 1}}": "sysctls: vm.*",
    "kernel: {lowLatency: true}": "sysctls: '*', bootArguments: '*'",
    "kernel: {boot: {arguments: [mitigations=off]}}": "bootArguments: mitigations",
    "isolated: {cpus: 2}\nkernel: {boot: {nohzFull: true}}": "bootArguments: nohz_full",
    "kernel: {hugePages: [{size: 1Gi, count: 1, atBoot: true}]}": "bootArguments: hugepages",
    "blkio: [{device: /dev/vda, weights: {system: 500}}]": "paths: /dev/vd?",
    "blkio: [{path: /var/lib, weights: {system: 500}}]": "paths: /var/*",
    "agent: {metricsFolder: /etc/cron.d}": "paths: /etc/cron.d",
    "agent: {metrics: '0.0.0.0:9999'}": "metrics: '0.0.0.0:*'",
}


@pytest.mark.parametrize("keys", FORBIDDEN)
def test_a_key_is_refused_until_the_owner_lists_it(cluster, node, nodetune, keys):
    before, node.steps = store.load_ledger(node), []
    cluster.publish(f"{BASE}{keys}\n")
    said = cluster.standing("node-a")
    assert (said.state, "does not allow" in said.why) == ("Refused", True)
    applied = nodetune("apply -y --cluster --allow drain,reboot")
    assert (applied.code, "does not allow" in applied.each("error")[0]) == (2, True)
    assert (store.load_ledger(node), node.steps) == (before, [])
    cluster.own(OWN.replace("workers", f"workers, {FORBIDDEN[keys]}"))
    assert "does not allow" not in cluster.standing("node-a").why


def test_a_path_cannot_climb_out_of_its_glob(cluster):
    cluster.own(OWN.replace("workers", "workers, paths: /var/lib/*"))
    edited(cluster, metrics_folder="/var/lib/../../etc/cron.d")
    assert cluster.standing("node-a").state == "Refused"


def test_one_that_was_rolled_back_is_tried_again_only_once_it_changes(cluster, node, fleet):
    cluster.own(OWN.replace("workers", "workers, allow: [live, kubelet-restart]"))
    node.rejects = '"0-1"'
    cluster.publish(MORE)
    assert (cluster.states()[:2], fleet.reserved) == (["RolledBack", "InForce"], [1, 2, 2])
    node.rejects, node.steps = None, []
    cluster.follow()
    assert (cluster.states()[0], node.steps) == ("RolledBack", [])
    cluster.publish(BASE.replace("1}", "3}"))
    assert (cluster.states(), fleet.reserved) == (["InForce"] * 3, [3] * 3)


def test_a_paused_node_waits(cluster, node, nodetune):
    assert nodetune("pause --cluster --limit node-a").code == 0
    cluster.publish(POOL)
    assert cluster.states() == ["Pending", "InForce", "InForce"]
    assert nodetune("resume --cluster").code == 0
    cluster.follow()
    assert node.cpus(BEST_EFFORT) == "7"


def test_the_cluster_cannot_end_the_owners_pause(cluster, nodetune):
    nodetune("pause --limit a")
    assert "its owner paused it" in nodetune("resume --cluster").each("error")[0]
    assert cluster.hosts["node-a"].is_paused


def test_nothing_goes_in_while_kubelet_is_down(cluster, node, fleet):
    cluster.publish(MORE)
    node.reboot()
    local.boot(node, node_program())
    with pytest.raises(HostError, match="kubelet is not running"):
        cluster.follow("node-a")
    node.start("kubelet.service")
    cluster.follow()
    assert (cluster.states(), fleet.reserved) == (["Pending"] * 3, [1] * 3)


def test_a_change_to_what_is_evicted_waits(cluster, nodetune):
    evicts = f"{POOL}colocation: {{eviction: {{memoryThreshold: 90%, until: 80%}}}}\n"
    wider = evicts.replace("qos: {", "qos: {rules: [{class: reclaimed, namespaces: [shop]}], ")
    for text in (evicts, wider):
        cluster.publish(text)
        assert "which pods the agent evicts" in cluster.standing("node-a").why
        assert nodetune("apply -y --cluster").code == 0
    for text in (wider.replace("cpuset: 7", "cpuset: 6"), POOL):
        cluster.publish(text)
        assert cluster.states() == ["InForce"] * 3


def boot(node):
    local.boot(node, node_program())
    node.start(layout.AGENT_UNIT)
    node.start("kubelet.service")


def test_a_node_booted_with_the_switch_stays_untuned(cluster, node, nodetune):
    cluster.own(OWN.replace("workers", "workers, allow: [live, kubelet-restart]"))
    node.reboot()
    node.put("/proc/cmdline", "ro nodetune.off")
    boot(node)
    assert cluster.states()[0] == "Pending"
    cluster.publish(POOL)
    assert "switched it off" in nodetune("apply -y --cluster").each("error")[0]
    assert store.load_ledger(node).current.untuned


def test_a_node_that_shrank_says_so_and_tells_its_owner_whose_key_it_is(cluster, node):
    cluster.publish(POOL)
    node.reboot()
    node.resize(4)
    boot(node)
    said = cluster.standing("node-a")
    assert (said.state, "did not fit at boot" in said.why) == ("Refused", True)
    (error,) = cluster.own(OWN, "--limit a").each("error")
    assert "in the followed profile" in error and "--take-over" in error and "p.yaml" not in error


def test_code_that_was_upgraded_meanwhile_changes_nothing(cluster, node):
    edited(cluster, agent_period=7)
    node.steps = []
    with pytest.raises(HostError, match="replaced meanwhile"):
        NodeRequests(node, b"older code", OwnApi(cluster, "node-a")).run()
    assert node.steps == []
