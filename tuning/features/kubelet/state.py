"""When kubelet's state files stop it from starting."""

from __future__ import annotations

import json
from typing import Any

from tuning.features.kubelet.rules import STRICT
from tuning.model.idset import format_list, parse_list, union
from tuning.model.kube import kubelet_config as config_of
from tuning.model.live import CpuState, MemoryState
from tuning.model.snapshot import Fields
from tuning.model.topology import Topology

_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)
_LAST_KNOWN_CHECKSUM = 35  # later releases add a field to what is hashed


def parse_cpu_state(text: str, minor: int | None) -> CpuState:
    try:
        state = json.loads(text)
        lists = [cpus for pod in state.get("entries", {}).values() for cpus in pod.values()]
        checkable = minor is not None and minor <= _LAST_KNOWN_CHECKSUM and state["checksum"] != 0
        return CpuState(
            policy=str(state["policyName"]),
            default=parse_list(state["defaultCpuSet"]),
            pinned=union(map(parse_list, lists)),
            entries={
                uid: {name: parse_list(cpus) for name, cpus in pod.items()}
                for uid, pod in state.get("entries", {}).items()
            },
            intact=not checkable or state["checksum"] == _checksum(state),
        )
    except _MALFORMED:
        return CpuState("", intact=False)


def _checksum(state: dict[str, Any]) -> int:
    """FNV-1a of the way that kubelet's Go code prints its checkpoint."""

    def printed(mapping: dict[str, Any]) -> str:
        pairs = (
            f"{k}:{printed(v) if isinstance(v, dict) else v}" for k, v in sorted(mapping.items())
        )
        return f"map[{' '.join(pairs)}]"

    text = (
        f"(*state.CPUManagerCheckpoint){{PolicyName:(string){state['policyName']} "
        f"DefaultCPUSet:(string){state['defaultCpuSet']} "
        f"Entries:(map[string]map[string]string){printed(state.get('entries', {}))} "
        "Checksum:(checksum.Checksum)0}"
    )
    value = 0x811C9DC5
    for byte in text.encode():
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value


def parse_memory_state(text: str) -> MemoryState:
    try:
        state = json.loads(text)
        nodes = {int(id_): node["memoryMap"] for id_, node in state["machineState"].items()}
        return MemoryState(
            policy=str(state["policyName"]),
            totals={id_: int(node["memory"]["total"]) for id_, node in nodes.items()},
            reserved={id_: int(node["memory"]["systemReserved"]) for id_, node in nodes.items()},
            hugepages={
                id_: sum(int(table["total"]) for name, table in node.items() if name != "memory")
                for id_, node in nodes.items()
            },
            has_assignments=bool(state.get("entries")),
        )
    except _MALFORMED:
        return MemoryState("", intact=False)


def presumed_states(running: Fields, topology: Topology) -> tuple[CpuState, MemoryState]:
    """The files of a kubelet that runs with `running` and has pinned nothing."""
    default = topology.online
    if config_of.option_is_on(running, STRICT):
        default -= config_of.reserved_cpus(running)
    reserved = config_of.numa_reservations(running)
    return (
        CpuState(running["cpuManagerPolicy"], default),
        MemoryState(running["memoryManagerPolicy"], reserved=reserved),
    )


def why_cpu_state_is_stale(state: CpuState, config: Fields, topology: Topology) -> str:
    """Empty where kubelet would accept the file."""
    if not state.intact:
        return "it is damaged"
    if state.policy != config["cpuManagerPolicy"]:
        return f"it was written under policy {state.policy}"
    covered = state.default | state.pinned
    if state.policy == "none" or not covered:
        return ""
    if not state.default or state.default & state.pinned:
        return "its shared set is empty or overlaps its assignments"
    reserved, expected = config_of.reserved_cpus(config), topology.online
    if config_of.option_is_on(config, STRICT):
        if not reserved:  # kubelet picks them itself, so only their number is known
            recorded = len(covered) * 1000
            fits = recorded == config_of.allocatable_millis(config, topology) // 1000 * 1000
            return "" if fits else "it covers another number of CPUs"
        expected -= reserved
    elif reserved - state.default:
        return f"reserved CPUs {format_list(reserved - state.default)} are not in its shared set"
    if covered != expected:
        return f"it covers CPUs {format_list(covered)}, not {format_list(expected)}"
    return ""


def why_memory_state_is_stale(state: MemoryState, config: Fields, topology: Topology) -> str:
    """Empty where kubelet would accept the file."""
    if not state.intact:
        return "it is damaged"
    if state.policy != config["memoryManagerPolicy"]:
        return f"it was written under policy {state.policy}"
    if state.policy == "None" or not (state.totals or state.reserved):
        return ""
    reserved = {id_: size for id_, size in state.reserved.items() if size}
    if reserved != config_of.numa_reservations(config):
        return "it records other reservations"
    recorded = {id_: (size, state.hugepages.get(id_, 0)) for id_, size in state.totals.items()}
    actual = {node.id: (node.memory_bytes, node.hugepage_bytes) for node in topology.nodes}
    if recorded and recorded != actual:
        return "it records other amounts of memory than the NUMA nodes have"
    return ""
