"""The topology, read from /sys."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from tuning.host.devices import read_devices
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY, IdSet, parse_list, parse_mask, union
from tuning.model.topology import NumaNode, Topology, page_resource

_CPU = "/sys/devices/system/cpu"
_NODE = "/sys/devices/system/node"
_SLOW_PMUS = ("cpu_atom", "cpu_lowpower")
_FAST_SHARE = 0.8  # of the highest capacity. Cores of one kind differ by a few percent.


def read_topology(machine: Machine) -> Topology:
    try:
        return _read_topology(machine)
    except ValueError as error:
        raise HostError(f"the CPU topology in sys/ is malformed: {error}") from None


def _read_topology(machine: Machine) -> Topology:
    online = parse_list(machine.value(f"{_CPU}/online")) or frozenset(
        cpu
        for cpu in _numbered(machine, _CPU, "cpu")
        if machine.value(f"{_CPU}/cpu{cpu}/online") != "0"
    )
    if not online:
        raise HostError(f"there are no CPUs in {_CPU[1:]}")
    cpus = sorted(online)
    cores = (_group(machine, cpu, "thread_siblings", "core_cpus") | {cpu} for cpu in cpus)
    device_nodes, devices = read_devices(machine)
    return Topology(
        online=online,
        cores=_partition(cores, online),
        l3=_partition((_l3(machine, cpu) for cpu in cpus), online),
        sockets=_partition(_sockets(machine, cpus), online),
        reported_nodes=_nodes(machine, online),
        memory_bytes=_mem_total(machine.value("/proc/meminfo")),
        device_nodes=device_nodes,
        slow_cpus=_slow_cpus(machine, online),
        devices=devices,
    )


def _slow_cpus(machine: Machine, online: IdSet) -> IdSet:
    """Intel's E cores have a PMU of their own, and Arm's little ones a low capacity."""
    slow = union(parse_list(machine.value(f"/sys/devices/{pmu}/cpus")) for pmu in _SLOW_PMUS)
    capacity = {cpu: int(machine.line(f"{_CPU}/cpu{cpu}/cpu_capacity") or 0) for cpu in online}
    least = _FAST_SHARE * max(capacity.values())
    slow = slow & online or frozenset(cpu for cpu in online if 0 < capacity[cpu] < least)
    return EMPTY if slow == online else slow


def _numbered(machine: Machine, directory: str, prefix: str) -> list[int]:
    names = (re.fullmatch(rf"{prefix}(\d+)", name) for name in machine.names(directory))
    return sorted(int(match[1]) for match in names if match)


def _ids(machine: Machine, list_file: str, mask_file: str) -> IdSet:
    listed = machine.value(list_file)
    return parse_list(listed) if listed else parse_mask(machine.value(mask_file))


def _group(machine: Machine, cpu: int, *names: str) -> IdSet:
    paths = (f"{_CPU}/cpu{cpu}/topology/{name}" for name in names)
    return next(filter(None, (_ids(machine, f"{path}_list", path) for path in paths)), EMPTY)


def _partition(groups: Iterable[IdSet], online: IdSet) -> tuple[IdSet, ...]:
    parts, left = [], set(online)
    for group in groups:
        part = group & left
        if part:
            parts.append(part)
            left -= part
    return tuple(sorted(parts, key=min))


def _l3(machine: Machine, cpu: int) -> IdSet:
    caches = f"{_CPU}/cpu{cpu}/cache"
    for index in reversed(_numbered(machine, caches, "index")):
        cache = f"{caches}/index{index}"
        if machine.value(f"{cache}/level") == "3":
            return _ids(machine, f"{cache}/shared_cpu_list", f"{cache}/shared_cpu_map")
    return EMPTY


def _sockets(machine: Machine, cpus: list[int]) -> Iterable[IdSet]:
    packages = {cpu: machine.value(f"{_CPU}/cpu{cpu}/topology/physical_package_id") for cpu in cpus}
    if all(package.isdigit() for package in packages.values()):
        ids = set(packages.values())
        return (frozenset(cpu for cpu in cpus if packages[cpu] == id_) for id_ in ids)
    groups = (_group(machine, cpu, "core_siblings", "package_cpus") for cpu in cpus)
    return (group or frozenset(cpus) for group in groups)


def _mem_total(meminfo: str) -> int | None:
    match = re.search(r"MemTotal:\s*(\d+) kB", meminfo)
    return int(match[1]) * 1024 if match else None


def _nodes(machine: Machine, online: IdSet) -> tuple[NumaNode, ...]:
    ids = _numbered(machine, _NODE, "node")
    normal = parse_list(machine.value(f"{_NODE}/has_normal_memory"))
    nodes, homeless = [], online
    for id_ in ids:
        home = f"{_NODE}/node{id_}"
        listed = _ids(machine, f"{home}/cpulist", f"{home}/cpumap") & online
        cpus, homeless = listed & homeless, homeless - listed  # under numa=fake, nodes share CPUs
        memory = _mem_total(machine.value(f"{home}/meminfo"))
        has_memory = memory != 0 and (id_ in normal if normal else bool(listed))
        distances = dict(zip(ids, map(int, machine.value(f"{home}/distance").split())))
        nodes.append(NumaNode(id_, cpus, has_memory, memory, _huge_pages(machine, home), distances))
    if nodes and homeless:  # the kernel, too, falls back to its first node
        nodes[0] = replace(nodes[0], cpus=nodes[0].cpus | homeless)
    return tuple(nodes)


def _huge_pages(machine: Machine, home: str) -> dict[str, int]:
    pools = {}
    for name in machine.names(f"{home}/hugepages"):
        size = int(re.sub(r"\D", "", name) or 0) << 10
        count = int(machine.value(f"{home}/hugepages/{name}/nr_hugepages") or 0)
        if count:
            pools[page_resource(size)] = size * count
    return pools
