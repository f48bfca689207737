"""Whether kubelet would admit the running pods again."""

from __future__ import annotations

from collections.abc import Sequence

from tuning.features.kubelet.rules import FULL_CORES, STRICT
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.pod import Pod
from tuning.model.quantity import counted, format_millis, rough_bytes
from tuning.model.snapshot import Fields
from tuning.model.topology import Topology


def admits_less(before: Fields, after: Fields, topology: Topology) -> bool:
    """Whether some set of pods that fits `before` might not fit `after`."""
    strictness = (
        "cpuManagerPolicy",
        "cpuManagerPolicyOptions",
        "memoryManagerPolicy",
        "topologyManagerPolicy",
        "topologyManagerScope",
    )
    return (
        config_of.reserved_millis(after) > config_of.reserved_millis(before)
        or (config_of.withheld_memory(after, topology) or 0)
        > (config_of.withheld_memory(before, topology) or 0)
        or any(after[name] not in (before[name], config_of.FIELDS[name][1]) for name in strictness)
    )


def why_unadmittable(config: Fields, topology: Topology, pods: Sequence[Pod]) -> str:
    """Kubelet admits running pods anew at each start, and kills those that it refuses."""
    millis, allocatable = (
        sum(pod.cpu_millis for pod in pods),
        config_of.allocatable_millis(config, topology),
    )
    if millis > allocatable:
        return (
            f"running pods request {format_millis(millis)} CPUs and allocatable would be "
            f"{format_millis(allocatable)}, so kubelet would kill some"
        )
    memory, room = (
        sum(pod.memory_bytes for pod in pods),
        config_of.allocatable_memory(config, topology),
    )
    if room is not None and memory > room:
        return (
            f"running pods request {rough_bytes(memory)} and allocatable would be "
            f"{rough_bytes(room)}, so kubelet would kill some"
        )
    for name in sorted({name for pod in pods for name in pod.huge_pages}):
        asked = sum(pod.huge_pages.get(name, 0) for pod in pods)
        there = sum(node.hugepages.get(name, 0) for node in topology.nodes)
        if asked > there:
            return (
                f"running pods request {rough_bytes(asked)} of {name} and there would be "
                f"{rough_bytes(there)}, so kubelet would kill some"
            )
    return _why_unpinnable(config, topology, pods) or _why_unbindable(config, topology, pods)


def _why_unpinnable(config: Fields, topology: Topology, pods: Sequence[Pod]) -> str:
    if config["cpuManagerPolicy"] != "static":
        return ""
    free = topology.online - config_of.reserved_cpus(config)
    threads = len(topology.online) // len(topology.cores)
    widest = max(len(node.cpus & free) for node in topology.cpu_nodes)
    for pod in pods:
        if config_of.option_is_on(config, FULL_CORES) and any(n % threads for n in pod.whole_cpus):
            return f"{pod} asks for part of a core, and {FULL_CORES} would kill it"
        together = sum if config["topologyManagerScope"] == "pod" else max
        if (
            config["topologyManagerPolicy"] == "single-numa-node"
            and together([0, *pod.whole_cpus]) > widest
        ):
            return (
                f"{pod} asks for more than the {counted(widest, 'CPU')} of a NUMA node, and "
                "single-numa-node would kill it"
            )
    if config_of.option_is_on(config, STRICT) and sum(sum(pod.whole_cpus) for pod in pods) >= len(
        free
    ):
        return "pinned pods would take every unreserved CPU, and kubelet could not restart"
    return ""


def _why_unbindable(config: Fields, topology: Topology, pods: Sequence[Pod]) -> str:
    if (config["memoryManagerPolicy"], config["topologyManagerPolicy"]) != (
        "Static",
        "single-numa-node",
    ):
        return ""
    reserved = config_of.numa_reservations(config)
    widest = max(
        (node.memory_bytes or 0) - node.hugepage_bytes - reserved.get(node.id, 0)
        for node in topology.nodes
    )
    for pod in pods:
        if pod.qos == "Guaranteed" and 0 < widest < pod.memory_bytes:
            return (
                f"{pod} asks for more memory than a NUMA node has, and single-numa-node may kill it"
            )
    return ""
