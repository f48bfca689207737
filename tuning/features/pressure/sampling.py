"""Watching a node's pods and host work for a few seconds, and one pod's threads closely."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from tuning.features.noise import proc_counters
from tuning.features.pressure.groups import GroupReader, with_gains
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.kube.activity import LONGEST_SAMPLING, Activity, Group, Sampling
from tuning.model.pod_scheme import PodScheme, cgroup_of

_REST, _REST_PER_SCAN = 0.25, 4
_JIFFY_MICROS = proc_counters.NANOS_PER_JIFFY // 1000
_USER, _NICE, _SYSTEM, _IRQ, _SOFTIRQ = 0, 1, 2, 5, 6  # columns of /proc/stat


class _Reading:
    def __init__(self, machine: Machine, reader: GroupReader, scheme: PodScheme) -> None:
        started, self.groups = machine.now(), reader.read()
        self.at = (started + machine.now()) / 2
        rows = re.findall(r"^cpu(\d+) +([\d ]+)", machine.value("/proc/stat"), re.MULTILINE)
        self.times = {int(cpu): [int(n) * _JIFFY_MICROS for n in e.split()] for cpu, e in rows}
        busy = sum(self.spent(_USER, _NICE, _SYSTEM, _IRQ, _SOFTIRQ).values())
        self.host_micros = busy - (reader.cpu_micros(cgroup_of(scheme.root)) or 0)
        self.interrupts = proc_counters.parse_sources(machine.value("/proc/interrupts"))
        self.softirqs = proc_counters.parse_sources(machine.value("/proc/softirqs"))

    def spent(self, *columns: int) -> dict[int, int]:
        return {cpu: sum(row[each] for each in columns) for cpu, row in self.times.items()}


def sample(machine: Machine, scheme: PodScheme, asked: Sampling) -> Activity:
    reader = GroupReader(machine, scheme)
    first = _Reading(machine, reader, scheme)
    if not first.times:
        raise HostError("/proc/stat lists no CPU\nRun this on the host, not in a container.")
    followed = (e.cgroup for e in first.groups.values() if e.pod_uid and e.pod_uid == asked.pod_uid)
    threads = _Threads(machine, reader, next(followed, ""))
    end = machine.now() + min(asked.seconds, LONGEST_SAMPLING)
    while (left := end - machine.now()) > 0:
        machine.sleep(min(left, max(_REST, _REST_PER_SCAN * threads.cost)))
        threads.scan()
    last = _Reading(machine, reader, scheme)
    seconds, cpus = last.at - first.at, frozenset(first.times.keys() & last.times)
    uptime = float(machine.value("/proc/uptime").partition(" ")[0] or 0)
    groups = (with_gains(first.groups.get(cgroup), each) for cgroup, each in last.groups.items())
    return Activity(
        seconds,
        tuple(replace(e, busy_on=reader.busy_on(e)) if _is_busy(e, seconds) else e for e in groups),
        max(0, last.host_micros - first.host_micros) / 1e6 / seconds,
        max(0, last.host_micros) / 1e6 / uptime if uptime else 0,
        proc_counters.spent(first.spent(_IRQ, _SOFTIRQ), last.spent(_IRQ, _SOFTIRQ), cpus),
        any(last.spent(_IRQ).values()),
        proc_counters.fired(first.interrupts, last.interrupts, cpus),
        proc_counters.fired(first.softirqs, last.softirqs, cpus),
        dict(threads.ran),
        threads.queued if machine.line("/proc/self/schedstat") not in ("", "0 0 0") else None,
    )


def _is_busy(group: Group, seconds: float) -> bool:
    return (group.gained.cpu or 0) > 0.02 * seconds * 1e6


class _Threads:
    """Each scan gives a thread's new time to the CPU that it was last on."""

    def __init__(self, machine: Machine, reader: GroupReader, pod: str) -> None:
        self._machine, self._reader, self._pod = machine, reader, pod
        self.ran: Counter[int] = Counter()
        self.queued, self.cost = 0, 0.0
        self._known: dict[tuple[int, int], tuple[int, int]] = {}
        self.scan()
        self.ran, self.queued = Counter(), 0  # that was before. A later thread counts from birth.

    def scan(self) -> None:
        machine, started = self._machine, self._machine.now()
        for pid in self._reader.pids(self._pod) if self._pod else ():
            for tid in machine.names(f"/proc/{pid}/task"):
                stat = machine.value(f"/proc/{pid}/task/{tid}/stat")
                schedstat = machine.line(f"/proc/{pid}/task/{tid}/schedstat") or None
                if thread := proc_counters.parse_thread(int(pid), stat, schedstat):
                    now = thread.nanos // 1000, int((schedstat or "0 0").split()[1]) // 1000
                    ran, queued = self._known.get((thread.tid, thread.born), (0, 0))
                    self._known[thread.tid, thread.born] = now
                    self.ran[thread.last_cpu] += now[0] - ran
                    self.queued += now[1] - queued
        self.cost = machine.now() - started
