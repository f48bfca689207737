import json
from dataclasses import replace

import pytest

from tests.support.pods import CLASS, DEDICATED, pod
from tuning.features.pods.classify import classify
from tuning.features.pods.place import current_requests
from tuning.model.intent import Amount, Intent, Qos, Rule, Size, Trait
from tuning.model.kube.placement import Checkpoint

LEVEL = "katalyst.kubewharf.io/qos_level"
MEMORY = "katalyst.kubewharf.io/memory_enhancement"
CPU = "katalyst.kubewharf.io/cpu_enhancement"
KOORDINATOR = "koordinator.sh/qosClass"
POOL = "nodetune.io/pool"
CLASSES = ("system", "dedicated", "shared", "reclaimed")
INTENT = Intent(pools={"web": Size(Amount("2"))}, reclaim_best_effort=True)
HASH = "0f" * 16
MIRROR = {"kubernetes.io/config.mirror": HASH, "kubernetes.io/config.hash": HASH}


def claim(rules=None, **fields):
    return classify(pod(**fields), replace(INTENT, qos=rules or Qos()))


@pytest.mark.parametrize("qos", ["Guaranteed", "Burstable", "BestEffort"])
@pytest.mark.parametrize(
    ("where", "key", "value", "wanted"),
    [
        *(("annotations", CLASS, name, name) for name in CLASSES),
        *(("annotations", LEVEL, f"{name}_cores", name) for name in CLASSES),
        ("labels", KOORDINATOR, "SYSTEM", "system"),
        ("labels", KOORDINATOR, "LSE", "dedicated"),
        ("labels", KOORDINATOR, "LSR", "dedicated"),
        ("labels", KOORDINATOR, "LS", "shared"),
        ("labels", KOORDINATOR, "BE", "reclaimed"),
    ],
)
def test_default_markings(where, key, value, wanted, qos):
    found = claim(qos=qos, **{where: {key: value}})
    assert (found.pod_class, found.rule, found.fault) == (wanted, f"{key}={value}", "")


@pytest.mark.parametrize(
    ("name", "amount", "wanted"),
    [
        ("resource.katalyst.kubewharf.io/reclaimed_millicpu", "4k", ("reclaimed", 4000, 0)),
        ("resource.katalyst.kubewharf.io/reclaimed_memory", "1Ki", ("reclaimed", 0, 1024)),
        ("kubernetes.io/batch-cpu", "1500", ("reclaimed", 1500, 0)),
        ("kubernetes.io/batch-memory", "1Ki", ("reclaimed", 0, 1024)),
        ("nodetune.io/isolated-cpu", "3", ("dedicated", 3000, 0)),
        ("nodetune.io/isolated-cpu", "0", ("shared", 0, 0)),
        ("example.com/gpu", "3", ("shared", 0, 0)),
    ],
)
def test_resource_names_give_a_class_and_a_size(name, amount, wanted):
    found = claim(cpu="0", requests={name: amount})
    assert (found.pod_class, found.cpu_millis, found.memory_bytes) == wanted


def test_a_size_under_two_names_counts_once():
    rules = Qos(resource_names={"example.com/cores": "cpu"})
    assert claim(rules, cpu="2", requests={"example.com/cores": "3"}).cpu_millis == 3000


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"qos": "Guaranteed"}, "shared"),
        ({"qos": "BestEffort"}, "reclaimed"),
        ({"qos": "BestEffort", "owner": "DaemonSet"}, "system"),
        ({"qos": "BestEffort", "owner": "Node", "annotations": MIRROR}, "system"),
        ({"spec": {"priority": 2_000_000_000}}, "system"),
        ({"spec": {"priority": 1_000_000_000}}, "shared"),
        ({"owner": "DaemonSet", "annotations": {CLASS: "reclaimed"}}, "reclaimed"),
        ({"annotations": MIRROR}, "shared"),
        ({"owner": "Node", "annotations": {"kubernetes.io/config.hash": HASH}}, "shared"),
    ],
)
def test_pods_that_need_no_grant(fields, wanted):
    found = claim(namespace="tenant", **fields)
    assert (found.pod_class, found.fault) == (wanted, "")


def test_best_effort_pods_are_shared_by_default():
    assert classify(pod(qos="BestEffort"), Intent()).pod_class == "shared"


@pytest.mark.parametrize(
    ("annotations", "wanted"),
    [
        ({"nodetune.io/numa-binding": "true"}, (True, False)),
        ({"nodetune.io/numa-exclusive": "true"}, (True, True)),
        ({MEMORY: '{"numa_binding":"true","numa_exclusive":"true"}'}, (True, True)),
        ({MEMORY: '{"numa_binding":"true","oom_priority":"5"}'}, (True, False)),
        ({MEMORY: '{"numa_exclusive":"true"}'}, (False, False)),
        ({MEMORY: '{"numa_binding":"true"}', LEVEL: "shared_cores"}, (False, False)),
    ],
)
def test_numa_wishes(annotations, wanted):
    found = claim(annotations={LEVEL: "dedicated_cores", **annotations})
    assert (found.numa_binding, found.numa_exclusive, found.fault) == (*wanted, "")


@pytest.mark.parametrize(
    ("annotations", "asks"),
    [
        ({}, False),
        ({"nodetune.io/cpu-partition": "true"}, True),
        ({"nodetune.io/cpu-partition": "true", LEVEL: "shared_cores"}, True),
        ({"cpu-load-balancing.crio.io": "disable"}, True),
        ({"cpu-load-balancing.crio.io": "true"}, True),
        ({"cpu-load-balancing.crio.io": "enable"}, False),
        ({"cpu-load-balancing.crio.io": "disable", LEVEL: "shared_cores"}, False),
        ({"cpu-load-balancing.crio.io": "disable", "nodetune.io/cpu-partition": "false"}, False),
    ],
)
def test_asking_for_a_cpu_partition(annotations, asks):
    found = claim(annotations={LEVEL: "dedicated_cores", **annotations})
    assert (found.cpu_partition, found.fault) == (asks, "")


@pytest.mark.parametrize(
    ("annotations", "wanted"),
    [
        ({POOL: "web"}, ("shared", "web")),
        ({POOL: "reclaimed"}, ("reclaimed", None)),
        ({CPU: '{"cpuset_pool":"web"}', LEVEL: "shared_cores"}, ("shared", "web")),
        ({CPU: '{"cpuset_pool":"share"}'}, ("shared", None)),
        ({CPU: '{"cpuset_pool":"reclaim"}'}, ("reclaimed", None)),
        ({POOL: "web", **DEDICATED}, ("dedicated", None)),
    ],
)
def test_pools(annotations, wanted):
    found = claim(annotations=annotations)
    assert (found.pod_class, found.pool, found.fault) == (*wanted, "")


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({CLASS: "Dedicated"}, "not one of system, dedicated"),
        ({LEVEL: "x" * 5000}, "not one of system_cores"),
        ({POOL: "nope"}, "this node has: shared, web"),
        ({POOL: "isolated"}, "this node has"),
        ({POOL: "reserved"}, "this node has"),
        ({**DEDICATED, "nodetune.io/numa-binding": "yes"}, 'not "true" or "false"'),
        *(
            ({**DEDICATED, MEMORY: text}, "not a JSON object of strings")
            for text in ("", "{", "true", "[" * 5000, json.dumps({"numa_binding": True}))
        ),
    ],
)
def test_a_malformed_marking_is_refused_briefly(annotations, words):
    found = claim(annotations=annotations)
    assert (found.pod_class, found.pool) == ("shared", None)
    assert words in found.fault
    assert len(found.fault) < 250


@pytest.mark.parametrize(
    ("what", "fields"),
    [
        ("dedicated", {"annotations": DEDICATED}),
        ("dedicated", {"requests": {"nodetune.io/isolated-cpu": "1"}}),
        ("system", {"labels": {KOORDINATOR: "SYSTEM"}}),
        ("web", {"annotations": {POOL: "web"}}),
        ("web", {"annotations": {POOL: "web"}, "owner": "DaemonSet"}),
    ],
)
def test_claims_need_a_grant(what, fields):
    refused = claim(namespace="tenant", **fields)
    assert (refused.pod_class, refused.pool) == ("shared", None)
    assert f"qos.namespaces.{what} allows: kube-system" in refused.fault
    for allowed in ("tenant", "*"):
        granted = claim(Qos(namespaces={what: (allowed,)}), namespace="tenant", **fields)
        assert (granted.pool or granted.pod_class) == what
    assert "allows: none" in claim(Qos(namespaces={what: ()}), **fields).fault


def test_the_first_rule_whose_conditions_all_hold_wins_over_the_defaults():
    rules = Qos(
        (
            Rule("dedicated", labels={"app": "db"}, priority_classes=("high", "top")),
            Rule("shared", "web", annotations={"tier": "edge"}),
            Rule("reclaimed", resources=("example.com/spot",)),
        )
    )
    db, top = {"app": "db"}, {"priorityClassName": "top"}
    found = claim(rules, labels=db, spec=top, annotations={CLASS: "odd", "tier": "edge"})
    assert (found.pod_class, found.rule) == ("dedicated", "qos.rules.0: app=db, priority class top")
    assert claim(rules, labels=db, annotations={"tier": "edge"}).pool == "web"
    assert claim(rules, requests={"example.com/spot": "1"}).pod_class == "reclaimed"
    assert claim(rules, labels=db, spec=top, namespace="tenant").fault


def test_a_rule_that_names_namespaces_grants_only_what_it_gives():
    rules = Qos((Rule("dedicated", namespaces=("a",)), Rule("shared", namespaces=("b",))))
    assert claim(rules, namespace="a").pod_class == "dedicated"
    assert "may not claim web" in claim(rules, namespace="b", annotations={POOL: "web"}).fault


def test_own_traits_come_first_and_the_defaults_can_be_turned_off():
    rules = Qos(traits=(Trait("pool", "example.com/cpu", "set"),))
    marks = {"example.com/cpu": '{"set": "web"}', POOL: "reclaimed"}
    assert claim(rules, annotations=marks).pool == "web"
    found = claim(Qos(use_defaults=False), annotations={**DEDICATED, MEMORY: "{", POOL: "web"})
    assert (found.pod_class, found.rule) == ("shared", "unmarked")


@pytest.mark.parametrize("order", [1, -1])
def test_a_forged_mirror_cannot_speak_for_a_static_pod(order):
    real = pod("etcd", owner="Node", annotations=MIRROR, creationTimestamp="2025")
    marks = {**MIRROR, CLASS: "reclaimed"}
    forged = pod("x", owner="Node", annotations=marks, namespace="t", creationTimestamp="2026")
    claims = current_requests(INTENT, [real, forged][::order], Checkpoint(), ())
    assert [(each.uid, each.pod_class) for each in claims] == [(HASH, "system")]


@pytest.mark.parametrize("name", ["../../system.slice", "p-10", HASH + "\n"])
def test_a_mirror_names_no_other_cgroup(name):
    assert claim(owner="Node", annotations={"kubernetes.io/config.mirror": name}).uid == "a"


@pytest.mark.parametrize(
    "sign",
    [
        {"owner": "DaemonSet"},
        {"owner": "Node", "annotations": MIRROR},
        {"spec": {"priority": 2_000_000_000}},
    ],
)
def test_a_profile_can_distrust_system_pods_outside_the_granted_namespaces(sign):
    wary = Qos(namespaces={"system": ("monitoring",)}, system_needs_grant=True)
    found = {ns: claim(wary, namespace=ns, **sign) for ns in ("kube-system", "monitoring", "shop")}
    assert [each.pod_class for each in found.values()] == ["system", "system", "shared"]
    assert "qos.namespaces.system lacks shop" in found["shop"].rule and not found["shop"].fault
    assert claim(namespace="shop", **sign).pod_class == "system"


def test_isolated_cpus_restate_a_size_and_do_not_add_to_it():
    requests = {"example.com/cores": "3", "nodetune.io/isolated-cpu": "4"}
    sized = claim(Qos(resource_names={"example.com/cores": "cpu"}), requests=requests)
    assert sized.cpu_millis == 4000
