"""Memory, burst and NIC queues by their effects; and what `why` and `recommend` make of a node."""

import json

import pytest

from tests.lab.containers import resize
from tests.lab.harness import becomes, eventually, faults, impacts
from tests.lab.loads import Loads
from tests.lab.pod_story import MARKINGS, metrics

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"CORES": "2"}  # CPUs 0-3 on NUMA node 0, and 4-7 on node 1
MIB, DISK = 1 << 20, "/mnt/data/file"
PLAIN = "version: 1\nagent: {period: 2s}\n"
PROFILE = f"""{PLAIN}
memory: {{shared: {{protect: 100%}}, reclaimed: {{throttle: 50%}}}}
burst: {{shared: 100%, reclaimed: 100%}}
kernel: {{cpuset: 6-7, nicQueues: true}}
"""
PODS = {
    "web": ({"requests": {"cpu": "100m", "memory": "256Mi"}}, {}),
    "spiky": ({"requests": {"cpu": "100m"}, "limits": {"cpu": "400m"}}, {}),
    "hog": ({}, {}),
    "job": ({"limits": {"cpu": "1", "memory": "200Mi"}}, MARKINGS["reclaimed"]),
}
QUEUES = "/sys/class/net/many/queues"
MASKS = {"rx-0/rps_cpus": "f0", "rx-1/rps_cpus": "c0", "rx-2/rps_cpus": "00", "tx-0/xps_cpus": "c1"}


@pytest.fixture(scope="module")
def loads(lab):
    for name, (resources, metadata) in PODS.items():
        lab.create_pod(name, resources, metadata)
    lab.wait_ready(*PODS)
    lab.ssh("ip link add many numtxqueues 3 numrxqueues 3 type veth peer other")
    lab.ssh("; ".join(f"echo {mask} > {QUEUES}/{file}" for file, mask in MASKS.items()))
    lab.ssh(
        f"""set -e; mkfs.ext4 -qF -E lazy_itable_init=0 /dev/vdb; mkdir -p /mnt/data
        mount /dev/vdb /mnt/data; dd if=/dev/zero of={DISK} bs=1M count=100 oflag=direct"""
    )
    found = Loads(lab)
    found.before = values(lab)
    yield found
    lab.ssh("ip link delete many; umount /mnt/data")


def values(lab):
    names = "-name memory.low -o -name memory.high -o -name cpu.max.burst -o -name cpu.max"
    masks = " ".join(f"{QUEUES}/{file}" for file in MASKS)
    script = f"grep . {masks} $(find /sys/fs/cgroup/kubepods.slice {names})"
    return dict(line.rsplit(":", 1) for line in lab.ssh(script).splitlines())


def why(lab, pod, *options):
    document = json.loads(lab.ask("why", f"default/{pod}", "--format", "json", *options))
    print(json.dumps(document, indent=1))
    return document


def first_of(findings):
    assert findings and all(each["evidence"] and each["advice"] for each in findings)
    return findings[0]["cause"], findings[0]["neighbours"][:1]


def first_cause(lab, pod):
    return first_of(why(lab, pod)["findings"])


def beside_a_cache_hog(lab, loads):
    """The service's refaults while `why` watches it, and the findings."""
    web, hog = loads.pods["web"], loads.pods["hog"]

    def refaults():
        return int(lab.ssh(f"grep workingset_refault_file {web}/memory.stat").split()[1])

    loads.throttle_disk("data", 0)
    lab.ssh("echo 1 > /proc/sys/vm/drop_caches")
    with loads:
        loads.start("web", f"reread {DISK} 100")
        eventually(lambda: lab.ssh(f"test $(cat {web}/memory.current) -gt {100 * MIB}"))
        loads.throttle_disk("data", 200, 2 * MIB)  # slower than it reads, so that a miss costs
        stolen = f"grep '^pgsteal ' {hog}/memory.stat"
        earlier = lab.ssh(stolen)
        loads.start("hog", "fill_cache")
        becomes(lambda: lab.ssh(stolen) != earlier, True)
        before = refaults()
        findings = why(lab, "web", "--seconds=40")["findings"]
        count = refaults() - before
    print(f"refaults: {count}")
    return count, findings


def throttled_periods(loads):
    with loads:
        loads.start("spiky", "spiky")
        loads.lab.ssh("sleep 3")  # Python's start is one long spike
        count = loads.gain(f"{loads.containers['spiky']}/cpu.stat", "nr_throttled", 15)
    print(f"throttled periods: {count}")
    return count


class TestWhyOnAnUntunedNode:
    def test_a_quiet_node_has_nothing_to_find_and_is_left_untouched(self, lab, loads):
        before = lab.state()
        with loads:
            loads.start("web", "spiky")
            document = why(lab, "web")
            assert (document["findings"], document["unknown"]) == ([], [])
            assert (document["class"], document["cpus"]) == ("shared", "0-7")
            assert "nothing found" in lab.ask("why", "default/hog", "--seconds", "1")
        assert lab.state() == before

    def test_cpu_queue(self, lab, loads):
        with loads:
            loads.start("hog", "spin 2", on="2")
            loads.start("web", "spin 1", on="2")
            assert first_cause(lab, "web") == ("cpu-queue", ["default/hog"])
            print(lab.ask("why", "default/web"))

    def test_quota(self, lab, loads):
        with loads:
            loads.start("spiky", "spin")
            assert first_cause(lab, "spiky") == ("quota", [])

    def test_memory(self, lab, loads):
        loads.refaults, findings = beside_a_cache_hog(lab, loads)
        assert first_of(findings) == ("memory", ["default/hog"])

    def test_disk(self, lab, loads):
        loads.throttle_disk("data", 200)
        with loads:
            loads.start("hog", f"read_disk {DISK} 8")
            loads.start("web", f"read_disk {DISK}")
            assert first_cause(lab, "web") == ("disk", ["default/hog"])
            print(lab.ask("why", "default/web"))

    def test_remote_memory(self, lab, loads):
        lab.ssh("echo 3 > /proc/sys/vm/drop_caches; sysctl kernel.numa_balancing=0")
        with loads:
            loads.start("web", "allocate 150 5", on="1")
            eventually(lambda: lab.ssh("test -e /run/allocated"))
            assert first_cause(lab, "web") == ("remote-memory", [])
        lab.ssh("sysctl kernel.numa_balancing=1")

    def test_interrupts(self, lab, loads):
        steer = "for each in /sys/class/net/veth*/queues/rx-0/rps_cpus; do echo {} > $each; done"
        lab.ssh(steer.format("08"))
        with loads:
            loads.start("web", "spin", on="3")
            loads.start("hog", "flood 10.88.0.1", on="1")
            found = first_cause(lab, "web")
        lab.ssh(steer.format("0"))
        assert found == ("interrupts", ["default/hog"])


class TestTuned:
    def test_a_recommended_profile_fits_and_needs_no_drain(self, lab, loads):
        loads.throttled = throttled_periods(loads)
        profile = lab.ask("recommend")
        print(profile)
        assert all(each in profile for each in ("reserved:", "protect: 100%", "burst:"))
        assert impacts(lab.nodetune("plan", profile)) <= {"live", "kubelet-restart"}

    def test_the_kernel_has_each_value_when_apply_returns(self, lab, loads):
        assert faults(lab.nodetune("apply", PROFILE)) == {}
        changed = {path: now for path, now in values(lab).items() if now != loads.before[path]}
        web, burstable = loads.pods["web"], loads.pods["web"].rpartition("/")[0]
        protected = (web, burstable, "/sys/fs/cgroup/kubepods.slice")
        assert changed == {
            **{f"{each}/memory.low": str(256 * MIB) for each in protected},
            f"{loads.pods['job']}/memory.high": str(100 * MIB),
            **{f"{e['spiky']}/cpu.max.burst": "40000" for e in (loads.pods, loads.containers)},
            **{f"{e['job']}/cpu.max.burst": "100000" for e in (loads.pods, loads.containers)},
            f"{QUEUES}/rx-0/rps_cpus": "30",
            f"{QUEUES}/rx-1/rps_cpus": "3f",
            f"{QUEUES}/tx-0/xps_cpus": "01",
        }

    def test_they_outlast_a_reload_and_kubelets_restart_with_no_agent(self, lab, loads):
        held = values(lab)
        lab.ssh("systemctl stop nodetune-agent; systemctl daemon-reload")
        lab.restart_kubelet()
        assert values(lab) == held
        lab.ssh(f"echo ff > {QUEUES}/rx-2/rps_cpus; systemctl start nodetune-agent")
        becomes(lambda: lab.ssh(f"cat {QUEUES}/rx-2/rps_cpus"), "3f", 30)
        lab.ssh(f"echo 0 > {QUEUES}/rx-2/rps_cpus")

    def test_a_protected_service_refaults_ten_times_less(self, lab, loads):
        assert loads.refaults > 1000
        assert 10 * beside_a_cache_hog(lab, loads)[0] <= loads.refaults

    def test_a_spiky_pod_is_throttled_five_times_less(self, loads):
        assert loads.throttled >= 10
        assert 5 * throttled_periods(loads) <= loads.throttled

    def test_a_pod_that_needs_more_than_its_mark_is_slowed_and_then_let_go(self, lab, loads):
        stalled = 'nodetune_pressure_stalled_seconds_total{class="reclaimed",resource="memory"}'
        assert f"{stalled} 0.0" in metrics(lab)
        with loads:
            loads.start("job", "allocate 150")
            lab.ssh("sleep 15; test ! -e /run/allocated")
            eventually(lambda: lab.ssh("test -e /run/allocated"), 90)
            found = faults(lab.nodetune("verify", PROFILE, exits=1))
        assert found == {"pod default/job MemoryHigh": "not-enforced"}
        assert float(dict(e.rsplit(" ", 1) for e in metrics(lab))[stalled]) > 3
        becomes(lambda: lab.ssh(f"cat {loads.pods['job']}/memory.high"), str(100 * MIB), 30)

    def test_burst_makes_way_for_a_resize_and_follows_it(self, lab, loads):
        files = f"cat {loads.pods['spiky']}/cpu.max* {loads.containers['spiky']}/cpu.max*"
        for millis in (150, 400):
            resize(lab, "spiky", "main", {"limits": {"cpu": f"{millis}m"}})
            becomes(
                lambda: lab.ssh(files).split(), [f"{millis}00", "100000", f"{millis}00"] * 2, 90
            )

    def test_annotations_work_within_bounds_and_a_pod_hears_of_the_rest(self, lab, loads):
        burst, memory = "koordinator.sh/cpuBurst", "koordinator.sh/memoryQOS"
        lab.kubectl("annotate", "pod", "web", f'{memory}={{"lowLimitPercent": 50}}')
        lab.kubectl("annotate", "pod", "spiky", f'{burst}={{"cpuBurstPercent": 1000}}')
        becomes(lambda: lab.ssh(f"cat {loads.pods['web']}/memory.low"), str(128 * MIB), 30)
        becomes(lambda: ["100%, not 1000%" in e for e in lab.warnings_about("spiky")], [True], 60)
        found = faults(lab.nodetune("verify", PROFILE, exits=1))
        assert found == {f"pod default/spiky {burst}": "not-enforced"}
        lab.kubectl("annotate", "pods", "web", "spiky", f"{memory}-", f"{burst}-")

    def test_suppression_lowers_a_quota_that_has_a_burst(self, lab, loads):
        profile = f"{PROFILE}colocation: {{suppression: {{policy: quota, threshold: 1%}}}}\n"
        lab.nodetune("apply", profile, exits=None)
        files = f"cat {loads.pods['job']}/cpu.max*"
        becomes(lambda: lab.ssh(files).split(), ["2000", "100000", "2000"], 60)

    def test_deleting_the_keys_puts_every_value_back(self, lab, loads):
        lab.nodetune("apply", PLAIN, exits=None)
        becomes(lambda: values(lab), loads.before, 30)
        lab.ssh("systemctl daemon-reload")
        assert values(lab) == loads.before
        lab.assert_verified(PLAIN)
        lab.nodetune("remove")
