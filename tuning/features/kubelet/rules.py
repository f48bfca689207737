"""The configurations with which kubelet will not start."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tuning.model.errors import Problem
from tuning.model.idset import format_list
from tuning.model.kube import kubelet_config as config_of
from tuning.model.quantity import parse_bytes, rough_bytes
from tuning.model.snapshot import Fields
from tuning.model.topology import Topology

NEWEST_KNOWN = 36
NEVER = 999
STRICT = "strict-cpu-reservation"
FULL_CORES = "full-pcpus-only"
MAX_NUMA_NODES = "max-allowable-numa-nodes"
_UNCORE = "prefer-align-cpus-by-uncorecache"
_ACROSS_NUMA = "distribute-cpus-across-numa"
_ACROSS_CORES = "distribute-cpus-across-cores"
_BY_SOCKET = "align-by-socket"


class Stages(NamedTuple):
    """The minor versions at which an option reached each stage."""

    alpha: int
    beta: int
    stable: int


CPU_OPTIONS = {
    FULL_CORES: Stages(22, 23, 33),
    STRICT: Stages(32, 33, 35),
    _UNCORE: Stages(32, 34, 36),
    _ACROSS_NUMA: Stages(23, 33, NEVER),
    _BY_SOCKET: Stages(25, NEVER, NEVER),
    _ACROSS_CORES: Stages(31, NEVER, NEVER),
}
TOPOLOGY_OPTIONS = {
    "prefer-closest-numa-nodes": Stages(26, 28, 32),
    MAX_NUMA_NODES: Stages(31, 31, 35),
}
_EXCLUSIVE_OPTIONS = (
    (_ACROSS_CORES, FULL_CORES),
    (_ACROSS_CORES, _ACROSS_NUMA),
    (_ACROSS_CORES, _UNCORE),
    (_UNCORE, _ACROSS_NUMA),
    (_BY_SOCKET, "single-numa-node"),
)
_MANAGERS = {"cpu": ("CPU", CPU_OPTIONS), "topology": ("Topology", TOPOLOGY_OPTIONS)}


def why_unusable(manager: str, option: str, config: Fields, minor: int | None) -> str:
    """Empty where this kubelet accepts the option."""
    prefix, table = _MANAGERS[manager]
    minor = minor or NEWEST_KNOWN
    stages = table.get(option)
    if stages is None:
        return "" if minor > NEWEST_KNOWN else f"kubelet 1.{minor} has no option {option}"
    if minor < stages.alpha:
        return f"{option} needs kubelet 1.{stages.alpha}, and this is 1.{minor}"
    stage = "Alpha" if minor < stages.beta else "Beta"
    gate = f"{prefix}ManagerPolicy{stage}Options"
    if minor < stages.stable and not config["featureGates"].get(gate, stage == "Beta"):
        return f"in kubelet 1.{minor}, {option} needs the feature gate {gate}"
    return ""


def start_faults(config: Fields, topology: Topology, minor: int | None) -> list[Problem]:
    return [
        *_reservation_faults(config, topology),
        *_option_faults(config, topology, minor),
        *_memory_faults(config, topology),
    ]


def _reservation_faults(config: Fields, topology: Topology) -> Iterator[Problem]:
    reserved = config_of.reserved_cpus(config)
    for owner in ("kube", "system"):
        cgroup = f"{owner}ReservedCgroup"
        if reserved and config[cgroup]:
            cause = f"kubelet refuses reservedSystemCPUs together with {cgroup}"
            fix = f"Remove {cgroup} from kubelet's flags and later drop-ins."
            yield Problem("reserved", cause, fix)
        enforced = config["enforceNodeAllocatable"]
        if not config[cgroup] and any(each.startswith(f"{owner}-reserved") for each in enforced):
            cause = f"kubelet cannot enforce {owner}-reserved without {cgroup}"
            fix = f"Take {owner}-reserved out of kubelet's enforceNodeAllocatable."
            yield Problem("reserved", cause, fix)
    if offline := reserved - topology.online:
        cause = f"kubelet reserves CPUs {format_list(offline)}, which are not online"
        fix = "Set `reserved.cpus`, or correct kubelet's reservedSystemCPUs."
        yield Problem("reserved", cause, fix)
    if config["cpuManagerPolicy"] == "static" and not config_of.reserved_millis(config):
        cause = "kubelet's static policy needs reserved CPUs"
        yield Problem("kubelet.cpuManagerPolicy", cause, "Add `reserved: {cpus: 2}`.")
    allocatable = config_of.allocatable_memory(config, topology)
    if allocatable is not None and topology.memory_bytes and allocatable <= 0:
        yield Problem(
            _largest_memory_term(config, topology),
            f"{rough_bytes(topology.memory_bytes - allocatable)} of memory does not fit",
            f"That is reservations, the eviction threshold and huge pages, of "
            f"{rough_bytes(topology.memory_bytes)} in all.\nReserve less.",
        )


def _largest_memory_term(config: Fields, topology: Topology) -> str:
    """The profile key to blame for withholding too much."""
    threshold = config["evictionHard"].get(config_of.MEMORY_SIGNAL, "0%")
    eviction = config_of.threshold_bytes(threshold, topology.memory_bytes) or 0
    is_most = 2 * eviction > (config_of.withheld_memory(config, topology) or 0)
    return "kubelet.evictionMemory" if is_most else "reserved.memory"


def option_clashes(
    cpu_policy: str | None, options: dict[str, str], topology_policy: str | None
) -> Iterator[Problem]:
    """Those that hold for any machine and any version."""
    field = "kubelet.cpuManagerPolicyOptions"
    config = {"cpuManagerPolicyOptions": options}
    on = {option for option in options if config_of.option_is_on(config, option)}
    if cpu_policy == "none" and options:
        fix = "Set `cpuManagerPolicy: static`, or remove them."
        yield Problem(field, "policy options need the static policy", fix)
    for first, second in _EXCLUSIVE_OPTIONS:
        if {first, second} <= on | {topology_policy}:
            yield Problem(field, f"kubelet refuses {first} with {second}", "Keep one of the two.")


def _option_faults(config: Fields, topology: Topology, minor: int | None) -> Iterator[Problem]:
    options, policy = config["cpuManagerPolicyOptions"], config["topologyManagerPolicy"]
    yield from option_clashes(config["cpuManagerPolicy"], options, policy)
    for manager in _MANAGERS:
        field = f"{manager}ManagerPolicyOptions"
        for option in config[field]:
            if cause := why_unusable(manager, option, config, minor):
                fix = "Remove the option, or change kubelet so that it has it."
                yield Problem(f"kubelet.{field}.{option}", cause, fix)
    has_more_sockets = len(topology.sockets) > len(topology.cpu_nodes)
    if config_of.option_is_on(config, _BY_SOCKET) and has_more_sockets:
        cause = f"kubelet refuses {_BY_SOCKET} with more sockets than NUMA nodes"
        yield Problem("kubelet.cpuManagerPolicyOptions", cause, "Remove the option.")
    limit = str(config["topologyManagerPolicyOptions"].get(MAX_NUMA_NODES, "8"))
    if policy != "none" and limit.isdigit() and len(topology.nodes) > int(limit):
        cause = f"the topology manager handles {limit} NUMA nodes, not {len(topology.nodes)}"
        fix = f"Raise `topologyManagerPolicyOptions.{MAX_NUMA_NODES}`."
        yield Problem("kubelet.topologyManagerPolicy", cause, fix)


def _memory_faults(config: Fields, topology: Topology) -> Iterator[Problem]:
    if config["memoryManagerPolicy"] != "Static":
        return
    field, fix = "kubelet.memoryManagerPolicy", "Set `reserved.memory`, and let nodetune divide it."
    limits = [
        (entry["numaNode"], resource, parse_bytes(amount))
        for entry in config["reservedMemory"]
        for resource, amount in entry["limits"].items()
    ]
    if len({limit[:2] for limit in limits}) < len(limits) or any(
        resource != "memory" or not amount for _, resource, amount in limits
    ):
        yield Problem(field, "reservedMemory has a zero, repeated or huge page entry", fix)
    reservations = config_of.numa_reservations(config)
    total, withheld = sum(reservations.values()), config_of.withheld_memory(config, topology)
    if not total:
        yield Problem(field, "the Static memory policy needs reserved memory", fix)
    elif withheld is not None and total != withheld:
        cause = f"reservedMemory adds up to {total} bytes, and kubelet needs exactly {withheld}"
        yield Problem(field, cause, fix)
    nodes = {node.id: node for node in topology.nodes}
    for id_, amount in reservations.items():
        if id_ not in nodes:
            yield Problem(field, f"reservedMemory names NUMA node {id_}, which does not exist", fix)
        elif amount > (nodes[id_].memory_bytes or amount) - nodes[id_].hugepage_bytes:
            cause = f"{rough_bytes(amount)} of reserved memory does not fit in NUMA node {id_}"
            term = _largest_memory_term(config, topology)
            yield Problem(term, cause, "Reserve less, or use `placement: spread`.")
