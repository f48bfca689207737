"""The `kernel` section on a guest that boots through GRUB, read from the kernel's own files."""

import pytest

from tests.lab.harness import KUBECONFIG, becomes, cpu_ids, eventually, faults, impacts
from tests.lab.noise_story import assert_noise_is_seen

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"GRUB": "1"}
PROFILE = """\
version: 1
reserved: {cpus: 2}
isolated: {numaNodes: [1]}
qos: {namespaces: {dedicated: [default]}}
kernel:
  lowLatency: true
  hugePages: [{size: 2Mi, count: 32, numaNodes: isolated}]
  sysctls: {vm.dirty_bytes: 50000000, kernel.dmesg_restrict: 0}
"""
OURS = "isolcpus=managed_irq,6-11 nohz_full=6-11 rcu_nocbs=6-11 irqaffinity=0-5 skew_tick=1"
PAGES = "/sys/devices/system/node/node{}/hugepages/hugepages-2048kB/{}_hugepages"
KNOBS = {
    "/proc/irq/default_smp_affinity": "03f",
    "/sys/devices/virtual/workqueue/cpumask": "03f",
    "/sys/bus/workqueue/devices/writeback/cpumask": "03f",
    "/sys/kernel/mm/transparent_hugepage/enabled": "always madvise [never]",
    "/proc/sys/vm/stat_interval": "10",
    "/proc/sys/vm/dirty_bytes": "50000000",
    "/proc/sys/vm/dirty_ratio": "0",
    "/proc/sys/kernel/dmesg_restrict": "0",
    PAGES.format(0, "nr"): "0",
    PAGES.format(1, "nr"): "32",
}
MANAGED = "Only the kernel can move these IRQs"


def knobs(lab):
    return dict(zip(KNOBS, lab.ssh(f"cat {' '.join(KNOBS)}").splitlines()))


def movable_irq_cpus(lab):
    """Linux 6.12 makes the others' files read-only."""
    lists = lab.ssh("find /proc/irq -name smp_affinity_list -perm -200 -exec cat {} +").split()
    return set().union(*map(cpu_ids, lists))


def assert_tuned(lab):
    assert knobs(lab) == KNOBS
    assert (lab.cpus_of("kswapd1"), lab.cpus_of("kcompactd1")) == ("0-5", "0-5")
    assert movable_irq_cpus(lab) == cpu_ids("0-5")
    environment = lab.ssh("tr '\\0' ' ' < /proc/$(pgrep -x irqbalance)/environ")
    assert "IRQBALANCE_BANNED_CPULIST=6-11" in environment
    becomes(lambda: lab.allocatable("hugepages-2Mi"), "64Mi")


@pytest.fixture(scope="module")
def first(lab):
    lab.ssh(
        """set -e; systemctl enable --now irqbalance; cd /etc/default
        grep ^GRUB_CMDLINE grub > grub.d/hetzner.cfg"""  # as a provider does: it overwrites both
    )
    return {"arguments": lab.ssh("cat /proc/cmdline"), "knobs": knobs(lab), "state": lab.state()}


def test_apply_sets_the_live_knobs_and_leaves_a_reboot_pending(lab, first):
    host = lab.nodetune("apply", PROFILE, exits=3)
    assert (host["result"], faults(host)) == ("pending", {"/proc/cmdline": "pending"})
    assert "reboot" in impacts(host)
    assert "virtio0-req" in next(
        each for each in lab.nodetune("plan", PROFILE)["warnings"] if each.startswith(MANAGED)
    )
    assert_tuned(lab)
    assert lab.ssh("cat /proc/cmdline") == first["arguments"]


def test_the_agent_repairs_them(lab):
    lab.ssh(
        """set -e; echo 7 > /proc/irq/4/smp_affinity_list; cd /sys
        echo fff > devices/virtual/workqueue/cpumask; echo 30 > /proc/sys/vm/dirty_ratio
        taskset -pc 6-11 $(pgrep -x kswapd1)
        echo 1 > /proc/sys/kernel/dmesg_restrict; systemctl restart nodetune-agent"""
    )
    eventually(lambda: assert_tuned(lab))


def test_more_huge_pages_than_the_kernel_grants_fail_with_both_counts(lab):
    total = int(lab.ssh("awk '/MemTotal/ {print $4}' /sys/devices/system/node/node1/meminfo"))
    asked = total // 2048
    error = lab.nodetune("apply", PROFILE.replace("32", str(asked)), exits=1)["error"]
    assert f"needs {asked} huge pages of 2Mi, and the kernel granted " in error
    assert knobs(lab) == KNOBS


def test_after_the_reboot_the_kernel_agrees(lab, first):
    lab.reboot()
    assert lab.ssh("cat /proc/cmdline") == first["arguments"].replace(" quiet", f" {OURS} quiet")
    assert lab.ssh("cat /sys/devices/system/cpu/nohz_full") == "6-11"
    assert lab.ssh("pgrep -x rcuop/6")
    assert_tuned(lab)
    eventually(lambda: lab.assert_verified(PROFILE))


def test_noise_is_seen(lab):
    assert_noise_is_seen(lab, PROFILE)


def test_a_pod_gets_huge_pages_on_its_numa_node(lab):
    limits = {"cpu": "1", "memory": "32Mi", "hugepages-2Mi": "8Mi"}
    marking = {"nodetune.io/class": "dedicated", "nodetune.io/numa-binding": "true"}
    pod = lab.pod_manifest("pages", {"limits": limits}, {"annotations": marking})
    pod["spec"]["volumes"] = [{"name": "pages", "emptyDir": {"medium": "HugePages"}}]
    container = pod["spec"]["containers"][0]
    container["volumeMounts"] = [{"name": "pages", "mountPath": "/pages"}]
    container["command"][-1] = "fallocate -l 8M /pages/a; exec sleep 999999"
    lab.create(pod)
    lab.wait_ready("pages")
    becomes(lambda: lab.ssh(f"cat {PAGES.format(1, 'free')}"), "28", 30)
    assert (lab.pod_cpus()["pages"], lab.pod_mems("pages")) == ("6-7", "1")
    lab.delete_pods()


def test_a_node_that_boots_while_paused_has_its_huge_pages_and_no_other_knob(lab):
    lab.nodetune("pause")
    lab.reboot()
    lab.wait_for_kubelet()
    assert lab.ssh(f"cat {PAGES.format(1, 'nr')} /proc/sys/vm/stat_interval").split() == ["32", "1"]
    lab.nodetune("resume")
    eventually(lambda: lab.assert_verified(PROFILE, "--kubeconfig", KUBECONFIG))


def test_verify_sees_huge_pages_that_kubelet_has_not_counted(lab):
    def found():
        return faults(lab.nodetune("verify", PROFILE, exits=None))

    lab.nodetune("pause")
    lab.ssh(f"echo 0 > {PAGES.format(1, 'nr')}")
    lab.restart_kubelet()
    lab.nodetune("resume")
    becomes(found, {"huge pages that kubelet offers": "drift"})
    lab.restart_kubelet()
    becomes(found, {})


def test_after_remove_and_a_reboot_all_is_as_it_first_was(lab, first):
    host = lab.nodetune("remove", None, "--allow", "reboot")
    assert (host["result"], host["rebooted"]) == ("changed", True)
    lab.script("join.sh")  # the tunnel to the API server ended with the boot
    assert (lab.ssh("cat /proc/cmdline"), knobs(lab)) == (first["arguments"], first["knobs"])
    assert (lab.state(), lab.cpus_of("kcompactd1")) == (first["state"], "6-11")
