import http.server
import json
import threading

import pytest
import yaml

from tests.support.fake_node_list import OnePerPage
from tests.support.fit_inputs import a_node, a_pod, a_report, box, zone
from tests.support.machines import SHARED, shared_file
from tests.support.pinnings import pinning
from tests.support.pods import BOUND, DEDICATED, pod
from tuning.features.reporting.topology_report import topology_report
from tuning.fleet.cluster import client

VECTORS = SHARED / "vectors/colocation.json"
CASES = json.loads(VECTORS.read_text())["cases"] if VECTORS.exists() else []
# Kubelet keeps the second container with the 10 CPUs that are left of the init containers' 30.
UNLIKE_THE_SCHEDULER = {"nrt_fit/init-cpu-not-summed": {"fits": False, "failed_on": "container"}}
ROOMY = {"cpu": "4", "memory": "8Gi"}
POD_TEXT = """\
kind: Pod
metadata: {name: web}
spec:
  containers:
    - name: app
      resources:
        limits: {cpu: 5, memory: 1Gi}
"""


def test_the_vectors_are_there():
    assert '"nrt_fit"' in shared_file("vectors/colocation.json").read_text()


@pytest.mark.parametrize(
    "case", [each for each in CASES if each["kind"] == "nrt_fit"], ids=lambda case: case["id"]
)
def test_vector(fit, case):
    given = case["input"]
    app, init = (
        [{"resources": each} for each in given["pod"][key]]
        for key in ("containers", "init_containers")
    )
    zones = [zone(**each) for each in given["zones"]]
    done = fit(
        a_pod(*app, init=init),
        topology=a_report(scope=given["scope"], policy=given["policy"], zones=zones),
        node=a_node(given["node_allocatable"]),
    )
    expected = UNLIKE_THE_SCHEDULER.get(case["id"], case["expected"])
    assert {key: done[key] for key in expected} == expected
    assert done["code"] == (0 if done["fits"] else 1)


@pytest.mark.parametrize("scope", ["container", "pod"])
@pytest.mark.parametrize(
    ("init", "app", "fits"),
    [
        ([box("proxy", 2, True)], 2, True),
        ([box("proxy", 2, True)], 3, False),
        ([box("proxy", 2, True), box("setup", 3)], 1, False),
        ([box("setup", 4), box("proxy", 2, True)], 2, True),
    ],
)
def test_a_sidecar_runs_beside_all_that_starts_after_it(fit, scope, init, app, fits):
    done = fit(a_pod(box("app", app), init=init), topology=a_report(ROOMY, scope=scope))
    assert done["fits"] == fits


def test_the_answer_names_the_container_the_resource_and_the_zone(fit):
    workload = a_pod(init=[box("proxy", 3, True), box("log", 2, True)])
    done = fit(workload, topology=a_report(ROOMY, {"cpu": 4, "memory": "1048575Ki"}))
    assert done["reason"] == (
        "cannot align sidecar container log: node-0 has 1 of the 2 cpu needed; "
        "node-1 has 1048575Ki of the 1Gi memory needed (after proxy in node-0)"
    )


@pytest.mark.parametrize("scope", ["container", "pod"])
def test_overhead_is_not_aligned(fit, scope):
    workload = a_pod(box("app", 4), overhead={"cpu": "1"})
    assert fit(workload, topology=a_report(ROOMY, scope=scope))["fits"]


@pytest.mark.parametrize("policy", ["none", "best-effort", "restricted", "misspelt"])
def test_other_policies_are_not_checked(fit, policy):
    done = fit(POD_TEXT, topology=a_report(ROOMY, policy=policy))
    assert done["reason"].startswith("not checked")
    assert bool(done["warnings"]) == (policy == "misspelt")


def test_the_old_policy_list_counts_unless_attributes_override_it(fit):
    old = {"topologyPolicies": ["SingleNUMANodePodLevel"]}
    assert fit(POD_TEXT, topology=a_report(ROOMY, attributes=[], **old))["failed_on"] == "pod"
    assert fit(POD_TEXT, topology=a_report(ROOMY, **old))["failed_on"] == "container"


def test_storage_is_never_charged_even_to_a_zone_that_lists_it(fit):
    disk = {"ephemeral-storage": "1Gi"}
    workload = a_pod(box("a", 1, **disk), box("b", 1, **disk))
    assert fit(workload, topology=a_report({**ROOMY, **disk}))["fits"]


def test_zones_without_memory_are_a_warning(fit):
    done = fit(POD_TEXT, topology=a_report({"cpu": 8}))
    assert done["fits"] and "no zone lists memory" in done["warnings"][0]
    done = fit(POD_TEXT, topology=a_report({"cpu": 8}, ROOMY))
    assert not done["fits"] and "memory is not listed in node-0" in done["warnings"][0]


def test_batch_resources_are_never_aligned(fit):
    workload = a_pod(box("app", 1, **{"kubernetes.io/batch-cpu": "2"}))
    done = fit(workload, topology=a_report(ROOMY))
    assert done["fits"] and "would refuse a pod that requests it" in done["warnings"][0]


def test_unlisted_huge_pages_fail_only_in_another_exporters_report(fit):
    workload, report = a_pod(box("app", 1, **{"hugepages-2Mi": "2Mi"})), a_report(ROOMY)
    assert "node-0 lists no hugepages-2Mi" in fit(workload, topology=report)["reason"]
    report["attributes"].append({"name": "nodetune.io/pinned-by", "value": "kubelet"})
    assert fit(workload, topology=report)["fits"]


@pytest.mark.parametrize(("policy", "fits"), [("None", True), ("Static", False)])
def test_memory_is_aligned_only_where_kubelets_memory_manager_is_on(fit, policy, fits):
    report = a_report(ROOMY)
    for name, value in {"nodetune.io/pinned-by": "kubelet", "memoryManagerPolicy": policy}.items():
        report["attributes"].append({"name": name, "value": value})
    assert fit(a_pod(box("app", 1, memory="10Gi")), topology=report)["fits"] is fits


def test_a_device_must_be_on_the_node_where_the_node_is_known(fit):
    workload, report = a_pod(box("app", 1, **{"example.com/gpu": 1})), a_report(ROOMY)
    assert fit(workload, topology=report)["fits"]
    assert "has no example.com/gpu" in fit(workload, topology=report, node=a_node({}))["reason"]


def test_a_negative_counter_is_an_error_and_other_nodes_are_still_judged(fit):
    reports = [a_report({"cpu": "-1"}), a_report({**ROOMY, "cpu": 8}, name="n2")]
    done = fit(POD_TEXT, topology={"kind": "List", "items": reports})
    assert done["code"] == 2 and "node-0 has a negative amount of cpu" in done["error"]
    assert [each["fits"] for each in done["nodes"]] == [False, True]


@pytest.mark.parametrize(
    ("cpu", "marking", "namespace", "said"),
    [
        (3, BOUND, "kube-system", "gets 4 isolated CPUs (8-9,20-21) in node-2"),
        (9, BOUND, "kube-system", "needs 9 CPUs on one NUMA node; 16 isolated − 6 assigned"),
        (1, DEDICATED, "shop", "the namespace shop may not claim dedicated"),
        (99, {}, "shop", "shared (unmarked): on CPUs 1-3,13-15"),
    ],
)
def test_the_agents_own_rules_apply_where_it_pins_pods(fit, cpu, marking, namespace, said):
    report = topology_report(pinning(pod("a", "5", annotations=DEDICATED)))
    workload = a_pod(box("app", cpu), metadata={"annotations": marking})
    done = fit(workload, "-n", namespace, topology=report)
    assert said in done["reason"] and done["fits"] == (cpu in (3, 99))


def test_an_agents_report_without_its_books_is_an_error(fit):
    done = fit(POD_TEXT, topology={**topology_report(pinning()), "metadata": {}})
    assert done["code"] == 2 and "nodetune.io/placement" in done["error"]


def test_a_daemon_sets_template_makes_a_system_pod(fit):
    workload = {"kind": "DaemonSet", "spec": {"template": a_pod(box("app", 1))}}
    assert fit(workload, topology=topology_report(pinning()))["reason"].startswith("system")


TEMPLATE = yaml.safe_load(POD_TEXT)
JOB = {"spec": {"template": TEMPLATE}}


@pytest.mark.parametrize(
    "content",
    [
        *({"kind": kind, **JOB} for kind in ("Deployment", "StatefulSet", "Job", "Rollout")),
        {"kind": "CronJob", "spec": {"jobTemplate": JOB}},
        {"kind": "PodList", "items": [{"spec": TEMPLATE["spec"]}]},
        f"---\nkind: Service\nspec: {{}}\n---\n{POD_TEXT}---\n",
        json.dumps({"kind": "Service"}) + json.dumps(TEMPLATE, indent="\t"),
        POD_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        POD_TEXT.encode("utf-16"),
    ],
)
def test_the_same_pod_in_other_wrappings(fit, content):
    done = fit(content, topology=a_report(ROOMY))
    assert done["reason"] == "cannot align container app: node-0 has 4 of the 5 cpu needed"


def test_every_pod_of_a_file_must_fit_somewhere(fit):
    done = fit([a_pod(box("app", 1)), a_pod(box("app", 5))], topology=a_report(ROOMY))
    assert done["code"] == 1 and [each["fits"] for each in done["nodes"]] == [True, False]


def test_a_misspelt_key_is_not_passed_over_in_silence(fit):
    done = fit(POD_TEXT.replace("limits", "limit"), topology=a_report(ROOMY))
    assert "pod.yaml:7" in done["warnings"][0] and "Did you mean limits?" in done["warnings"][0]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "pod.yaml:1: no pod here"),
        ("kind: Service", "the file holds Service"),
        ("just words", "pod.yaml:1: expected keys and values"),
        ("kind: Job\nspec: {}", "pod.yaml:2: spec.template.spec.containers: is missing"),
        (POD_TEXT.replace("1Gi", "1GB"), "pod.yaml:7: spec.containers.0.resources.limits.memory"),
        (POD_TEXT.replace("5", "-5"), "never negative"),
        (POD_TEXT.replace("- name", "  name"), "pod.yaml:4: spec.containers: expected a list"),
        (POD_TEXT + POD_TEXT, "pod.yaml:8: not valid YAML or JSON: duplicate key kind"),
        (POD_TEXT.replace("app", "{{ .Name }}"), "Render the template"),
        ('{"kind": "Pod",\n"spec": {\n"containers": 3}}', "pod.yaml:3: spec.containers"),
        ("&a [*a]", "an alias inside itself"),
        ("[" * 5000, "nesting"),
    ],
    ids=range(12),
)
def test_bad_input(fit, content, said):
    done = fit(content, topology=a_report(ROOMY))
    assert (done["code"], done["nodes"]) == (2, []) and said in done["error"]


@pytest.fixture
def ask_cluster(fit, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 1)
    with http.server.HTTPServer(("127.0.0.1", 0), OnePerPage) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cluster = {"server": f"http://127.0.0.1:{server.server_port}"}
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
        }

        def ask(reports):
            nodes = [a_node({}, name) for name in ("n1", "n2", "n3")]
            server.lists = {"nodes": nodes, "noderesourcetopologies": reports}
            return fit(POD_TEXT, kubeconfig=kubeconfig)

        yield ask
        server.shutdown()


def test_a_cluster_is_read_in_pages_and_a_report_without_a_node_is_dropped(ask_cluster):
    done = ask_cluster([a_report(ROOMY, name=name) for name in ("gone", "n1", "n3")])
    answers = {each["name"]: each["fits"] for each in done["nodes"]}
    assert (done["code"], answers) == (0, {"n1": False, "n2": True, "n3": False})


def test_no_crd_is_a_warning_and_no_access_a_failure(ask_cluster):
    assert "nodetune manifests" in ask_cluster(404)["warnings"][0]
    done = ask_cluster(403)
    assert done["code"] == 1 and "needs `list`" in done["error"]
