"""The markings that are understood out of the box: ours, Katalyst's, Koordinator's, CRI-O's."""

from tuning.model.intent import (
    CLASSES,
    CPU_PARTITION,
    DEDICATED,
    ISOLATED_RESOURCE,
    NO_IRQ_BALANCING,
    NO_LOAD_BALANCING,
    NUMA_BINDING,
    NUMA_EXCLUSIVE,
    POOL,
    QUIET_IRQS,
    RECLAIMED,
    SHARED,
    SHARED_CPUS,
    SYSTEM,
    Rule,
    Trait,
)

_KATALYST = "katalyst.kubewharf.io"
_KOORDINATOR = {"SYSTEM": SYSTEM, "LSE": DEDICATED, "LSR": DEDICATED, "LS": SHARED, "BE": RECLAIMED}
_BATCH_RESOURCES = {
    f"resource.{_KATALYST}/reclaimed_millicpu": "millicpu",
    f"resource.{_KATALYST}/reclaimed_memory": "memory",
    "kubernetes.io/batch-cpu": "millicpu",
    "kubernetes.io/batch-memory": "memory",
}
# Koordinator's mid tier gives a pod a size, and no class.
_MID_RESOURCES = {"kubernetes.io/mid-cpu": "millicpu", "kubernetes.io/mid-memory": "memory"}

RULES = (
    *(Rule(name, annotations={"nodetune.io/class": name}) for name in CLASSES),
    *(Rule(name, annotations={f"{_KATALYST}/qos_level": f"{name}_cores"}) for name in CLASSES),
    *(Rule(name, labels={"koordinator.sh/qosClass": qos}) for qos, name in _KOORDINATOR.items()),
    Rule(DEDICATED, resources=(ISOLATED_RESOURCE,)),
    Rule(RECLAIMED, resources=tuple(_BATCH_RESOURCES)),
)
TRAITS = (
    Trait(POOL, "nodetune.io/pool"),
    Trait(NUMA_BINDING, "nodetune.io/numa-binding"),
    Trait(NUMA_EXCLUSIVE, "nodetune.io/numa-exclusive"),
    Trait(CPU_PARTITION, "nodetune.io/cpu-partition"),
    # "true" is CRI-O's older word for "disable".
    Trait(NO_LOAD_BALANCING, "cpu-load-balancing.crio.io", true_values=("disable", "true")),
    Trait(SHARED_CPUS, "nodetune.io/shared-cpus"),
    Trait(QUIET_IRQS, "nodetune.io/quiet-irqs"),
    Trait(NO_IRQ_BALANCING, "irq-load-balancing.crio.io", true_values=("disable", "true")),
    Trait(POOL, f"{_KATALYST}/cpu_enhancement", "cpuset_pool"),
    Trait(NUMA_BINDING, f"{_KATALYST}/memory_enhancement", "numa_binding"),
    Trait(NUMA_EXCLUSIVE, f"{_KATALYST}/memory_enhancement", "numa_exclusive", NUMA_BINDING),
)
RESOURCE_NAMES = {ISOLATED_RESOURCE: "cpu", **_BATCH_RESOURCES, **_MID_RESOURCES}
POOL_ALIASES = {"share": SHARED, "reclaim": RECLAIMED}  # Katalyst's names
NAMESPACES = ("kube-system",)
CRITICAL_PRIORITY = 2_000_000_000
