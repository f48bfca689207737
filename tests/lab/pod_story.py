"""Pods of every class, placed and held. The same story runs on cgroup v2 and on v1."""

import subprocess

import pytest

from tests.lab.containers import with_sidecar
from tests.lab.harness import (
    ALL_CPUS,
    BEST_EFFORT,
    BURSTABLE,
    GUARANTEED,
    SCRIPTS,
    becomes,
    cpu_ids,
    eventually,
    faults,
    impacts,
)

PROFILE = """version: 1
reserved: {cpus: 2}
isolated: {numaNodes: [1]}
wholeCores: false
pools:
  ingress: {cpuset: 4}
  reclaimed: {cpuset: 5}
qos:
  bestEffort: reclaimed
  namespaces: {dedicated: [default], ingress: [default], system: "*"}
blkio:
  - {device: /dev/vdb, control: bfq, weights: {system: 500, reclaimed: 10}}
"""
SHARED, ISOLATED = "2-3", "6-11"
KATALYST = "katalyst.kubewharf.io"
EXCLUSIVE = {
    "annotations": {
        f"{KATALYST}/qos_level": "dedicated_cores",
        f"{KATALYST}/memory_enhancement": '{"numa_binding":"true","numa_exclusive":"true"}',
    }
}
ONE_CPU = {"limits": {"cpu": "1", "memory": "32Mi"}}
MARKINGS = {
    "system": {"labels": {"koordinator.sh/qosClass": "SYSTEM"}},
    "dedicated": {"annotations": {"nodetune.io/class": "dedicated"}},
    "shared": {"annotations": {f"{KATALYST}/qos_level": "shared_cores"}},
    "ingress": {"annotations": {"nodetune.io/pool": "ingress"}},
    "reclaimed": {"labels": {"koordinator.sh/qosClass": "BE"}},
}
PARTITIONED = {
    "annotations": {"nodetune.io/class": "dedicated", "nodetune.io/cpu-partition": "true"}
}
SIZES = {"g": GUARANTEED, "b": BURSTABLE, "e": BEST_EFFORT}
POOLS = {"system": "0-3", "shared": SHARED, "ingress": "4", "reclaimed": "5"}


def start_every_class(lab):
    names = [f"{marking}-{size}" for marking in MARKINGS for size in SIZES]
    for name in names:
        marking, size = name.split("-")
        lab.create_pod(name, SIZES[size], MARKINGS[marking])
    lab.wait_ready(*names)
    return names


def assert_every_class_in_place(lab, pools=POOLS):
    found = lab.pod_cpus()
    dedicated = sorted(found.pop(f"dedicated-{size}", "") for size in SIZES)
    assert dedicated == ["10-11", "6-7", "8-9"]
    assert found == {f"{name}-{size}": cpus for name, cpus in pools.items() for size in SIZES}


def quotas(lab, pod):
    """Of the container and of its pod, under either cgroup version."""
    pid = lab.pod_pids()[pod]
    script = f"""own=$(grep -E '^0::/kube|:cpu,' /proc/{pid}/cgroup | head -1 | cut -d: -f3)
        for each in $own $own/..; do
            cat /sys/fs/cgroup$each/cpu.max /sys/fs/cgroup/cpu$each/cpu.cfs_quota_us 2>/dev/null
        done; true"""
    return [line.split()[0].replace("-1", "max") for line in lab.ssh(script).splitlines()]


def metrics(lab):
    return lab.ssh("curl -sf 127.0.0.1:9781/metrics").splitlines()


def condition(lab):
    conditions = lab.get("node", "node1")["status"]["conditions"]
    return next((each["reason"] for each in conditions if each["type"] == "NodeTuned"), None)


class PodStory:
    @pytest.fixture(scope="class")
    @classmethod
    def before(cls, lab):
        yield lab.state()
        lab.delete_pods()

    def test_the_node_says_what_it_is(self, lab, before):
        assert faults(lab.nodetune("apply", PROFILE)) == {}
        assert (lab.cpus_of("sshd"), lab.cpus_of("kubelet")) == ("0-3", "0-3")
        becomes(lambda: lab.allocatable("nodetune.io/isolated-cpu"), "6")
        assert lab.get("node", "node1")["metadata"]["labels"]["nodetune.io/profile"] == "profile"
        assert condition(lab) == "Tuned"

    def test_a_numa_exclusive_pod_gets_exactly_its_node(self, lab):
        lab.create_pod("first", ONE_CPU, EXCLUSIVE)
        lab.start_pods(other=GUARANTEED)
        lab.wait_ready("first")
        assert lab.pod_cpus() == {"first": ISOLATED, "other": SHARED}
        assert lab.pod_mems("first") == "1"
        becomes(lambda: quotas(lab, "first"), ["max", "max"])
        assert quotas(lab, "other") == ["50000", "50000"]
        assert lab.user_task_cpus() == {"0-3", SHARED, ISOLATED}
        lab.assert_verified(PROFILE)

    def test_a_second_is_refused_loudly_and_placed_once_there_is_room(self, lab):
        lab.create_pod("second", ONE_CPU, EXCLUSIVE)
        lab.create_pod("typo", BURSTABLE, {"annotations": {f"{KATALYST}/cpu_enhancement": "{"}})
        lab.wait_ready("second", "typo")
        assert lab.pod_cpus() == {
            "first": ISOLATED,
            "second": SHARED,
            "other": SHARED,
            "typo": SHARED,
        }
        (warning,) = lab.warnings_about("second")
        assert "6 isolated − 6 assigned leaves 0" in warning
        assert "not a JSON object" in lab.warnings_about("typo")[0]
        assert "nodetune_unplaced_pods 2" in metrics(lab)
        assert condition(lab) == "PodsUnplaced"
        assert set(faults(lab.nodetune("verify", PROFILE, exits=1))) == {
            "pod default/second placement",
            "pod default/typo placement",
        }
        pid = lab.pod_pids()["second"]
        lab.delete_pods("first", "typo", "other")
        becomes(lab.pod_processes, {"second": (pid, ISOLATED)})
        assert lab.pod_mems("second") == "1"
        becomes(lambda: condition(lab), "Tuned")
        lab.delete_pods()

    def test_a_pod_is_told_why_it_gets_no_cpu_partition(self, lab):
        lab.create_pod("asks", ONE_CPU, PARTITIONED)
        lab.wait_ready("asks")
        assert lab.pod_cpus() == {"asks": "6-7"}
        (warning,) = lab.warnings_about("asks")
        assert "Linux 6.7" in warning or "cgroup v1" in warning
        verdict = faults(lab.nodetune("verify", PROFILE, exits=1))
        assert verdict == {"pod default/asks partition": "not-enforced"}
        lab.delete_pods()

    @pytest.mark.full
    def test_a_sidecar_runs_on_the_shared_pool_and_keeps_its_quota(self, lab):
        lab.create(with_sidecar(lab))
        lab.wait_ready("split")
        becomes(lab.pod_cpus, {"split/app": "6-7", "split/proxy": SHARED})
        becomes(lambda: quotas(lab, "split/app"), ["max", "max"])
        assert quotas(lab, "split/proxy") == ["20000", "max"]
        lab.ssh("systemctl kill --signal=STOP nodetune-agent; systemctl daemon-reload")
        assert lab.pod_cpus() == {"split/app": "6-7", "split/proxy": SHARED}
        lab.ssh("systemctl kill --signal=CONT nodetune-agent")
        eventually(lambda: lab.assert_verified(PROFILE))
        lab.delete_pods()

    def test_every_class_lands_right_from_every_qos_class(self, lab):
        start_every_class(lab)
        assert_every_class_in_place(lab)
        table = {row["pod"]: row for row in lab.nodetune("verify", PROFILE)["pods"]}
        assert (table["default/ingress-g"]["cpus"], table["default/reclaimed-g"]["rule"]) == (
            "4",
            "koordinator.sh/qosClass=BE",
        )

    @pytest.mark.full
    def test_they_stay_through_restarts_and_an_api_outage(self, lab):
        placed = lab.pod_processes()
        lab.ssh("systemctl kill --signal=STOP nodetune-agent; systemctl daemon-reload")
        assert lab.pod_processes() == placed
        lab.ssh("systemctl restart containerd")
        lab.restart_kubelet()
        assert lab.pod_processes() == placed
        lab.cut_api()
        agent = lab.ssh("systemctl show -P MainPID nodetune-agent")
        lab.ssh(f"kill -9 {agent} {placed['dedicated-g'][0]} {placed['ingress-e'][0]}")
        eventually(lambda: lab.ssh("curl -sf 127.0.0.1:9781/metrics | grep 'api_up 0'"))
        cpus = {name: each[1] for name, each in placed.items()}
        becomes(lab.pod_cpus, cpus, 300)
        assert [lab.first_instruction(pod) for pod in ("dedicated-g", "ingress-e")] == [
            cpus["dedicated-g"],
            "4",
        ]
        lab.script("join.sh")
        eventually(lambda: lab.ssh("curl -sf 127.0.0.1:9781/metrics | grep 'api_up 1'"))
        lab.ssh("echo damaged > /var/lib/nodetune/pods.json; systemctl restart nodetune-agent")
        eventually(lambda: lab.ssh("grep -q dedicated-g /var/lib/nodetune/pods.json"))
        assert lab.pod_cpus() == cpus
        eventually(lambda: lab.assert_verified(PROFILE))

    @pytest.mark.full
    def test_pools_change_under_running_pods(self, lab):
        placed = lab.pod_processes()
        moved = {**POOLS, "system": "0-1,4-5", "shared": "4-5", "ingress": "2", "reclaimed": "3"}
        swapped = PROFILE.replace("cpuset: 4", "cpuset: 2").replace("cpuset: 5", "cpuset: 3")
        files = " ".join(
            f"/proc/{pid}/status" for name, (pid, _) in placed.items() if "dedicated" not in name
        )
        watch = f"while [ ! -e /run/enough ]; do grep -h Cpus_allowed_list {files}; sleep 0.3; done"
        with subprocess.Popen(
            [SCRIPTS / "ssh.sh", "1", f"({watch}) | sort -u; rm /run/enough"],
            stdout=subprocess.PIPE,
            text=True,
        ) as watcher:
            try:
                assert impacts(lab.nodetune("apply", swapped)) == {"live"}
            finally:
                lab.ssh("touch /run/enough")
            seen = [cpu_ids(line.split()[-1]) for line in watcher.stdout]
        assert len(seen) >= len(POOLS) * 2
        assert all(cpus and not cpus & cpu_ids(ISOLATED) for cpus in seen)
        assert_every_class_in_place(lab, moved)
        assert lab.pod_pids() == {name: pid for name, (pid, _) in placed.items()}
        smaller = swapped.replace("numaNodes: [1]", "cpuset: 8-11")
        assert "would lose CPUs 6-7" in lab.nodetune("apply", smaller, exits=3)["error"]

    def test_remove_takes_back_cpusets_quotas_and_all_that_was_published(self, lab, before):
        pids = lab.pod_pids()
        assert lab.nodetune("remove", None, "--allow", "drain")["warnings"] == []
        assert (set(lab.pod_cpus().values()), lab.pod_pids()) == ({ALL_CPUS}, pids)
        assert quotas(lab, "dedicated-g") == ["50000", "50000"]
        after = lab.state()
        assert sorted(after["files"] ^ before["files"]) == []
        assert after == before
