"""The counters in /proc, and what they gain between two readings. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tuning.model.idset import IdSet
from tuning.model.noise import Source

NANOS_PER_JIFFY = 10_000_000  # /proc counts hundredths of a second, whatever the kernel's HZ
_WRAP = 1 << 32
_EXITING, _KERNEL_THREAD = 0x4, 0x00200000
_TRIGGER = re.compile(r"[0-9]*-\w+|Level|Edge")  # it stands between an IRQ's chip and its name


@dataclass(frozen=True)
class Thread:
    pid: int
    tid: int
    name: str
    is_kernel: bool
    born: int  # in jiffies since boot
    last_cpu: int
    nanos: int


def parse_sources(text: str) -> list[Source]:
    """An offline CPU has no column in /proc/interrupts, so only the heading says which is which."""
    heading, *rows = text.splitlines() or [""]
    cpus = [int(number) for number in re.findall(r"CPU([0-9]+)", heading)]
    sources = []
    for row in rows:
        key, _, rest = row.partition(":")
        words = rest.split()
        counts = words[: len(cpus)]
        # ERR and MIS have one figure for the whole machine.
        if len(counts) == len(cpus) and all(map(str.isdecimal, counts)):
            name = _name(key.strip(), words[len(cpus) :])
            sources.append(Source(key.strip(), name, dict(zip(cpus, map(int, counts)))))
    return sources


def _name(key: str, words: list[str]) -> str:
    ends = [at + 1 for at, word in enumerate(words) if key.isdecimal() and _TRIGGER.fullmatch(word)]
    return " ".join(words[min(ends, default=0) :] or words) or key


def fired(before: Sequence[Source], after: Sequence[Source], cpus: IdSet) -> tuple[Source, ...]:
    earlier = {each.key: each.counts for each in before}
    sources = []
    for source in after:
        old = earlier.get(source.key, {})
        gains = {cpu: _gain(old.get(cpu, 0), source.counts.get(cpu, 0)) for cpu in sorted(cpus)}
        counts = {cpu: count for cpu, count in gains.items() if count}
        if counts or source.is_tick:
            sources.append(Source(source.key, source.name, counts))
    return tuple(sources)


def _gain(before: int, after: int) -> int:
    if after >= before:
        return after - before
    # Only a counter near its end has wrapped. Any other began again, for a new device.
    return after + _WRAP - before if _WRAP // 2 <= before < _WRAP else after


def parse_cpu_times(text: str) -> tuple[dict[int, int], dict[int, int]]:
    """Nanoseconds of user and of system time, for each online CPU in /proc/stat."""
    user, system = {}, {}
    for row in re.findall(r"^cpu([0-9]+) +([0-9]+) ([0-9]+) ([0-9]+)", text, re.MULTILINE):
        cpu, plain, nice, in_kernel = map(int, row)
        user[cpu], system[cpu] = (plain + nice) * NANOS_PER_JIFFY, in_kernel * NANOS_PER_JIFFY
    return user, system


def spent(before: Mapping[int, int], after: Mapping[int, int], cpus: IdSet) -> dict[int, int]:
    return {cpu: max(0, after[cpu] - before[cpu]) for cpu in sorted(cpus)}


def parse_thread(pid: int, stat: str, schedstat: str | None) -> Thread | None:
    """None for one that has ended or is ending. `schedstat` is None where the kernel keeps none."""
    head, _, tail = stat.rpartition(") ")  # a name may hold anything, brackets too
    tid, _, name = head.partition(" (")
    fields = tail.split()
    if len(fields) < 37 or schedstat == "" or int(fields[6]) & _EXITING:
        return None
    coarse = (int(fields[11]) + int(fields[12])) * NANOS_PER_JIFFY
    return Thread(
        pid,
        int(tid),
        name if name.isprintable() else "".join(c if c.isprintable() else "?" for c in name),
        is_kernel=bool(int(fields[6]) & _KERNEL_THREAD),
        born=int(fields[19]),
        last_cpu=int(fields[36]),
        nanos=coarse if schedstat is None else int(schedstat.split()[0]),
    )


def ran_on(
    cpus: IdSet, before: Sequence[Thread], after: Sequence[Thread], since: int
) -> Iterator[tuple[Thread, int]]:
    """Those that gained time and were last on `cpus`, with the gain. `before` began at `since`."""
    earlier = {(each.tid, each.born): each.nanos for each in before}
    for thread in after:
        # A listing can skip a thread while its siblings exit. Its whole life is then no news.
        unseen = 0 if thread.born >= since else thread.nanos
        gain = thread.nanos - earlier.get((thread.tid, thread.born), unseen)
        if gain > 0 and thread.last_cpu in cpus:
            yield thread, gain
