"""The stories on cgroup v1, with the cgroupfs driver. It replaces the guest, so it is last."""

import pytest

from tests.lab import test_reclaim as reclaiming
from tests.lab.harness import ALL_CPUS, becomes, eventually
from tests.lab.io_story import IoStory
from tests.lab.pod_story import PodStory

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"APPEND": "systemd.unified_cgroup_hierarchy=0"}


@pytest.fixture(scope="module", autouse=True)
def on_v1(lab):
    assert lab.ssh("ls -d /sys/fs/cgroup/cpuset/kubepods")


class TestPodsOnV1(PodStory):
    pass


def test_batch_pods_get_their_limits_and_a_loan(lab):
    def limits():
        pid = lab.pod_pids()["job"]
        pod = f"$(grep :memory: /proc/{pid}/cgroup | cut -d: -f3)/.."
        files = (
            "cpu/$pod/cpu.shares",
            "cpu/$pod/cpu.cfs_quota_us",
            "memory/$pod/memory.limit_in_bytes",
        )
        return lab.ssh(f"pod={pod}; cd /sys/fs/cgroup; cat {' '.join(files)}").split()

    lab.nodetune("apply", reclaiming.PROFILE)
    reclaiming.start_job(lab)
    becomes(limits, ["3072", "300000", str(64 << 20)])
    eventually(lambda: reclaiming.assert_borrows(lab))
    lab.assert_verified(reclaiming.PROFILE)
    lab.nodetune("remove", None, "--allow", "drain")
    assert (limits()[:2], lab.pod_cpus()) == (["2", "-1"], {"job": ALL_CPUS})
    lab.delete_pods()


class TestBlockIoOnV1(IoStory):
    pass
