"""Hosts whose snapshots show other hardware at an earlier revision."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tuning.fleet.job import Goal, Job
from tuning.fleet.offline.examine import Examiner, Snapshots, shared_snapshots
from tuning.fleet.offline.kinds import MachineKinds
from tuning.model.errors import InputError
from tuning.model.idset import format_list
from tuning.model.quantity import GIB, rough_bytes
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology
from tuning.profile.loader import Profile

_MEMORY_NOISE = 0.02  # each kernel and firmware keeps a little more or less for itself


@dataclass(frozen=True)
class EarlierHardware:
    snapshot: Snapshot  # perhaps a stand-in for many hosts
    memory_bytes: int | None  # the host's own
    differences: tuple[str, ...]


def earlier_hardware(
    paths: Mapping[str, tuple[Path, Path]],
    profiles: Mapping[str, Profile | None],
    note: Callable[[InputError], None],
) -> dict[str, EarlierHardware]:
    """`paths` are each host's snapshots, then and now. `profiles` are the earlier ones."""
    kinds, snapshots = MachineKinds(()), Snapshots()

    def read(path: Path) -> Snapshot:
        found = kinds.read(path)
        return found[0].sized(found[1]) if found else snapshots.load(path)

    changed: dict[str, EarlierHardware] = {}
    for name, (then, now) in paths.items():
        if not (then.is_file() and now.is_file()) or then.samefile(now):
            continue
        try:
            new = read(now)
        except InputError:
            continue  # its job fails for that
        try:
            old = read(then)
        except InputError as error:
            note(error)
            continue
        if found := tuple(differences(old, new)):
            changed[name] = EarlierHardware(old, old.topology.memory_bytes, found)
    jobs = [Job(name, Goal.APPLY, profiles[name]) for name in changed if profiles.get(name)]
    shared = shared_snapshots(jobs, [paths[job.name][0] for job in jobs], {}, Examiner().examined)
    return {
        name: EarlierHardware(
            shared.get(name) or snapshots.load(paths[name][0]), each.memory_bytes, each.differences
        )
        for name, each in changed.items()
    }


def differences(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """What only one of them recorded is no difference."""
    old, new = before.topology, after.topology
    yield from _of_cpus(old, new)
    yield from _of_memory(old, new)
    kinds: list[Callable[[Snapshot], Iterable[str]]] = [_disks, _pci_devices, _named_devices]
    if not (old.devices and new.devices):
        kinds.remove(_pci_devices)
    if not (before.storage and after.storage):
        kinds.remove(_disks)
    for listed in kinds:
        was, now = set(listed(before)), set(listed(after))
        yield from (f"{each} is gone" for each in sorted(was - now))
        yield from (f"{each} is new" for each in sorted(now - was))


def _of_cpus(old: Topology, new: Topology) -> Iterator[str]:
    def parts(topology: Topology) -> dict[str, list[str]]:
        nodes = [f"{node.id}:{format_list(node.cpus)}" for node in topology.nodes]
        return {
            "CPUs": list(map(str, sorted(topology.online))),
            "cores": list(map(format_list, topology.cores)),
            "sockets": list(map(format_list, topology.sockets)),
            "NUMA nodes": nodes,
            "L3 caches": list(map(format_list, topology.l3)),
            "efficiency CPUs": list(map(str, sorted(topology.slow_cpus))),
        }

    was, now = parts(old), parts(new)
    sizes = [(noun, len(was[noun]), len(now[noun])) for noun in was]
    if counts := [f"{before} → {after} {noun}" for noun, before, after in sizes if before != after]:
        yield from counts
    elif was != now:
        yield "the CPUs are numbered differently"


def _of_memory(old: Topology, new: Topology) -> Iterator[str]:
    def moved(where: str, before: int | None, after: int | None) -> list[str]:
        if before is None or after is None or abs(after - before) <= before * _MEMORY_NOISE:
            return []
        return [f"{_nominal(before)} → {_nominal(after)} of memory{where}"]

    sizes = {node.id: node.memory_bytes for node in old.nodes}
    yield from moved("", old.memory_bytes, new.memory_bytes) or (
        text
        for node in new.nodes
        for text in moved(f" on NUMA node {node.id}", sizes.get(node.id), node.memory_bytes)
    )


def _nominal(size: int) -> str:
    """So that machines of one kind read alike."""
    return rough_bytes(size) if size < 63 * GIB else f"{round(size / GIB)}Gi"


def _disks(snapshot: Snapshot) -> Iterator[str]:
    for disk in snapshot.storage.disks if snapshot.storage else ():
        if disk.name not in snapshot.topology.device_nodes:
            yield f"disk {disk.name}"


def _pci_devices(snapshot: Snapshot) -> Iterator[str]:
    """Virtual functions are a NIC's settings."""
    devices = (each for each in snapshot.topology.devices if not each.parent)
    return (_placed(f"{each.kind} {each.address}", each.node) for each in devices)


def _named_devices(snapshot: Snapshot) -> Iterator[str]:
    return (_placed(name, node) for name, node in snapshot.topology.device_nodes.items())


def _placed(name: str, node: int) -> str:
    return name if node < 0 else f"{name} on NUMA node {node}"
