"""Where the isolated set lies, what it does to memory, and which CPUs are kept quiet."""

from __future__ import annotations

from tuning.features.cpu.nearness import Nearness, far_end_first, named, nearness
from tuning.model.allocation import Allocation
from tuning.model.errors import refusal
from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.intent import ISOLATED, RESERVED, Intent, Isolated
from tuning.model.quantity import counted
from tuning.model.topology import NumaNode, Topology


def _near(topology: Topology, isolated: Isolated) -> Nearness | None:
    return nearness(topology, isolated.near, "isolated.near") if isolated.near else None


def node_order(topology: Topology, isolated: Isolated) -> list[NumaNode]:
    """The nodes with CPUs, in the order that isolation takes them."""
    near = _near(topology, isolated)
    return [*near.homes, *near.others] if near else far_end_first(topology)


def whole_units(topology: Topology, isolated: Isolated, listed: IdSet) -> tuple[str, IdSet, str]:
    """The key, CPUs and reason of an isolated set made of nodes or sockets.

    `listed` holds the CPUs that explicit lists have claimed.
    """
    if isolated.sockets is not None:
        sockets, ids = dict(enumerate(topology.sockets)), isolated.sockets
        return "sockets", cpus_in("isolated.sockets", "socket", sockets, ids), named("socket", ids)
    nodes = {node.id: node.cpus for node in topology.cpu_nodes}
    if isolated.numa_nodes is not None:
        ids = isolated.numa_nodes
        return (
            "numaNodes",
            cpus_in("isolated.numaNodes", "NUMA node", nodes, ids),
            named("NUMA node", ids),
        )
    count = isolated.numa_node_count or 0
    order, near = node_order(topology, isolated), _near(topology, isolated)
    able = [node for node in order if not node.cpus & listed]
    if near and not any(node in able for node in near.homes):
        able.insert(0, order[0])  # it is the point of `near`: an overlap is an error, not a skip
    if count > len(able):
        raise refusal(
            "isolated.numaNodeCount",
            f"{counted(count, 'NUMA node')} cannot be isolated",
            f"The machine has {len(order)} with CPUs, and {len(order) - len(able)} of them hold "
            "listed CPUs.\nIsolate fewer nodes, or use `cpus`.",
        )
    ids = frozenset(node.id for node in able[:count])
    where = "" if near else ", from the far end"
    return "numaNodeCount", union(nodes[id_] for id_ in ids), named("NUMA node", ids) + where


def cpus_in(field: str, noun: str, units: dict[int, IdSet], ids: IdSet) -> IdSet:
    if missing := ids - frozenset(units):
        other = (
            "`numaNodeCount` or `cpus`" if field.startswith(ISOLATED) else "`near` or `cpus` alone"
        )
        raise refusal(
            field,
            f"there are no online CPUs in {named(noun, missing)}",
            f"The machine has CPUs in {named(noun, frozenset(units))}.\n"
            f"Choose from those, or use {other}, which suit any machine.",
        )
    return union(units[id_] for id_ in ids)


def exclusive_memory(topology: Topology, isolated_cpus: IdSet) -> tuple[IdSet, IdSet]:
    """The memory nodes of the isolated set, and of everything else."""
    nodes = [node for node in topology.cpu_nodes if node.cpus <= isolated_cpus]
    if not nodes:
        cause = "exclusive memory needs a whole NUMA node, and the isolated CPUs fill none"
        fix = "Isolate by `numaNodes` or `numaNodeCount`, or use `memory: shared`."
        raise refusal("isolated.memory", cause, fix)
    others = topology.memory_nodes - frozenset(node.id for node in nodes)
    if not others:
        cause = "the isolated nodes hold all the memory, which leaves none for the rest"
        raise refusal("isolated.memory", cause, "Isolate other nodes, or use `memory: shared`.")
    return frozenset(map(topology.nearest_memory, nodes)), others


def quiet_cpus(intent: Intent, allocation: Allocation, static: bool) -> IdSet:
    """Empty where there are none, unless the profile needs some."""
    online, reserved = union(allocation.cpus.values()), allocation.cpus[RESERVED]
    listed = intent.kernel.cpuset
    if listed is None:
        pinnable = online - reserved if static and reserved else EMPTY
        quiet = allocation.cpus[ISOLATED] or pinnable
        if not quiet and intent.kernel.needs_quiet_cpus:
            raise refusal(
                "kernel",
                "there are no CPUs to keep quiet",
                "Add `isolated` or `kernel.cpuset`, or reserve CPUs under kubelet's static policy.",
            )
        return quiet
    for wrong, what in ((listed - online, "not online"), (listed & reserved, "reserved")):
        if wrong:
            fix = f"Choose among {format_list(online - reserved)}."
            raise refusal("kernel.cpuset", f"CPUs {format_list(wrong)} are {what}", fix)
    if listed == online:
        raise refusal("kernel.cpuset", "the kernel's work would have no CPU", "Leave some out.")
    return listed
