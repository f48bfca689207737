"""Batch capacity, suppression, the Node's reservation and topology reports, on one node."""

import json

import pytest
from kubernetes.utils import parse_quantity

from tests.lab.harness import (
    KUBECONFIG,
    LAB_DIR,
    becomes,
    cpu_ids,
    eventually,
    faults,
    impacts,
    run,
)
from tests.lab.pod_story import MARKINGS, ONE_CPU
from tests.support.machines import SHARED as SHARED_DATA

pytestmark = pytest.mark.lab

PROFILE = """version: 1
reserved: {cpus: 2}
isolated: {cpuset: 10-11}
pools:
  reclaimed: {cpuset: 8-9}
qos:
  namespaces: {dedicated: [default]}
colocation:
  batch: {cpuThreshold: 80%, cpuPolicy: maxUsageRequest, window: 10s}
  suppression: {threshold: 75%}
"""
SHARED, OWN = "2-7", "8-9"
BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
ANNOTATION = "node.koordinator.sh/reservation"
REPORT = "noderesourcetopologies.topology.node.k8s.io"
UPSTREAM_CRD = SHARED_DATA / "vectors/noderesourcetopologies.crd.yaml"

# Each round repairs a tampered file after it has moved pods, so repairs count rounds.
LOAD_FOR_TWO_ROUNDS = """
round() {{ echo x >> $config; while grep -q '^x' $config; do sleep 0.3; done; }}
config=/etc/nodetune/agent.json
round
for each in 1 2 3; do
    sh -c 'echo $$ > "$0"/cgroup.procs; while :; do :; done' {cgroup} >/dev/null 2>&1 &
    loops="$loops $!"
done
round; round
grep Cpus_allowed_list /proc/{job}/status
kill $loops
"""


def batch(millis):
    return {key: {BATCH_CPU: str(millis), BATCH_MEMORY: "64Mi"} for key in ("requests", "limits")}


def int_of(quantity):
    return int(parse_quantity(quantity))


def offered(lab):
    return int_of(lab.allocatable(BATCH_CPU) or "0")


def start_job(lab):
    """Kubelet rejects a pod that reaches it before the offer does. As a Job would, replace it."""

    def phase():
        found = lab.get("pod", "job")["status"]
        if found["phase"] == "Failed":
            assert found["reason"].startswith("OutOfkubernetes.io/batch-"), found
            lab.delete_pods("job")
            lab.create_pod("job", batch(3000))
        return found["phase"]

    becomes(lambda: offered(lab) >= 3000, True)
    lab.create_pod("job", batch(3000))
    becomes(phase, "Running", 300)


def cgroup_of(lab, pod):
    return "/sys/fs/cgroup" + lab.ssh(f"cut -d: -f3 /proc/{lab.pod_pids()[pod]}/cgroup")


def limits(lab):
    return lab.ssh(f"cd {cgroup_of(lab, 'job')}/..; cat cpu.weight cpu.max memory.max").splitlines()


def on_cluster(lab, *arguments, exits=0):
    command = [*lab.command, *arguments, "--kubeconfig", KUBECONFIG]
    done = run(command, check=False, env=lab.environment, cwd=lab.home)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stdout


def of_zone(lab, zone, resource="cpu"):
    zones = {each["name"]: each for each in lab.get(REPORT, "node1")["zones"]}
    return next(each for each in zones[zone]["resources"] if each["name"] == resource)


def assert_borrows(lab):
    assert cpu_ids(OWN) < cpu_ids(lab.pod_cpus()["job"]) <= cpu_ids("2-9")
    assert len(cpu_ids(lab.pod_cpus()["job"])) >= 4


@pytest.fixture(scope="module")
def before(lab):
    """Upstream's CRD where it is at hand, and ours otherwise."""
    options = ["--no-crd"] if UPSTREAM_CRD.exists() else []
    manifests = run([*lab.command, "manifests", *options], env=lab.environment).stdout
    manifests += f"\n---\n{UPSTREAM_CRD.read_text()}" if options else ""
    lab.kubectl("apply", "-f", "-", stdin=manifests)
    yield lab.state()
    lab.kubectl("delete", "-f", "-", stdin=manifests)


def test_the_scheduler_places_batch_pods_that_fit_and_no_other(lab, before):
    assert faults(lab.nodetune("apply", PROFILE)) == {}
    lab.create_pod("greedy", batch(7000))
    lab.start_pods(web={"requests": {"cpu": "100m"}})
    start_job(lab)
    assert 3000 <= offered(lab) <= 6000
    (condition,) = lab.get("pod", "greedy")["status"]["conditions"]
    assert f"Insufficient {BATCH_CPU}" in condition["message"]
    lab.delete_pods("greedy")
    becomes(lambda: limits(lab), ["118", "300000 100000", str(64 << 20)])
    assert "× 80% −" in on_cluster(lab, "status", "node1")


@pytest.mark.full
def test_load_calls_the_loan_in_within_two_rounds_and_it_grows_back(lab):
    eventually(lambda: assert_borrows(lab))
    script = LOAD_FOR_TWO_ROUNDS.format(cgroup=cgroup_of(lab, "web"), job=lab.pod_pids()["job"])
    assert lab.ssh(script).split()[-1] == OWN
    eventually(lambda: assert_borrows(lab))
    assert lab.pod_cpus()["web"] == SHARED


@pytest.mark.full
def test_kubelet_restarts_while_capacity_is_low_kill_no_pod(lab):
    lab.start_pods(big={"requests": {"cpu": "5"}})
    becomes(lambda: offered(lab), 3000)
    pids = lab.pod_pids()
    for _ in range(2):
        lab.restart_kubelet()
    lab.start_pods(late={})  # so kubelet has admitted the others again
    assert {each["status"]["phase"] for each in lab.get("pods")["items"]} == {"Running"}
    assert (pids.items() <= lab.pod_pids().items(), offered(lab)) == (True, 3000)
    lab.delete_pods("big", "late")


@pytest.mark.full
def test_a_stopped_agent_offers_nothing_new_and_limits_outlast_a_reload(lab):
    becomes(lambda: offered(lab) > 3000, True)
    lab.ssh("systemctl stop nodetune-agent; systemctl daemon-reload")
    assert (offered(lab), limits(lab)) == (3000, ["118", "300000 100000", str(64 << 20)])
    lab.ssh("systemctl start nodetune-agent")
    becomes(lambda: offered(lab) > 3000, True)


@pytest.mark.full
def test_an_annotation_moves_pods_off_its_cores_and_its_removal_gives_them_back(lab):
    pids = lab.pod_pids()
    lab.kubectl("annotate", "node", "node1", f'{ANNOTATION}={{"resources": {{"cpu": "2"}}}}')
    eventually(lambda: lab.ssh("test -e /var/lib/nodetune/reservation.json"))
    becomes(lambda: lab.pod_cpus()["web"], "2-5")
    assert not cpu_ids(lab.pod_cpus()["job"]) & cpu_ids("6-7")
    becomes(lambda: of_zone(lab, "node-1")["allocatable"], "4")
    reported = lab.get(REPORT, "node1")["metadata"]["annotations"][ANNOTATION]
    assert json.loads(reported)["reservedCPUs"] == "6-7"
    assert faults(lab.nodetune("verify", PROFILE, exits=3)) == {f"Node {ANNOTATION}": "pending"}
    lab.kubectl("annotate", "--overwrite", "node", "node1", f"{ANNOTATION}=two")
    becomes(lambda: any("last good value" in each for each in lab.warnings_about("node1")), True)
    assert lab.pod_cpus()["web"] == "2-5"
    lab.kubectl("annotate", "node", "node1", f"{ANNOTATION}-")
    becomes(lambda: lab.pod_cpus()["web"], SHARED)
    assert lab.pod_pids() == pids


@pytest.mark.full
def test_the_report_follows_a_dedicated_pod_and_fit_agrees_with_the_agent(lab):
    file = lab.home / "pod.json"
    file.write_text(json.dumps(lab.pod_manifest("db", ONE_CPU, MARKINGS["dedicated"])))
    assert of_zone(lab, "node-1")["available"] == "2"
    on_cluster(lab, "fit", file)
    lab.create_pod("db", ONE_CPU, MARKINGS["dedicated"])
    becomes(lambda: of_zone(lab, "node-1")["available"], "0")
    verdict = on_cluster(lab, "fit", file, exits=1)
    lab.create_pod("db2", ONE_CPU, MARKINGS["dedicated"])
    lab.wait_ready("db", "db2")
    assert (lab.pod_cpus()["db"], lab.pod_cpus()["db2"]) == ("10-11", SHARED)
    arithmetic = "2 isolated − 2 assigned leaves 0"
    assert arithmetic in lab.warnings_about("db2")[0] and arithmetic in verdict
    lab.delete_pods("db2", "db")
    becomes(lambda: of_zone(lab, "node-1")["available"], "2")


@pytest.mark.parametrize("verb", [("label", REPORT, "node1", "a=b"), ("delete", REPORT, "node1")])
@pytest.mark.full
def test_one_node_cannot_write_anothers_report(lab, verb):
    kubectl = [LAB_DIR / "bin/kubectl", "--kubeconfig", LAB_DIR / "pki/node2.kubeconfig"]
    done = run([*kubectl, *verb], check=False)
    assert done.returncode and "forbidden" in done.stderr.lower()
    report = json.dumps({**lab.get(REPORT, "node1"), "topologyPolicies": ["None"]})
    done = run([*kubectl, "replace", "-f", "-"], check=False, input=report)
    assert done.returncode and "ValidatingAdmissionPolicy" in done.stderr


@pytest.mark.full
def test_an_apply_folds_the_reservation_into_kubelets(lab):
    lab.kubectl("annotate", "node", "node1", f'{ANNOTATION}={{"reservedCPUs": "2-3"}}')
    becomes(lambda: lab.pod_cpus()["web"], "4-7")
    assert "kubelet-restart" in impacts(lab.nodetune("apply", PROFILE))
    becomes(lambda: lab.allocatable("cpu"), "8")
    eventually(lambda: lab.assert_verified(PROFILE))
    lab.kubectl("annotate", "node", "node1", f"{ANNOTATION}-")
    becomes(lambda: lab.pod_cpus()["web"], SHARED)


@pytest.mark.full
def test_a_quota_in_place_of_a_loan_and_eviction_under_memory_pressure(lab):
    by_quota = PROFILE.replace("{threshold: 75%}", "{threshold: 10%, policy: quota}")
    lab.nodetune("apply", by_quota)
    becomes(lambda: (lab.pod_cpus()["job"], limits(lab)[1]), ("2-9", "200000 100000"))
    lab.nodetune("apply", f"{PROFILE}  eviction: {{memoryThreshold: 3%}}\n")
    becomes(lambda: set(lab.pod_cpus()), {"web"})
    assert "Reclaimed pods leave first" in lab.warnings_about("job")[0]
    lab.nodetune("apply", PROFILE)
    becomes(lambda: len(lab.get("pods")["items"]), 1)
    start_job(lab)


def test_remove_takes_back_limits_capacity_and_the_report(lab, before):
    assert f"pods hold 3000 of {BATCH_CPU}" in lab.nodetune("remove", exits=3)["error"]
    assert lab.nodetune("remove", None, "--allow", "drain")["warnings"] == []
    assert limits(lab) == ["1", "max 100000", "max"]
    assert (lab.state(), lab.get(REPORT)["items"]) == (before, [])


@pytest.mark.full
def test_under_the_static_policies_quotas_work_and_the_report_is_kubelets(lab, before):
    static = (
        "version: 1\nreserved: {cpus: 2, memory: 300Mi}\n"
        "kubelet: {cpuManagerPolicy: static, memoryManagerPolicy: Static,\n"
        "  topologyManagerPolicy: single-numa-node}\n"
        "colocation: {batch: true, suppression: {policy: quota, threshold: 1%, minimum: 10%}}\n"
    )
    lab.delete_pods()
    lab.nodetune("apply", static)
    start_job(lab)
    becomes(lambda: limits(lab), ["118", "120000 100000", str(64 << 20)])
    file, six = lab.home / "pod.json", {"limits": {"cpu": "6", "memory": "64Mi"}}
    file.write_text(json.dumps(lab.pod_manifest("pinned", six)))
    on_cluster(lab, "fit", file)
    free = int_of(of_zone(lab, "node-1", "memory")["available"])
    lab.start_pods(pinned=six)
    assert lab.pod_cpus()["pinned"] == "6-11"
    becomes(lambda: of_zone(lab, "node-1")["available"], "0")
    becomes(lambda: int_of(of_zone(lab, "node-1", "memory")["available"]), free - (64 << 20))
    assert "node-0" in on_cluster(lab, "fit", file, exits=1)
    lab.delete_pods()
    lab.nodetune("remove")
