"""Two nodes and the real controller manager: a canary, drains and a reboot."""

import contextlib
import json
import subprocess

import pytest

from tests.lab.harness import KEY, KUBECONFIG, LAB_DIR, PORT, SCRIPTS, becomes, eventually, run, ssh

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"GRUB": "1", "CORES": "2"}
NONE = "version: 1\nreserved: {cpus: 2}\nkubelet: {cpuManagerPolicy: none, healthTimeout: 5m}\n"
STATIC = NONE.replace("none", "static")


@pytest.fixture(scope="module")
def pair(lab):
    try:
        lab.script("up.sh", "2", FRESH="1", CORES="2")
        lab.script("controller-manager.sh")
        yield lab
        lab.kubectl("delete", "deployments,poddisruptionbudgets", "--all", "--cascade=foreground")
        lab.kubectl("uncordon", "node1")
        becomes(lambda: lab.get("node", "node1")["spec"].get("taints"), None)
    finally:
        run(["bash", "-c", '. "$1"; stop kube-controller-manager', "bash", SCRIPTS / "env.sh"])
        lab.script("down.sh", "2")
        lab.kubectl("delete", "node", "node2", "--ignore-not-found")


@contextlib.contextmanager
def applying(lab, profile, options):
    hosts = [{"name": f"node{n}", "address": "127.0.0.1", "port": PORT + n - 1} for n in (1, 2)]
    group = {"profile": str(lab.profile_file(profile)), "user": "ops", "key": str(KEY)}
    group.update(kubeconfig=str(KUBECONFIG), context="lab", hosts=hosts)
    (lab.home / "pair.yaml").write_text(json.dumps({"version": 1, "groups": {"pair": group}}))
    arguments = f"apply -i pair.yaml -y --format json {options}".split()
    with subprocess.Popen(
        [*lab.command, *arguments],
        env=lab.environment,
        cwd=lab.home,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process, exits):
    hosts = json.loads(process.communicate()[0])["hosts"]
    assert process.returncode == exits, [host["error"] for host in hosts]
    return hosts


def apply(lab, profile, options="", exits=0):
    with applying(lab, profile, options) as process:
        return outcome(process, exits)


def cordoned(lab):
    nodes = lab.get("nodes")["items"]
    return [each["metadata"]["name"] for each in nodes if each["spec"].get("unschedulable")]


def pods(lab):
    return {
        each["metadata"]["name"]: each["spec"].get("nodeName")
        for each in lab.get("pods")["items"]
        if "deletionTimestamp" not in each["metadata"]
    }


def policy(number):
    return json.loads(ssh(number, "cat /var/lib/kubelet/cpu_manager_state"))["policyName"]


def set_budget(lab, available):
    lab.kubectl("patch", "pdb", "web", "-p", json.dumps({"spec": {"minAvailable": available}}))
    becomes(lambda: lab.get("pdb", "web")["status"]["disruptionsAllowed"], 2 - available)


@contextlib.contextmanager
def watched(kind, path):
    """Every value that the API server holds meanwhile, filled in at the end."""
    kubectl = [LAB_DIR / "bin/kubectl", "--kubeconfig", KUBECONFIG]
    command = [*kubectl, "get", kind, "--watch", "-o", f'jsonpath={path}{{"\\n"}}']
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            seen = [watch.stdout.readline().strip()]
            yield seen
            assert watch.poll() is None, "the watch ended early"
        finally:
            watch.kill()
        seen += map(str.strip, watch.stdout)


def test_a_change_that_breaks_kubelet_stops_at_the_canary(pair):
    # A stray file that nobody reads today, and that our --config-dir would wake.
    stray = (
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
        "imageGCHighThresholdPercent: 200\n"
    )
    for number in (1, 2):
        ssh(number, "cd /etc/kubernetes; mkdir kubelet.conf.d; cat > kubelet.conf.d/9.conf", stray)
    files = "find /etc /usr/local /var/lib/nodetune -type f -exec md5sum {} + 2>/dev/null | sort"
    untouched = f"systemctl show -P MainPID kubelet; stat -c %z /var/lib /etc/default; {files}"
    before = ssh(1, files), ssh(2, untouched)
    hosts = apply(pair, STATIC, exits=1)
    after = ssh(1, files), ssh(2, untouched)
    for number in (1, 2):
        ssh(number, "rm -r /etc/kubernetes/kubelet.conf.d")
    assert [host["result"] for host in hosts] == ["rolled-back", "skipped"]
    assert "imageGCHighThresholdPercent" in hosts[0]["error"]
    assert (after, ssh(1, "curl -s 127.0.0.1:10248/healthz")) == (before, "ok")


@pytest.fixture(scope="module")
def web(pair):
    """A replica pinned on each node, so that leaving the static policy needs a drain on both."""
    hosts = apply(pair, STATIC, "--canary 0 --wave 2")
    assert [(host["node"], host["wave"]) for host in hosts] == [("node1", 1), ("node2", 1)]
    selector = {"matchLabels": {"app": "web"}}
    spec = pair.pod_manifest("web", {"limits": {"cpu": "1", "memory": "32Mi"}})["spec"]
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "labelSelector": selector}
    spec["topologySpreadConstraints"] = [{**spread, "whenUnsatisfiable": "ScheduleAnyway"}]
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    for version, kind, content in (
        ("apps/v1", "Deployment", {"replicas": 2, "template": template}),
        ("policy/v1", "PodDisruptionBudget", {"minAvailable": 2}),
    ):
        head = {"apiVersion": version, "kind": kind, "metadata": {"name": "web"}}
        pair.create({**head, "spec": {"selector": selector, **content}})
    pair.kubectl("rollout", "status", "deployment/web", "--timeout=300s")
    assert sorted(pods(pair).values()) == ["node1", "node2"]
    return pair


def test_a_drain_that_a_budget_blocks_names_the_pod_and_keeps_an_operators_cordon(web):
    before = pods(web)
    web.kubectl("cordon", "node1")
    (host,) = apply(web, NONE, "--limit node1 --allow drain --drain-timeout 5s", exits=1)
    still_cordoned = cordoned(web)
    web.kubectl("uncordon", "node1")
    (blocker,) = (name for name, node in before.items() if node == "node1")
    assert f"pod default/{blocker} cannot be evicted" in host["error"]
    assert "disruption budget web" in host["error"]
    assert (pods(web), policy(1), still_cordoned) == (before, "static", ["node1"])


def test_a_drain_rolls_through_both_nodes_after_a_kill_and_the_deployment_stays_available(web):
    with applying(web, NONE, "--limit node1 --allow drain"):
        becomes(lambda: cordoned(web), ["node1"], 300)
    set_budget(web, 1)
    before = pods(web)
    with (
        watched("deployment/web", "{.status.availableReplicas}") as available,
        watched("nodes", "{.metadata.name} {.spec.unschedulable}") as cordons,
    ):
        hosts = apply(web, NONE, "--allow drain")
        web.kubectl("rollout", "status", "deployment/web", "--timeout=300s")
    assert [(host["result"], host["drained"]) for host in hosts] == [("changed", True)] * 2
    assert set(available) == {"1", "2"}
    assert cordons.index("node1") < cordons.index("node2 true")
    assert (policy(1), policy(2), cordoned(web)) == ("none", "none", [])
    assert not before.keys() & pods(web).keys()


def test_a_boot_argument_drains_and_reboots(pair):
    def boot_id():
        return ssh(1, "cat /proc/sys/kernel/random/boot_id")

    def has_rebooted():
        assert process.poll() is not None or boot_id() != first_boot

    first_boot, profile = boot_id(), NONE + "kernel: {boot: {arguments: [skew_tick=1]}}\n"
    options = "--limit node1 --allow drain,reboot --health-timeout 10m"
    with applying(pair, profile, options) as process:
        eventually(has_rebooted, 900)
        assert cordoned(pair) == ["node1"]
        pair.script("join.sh")  # the tunnel to the API server ended with the boot
        (host,) = outcome(process, exits=0)
    assert (host["result"], host["rebooted"], cordoned(pair)) == ("changed", True, [])
    assert "skew_tick=1" in ssh(1, "cat /proc/cmdline").split()
