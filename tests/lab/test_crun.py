"""Under crun, a container's processes and limits are in a cgroup inside its scope."""

import pytest

from tests.lab.harness import GUARANTEED, becomes, eventually, faults
from tests.lab.pod_story import MARKINGS, PROFILE, SHARED, quotas

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"GUEST": "debian13-crun"}


def leaf(lab, pod):
    return "/sys/fs/cgroup" + lab.ssh(f"cut -d: -f3 /proc/{lab.pod_pids()[pod]}/cgroup")


def test_a_dedicated_pod_has_no_quota_down_to_the_leaf(lab):
    lab.create_pod("own", GUARANTEED, MARKINGS["dedicated"])
    lab.start_pods(other=GUARANTEED)
    lab.wait_ready("own")
    assert leaf(lab, "own").endswith(".scope/container")
    assert quotas(lab, "own")[0] == "50000"
    assert faults(lab.nodetune("apply", PROFILE)) == {}
    assert lab.pod_cpus() == {"own": "6-7", "other": SHARED}
    assert (quotas(lab, "own"), quotas(lab, "other")[0]) == (["max", "max"], "50000")


def test_verify_reads_the_leaf_and_the_agent_repairs_it(lab):
    lab.ssh(
        f"""set -e; systemctl stop nodetune-agent; cd {leaf(lab, "own")}
        echo 50000 100000 > cpu.max; echo 6 > cpuset.cpus"""
    )
    found = faults(lab.nodetune("verify", PROFILE, exits=1))
    assert {"pod default/own CPUQuota", "pod default/own AllowedCPUs"} <= set(found)
    lab.ssh("systemctl start nodetune-agent")
    eventually(lambda: lab.assert_verified(PROFILE))
    assert (lab.pod_cpus()["own"], quotas(lab, "own")) == ("6-7", ["max", "max"])


def test_remove_gives_the_leaf_its_quota_back(lab):
    lab.nodetune("remove", None, "--allow", "drain")
    becomes(lambda: quotas(lab, "own")[0], "50000")
