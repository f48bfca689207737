"""What one pod waited for, and which neighbours took it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tuning.fleet.advice import remedies
from tuning.fleet.advice.remedies import Situation
from tuning.model.idset import format_list
from tuning.model.kube.activity import Activity, Group
from tuning.model.noise import Source
from tuning.model.quantity import MIB, format_millis, rough_bytes
from tuning.model.topology import Topology

CPU_QUEUE, QUOTA, MEMORY, DISK = "cpu-queue", "quota", "memory", "disk"
REMOTE_MEMORY, INTERRUPTS = "remote-memory", "interrupts"
LEAST_SHARE = 0.05  # of the time watched
_AWAKE = 0.01  # a pod that wants less of a CPU than this is asleep
_LEAST_INTERRUPTED, _BUSY_INTERRUPTS = 0.1, 1000  # a share of its CPUs' time; a count each second
_LEAST_REMOTE, _LEAST_REMOTE_BYTES, _BUSY = 0.6, 64 * MIB, 0.1
_REMOTE_COST = 0.25  # the kernel does not time it, so this only ranks it among the others
_MOST_NEIGHBOURS = 3
_OF_THE_TICK = ("TIMER", "HRTIMER", "SCHED", "RCU")
_NO_PSI = "it takes cgroup v2, and pressure stall information (boot with psi=1)"


class Neighbour(NamedTuple):
    name: str
    took: str


class Finding(NamedTuple):
    cause: str
    share: float  # of the time watched
    evidence: str
    neighbours: list[Neighbour]
    advice: str


class Unknown(NamedTuple):
    cause: str
    why: str


@dataclass(frozen=True)
class Diagnosis:
    own: Group
    activity: Activity
    topology: Topology
    names: Mapping[str, str]  # of pods, by UID
    situation: Situation

    def findings(self) -> tuple[list[Finding], list[Unknown]]:
        """The largest first."""
        parts = (self._queue, self._quota, self._stalls, self._remote_memory, self._interrupts)
        found = [each for part in parts for each in part()]
        known = sorted((e for e in found if isinstance(e, Finding)), key=lambda each: -each.share)
        return known, [each for each in found if isinstance(each, Unknown)]

    def share(self, micros: int | None) -> float:
        return (micros or 0) / 1e6 / self.activity.seconds

    def _rate(self, count: float) -> float:
        return count / self.activity.seconds

    @property
    def _demand(self) -> float:
        """How many of its threads wanted a CPU, on average."""
        return self.share(self.own.gained.cpu) + self.share(self.activity.queued_micros)

    @property
    def _throttled(self) -> float:
        """The kernel adds up the time of each CPU, which the count of periods bounds."""
        gained = self.own.gained
        return min(
            self.share(gained.throttled), (gained.throttled_periods or 0) / (gained.periods or 1)
        )

    @property
    def _is_throttled(self) -> bool:
        return self._throttled >= min(LEAST_SHARE, max(_AWAKE, self.share(self.own.gained.cpu) / 2))

    @property
    def _where(self) -> dict[int, float]:
        """The share of its time that it ran on each CPU."""
        ran = {cpu: micros for cpu, micros in self.activity.ran_micros.items() if micros > 0}
        ran = ran or dict.fromkeys(self.own.cpus, 1)
        return {cpu: micros / sum(ran.values()) for cpu, micros in ran.items()}

    @property
    def _interrupted(self) -> float:
        micros = self.activity.interrupt_micros
        return sum(part * self.share(micros.get(cpu)) for cpu, part in self._where.items())

    @property
    def _lost_to_interrupts(self) -> float:
        """0 where they are too few to report."""
        share = self._interrupted
        return share * min(1, self._demand) if share >= _LEAST_INTERRUPTED else 0

    def _neighbours(
        self, took: Callable[[Group], float], least: float, shown: Callable[[float], str]
    ) -> list[Neighbour]:
        """A slice is named only where none of its services is."""
        amounts = [(took(each), each) for each in self.activity.groups if each is not self.own]
        most = max((amount for amount, _ in amounts), default=0)
        large = [(amount, each) for amount, each in amounts if amount >= max(least, most / 5)]
        parents = {each.cgroup.rpartition("/")[0] for _, each in large}
        large = sorted((e for e in large if e[1].cgroup not in parents), key=lambda each: -each[0])
        return [Neighbour(self._name(each), shown(n)) for n, each in large[:_MOST_NEIGHBOURS]]

    def _name(self, group: Group) -> str:
        return self.names.get(group.pod_uid) or group.cgroup.rpartition("/")[2]

    def _matters(self, share: float) -> bool:
        """A pod that seldom runs is slow too, if it waits for as long."""
        return share >= min(LEAST_SHARE, max(_AWAKE, self.share(self.own.gained.cpu)))

    def _on_its_cpus(self, other: Group) -> float:
        ours, theirs = (each.busy_on or each.cpus for each in (self.own, other))
        return self.share(other.gained.cpu) * len(ours & theirs) / (len(theirs) or 1)

    def _queue(self) -> Iterator[Finding | Unknown]:
        own, queued = self.own, self.activity.queued_micros
        if queued is None and own.gained.cpu_stall is None:
            yield Unknown(CPU_QUEUE, "the kernel keeps neither schedstats nor pressure")
            return
        # Pressure also covers short-lived threads. Both count a wait for quota, or behind softirqs.
        waited = max(self.share(queued) / max(1, self._demand), self.share(own.gained.cpu_stall))
        if self._is_throttled:  # one container's quota explains no other's wait
            waited = max(waited - self._throttled, self.share(own.unthrottled_stall))
        share = waited - self._lost_to_interrupts
        unseen = self.share((own.gained.cpu or 0) - 2 * sum(self.activity.ran_micros.values()))
        if self._matters(share):
            neighbours = self._neighbours(self._on_its_cpus, LEAST_SHARE, lambda n: f"{n:.1f} CPUs")
            evidence = f"Its threads waited for a CPU {share:.0%} of the time."
            advice = remedies.for_queue(self.situation, [each.name for each in neighbours])
            yield Finding(CPU_QUEUE, share, evidence, neighbours, advice)
        elif own.gained.cpu_stall is None and unseen >= _AWAKE:
            yield Unknown(CPU_QUEUE, f"most of its threads ended too soon to be read, so {_NO_PSI}")

    def _quota(self) -> Iterator[Finding | Unknown]:
        gained, limits = self.own.gained, self.own.limits
        if gained.throttled is None:
            yield Unknown(QUOTA, "its cgroup has no CPU bandwidth counters")
        elif self._is_throttled:
            quota = limits.get("CPUQuota", 0)
            evidence = (
                f"Its quota of {format_millis(quota)} CPUs stopped it {self._throttled:.0%} of the "
                f"time, in {gained.throttled_periods} of {gained.periods} periods."
            )
            is_spiky = self.share(gained.cpu) * 1000 < 0.8 * quota
            advice = remedies.for_quota(self.situation, limits, is_spiky)
            yield Finding(QUOTA, self._throttled, evidence, [], advice)

    def _stalls(self) -> Iterator[Finding | Unknown]:
        """Reading back what was reclaimed is a wait for memory, although the disk does it."""
        gained = self.own.gained
        if gained.memory_stall is None or gained.io_stall is None:
            yield from (Unknown(MEMORY, _NO_PSI), Unknown(DISK, _NO_PSI))
            return
        for_disk, refaulted = self.share(gained.io_stall), gained.refaulted or 0
        rereading = for_disk * min(1, refaulted / (gained.read or refaulted or 1))
        if self._matters(share := max(self.share(gained.memory_stall), rereading)):
            yield self._memory(share)
        if for_disk - rereading >= LEAST_SHARE:
            yield self._disk(for_disk - rereading)

    def _memory(self, share: float) -> Finding:
        gained, limits = self.own.gained, self.own.limits
        again = rough_bytes(round(self._rate(gained.refaulted or 0)))
        evidence = f"It waited for memory {share:.0%} of the time, and read back {again} a second."
        for name, hits in (("throttle", gained.at_memory_high), ("limit", gained.at_memory_limit)):
            if hits:
                evidence += f" It hit its own {name} {hits} times."
                return Finding(MEMORY, share, evidence, [], remedies.for_own(self.situation, name))
        neighbours = self._neighbours(
            # What it has gained, and what it has lost and taken anew.
            lambda each: self._rate(each.memory_growth + (each.gained.reclaimed or 0)),
            MIB,
            lambda count: f"{rough_bytes(round(count))} a second",
        )
        advice = remedies.for_memory(self.situation, limits)
        return Finding(MEMORY, share, evidence, neighbours, advice)

    def _disk(self, share: float) -> Finding:
        own = {disk: count for disk, count in self.own.gained.requests.items() if count}
        disks = own or self.own.total.requests
        neighbours = self._neighbours(
            lambda each: self._rate(
                max((each.gained.requests.get(e, 0) for e in disks), default=0)
            ),
            max(5, self._rate(max(own.values(), default=0)) / 5),
            lambda count: f"{count:.0f} requests a second",
        ) or self._neighbours(  # a few large reads fill a disk too
            lambda e: self._rate(e.gained.read or 0) * any(map(e.gained.requests.get, disks)),
            max(MIB, self._rate(self.own.gained.read or 0)),
            lambda count: f"{rough_bytes(round(count))} a second",
        )
        evidence = (
            f"It waited for {' and '.join(sorted(disks)) or 'storage'} {share:.0%} of the time, "
            f"and got {self._rate(max(own.values(), default=0)):.0f} requests a second."
        )
        names = [each.name for each in neighbours]
        advice = remedies.for_disk(self.situation, self.own.limits, names)
        return Finding(DISK, share, evidence, neighbours, advice)

    def _remote_memory(self) -> Iterator[Finding | Unknown]:
        by_node, topology = self.own.memory_by_node, self.topology
        if len(topology.memory_nodes) < 2:
            return
        if by_node is None:
            yield Unknown(REMOTE_MEMORY, "its cgroup has no memory.numa_stat")
            return
        total, busy = sum(by_node.values()), min(1, self.share(self.own.gained.cpu))
        ran = dict.fromkeys(topology.memory_nodes, 0.0)
        for node in topology.cpu_nodes:
            ran[topology.nearest_memory(node)] += sum(self._where.get(cpu, 0) for cpu in node.cpus)
        remote = sum(part * (total - by_node.get(node, 0)) for node, part in ran.items())
        if busy >= _BUSY and remote >= max(_LEAST_REMOTE * total, _LEAST_REMOTE_BYTES):
            evidence = (
                f"It ran mostly on NUMA node {max(ran, key=ran.__getitem__)}, and "
                f"{remote / total:.0%} of its {rough_bytes(total)} was on another. The kernel does "
                "not time what that costs."
            )
            share, advice = busy * remote / total * _REMOTE_COST, remedies.for_numa(self.situation)
            yield Finding(REMOTE_MEMORY, share, evidence, [], advice)

    def _interrupts(self) -> Iterator[Finding | Unknown]:
        activity, where = self.activity, self._where

        def rate(source: Source) -> float:
            return self._rate(sum(part * source.counts.get(cpu, 0) for cpu, part in where.items()))

        if self._demand < _AWAKE:
            return
        hard = max((e for e in activity.interrupts if not e.is_tick), key=rate, default=None)
        soft = max(
            (e for e in activity.softirqs if e.key not in _OF_THE_TICK), key=rate, default=None
        )
        if share := self._lost_to_interrupts:
            sources = [f"{e.name} {rate(e):.0f}" for e in (soft, hard) if e and rate(e) >= 1]
            evidence = (
                f"Interrupts took {self._interrupted:.0%} of the CPUs that it ran on, "
                f"{format_list(where)}. Each second: {', '.join(sources) or 'only the tick'}."
            )
            is_network = bool(soft and soft.key.startswith("NET_"))
            neighbours = self._neighbours(
                lambda each: self._rate(_interrupting(each, is_network)),
                100,
                lambda count: f"{count:.0f} {'packets' if is_network else 'requests'} a second",
            )
            advice = remedies.for_interrupts(self.situation, is_network)
            yield Finding(INTERRUPTS, share, evidence, neighbours, advice)
        elif hard and rate(hard) >= _BUSY_INTERRUPTS and not activity.times_hard_interrupts:
            fired = f"{hard.name} fired {rate(hard):.0f} times a second on its CPUs"
            yield Unknown(INTERRUPTS, f"{fired}, and this kernel does not time hard interrupts")


def _interrupting(group: Group, is_network: bool) -> int:
    gained = group.gained
    return (gained.packets or 0) if is_network else max(gained.requests.values(), default=0)
