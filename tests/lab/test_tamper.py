"""Each kind of setting is changed behind nodetune's back, while the agent is paused."""

from typing import NamedTuple

import pytest

from tests.lab.harness import becomes, eventually, faults
from tests.lab.pod_story import MARKINGS, ONE_CPU
from tuning.model.setting import Kind

BOOT = {"GRUB": "1"}
PROFILE = """version: 1
reserved: {cpus: 2, confine: true}
isolated: {cpuset: 10-11}
qos: {namespaces: {dedicated: [default]}}
blkio: [{device: /dev/vdb, control: bfq, weights: {system: 500, shared: 300}}]
memory: {shared: {protect: 100%, throttle: 90%}}
burst: {shared: 100%}
kernel: {nicQueues: true, sysctls: {vm.swappiness: 13}, boot: {arguments: [nosoftlockup]}}
"""


class Case(NamedTuple):
    check: str  # a part of the name of one that must fail
    tamper: str
    undo: str


def edit(path, command, check=None):
    """`command` gets the path last."""
    tamper = f"cp -a {path} /root/kept; {command} {path}"
    return Case(check or path, tamper, f"mv /root/kept {path}")


def write(check, path, value):
    return Case(
        check, f"cat {path} > /root/kept; echo {value} > {path}", f"cat /root/kept > {path}"
    )


CGROUPS = "/sys/fs/cgroup"
WEB = f"{CGROUPS}/kubepods.slice/kubepods-burstable.slice/*-pod*.slice"
LATER = "/etc/kubernetes/kubelet.conf.d/99-later.conf"
RESTART = "systemctl restart kubelet; until curl -sf 127.0.0.1:10248/healthz; do sleep 1; done"
NO_ARGUMENT = "sed -i 's/ nosoftlockup//'"
CASES = {
    "program": edit("/usr/local/sbin/nodetune-node", "echo >>"),
    "file": edit("/etc/systemd/system/user.slice.d/10-nodetune.conf", "sed -i s/0-1/0-11/"),
    "link": edit("/etc/systemd/system/multi-user.target.wants/nodetune-boot.service", "rm"),
    "flag": edit("/etc/default/kubelet", "echo KUBELET_EXTRA_ARGS= >"),
    "kernel": write("vm.swappiness", "/proc/sys/vm/swappiness", "60"),
    "cgroup": write("system.slice AllowedCPUs", f"{CGROUPS}/system.slice/cpuset.cpus", "0-3"),
    "cgroup, by leaving it": Case(
        "host tasks outside CPUs 0-1",
        f"""mkdir {CGROUPS}/own; cd {CGROUPS}/own; echo 2-5 > cpuset.cpus
        sleep 9999 <&- >&- 2>&- & echo $! > cgroup.procs""",
        f"echo 1 > {CGROUPS}/own/cgroup.kill",
    ),
    "pod": write("default/own", f"$(echo {CGROUPS}/kubepods.slice/*-pod*/cpuset.cpus)", "2"),
    "memory.protect": write("MemoryLow", f"$(echo {WEB}/memory.low)", "0"),
    "memory.throttle": write("MemoryHigh", f"$(echo {WEB}/memory.high)", "max"),
    "burst": write("CPUBurst", f"$(echo {WEB}/cpu.max.burst)", "0"),
    "kernel.nicQueues": write("NIC queues", "/sys/class/net/eth0/queues/rx-0/rps_cpus", "c00"),
    "state": edit(
        "/var/lib/kubelet/cpu_manager_state", "sed -i s/none/static/", "cpu_manager_state"
    ),
    "kubelet": Case(
        "kubelet reservedSystemCPUs",
        f"""sed s/0-1/0-2/ $(dirname {LATER})/90-nodetune.conf > {LATER}; {RESTART}; rm {LATER}""",
        RESTART,
    ),
    "boot": edit("/boot/grub/grub.cfg", NO_ARGUMENT, "boot loader"),
    "service": Case(
        "nodetune-agent", "systemctl stop nodetune-agent", "systemctl start nodetune-agent"
    ),
    # These two take more with them than a command can put back.
    "disk": Case("/dev/vdb scheduler", "echo none > /sys/block/vdb/queue/scheduler", ""),
    "command-line": edit("/boot/grub/grub.cfg", NO_ARGUMENT, "/proc/cmdline"),
}


def test_every_kind_has_a_case():
    assert {kind.value for kind in Kind} <= set(CASES)


@pytest.mark.lab
@pytest.mark.full
class TestTampering:
    def test_the_untouched_node_passes(self, lab):
        lab.nodetune("apply", PROFILE, exits=3)
        lab.reboot()
        lab.create_pod("own", ONE_CPU, MARKINGS["dedicated"])
        lab.create_pod("web", {**ONE_CPU, "requests": {"cpu": "100m"}})
        becomes(lab.pod_cpus, {"own": "10-11", "web": "2-9"}, 300)
        eventually(lambda: lab.assert_verified(PROFILE))
        lab.nodetune("pause")
        lab.assert_verified(PROFILE)

    @pytest.mark.parametrize("kind", CASES)
    def test_verify_fails_with_a_remedy(self, lab, kind):
        case = CASES[kind]
        lab.ssh(f"set -e; {case.tamper}")
        if kind == "command-line":
            lab.reboot()
            lab.ssh(case.undo)
        host = lab.nodetune("verify", PROFILE, exits=1)  # a paused boot loses other knobs too
        failed = [each for each in host["checks"] if each["status"] != "ok"]
        assert any(case.check in each["target"] for each in failed), faults(host)
        assert all(each["advice"] for each in failed)
        if kind in ("disk", "command-line"):
            return
        others = [each.check for each in CASES.values() if each is not case]
        assert not [each for each in others if each in str(faults(host))]
        lab.ssh(f"set -e; {case.undo}")
