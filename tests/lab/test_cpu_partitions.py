"""Isolated partitions, on Linux 6.12 with tickless CPUs."""

import pytest

from tests.lab.harness import ALL_CPUS, BURSTABLE, becomes, cpu_ids, eventually, faults
from tests.lab.pod_story import ONE_CPU, PARTITIONED

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"KERNEL": "6.12", "APPEND": "nohz_full=6-11 isolcpus=managed_irq,6-11"}
PROFILE = """version: 1
reserved: {cpus: 2}
isolated: {numaNodes: [1]}
qos: {namespaces: {dedicated: [default]}}
"""
CRIO = {"annotations": {"nodetune.io/class": "dedicated", "cpu-load-balancing.crio.io": "disable"}}
EVIDENCE = """cd /sys/fs/cgroup; grep . cpuset.cpus.*; find kubepods.slice -name 'cpuset.cpus*' |
    sort | xargs grep . | sed -E 's/([0-9a-f]{6})[0-9a-f_]{20,}/\\1/g; s/kubepods-//g'
    cat /run/nodetune.partitions; journalctl -u nodetune-agent -u 'run-*' -n 60; dmesg | tail -30"""


@pytest.fixture(autouse=True)
def evidence(lab, request):
    failed = request.session.testsfailed
    yield
    if request.session.testsfailed > failed:
        print(lab.ssh(EVIDENCE))


def partitions(lab):
    """The state and the CPUs of each cgroup that is no plain member."""
    script = """find /sys/fs/cgroup -name cpuset.cpus.partition | xargs grep -L member |
        while read file; do echo $(cat $file ${file%.*}.effective); done"""
    return sorted(lab.ssh(script).splitlines())


def balanced_cpus(lab):
    """Those that the scheduler has a domain for."""
    script = """awk '/^cpu/ {cpu = substr($1, 4)} /^domain0/ {print cpu}' /proc/schedstat"""
    return set(map(int, lab.ssh(script).split()))


def test_a_guaranteed_and_a_burstable_pod_each_get_one(lab):
    lab.nodetune("apply", PROFILE)
    lab.create_pod("first", ONE_CPU, PARTITIONED)
    becomes(lambda: partitions(lab), ["isolated 6-7"], 90)
    lab.create_pod("second", BURSTABLE, CRIO)
    lab.wait_ready("first", "second")
    becomes(lambda: partitions(lab), ["isolated 6-7", "isolated 8-9"], 30)
    assert lab.pod_cpus() == {"first": "6-7", "second": "8-9"}
    assert balanced_cpus(lab) == cpu_ids("0-5,10-11")
    assert (lab.cpus_of("kthreadd"), lab.cpus_of("kauditd")) == ("0-5", "0-5")


def test_they_outlast_a_reload_and_a_kubelet_restart_and_are_no_drift(lab):
    lab.ssh("systemctl kill --signal=STOP nodetune-agent; systemctl daemon-reload")
    try:
        lab.restart_kubelet()
        assert partitions(lab) == ["isolated 6-7", "isolated 8-9"]
    finally:
        lab.ssh("systemctl kill --signal=CONT nodetune-agent")
    host = lab.nodetune("apply", PROFILE)
    assert (host["result"], faults(host)) == ("unchanged", {})
    assert "repaired" not in lab.ssh("journalctl -u nodetune-agent")


def test_the_agent_mends_invalid_ones_and_releases_one_that_stops_asking(lab):
    lab.ssh("echo > /sys/fs/cgroup/kubepods.slice/cpuset.cpus.exclusive")
    becomes(lambda: partitions(lab), ["isolated 6-7", "isolated 8-9"], 60)
    lab.kubectl("annotate", "pod", "second", "cpu-load-balancing.crio.io-")
    becomes(lambda: partitions(lab), ["isolated 6-7"], 60)
    assert lab.pod_cpus() == {"first": "6-7", "second": "8-9"}
    assert balanced_cpus(lab) == cpu_ids("0-5,8-11")


def test_the_next_pod_takes_over_from_one_that_goes(lab):
    lab.delete_pods("first", "second")
    lab.create_pod("third", ONE_CPU, PARTITIONED)
    lab.wait_ready("third")
    cpus = lab.pod_cpus()["third"]
    becomes(lambda: partitions(lab), [f"isolated {cpus}"], 60)
    assert "cpuset.c" not in lab.ssh("dmesg")


def test_it_comes_back_after_a_reboot(lab):
    before = partitions(lab)
    assert before
    lab.reboot()
    becomes(lambda: partitions(lab), before, 120)
    becomes(lambda: [f"isolated {cpus}" for cpus in lab.pod_cpus().values()], before, 120)


def test_remove_leaves_none(lab):
    eventually(lambda: lab.kubectl("wait", "--for=condition=Ready", "pod/third"), 60)
    lab.nodetune("remove", None, "--allow", "drain")
    assert (partitions(lab), lab.pod_cpus()) == ([], {"third": ALL_CPUS})
    assert lab.ssh("find /sys/fs/cgroup -name cpuset.cpus.exclusive | xargs cat") == ""
    assert balanced_cpus(lab) == cpu_ids(ALL_CPUS)
    assert lab.cpus_of("kthreadd") == "0-5"
    assert "cpuset.c" not in lab.ssh("dmesg")
