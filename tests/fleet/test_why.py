"""From counters to findings. The lab plants the same causes in real pods."""

from dataclasses import replace

import pytest

from tests.support.machines import regular
from tuning.fleet.advice.remedies import Situation
from tuning.fleet.advice.why import Diagnosis
from tuning.model.intent import Intent
from tuning.model.kube.activity import Activity, Counters, Group
from tuning.model.noise import Source

SECOND, MIB = 10**6, 1 << 20
TOPOLOGY = regular(2, 2, 8, 1)
IDLE = Counters(SECOND // 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


def group(name, cpus=TOPOLOGY.online, **gained):
    is_pod = "." not in name
    return Group(name, name if is_pod else "", frozenset(cpus), gained=replace(IDLE, **gained))


def diagnose(own, *others, intent=None, **seen):
    own = replace(own, memory_by_node=own.memory_by_node or {0: MIB})
    seen = {"queued_micros": 0, "ran_micros": {1: own.gained.cpu}, **seen}
    names = {each.pod_uid: f"a/{each.pod_uid}" for each in (own, *others) if each.pod_uid}
    at = Situation(intent or Intent(), "shared", dict.fromkeys(names.values(), "shared"))
    return Diagnosis(own, Activity(1, (own, *others), **seen), TOPOLOGY, names, at).findings()


def causes(*groups, **seen):
    findings, unknown = diagnose(*groups, **seen)
    assert not unknown
    return [(each.cause, *(name for name, _ in each.neighbours)) for each in findings]


def test_busy_neighbours_are_no_finding_until_the_pod_waits():
    assert causes(group("web"), group("hog", cpu=6 * SECOND), queued_micros=20000) == []


def test_the_queue_names_those_on_its_cpus_and_a_service_in_place_of_its_slice():
    others = [
        group("hog", cpu=4 * SECOND),
        group("elsewhere", [4, 5], cpu=2 * SECOND),
        group("small", cpu=SECOND // 10),
        group("system.slice", cpu=2 * SECOND),
        group("system.slice/backup.service", cpu=2 * SECOND),
    ]
    found = causes(group("web", [0, 1]), *others, queued_micros=SECOND // 2)
    assert found == [("cpu-queue", "a/hog", "backup.service")]


def test_threads_that_are_pinned_count_where_they_are():
    web, hog = (replace(group(name), busy_on=frozenset({2})) for name in ("web", "hog"))
    found = causes(web, hog, group("kubelet.service", cpu=600000), queued_micros=SECOND // 2)
    assert found == [("cpu-queue", "a/hog")]


def test_a_light_pod_that_waits_longer_than_it_runs_is_slow():
    assert causes(group("web", cpu=20000), queued_micros=30000) == [("cpu-queue",)]
    assert causes(group("web", cpu=20000, memory_stall=30000)) == [("memory",)]


@pytest.mark.parametrize(("threads", "cpus"), [(1, 1), (8, 8)])
def test_a_wait_for_quota_is_not_the_queues(threads, cpus):
    throttling = {"throttled": cpus * SECOND // 2, "throttled_periods": 10, "periods": 10}
    own = group("web", cpu=cpus * SECOND // 2, **throttling)
    assert causes(own, queued_micros=threads * SECOND // 2) == [("quota",)]


@pytest.mark.parametrize(("used", "advice"), [(100000, "burst: {shared"), (500000, "Raise or")])
def test_burst_is_advised_only_where_the_mean_fits(used, advice):
    own = group("web", cpu=used, throttled=200000, throttled_periods=3, periods=10)
    (finding,), _ = diagnose(replace(own, limits={"CPUQuota": 500, "CPUBurst": 0}))
    assert advice in finding.advice


def test_reading_back_what_was_reclaimed_is_memory_and_other_reads_are_the_disk():
    own = group("web", io_stall=SECOND // 2, read=9 * MIB, requests={"vda": 50})
    others = [
        group("cache", reclaimed=900 * MIB),
        group("reader", requests={"vda": 400}),
        group("other-disk", requests={"vdb": 4000}),
    ]
    assert causes(own, *others) == [("disk", "a/reader")]
    own = replace(own, gained=replace(own.gained, refaulted=9 * MIB))
    assert causes(own, *others) == [("memory", "a/cache")]
    own = replace(own, gained=replace(own.gained, at_memory_limit=7))
    assert causes(own, *others) == [("memory",)]


@pytest.mark.parametrize(
    ("by_node", "cpu", "is_found"),
    [
        ((10, 500), SECOND, True),
        ((250, 250), SECOND, False),
        ((0, 500), 9, False),
        ((0, 9), SECOND, False),
    ],
)
def test_remote_memory_counts_where_much_of_a_busy_pods_is(by_node, cpu, is_found):
    own = replace(group("web", cpu=cpu), memory_by_node={n: e * MIB for n, e in enumerate(by_node)})
    assert causes(own) == [("remote-memory",)] * is_found


def test_interrupts_count_on_the_cpus_that_it_ran_on():
    groups = group("web"), group("sender", packets=9000)
    seen = {"softirqs": (Source("NET_RX", "NET_RX", {1: 5000}),), "queued_micros": 300000}
    assert causes(*groups, interrupt_micros={1: 400000}, **seen) == [("interrupts", "a/sender")]
    assert causes(*groups, interrupt_micros={2: 400000}) == []


def test_the_largest_comes_first():
    own = group("web", io_stall=600000, throttled=200000, throttled_periods=9, periods=10)
    assert causes(own, queued_micros=300000) == [("disk",), ("quota",), ("cpu-queue",)]


def test_what_the_kernel_does_not_say_is_unknown():
    own = replace(group("web"), gained=Counters(SECOND))
    found, unknown = diagnose(own, queued_micros=None, interrupts=(Source("9", "nic", {1: 5000}),))
    names = ["cpu-queue", "quota", "memory", "disk", "interrupts"]
    assert (found, [each.cause for each in unknown]) == ([], names)


@pytest.mark.parametrize("throttled", [0, 45000])
def test_causes_too_small_to_report_explain_no_wait_away(throttled):
    quota = {"throttled": throttled, "throttled_periods": 2, "periods": 10}
    web, hog = group("web", cpu=850000, cpu_stall=135000, **quota), group("hog", cpu=6 * SECOND)
    assert causes(web, hog, interrupt_micros={1: 90000}) == [("cpu-queue", "a/hog")]


def test_with_no_pressure_the_wait_of_threads_that_were_not_seen_is_unknown():
    web = group("web", cpu_stall=None)
    assert diagnose(web) == ([], [])
    assert [each.cause for each in diagnose(web, ran_micros={1: 9000})[1]] == ["cpu-queue"]


def test_a_few_large_reads_make_a_neighbour_on_the_same_disk():
    web = group("web", io_stall=900000, requests={"vda": 2000}, read=8 * MIB)
    backup, other = (
        group(name, requests={disk: 350}, read=350 * MIB)
        for name, disk in (("backup", "vda"), ("other", "vdb"))
    )
    assert causes(web, backup, other) == [("disk", "a/backup")]
