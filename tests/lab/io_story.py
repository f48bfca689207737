"""Block I/O limits and weights, measured. The same story runs on cgroup v2 and on v1."""

import json

import pytest

from tests.lab.disk_load import DISK, DISK_IOPS, DiskLoad
from tests.lab.harness import KUBECONFIG, becomes, eventually, faults, run

WEIGHTS = f"""version: 1
agent: {{period: 2s}}
blkio:
  - device: {DISK}
    control: bfq
    strictGuarantees: true
    weights: {{shared: 200, reclaimed: 20}}
"""
LIMITED = f"{WEIGHTS}  - {{volumeGroup: data, limits: {{reclaimed: {{readIops: 110}}}}}}\n"
OWN, KOORDINATOR = "nodetune.io/blkio", "koordinator.sh/blkioQOS"
ON_THE_DISK = {"blocks": [{"type": "device", "name": DISK, "ioCfg": {"readBPS": 50 * 4096}}]}
ON_THE_CLAIM = {"volume": "claim", "readIops": 100}


def annotate(lab, pod, key, value):
    lab.kubectl("annotate", "--overwrite", "pod", pod, f"{key}={json.dumps(value)}")


def holds(load, limit, *names):
    """The guest is emulated, and the agent needs a round or two, so it may take another look."""

    def look():
        assert sum(load.iops(*names)) == pytest.approx(limit, rel=0.15)

    eventually(look, 90)


def is_free(load, name):
    def look():
        assert load.iops(name, seconds=4)[0] > 0.7 * DISK_IOPS

    eventually(look, 90)


def outweighs(load, heavy, light):
    def look():
        more, less = load.iops(heavy, light, settle=5)
        assert more >= 4 * less > 0

    eventually(look, 45)


def state(lab):
    limits = "find /sys/fs/cgroup -name io.max -o -name 'blkio.throttle.*_device' | xargs cat"
    kept = "grep -r IODeviceWeight=/ /run/systemd/transient; ls /run/nodetune.{io,weights}"
    homes = lab.ssh("for each in $(pgrep -x fio); do grep :blkio: /proc/$each/cgroup; done; true")
    return {**lab.state(), "homes": homes, "limits": lab.ssh(f"{limits}; {kept}; true")}


class IoStory:
    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, lab):
        with DiskLoad(lab) as load:
            load.before = state(lab)
            yield load

    def test_untuned_pods_get_about_the_same(self, load):
        def look():
            web, job = load.iops("web", "job", seconds=4)
            assert web == pytest.approx(job, rel=0.3)

        eventually(look, 60)

    def test_a_class_limit_is_a_total_of_which_an_idle_pod_wastes_little(self, lab, load):
        assert faults(lab.nodetune("apply", LIMITED)) == {}
        holds(load, 110, "job")
        holds(load, 110, "job", "big-job")
        is_free(load, "db")  # it shares the BestEffort slice with `job`

    def test_pod_limits_hold_beside_bad_entries_and_lift_with_the_annotation(self, lab, load):
        annotate(lab, "web", KOORDINATOR, ON_THE_DISK)
        bad = [{"volume": "memory", "readIops": 40}, {"volume": "scratch", "weight": 201}]
        annotate(lab, "db", OWN, [*bad, ON_THE_CLAIM, {"volume": "empty", "writeBps": "50Mi"}])
        holds(load, 50, "web")
        holds(load, 100, "claimed")
        is_free(load, "db")  # the same pod, on another volume of the same disk
        (warning,) = lab.warnings_about("db")
        assert "memory: it is on tmpfs" in warning and "above its class's 200" in warning
        assert faults(lab.nodetune("verify", LIMITED, exits=1)) == {
            f"pod default/db {OWN}[{index}]": "drift" for index in (0, 1)
        }
        status = [*lab.command, "status", "node1", "--kubeconfig", KUBECONFIG]
        assert "it is on tmpfs" in run(status, env=lab.environment).stdout
        lab.kubectl("annotate", "pods", "web", "db", f"{OWN}-", f"{KOORDINATOR}-")
        is_free(load, "web")
        is_free(load, "claimed")

    def test_weights_count_and_a_reclaimed_pod_alone_has_the_disk(self, lab, load):
        assert faults(lab.nodetune("apply", WEIGHTS)) == {}
        is_free(load, "job")
        outweighs(load, "web", "job")
        outweighs(load, "db", "big-job")  # BestEffort over Guaranteed
        outweighs(load, "web", "job")  # and `db`, idle again, lends `job` nothing

    def test_weights_outlast_what_makes_bfq_take_one_pod_for_anothers_waker(self, load):
        for _ in range(3):  # each stops both pods' readers, and wakes them together
            load.iops("job", "web", settle=0, seconds=1)
        outweighs(load, "web", "job")

    def test_remove_puts_back_pods_and_disks(self, lab, load):
        annotate(lab, "db", OWN, ON_THE_CLAIM)
        becomes(lambda: "readIops" in lab.ssh("cat /run/nodetune.io"), True)
        lab.nodetune("remove")
        after = state(lab)
        assert sorted(after["files"] ^ load.before["files"]) == []
        assert after == load.before
