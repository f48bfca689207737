"""Where the isolated set lies, what it does to memory, and which CPUs are kept quiet."""

import difflib

from tuning.model.allocation import Allocation
from tuning.model.errors import refusal
from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.intent import ISOLATED, RESERVED, Intent, Isolated
from tuning.model.quantity import counted
from tuning.model.topology import NumaNode, Topology


def node_order(topology: Topology, isolated: Isolated) -> list[NumaNode]:
    """The nodes with CPUs, in the order that isolation takes them."""
    order = sorted(topology.cpu_nodes, key=lambda node: (not node.has_memory, -min(node.cpus)))
    if isolated.near is None:
        return order
    home = _home_of(topology, isolated.near)
    return sorted(
        order,
        key=lambda node: (node is not home, not node.has_memory, home.distances.get(node.id, 255)),
    )


def _home_of(topology: Topology, device: str) -> NumaNode:
    known = topology.device_nodes
    name = device.removeprefix("/dev/")
    if name not in known:
        closest = ", ".join(difflib.get_close_matches(name, known, n=8, cutoff=0))
        fix = f"The machine has: {closest or 'none that it reports'}."
        raise refusal("isolated.near", f"there is no NIC or disk named {device}", fix)
    if len(topology.cpu_nodes) == 1:
        return topology.cpu_nodes[0]
    for node in topology.nodes:
        if node.id == known[name]:
            return node
    cause = f"the firmware does not say which NUMA node {device} is on"
    raise refusal("isolated.near", cause, "Name the node with `numaNodes` instead.")


def whole_units(topology: Topology, isolated: Isolated, listed: IdSet) -> tuple[str, IdSet, str]:
    """The key, CPUs and reason of an isolated set made of nodes or sockets.

    `listed` holds the CPUs that explicit lists have claimed.
    """
    if isolated.sockets is not None:
        sockets, ids = dict(enumerate(topology.sockets)), isolated.sockets
        return "sockets", _lookup("sockets", "socket", sockets, ids), _named("socket", ids)
    nodes = {node.id: node.cpus for node in topology.cpu_nodes}
    if isolated.numa_nodes is not None:
        ids = isolated.numa_nodes
        return "numaNodes", _lookup("numaNodes", "NUMA node", nodes, ids), _named("NUMA node", ids)
    count = isolated.numa_node_count or 0
    order = node_order(topology, isolated)
    # The node beside the device is the point of `near`: an overlap there is an error, not a skip.
    able = [n for n in order if not n.cpus & listed or (isolated.near and n is order[0])]
    if count > len(able):
        raise refusal(
            "isolated.numaNodeCount",
            f"{counted(count, 'NUMA node')} cannot be isolated",
            f"The machine has {len(order)} with CPUs, and {len(order) - len(able)} of them hold "
            "listed CPUs.\nIsolate fewer nodes, or use `cpus`.",
        )
    ids = frozenset(node.id for node in able[:count])
    where = f"near {isolated.near}" if isolated.near else "from the far end"
    return "numaNodeCount", union(nodes[id_] for id_ in ids), f"{_named('NUMA node', ids)}, {where}"


def _named(noun: str, ids: IdSet) -> str:
    return f"{noun}{'s' if len(ids) > 1 else ''} {format_list(ids)}"


def _lookup(key: str, noun: str, units: dict[int, IdSet], ids: IdSet) -> IdSet:
    if missing := ids - frozenset(units):
        raise refusal(
            f"isolated.{key}",
            f"there are no online CPUs in {_named(noun, missing)}",
            f"The machine has CPUs in {_named(noun, frozenset(units))}.\n"
            "Choose from those, or use `numaNodeCount` or `cpus`, which suit any machine.",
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
