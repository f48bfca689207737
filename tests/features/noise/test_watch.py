import os
import subprocess
import sys

import pytest

from tests.support.fake_proc import KERNEL_THREAD, SECOND, FakeProc
from tests.support.machines import ROOT
from tuning.features.noise import watch as noise
from tuning.host.machine import Machine
from tuning.model.noise import Source, Task, Watch
from tuning.model.wire import Request

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
QUIET = frozenset({4, 5, 6, 7})
UID = "0f0f0f0f-1111-2222-3333-444444444444"


@pytest.fixture(autouse=True)
def affinity(monkeypatch):
    """Every mask that the watcher has had. Its cgroup allows the `cpuset`."""

    class Masks(list):
        cpuset = frozenset(range(8))

    def set_affinity(_pid, cpus):
        if not cpus & masks.cpuset:
            raise OSError(22, "Invalid argument")
        masks.append(cpus & masks.cpuset)

    masks = Masks([set(range(8))])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _pid: masks[-1])
    monkeypatch.setattr(os, "sched_setaffinity", set_affinity)
    return masks


def watch(node, seconds=2.0):
    return node.ask(Request("probe", watch=Watch(QUIET, seconds)))


@pytest.mark.parametrize("has_schedstat", [True, False])
def test_a_watch_counts_what_ran_and_changes_nothing(node, has_schedstat):
    proc = FakeProc(node, has_schedstat)
    pod = f"/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/a.scope"
    proc.start(900, "trader", 0, share=0, cgroup=pod)
    proc.start(900, "poller", 4, tid=901, cgroup=pod)
    proc.start(900, "poller", 5, tid=902, share=0.5, cgroup=pod)
    proc.start(910, "kworker/u16:1", 6, share=0.1, flags=KERNEL_THREAD, allowed="0-7")
    proc.start(920, "elsewhere", 1)
    proc.start(930, "asleep", 7, share=0)
    steps = list(node.steps)
    seen = watch(node).noise
    assert seen.seconds == pytest.approx(2)
    assert seen.tasks == (
        Task(900, "trader", {4: 2 * SECOND, 5: SECOND}, pod_uid=UID),
        Task(910, "kworker/u16:1", {6: SECOND // 5}, is_kernel=True, is_estimate=True),
    )
    assert seen.interrupts == (
        Source("30", "nvme0q6", {5: 20}),
        Source("LOC", "Local timer interrupts", dict.fromkeys(QUIET, 200)),
    )
    assert seen.softirqs == (Source("BLOCK", "BLOCK", {5: 20}),)
    assert seen.user_nanos == {4: 2 * SECOND, 5: SECOND, 6: 0, 7: 0}
    assert seen.system_nanos == {4: 0, 5: 0, 6: SECOND // 5, 7: 0}
    assert node.steps == steps


def test_a_visit_is_seen_although_the_task_has_left_or_ended(node):
    proc = FakeProc(node)
    roamer, mortal = proc.start(900, "roamer", 0, allowed="0-7"), proc.start(910, "mortal", 6)
    start = node.clock

    def move():
        roamer.cpu = 7 if 0.55 < node.clock - start < 0.85 else 0
        if node.clock - start > 1.05 and mortal in proc.threads:
            proc.end(mortal)

    proc.on_sleep = move
    assert {each.name: each.nanos for each in watch(node).noise.tasks} == {
        "roamer": {7: 3 * SECOND // 10},
        "mortal": {6: SECOND},
    }


@pytest.mark.parametrize("first", [set(range(8)), {5}])
def test_the_watcher_keeps_off_the_watched_cpus(node, affinity, first):
    affinity.append(first)
    proc, meanwhile = FakeProc(node), set()
    proc.on_sleep = lambda: meanwhile.update(affinity[-1])
    watch(node)
    assert (meanwhile, affinity[-1]) == ({0, 1, 2, 3}, first)


def test_a_watcher_with_nowhere_else_to_run_says_so(node, affinity):
    FakeProc(node)
    affinity.cpuset = QUIET
    assert "may run only on the CPUs to watch, 4-7" in watch(node).error


def test_a_cpu_that_goes_offline_is_an_error(node):
    proc = FakeProc(node)
    proc.on_sleep = lambda: setattr(proc, "cpus", [0, 1, 2, 3, 4, 6, 7])
    assert watch(node).error.startswith("CPUs 5 went offline")


def test_a_masked_proc_is_an_error_and_not_silence(node):
    FakeProc(node)
    node.put("/proc/interrupts", "")
    assert watch(node).error.startswith("/proc/interrupts is empty")


def test_slow_scans_are_made_less_often(node, monkeypatch):
    FakeProc(node)
    names, scans = node.names, []

    def slowly(directory):
        if directory == "/proc":
            scans.append(node.clock)
            node.clock += 1
        return names(directory)

    monkeypatch.setattr(node, "names", slowly)
    noise.watch(node, Watch(QUIET, 20))
    assert [round(each - scans[0]) for each in scans] == [0, 5, 10, 15, 20]


@pytest.mark.skipif(not Machine().value("/proc/interrupts"), reason="this container masks it")
def test_the_watch_ends_when_the_controller_has_gone():
    script = (
        "from tuning.model.noise import Watch; from tuning.host import machine\n"
        "from tuning.features.noise import watch as noise\n"
        "noise.watch(machine.Machine(), Watch(frozenset(), 3600))"
    )
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as output:
        done = subprocess.run(
            [sys.executable, "-c", script],
            cwd=ROOT,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            timeout=120,
        )
    assert "the watch was abandoned" in done.stderr
