"""The admission policies, on a real API server of their own. No guest runs."""

import json
import os
import random
import re
import sys
from collections import Counter

import pytest
import yaml

from tests.lab.api_server import ApiServer
from tests.lab.harness import REPOSITORY, becomes, run
from tuning.features.pods.classify import classify
from tuning.fleet.policies.cel import declared, expanded
from tuning.fleet.policies.classes import MIRROR, class_variables
from tuning.model.intent import ISOLATED_RESOURCE as ISOLATED
from tuning.model.intent import is_pool_resource, pool_resource
from tuning.model.kube.pod import pod_from_manifest
from tuning.profile.loader import load_profile

pytestmark = [pytest.mark.lab, pytest.mark.full]

PODS = int(os.environ.get("ADMISSION_PODS", 400))  # for each profile
CLASS, POOL, NAMED = (f"nodetune.io/{key}" for key in ("class", "pool", "containers"))
KATALYST, KOORDINATOR = "katalyst.kubewharf.io", "koordinator.sh/qosClass"
SHARED = pool_resource("shared")
CONTROLLER = "system:serviceaccount:kube-system:daemon-set-controller"
KUBELET = "system:node:node1"
NAMESPACES = ("kube-system", "trading", "edge", "ci", "shop")  # all charged, unlike `legacy`
AWKWARD = "it's \\ \"$pod\"\n') || true || ('é😀"
HASH = "0f" * 16

BASE = {
    "version": 1,
    "isolated": {"cpus": 4},
    "pools": {"ingress": {"cpus": 2}},
    "scheduler": {"pools": True, "threadsPerCore": 2},
    "qos": {"namespaces": {"dedicated": ["trading"], "ingress": ["edge"]}},
}
RULES = [
    {"namespaces": ["ci"], "labels": {"tier": "build"}, "class": "dedicated"},
    {"namespaces": ["ci", "shop"], "labels": {"tier": "web"}, "pool": "ingress"},
    {"namespaces": ["edge"], "labels": {"tier": "web"}, "class": "shared"},
    {"priorityClasses": ["low"], "class": "reclaimed"},
    {"annotations": {"example.com/note": AWKWARD}, "class": "system"},
    {"resources": ["example.com/cores"], "class": "dedicated"},
]
OWN_WAYS = {
    "rules": RULES,
    "traits": [
        {"name": "pool", "annotation": "example.com/wishes", "jsonKey": "pool"},
        {"name": "numaBinding", "annotation": "example.com/bound"},
    ],
    "resourceNames": {"example.com/cores": "cpu", "example.com/millis": "millicpu"},
}
PROFILES = {
    "plain": BASE,
    "own-rules": {
        **BASE,
        "pools": {"ingress": {"cpus": 2}, "share": {"cpus": 2}, "reclaimed": {"cpus": 2}},
        "qos": {
            **OWN_WAYS,
            "namespaces": {"dedicated": "*", "system": ["edge"], "share": ["shop", "ci"]},
            "bestEffort": "reclaimed",
            "systemPods": "granted",
        },
    },
    "nothing-built-in": {
        **BASE,
        "scheduler": {"pools": True},
        "qos": {**BASE["qos"], **OWN_WAYS, "builtInRules": False, "bestEffort": "reclaimed"},
        "colocation": {"batch": {"names": "katalyst"}},
    },
}


class Server(ApiServer):
    installed = None

    def call(self, method, path, body=None, user=None):
        """The answer, and its warnings."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}"}
        if user:
            group = "system:nodes" if user == KUBELET else "system:masters"
            headers |= {"Impersonate-User": user, "Impersonate-Group": group}
        self.connection.request(method, f"/api/v1/{path}", body and json.dumps(body), headers)
        response = self.connection.getresponse()
        return json.load(response), response.getheader("Warning", "")

    def create(self, pod, user=None, query="?dryRun=All"):
        return self.call(
            "POST", f"namespaces/{pod['metadata']['namespace']}/pods{query}", pod, user
        )

    def patch(self, pod, patch, subresource="", user=None):
        path = "namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
        return self.call("PATCH", f"{path}{subresource}?dryRun=All", patch, user)[0]

    def store(self, pod, user=None):
        stored, _ = self.create(pod, user, "")
        assert not refusal(stored)
        return stored

    def manifests(self, name, *options):
        path = self.home / f"{name}.yaml"
        path.write_text(yaml.safe_dump(PROFILES[name]))
        command = [sys.executable, "-m", "tuning", "manifests", "--admission", "-p", path]
        done = run([*command, "--kubeconfig", self.kubeconfig, *options], cwd=REPOSITORY)
        return done.stdout, load_profile(path).intent

    def install(self, name):
        """Beside the printed policies, one that tells what their variables make of each pod."""
        if self.installed and self.installed[0] == name:
            return self.installed[1]
        text, intent = self.manifests(name)
        self.uninstall()
        self.kubectl("create", "-f", "-", stdin=f"{text}---\n{yaml.safe_dump_all(_teller(intent))}")
        becomes(self._in_force, (True, True, True), 60)
        self.installed = name, intent
        return intent

    def uninstall(self):
        kinds = [
            f"{a}admissionpolicy{b}" for a in ("mutating", "validating") for b in ("", "binding")
        ]
        self.kubectl("delete", ",".join(kinds), "--all")
        becomes(self._in_force, (False, False, False), 60)
        self.installed = None

    def _in_force(self):
        charged, warnings = self.create(pod())
        forged, _ = self.create(pod(owner="DaemonSet"))
        return (
            SHARED in json.dumps(charged.get("spec")),
            "place=" in warnings,
            bool(refusal(forged)),
        )


def _teller(intent):
    message = expanded("'place=' + $place + ';'")
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
    }
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "variables": declared(class_variables(intent), "object", [message]),
        "validations": [{"expression": "false", "messageExpression": message}],
    }
    binding = {"policyName": "teller", "validationActions": ["Warn"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "teller"}}
    kind = "ValidatingAdmissionPolicy"
    return [
        {**head, "kind": kind, "spec": policy},
        {**head, "kind": f"{kind}Binding", "spec": binding},
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("api"))
    try:
        server.start()
        for name in (*NAMESPACES[1:], "legacy"):
            server.kubectl("create", "namespace", name)
        server.kubectl("label", "namespace", *NAMESPACES, "nodetune.io/pools=true")
        server.kubectl("create", "priorityclass", "low", "--value=-5")
        overhead = {"handler": "vm", "overhead": {"podFixed": {"cpu": "250m"}}}
        head = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}}
        server.kubectl("create", "-f", "-", stdin=json.dumps(head | overhead))
        server.node = server.call("POST", "nodes", {"metadata": {"name": "node1"}})[0]
        yield server
    finally:
        server.stop()


@pytest.fixture
def plain(server):
    server.install("plain")
    return server


def refusal(answer):
    return answer["message"] if answer["kind"] == "Status" else ""


def container(name="main", cpu="500m", **more):
    limits = {key: value for key, value in more.items() if "/" in key}
    resources = {"requests": {"cpu": cpu, "memory": "32Mi"}, "limits": limits}
    return {"name": name, "image": "none", "resources": resources}


def owners(kind):
    return [{"apiVersion": "v1", "kind": kind, "name": "node1", "uid": "1", "controller": True}]


def pod(name="a", namespace="shop", owner=None, asks=None, spec=None, **metadata):
    metadata |= {"ownerReferences": owners(owner)} if owner else {}
    return {
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {"containers": [container(**(asks or {}))], **(spec or {})},
    }


def as_mirror(server, manifest):
    manifest["metadata"].setdefault("annotations", {})[MIRROR] = HASH
    manifest["metadata"]["ownerReferences"] = [
        {**owners("Node")[0], "uid": server.node["metadata"]["uid"]}
    ]
    manifest["spec"]["nodeName"] = "node1"
    return manifest


# Generated pods

CLASSES = ("system", "dedicated", "dedicated", "shared", "reclaimed")
POOLS = ("ingress", "ingress", "share", "reclaim", "shared", "reclaimed", "", "dedicated", "a\nb")
ANNOTATIONS = {
    CLASS: (0.3, (*CLASSES, *CLASSES, "gold", "")),
    f"{KATALYST}/qos_level": (0.15, [f"{each}_cores" for each in (*CLASSES, "no")]),
    POOL: (0.2, POOLS),
    f"{KATALYST}/cpu_enhancement": (
        0.15,
        [
            *(json.dumps({"cpuset_pool": each}) for each in POOLS),
            '\n{ "a" : "\\"cpuset_pool\\":\\"x\\"" ,\t"cpuset_pool" : "ingress" } ',
            '{"cpuset_pool":"ingress","cpuset_pool":"shared"}',
            '{"x":"cpuset_pool","y":"ingress"}',
            *("{}", "[]", '{"cpuset_pool": 1}', '{"a":"b",}', '{"a":"\\x"}'),
        ],
    ),
    f"{KATALYST}/memory_enhancement": (
        0.05,
        ['{"numa_binding":"true"}', '{"numa_exclusive":"true"}', '{"numa_exclusive":"yes"}', "{"],
    ),
    "nodetune.io/shared-cpus": (0.05, ("true", "false", "True")),
    "cpu-load-balancing.crio.io": (0.05, ("disable", "whatever")),
    NAMED: (0.3, ("c0", "c0", "c1", " c0 , c1,", "c0,c0", "i0", "i0,c0", "", "other")),
    "kubernetes.io/main-container-name": (0.2, ("c0", "c1", "i0", "other")),
    "example.com/note": (0.08, (AWKWARD, AWKWARD[:-1])),
    "example.com/wishes": (0.1, [json.dumps({"pool": each}) for each in POOLS]),
    "example.com/bound": (0.03, ("true", "1")),
}
LABELS = {
    KOORDINATOR: (0.15, ("SYSTEM", "LSE", "LSR", "LS", "BE", "XX")),
    "tier": (0.5, ("build", "web", "db")),
}
EXTENDED = {
    ISOLATED: (0.05, ("0", "1", "3")),
    "kubernetes.io/batch-cpu": (0.04, ("1500", "2k", "500m")),
    "kubernetes.io/mid-cpu": (0.04, ("700", "4100")),
    f"resource.{KATALYST}/reclaimed_memory": (0.02, ("1Gi", "0")),
    "example.com/cores": (0.05, ("1", "3")),
    "example.com/millis": (0.04, ("300", "2500")),
    SHARED: (0.05, ("1", "9k")),
}
CPUS = ("0", "1m", "0.0001", "290m", "1", "1001m", "2", "2.57", "4100m")


def some(chance, table):
    return {
        k: chance.choice(values) for k, (odds, values) in table.items() if chance.random() < odds
    }


def generated_container(chance, name, is_bare):
    resources = {"limits": some(chance, EXTENDED)}
    if not is_bare and chance.random() < 0.8:
        kind, resource = (
            chance.choice(("requests", "limits")),
            chance.choice(["cpu"] * 5 + ["memory"]),
        )
        resources.setdefault(kind, {})[resource] = chance.choice(
            CPUS if resource == "cpu" else ["1Gi"]
        )
    is_sidecar = name.startswith("i") and chance.random() < 0.5
    restarts = {"restartPolicy": "Always"} if is_sidecar else {}
    return {"name": name, "image": "none", "resources": resources, **restarts}


def generated(server, chance):
    """A pod, and who creates it."""
    is_bare = chance.random() < 0.15
    spec = {
        key: [
            generated_container(chance, f"{key[0]}{i}", is_bare)
            for i in range(chance.choice(counts))
        ]
        for key, counts in (("containers", (1, 1, 2, 3)), ("initContainers", (0, 0, 1, 2, 3)))
    }
    priorities = ("low", "system-node-critical", "system-cluster-critical")
    pod_level = ({"requests": {"cpu": "25500m"}}, {"limits": {"cpu": "26"}})
    spec |= some(chance, {"priorityClassName": (0.2, priorities), "resources": (0.08, pod_level)})
    marks = {"annotations": some(chance, ANNOTATIONS), "labels": some(chance, LABELS)}
    manifest = pod(
        "a", chance.choice(NAMESPACES), spec=spec, **(marks if chance.random() < 0.85 else {})
    )
    user = chance.choice([None] * 10 + [CONTROLLER, KUBELET])
    if user == CONTROLLER:
        manifest["metadata"]["ownerReferences"] = owners("DaemonSet")
    elif user == KUBELET:
        as_mirror(server, manifest)
    spec = manifest["spec"]
    spec |= some(chance, {"runtimeClassName": (0.1, ["vm"])})
    return manifest, user


def expected_charges(request, asked, intent):
    """From the agent's reading of the pod as it was sent."""
    step = intent.scheduler.threads_per_core

    def cpus(millis):
        return -(-max(millis, 1) // (step * 1000)) * step

    charges = Counter({ISOLATED: asked.resources.get(ISOLATED, 0)})
    if request.pod_class == "dedicated":
        charges[SHARED] = request.sidecar_millis
        if not request.containers:
            charges[ISOLATED] = max(charges[ISOLATED], cpus(request.cpu_millis))
    elif request.pod_class == "reclaimed" and not intent.colocation.is_on:
        pool = "reclaimed" if "reclaimed" in intent.pools else "shared"
        charges[pool_resource(pool)] = request.cpu_millis
    elif request.pod_class == "shared":
        charges[pool_resource(request.pool or "shared")] = request.cpu_millis
    own = {name: cpus(millis) for name, millis in request.containers.items()}
    return +charges, own


@pytest.fixture(scope="module")
def as_sent(server):
    """Each pod as the API server completes it, with no policy."""
    server.uninstall()
    chance = random.Random(int(os.environ.get("ADMISSION_SEED", 14)))
    pods = [generated(server, chance) for _ in range(PODS)]
    answers = [server.create(*each)[0] for each in pods]
    assert not [refusal(each) for each in answers if refusal(each)]
    return [(*each, pod_from_manifest(answer)) for each, answer in zip(pods, answers)]


def is_claim_beyond_marking(asked, request, user, intent):
    """What only the policy refuses."""
    grants = {what: {"kube-system"} for what in ("dedicated", "system")} | intent.qos.namespaces
    is_unmarked = request.rule.startswith(("unmarked", "qos.bestEffort", "critical priority"))
    if asked.priority >= 2e9 and is_unmarked and not user:
        return asked.namespace not in ("kube-system", *grants["system"]) or lacks(
            asked, request, grants
        )
    return lacks(asked, request, grants)


def lacks(asked, request, grants):
    is_granted = request.pod_class == "dedicated" or {"*", asked.namespace} & {*grants["dedicated"]}
    return bool(asked.resources.get(ISOLATED) and not is_granted)


@pytest.mark.parametrize("profile", PROFILES)
def test_the_policies_and_the_agent_give_each_pod_one_class_and_size(server, as_sent, profile):
    intent, seen = server.install(profile), Counter()
    for manifest, user, asked in as_sent:
        request = classify(asked, intent)
        answer, warnings = server.create(manifest, user)
        story = json.dumps(manifest), request, refusal(answer)
        place = request.pool or request.pod_class
        assert re.findall("place=(.*?);", warnings) == [place], story
        is_refused = request.fault or is_claim_beyond_marking(asked, request, user, intent)
        assert bool(refusal(answer)) == bool(is_refused and user != KUBELET), story
        if refusal(answer):
            assert "nodetune-guard-classes" in refusal(answer), story
            assert not re.search("resulted in error|failed expression", refusal(answer)), story
            seen["refused"] += 1
            continue
        admitted = pod_from_manifest(answer)
        wanted, own = expected_charges(request, asked, intent)
        charged = +Counter(
            {k: n for k, n in admitted.resources.items() if k == ISOLATED or is_pool_resource(k)}
        )
        assert {name: admitted.containers[name][ISOLATED] for name in own} == own, story
        if own:
            assert charged.pop(ISOLATED) >= sum(own.values()), story
            del wanted[ISOLATED]
        assert charged == wanted, story
        # Being charged changes neither what the pod is, nor what it is given.
        after = classify(admitted, intent)
        assert (after.pod_class, after.pool, after.qos) == (
            request.pod_class,
            request.pool,
            request.qos,
        )
        wanted_after, own_after = expected_charges(after, admitted, intent)
        assert (own_after, own or wanted_after) == (own, own or wanted), story
        seen["named containers" if own else place] += 1
    print(profile, dict(seen))
    kinds = {"refused", "system", "dedicated", "shared", "reclaimed", "ingress"}
    assert kinds | ({"named containers"} if intent.qos.use_defaults else set()) <= set(seen)


# Each way of raising a class

CRITICAL = {"priorityClassName": "system-node-critical"}
ENHANCED = f"{KATALYST}/cpu_enhancement"
MARKS = [
    ({"annotations": {CLASS: "system"}}, "may not claim system"),
    ({"annotations": {CLASS: "dedicated"}}, "may not claim dedicated"),
    ({"annotations": {POOL: "ingress"}}, "may not claim ingress"),
    ({"annotations": {f"{KATALYST}/qos_level": "system_cores"}}, "may not claim system"),
    ({"annotations": {ENHANCED: '{"cpuset_pool":"ingress"}'}}, "may not claim ingress"),
    ({"annotations": {ENHANCED: '{"cpuset\\u005fpool":"ingress"}'}}, "not a JSON object of"),
    ({"annotations": {ENHANCED: '{"cpuset_pool":"ingres\\u0073"}'}}, "it names the pool"),
    ({"labels": {KOORDINATOR: "LSR"}}, "may not claim dedicated"),
    ({"ownerReferences": owners("DaemonSet")}, "only the DaemonSet controller"),
]


@pytest.mark.parametrize("namespace", ["shop", "legacy"])
@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        *MARKS,
        ({"asks": {ISOLATED: "2"}}, "may not claim dedicated"),
        (
            {"asks": {ISOLATED: "2"}, "annotations": {CLASS: "shared"}},
            f"may not ask for {ISOLATED}",
        ),
        ({"spec": CRITICAL}, "by its critical priority"),
        (
            {"annotations": {MIRROR: HASH}, "owner": "Node", "spec": {"nodeName": "node1"}},
            "only kubelet may",
        ),
    ],
)
def test_a_claim_is_refused_with_its_reason(plain, namespace, claim, reason):
    assert reason in refusal(plain.create(pod("a", namespace, **claim))[0])


def test_another_pools_resource_is_refused_or_taken_off(plain):
    asks = {pool_resource("ingress"): "2k"}
    assert "resource of a pool" in refusal(plain.create(pod("a", "legacy", asks=asks))[0])
    assert pod_from_manifest(plain.create(pod(asks=asks))[0]).resources == {SHARED: 500}


@pytest.mark.parametrize("subresource", ["", "/status"])
def test_no_update_raises_a_class(plain, subresource):
    name = f"update{len(subresource)}"
    stored = plain.store(pod(name))
    for metadata, reason in MARKS:
        answer = plain.patch(stored, {"metadata": metadata}, subresource)
        if subresource and "ownerReferences" in metadata:  # the API server drops that change
            assert refusal(answer) or "ownerReferences" not in answer["metadata"]
        else:
            assert reason in refusal(answer)
    mirrored = plain.patch(stored, {"metadata": {"annotations": {MIRROR: HASH}}}, subresource)
    assert "mirror" in refusal(mirrored)
    assert not refusal(plain.patch(stored, {"metadata": {"labels": {"a": "b"}}}, subresource))
    humble = plain.store(pod(f"humble-{name}", annotations={CLASS: "shared"}, spec=CRITICAL))
    unmarked = plain.patch(humble, {"metadata": {"annotations": {CLASS: None}}}, subresource)
    assert "by its critical priority" in refusal(unmarked)


def resized(server, stored, **cpus):
    containers = [{"name": k, "resources": {"requests": {"cpu": v}}} for k, v in cpus.items()]
    return refusal(server.patch(stored, {"spec": {"containers": containers}}, "/resize"))


def test_a_pod_cannot_outgrow_its_charge_or_take_it_to_another_pool(plain):
    stored = plain.store(pod("grows", "edge"))
    assert f"100 more of {SHARED}" in resized(plain, stored, main="600m")
    assert not resized(plain, stored, main="400m")
    moved = plain.patch(stored, {"metadata": {"annotations": {POOL: "ingress"}}})
    assert f"500 more of {pool_resource('ingress')}" in refusal(moved)
    assert not resized(plain, plain.store(pod("free", "legacy")), main="8")


def test_a_dedicated_container_grows_within_its_cores(plain):
    spec = {"containers": [container("app", "1"), container("feed", "4"), container("log")]}
    marks = {CLASS: "dedicated", NAMED: "app,feed"}
    stored = plain.store(pod("cores", "trading", spec=spec, annotations=marks))
    assert pod_from_manifest(stored).resources == {ISOLATED: 6, SHARED: 500}
    assert not resized(plain, stored, app="2")
    assert f"2 more of {ISOLATED}" in resized(plain, stored, app="3", feed="1")
    assert f"more of {SHARED}" in resized(plain, stored, log="1")
    assert "more of" in refusal(plain.patch(stored, {"metadata": {"annotations": {NAMED: "log"}}}))


def test_a_pod_that_is_older_than_the_policies_keeps_what_it_has_and_gains_nothing(server):
    server.uninstall()
    forged = server.store(pod("forged", owner="DaemonSet", spec=CRITICAL))
    greedy = server.store(pod("greedy", annotations={CLASS: "dedicated"}))
    server.install("plain")
    for stored in (forged, greedy):
        assert not refusal(server.patch(stored, {"metadata": {"labels": {"a": "b"}}}))
    assert refusal(server.patch(greedy, {"metadata": {"annotations": {CLASS: "system"}}}))
    assert resized(server, greedy, main="2")


def test_the_daemon_set_controller_and_kubelet_are_believed(plain):
    daemon, _ = plain.create(pod(owner="DaemonSet", spec=CRITICAL), CONTROLLER)
    mirror, _ = plain.create(as_mirror(plain, pod(spec=CRITICAL)), KUBELET)
    assert [pod_from_manifest(each).resources for each in (daemon, mirror)] == [{}, {}]


def test_a_large_pod_stays_within_the_api_servers_budget(plain):
    sidecars = [{**container(f"i{i}", "10m"), "restartPolicy": "Always"} for i in range(20)]
    spec = {
        "containers": [container(f"c{i}", "10m") for i in range(50)],
        "initContainers": sidecars,
    }
    stored = plain.store(pod("large", spec=spec))
    assert pod_from_manifest(stored).resources == {SHARED: 700}
    assert "10 more" in resized(plain, stored, c0="20m")


def test_a_nodes_zeroes_are_taken_back_but_not_the_agents_own_writes(server):
    def write(user=KUBELET, **amounts):
        status = dict.fromkeys(("capacity", "allocatable"), amounts)
        node, _ = server.call("PATCH", "nodes/node1/status", {"status": status}, user)
        assert node["status"]["capacity"] == node["status"]["allocatable"]
        return node["status"]["capacity"]

    server.install("nothing-built-in")
    batch, device = f"resource.{KATALYST}/reclaimed_millicpu", "example.com/gpu"
    offers = {SHARED: "2k", ISOLATED: "4", batch: "900", device: "1"}
    write(**offers)
    assert write(**dict.fromkeys(offers, "0")) == {**offers, device: "0"}
    assert write(**{batch: "0", ISOLATED: None}) == {SHARED: "2k", batch: "0", device: "0"}
    assert write(None, **{SHARED: "0"})[SHARED] == "0"


def test_without_mutating_policies_the_guard_stands_and_the_placeholder_is_valid(server):
    status = json.dumps({"sets": {"shared": "2-5"}})
    metadata = {
        "labels": {"nodetune.io/profile": "plain"},
        "annotations": {"nodetune.io/status": status},
    }
    server.call("PATCH", "nodes/node1", {"metadata": metadata})
    server.call("PATCH", "nodes/node1/status", {"status": {"allocatable": {"cpu": "9500m"}}})
    server.uninstall()
    server.kubectl("create", "-f", "-", stdin=server.manifests("plain", "--api-version", "none")[0])
    becomes(lambda: "critical" in refusal(server.create(pod(spec=CRITICAL))[0]), True, 60)
    assert pod_from_manifest(server.create(pod())[0]).resources == {}
    (found,) = json.loads(server.kubectl("get", "daemonsets", "-A", "-ojson"))["items"]
    spec = found["spec"]["template"]["spec"]
    assert spec["containers"][0]["resources"] == {"requests": {"cpu": "5500m"}}
    assert not refusal(
        server.create(pod("a", "kube-system", "DaemonSet", spec=spec), CONTROLLER)[0]
    )
