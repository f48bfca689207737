"""The agent's placement, written down so that it can be tried elsewhere for one more pod."""

from __future__ import annotations

from dataclasses import replace

from tuning.features.pods.classify import classify
from tuning.features.pods.place import place
from tuning.features.reporting.pinning import Pinning
from tuning.features.reporting.zones import BOOKS_VERSION, Books, Holding
from tuning.model.allocation import Allocation
from tuning.model.intent import ISOLATED, Intent, Size
from tuning.model.kube.placement import Claim, Placement
from tuning.model.kube.pod import Pod
from tuning.model.sections.qos import DEDICATED
from tuning.model.topology import Topology


def books_of(pinning: Pinning) -> Books:
    """Pods in pools, and those that wait for room, take nothing from a newcomer."""
    topology, isolated = pinning.topology, pinning.allocation.cpus[ISOLATED]
    dedicated = sorted(
        (each for each in pinning.placements if each.is_dedicated),
        key=lambda each: (each.claim.created, each.claim.name, each.claim.uid),
    )
    return Books(
        BOOKS_VERSION,
        Topology(
            online=topology.online,
            cores=tuple(core for core in topology.cores if core & isolated),
            l3=tuple(cache for cache in topology.l3 if cache & isolated),
            sockets=(),
            # Distances only say which memory a node without any is bound to.
            reported_nodes=tuple(
                replace(node, distances={}) if node.has_memory else node for node in topology.nodes
            ),
        ),
        pinning.allocation.cpus,
        tuple(sorted(pinning.intent.pools)),
        pinning.intent.qos,
        pinning.intent.reclaim_best_effort,
        tuple(
            Holding(
                each.cpus,
                each.claim.cpu_millis,
                each.claim.memory_bytes,
                each.claim.numa_binding,
                each.claim.numa_exclusive,
            )
            for each in dedicated
        ),
    )


def place_newcomer(pod: Pod, books: Books) -> Placement:
    intent = Intent(
        pools=dict.fromkeys(books.pools, Size()),
        reclaim_best_effort=books.reclaim_best_effort,
        qos=books.qos,
    )
    holders = [
        Claim(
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
        for index, each in enumerate(books.holdings)
    ]
    held = {claim.uid: each.cpus for claim, each in zip(holders, books.holdings)}
    newcomer = replace(classify(pod, intent), uid="newcomer")
    allocation = Allocation(books.cpus, {}, {})
    placements = place(intent, allocation, books.topology, [*holders, newcomer], held)
    return next(each for each in placements if each.claim is newcomer)
