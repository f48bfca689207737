import re
from dataclasses import replace

import pytest

from tests.support.machines import regular
from tuning.features.cpu.allocate import allocate
from tuning.features.reporting import report
from tuning.features.reporting.metrics import metrics
from tuning.features.reporting.node_patch import patches
from tuning.model.intent import (
    ISOLATED_RESOURCE,
    Amount,
    Intent,
    Isolated,
    Reserved,
    Scheduler,
    pool_resource,
)
from tuning.model.kube.node_status import node_facts
from tuning.model.kube.placement import Placement, PodRequest
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired

INTENT = Intent(Reserved(Amount("2")), Isolated(Amount("4")), name="edge sites!")
TUNED = report.AgentStatus(Desired(INTENT, allocate(INTENT, regular())), pods=(), api_is_up=True)
CLAIM = PodRequest("u", "shop/a", "Burstable", "dedicated", "a rule", cpu_millis=99000)
UNPLACED = replace(
    TUNED,
    placements=[Placement(CLAIM, "shared", frozenset({1}), problem="99 CPUs do not fit in 4")],
    pods=[Pod("shop", "a", "Burstable", uid="u")],
)


def status_patch(agent, **status):
    node = {"metadata": {}, "status": status}
    return patches(report.node_report(agent), node, "now")[1].get("status", {})


@pytest.mark.parametrize(
    ("status", "verdict"),
    [
        (TUNED, ("True", "Tuned")),
        (UNPLACED, ("False", "PodsUnplaced")),
        (replace(UNPLACED, faults=["x"]), ("False", "Drift")),
        (replace(TUNED, desired=Desired(INTENT, untuned="x")), ("False", "Untuned")),
        (replace(UNPLACED, paused=True), ("Unknown", "Paused")),
    ],
)
def test_the_condition_names_the_gravest_thing(status, verdict):
    condition = report.node_report(status).condition
    assert (condition["status"], condition["reason"]) == verdict


def test_the_label_is_valid_and_the_hash_ignores_the_name():
    renamed = replace(TUNED, desired=replace(TUNED.desired, intent=replace(INTENT, name="é")))
    one, other = report.node_report(TUNED), report.node_report(renamed)
    assert (one.profile, other.profile) == ("edge-sites", "unnamed")
    assert one.profile_hash == other.profile_hash


@pytest.mark.parametrize(
    ("held", "api_is_up", "before", "after"),
    [
        (0, True, "8", "4"),
        (6, True, "8", "6"),
        (0, False, "8", "unchanged"),
        (0, False, "2", "4"),
        (1000, True, "1k", "unchanged"),
    ],
)
def test_no_less_is_advertised_than_pods_may_hold(held, api_is_up, before, after):
    pods = [Pod("shop", "a", "Burstable", resources={ISOLATED_RESOURCE: held})]
    status = replace(TUNED, pods=pods, api_is_up=api_is_up)
    patch = status_patch(status, capacity={ISOLATED_RESOURCE: before})
    assert patch.get("capacity", {}).get(ISOLATED_RESOURCE, "unchanged") == after


@pytest.mark.parametrize(("before", "since"), [("True", "then"), ("False", "now")])
def test_the_transition_time_moves_only_with_the_status(before, since):
    found = {"type": report.CONDITION, "status": before, "lastTransitionTime": "then"}
    assert status_patch(TUNED, conditions=[found])["conditions"][0]["lastTransitionTime"] == since


def test_events_show_the_arithmetic_and_every_fault():
    pod, pool, drift = report.events(replace(UNPLACED, faults=["one", "two"]))
    assert (pod.name, pod.message) == ("a", "99 CPUs do not fit in 4. It runs on the shared pool.")
    assert pool.message == "running pods request 99 CPUs, and shared has 26"
    assert (drift.namespace, drift.message) == (None, "one; two")
    assert report.events(TUNED) == []


def test_metrics_are_in_the_exposition_format():
    text = metrics(UNPLACED)
    samples = [line for line in text.splitlines() if not line.startswith("# ")]
    for line in samples:
        name = re.fullmatch(r'(nodetune_\w+)(\{(\w+="[^"]*",?)+\})? [\d.]+', line)[1]
        assert text.count(f"# TYPE {name} ") == 1
    assert text.endswith("\n") and "# TYPE nodetune_repairs_total counter" in text
    assert {
        'nodetune_pod_unplaced{namespace="shop",pod="a"} 1',
        'nodetune_set_cpus{set="isolated"} 4',
        "nodetune_api_up 1",
    } <= set(samples)


@pytest.mark.parametrize(
    ("api_is_up", "changes"),
    [(True, {"shared": "26000", "gone": None}), (False, {"shared": "26000"})],
)
def test_a_zeroed_pool_comes_back_and_one_that_goes_is_deleted(api_is_up, changes):
    counted = replace(TUNED.desired, intent=replace(INTENT, scheduler=Scheduler(True)))
    found = {ISOLATED_RESOURCE: "4", pool_resource("shared"): "0", pool_resource("gone"): "2k"}
    found["example.com/a-millicpu"] = "1"
    patch = status_patch(replace(TUNED, desired=counted, api_is_up=api_is_up), capacity=found)
    assert patch["capacity"] == {pool_resource(name): each for name, each in changes.items()}


def test_a_withdrawal_takes_every_pool():
    offers = {pool_resource("shared"): "2k"}
    patch = status_patch(report.AgentStatus(Desired()), capacity=offers, allocatable=offers)
    assert patch["capacity"] == patch["allocatable"] == dict.fromkeys(offers)


def test_a_pool_is_no_device_and_its_zero_is_noticed():
    offers = {pool_resource("shared"): "0", pool_resource("web"): "2k", "example.com/gpu": "0"}
    facts = node_facts({"metadata": {}, "status": {"capacity": offers, "allocatable": offers}})
    assert (facts.devices, facts.zeroed) == ({}, (pool_resource("shared"),))
