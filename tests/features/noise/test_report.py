from tests.support.pods import pod
from tuning.features.noise.proc_counters import parse_sources
from tuning.features.noise.report import Role, noise_report
from tuning.model.kube.placement import Checkpoint, Placement, PodRequest
from tuning.model.live import CpuState, Live
from tuning.model.noise import Noise, Source, Task
from tuning.model.setting import Status

QUIET = frozenset({4, 5, 6})
CLAIM = PodRequest("a", "trading/a", "Guaranteed", "dedicated", "its annotation")
DEDICATED = Live(
    pods=None, checkpoint=Checkpoint(placements=(Placement(CLAIM, "dedicated", frozenset({4})),))
)
PINNED = Live(
    pods=(pod("b"),), cpu_state=CpuState("static", entries={"b": {"main": frozenset({5})}})
)
KWORKER = Task(3, "kworker/6:1", {6: 5}, is_kernel=True)


def report(*tasks, lives=(DEDICATED, PINNED), **fields):
    return noise_report(Noise(QUIET, 1.0, tasks, **fields), *lives)


def test_owners_and_kernel_threads_pass():
    seen = report(Task(1, "a", {4: 9}, pod_uid="a"), Task(2, "b", {5: 8}, pod_uid="b"), KWORKER)
    assert [(each.role, each.pod) for each in seen.runners] == [
        (Role.KERNEL, ""),
        (Role.OWNER, "trading/a"),
        (Role.OWNER, "kube-system/b"),
    ]
    assert seen.check.status is Status.OK


def test_a_pod_is_foreign_beyond_its_own_cpus():
    seen = report(Task(1, "a", {4: 9, 5: 2}, pod_uid="a"), Task(2, "c", {4: 3}, pod_uid="unlisted"))
    assert [(each.role, each.pod, each.task.nanos) for each in seen.runners] == [
        (Role.FOREIGN, "unlisted", {4: 3}),
        (Role.FOREIGN, "trading/a", {5: 2}),
        (Role.OWNER, "trading/a", {4: 9}),
    ]
    assert (seen.check.status, seen.check.found) == (Status.DRIFT, "c[2], a[1]")


def test_the_check_names_the_busiest_few():
    seen = report(*(Task(pid, "x", {6: pid}) for pid in range(1, 8)))
    assert seen.check.found == "x[7], x[6], x[5], x[4], x[3], 2 more"


def test_user_time_where_nobody_belongs_fails_although_no_task_was_caught():
    seen = report(KWORKER, user_nanos={4: 50, 5: 0, 6: 20})
    assert (seen.check.status, seen.check.found) == (Status.DRIFT, "short-lived ones on 6")
    assert report(KWORKER, user_nanos={4: 50, 6: 0}, system_nanos={6: 90}).check.found == "none"
    assert report(Task(1, "x", {6: 1}), user_nanos={6: 20}).check.found == "x[1]"


def test_an_overestimate_on_one_cpu_hides_no_time_on_another():
    seen = report(
        Task(1, "x", {4: 100, 6: 10}), KWORKER, user_nanos={4: 30, 6: 40}, system_nanos={6: 20}
    )
    assert seen.tally(frozenset({4})).unattributed_nanos == 0
    total = seen.tally(QUIET)
    assert total.unattributed_nanos == 45
    assert total.nanos == {Role.FOREIGN: 110, Role.KERNEL: 5, Role.OWNER: 0}


def test_ticks_are_counted_apart_and_never_fail():
    others = (Source("30", "eth0", {4: 1, 5: 2}), Source("RES", "Rescheduling", {5: 7}))
    seen = report(interrupts=(*others, Source("11", "arch_timer", {4: 250, 5: 1})))
    assert (seen.tally(QUIET).ticks, seen.tally(QUIET).interrupts) == (251, 10)
    assert (seen.tally(frozenset({5})).ticks, seen.tally(frozenset({5})).interrupts) == (1, 9)
    assert [each.key for each in seen.interrupts] == ["RES", "30"]
    assert seen.check.status is Status.OK
    assert report(interrupts=others).tally(QUIET).ticks is None


def test_a_xen_guest_ticks_by_a_timer_for_each_cpu():
    rows = parse_sources(
        "      CPU4  CPU5\n"
        "  0:     3     0  IO-APIC   2-edge  timer\n"
        " 72:   250     0  xen-percpu  -virq  timer4\n"
        " 78:     0    40  xen-percpu  -virq  timer5\n"
        "LOC:     0     0  Local timer interrupts\n"
    )
    total = report(interrupts=tuple(rows)).tally(QUIET)
    assert (total.ticks, total.interrupts) == (290, 3)
