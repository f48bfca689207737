"""The agent's placement, written down so that it can be tried elsewhere for one more pod."""

from dataclasses import replace

from tuning.features.pods.classify import classify
from tuning.features.pods.place import place
from tuning.features.reporting.zones import STATE_VERSION, Assignment, Pinning, PlacementState
from tuning.model.allocation import Allocation
from tuning.model.intent import DEDICATED, ISOLATED, Intent, Size
from tuning.model.kube.placement import Placement, PodRequest
from tuning.model.kube.pod import Pod
from tuning.model.topology import Topology


def placement_state(pinning: Pinning) -> PlacementState:
    """Pods in pools, and those that wait for room, take nothing from a newcomer."""
    topology, isolated = pinning.topology, pinning.allocation.cpus[ISOLATED]
    dedicated = [each for each in pinning.placements if each.is_dedicated]
    holdings = []
    for each in sorted(dedicated, key=lambda each: (each.request.created, each.name, each.uid)):
        asked = each.request
        binding = asked.numa_binding, asked.numa_exclusive
        millis = asked.cpu_millis - asked.sidecar_millis
        holdings.append(Assignment(each.cpus, millis, asked.memory_bytes, *binding))
    # Distances only say which memory a node without any is bound to.
    nodes = (replace(node, distances={}) if node.has_memory else node for node in topology.nodes)
    return PlacementState(
        STATE_VERSION,
        Topology(
            online=topology.online,
            cores=tuple(core for core in topology.cores if core & isolated),
            l3=tuple(cache for cache in topology.l3 if cache & isolated),
            sockets=(),
            reported_nodes=tuple(nodes),
        ),
        pinning.allocation.cpus,
        tuple(sorted(pinning.intent.pools)),
        pinning.intent.qos,
        pinning.intent.reclaim_best_effort,
        tuple(holdings),
    )


def place_newcomer(pod: Pod, state: PlacementState) -> Placement:
    pools = dict.fromkeys(state.pools, Size())
    intent = Intent(pools=pools, reclaim_best_effort=state.reclaim_best_effort, qos=state.qos)
    holders = [
        PodRequest(
            uid=f"holder {index:05}",
            name="",
            qos="",
            pod_class=DEDICATED,
            rule="",
            cpu_millis=each.cpu_millis,
            memory_bytes=each.memory_bytes,
            numa_binding=each.numa_binding,
            numa_exclusive=each.numa_exclusive,
        )
        for index, each in enumerate(state.holdings)
    ]
    held = {request.uid: each.cpus for request, each in zip(holders, state.holdings)}
    newcomer = replace(classify(pod, intent), uid="newcomer")
    allocation = Allocation(state.cpus, {}, {})
    placements = place(intent, allocation, state.topology, [*holders, newcomer], held)
    return next(each for each in placements if each.request is newcomer)
