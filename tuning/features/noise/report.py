"""What a watch saw, set against who owns each CPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.live import Live
from tuning.model.noise import Noise, Source, Task
from tuning.model.setting import Check, drift_check

CHECK = "foreign tasks that ran on quiet CPUs"
_EXAMPLES = 5


class Role(str, Enum):
    FOREIGN = "foreign"
    KERNEL = "kernel"
    OWNER = "owner"


@dataclass(frozen=True)
class Runner:
    task: Task
    role: Role
    pod: str = ""  # NAMESPACE/NAME, or its UID where the name is unknown

    @property
    def nanos(self) -> int:
        return sum(self.task.nanos.values())


@dataclass(frozen=True)
class Tally:
    """Of one CPU, or of several."""

    ticks: int | None  # None: this machine's timer is not one that we know
    interrupts: int  # all but the ticks
    softirqs: int
    nanos: dict[Role, int]
    unattributed_nanos: int


@dataclass(frozen=True)
class NoiseReport:
    noise: Noise
    runners: tuple[Runner, ...]  # by role, and the busiest first
    # Nobody owns these CPUs and no process was caught there, yet they spent time in user space.
    unexplained: IdSet

    @property
    def interrupts(self) -> list[Source]:
        return _busiest([each for each in self.noise.interrupts if not each.is_tick])

    @property
    def softirqs(self) -> list[Source]:
        return _busiest(self.noise.softirqs)

    def tally(self, cpus: IdSet) -> Tally:
        def count(sources: Sequence[Source]) -> int:
            return sum(_on(cpus, each.counts) for each in sources)

        ticks = [each for each in self.noise.interrupts if each.is_tick]
        nanos = dict.fromkeys(Role, 0)
        for each in self.runners:
            nanos[each.role] += _on(cpus, each.task.nanos)
        counts = count(ticks) if ticks else None, count(self.interrupts), count(self.softirqs)
        return Tally(*counts, nanos, sum(map(self._unattributed, cpus)))

    def _unattributed(self, cpu: int) -> int:
        busy = self.noise.user_nanos.get(cpu, 0) + self.noise.system_nanos.get(cpu, 0)
        return max(0, busy - sum(each.nanos.get(cpu, 0) for each in self.noise.tasks))

    @property
    def check(self) -> Check:
        foreign = [each.task for each in self.runners if each.role is Role.FOREIGN]
        found = [f"{each.name}[{each.pid}]" for each in foreign[:_EXAMPLES]]
        found += [f"{len(foreign) - _EXAMPLES} more"] if len(foreign) > _EXAMPLES else []
        if self.unexplained:
            found.append(f"short-lived ones on {format_list(self.unexplained)}")
        advice = (
            "Run `nodetune apply`, and start host work in a systemd slice. Only isolated CPUs are "
            "kept empty."
        )
        return drift_check(CHECK, not found, "none", ", ".join(found) or "none", advice)


def noise_report(noise: Noise, *lives: Live) -> NoiseReport:
    """`lives` are from before the watch and after it, as pods come and go meanwhile."""
    owned: dict[str, IdSet] = {}
    names = {}
    for live in lives:
        for uid, cpus in _pinned(live):
            owned[uid] = owned.get(uid, EMPTY) | cpus
        names.update({each.uid: each.name for each in live.checkpoint.placements})
        names.update({pod.cgroup_uid: str(pod) for pod in live.pods or ()})
    runners = [
        Runner(part, role, names.get(task.pod_uid, task.pod_uid))
        for task in noise.tasks
        for part, role in _by_role(task, owned.get(task.pod_uid, EMPTY))
    ]
    runners.sort(key=lambda each: (list(Role).index(each.role), -each.nanos, each.task.pid))
    explained = union(owned.values()).union(*(t.nanos for t in noise.tasks if not t.is_kernel))
    unexplained = frozenset(cpu for cpu, nanos in noise.user_nanos.items() if nanos) - explained
    return NoiseReport(noise, tuple(runners), unexplained)


def _pinned(live: Live) -> Iterator[tuple[str, IdSet]]:
    yield from live.checkpoint.assignments.items()
    for uid, containers in live.cpu_state.entries.items() if live.cpu_state else ():
        yield uid, union(containers.values())


def _by_role(task: Task, owned: IdSet) -> Iterator[tuple[Task, Role]]:
    """A pod is foreign on any CPU but its own."""
    elsewhere = Role.KERNEL if task.is_kernel else Role.FOREIGN
    for role, is_owned in ((Role.OWNER, True), (elsewhere, False)):
        nanos = {cpu: time for cpu, time in task.nanos.items() if (cpu in owned) == is_owned}
        if nanos:
            yield replace(task, nanos=nanos), role


def _on(cpus: IdSet, amounts: Mapping[int, int]) -> int:
    return sum(amount for cpu, amount in amounts.items() if cpu in cpus)


def _busiest(sources: Sequence[Source]) -> list[Source]:
    return sorted(sources, key=lambda each: -each.total)
