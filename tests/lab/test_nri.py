"""Under containerd 2.1, containers are placed before their first instruction."""

import pytest

from tests.lab import containers
from tests.lab.containers import DEDICATED, LIMITED, first_instructions, manifest, with_sidecar
from tests.lab.harness import ALL_CPUS, becomes, cpu_ids, eventually, faults
from tests.lab.pod_story import ISOLATED, PROFILE, SHARED, metrics, quotas

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"GUEST": "debian13-containerd2"}
SLOWED = f"{PROFILE}agent: {{events: false, period: 300s}}\n"
# The default of 2 s is for real hardware: an emulated round in a burst takes longer.
PATIENT = 'plugin_request_timeout = "40s"'
POOLS = {"shared": SHARED, "ingress": "4", "reclaimed": "5"}
MARKINGS = {
    "whole": {**DEDICATED, "nodetune.io/numa-binding": "true"},
    "split": {**DEDICATED, "nodetune.io/containers": "c0,c1"},
    "shared": {},
    "ingress": {"nodetune.io/pool": "ingress"},
    "reclaimed": {"nodetune.io/class": "reclaimed"},
}


def burst(lab, number, size):
    pods = []
    for kind, marking in MARKINGS.items():
        limited = {"whole": size, "split": 3}.get(kind, 0)
        sizes = {f"c{index}": LIMITED if index < limited else {} for index in range(size)}
        pods.append(manifest(lab, f"{kind}-{number}", marking, sizes))
    return containers.create_all(lab, pods)


def wait_for(lab, pods):
    lab.kubectl("wait", "--for=condition=Ready", "--timeout=900s", "pod", *pods)


def is_pinned(name):
    return name.startswith("whole") or (name.startswith("split") and name[-2:] in ("c0", "c1"))


def assert_in_place(cpus, count):
    assert len(cpus) == count
    own = {
        (name if "split" in name else "whole", each)
        for name, each in cpus.items()
        if is_pinned(name)
    }
    assert sorted(each for _, each in own) == ["10-11", "6-7", "8-9"]
    for name, found in cpus.items():
        assert is_pinned(name) or found == POOLS.get(name.split("-")[0], SHARED), name


def wait_for_plugin(lab, connected=1):
    def is_so():
        assert f"nodetune_nri_connected {connected}" in metrics(lab)

    eventually(is_so)


def running(lab):
    return int(lab.ssh("pgrep -cf '^sleep 999999'; true"))


def once_some_run(lab):
    def some_do():
        assert running(lab) >= 3

    eventually(some_do, 600)


def has_a_lost_container(lab, pod):
    """Restarted as it starts a container, containerd can forget it, waiting or running."""
    found = lab.get("pod", pod)
    uid = found["metadata"]["uid"].replace("-", "_")
    scopes = lab.ssh(f"grep -l . /sys/fs/cgroup/kubepods.slice/*/*{uid}.slice/*/cgroup.procs")
    return len(scopes.split()) > len(found["spec"]["containers"]) + 1  # and its sandbox


def container_rows(lab, profile):
    (row,) = eventually(lambda: lab.nodetune("verify", profile))["pods"]
    return row["containers"].split("; ")


def test_the_plan_says_which_path_the_node_gets(lab):
    containers.configure_nri(lab, PATIENT)
    assert lab.nodetune("plan", PROFILE, exits=None)["nri"] is True
    assert faults(lab.nodetune("apply", PROFILE)) == {}
    wait_for_plugin(lab)
    assert not [each for each in lab.nodetune("plan", PROFILE)["warnings"] if "NRI" in each]


def test_a_pinned_container_reads_both_lists_and_its_sidecar_is_shared(lab):
    lab.create(with_sidecar(lab, **{"nodetune.io/shared-cpus": "true"}))
    lab.wait_ready("split")
    either = {"mems": "0-1", "pod_quota": "max"}
    becomes(lambda: len(first_instructions(lab, "split")), 2)
    assert first_instructions(lab, "split") == {
        "split/app": {
            "cpus": "2-3,6-7",
            "quota": "max",
            "dedicated": "6-7",
            "shared": SHARED,
            **either,
        },
        "split/proxy": {"cpus": SHARED, "quota": "20000", "dedicated": "", "shared": "", **either},
    }
    assert container_rows(lab, PROFILE) == [
        "app: 2-3,6-7, placed through NRI, with its environment",
        "proxy: 2-3",
    ]


def test_a_resize_keeps_each_container_in_place(lab):
    containers.resize(lab, "split", "proxy", {"limits": {"cpu": "300m"}})
    becomes(lambda: quotas(lab, "split/proxy"), ["30000", "max"])
    assert lab.pod_cpus() == {"split/app": "2-3,6-7", "split/proxy": SHARED}


def test_verify_sees_lists_that_a_pool_change_has_outdated(lab):
    wider = PROFILE.replace("  ingress: {cpuset: 4}\n", "").replace("ingress: [default], ", "")
    lab.nodetune("apply", wider, exits=None)
    assert lab.pod_cpus() == {"split/app": "2-4,6-7", "split/proxy": "2-4"}
    found = faults(lab.nodetune("verify", wider, exits=1))
    assert found == {"pod default/split container app environment": "drift"}


def test_remove_gives_back_a_quota_that_the_container_never_had(lab):
    lab.nodetune("remove", None, "--allow", "drain")
    assert set(lab.pod_cpus().values()) == {ALL_CPUS}
    assert quotas(lab, "split/app")[0] == "20000"
    assert lab.ssh("ls /run | grep nodetune.nri; true") == ""
    lab.delete_pods()


def test_none_of_200_containers_starts_outside_its_set_with_the_loop_slowed(lab):
    lab.nodetune("apply", SLOWED)
    wait_for_plugin(lab)
    for number in range(4):
        pods = burst(lab, number, 10)
        wait_for(lab, pods)
        becomes(lambda: running(lab), 50)
        found, throttled = first_instructions(lab, *pods), containers.throttled_periods(lab)
        assert_in_place({name: each["cpus"] for name, each in found.items()}, 50)
        for name in filter(is_pinned, found):
            each = found[name]
            assert (each["quota"], each["pod_quota"], throttled[name]) == ("max", "max", 0), name
            assert each["dedicated"] == each["cpus"]
            assert each["mems"] == ("1" if "whole" in name else "0-1")
        assert throttled[f"split-{number}/c2"] > 0  # a sidecar with the same limit
        lab.delete_pods()


def test_killing_the_agent_in_a_burst_fails_no_container(lab):
    lab.nodetune("apply", PROFILE)
    wait_for_plugin(lab)
    pods = burst(lab, "k", 5)
    once_some_run(lab)
    lab.ssh("systemctl kill --signal=KILL nodetune-agent")
    assert running(lab) < 25
    wait_for(lab, pods)
    statuses = [e for pod in lab.get("pods")["items"] for e in pod["status"]["containerStatuses"]]
    assert [each["restartCount"] for each in statuses] == [0] * 25
    events = [e for e in lab.get("events")["items"] if e["involvedObject"]["name"] in pods]
    assert [each["message"] for each in events if each["type"] == "Warning"] == []
    eventually(lambda: assert_in_place(lab.pod_cpus(), 25))
    eventually(lambda: lab.assert_verified(PROFILE))
    lab.delete_pods()


def test_after_a_restart_of_containerd_in_a_burst_all_end_in_place(lab):
    """The restart itself cuts kubelet's calls short, and it tries them again."""
    pods = burst(lab, "r", 5)
    once_some_run(lab)
    lab.ssh("systemctl restart containerd")
    assert running(lab) < 25
    wait_for(lab, pods)
    messages = [each["message"] for each in lab.get("events")["items"]]
    assert [each for each in messages if "NRI" in each or "nodetune" in each] == []
    eventually(lambda: assert_in_place(lab.pod_cpus(), 25))
    if has_a_lost_container(lab, "split-r"):
        unknown = {"pod default/split-r containers": "unknown"}
        becomes(lambda: faults(lab.nodetune("verify", PROFILE, exits=1)), unknown)
        lab.delete_pods("split-r")
    eventually(lambda: lab.assert_verified(PROFILE))
    wait_for_plugin(lab)
    lab.delete_pods()


def test_without_nri_the_same_pod_verifies_and_has_no_environment(lab):
    containers.configure_nri(lab, "disable = true")
    wait_for_plugin(lab, 0)
    assert lab.nodetune("plan", PROFILE)["nri"] is False
    lab.create(with_sidecar(lab))
    lab.wait_ready("split")
    becomes(lab.pod_cpus, {"split/app": "6-7", "split/proxy": SHARED})
    assert cpu_ids(first_instructions(lab, "split")["split/proxy"]["cpus"]) & cpu_ids(ISOLATED)
    assert container_rows(lab, PROFILE) == [
        "app: 6-7, placed after its start, with no environment",
        "proxy: 2-3",
    ]
    lab.delete_pods()
    lab.nodetune("remove")
    containers.configure_nri(lab, None)
