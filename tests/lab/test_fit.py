"""`fit` beside kubelet's own admission, under the static policies and single-numa-node.

No container ever starts: each pod waits for a ConfigMap that does not exist, and kubelet has given
its verdict by then. A pod that is deleted by force holds nothing at the next admission.
"""

import json
import random

import pytest
from kubernetes.utils import parse_quantity

from tests.lab.harness import KUBECONFIG, becomes, cpu_ids, eventually, run

pytestmark = [pytest.mark.lab, pytest.mark.full]

PROFILE = """version: 1
reserved: {cpus: 2, memory: 300Mi}
kubelet:
  cpuManagerPolicy: static
  memoryManagerPolicy: Static
  topologyManagerPolicy: single-numa-node
"""
REPORTS = "noderesourcetopologies.topology.node.k8s.io"
ZONES = {"node-0": cpu_ids("0-5"), "node-1": cpu_ids("6-11")}  # each has about 1450Mi
# Kubelet also refuses a pod that is larger than the whole node, which `fit` does not judge.
MOST_MILLIS, MOST_MIB = 9000, 2100
ALIGNMENT_ERRORS = ("TopologyAffinityError", "UnexpectedAdmissionError")
PODS_A_ROUND = 17


def container(name, millis, memory, **more):
    return {
        "name": name,
        "image": "localhost/busybox:lab",
        "imagePullPolicy": "Never",
        "resources": {"limits": {"cpu": f"{millis}m", "memory": memory}},
        "volumeMounts": [{"name": "absent", "mountPath": "/absent"}],
        **more,
    }


def manifest(name, init, apps):
    spec = {
        "nodeName": "node1",
        "dnsPolicy": "Default",
        "enableServiceLinks": False,
        "volumes": [{"name": "absent", "configMap": {"name": "absent"}}],
        "initContainers": init,
        "containers": apps,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def generated(name, chance):
    while True:
        kinds = chance.choices(["init", "sidecar"], [3, 2], k=chance.choice([0, 1, 1, 2]))
        kinds += ["app"] * chance.choice([1, 2, 2, 3])
        millis = chance.choices([100, 1500, *range(1000, 8000, 1000)], k=len(kinds))
        mibs = chance.choices([32, 800, 1650], [8, 3, 1], k=len(kinds))
        # Small pods all fit, and would show little.
        if 6000 <= sum(millis) <= MOST_MILLIS and sum(mibs) <= MOST_MIB:
            break
    init, apps = [], []
    for index, (kind, cpu, mib) in enumerate(zip(kinds, millis, mibs)):
        more = {"restartPolicy": "Always"} if kind == "sidecar" else {}
        made = container(f"{kind}-{index}", cpu, f"{mib}Mi", **more)
        (apps if kind == "app" else init).append(made)
    if chance.random() < 0.08:  # Burstable
        apps[0]["resources"]["requests"] = {"memory": "16Mi"}
    return manifest(name, init, apps)


def a_round(seed):
    chance = random.Random(seed)
    return [generated(f"pod-{seed}-{index}", chance) for index in range(PODS_A_ROUND)]


def submitted(lab, pod):
    """The pod once kubelet has spoken: its first status says whether it is admitted."""

    def answered():
        found = lab.get("pod", pod["metadata"]["name"])
        assert "startTime" in found["status"]
        return found

    lab.create(pod)
    return eventually(answered)


def discard(lab, name):
    lab.kubectl("delete", "pod", name, "--force", "--grace-period=0", "--wait=false")


def homes_by_kubelet(lab, pod):
    """As `fit` words them, for the containers that keep CPUs of their own."""
    state = json.loads(lab.ssh("cat /var/lib/kubelet/cpu_manager_state"))
    return {
        f"{name} in {next(zone for zone in ZONES if cpu_ids(cpus) <= ZONES[zone])}"
        for name, cpus in state.get("entries", {}).get(pod["metadata"]["uid"], {}).items()
        if not name.startswith("init")
    }


def reported(lab):
    """For each zone, the free CPUs and the MiB that pods hold."""

    def of(zone):
        cpu, memory = (
            next(each for each in zone["resources"] if each["name"] == name)
            for name in ("cpu", "memory")
        )
        held = parse_quantity(memory["allocatable"]) - parse_quantity(memory["available"])
        return int(cpu["available"]), int(held) >> 20

    return [of(zone) for report in lab.get(REPORTS)["items"] for zone in report["zones"]]


def answers_of_fit(lab, pods):
    file = lab.home / "pods.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))
    command = [*lab.command, "fit", file, "--kubeconfig", KUBECONFIG, "--format", "json"]
    done = run(command, check=False, env=lab.environment, cwd=lab.home)
    document = json.loads(done.stdout)
    assert (document["error"], document["warnings"]) == (None, [])
    answers = [each for each in document["nodes"] if each["name"] == "node1"]
    assert len(answers) == len(pods)
    return answers


def assert_agreement(lab, pods):
    differences, admitted = [], 0
    for pod, answer in zip(pods, answers_of_fit(lab, pods)):
        found = submitted(lab, pod)
        is_admitted = found["status"]["phase"] != "Failed"
        if is_admitted:
            said = homes_by_kubelet(lab, found)
            agrees = answer["fits"] and said <= set(answer["reason"].split(", "))
        else:
            said = found["status"]["reason"], found["status"].get("message")
            agrees = not answer["fits"] and said[0] in ALIGNMENT_ERRORS
        discard(lab, pod["metadata"]["name"])
        admitted += is_admitted
        print(f"{answer['pod']}: kubelet: {said}; fit: {answer['reason']}")
        if not agrees:
            differences.append({"kubelet": said, "fit": answer["reason"], "pod": pod["spec"]})
    assert not differences, json.dumps(differences, indent=1, default=sorted)
    assert min(admitted, len(pods) - admitted) >= len(pods) // 3


@pytest.fixture(scope="module")
def tuned(lab):
    manifests = run([*lab.command, "manifests"], env=lab.environment).stdout
    lab.kubectl("apply", "-f", "-", stdin=manifests)
    lab.nodetune("apply", PROFILE)
    yield
    lab.kubectl("delete", "-f", "-", stdin=manifests)


def test_fit_agrees_with_kubelet_on_an_idle_node(lab, tuned):
    becomes(lambda: reported(lab), [(4, 0), (6, 0)])
    part_of_a_byte = manifest("part-of-a-byte", [], [container("app", 1000, "0.1Gi")])
    assert_agreement(lab, [*a_round(36), part_of_a_byte])


def test_and_beside_a_pod_that_has_split_a_core(lab, tuned):
    holder = submitted(lab, manifest("holder", [], [container("app", 1000, "77Mi")]))
    assert homes_by_kubelet(lab, holder) == {"app in node-0"}
    becomes(lambda: reported(lab), [(3, 77), (6, 0)])
    assert_agreement(lab, a_round(30))


def test_remove_takes_the_report_back(lab, tuned):
    lab.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
    becomes(lambda: lab.ssh("find /sys/fs/cgroup -name 'kubepods*-pod*' 2>/dev/null; true"), "")
    lab.nodetune("remove")
    assert lab.get(REPORTS)["items"] == []
