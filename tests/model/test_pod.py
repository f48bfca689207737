import pytest

from tests.support.pods import manifest, pod
from tuning.features.pods.classify import classify
from tuning.model.intent import Intent
from tuning.model.kube.pod import active_pod, pod_from_manifest


def init(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("spec", "millis"),
    [
        ({"initContainers": [init("3")]}, 3000),
        ({"initContainers": [init("500m")]}, 1000),
        ({"initContainers": [init("1", restartPolicy="Always")]}, 2000),
        ({"initContainers": [init("1", restartPolicy="Always"), init("3")]}, 4000),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "4"}}}, 4000),
        ({"containers": [init("1e999"), init("2")]}, 2000),
    ],
)
def test_a_pods_size_is_its_busiest_moment(spec, millis):
    assert pod(spec=spec).cpu_millis == millis


@pytest.mark.parametrize(
    ("phase", "is_active"), [("Pending", True), ("Succeeded", False), ("Failed", False)]
)
def test_a_finished_pod_claims_nothing(phase, is_active):
    assert bool(active_pod({**manifest("a"), "status": {"phase": phase}})) == is_active


def sized(cpu, memory="1Gi"):
    return {"cpu": cpu, "memory": memory}


def guaranteed(cpu):
    return {"requests": sized(cpu), "limits": sized(cpu)}


def parsed(containers, status=None, **spec):
    listed = [{"name": f"c{n}", "resources": each} for n, each in enumerate(containers)]
    metadata = {"namespace": "a", "name": "b"}
    return pod_from_manifest(
        {"metadata": metadata, "spec": {"containers": listed, **spec}, "status": status or {}}
    )


def reported(*sizes, **status):
    """Each size is (allocated, running)."""
    statuses = [
        {"name": f"c{n}", "resources": guaranteed(running)}
        | ({"allocatedResources": sized(allocated)} if allocated else {})
        for n, (allocated, running) in enumerate(sizes)
    ]
    return {"qosClass": "Guaranteed", "containerStatuses": statuses, **status}


def pending(reason):
    return {"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}


@pytest.mark.parametrize(
    ("asked", "status", "counted", "placed"),
    [
        ("4", {"qosClass": "Guaranteed"}, 4000, 4000),  # not started yet
        ("4", reported(("2", "2")), 4000, 2000),  # kubelet has not answered
        ("4", reported(("2", "2"), **pending("Deferred")), 4000, 2000),
        ("400", reported(("2", "2"), **pending("Infeasible")), 2000, 2000),
        ("400", reported((None, "2"), resize="Infeasible"), 2000, 2000),
        ("4", reported(("4", "2")), 4000, 4000),
        ("1", reported(("1", "2")), 2000, 2000),
        ("1", reported(("3", "2")), 3000, 3000),
        ("1", reported(("1", "1")), 1000, 1000),
    ],
)
def test_a_resize_counts_at_its_largest_and_is_placed_once_granted(asked, status, counted, placed):
    resized = parsed([guaranteed(asked)], status)
    assert (resized.cpu_millis, classify(resized, Intent()).cpu_millis) == (counted, placed)


def test_an_infeasible_resize_changes_no_limit_and_no_pinning():
    asked = {"requests": sized("400", "9Ti"), "limits": sized("400", "9Ti")}
    resized = parsed([asked], reported(("2", "2"), **pending("Infeasible")))
    assert (resized.whole_cpus, resized.widest_cpu_limit) == ((2,), 2000)
    assert (resized.memory_bytes, resized.limits) == (1 << 30, {"cpu": 2000, "memory": 1 << 30})


def test_cpus_that_move_between_containers_count_once():
    status = reported(("1", "1"), ("3", "3"))
    assert parsed([guaranteed("3"), guaranteed("1")], status).cpu_millis == 4000


@pytest.mark.parametrize(("reason", "counted"), [("Infeasible", 2250), ("Deferred", 8250)])
def test_a_pod_level_resize_counts_the_overhead_once(reason, counted):
    status = {"qosClass": "Guaranteed", "allocatedResources": sized("2250m"), **pending(reason)}
    resized = parsed([{}], status, resources=guaranteed("8"), overhead={"cpu": "250m"})
    assert (resized.cpu_millis, classify(resized, Intent()).cpu_millis) == (counted, 2250)


def test_the_static_policy_pins_no_container_of_a_pod_with_its_own_resources():
    assert parsed([guaranteed("2")]).whole_cpus == (2,)
    assert parsed([guaranteed("2")], resources={}).whole_cpus == (2,)
    assert parsed([guaranteed("2")], resources=guaranteed("2")).whole_cpus == ()


@pytest.mark.parametrize("kind", ["requests", "limits"])
def test_huge_pages_count_where_only_the_pod_asks(kind):
    asking = parsed([{}], resources={kind: {"memory": "1Gi", "hugepages-2Mi": "64Mi"}})
    assert asking.huge_pages == {"hugepages-2Mi": 64 << 20}


@pytest.mark.parametrize(
    ("containers", "own", "qos", "millis"),
    [
        ([{}], {}, "BestEffort", 0),
        ([{"limits": sized("2")}], {}, "Guaranteed", 2000),
        ([{"limits": sized("2"), "requests": {"cpu": "0"}}], {}, "Burstable", 0),
        ([guaranteed("2"), {}], {}, "Burstable", 2000),
        ([{}], guaranteed("2"), "Guaranteed", 2000),
        ([{"requests": {"cpu": "1"}}], guaranteed("2"), "Guaranteed", 2000),
        ([{}], {"limits": sized("2")}, "Guaranteed", 2000),
        ([{"requests": {"cpu": "1"}}], {"limits": sized("2")}, "Burstable", 1000),
        ([guaranteed("2")], {"limits": sized("2000m")}, "Guaranteed", 2000),
        ([guaranteed("2")], {"requests": sized("2")}, "Burstable", 2000),
    ],
)
def test_a_manifest_with_no_status_is_completed_as_the_api_would(containers, own, qos, millis):
    completed = parsed(containers, resources=own)
    assert (completed.qos, completed.cpu_millis) == (qos, millis)


def test_koordinators_mid_tier_is_a_size_and_no_class():
    mid = {"kubernetes.io/mid-cpu": "1500", "kubernetes.io/mid-memory": "2Gi"}
    request = classify(parsed([{"requests": mid}]), Intent())
    assert (request.pod_class, request.cpu_millis, request.memory_bytes) == (
        "shared",
        1500,
        2 << 30,
    )
