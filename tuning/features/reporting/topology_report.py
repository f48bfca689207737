"""A node's NodeResourceTopology object, from who pins its pods and what they handed out."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from tuning.features.cpu.picking import take_packed
from tuning.features.reporting import zones
from tuning.features.reporting.placement_state import placement_state
from tuning.features.reporting.zones import Pinning
from tuning.model import codec
from tuning.model.allocation import RESERVATION_ANNOTATION, Reservation
from tuning.model.idset import EMPTY, IdSet, format_list, union
from tuning.model.intent import ISOLATED, RESERVED
from tuning.model.kube import kubelet_config as config_of
from tuning.model.quantity import exact_bytes, format_millis
from tuning.model.snapshot import Fields
from tuning.model.topology import NumaNode, Topology


class _Counters(NamedTuple):
    capacity: int
    allocatable: int
    available: int


def topology_report(pinning: Pinning) -> dict[str, Any]:
    """Without its name. Pods that hold nothing of their own leave no trace in it."""
    config = config_of.merge_layers(pinning.kubelet, {}, {})
    reserved = pinning.allocation.cpus[RESERVED] | pinning.reservation.cpus
    annotations = {RESERVATION_ANNOTATION: _compact(_reservation(pinning.reservation))}
    active = {pod.cgroup_uid for pod in pinning.pods}
    devices = _devices(pinning, active)
    if pinning.kubelet_pins_pods:
        reserved |= _reserved_by_kubelet(pinning, config)
        free = _left_by_kubelet(pinning) - reserved
        attributes = _kubelet_attributes(config)
    else:
        held = union(each.cpus for each in pinning.placements if each.is_dedicated)
        free = pinning.allocation.cpus[ISOLATED] - held - reserved
        attributes = {
            zones.POLICY: pinning.intent.qos.topology_policy,
            zones.SCOPE: "pod",  # all of a pod's containers share its one set
            zones.PINNED_BY: zones.AGENT,
        }
        if devices:
            attributes[zones.DEVICE_POLICY] = config["topologyManagerPolicy"]
            attributes[zones.DEVICE_SCOPE] = config["topologyManagerScope"]
        annotations[zones.STATE_ANNOTATION] = _compact(codec.encode(placement_state(pinning)))
    managed, groups = _managed_memory(pinning.memory_state, active)

    def zone(node: NumaNode) -> dict[str, Any]:
        cpu = _Counters(len(node.cpus), len(node.cpus - reserved), len(node.cpus & free))
        counts = {"cpu": cpu, **devices.get(node.id, {})}
        memory = managed.get(node.id) or _plain_memory(node, pinning, config)
        if not pinning.kubelet_pins_pods:
            return _zone(node, counts, memory)
        facts = _cores(pinning.topology, node.cpus & free)
        if node.id in groups:
            facts[zones.BOUND_WITH] = format_list(groups[node.id])
        return {**_zone(node, counts, memory), "attributes": _listed(facts)}

    return {
        "apiVersion": f"{zones.GROUP}/{zones.VERSION}",
        "kind": zones.KIND,
        "metadata": {"annotations": annotations},
        "attributes": _listed(attributes),
        "zones": [zone(node) for node in pinning.topology.nodes],
    }


def _listed(attributes: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in attributes.items()]


def _compact(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"))


def _zone(
    node: NumaNode, counts: dict[str, _Counters], memory: dict[str, _Counters]
) -> dict[str, Any]:
    amounts = {name: [str(count) for count in each] for name, each in counts.items()}
    amounts.update((name, [exact_bytes(size) for size in each]) for name, each in memory.items())
    distances = node.distances or {node.id: 10}  # the kernel's figure for a node's own memory
    return {
        "name": f"node-{node.id}",
        "type": "Node",
        "costs": [{"name": f"node-{id_}", "value": distances[id_]} for id_ in sorted(distances)],
        "resources": [
            {"name": name, **dict(zip(_Counters._fields, amounts[name]))}
            for name in sorted(amounts)
        ],
    }


def _devices(pinning: Pinning, active: set[str]) -> dict[int, dict[str, _Counters]]:
    """By NUMA node. A resource with a device in no zone is left out whole."""
    known = {node.id for node in pinning.topology.nodes}
    counters: dict[int, dict[str, _Counters]] = {}
    for name, devices in pinning.devices.items():
        sizes = Counter(each.node for each in devices)
        free = Counter(each.node for each in devices if active.isdisjoint(each.holders))
        for id_, size in sizes.items() if sizes.keys() <= known else ():
            counters.setdefault(id_, {})[name] = _Counters(size, size, free[id_])
    return counters


def _cores(topology: Topology, free: IdSet) -> dict[str, str]:
    """As kubelet counts them: the mean number of threads, rounded down."""
    threads = len(topology.online) // len(topology.cores)
    whole = sum(len(core & free) // threads for core in topology.cores)
    return {zones.THREADS: str(threads), zones.FREE_CORES: str(whole)}


def _reservation(reservation: Reservation) -> dict[str, Any]:
    resources = {}
    if reservation.cpu_millis and not reservation.listed:
        resources["cpu"] = format_millis(reservation.cpu_millis)
    if reservation.memory_bytes:
        resources["memory"] = exact_bytes(reservation.memory_bytes)
    fields = {
        "resources": resources,
        "reservedCPUs": format_list(reservation.cpus),
        "applyPolicy": "ReservedCPUsOnly" if reservation.cpus_only else "",
    }
    return {key: value for key, value in fields.items() if value}


def _kubelet_attributes(config: Fields) -> dict[str, str]:
    most_nodes = config["topologyManagerPolicyOptions"].get("max-allowable-numa-nodes")
    return {
        zones.POLICY: config["topologyManagerPolicy"],
        zones.MEMORY_POLICY: config["memoryManagerPolicy"],
        zones.SCOPE: config["topologyManagerScope"],
        **({"topologyManagerMaxNUMANodes": str(most_nodes)} if most_nodes else {}),
        **({zones.FULL_CORES: "true"} if config_of.option_is_on(config, "full-pcpus-only") else {}),
        zones.PINNED_BY: zones.KUBELET,
    }


def _reserved_by_kubelet(pinning: Pinning, config: Fields) -> IdSet:
    """Given an amount and no list, it picks the CPUs itself."""
    online = pinning.topology.online
    count = min(len(online), math.ceil(config_of.reserved_millis(config) / 1000))
    return config_of.reserved_cpus(config) or take_packed(pinning.topology, online, count)


def _left_by_kubelet(pinning: Pinning) -> IdSet:
    """A pod that has ended may stay in the file until the next admission, which frees its CPUs."""
    from tuning.features.kubelet.state import parse_cpu_state

    if not pinning.cpu_state:
        return pinning.topology.online
    state = parse_cpu_state(pinning.cpu_state, None)
    if not state.intact:
        return EMPTY
    return pinning.topology.online - union(
        cpus for pod in pinning.pods for cpus in state.entries.get(pod.cgroup_uid, {}).values()
    )


def _plain_memory(node: NumaNode, pinning: Pinning, config: Fields) -> dict[str, _Counters]:
    if node.memory_bytes is None:
        return {}
    withheld = node.hugepage_bytes + config_of.numa_reservations(config).get(node.id, 0)
    allocatable = max(0, node.memory_bytes - withheld) if node.has_memory else 0
    policy_binds = pinning.intent.qos.topology_policy in ("restricted", "single-numa-node")
    bound = sum(
        each.request.memory_bytes // len(each.mems)
        for each in pinning.placements
        if each.is_dedicated and each.mems and node.id in each.mems
        if policy_binds or each.request.numa_binding
    )
    # A pod that grew past its node keeps its place, and is reported as unplaced.
    return {"memory": _Counters(node.memory_bytes, allocatable, max(0, allocatable - bound))}


def _managed_memory(
    text: str | None, active: Collection[str]
) -> tuple[dict[int, dict[str, _Counters]], dict[int, IdSet]]:
    """By NUMA node, where kubelet's Static policy keeps count: memory and huge pages, and the
    nodes that pods on its memory are bound to."""
    groups: dict[int, IdSet] = {}
    try:
        state = json.loads(text or "")
        tables = {int(id_): node["memoryMap"] for id_, node in state["machineState"].items()}
        for uid, containers in (state.get("entries") or {}).items():
            blocks = [block for each in containers.values() for block in each]
            if uid in active:
                for bound in (frozenset(map(int, block["numaAffinity"])) for block in blocks):
                    groups.update(dict.fromkeys(bound, bound))
            else:
                _give_back(blocks, tables)
        counters = {
            id_: {
                name: _Counters(int(each["total"]), int(each["allocatable"]), int(each["free"]))
                for name, each in table.items()
            }
            for id_, table in tables.items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}, {}
    return counters, groups


def _give_back(blocks: list[dict[str, Any]], tables: dict[int, Any]) -> None:
    for block in blocks:
        left = block["size"]
        for id_ in block["numaAffinity"]:
            table = tables[id_][block["type"]]
            share = min(left, table["allocatable"] - table["free"])
            table["free"] += share
            left -= share
