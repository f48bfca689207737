"""The stock scheduler counts pools, and what pods hold outlasts kubelet's restarts."""

import json

import pytest

from tests.lab.harness import KUBECONFIG, SCRIPTS, becomes, eventually, faults, run

pytestmark = [pytest.mark.lab, pytest.mark.full]

PROFILE = """version: 1
reserved: {cpuset: 0-1}
isolated: {cpuset: 8-11}
pools:
  ingress: {cpuset: 4-5}
  reclaimed: {cpuset: 6-7}
scheduler: {pools: true, threadsPerCore: 2}
qos:
  namespaces: {dedicated: [default], ingress: [default]}
colocation:
  batch: {names: katalyst, cpuThreshold: 300%, memoryThreshold: 100%, window: 10s}
"""
SHARED, INGRESS = "nodetune.io/shared-millicpu", "nodetune.io/ingress-millicpu"
ISOLATED = "nodetune.io/isolated-cpu"
BATCH = "resource.katalyst.kubewharf.io/reclaimed_millicpu"
KOORDINATOR = "kubernetes.io/batch-cpu"
OFFERS = {SHARED: "2k", INGRESS: "2k", ISOLATED: "4"}
PLUGINS = "/var/lib/kubelet/device-plugins"
KEEPER = "mutatingadmissionpolicybinding/nodetune-keep-resources"

# Kubelet counts its own socket as a checkpoint, if that is made before it registers. Taking the
# socket away makes it lose that race every time.
RESTART_AS_IF_NEW = f"""
systemctl stop kubelet; rm -rf {PLUGINS}/*
systemd-run --quiet --collect --unit=lab-no-socket python3 -c '
import glob, os, time
while True:
    for path in glob.glob("{PLUGINS}/kubelet*"):
        try: os.unlink(path)
        except OSError: pass
    time.sleep(0.005)'
sleep 3; systemctl start kubelet
"""
LOG = "journalctl -ocat _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID kubelet)"


def restart(lab, as_if_new=False):
    """Whether kubelet set about zeroing."""
    lab.ssh(RESTART_AS_IF_NEW if as_if_new else "systemctl restart kubelet")
    try:
        lab.wait_for_kubelet()
        eventually(lambda: lab.ssh(f"{LOG} | grep 'Successfully registered node'"))
    finally:
        lab.ssh("systemctl stop lab-no-socket; true")
    lab.start_pods(late={})  # so kubelet has admitted the others again
    lab.delete_pods("late")
    return "Zero out resource" in lab.ssh(LOG)


def offers(lab):
    allocatable = lab.get("node", "node1")["status"]["allocatable"]
    return {name: allocatable.get(name) for name in OFFERS}


def statuses(lab, prefix=""):
    pods = lab.get("pods")["items"]
    return {
        e["metadata"]["name"]: e["status"] for e in pods if e["metadata"]["name"].startswith(prefix)
    }


def outcomes(lab, prefix=""):
    def outcome(status):
        refusals = [
            e.get("message")
            for e in status.get("conditions", [])
            if e.get("reason") == "Unschedulable"
        ]
        return refusals[0] if refusals else status.get("reason", status["phase"])

    return {name: outcome(status) for name, status in statuses(lab, prefix).items()}


def all_run(lab, pids):
    assert outcomes(lab) == dict.fromkeys(outcomes(lab), "Running")
    assert lab.pod_pids() == pids


def refusal(lab, manifest):
    try:
        lab.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(manifest))
    except AssertionError as error:
        return str(error)
    return ""


@pytest.fixture(scope="module")
def policies(lab):
    command = [
        "manifests",
        "--admission",
        "-p",
        lab.profile_file(PROFILE),
        "--kubeconfig",
        KUBECONFIG,
    ]
    return run([*lab.command, *command], env=lab.environment).stdout


@pytest.fixture(scope="module", autouse=True)
def before(lab, policies):
    state = lab.state()
    lab.kubectl("apply", "-f", "-", stdin=policies)
    lab.kubectl("label", "namespace", "default", "nodetune.io/pools=true")
    yield state
    lab.kubectl("label", "namespace", "default", "nodetune.io/pools-")
    lab.kubectl("delete", "--ignore-not-found", "-f", "-", stdin=policies)


def test_the_node_offers_its_pools(lab):
    host = lab.nodetune("apply", PROFILE)
    assert faults(host) == {}
    assert not any("placeholder" in each or "whole cores" in each for each in host["warnings"])
    becomes(lambda: offers(lab), OFFERS)
    becomes(lambda: lab.allocatable(BATCH) not in (None, "0"), True)


@pytest.mark.parametrize(
    ("prefix", "cpu", "annotations", "resource", "places"),
    [
        ("plain", "500m", {}, SHARED, ["2-3"] * 4),
        ("own", "100m", {"nodetune.io/class": "dedicated"}, ISOLATED, ["10-11", "8-9"]),
        ("edge", "900m", {"nodetune.io/pool": "ingress"}, INGRESS, ["4-5"] * 2),
    ],
)
def test_of_twenty_pods_those_that_fit_run(lab, prefix, cpu, annotations, resource, places):
    asked, metadata = {"requests": {"cpu": cpu}}, {"annotations": annotations}
    pods = [lab.pod_manifest(f"{prefix}-{index}", asked, metadata) for index in range(20)]
    lab.create({"apiVersion": "v1", "kind": "List", "items": pods})

    def waiting():
        found = outcomes(lab, prefix)
        names = [name for name in found if f"Insufficient {resource}" in found[name]]
        running = [name for name in found if found[name] == "Running"]
        assert (len(running), len(names)) == (len(places), 20 - len(places)), found
        return names

    lab.delete_pods(*eventually(waiting, 400))
    becomes(lambda: sorted(v for k, v in lab.pod_cpus().items() if k.startswith(prefix)), places)


def test_real_daemon_sets_and_static_pods_start_on_a_full_node_and_a_forgery_does_not(lab):
    pod = lab.pod_manifest("daemon", {"requests": {"cpu": "100m"}})
    pod["spec"]["priorityClassName"] = "system-node-critical"
    assert "by its critical priority" in refusal(lab, pod)
    template = {"metadata": {"labels": {"app": "daemon"}}, "spec": pod["spec"]}
    spec = {"selector": {"matchLabels": {"app": "daemon"}}, "template": template}
    lab.create(
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "daemon"}, "spec": spec}
    )
    static = lab.pod_manifest("static", {"requests": {"cpu": "100m"}})
    lab.ssh("cat > /etc/kubernetes/manifests/static.json", json.dumps(static))
    lab.script("controller-manager.sh")
    try:
        becomes(lambda: [lab.pod_cpus().get(e) for e in ("daemon", "static")], ["0-3"] * 2, 400)
        (name,) = statuses(lab, "daemon")
        owners = {"ownerReferences": lab.get("pod", name)["metadata"]["ownerReferences"]}
        assert "only the DaemonSet controller" in refusal(lab, lab.pod_manifest("copy", {}, owners))
    finally:
        lab.ssh("rm /etc/kubernetes/manifests/static.json")
        lab.kubectl("delete", "daemonset", "daemon", "--cascade=foreground", "--timeout=300s")
        run(["bash", "-c", '. "$1"; stop kube-controller-manager', "bash", SCRIPTS / "env.sh"])
    becomes(lambda: statuses(lab, "static") | statuses(lab, "daemon"), {})


def test_pods_outlive_three_restarts_and_one_without_the_agent(lab):
    """With no help from the cluster."""
    lab.kubectl("delete", KEEPER)
    lab.start_pods(job={"limits": {BATCH: "100"}})
    pids = lab.pod_pids()
    assert len(pids) == 9
    assert not restart(lab)
    assert not restart(lab, as_if_new=True)
    lab.ssh("systemctl stop nodetune-agent")
    assert not restart(lab, as_if_new=True)
    assert (offers(lab), lab.allocatable(BATCH)) == (OFFERS, "100")
    all_run(lab, pids)


def test_the_policy_alone_takes_back_kubelets_zeroes(lab, policies):
    lab.kubectl("apply", "-f", "-", stdin=policies)
    lab.ssh("rm /run/systemd/system/kubelet.service.d/*nodetune*; systemctl daemon-reload")
    pids = lab.pod_pids()
    assert restart(lab, as_if_new=True)
    assert (offers(lab), lab.allocatable(BATCH)) == (OFFERS, "100")
    all_run(lab, pids)


def test_with_neither_kubelet_kills_the_pods_and_the_agent_puts_the_figures_back(lab):
    def offer(amount):
        patch = json.dumps(
            {"status": {key: {KOORDINATOR: amount} for key in ("capacity", "allocatable")}}
        )
        lab.kubectl("patch", "node", "node1", "--subresource=status", "-p", patch)

    lab.kubectl("delete", KEEPER)
    offer("1k")
    assert restart(lab, as_if_new=True)
    assert offers(lab) == dict.fromkeys(OFFERS, "0")
    assert (lab.allocatable(BATCH), lab.allocatable(KOORDINATOR)) == ("0", "1k")
    offer(None)
    print("After the restart that zeroed them:", outcomes(lab))
    restart(lab)  # those that it admitted before it saw the zeroes die now
    becomes(lambda: set(outcomes(lab).values()), {f"OutOf{each}" for each in (*OFFERS, BATCH)})
    lab.delete_pods()
    lab.ssh("systemctl start nodetune-agent")
    becomes(lambda: offers(lab), OFFERS)


def test_a_pool_that_goes_is_withdrawn_once_no_pod_holds_it(lab, before):
    lab.start_pods(web={"requests": {"cpu": "300m"}})
    lab.nodetune("apply", PROFILE.replace("pools: true", "pools: false"))
    becomes(lambda: offers(lab), {SHARED: "300", INGRESS: None, ISOLATED: "4"})
    assert f"pods hold 300 of {SHARED}" in lab.nodetune("remove", exits=3)["error"]
    lab.delete_pods()
    lab.nodetune("apply", PROFILE)
    becomes(lambda: offers(lab), OFFERS)
    (warning,) = lab.nodetune("remove")["warnings"]
    assert warning.startswith("The Node will offer no pools")
    assert lab.state() == before
    assert "nodetune" not in lab.ssh(f"ls {PLUGINS}")
