"""One life of a tuned node, on each guest of scripts/guests.sh. Pick one with -k."""

import re

import pytest

from tests.lab import test_reclaim as reclaiming
from tests.lab.conftest import KEEP
from tests.lab.harness import (
    ALL_CPUS,
    GUARANTEED,
    KUBECONFIG,
    SCRIPTS,
    becomes,
    eventually,
    faults,
    run,
)
from tests.lab.pod_story import MARKINGS, ONE_CPU, quotas

# systemd, Python, containerd, the container's runtime and kubelet, as the guest must report them.
GUESTS = {
    "debian13": ("257", "3.13", "1.7", "runc", "1.32"),
    "debian13-containerd2": ("257", "3.13", "2.", "runc", "1.34"),
    "debian13-crun": ("257", "3.13", "1.7", "crun", "1.34"),
    "debian11": ("247", "3.9", "1.6", "runc", "1.30"),
    "kubeadm": ("252", "3.11", "1.6", "runc", "1.33"),
}
PROFILE = """version: 1
reserved: {cpus: 2, memory: 256Mi, confine: true}
isolated: {cpuset: 10-11}
pools:
  reclaimed: {cpuset: 6-9}
qos:
  namespaces: {dedicated: [default]}
colocation:
  batch: {cpuThreshold: 100%, window: 10s}
blkio:
  - {device: /dev/vdb, control: auto, weights: {system: 500, shared: 300, reclaimed: 10}}
"""
PROPERTIES = "/run/systemd/system.control"
PODS = {"own": "10-11", "web": "2-5", "job": "6-9"}


def test_every_guest_has_its_story():
    names = re.findall(r"^(\S+) .* 1\.\d+\.\d+$", (SCRIPTS / "guests.sh").read_text(), re.MULTILINE)
    assert set(names) == {*GUESTS, "debian12"}  # on which all other stories run


@pytest.fixture(scope="class", params=GUESTS)
def guest(request):
    return request.param


@pytest.fixture(scope="class")
def lab(shared_lab, guest):
    if not KEEP:
        shared_lab.start_afresh(GUEST=guest, NO_JOIN="1" if guest == "kubeadm" else "")
    shared_lab.boot_options = {"GUEST": guest}
    shared_lab.before = shared_lab.state() if guest != "kubeadm" else None
    yield shared_lab
    shared_lab.started_with = None


def pod_values(lab, pod):
    """Those that kubelet gives systemd as it makes the pod's slice."""
    home = re.match(r".*pod[^/]*\.slice", reclaiming.cgroup_of(lab, pod))[0]
    return lab.ssh(f"cd {home}; cat cpu.max memory.max").splitlines()


def assert_tuned(lab):
    becomes(lab.pod_cpus, PODS, 300)
    assert (lab.cpus_of("sshd"), lab.cpus_of("kubelet")) == ("0-1", "0-1")
    becomes(lambda: quotas(lab, "own"), ["max", "max"])
    becomes(lambda: pod_values(lab, "job"), ["300000 100000", str(64 << 20)])
    assert pod_values(lab, "web") == ["50000 100000", str(32 << 20)]
    assert lab.allocatable("cpu") == "10"
    assert " 300" in lab.ssh("cat /sys/fs/cgroup/kubepods.slice/io.*weight")


@pytest.mark.lab
@pytest.mark.full
class TestPlatform:
    def test_apply(self, lab, guest):
        if guest == "kubeadm":
            bundle = lab.home / "tune.py"
            profile = lab.profile_file(PROFILE)
            run([*lab.command, "bundle", "-p", profile, "-o", bundle], env=lab.environment)
            said = lab.ssh("cat > /root/tune.py; python3 /root/tune.py", bundle.read_text())
            assert said.splitlines()[-1].startswith("changed: ")
            lab.script("join.sh", GUEST=guest)
        else:
            assert faults(lab.nodetune("apply", PROFILE)) == {}
        becomes(lambda: lab.allocatable("cpu"), "10")

    def test_a_dedicated_a_batch_and_a_shared_pod(self, lab):
        lab.create_pod("own", ONE_CPU, MARKINGS["dedicated"])
        lab.create_pod("web", GUARANTEED)
        reclaiming.start_job(lab)
        assert_tuned(lab)
        assert lab.first_instruction("web") == PODS["web"]

    def test_it_is_the_platform_that_it_claims_to_be(self, lab, guest):
        node = lab.get("node", "node1")["status"]["nodeInfo"]
        found = (
            lab.ssh("systemctl --version").split()[1],
            lab.ssh("python3 --version").split()[1],
            node["containerRuntimeVersion"].removeprefix("containerd://"),
            "crun" if reclaiming.cgroup_of(lab, "own").endswith("/container") else "runc",
            node["kubeletVersion"].removeprefix("v"),
        )
        assert all(map(str.startswith, found, GUESTS[guest])), found

    def test_a_kubelet_restart(self, lab, guest):
        pids = lab.pod_pids()
        if guest == "kubeadm":
            main = "/var/lib/kubelet/config.yaml"
            lab.ssh(
                f"""set -e; echo '# before' >> {main}; /root/upgrade/kubeadm upgrade node
                install /root/upgrade/kubelet /usr/bin/"""
            )
            assert "# before" not in lab.ssh(f"cat {main}")
        lab.ssh("nodetune-node pause; systemctl daemon-reload")
        assert_tuned(lab)
        lab.ssh("nodetune-node resume")
        lab.restart_kubelet()
        if guest == "kubeadm":
            becomes(lambda: "v1.34" in lab.kubectl("get", "node", "node1"), True)
        assert_tuned(lab)
        lab.assert_verified(PROFILE, "--kubeconfig", KUBECONFIG)
        assert lab.pod_pids() == pids

    def test_a_reboot(self, lab):
        lab.reboot()
        assert_tuned(lab)
        assert {pod: lab.first_instruction(pod) for pod in PODS} == PODS
        eventually(lambda: lab.assert_verified(PROFILE))

    def test_remove(self, lab, guest):
        lab.delete_pods("job")  # kubelet would kill it, once nobody offers batch resources
        becomes(lambda: lab.ssh(f"ls {PROPERTIES} | grep besteffort-pod; true"), "")
        pids = lab.pod_pids()
        assert lab.nodetune("remove", None, "--allow", "drain")["warnings"] == []
        lab.ssh("systemctl daemon-reload")
        assert (lab.pod_pids(), lab.user_task_cpus()) == (pids, {ALL_CPUS})
        assert quotas(lab, "own") == ["100000", "100000"]
        becomes(lambda: lab.allocatable("cpu"), "12")
        assert lab.ssh("systemctl list-units --no-legend 'nodetune*'") == ""
        after = lab.state()
        assert [each for each in (*after["files"], str(after["node"])) if "nodetune" in each] == []
        if guest == "debian11":  # kubelet's own values, for slices that are not transient
            for state in (lab.before, after):
                state["files"] = {e for e in state["files"] if f"{PROPERTIES}/kubepods" not in e}
        if lab.before:
            assert sorted(after["files"] ^ lab.before["files"]) == []
            assert after == lab.before
