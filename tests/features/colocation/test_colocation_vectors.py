"""Koordinator's known answers, through our own functions. docs/reference/peers.md gives the
reason for each case that is named here."""

import json
from dataclasses import replace

import pytest

from tests.support.machines import SHARED, regular
from tuning.features.colocation import reclaim, suppress
from tuning.features.cpu.allocate import allocate
from tuning.features.cpu.reservation import for_kubelet, parse_reservation, resolve, with_reserved
from tuning.features.pods.classify import classify
from tuning.model.idset import EMPTY, format_list, union
from tuning.model.intent import USAGE, BatchRule, Colocation, Intent, Qos, Rule, Suppression
from tuning.model.kube.node_status import CPU, MEMORY, Amounts, Usage, node_facts
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import active_pod
from tuning.model.quantity import parse_bytes, parse_millis
from tuning.model.topology import NumaNode, Topology

FILE = SHARED / "vectors/colocation.json"
CASES = json.loads(FILE.read_text())["cases"] if FILE.exists() else []
pytestmark = pytest.mark.skipif(not CASES, reason="../shared/vectors is other projects' data")

INTENT = Intent(qos=Qos(namespaces={"dedicated": ("*",)}), whole_cores=False)
# Upstream's answers, less ours.
HOST_WORK_IS_NEVER_BATCH = {
    "batch_allocatable/batch-host-app": (3000, 6 * 10**9),
    "suppress/budget-be-host-app": (1000, 0),
}
THE_CLASS_DECIDES_NOT_THE_PRIORITY = (
    "batch_allocatable/mid-priority-be-pod",
    "batch_allocatable/lse-charged-by-request",
)
REFUSED_NOT_IGNORED = ("reservation/ids-negative-quantity", "reservation/ids-malformed-list")


def cases(kind, op=None):
    found = [each for each in CASES if each["kind"] == kind and each["input"].get("op") == op]
    return pytest.mark.parametrize("case", found, ids=[each["id"] for each in found])


def amounts(resources):
    return Amounts(
        parse_millis(resources.get("cpu", "0")), parse_bytes(resources.get("memory", "0"))
    )


def total(parts):
    return Amounts(*map(sum, zip(Amounts(), *parts)))


def text(given):
    return given["reservation"] and json.dumps(given["reservation"])


def kubelet_reserved(given):
    return node_facts({"metadata": {}, "status": given}).kubelet_reserved


def reach(given, intent=INTENT):
    cpus, memory = amounts(given["capacity"])
    topology = replace(regular(1, 1, cpus // 1000, 1), memory_bytes=memory)
    own = allocate(intent, topology)
    reservation = resolve(parse_reservation(text(given)), own, topology, False)
    allocation = with_reserved(own, reservation.cpus)
    return reclaim.reach(intent, allocation, topology, reservation, kubelet_reserved(given))


def placements(pods, intent=INTENT):
    for index, each in enumerate(pods):
        labels = {"koordinator.sh/qosClass": each["qos_label"]} if each["qos_label"] else {}
        pod = active_pod(
            {
                "metadata": {"namespace": "a", "name": "b", "uid": str(index), "labels": labels},
                "spec": {
                    "priorityClassName": "koord-mid" if each.get("priority") == 7000 else "",
                    "containers": [{"resources": {"requests": each.get("requests", {})}}],
                },
                "status": {"phase": each.get("phase"), "qosClass": each["kube_qos"]},
            }
        )
        if pod:
            claim = classify(pod, intent)
            yield Placement(claim, claim.pod_class, EMPTY)


def batch(given, intent):
    strategy = given["strategy"]
    if reclaim.is_stale(given["metric_age_seconds"], strategy["degradeTimeMinutes"] * 60):
        return None, None
    pods = {str(n): amounts(e["usage"]) for n, e in enumerate(given["pods"]) if e["usage"]}
    all_pods = total([*pods.values(), *(amounts(each["usage"]) for each in given["orphan_usage"])])
    host = [given["system_usage"], *(each["usage"] for each in given["host_apps"])]
    usage = Usage(total([all_pods, *map(amounts, host)]), all_pods, pods)
    within, placed, results = reach(given), list(placements(given["pods"], intent)), []
    for resource, name, word in ((CPU, "cpu", "CPU"), (MEMORY, "memory", "Memory")):
        rule = BatchRule(
            strategy[f"{name}ReclaimThresholdPercent"],
            strategy.get(f"{name}CalculatePolicy", USAGE),
            strategy.get(f"batch{word}ThresholdPercent"),
        )
        load = reclaim.batch_load(resource, rule.policy, within, placed, usage)
        results.append(reclaim.batch_figure(resource, rule, within, [load]).result)
    return tuple(results)


@cases("batch_allocatable")
def test_batch_capacity(case):
    expected = case["expected"]["batch_cpu_millicores"], case["expected"]["batch_memory_bytes"]
    intent = INTENT
    if case["id"] in HOST_WORK_IS_NEVER_BATCH:
        expected = tuple(a - b for a, b in zip(expected, HOST_WORK_IS_NEVER_BATCH[case["id"]]))
    if case["id"] in THE_CLASS_DECIDES_NOT_THE_PRIORITY:
        assert batch(case["input"], intent)[CPU] == expected[CPU] + 22000
        rules = (Rule("shared", priority_classes=("koord-mid",)),)
        intent = replace(intent, qos=replace(intent.qos, rules=rules))
    assert batch(case["input"], intent) == expected


@cases("suppress", "budget")
def test_the_suppression_budget(case):
    given = case["input"]
    rule = Suppression(given["threshold_percent"], least=given["min_percent"])
    pods = {str(n): Amounts(each["usage_millicores"]) for n, each in enumerate(given["pods"])}
    all_pods = total([*pods.values(), Amounts(given["orphan_usage_millicores"])])
    usage = Usage(Amounts(given["node_usage_millicores"]), all_pods, pods)
    within = reach(given, replace(INTENT, colocation=Colocation(suppression=rule)))
    found = reclaim.suppression_figure(rule, within, list(placements(given["pods"])), usage)
    less = HOST_WORK_IS_NEVER_BATCH.get(case["id"], (0,))[0]
    assert found.result == case["expected"]["budget_millicores"] - less


@cases("suppress", "cfs_quota")
def test_the_quota(case):
    given = case["input"]
    current = None if given["current_quota_us"] < 0 else given["current_quota_us"] // 100
    found = suppress.next_quota(given["budget_millicores"], current, amounts(given["capacity"])[0])
    assert found * 100 == case["expected"]["quota_us"]


@cases("reservation", "amount")
def test_the_amount(case):
    found = parse_reservation(text(case["input"]))
    assert (found.cpu_millis, found.memory_bytes) == amounts(case["expected"]["reserved"])


@cases("reservation", "cpu_ids")
def test_the_cpus(case):
    rows = case["input"]["topology"]

    def groups(key):
        ids = sorted({row[key] for row in rows})
        return tuple(frozenset(row["cpu"] for row in rows if row[key] == each) for each in ids)

    nodes = tuple(NumaNode(id_, cpus) for id_, cpus in enumerate(groups("numa")))
    topology = Topology(union(groups("core")), groups("core"), (), groups("socket"), nodes)
    if case["id"] in REFUSED_NOT_IGNORED:
        with pytest.raises(ValueError, match="is not a"):
            parse_reservation(text(case["input"]))
        return
    asked = parse_reservation(text(case["input"]))
    found = resolve(asked, allocate(INTENT, topology), topology, whole_cores=False)
    assert format_list(found.cpus) == case["expected"]["reserved_cpus"]


@cases("reservation", "trim")
def test_what_the_scheduler_loses(case):
    folded = for_kubelet(parse_reservation(text(case["input"])))
    left = total(
        [amounts(case["expected"]["allocatable"]), (folded.cpu_millis, folded.memory_bytes)]
    )
    assert left == amounts(case["input"]["allocatable"])


@cases("reservation", "kubelet")
def test_kubelets_reservation(case):
    assert kubelet_reserved(case["input"]) == amounts(case["expected"]["reserved"])
