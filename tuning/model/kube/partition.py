"""Isolated cpuset partitions: CPUs that the kernel keeps for one pod, and balances no load on."""

from __future__ import annotations

from dataclasses import dataclass, field

from tuning.model.idset import IdSet, union

# Readings of cpuset.cpus.partition. A refused one is "isolated invalid (REASON)".
ISOLATING, MEMBER = "isolated", "member"


@dataclass(frozen=True)
class Partitions:
    """What cpuset.cpus.exclusive holds, by cgroup."""

    pods: dict[str, IdSet] = field(default_factory=dict)
    parents: dict[str, IdSet] = field(default_factory=dict)

    @property
    def cpus(self) -> IdSet:
        return union(self.pods.values())
