"""Watching what runs on some CPUs. It only reads /proc, and does so from the other CPUs."""

from __future__ import annotations

import contextlib
import os
import re
import select
from collections.abc import Iterator
from dataclasses import dataclass

from tuning.features.noise import proc_counters as counters
from tuning.features.noise.proc_counters import Thread
from tuning.host.machine import Machine
from tuning.host.processes import pod_uid_in
from tuning.model.errors import HostError
from tuning.model.idset import IdSet, format_list, parse_list
from tuning.model.noise import Noise, Source, Task, Watch

SHORTEST_REST = 0.1
REST_PER_SCAN = 4  # so the watcher takes a fifth of one CPU at most, however many threads there are


@dataclass(frozen=True)
class _Totals:
    at: float
    interrupts: list[Source]
    softirqs: list[Source]
    user: dict[int, int]
    system: dict[int, int]


def watch(machine: Machine, asked: Watch) -> Noise:
    cpus = asked.cpus
    with _away_from(cpus, parse_list(machine.value("/sys/devices/system/cpu/online"))):
        # The totals are read just before the first scan and the last, so both span the same time.
        first = _totals(machine, cpus)
        sampler = _Sampler(machine, cpus)
        end, last = first.at + asked.seconds, None
        while last is None:
            rest, left = max(SHORTEST_REST, REST_PER_SCAN * sampler.cost), end - machine.now()
            machine.sleep(max(0, min(rest, left)))
            if _nobody_listens():
                raise HostError("the watch was abandoned")
            last = _totals(machine, cpus) if left <= rest else None
            sampler.sample()
    return Noise(
        cpus,
        last.at - first.at,
        tuple(sampler.tasks.values()),
        counters.fired(first.interrupts, last.interrupts, cpus),
        counters.fired(first.softirqs, last.softirqs, cpus),
        counters.spent(first.user, last.user, cpus),
        counters.spent(first.system, last.system, cpus),
    )


@contextlib.contextmanager
def _away_from(cpus: IdSet, online: IdSet) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, allowed - cpus or online - cpus)
    except OSError:
        raise HostError(
            f"this login may run only on the CPUs to watch, {format_list(cpus)}\n"
            "Give its cgroup another CPU, or the watcher would be the noise."
        ) from None
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _nobody_listens() -> bool:
    """A login with no terminal gets no signal when the controller goes away."""
    output = select.poll()
    output.register(1, select.POLLERR | select.POLLHUP)
    return bool(output.poll(0))


def _totals(machine: Machine, cpus: IdSet) -> _Totals:
    totals = _Totals(
        machine.now(),
        counters.parse_sources(machine.value("/proc/interrupts")),
        counters.parse_sources(machine.value("/proc/softirqs")),
        *counters.parse_cpu_times(machine.value("/proc/stat")),
    )
    if not totals.interrupts:
        raise HostError("/proc/interrupts is empty\nRun this on the host, not in a container.")
    if missing := cpus - (totals.user.keys() & totals.interrupts[0].counts.keys()):
        raise HostError(f"CPUs {format_list(missing)} went offline\nRun the command again.")
    return totals


class _Sampler:
    """Each scan gives a thread's new time to the CPU that it was last on."""

    def __init__(self, machine: Machine, cpus: IdSet) -> None:
        self._machine, self._cpus = machine, cpus
        self._has_schedstat = machine.value("/proc/self/schedstat") not in ("", "0 0 0")
        self.tasks: dict[tuple[int, str], Task] = {}
        start = machine.now()
        self._since, self._threads = self._scan()
        self.cost = machine.now() - start

    def sample(self) -> None:
        start, since, before = self._machine.now(), self._since, self._threads
        self._since, self._threads = self._scan()
        names = {each.pid: each.name for each in self._threads if each.tid == each.pid}
        for thread, nanos in counters.ran_on(self._cpus, before, self._threads, since):
            self._charge(thread, names.get(thread.pid, thread.name), nanos)
        self.cost = self._machine.now() - start

    def _scan(self) -> tuple[int, list[Thread]]:
        machine, threads = self._machine, []
        jiffies = round(float(machine.value("/proc/uptime").split()[0]) * 100)
        for pid in filter(str.isdecimal, machine.names("/proc")):
            for tid in machine.names(f"/proc/{pid}/task"):
                home = f"/proc/{pid}/task/{tid}"
                # In this order: where the tick is stopped, reading stat brings the time up to date.
                stat = machine.value(f"{home}/stat")
                schedstat = machine.line(f"{home}/schedstat") if self._has_schedstat else None
                threads.append(counters.parse_thread(int(pid), stat, schedstat))
        return jiffies, [each for each in threads if each]

    def _charge(self, thread: Thread, name: str, nanos: int) -> None:
        home = f"/proc/{thread.pid}/task/{thread.tid}"
        cgroup, status = (self._machine.value(f"{home}/{file}") for file in ("cgroup", "status"))
        allowed = re.search(r"^Cpus_allowed_list:\s*(\S+)", status, re.MULTILINE)
        if not allowed:
            return  # it has just ended, and a pod's own task must not pass for a stranger
        uid, cpu = pod_uid_in(cgroup), thread.last_cpu
        known = self.tasks.get((thread.pid, uid)) or Task(thread.pid, name, {})
        spent = {**known.nanos, cpu: known.nanos.get(cpu, 0) + nanos}
        is_rough = known.is_estimate or not parse_list(allowed[1]) <= self._cpus
        self.tasks[thread.pid, uid] = Task(thread.pid, name, spent, thread.is_kernel, uid, is_rough)
