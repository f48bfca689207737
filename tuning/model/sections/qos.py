"""How pods are sorted into classes, as data. No annotation or label is known to the logic."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

DEDICATED = "dedicated"
POOL, NUMA_BINDING, NUMA_EXCLUSIVE = "pool", "numaBinding", "numaExclusive"
CPU_PARTITION = "cpuPartition"
# Asked of the container runtime. That is its own business, unless we choose the pod's CPUs.
NO_LOAD_BALANCING = "noLoadBalancing"
ISOLATED_RESOURCE = "nodetune.io/isolated-cpu"


@dataclass(frozen=True)
class Rule:
    """A pod that meets every condition given, and any one item of each list, has `pod_class`."""

    pod_class: str
    pool: Optional[str] = None
    annotations: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    namespaces: tuple[str, ...] = ()
    priority_classes: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trait:
    """Where a pod may state its pool or another wish: an annotation, or a key in its JSON."""

    name: str
    annotation: str
    json_key: Optional[str] = None
    needs: Optional[str] = None  # another trait, without which this one has no effect
    true_values: tuple[str, ...] = ()  # where given, any other value is false and none is refused


@dataclass(frozen=True)
class Qos:
    rules: tuple[Rule, ...] = ()
    traits: tuple[Trait, ...] = ()
    resource_names: dict[str, str] = field(default_factory=dict)  # to cpu, millicpu or memory
    use_defaults: bool = True
    namespaces: dict[str, tuple[str, ...]] = field(default_factory=dict)  # who may claim what
    topology_policy: str = "best-effort"
