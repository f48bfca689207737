"""Block I/O on cgroup v2, with the systemd driver."""

import pytest
import yaml

from tests.lab.disk_load import DISK, DISK_IOPS, DiskLoad
from tests.lab.harness import becomes, eventually, faults
from tests.lab.io_story import (
    LIMITED,
    ON_THE_CLAIM,
    OWN,
    IoStory,
    annotate,
    holds,
    is_free,
    outweighs,
)

pytestmark = [pytest.mark.lab, pytest.mark.full]

MODEL = ", ".join(
    f"{way}Bps: 1Gi, {way}SeqIops: {DISK_IOPS}, {way}RandIops: {DISK_IOPS}"
    for way in ("read", "write")
)
BY_IOCOST = LIMITED.replace(
    "control: bfq\n    strictGuarantees: true", f"vrate: 95%\n    model: {{{MODEL}}}"
)
assert BY_IOCOST != LIMITED
SPARE = "/dev/disk/by-id/virtio-spare"


class TestBlockIo(IoStory):
    pass


def assert_all_in_force(load):
    holds(load, 110, "job", "big-job")
    holds(load, 100, "claimed")
    outweighs(load, "web", "job")


class TestLasting:
    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, lab):
        with DiskLoad(lab) as load:
            annotate(lab, "db", OWN, ON_THE_CLAIM)
            yield load

    def test_calibrate_finds_the_disks_rate_and_leaves_nothing(self, lab, load):
        look = "ls -A /mnt/scratch; df --output=used /mnt/scratch"
        before = lab.ssh(look)
        (entry,) = yaml.safe_load(load.calibrate())["blkio"]
        assert entry["model"]["readRandIops"] == pytest.approx(DISK_IOPS, rel=0.1)
        assert lab.ssh(look) == before

    def test_without_its_model_and_vrate_iocost_lets_a_faster_disk_go(self, lab, load):
        lab.nodetune("apply", BY_IOCOST)
        load.throttle(0)
        holds(load, 0.95 * DISK_IOPS, "web")
        lab.nodetune("apply", LIMITED.replace("bfq\n    strictGuarantees: true", "iocost"))
        print(lab.ssh("cd /sys/fs/cgroup; cat io.cost.model io.cost.qos io.stat"))

        def is_faster():
            assert load.iops("web", settle=0, seconds=5)[0] > 3 * DISK_IOPS

        eventually(is_faster, 120)
        load.throttle(DISK_IOPS)

    @pytest.mark.parametrize("profile", [LIMITED, BY_IOCOST], ids=["bfq", "iocost"])
    def test_it_outlasts_a_reload_and_a_kubelet_restart_with_no_agent(self, lab, load, profile):
        assert faults(lab.nodetune("apply", profile)) == {}
        outweighs(load, "web", "job")
        lab.ssh("systemctl stop nodetune-agent; systemctl daemon-reload")
        lab.restart_kubelet()
        assert_all_in_force(load)
        assert faults(lab.nodetune("verify", profile, exits=1)) == {
            "nodetune-agent.service": "drift"
        }
        lab.ssh("systemctl start nodetune-agent")

    def test_iocost_turned_off_behind_a_paused_agent_is_not_enforced(self, lab, load):
        lab.nodetune("pause")
        lab.ssh("echo $(cat /sys/block/vdb/dev) enable=0 > /sys/fs/cgroup/io.cost.qos")
        found = faults(lab.nodetune("verify", BY_IOCOST, exits=1))
        assert found.pop("/dev/vdb io.cost.qos") == "drift"
        assert set(found.values()) == {"not-enforced"}
        assert {"system.slice io.weight /dev/vdb", "pod default/web weight on vdb"} <= set(found)
        lab.nodetune("resume")
        eventually(lambda: lab.assert_verified(BY_IOCOST))

    def test_it_outlasts_a_reboot_in_which_the_disk_gets_another_name(self, lab, load):
        lab.reboot(DISKS="spare data")
        assert lab.ssh(f"realpath {DISK}") == "/dev/vdc"
        load.wait_for_fio()
        load.throttle(DISK_IOPS)
        assert_all_in_force(load)
        is_free(load, "db")
        lab.assert_verified(BY_IOCOST)
        spare = lab.ssh("cat /sys/block/vdb/dev")
        assert f"{spare} enable=1" not in lab.ssh("cat /sys/fs/cgroup/io.cost.qos")

    def test_a_disk_that_is_unplugged_fails_alone_and_is_tuned_when_it_is_back(self, lab, load):
        profile = f"{BY_IOCOST}  - {{device: {SPARE}, control: bfq, weights: {{shared: 300}}}}\n"
        assert faults(lab.nodetune("apply", profile)) == {}
        device = lab.ssh("basename $(realpath /sys/block/vdb/device)")
        lab.ssh(f"echo {device} > /sys/bus/virtio/drivers/virtio_blk/unbind")
        becomes(lambda: any(SPARE in each for each in lab.warnings_about("node1")), True)
        becomes(
            lambda: faults(lab.nodetune("verify", profile, exits=None)), {"blkio.2.device": "drift"}
        )
        lab.ssh(f"echo {device} > /sys/bus/virtio/drivers/virtio_blk/bind")
        eventually(lambda: lab.ssh("grep -F '[bfq]' /sys/block/vdb/queue/scheduler"))
        eventually(lambda: lab.assert_verified(profile))

    def test_a_stack_of_partitions_md_and_dm_crypt_leads_to_its_own_device(self, lab, load):
        lab.ssh(
            f"""set -e; printf ',64M\\n,64M\\n' | sfdisk -q {SPARE}; udevadm settle
            mdadm --create /dev/md0 --run --level=0 --raid-devices=2 /dev/vdb1 /dev/vdb2
            cryptsetup open --type=plain --key-file=/etc/passwd /dev/md0 secret
            mkfs.ext4 -q /dev/mapper/secret; mkdir -p /mnt/secret
            mount /dev/mapper/secret /mnt/secret"""
        )
        profile = """version: 1
blkio:
  - {path: /mnt/secret, control: bfq, weights: {shared: 300}, limits: {shared: {readIops: 100}}}
  - {device: /dev/md0, limits: {shared: {readIops: 200}}}
  - {device: /dev/vdb2, limits: {shared: {readIops: 300}}}
"""
        lab.kubectl("annotate", "pod", "db", f"{OWN}-")
        assert faults(lab.nodetune("apply", profile)) == {}
        paths = "/dev/mapper/secret /dev/md0 /dev/vdb"
        numbers = lab.ssh(f"stat -Lc %Hr:%Lr {paths}").split()
        web = "/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/*pod*.slice"
        assert set(lab.ssh(f"cut -d' ' -f1,4 {web}/io.max").splitlines()) == {
            f"{number} riops={half}" for number, half in zip(numbers, (50, 100, 150), strict=True)
        }
        assert f"{numbers[2]} 300" in lab.ssh(f"cat {web}/io.bfq.weight")
        lab.nodetune("remove")
        lab.ssh("umount /mnt/secret; cryptsetup close secret; mdadm --stop /dev/md0")
        assert "enable=1" not in lab.ssh("cat /sys/fs/cgroup/io.cost.qos")
        assert "ctrl=user" not in lab.ssh("cat /sys/fs/cgroup/io.cost.*")
        assert "[bfq]" not in lab.ssh("cat /sys/block/vd?/queue/scheduler")
