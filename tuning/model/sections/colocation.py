"""The profile's `colocation` section. Thresholds are percentages of reachable capacity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

USAGE, REQUEST, MAX_USAGE_REQUEST = "usage", "request", "maxUsageRequest"
BY_CPUSET, BY_QUOTA = "cpuset", "quota"

# Millicores, then bytes.
BATCH_NAMES = {
    "koordinator": ("kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"),
    "katalyst": (
        "resource.katalyst.kubewharf.io/reclaimed_millicpu",
        "resource.katalyst.kubewharf.io/reclaimed_memory",
    ),
}
BATCH_RESOURCES = tuple(name for names in BATCH_NAMES.values() for name in names)


@dataclass(frozen=True)
class BatchRule:
    threshold: float
    policy: str = USAGE
    most: Optional[float] = None


@dataclass(frozen=True)
class Batch:
    cpu: BatchRule = BatchRule(60.0)
    memory: BatchRule = BatchRule(65.0)
    names: str = "koordinator"
    window: float = 300.0  # seconds of samples that are averaged
    damping: float = 10.0  # a smaller change, in percent, is not published
    stale_after: float = 120.0  # seconds


@dataclass(frozen=True)
class Suppression:
    threshold: float = 65.0
    policy: str = BY_CPUSET
    least: Optional[float] = None


@dataclass(frozen=True)
class Eviction:
    memory_threshold: float = 70.0
    until: float = 68.0


@dataclass(frozen=True)
class Colocation:
    batch: Optional[Batch] = None
    suppression: Optional[Suppression] = None
    eviction: Optional[Eviction] = None

    @property
    def is_on(self) -> bool:
        return bool(self.batch or self.suppression or self.eviction)
