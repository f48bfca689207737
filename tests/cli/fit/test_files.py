"""Finding pods in the files that people have."""

import json

import pytest

from tests.support.fit_inputs import a_pod, a_report, box
from tuning.profile.kube_files import read_objects

REPORT = a_report({"cpu": 4, "memory": "8Gi"})
SMALL, LARGE = ({"spec": {"containers": [{**box("app", n), "image": "app"}]}} for n in (2, 6))
CHART = """\
Pulled: charts.example.com/web:1.0
---
# Source: web/templates/nothing.yaml
---
--- # Source: web/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
  labels: {tier: front, tier: front, sign: =, built: 2024-13-45}
spec:
  template:
    spec:
      initContainers:

      containers:
        - name: app
          resources:
            limits: {cpu: 2, memory: 1Gi}
"""


def custom(kind, spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}


@pytest.mark.parametrize(
    ("workload", "roles"),
    [
        (
            custom("Job", {"tasks": [{"name": "ps", "template": SMALL}, {"template": LARGE}]}),
            ["tasks.ps", "tasks.1"],
        ),
        (
            custom("StatefulSet", {"group": {"leader": SMALL, "worker": LARGE}}),
            ["group.leader", "group.worker"],
        ),
        (
            custom("MPIJob", {"of": {"Boss": {"template": SMALL}, "Crew": {"template": LARGE}}}),
            ["of.Boss", "of.Crew"],
        ),
        (
            custom(
                "JobSet",
                {"jobs": [{"template": {"spec": {"template": t}}} for t in (SMALL, LARGE)]},
            ),
            ["jobs.0", "jobs.1"],
        ),
        (
            custom("Model", {"explainer": SMALL["spec"], "predictor": LARGE["spec"]}),
            ["explainer", "predictor"],
        ),
    ],
)
def test_every_template_is_found_by_its_shape(fit, workload, roles):
    done = fit(workload, topology=REPORT)
    titles = [f"{workload['kind']} default/x ({role})" for role in roles]
    assert [(each["pod"], each["fits"]) for each in done["nodes"]] == [*zip(titles, (True, False))]
    assert (done["code"], done["warnings"]) == (1, [])


@pytest.mark.parametrize(
    ("other", "place"),
    [
        (custom("Database", {"resources": {"limits": {"cpu": 64}}}), "spec"),
        (
            custom("Workflow", {"steps": [{"container": {"image": "app"}}]}),
            "spec.steps.0.container",
        ),
        (custom("Spark", {"driver": SMALL, "executor": box("app", 64)}), "spec.executor"),
        (custom("ConfigMap", {"helper": "spec:\n  containers:\n  - name: app\n"}), "spec.helper"),
        (custom("TrainJob", {"resourcesPerNode": {"limits": {"cpu": 64}}}), "spec"),
        (custom("Rollout", {"template": {"spec": {"containers": []}}}), "spec.template.spec"),
        (custom("Monitor", {**SMALL["spec"], **box("main", 64)}), "spec"),
        (custom("Queue", {**SMALL["spec"], "extraContainers": [box("a", 6)]}), "spec.extraC"),
        (
            {
                **custom("Pod", {**SMALL["spec"], "initcontainers": [box("a", 6)]}),
                "apiVersion": "v1",
            },
            "spec.initcontainers.0",
        ),
        (custom("Policy", {"containers": [box("*", "?*")]}), "spec.containers.0.resources"),
    ],
)
def test_what_may_make_a_pod_and_cannot_be_judged_is_named(fit, other, place):
    (warning,) = fit([a_pod(box("app", 1)), other], topology=REPORT)["warnings"]
    assert f": 1.{place}" in warning and f"{other['kind']} x is not judged" in warning
    alone = fit(other, topology=REPORT)
    assert "x is not judged" in (alone["error"] or alone["warnings"][0])


def test_objects_that_make_no_pod_are_passed_over(fit):
    schema = {"properties": {"containers": {"type": "array"}, "image": {"type": "string"}}}
    others = [
        custom("CustomResourceDefinition", {"versions": [{"schema": schema}]}),
        custom("PersistentVolumeClaim", {"resources": {"requests": {"storage": "1Gi"}}}),
        {"kind": "Role", "rules": [{"resources": ["pods"]}]},
        {**custom("Report", {}), "status": LARGE},
    ]
    done = fit([a_pod(box("app", 1)), *others], topology=REPORT)
    assert (done["code"], len(done["nodes"]), done["warnings"]) == (0, 1, [])


def test_a_broken_template_of_any_kind_is_an_error(fit):
    broken = {"spec": {"containers": [{**box("app", "2 cores"), "image": "app"}]}}
    done = fit([a_pod(box("app", 1)), custom("Job", {"tasks": [broken]})], topology=REPORT)
    assert done["code"] == 2 and "tasks.0.spec.containers.0.resources.limits.cpu" in done["error"]


def test_what_helm_prints_is_read(fit):
    done = fit(CHART, topology=REPORT)
    assert (done["code"], done["pod"], done["warnings"]) == (0, "Deployment default/web", [])


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (CHART + "          resources: {limits: {cpu: 6, memory: 1Gi}}\n", 21),
        (CHART.replace("cpu: 2", "cpu: 2, cpu: 6"), 20),
        (json.dumps(a_pod(box("app", 6))).replace('"cpu"', '"cpu": 2, "cpu"'), 1),
    ],
)
def test_of_a_repeated_key_the_last_counts(fit, content, line):
    done = fit(content, topology=REPORT)
    assert done["code"] == 1 and done["warnings"][0].startswith(f"pod.yaml:{line}: duplicate key")


@pytest.mark.parametrize(
    ("limits", "fits"),
    [("{<<: *large, cpu: 2}", True), ("{cpu: 2, <<: *large}", False), ("*large", False)],
)
def test_merges_apply_in_the_order_of_the_file(fit, limits, fits):
    chart = CHART.replace("  annotations:", "  sizes: &large {cpu: 6, memory: 1Gi}")
    done = fit(chart.replace("{cpu: 2, memory: 1Gi}", limits), topology=REPORT)
    assert (done["fits"], done["warnings"]) == (fits, [])


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"a": ' * 300 + "1" + "}" * 300, "nesting deeper than 100"),
        ("[" * 300 + "]" * 300, "nesting deeper than 100"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases for more than",
        ),
        ("a: *b", "undefined alias b"),
        ("a: {<<: b}", "<< takes keys and values"),
    ],
    ids=range(5),
)
def test_bad_input(fit, content, said):
    done = fit(content, topology=REPORT)
    assert done["code"] == 2 and said in done["error"] and done["error"].startswith("pod.yaml:")


# The amounts are what `kubectl label --local -o json` 1.32 prints for each.
@pytest.mark.parametrize(
    ("written", "cpus"),
    [
        *[("010", 8), ("+010", 8), ("0x10", 16), ("0X_1f", 31), ("0o17", 15), ("0b111", 7)],
        *[("1_000", 1000), ("1__0.0", 10), ("019", 19), ("010.0", 10), ('!!int "010"', 8)],
        *[('"010"', 10), ("!!str 010", 10), ("010000m", 10)],
    ],
)
def test_a_number_is_what_kubectl_makes_of_it(fit, written, cpus):
    done = fit(CHART.replace("cpu: 2", f"cpu: {written}"), topology=REPORT)
    assert f"has 4 of the {cpus} cpu needed" in done["reason"]


@pytest.mark.parametrize("written", ['"0x10"', "'1_000'", "_1", "1_0Gi", "0x", "-0x1"])
def test_what_kubectl_takes_for_no_quantity_is_refused(fit, written):
    assert fit(CHART.replace("cpu: 2", f"cpu: {written}"), topology=REPORT)["code"] == 2


def test_a_name_that_looks_like_a_number_stays_as_written(fit):
    assert fit(CHART.replace("name: web", "name: 010"), topology=REPORT)["pod"].endswith("/010")


@pytest.mark.parametrize("start", ["", "# YAML\n"])
def test_the_bulk_of_an_object_need_not_be_kept(tmp_path, start):
    (path := tmp_path / "nodes").write_text(start + '{"status": {"images": ["a"], "phase": "b"}}')
    ((_, node),) = read_objects(path, without=["images"])
    assert node.data == {"status": {"images": None, "phase": "b"}}


@pytest.mark.parametrize(
    ("cpus", "options", "code"), [(2, [], 0), (2, ["--strict"], 3), (6, ["--strict"], 1)]
)
def test_a_script_can_tell_that_an_object_was_not_judged(fit, fit_text, cpus, options, code):
    objects = [a_pod(box("app", cpus)), custom("Database", box("db", 64))]
    done = fit(objects, *options, topology=REPORT)
    assert (done["code"], done["unjudged"], done["passed_over"]) == (code, ["Database x"], [])
    assert fit_text(objects, topology=REPORT)[1].endswith("Database x  not judged\n")


def test_a_custom_object_with_no_sign_of_a_pod_is_named_too(fit, fit_text):
    ingress = {**custom("Ingress", {}), "apiVersion": "networking.k8s.io/v1"}
    objects = [a_pod(box("app", 2)), custom("VirtualMachine", {"size": "huge"}), ingress]
    done = fit(objects, "--strict", topology=REPORT)
    assert (done["code"], done["unjudged"], done["passed_over"]) == (0, [], ["VirtualMachine x"])
    assert "with no pod template: VirtualMachine x." in fit_text(objects, topology=REPORT)[2]
