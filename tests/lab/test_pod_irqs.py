"""Pods that ask for no interrupts, beside a real irqbalance, read from the kernel's own files."""

import pytest

from tests.lab.harness import BURSTABLE, becomes, cpu_ids, eventually, faults
from tests.lab.pod_story import ONE_CPU

pytestmark = [pytest.mark.lab, pytest.mark.full]

PROFILE = """version: 1
reserved: {cpus: 2}
isolated: {numaNodes: [1]}
qos: {namespaces: {dedicated: [default]}}
"""
WITH_KERNEL = PROFILE + "kernel: {irqs: true, cpuset: 10-11}\n"
QUIET = {"annotations": {"nodetune.io/class": "dedicated", "nodetune.io/quiet-irqs": "true"}}
CRIO = {"annotations": {"nodetune.io/class": "dedicated", "irq-load-balancing.crio.io": "disable"}}
SERIAL = "/proc/irq/4/smp_affinity_list"
# The operator's own: a ban, a pass each second, and hands off the serial port.
SETTINGS = 'IRQBALANCE_BANNED_CPULIST=1\nIRQBALANCE_ARGS="--interval=1 --banirq=4"\n'
EVIDENCE = """grep . /proc/irq/default* /proc/irq/*/smp_affinity_list /run/nodetune-irqs*
    systemctl cat irqbalance; journalctl -u nodetune-agent -u irqbalance -n 80"""
# A write of nothing fails with EIO or EPERM for a fixed IRQ, and moves no other.
MOVABLE = """
import errno, glob, os
for path in glob.glob("/proc/irq/*/smp_affinity_list"):
    try:
        os.write(os.open(path, os.O_WRONLY), b"")
    except OSError as error:
        if error.errno in (errno.EIO, errno.EPERM):
            continue
    print(path.split("/")[3], open(path).read().strip())
"""
# irqbalance's own word. Its socket has a name or is abstract, by what the unit lets it write.
ASK_IRQBALANCE = """
import os, socket, struct, sys
path = f"/run/irqbalance/irqbalance{sys.argv[1]}.sock"
peer = socket.socket(socket.AF_UNIX)
peer.settimeout(20)
peer.connect(path if os.path.exists(path) else bytes(108))
credentials = struct.pack("3i", os.getpid(), 0, 0)
peer.sendmsg([b"setup\\0"], [(socket.SOL_SOCKET, socket.SCM_CREDENTIALS, credentials)])
print(peer.recv(4096).decode().split()[-1])
"""


@pytest.fixture(autouse=True)
def evidence(lab, request):
    failed = request.session.testsfailed
    yield
    if request.session.testsfailed > failed:
        print(lab.ssh(EVIDENCE))


@pytest.fixture(scope="module", autouse=True)
def first(lab):
    lab.ssh("cp -a /etc/default/irqbalance /root/irqbalance.kept")
    lab.ssh("cat > /etc/default/irqbalance", SETTINGS)
    lab.ssh(f"systemctl start irqbalance; echo 5-8 > {SERIAL}")
    yield lab.state()
    lab.ssh("systemctl stop irqbalance; mv /root/irqbalance.kept /etc/default/irqbalance")


def from_mask(text):
    bits = int(text.replace(",", ""), 16)
    return {cpu for cpu in range(12) if bits >> cpu & 1}


def lists(lab):
    rows = map(str.split, lab.ssh("python3 -", MOVABLE).splitlines())
    return {irq: cpu_ids(cpus) for irq, cpus in rows}


def default(lab):
    return from_mask(lab.ssh("cat /proc/irq/default_smp_affinity"))


def irqbalance_pid(lab):
    return lab.ssh("systemctl show -P MainPID irqbalance")


def bans(lab):
    return from_mask(lab.ssh(f"python3 - {irqbalance_pid(lab)}", ASK_IRQBALANCE))


def assert_kept_off(lab, cpus, serial):
    def holds():
        off = cpu_ids(cpus)
        assert default(lab) == cpu_ids("0-11") - off
        assert {irq: each for irq, each in lists(lab).items() if each & off} == {}
        assert (lab.ssh(f"cat {SERIAL}"), bans(lab)) == (serial, off | {1})

    eventually(holds, 90)


def test_a_node_where_no_pod_asks_is_not_touched(lab):
    pid = irqbalance_pid(lab)
    lab.nodetune("apply", PROFILE)
    assert_kept_off(lab, "", "5-8")
    assert (irqbalance_pid(lab), lab.ssh("find /run -maxdepth 1 -name '*irqs*'")) == (pid, "")


def test_interrupts_leave_each_pod_that_asks(lab):
    lab.create_pod("first", ONE_CPU, QUIET)
    assert_kept_off(lab, "6-7", "5,8")
    lab.create_pod("second", BURSTABLE, CRIO)
    lab.wait_ready("first", "second")
    assert lab.pod_cpus() == {"first": "6-7", "second": "8-9"}
    assert_kept_off(lab, "6-9", "5")
    host = lab.nodetune("apply", PROFILE)
    assert (host["result"], faults(host)) == ("unchanged", {})
    assert "pod default/second irqbalance" in {each["target"] for each in host["checks"]}
    warnings = " ".join(lab.nodetune("plan", PROFILE)["warnings"])
    assert "they stay on the CPUs of the pod default/first: " in warnings


def test_a_restarted_irqbalance_spares_them_with_no_help_from_the_agent(lab):
    lab.nodetune("pause")
    before = lists(lab)
    everywhere = "for f in /proc/irq/*/smp_affinity_list; do echo 0 > $f; done 2>/dev/null"
    lab.ssh(f"systemctl stop irqbalance; {everywhere}; echo 5 > {SERIAL}")
    lab.ssh("systemctl daemon-reload; systemctl start irqbalance")

    def has_balanced():
        assert set().union(*lists(lab).values()) - {0, 5}

    eventually(has_balanced, 90)
    assert_kept_off(lab, "6-9", "5")
    assert lists(lab).keys() == before.keys()


def test_verify_fails_with_a_remedy_and_the_agent_repairs(lab):
    lab.ssh("""echo fff > /proc/irq/default_smp_affinity; rm /run/nodetune-irqs-pods.env""")
    host = lab.nodetune("verify", PROFILE, exits=1)
    assert faults(host) == {
        f"pod default/{pod} {what}": "drift"
        for pod in ("first", "second")
        for what in ("interrupts", "irqbalance")
    }
    assert all("resume" in each["advice"] for each in host["checks"] if each["status"] != "ok")
    lab.nodetune("resume")
    assert_kept_off(lab, "6-9", "5")
    eventually(lambda: lab.assert_verified(PROFILE))


def test_a_burst_of_changes_does_not_wear_irqbalance_out(lab):
    lab.ssh("mkdir -p /run/systemd/system/irqbalance.service.d")
    limit = "/run/systemd/system/irqbalance.service.d/limit.conf"
    lab.ssh(f"cat > {limit}", "[Unit]\nStartLimitIntervalSec=3600\nStartLimitBurst=2\n")
    lab.ssh("systemctl daemon-reload")
    for value, cpus, serial in [("enable", "6-7", "5,8"), ("disable", "6-9", "5")] * 2:
        lab.kubectl(
            "annotate", "--overwrite", "pod", "second", f"irq-load-balancing.crio.io={value}"
        )
        assert_kept_off(lab, cpus, serial)
    lab.ssh(f"rm {limit}; systemctl daemon-reload")


def test_a_pod_that_goes_while_the_agent_is_down_gives_its_cpus_back(lab):
    lab.ssh("systemctl stop nodetune-agent")
    lab.delete_pods("second")
    lab.ssh("systemctl start nodetune-agent")
    assert_kept_off(lab, "6-7", "5,8")


def test_it_adds_to_the_kernel_section_and_is_no_drift_there(lab):
    assert faults(lab.nodetune("apply", WITH_KERNEL)) == {}
    assert_kept_off(lab, "6-7,10-11", "5,8")
    pid = irqbalance_pid(lab)
    host = lab.nodetune("apply", WITH_KERNEL)
    assert (host["result"], faults(host), irqbalance_pid(lab)) == ("unchanged", {}, pid)
    assert "repaired IRQs" not in lab.ssh("journalctl -u nodetune-agent")
    lab.kubectl("annotate", "pod", "first", "nodetune.io/quiet-irqs-")
    assert_kept_off(lab, "10-11", "5-8")
    lab.kubectl("annotate", "pod", "first", "nodetune.io/quiet-irqs=true")
    assert_kept_off(lab, "6-7,10-11", "5,8")


def test_remove_gives_everything_back(lab, first):
    lab.nodetune("remove", None, "--allow", "drain")
    assert_kept_off(lab, "", "5-8")
    assert lab.ssh("find /run -maxdepth 1 -name '*irqs*'") == ""
    lab.delete_pods()
    becomes(lab.state, first, 60)
