import pytest

from tests.support.fake_proc import KERNEL_THREAD, stat_line
from tuning.features.noise.proc_counters import (
    Thread,
    fired,
    parse_cpu_times,
    parse_sources,
    parse_thread,
    ran_on,
)
from tuning.model.noise import Source

X86 = """\
           CPU0       CPU2       CPU3
  0:         44          0          0   IO-APIC   2-edge      timer
 16:          1          2          3   IO-APIC  16-fasteoi   ehci_hcd:usb1, i801_smbus
 25:          0          5          6  PCI-MSIX-0000:00:03.0   1-edge      PCIe PME, aerdrv
 26:          0          0          0  PCI-MSI 32768-edge
LOC:        100        200        300   Local timer interrupts
PIN:          0          0          0   Posted-interrupt notification event
ERR:          7
"""
ARM = """\
           CPU0       CPU1
 11:        100        200     GICv3  27 Level     arch_timer
 50:          1          2   ITS-MSI 81920 Edge      ena-mgmnt@pci:0000:00:05.0
IPI0:         3          4       Rescheduling interrupts
Err:          0
"""
QUIET = frozenset({2, 3})


def test_an_offline_cpu_shifts_no_count():
    assert parse_sources(X86)[1].counts == {0: 1, 2: 2, 3: 3}


def test_interrupts_are_named_by_their_devices():
    assert {each.key: each.name for each in parse_sources(X86) + parse_sources(ARM)} == {
        "0": "timer",
        "16": "ehci_hcd:usb1, i801_smbus",
        "25": "PCIe PME, aerdrv",
        "26": "PCI-MSI 32768-edge",
        "LOC": "Local timer interrupts",
        "PIN": "Posted-interrupt notification event",
        "11": "arch_timer",
        "50": "ena-mgmnt@pci:0000:00:05.0",
        "IPI0": "Rescheduling interrupts",
    }


@pytest.mark.parametrize(("text", "key"), [(X86, "LOC"), (ARM, "11")])
def test_the_tick_is_known_and_is_listed_even_when_stopped(text, key):
    sources = parse_sources(text)
    assert [(each.key, each.total) for each in fired(sources, sources, QUIET)] == [(key, 0)]


def test_a_softirq_is_named_by_its_key():
    assert parse_sources("  CPU0  CPU1\n  NET_RX:  4  5\n") == [
        Source("NET_RX", "NET_RX", {0: 4, 1: 5})
    ]


@pytest.mark.parametrize(
    ("before", "after", "gain"),
    [(10, 25, 15), (2**32 - 3, 4, 7), (5000, 4, 4), (None, 9, 9), (2**40, 2**40 + 1, 1)],
    ids=["plain", "wrapped", "began again", "new", "64 bits"],
)
def test_what_a_counter_gained_on_the_watched_cpus(before, after, gain):
    earlier = [] if before is None else [Source("30", "eth0", {0: 0, 2: before, 3: 0})]
    (source,) = fired(earlier, [Source("30", "eth0", {0: 99, 2: after, 3: 0})], QUIET)
    assert source.counts == {2: gain}


def test_cpu_times_leave_out_idleness_interrupts_and_steal():
    text = "cpu  9 9 9 9\ncpu0 1 2 4 8 16 32 64 128 0 0\ncpu12 0 0 1 5 0 0 0 0 0 0\nintr 1 2 3 4"
    assert parse_cpu_times(text) == ({0: 30_000_000, 12: 0}, {0: 40_000_000, 12: 10_000_000})


@pytest.mark.parametrize(
    ("name", "shown"),
    [("a) R 1 (b", "a) R 1 (b"), ("(sd-pam)", "(sd-pam)"), ("", ""), ("a\nb\x1b", "a?b?")],
)
def test_an_odd_name_shifts_no_field(name, shown):
    thread = parse_thread(7, stat_line(8, name, cpu=3, born=55), "1234 5 6")
    assert thread == Thread(7, 8, shown, False, 55, 3, 1234)


def test_a_real_line():
    line = (
        "24 (ksoftirqd/1) S 2 0 0 0 -1 69238848 0 0 0 0 3 4 0 0 20 0 1 0 12 0 0 "
        "18446744073709551615 0 0 0 0 0 0 0 2147483647 0 1 0 0 17 1 0 0 0 0 0 0 0 0 0 0 0 0 0"
    )
    assert parse_thread(24, line, None) == Thread(24, 24, "ksoftirqd/1", True, 12, 1, 70_000_000)


@pytest.mark.parametrize(
    ("stat", "schedstat"),
    [("", ""), (stat_line(1, "a"), ""), (stat_line(1, "a", flags=KERNEL_THREAD | 4), "1 1 1")],
)
def test_a_thread_that_ends_meanwhile_is_left_out(stat, schedstat):
    assert parse_thread(1, stat, schedstat) is None


def test_only_new_time_on_the_watched_cpus_counts():
    def thread(tid, name, nanos, cpu=2, born=0):
        return Thread(tid, tid, name, False, born, cpu, nanos)

    before = [thread(tid, "old", 100) for tid in (1, 2, 3, 4)]
    after = [
        thread(1, "busy", 130),
        thread(2, "asleep there", 100),
        thread(3, "moved away", 130, cpu=0),
        thread(4, "has a dead thread's id", 140, born=501),
        thread(5, "new", 7, born=500),
        thread(6, "missed by the first listing", 9000),
    ]
    assert {each.name: gain for each, gain in ran_on(QUIET, before, after, 500)} == {
        "busy": 30,
        "has a dead thread's id": 140,
        "new": 7,
    }
