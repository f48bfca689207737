"""Kubelet's rules, one at a time."""

import json
from dataclasses import replace

import pytest

from tests.support.fit_inputs import a_pod, a_report, box, kubelets_report
from tests.support.machines import GIB, shared_file
from tests.support.pinnings import INTENT, pinning
from tests.support.pods import pod
from tuning.features.reporting.topology_report import topology_report

GPU = "example.com/gpu"


def free(cpus, memory="16Gi", **more):
    return {"cpu": cpus, "memory": memory, **more}


def written_by_the_agent(kubelet, *pods, **fields):
    """Three zones of 8 CPUs and 8Gi, with two CPUs of the first reserved."""
    start = pinning(intent=replace(INTENT, isolated=None))
    kubelet = {"cpuManagerPolicy": "static", **kubelet}
    return topology_report(
        replace(start, kubelet_pins_pods=True, kubelet=kubelet, pods=pods, **fields)
    )


@pytest.mark.parametrize(
    ("case", "code", "said"),
    [
        ("fractional-sidecar", 0, "small in node-0, large in node-1"),
        ("helm-duplicate-label", 0, "fits 1 of 1"),
        ("init-anchors-zone", 1, "kubelet keeps it with the cpu of prepare"),
        ("odd-cpus-full-cores", 0, "does not say whether full-pcpus-only is on"),
        ("pod-level-qos", 0, "Guaranteed"),
        ("skips-leaderworkerset", 1, "LeaderWorkerSet default/model"),
        ("volcano-job", 0, "main in node-0"),
    ],
)
def test_reported_case(fit_text, case, code, said):
    workload, report = (shared_file(f"cases/fit-{case}/{name}.yaml") for name in ("pod", "nrt"))
    found, out, err = fit_text(workload.read_text(), topology=report.read_text())
    assert found == code and said in out + err


@pytest.mark.parametrize("scope", ["container", "pod"])
@pytest.mark.parametrize("part", ["250m", "2500m"])
def test_a_part_of_a_cpu_takes_nothing_from_a_zone(fit, scope, part):
    workload = a_pod(box("tail", part), box("app", 6), init=[box("proxy", part, True)])
    assert fit(workload, topology=kubelets_report((6, 3), scope=scope))["fits"]


def test_a_container_with_a_part_of_a_cpu_still_has_its_memory_aligned(fit):
    workload = a_pod(box("cache", "500m", memory="9Gi"))
    done = fit(workload, topology=kubelets_report((6, 3), (6, 3), memory="Static"))
    assert "node-1 has 8Gi of the 9Gi memory needed" in done["reason"]


@pytest.mark.parametrize(
    ("init", "apps", "reason"),
    [
        ([box("fetch", 2)], [box("db", 12)], "kubelet keeps it with the cpu of fetch"),
        ([box("fetch", 6)], [box("a", 4), box("b", 4)], "cannot align container b: node-0 has 2"),
        ([box("fetch", 2), box("unpack", 8)], [box("db", 2)], "cannot align init container unpack"),
        ([box("fetch", 2)], [box("a", 2), box("b", 12)], "a in node-0, b in node-1"),
        ([box("fetch", 8)], [box("db", 2)], "db in node-1"),
        ([box("fetch", "1500m")], [box("db", 12)], "db in node-1"),
        ([box("proxy", 2, True)], [box("db", 12)], "proxy in node-0, db in node-1"),
    ],
)
def test_what_an_init_container_leaves_ties_the_next_to_its_zone(fit, init, apps, reason):
    done = fit(a_pod(*apps, init=init), topology=kubelets_report((6, 3), (12, 6)))
    assert reason in done["reason"]
    assert done["fits"] == ("cannot" not in done["reason"]) == (done["code"] == 0)


def test_in_pod_scope_the_zone_is_chosen_for_the_busiest_moment(fit):
    workload = a_pod(box("db", 12), init=[box("fetch", 2)])
    report = kubelets_report((6, 3), (12, 6), scope="pod")
    assert fit(workload, topology=report)["reason"] == "pod in node-1"


def test_an_init_containers_lone_thread_is_passed_over_for_a_whole_core(fit):
    workload = a_pod(box("a", 2), box("b", 8), init=[box("fetch", 1)])
    assert fit(workload, topology=kubelets_report((6, 3), (8, 4)))["fits"]
    assert not fit(workload, topology=kubelets_report((5, 2), (8, 4)))["fits"]
    unknown = fit(workload, topology=a_report(free(5), free(8)))
    assert unknown["fits"] and "which cores are whole" in unknown["warnings"][0]


def test_devices_tie_a_pod_to_a_zone_whatever_its_class_and_memory_does_not(fit):
    report = a_report(free(8, "4Gi", **{GPU: 1}), free(8, **{GPU: 4}))
    check, train = ({"name": str(n), "resources": {"limits": {GPU: n}}} for n in (1, 2))
    assert (
        f"keeps it with the {GPU} of 1"
        in fit(a_pod(train, init=[check]), topology=report)["reason"]
    )
    workload = a_pod(box("db", "500m", memory="8Gi"), init=[box("fetch", "500m")])
    assert fit(workload, topology=report)["reason"] == "db in node-1"


@pytest.mark.parametrize("policy", ["single-numa-node", "restricted", "best-effort", "none"])
@pytest.mark.parametrize(
    ("workload", "failed_on"),
    [
        (a_pod(box("app", 5)), "container"),
        (a_pod(box("a", 1), box("b", 1)), "container"),
        (a_pod(box("app", 2), init=[box("fetch", 1)]), "init_container"),
        (a_pod(box("app", 4), box("tail", "1500m")), None),
        (a_pod(box("app", 3), {"name": "unlimited"}), None),
    ],
)
def test_full_pcpus_only_refuses_a_part_of_a_core(fit, policy, workload, failed_on):
    kubelet = {"topologyManagerPolicy": policy}
    assert fit(workload, topology=written_by_the_agent(kubelet))["fits"]
    kubelet["cpuManagerPolicyOptions"] = {"full-pcpus-only": "true"}
    done = fit(workload, topology=written_by_the_agent(kubelet))
    assert (done["failed_on"], done["warnings"]) == (failed_on, [])
    assert ("full-pcpus-only" in done["reason"]) == bool(failed_on) == (not done["fits"])


def test_full_pcpus_only_counts_neither_split_cores_nor_an_init_containers(fit):
    assert not fit(a_pod(box("app", 4)), topology=kubelets_report((4, 1), full_cores=True))["fits"]
    workload = a_pod(box("app", 4), init=[box("fetch", 4)])
    assert not fit(workload, topology=kubelets_report((6, 3), full_cores=True))["fits"]
    assert fit(workload, topology=kubelets_report((6, 3), (2, 1), full_cores=True))["fits"]


@pytest.mark.parametrize(
    ("resources", "container", "qos"),
    [
        ({"limits": free(20)}, {"name": "app"}, "Guaranteed"),
        ({"limits": free(20), "requests": free(20)}, box("app", 10), "Guaranteed"),
        ({"limits": free(20)}, box("app", 10), "Burstable"),
        ({"requests": {"cpu": 20}}, {"name": "app"}, "Burstable"),
    ],
)
def test_pod_level_resources_set_the_class_and_are_not_pinned(fit_text, resources, container, qos):
    workload = a_pod(container, resources=resources)
    code, out, _ = fit_text(workload, topology=kubelets_report((6, 3)))
    assert code == 0 and f"  {qos} " in out and "needs no alignment" in out


@pytest.mark.parametrize(("memory", "fits"), [("Static", False), ("None", True)])
def test_the_memory_manager_refuses_a_part_of_a_byte(fit, memory, fits):
    report = kubelets_report((6, 3), memory=memory)
    assert fit(a_pod(box("app", 2, memory="1.1Gi")), topology=report)["fits"] is fits
    assert fit(a_pod(box("app", 2, memory="1.5Gi")), topology=report)["fits"]


@pytest.mark.parametrize(
    ("cpus", "memory", "reason"),
    [
        (10, "1Gi", "app in node-1"),
        (14, "1Gi", "node-1 has 12 of the 14 cpu needed"),  # an idle zone would hold it
        (18, "12Gi", "app in node-0+1"),
        (18, "1Gi", "they span: cpu 2 zones, memory 1 zone"),
        (22, "12Gi", "node-0+1 has 20 of the 22 cpu needed"),
    ],
)
def test_restricted_wants_as_few_zones_as_an_idle_node_would_need(fit, cpus, memory, reason):
    report = kubelets_report((8, 4), (12, 6), policy="restricted", memory="Static")
    done = fit(a_pod(box("app", cpus, memory=memory)), topology=report)
    assert done["reason"].endswith(reason) and done["fits"] == reason.startswith("app in")


@pytest.mark.parametrize(
    ("bound", "memory", "home"),
    [([0], "12Gi", "node-1+2"), ([0, 1], "12Gi", "node-0+1"), ([0, 1], "1Gi", "node-2")],
)
def test_a_zones_memory_is_used_alone_or_with_one_set_of_others(fit, bound, memory, home):
    table = {"memory": dict.fromkeys(("total", "allocatable", "free"), 8 * GIB)}
    state = {
        "machineState": {str(id_): {"memoryMap": table} for id_ in range(3)},
        "entries": {
            uid: {"main": [{"numaAffinity": ids, "type": "memory", "size": 1}]}
            for uid, ids in {"a": bound, "ended": [2]}.items()
        },
    }
    kubelet = {"topologyManagerPolicy": "restricted", "memoryManagerPolicy": "Static"}
    report = written_by_the_agent(kubelet, pod("a"), memory_state=json.dumps(state))
    done = fit(a_pod(box("app", "500m", memory=memory)), topology=report)
    assert (done["reason"], done["warnings"]) == (f"app in {home}", [])


@pytest.mark.parametrize("policy", ["best-effort", "none"])
def test_under_other_policies_kubelet_still_needs_the_cpus(fit, policy):
    report = kubelets_report((6, 3), (6, 3), policy=policy)
    assert fit(a_pod(box("app", 12)), topology=report)["fits"]
    assert "has 12 of the 13 cpu" in fit(a_pod(box("app", 13)), topology=report)["reason"]


@pytest.mark.parametrize("cores", [4, "many", ""])
def test_cores_that_a_zone_cannot_have_are_an_error(fit, cores):
    done = fit(a_pod(box("app", 1)), topology=kubelets_report((6, cores)))
    assert done["code"] == 2 and "do not agree with the CPUs available" in done["error"]
