"""Kubelet's policies, its refusals, and going back."""

import json

import pytest

from tests.lab.harness import ALL_CPUS, BURSTABLE, KUBECONFIG, becomes, eventually, impacts

pytestmark = pytest.mark.lab

MAIN = "/var/lib/kubelet/config.yaml"
NONE = "version: 1\nreserved: {cpus: 2, memory: 300Mi}\n"
STATIC = f"""{NONE}kubelet:
  cpuManagerPolicy: static
  memoryManagerPolicy: Static
  topologyManagerPolicy: best-effort
"""


@pytest.fixture(scope="module")
def before(lab):
    lab.start_pods(web=BURSTABLE)
    return lab.state()


def policies(lab):
    files = (f"/var/lib/kubelet/{name}_manager_state" for name in ("cpu", "memory"))
    return [json.loads(lab.ssh(f"cat {file}"))["policyName"] for file in files]


def test_a_configuration_that_kubelet_rejects_is_rolled_back(lab, before):
    # A stray file that nobody reads today, and that our --config-dir would wake.
    stray = (
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
        "imageGCHighThresholdPercent: 200\n"
    )
    lab.ssh("cd /etc/kubernetes; mkdir kubelet.conf.d; cat > kubelet.conf.d/20-stray.conf", stray)
    pids = lab.pod_pids()
    host = lab.nodetune("apply", STATIC, exits=1)
    lab.ssh("rm -r /etc/kubernetes/kubelet.conf.d")
    assert host["result"] == "rolled-back"
    assert "imageGCHighThresholdPercent" in host["error"]
    assert lab.ssh("curl -s 127.0.0.1:10248/healthz") == "ok"
    assert (lab.state(), lab.pod_pids(), policies(lab)) == (before, pids, ["none", "None"])


@pytest.mark.full
def test_a_profile_that_running_pods_would_not_survive_is_refused(lab, before):
    lab.start_pods(big={"requests": {"cpu": "9"}})
    kubelet = lab.kubelet_pid()
    host = lab.nodetune("apply", "version: 1\nreserved: {cpus: 4}\n", exits=3)
    assert "drain" in impacts(host)
    assert "9.1 CPUs and allocatable would be 8" in host["error"]
    assert (lab.state(), lab.kubelet_pid()) == (before, kubelet)
    lab.delete_pods("big")


@pytest.mark.full
def test_none_to_static(lab):
    lab.nodetune("apply", NONE)
    pids = lab.pod_pids()
    lab.nodetune("apply", STATIC)
    assert (policies(lab), lab.pod_pids()) == (["static", "Static"], pids)
    lab.start_pods(pinned={"limits": {"cpu": "2", "memory": "32Mi"}})
    assert lab.first_instruction("pinned") == "2-3"
    becomes(lambda: lab.pod_cpus()["web"], "4-11")
    checks = eventually(lambda: lab.nodetune("verify", STATIC))["checks"]
    assert {"pod default/pinned container main": "2-3"}.items() <= {
        each["target"]: each["found"] for each in checks
    }.items()


@pytest.mark.full
def test_static_survives_a_rewrite_of_the_main_file(lab):
    upgrade = (
        "kubeReserved: {memory: 77Mi}\nevictionHard: {memory.available: 5%}\n"
        "cpuManagerPolicy: none\n"
    )
    lab.ssh(f"cp {MAIN} /root/main.yaml; cat >> {MAIN}", upgrade)
    pids = lab.pod_pids()
    lab.restart_kubelet()
    kubelet = lab.kubelet_pid()
    eventually(lambda: lab.assert_verified(STATIC, "--kubeconfig", KUBECONFIG))
    assert lab.nodetune("apply", STATIC)["result"] == "unchanged"
    assert (policies(lab), lab.pod_pids(), lab.kubelet_pid()) == (
        ["static", "Static"],
        pids,
        kubelet,
    )
    lab.ssh(f"cat /root/main.yaml > {MAIN}")


@pytest.mark.full
def test_back_to_none_needs_a_drain_while_pods_are_pinned(lab):
    assert "pinned pods would lose their place" in lab.nodetune("apply", NONE, exits=3)["error"]
    lab.nodetune("apply", NONE, "--allow", "drain")
    assert policies(lab) == ["none", "None"]
    assert lab.pod_cpus() == {"web": "2-11", "pinned": "2-11"}


@pytest.mark.full
def test_remove_frees_containers_that_kubelet_had_pinned(lab, before):
    lab.nodetune("remove")
    assert lab.pod_cpus() == {"web": ALL_CPUS, "pinned": ALL_CPUS}
    assert lab.state() == before


@pytest.mark.full
def test_an_overriding_flag_is_named(lab):
    lab.ssh("echo KUBELET_EXTRA_ARGS=--reserved-cpus=5 > /etc/default/kubelet")
    error = lab.nodetune("plan", NONE, exits=2)["error"]
    lab.ssh("echo KUBELET_EXTRA_ARGS= > /etc/default/kubelet")
    assert "--reserved-cpus overrides reservedSystemCPUs" in error
