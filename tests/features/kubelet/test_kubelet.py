import json
from dataclasses import replace

import pytest
import yaml

from tests.support.nodes import (
    GI,
    MI,
    MINIMAL,
    TOPOLOGY,
    fields,
    ids,
    node,
    plan,
    rewritten,
    tuned,
    values,
    with_kubelet,
)
from tuning.features.kubelet import state as kubelet_state
from tuning.features.kubelet.rules import FULL_CORES, STRICT, start_faults, why_unusable
from tuning.host.kubelet.documents import (
    checked_fields,
    fields_of_document,
    fields_of_flags,
    split_flags,
)
from tuning.model import layout
from tuning.model.errors import InputError
from tuning.model.intent import Amount, Intent, Reserved
from tuning.model.kube.kubelet_config import merge_layers, numa_reservations
from tuning.model.live import CpuState
from tuning.model.topology import NumaNode

STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0,8"}
STRICTLY = {**STATIC, "cpuManagerPolicyOptions": {STRICT: "true"}}
CORES, NUMA = "distribute-cpus-across-cores", "distribute-cpus-across-numa"
UNCORE, SOCKET = "prefer-align-cpus-by-uncorecache", "align-by-socket"


def config(main):
    return merge_layers(main, {}, {})


def options(*names):
    gates = {"CPUManagerPolicyAlphaOptions": True}
    return {
        **STATIC,
        "featureGates": gates,
        "cpuManagerPolicyOptions": dict.fromkeys(names, "true"),
    }


def memory(*entries, resource="memory"):
    reserved = [{"numaNode": id_, "limits": {resource: size}} for id_, size in entries]
    return {"memoryManagerPolicy": "Static", "reservedMemory": reserved}


@pytest.mark.parametrize("version", ["1.31.0", "1.34.0"])
def test_a_node_found_on_static_stays_on_it_through_a_rewrite(version):
    snapshot = tuned(MINIMAL, node(main=STATIC, version=version))
    assert fields(MINIMAL, snapshot)["cpuManagerPolicy"] == "static"
    after = plan(MINIMAL, rewritten(snapshot, {}))
    assert after.desired == snapshot.ledger.current
    assert "holds it at static" in "".join(after.warnings)


def test_reserved_memory_still_adds_up_after_a_rewrite():
    intent = with_kubelet(memory_policy="Static")
    snapshot = tuned(intent, node(main={"kubeReserved": {"memory": "500Mi"}}))
    main = {"systemReserved": {"memory": "3Gi"}, "evictionHard": {"memory.available": "1%"}}
    assert fields(intent, rewritten(snapshot, main)) == fields(intent, snapshot)


K3S = {"00-k3s-defaults.conf": {"evictionHard": {"nodefs.available": "5%"}}}


@pytest.mark.parametrize(
    ("size", "kubelet", "total"),
    [
        (GI, {}, 1124 * MI),
        (
            None,
            {
                "main": {
                    "kubeReserved": {"memory": "2048Mi"},
                    "systemReserved": {"memory": "4096Mi"},
                }
            },
            6244 * MI,
        ),
        (None, {"main": {"kubeReserved": {"memory": "1G"}}}, 10**9 + 100 * MI),
        (GI, {"main": {"kubeReserved": {"memory": "1G"}}}, 1124 * MI),
        # In single precision, 5% is 13421773 / 2**28.
        (GI, {"main": {"evictionHard": {"memory.available": "5%"}}}, GI + 13421773 * 128),
        (GI, {"main": {"evictionHard": {"nodefs.available": "5%"}}}, GI),
        (GI, {"main": {"evictionHard": {}, "mergeDefaultEvictionSettings": True}}, 1124 * MI),
        (GI, {"main_file": None, "reads_config_dir": True, "drop_ins": K3S}, GI),
    ],
)
def test_reserved_memory_to_the_byte(size, kubelet, total):
    assert numa_reservations(
        fields(with_kubelet(size, memory_policy="Static"), node(**kubelet))
    ) == {0: total}


def test_spread_reservations_divide_the_memory_exactly():
    intent = replace(
        with_kubelet(memory_policy="Static"), reserved=Reserved(Amount("4"), None, GI + 1, True)
    )
    assert numa_reservations(fields(intent)) == {0: 562 * MI + 1, 1: 562 * MI}


def test_memory_that_kubelet_enforces_is_not_shrunk():
    main = {"enforceNodeAllocatable": ["pods", "kube-reserved"], "kubeReservedCgroup": "/kube"}
    with pytest.raises(InputError, match="memory limits"):
        plan(Intent(Reserved(memory_bytes=GI)), node(main=main))
    assert fields(with_kubelet(GI), node(main=main))["enforceNodeAllocatable"] == ["pods"]


@pytest.mark.parametrize(
    ("main", "said"),
    [
        ({**STATIC, "kubeReservedCgroup": "/a"}, "with kubeReservedCgroup"),
        ({**STATIC, "systemReservedCgroup": "/a"}, "with systemReservedCgroup"),
        ({"enforceNodeAllocatable": ["system-reserved-compressible"]}, "cannot enforce"),
        ({"reservedSystemCPUs": "15-16"}, "16, which are not online"),
        ({"cpuManagerPolicy": "static"}, "needs reserved CPUs"),
        ({"systemReserved": {"memory": "32Gi"}}, "does not fit"),
        ({"cpuManagerPolicyOptions": {FULL_CORES: "true"}}, "need the static policy"),
        (options("other"), "no option other"),
        (options(CORES, FULL_CORES), "refuses"),
        (options(CORES, NUMA), "refuses"),
        (options(CORES, UNCORE), "refuses"),
        (options(UNCORE, NUMA), "refuses"),
        ({**options(SOCKET), "topologyManagerPolicy": "single-numa-node"}, "refuses"),
        (memory(), "needs reserved memory"),
        (memory((0, "100M")), "needs exactly 104857600"),
        (memory((0, "100Mi"), (1, "0")), "zero"),
        (memory((0, "50Mi"), (0, "50Mi")), "repeated"),
        (memory((0, "1Gi"), resource="hugepages-1Gi"), "huge page"),
        (memory((2, "100Mi")), "does not exist"),
        ({**memory((0, "17508Mi")), "kubeReserved": {"memory": "17Gi"}}, "fit in NUMA node 0"),
    ],
)
def test_what_stops_kubelet_from_starting(main, said):
    assert said in start_faults(config(main), TOPOLOGY, 34)[0].cause


@pytest.mark.parametrize(
    ("main", "count", "said"),
    [(options(SOCKET), 1, "more sockets"), ({"topologyManagerPolicy": "restricted"}, 9, "not 9")],
)
def test_what_stops_kubelet_on_some_machines(main, count, said):
    nodes = tuple(NumaNode(id_, frozenset({id_})) for id_ in range(count))
    assert start_faults(config(main), TOPOLOGY, 34) == []
    assert said in start_faults(config(main), replace(TOPOLOGY, reported_nodes=nodes), 34)[0].cause


@pytest.mark.parametrize(
    ("option", "minor", "gates", "usable"),
    [
        (STRICT, 31, {"CPUManagerPolicyAlphaOptions": True}, False),
        (STRICT, 32, {}, False),
        (STRICT, 32, {"CPUManagerPolicyAlphaOptions": True}, True),
        (STRICT, 33, {}, True),
        (STRICT, 34, {"CPUManagerPolicyBetaOptions": False}, False),
        (STRICT, 35, {"CPUManagerPolicyBetaOptions": False}, True),
        (UNCORE, 33, {}, False),
        (UNCORE, 34, {}, True),
        (SOCKET, 36, {}, False),
        ("from-the-future", 37, {}, True),
    ],
)
def test_options_by_version(option, minor, gates, usable):
    assert (why_unusable("cpu", option, {"featureGates": gates}, minor) == "") is usable


def test_static_is_strict_where_kubelet_can_be():
    intent = with_kubelet(cpu_policy="static")
    assert fields(intent)["cpuManagerPolicyOptions"] == {STRICT: "true"}
    assert "can still run on the reserved" in plan(intent, node(version="1.32.0")).warnings[0]


def test_strict_can_be_turned_off_for_a_kubelet_that_lacks_it():
    intent = with_kubelet(cpu_policy="static", cpu_options={STRICT: "false"})
    assert fields(intent)["cpuManagerPolicyOptions"] == {STRICT: "false"}
    assert "cpuManagerPolicyOptions" not in fields(intent, node(version="1.32.0"))


@pytest.mark.parametrize(
    ("kubelet", "culprit"),
    [
        ({"flags": {"reservedSystemCPUs": "1"}}, "the flag --reserved-cpus"),
        ({"flags": {"kubeReservedCgroup": "/a"}}, "the flag --kube-reserved-cgroup"),
        ({"drop_ins": {"99-a.conf": {"reservedSystemCPUs": "1"}}}, "99-a.conf"),
        ({"drop_ins": {"a/10-a.conf": {"reservedSystemCPUs": None}}}, "a/10-a.conf"),
        ({"faults": ("20-a.conf: it is not valid YAML",)}, "20-a.conf"),
    ],
)
def test_what_overrides_the_drop_in_is_named(kubelet, culprit):
    assert culprit in plan(MINIMAL, node(**kubelet)).conflicts[0].cause


def test_what_agrees_or_comes_earlier_is_no_conflict():
    snapshot = node(
        flags={"reservedSystemCPUs": "8,0"}, drop_ins={"10-a.conf": {"kubeReservedCgroup": "/a"}}
    )
    assert plan(MINIMAL, snapshot).conflicts == ()


def test_a_pinned_text_adds_no_field():
    text = 'pods"]\nreadOnlyPort: 1\n#'
    files = values(MINIMAL, node(main={"enforceNodeAllocatable": [text]}))
    document = yaml.safe_load(files[f"{layout.CONFIG_DIR}/{layout.KUBELET_DROP_IN}"])
    assert (document["enforceNodeAllocatable"], "readOnlyPort" in document) == ([text], False)


def test_flags_become_fields():
    words = "kubelet --reserved_cpus 0-1 --cgroups-per-qos --eviction-hard=memory.available<5% "
    words += (
        "--feature-gates=A=true --feature-gates=B=false --reserved-memory=0:memory=1Gi;1:memory=2Gi"
    )
    assert fields_of_flags(split_flags(words.split())) == {
        "reservedSystemCPUs": "0-1",
        "cgroupsPerQOS": True,
        "evictionHard": {"memory.available": "5%"},
        "featureGates": {"A": True, "B": False},
        "reservedMemory": memory((0, "1Gi"), (1, "2Gi"))["reservedMemory"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "reservedSystemCPUs: 1",
        "reservedSystemCPUs: a",
        "kubeReserved: {memory: ''}",
        "evictionHard: {memory.available: 0}",
        "evictionHard: {memory.available: ''}",
        "evictionHard: {memory.available: inf%}",
        "enforceNodeAllocatable: [1]",
        "cpuManagerPolicyOptions: {full-pcpus-only: true}",
        "featureGates: {A: 2020-01-01}",
        "featureGates: {1: true, A: true}",
        "reservedMemory: [{numaNode: 0}]",
        "healthzPort: 70000",
    ],
)
def test_malformed_fields_are_faults_not_crashes(text):
    with pytest.raises(ValueError, match=text.partition(":")[0]):
        checked_fields(yaml.safe_load(text))


def test_a_file_needs_its_kind():
    with pytest.raises(ValueError, match="apiVersion"):
        fields_of_document({"kind": "KubeletConfiguration"})


@pytest.mark.parametrize(
    ("policy", "cpus", "checksum"), [("static", "0-31", 3540042759), ("none", "", 1353318690)]
)
def test_the_checksums_of_real_state_files(policy, cpus, checksum):
    def parsed(checksum, minor=34):
        text = json.dumps({"policyName": policy, "defaultCpuSet": cpus, "checksum": checksum})
        return kubelet_state.parse_cpu_state(text, minor)

    assert parsed(checksum) == CpuState(policy, ids(cpus))
    assert not parsed(checksum + 1).intact
    assert parsed(checksum + 1, minor=36).intact


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"policyName": "static", "defaultCpuSet": 1}'])
def test_damaged_state_files(text):
    assert not kubelet_state.parse_cpu_state(text, 34).intact
    assert not kubelet_state.parse_memory_state(text).intact


@pytest.mark.parametrize(
    ("policy", "default", "pinned", "main", "stale"),
    [
        ("none", "", "", {}, False),
        ("none", "", "", STATIC, True),
        ("static", "0-15", "", {}, True),
        ("static", "0,2-15", "1", STATIC, False),
        ("static", "1-15", "0", STATIC, True),  # reserved grew onto a pinned CPU
        ("static", "1-7,9-15", "", STATIC, True),  # strict was turned off
        ("static", "0-15", "", STRICTLY, True),  # strict was turned on
        ("static", "2-7,9-15", "1", STRICTLY, False),
        ("static", "2-7,10-15", "", STRICTLY, True),  # reserved shrank
        ("static", "0-31", "", STATIC, True),  # resized
        ("static", "0-15", "1", STATIC, True),  # an interrupted write
        ("static", "", "1-7,9-15", STRICTLY, True),  # pods took every CPU
    ],
)
def test_when_cpu_state_is_stale(policy, default, pinned, main, stale):
    state = CpuState(policy, ids(default), ids(pinned))
    assert bool(kubelet_state.why_cpu_state_is_stale(state, config(main), TOPOLOGY)) is stale


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ({}, False),
        ({"policy": "None"}, True),
        ({"intact": False}, True),
        ({"reserved": {1: 100 * MI}}, True),
        ({"totals": {0: 16 * GI - 4096, 1: 16 * GI}}, True),
        ({"hugepages": {1: GI}}, True),
    ],
)
def test_when_memory_state_is_stale(change, stale):
    tables = {
        id_: {
            "memoryMap": {
                "memory": {"total": 16 * GI, "systemReserved": size},
                "hugepages-1Gi": {"total": 0},
            }
        }
        for id_, size in enumerate([100 * MI, 0])
    }
    state = kubelet_state.parse_memory_state(
        json.dumps({"policyName": "Static", "machineState": tables})
    )
    why = kubelet_state.why_memory_state_is_stale(
        replace(state, **change), config(memory((0, "100Mi"))), TOPOLOGY
    )
    assert bool(why) is stale
