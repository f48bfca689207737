"""Machines for tests: built to order, or the real captures in ../shared."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from tuning.model.idset import IdSet, union
from tuning.model.topology import Device, NumaNode, Topology

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
GIB = 1 << 30
_UNREAD = re.compile(r"/cache/index\d+/(?!level|shared_cpu)")


def shared_file(name: str) -> Path:
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent: it is other projects' data, and not committed")
    return SHARED / name


def unpack_capture(name: str, folder: Path) -> Path:
    with tarfile.open(shared_file(f"machines/{name}.tar.gz")) as archive:
        # Most of a capture is detail that nothing reads, and unpacking it is slow.
        members = (each for each in archive if not _UNREAD.search(each.name))
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder / name, members)
    return folder / name


def regular(
    sockets: int = 2,
    nodes: int = 2,
    cores: int = 16,
    threads: int = 2,
    l3: int | None = None,
    node_gib: int = 64,
    devices: dict[str, int] | None = None,
) -> Topology:
    """The textbook layout: every count is the machine's total, and siblings are `cores` apart."""
    all_cores = [frozenset(range(core, cores * threads, cores)) for core in range(cores)]

    def split(parts: int) -> tuple[IdSet, ...]:
        size = cores // parts
        return tuple(union(all_cores[start : start + size]) for start in range(0, cores, size))

    return Topology(
        online=union(all_cores),
        cores=tuple(all_cores),
        l3=split(l3 or sockets),
        sockets=split(sockets),
        reported_nodes=tuple(
            NumaNode(
                id_,
                cpus,
                memory_bytes=node_gib * GIB,
                distances={other: 10 if other == id_ else 21 for other in range(nodes)},
            )
            for id_, cpus in enumerate(split(nodes))
        ),
        memory_bytes=nodes * node_gib * GIB,
        device_nodes=devices or {},
    )


def with_devices(topology: Topology, *devices: Device) -> Topology:
    names = {name: device.node for device in devices for name in device.names}
    return replace(topology, devices=devices, device_nodes=names)


def hybrid(widths: Sequence[int], gib: int = 16) -> Topology:
    """One socket whose cores have these numbers of threads, with siblings side by side."""
    starts = [sum(widths[:index]) for index in range(len(widths))]
    cores = tuple(frozenset(range(start, start + width)) for start, width in zip(starts, widths))
    return replace(regular(1, 1, sum(widths), 1, node_gib=gib), cores=cores)
