"""Devices are aligned where a report has them, and named as not checked anywhere else."""

from dataclasses import replace

import pytest

from tests.support.fake_devices import GPU
from tests.support.fit_inputs import a_node, a_pod, a_report, box
from tests.support.pinnings import INTENT, pinning
from tests.support.pods import BOUND, DEDICATED
from tuning.features.reporting.topology_report import topology_report
from tuning.features.reporting.zones import Device

ROOMY = {"cpu": 8, "memory": "8Gi"}
VF = "example.com/vf"


def only(name="app", **limits):
    return {"name": name, "resources": {"limits": limits}}


def ours(*nodes, policy="none", pins=False, name="n1"):
    """With a GPU on each of `nodes`. The agent gives its first dedicated pod CPUs of node 1."""
    start = pinning(intent=replace(INTENT, isolated=None) if pins else INTENT)
    devices = {GPU: tuple(map(Device, nodes))} if nodes else {}
    kubelet = {"topologyManagerPolicy": policy}
    report = topology_report(
        replace(start, devices=devices, kubelet=kubelet, kubelet_pins_pods=pins)
    )
    return {**report, "metadata": {**report["metadata"], "name": name}}


@pytest.mark.parametrize("container", [box("app", 1, **{GPU: 1}), only(**{GPU: 1})])
@pytest.mark.parametrize(
    "files",
    [
        {"topology": a_report(ROOMY)},
        {"topology": a_report(ROOMY, scope="pod")},
        {"topology": a_report({**ROOMY, GPU: 1}, policy="best-effort")},
        {"topology": a_report({**ROOMY, GPU: 1}, policy="restricted")},
        {"topology": ours()},
        {"topology": ours(0, pins=True)},
        {"node": a_node({GPU: "1"})},
    ],
)
def test_a_device_that_was_not_checked_is_named(fit, fit_text, container, files):
    done = fit(a_pod(container), **files)
    assert (done["fits"], done["unchecked_devices"]) == (True, [GPU])
    assert "not checked" in done["reason"] and "needs no" not in done["reason"]
    assert done["reason"] in fit_text(a_pod(container), **files)[1]


def test_only_what_the_report_lacks_is_named(fit):
    container = box("app", 1, **{GPU: 1, VF: 1, "nodetune.io/isolated-cpu": 1})
    workload = a_pod(container, resourceClaims=[{"name": "fpga"}])
    done = fit(workload, topology=ours(2, policy="single-numa-node", pins=True))
    assert done["unchecked_devices"] == [VF, "claim fpga"]
    assert done["reason"].startswith(f"app in node-2; not checked: {VF}, claim fpga")


@pytest.mark.parametrize("pins", [True, False])
@pytest.mark.parametrize(
    ("policy", "nodes", "fits"),
    [
        ("single-numa-node", (0, 1), False),
        ("single-numa-node", (0, 1, 1), True),
        ("restricted", (0, 1), True),
        ("none", (0,), False),
    ],
)
def test_kubelet_admits_devices_whoever_pins_pods(fit, pins, policy, nodes, fits):
    done = fit(a_pod(only(**{GPU: 2})), topology=ours(*nodes, policy=policy, pins=pins))
    assert (done["fits"], done["unchecked_devices"], done["warnings"]) == (fits, [], [])


@pytest.mark.parametrize("report", [ours(), a_report(ROOMY)])
def test_a_device_whose_plugin_has_gone_is_not_on_the_node(fit, report):
    done = fit(a_pod(only(**{GPU: 1})), topology=report, node=a_node({GPU: "0"}))
    assert not done["fits"] and f"has no {GPU}" in done["reason"]


@pytest.mark.parametrize(
    ("marking", "policy", "answers"),
    [
        (BOUND, "none", [(True, []), (False, []), (True, [GPU]), (True, [GPU])]),
        (BOUND, "single-numa-node", [(True, []), (False, []), (False, []), (True, [])]),
        (DEDICATED, "none", [(True, []), (True, [GPU]), (True, [GPU]), (True, [GPU])]),
        ({}, "none", [(True, [])] * 4),
    ],
)
def test_the_agents_cpus_are_compared_with_kubelets_devices(fit, marking, policy, answers):
    homes = [(1,), (0,), (0, 1), (1, 2)]
    reports = [ours(*each, policy=policy, name=f"n{n}") for n, each in enumerate(homes)]
    workload = a_pod(box("app", 2, **{GPU: 1}), metadata={"annotations": marking})
    done = fit(workload, "-n", "kube-system", topology={"kind": "List", "items": reports})
    assert [(each["fits"], each["unchecked_devices"]) for each in done["nodes"]] == answers


def test_what_is_left_of_a_split_is_not_known(fit):
    report = ours(0, 0, 0, 1, 1, 1, policy="restricted", pins=True)
    assert fit(a_pod(only(**{GPU: 4})), topology=report)["unchecked_devices"] == []
    done = fit(a_pod(only("a", **{GPU: 4}), only("b", **{GPU: 2})), topology=report)
    assert (done["fits"], done["unchecked_devices"]) == (True, [GPU])
