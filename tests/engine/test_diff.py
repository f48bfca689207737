from dataclasses import replace

import pytest

from tests.support.nodes import (
    GI,
    MINIMAL,
    PARTITIONED,
    TOPOLOGY,
    ids,
    node,
    plan,
    rewritten,
    tuned,
    with_kubelet,
)
from tuning.engine.diff import changes_to, diff_warnings, fingerprint, needs_drain
from tuning.engine.verify import verify
from tuning.model import layout
from tuning.model.errors import InputError
from tuning.model.intent import BlockIo, Intent, Isolated
from tuning.model.kube.pod import Pod, pod_from_manifest
from tuning.model.ledger import Desired, Ledger
from tuning.model.live import Affinity, CpuState, Live
from tuning.model.setting import Impact, Kind

HEALTHY = Live(kubelet_healthy=True)
EXCLUSIVE = replace(PARTITIONED, isolated=Isolated(numa_nodes=ids("1"), exclusive_memory=True))
WHOLE = with_kubelet(cpu_policy="static", cpu_options={"full-pcpus-only": "true"})
ONE_NODE = with_kubelet(
    cpu_policy="static", memory_policy="Static", topology_policy="single-numa-node"
)


def changes(intent, snapshot, live=HEALTHY):
    return changes_to(plan(intent, snapshot).desired, snapshot, live)


def pod(cpus=0, memory=0):
    return Pod("a", "b", "Guaranteed", cpus * 1000, memory, (cpus,) if cpus else ())


def faults(intent, snapshot, live=HEALTHY):
    checks = verify(plan(intent, snapshot).desired, snapshot, live)
    return {each.target: each.status.value for each in checks if each.status.value != "ok"}


@pytest.mark.parametrize("intent", [MINIMAL, EXCLUSIVE, ONE_NODE])
@pytest.mark.parametrize("live", [HEALTHY, None])
def test_a_tuned_node_needs_nothing(intent, live):
    assert changes(intent, tuned(intent), live) == []


@pytest.mark.parametrize(
    ("intent", "fits", "too_much", "said"),
    [
        (PARTITIONED, [pod(4)], [pod(5)], "shared has 4"),
        (EXCLUSIVE, [pod(0, 16 * GI)], [pod(0, 17 * GI)], "could reach 16Gi"),
        (MINIMAL, [pod(14)], [pod(15)], "allocatable would be 14"),
        (with_kubelet(4 * GI), [pod(0, 27 * GI)], [pod(0, 28 * GI)], "would be 27.9Gi"),
        (WHOLE, [pod(2)], [pod(3)], "part of a core"),
        (WHOLE, [pod(12)], [pod(14)], "every unreserved CPU"),
        (ONE_NODE, [pod(8)], [pod(9)], "8 CPUs of a NUMA node"),
        (ONE_NODE, [pod(0, 16 * GI)], [pod(0, 17 * GI)], "more memory than a NUMA node"),
    ],
)
def test_pods_that_would_not_fit_need_a_drain(intent, fits, too_much, said):
    assert needs_drain(changes(intent, node(), Live(tuple(fits)))) == ""
    assert said in needs_drain(changes(intent, node(), Live(tuple(too_much))))


def test_unknown_pods_need_a_drain_only_where_kubelet_admits_less():
    assert "could not be read" in needs_drain(changes(MINIMAL, node(), Live(None)))
    assert needs_drain(changes_to(Desired(), tuned(MINIMAL), Live(None))) == ""


def test_offline_the_plan_says_what_it_does_not_know():
    desired = plan(WHOLE).desired
    found = changes_to(desired, node(), None)
    assert [each.impact for each in found if each.target.kind is Kind.STATE] == [
        Impact.KUBELET_RESTART
    ]
    assert "unknown offline" in "".join(diff_warnings(found, desired, node(), None))


@pytest.mark.parametrize(
    ("pinned", "pods", "impact"),
    [
        ("", (pod(),), Impact.KUBELET_RESTART),
        ("1", (pod(1),), Impact.DRAIN),
        ("1", None, Impact.DRAIN),
        ("1", (), Impact.KUBELET_RESTART),
    ],
)
def test_removing_state_with_assignments_needs_a_drain(pinned, pods, impact):
    live = Live(pods, cpu_state=CpuState("static", ids("2-7,9-15"), ids(pinned)))
    found = changes_to(Desired(), tuned(WHOLE), live)
    assert [each.impact for each in found if each.target.kind is Kind.STATE] == [impact]


def test_somebody_elses_pending_edit_restarts_nothing():
    assert changes(MINIMAL, rewritten(tuned(MINIMAL), {"topologyManagerScope": "pod"})) == []


def test_our_files_are_removed_even_without_a_ledger():
    snapshot = replace(tuned(PARTITIONED), ledger=Ledger())
    removed = {str(each.target) for each in changes_to(Desired(), snapshot, HEALTHY)}
    assert {layout.PROGRAM, layout.drop_in("init.scope"), "init.scope AllowedCPUs"} <= removed


def test_the_fingerprint_ignores_drift_only():
    snapshot = tuned(MINIMAL)
    assert fingerprint(replace(snapshot, values={})) == fingerprint(snapshot)
    assert fingerprint(rewritten(snapshot, {"cgroupRoot": "/a"})) != fingerprint(snapshot)
    assert fingerprint(replace(snapshot, ledger=Ledger())) != fingerprint(snapshot)


def test_verify_sees_each_tampered_value():
    snapshot = tuned(EXCLUSIVE)
    assert faults(EXCLUSIVE, snapshot) == {}
    for name in snapshot.values:
        assert faults(EXCLUSIVE, replace(snapshot, values={**snapshot.values, name: "5"})) == {
            name: "drift"
        }


def test_a_weight_without_its_control_is_not_enforced():
    intent = Intent(blkio=(BlockIo("path", "/", {"system": 5}, "iocost"),))
    snapshot = tuned(intent)
    snapshot.values["/dev/nvme0n1 io.cost.qos"] = "enable=0"
    assert faults(intent, snapshot)["system.slice io.weight /dev/nvme0n1"] == "not-enforced"


@pytest.mark.parametrize(("cpus", "status"), [(1, "drift"), (15, "pending")])
def test_a_kubelet_that_has_not_read_the_drop_in(cpus, status):
    snapshot, live = (
        replace(tuned(MINIMAL), kubelet=node().kubelet),
        replace(HEALTHY, pods=(pod(cpus),)),
    )
    assert faults(MINIMAL, snapshot, live) == {"kubelet reservedSystemCPUs": status}


def test_a_flag_that_beats_the_drop_in_is_drift():
    snapshot = tuned(MINIMAL, node(flags={"reservedSystemCPUs": "1"}))
    assert faults(MINIMAL, snapshot) == {"kubelet reservedSystemCPUs": "drift"}


def test_intruders_and_a_sick_kubelet_fail_verify_but_no_apply():
    snapshot, live = tuned(PARTITIONED), Live(affinities=(Affinity(ids("0-4"), ("a[1]",)),))
    assert faults(PARTITIONED, snapshot, live) == {
        "tasks on isolated CPUs": "drift",
        "kubelet.service": "unknown",
    }
    assert all(
        each.status.value == "ok"
        for each in verify(snapshot.ledger.current, snapshot, live)
        if each.decisive
    )


def test_a_pod_requests_its_busiest_moment():
    def asking(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    spec = {
        "initContainers": [asking("500m", restartPolicy="Always"), asking("3")],
        "containers": [asking("1")],
        "overhead": {"cpu": "10m"},
    }
    assert (
        pod_from_manifest({"metadata": {"namespace": "a", "name": "b"}, "spec": spec}).cpu_millis
        == 3510
    )


def test_swapping_the_pods_memory_nodes_for_smaller_ones_needs_a_drain():
    big, small = TOPOLOGY.nodes[0], replace(TOPOLOGY.nodes[1], memory_bytes=4 * GI)
    lopsided = replace(node(), topology=replace(TOPOLOGY, reported_nodes=(big, small)))
    swapped = replace(EXCLUSIVE, isolated=Isolated(numa_nodes=ids("0"), exclusive_memory=True))
    found = changes(swapped, tuned(EXCLUSIVE, lopsided), Live((pod(0, 8 * GI),)))
    assert "could reach 4Gi" in needs_drain(found)


def test_an_isolated_set_is_refused_where_kubelet_binds_memory():
    binding = replace(PARTITIONED, kubelet=with_kubelet(memory_policy="Static").kubelet)
    with pytest.raises(InputError, match="isolated: kubelet's Static memory policy"):
        plan(binding)


@pytest.mark.parametrize(
    ("intent", "key"),
    [
        (with_kubelet(40 * GI), "reserved.memory"),
        (with_kubelet(GI, eviction_memory_bytes=40 * GI), "kubelet.evictionMemory"),
    ],
)
def test_too_much_withheld_memory_names_the_key_that_asks_for_it(intent, key):
    assert [each.field for each in plan(intent).conflicts] == [key]
