"""Recorded hosts that plan alike, though no two of their snapshots are equal.

Machines of one kind differ in their disks' serial numbers, and by a few pages of memory. Serial
numbers matter only where a profile names one. A plan depends on each amount of memory in one
direction, so hosts share a plan if it is the same at the ends of their range.
"""

import hashlib
import itertools
import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tuning.fleet.cluster.node import MALFORMED
from tuning.fleet.job import Job
from tuning.fleet.offline.risks import drain_risks
from tuning.model import codec
from tuning.model.errors import InputError
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology
from tuning.profile.documents import MAX_SNAPSHOT_BYTES, load_snapshot
from tuning.profile.snapshot_checks import check_memory

Memory = tuple[int, ...]  # the machine's, and then each NUMA node's
_SERIAL = "/dev/disk/by-"
_FEW = 8  # planning this many one by one is no dearer than looking for their ends


@dataclass(eq=False)
class MachineKind:
    base: Snapshot
    _sized: dict[Memory, Snapshot] = field(default_factory=dict)

    def sized(self, memory: Memory) -> Snapshot:
        if memory not in self._sized:
            self._sized[memory] = replace(self.base, topology=self.topology(memory))
        return self._sized[memory]

    def topology(self, memory: Memory) -> Topology:
        topology, (total, *sizes) = self.base.topology, memory
        pairs = zip(topology.reported_nodes, sizes)
        nodes = tuple(replace(node, memory_bytes=size) for node, size in pairs)
        return replace(topology, memory_bytes=total, reported_nodes=nodes)


class MachineKinds:
    def __init__(self, named_devices: Collection[str]) -> None:
        self._named = named_devices
        self._by_digest: dict[bytes, MachineKind] = {}

    def read(self, path: Path) -> tuple[MachineKind, Memory] | None:
        """None for a file that is unusual in any way: the ordinary reader deals with those."""
        try:
            if not path.is_file() or path.stat().st_size > MAX_SNAPSHOT_BYTES:
                return None
            data = json.loads(path.read_bytes())
            memory = _take_memory(data["topology"])
            dropped = self._drop_serials(data["storage"] or {})
            digest = hashlib.sha256(json.dumps([data, dropped]).encode()).digest()
            if digest not in self._by_digest:
                load_snapshot(path)  # for its checks
                self._by_digest[digest] = MachineKind(codec.decode(Snapshot, data))
            check_memory(self._by_digest[digest].topology(memory))
        except (OSError, InputError, *MALFORMED):
            return None
        return self._by_digest[digest], memory

    def _drop_serials(self, storage: dict[str, Any]) -> list[str]:
        """Gives what they led to, so that a damaged one still tells its snapshot apart."""

        def is_kept(name: str) -> bool:
            return not name.startswith(_SERIAL) or name in self._named

        dropped: set[str] = set()
        for key, by_name in storage.items():
            if isinstance(by_name, dict):
                dropped.update(repr(each) for name, each in by_name.items() if not is_kept(name))
                storage[key] = {name: each for name, each in by_name.items() if is_kept(name)}
        return sorted(dropped)


def _take_memory(topology: dict[str, Any]) -> Memory:
    memory = tuple(each.pop("memory_bytes") for each in (topology, *topology["reported_nodes"]))
    if not all(type(size) is int for size in memory):
        raise TypeError("an amount of memory is unknown")
    return memory


def stand_ins(
    kind: MachineKind, sizes: Collection[Memory], examine: Callable[[Snapshot], Job]
) -> Iterator[tuple[Memory, Snapshot]]:
    """For each size, a snapshot with the same findings. As many as possible get the same one."""
    if len(sizes) <= _FEW:
        yield from ((size, kind.sized(size)) for size in sizes)
        return
    low, high = (tuple(map(end, zip(*sizes))) for end in (min, max))
    corners = itertools.product((low, high), repeat=2)
    first, *others = (kind.sized((total[0], *nodes[1:])) for total, nodes in corners)
    if all(_findings(examine(each)) == _findings(examine(first)) for each in others):
        yield from ((size, first) for size in sizes)
        return
    widest = max(range(len(low)), key=lambda index: high[index] - low[index])
    ordered = sorted(sizes, key=lambda size: size[widest])
    yield from stand_ins(kind, ordered[: len(sizes) // 2], examine)
    yield from stand_ins(kind, ordered[len(sizes) // 2 :], examine)


def _findings(job: Job) -> tuple[object, ...]:
    found, ledger = job.found, job.found.snapshot and job.found.snapshot.ledger
    return job.state.error, found.plan, found.changes, found.warnings, ledger, drain_risks(job)
