import json
from dataclasses import replace

import pytest

from tests.support.machines import GIB, regular
from tests.support.pinnings import INTENT, TOPOLOGY, pinning
from tests.support.pods import BOUND, DEDICATED, pod
from tuning.features.reporting.topology_report import topology_report
from tuning.features.reporting.zones import PINNED_BY, POLICY, SCOPE, STATE_ANNOTATION
from tuning.model.allocation import RESERVATION_ANNOTATION, Reservation
from tuning.model.idset import parse_list as ids
from tuning.model.intent import Intent


def counters(report, resource):
    return [
        "{capacity} {allocatable} {available}".format(**each)
        for zone in report["zones"]
        for each in zone["resources"]
        if each["name"] == resource
    ]


def attributes(report):
    return {each["name"]: each["value"] for each in report["attributes"]}


def under_kubelet(*pods, intent=None, **fields):
    start = pinning(intent=intent or replace(INTENT, isolated=None))
    return topology_report(replace(start, kubelet_pins_pods=True, pods=pods, **fields))


def test_under_the_agent_available_means_free_isolated_cpus():
    report = topology_report(pinning())
    assert attributes(report) == {POLICY: "best-effort", SCOPE: "pod", PINNED_BY: "agent"}
    assert counters(report, "cpu") == ["8 6 0", "8 8 8", "8 8 8"]
    assert report["zones"][1]["costs"] == [
        {"name": f"node-{id_}", "value": value} for id_, value in enumerate([21, 10, 21])
    ]


@pytest.mark.parametrize(("marking", "memory"), [(DEDICATED, "8Gi"), (BOUND, "5Gi")])
def test_a_dedicated_pod_takes_whole_cores_and_the_memory_that_it_is_bound_to(marking, memory):
    report = topology_report(
        pinning(pod("a", "3", requests={"memory": "3Gi"}, annotations=marking))
    )
    assert counters(report, "cpu")[1] == "8 8 4"
    assert counters(report, "memory")[1] == f"8Gi 8Gi {memory}"


def test_pods_that_hold_nothing_change_nothing():
    holder = pod("a", annotations=DEDICATED)
    others = pod("shared"), pod("daemon", owner="DaemonSet"), pod("z", "99", annotations=DEDICATED)
    assert topology_report(pinning(holder, *others)) == topology_report(pinning(holder))


def test_the_books_name_no_pod_and_stay_small():
    intent = replace(INTENT, isolated=replace(INTENT.isolated, numa_nodes=ids("1-7")))
    pods = [pod(f"secret-{index}", annotations=DEDICATED) for index in range(20)]
    report = topology_report(pinning(*pods, intent=intent, topology=regular(2, 8, 256, 2, l3=32)))
    state = report["metadata"]["annotations"][STATE_ANNOTATION]
    assert "secret" not in state and len(state) < 8192


@pytest.mark.parametrize(
    ("reservation", "published"),
    [
        (Reservation(), {}),
        (Reservation(2000, listed=ids("4,16"), cpus=ids("4,16")), {"reservedCPUs": "4,16"}),
        (
            Reservation(1500, GIB, cpus_only=True, cpus=ids("4,16")),
            {
                "resources": {"cpu": "1.5", "memory": "1Gi"},
                "reservedCPUs": "4,16",
                "applyPolicy": "ReservedCPUsOnly",
            },
        ),
    ],
)
def test_the_reservation_is_published_resolved_and_taken_out(reservation, published):
    report = topology_report(replace(pinning(), reservation=reservation))
    assert json.loads(report["metadata"]["annotations"][RESERVATION_ANNOTATION]) == published
    assert counters(report, "cpu")[1] == ("8 6 6" if published else "8 8 8")


def test_a_kernel_without_numa_is_one_zone_and_unknown_memory_is_not_listed():
    topology = replace(TOPOLOGY, reported_nodes=(), memory_bytes=None)
    report = topology_report(pinning(intent=replace(INTENT, isolated=None), topology=topology))
    assert (counters(report, "cpu"), counters(report, "memory")) == (["24 22 0"], [])


def test_under_kubelet_its_policy_counts_and_so_do_its_assignments_to_active_pods():
    entries = {"a": {"one": "1,13", "two": "4"}, "ended": {"main": "8-11"}}
    report = under_kubelet(
        pod("a"),
        kubelet={"topologyManagerPolicy": "single-numa-node"},
        cpu_state=json.dumps({"policyName": "static", "defaultCpuSet": "0", "entries": entries}),
    )
    assert attributes(report) == {
        "memoryManagerPolicy": "None",
        POLICY: "single-numa-node",
        SCOPE: "container",
        PINNED_BY: "kubelet",
    }
    assert counters(report, "cpu") == ["8 6 4", "8 8 7", "8 8 8"]
    assert STATE_ANNOTATION not in report["metadata"]["annotations"]


def test_cpus_that_kubelet_reserves_by_amount_are_left_out():
    report = under_kubelet(intent=Intent(), kubelet={"kubeReserved": {"cpu": "2500m"}})
    assert counters(report, "cpu")[0] == "8 5 5"


def test_a_damaged_state_file_offers_no_cpu():
    assert counters(under_kubelet(cpu_state="{"), "cpu") == ["8 6 0", "8 8 0", "8 8 0"]


def test_kubelets_memory_manager_supplies_memory_and_huge_pages():
    def table(total, allocatable, free):
        return {"total": total * GIB, "allocatable": allocatable * GIB, "free": free * GIB}

    def block(gib):
        return {"main": [{"numaAffinity": [0], "type": "memory", "size": gib * GIB}]}

    tables = {"memory": table(8, 5, 2), "hugepages-1Gi": table(2, 2, 1)}
    state = {
        "machineState": {"0": {"memoryMap": tables}},
        "entries": {"a": block(1), "b": block(2)},
    }
    report = under_kubelet(pod("a"), memory_state=json.dumps(state))
    assert counters(report, "memory")[0] == "8Gi 5Gi 4Gi"
    assert counters(report, "hugepages-1Gi") == ["2Gi 2Gi 1Gi"]
