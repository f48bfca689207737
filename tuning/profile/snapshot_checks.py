"""What no machine could have recorded in a snapshot. The codec has checked its shape."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tuning.host.kubelet.documents import checked_fields
from tuning.model import layout
from tuning.model.allocation import Allocation
from tuning.model.idset import HIGHEST_ID, parse_list, union
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, SHARED
from tuning.model.kernel import GRUB, GRUBBY
from tuning.model.kube.installers import INSTALLERS, UNKNOWN_INSTALLER
from tuning.model.kube.kubelet_config import FIELDS
from tuning.model.ledger import Desired
from tuning.model.setting import Kind
from tuning.model.snapshot import Snapshot, Storage
from tuning.model.topology import DEVICE_KINDS, PCI_ADDRESS, Topology

_MOST_BYTES = 1 << 60
_NAME, _PATH, _LINE = r"[\w.:@+\\-]{1,255}", r"/[^\0]{0,4095}", r"[^\0-\x1f\x7f]{1,4096}"
_DRIVER = "systemd|cgroupfs"
# By field, a pattern or a range. * is each item of a list or a map, and `keys` each key of a map.
_RULES: dict[str, str | range] = {
    "topology.reported_nodes.*.id": range(HIGHEST_ID + 1),
    "topology.reported_nodes.*.hugepages.keys": r"hugepages-[0-9]{1,15}([KMGT]i)?",
    "topology.reported_nodes.*.hugepages.*": range(_MOST_BYTES),
    "topology.reported_nodes.*.distances.keys": "[0-9]{1,5}",
    "topology.reported_nodes.*.distances.*": range(HIGHEST_ID + 1),
    "topology.device_nodes.keys": r"[^\s/]{1,255}",
    "topology.device_nodes.*": range(-1, HIGHEST_ID + 1),
    "topology.devices.*.address": PCI_ADDRESS,
    "topology.devices.*.kind": "|".join(DEVICE_KINDS),
    "topology.devices.*.node": range(-1, HIGHEST_ID + 1),
    "topology.devices.*.names.*": r"[^\s/]{1,255}",
    "topology.devices.*.driver": f"({_LINE})?",
    "topology.devices.*.parent": f"({PCI_ADDRESS})?",
    "system.cgroup_version": range(1, 3),
    "system.controllers.*": "[a-z0-9_]{1,63}",
    "system.python": _PATH,
    "system.slices.*": rf"{_NAME}\.slice",
    "system.overrides.*.unit": _LINE,
    "system.overrides.*.attribute": "[A-Za-z]{1,63}",
    "system.overrides.*.file": _PATH,
    "kubelet.distribution": "|".join(re.escape(e.name) for e in (*INSTALLERS, UNKNOWN_INSTALLER)),
    "kubelet.unit": _NAME,
    "kubelet.version": r"v?1\.[0-9]{1,3}(\.[0-9]{1,4})?([-+][\w.+-]{1,63})?",
    "kubelet.root_dir": f"({_PATH})?",
    "kubelet.main_file": f"({_LINE})?",
    "kubelet.config_dir": _PATH,
    "kubelet.drop_ins.keys": _LINE,
    "kubelet.flag_home.file": _PATH,
    "kubelet.flag_home.variable": r"\w{1,255}",
    "kubelet.cgroup_driver": _DRIVER,
    "kubelet.running.cgroupDriver": f"({_DRIVER})?",
    "kubelet.running.cpuManagerPolicy": "none|static",
    "kubelet.running.memoryManagerPolicy": "None|Static",
    "kubelet.running.topologyManagerPolicy": "none|best-effort|restricted|single-numa-node",
    "kubelet.running.topologyManagerScope": "container|pod",
    "storage.disks.*.name": _NAME,
    "storage.disks.*.controls.*": "bfq|iocost",
    "storage.devices.keys": _PATH,
    "storage.mounts.keys": _PATH,
    "storage.links.keys": _PATH,
    "storage.links.*": _PATH,
    "storage.stacked.keys": _PATH,
    "storage.stacked.*.*": _LINE,
    "values.keys": _LINE,
    "ledger.made_directories.*": _PATH,
    "ledger.*.kubelet_root": f"({_PATH})?",
    "ledger.*.kubelet_scheme.driver": _DRIVER,
    "ledger.*.pod_scheme.driver": _DRIVER,
    "ledger.*.settings.*.target.name": _LINE,
    "kernel.loader": f"({GRUB}|{GRUBBY})?",
    "kernel.configured.*": _LINE,
    "kernel.running.*": _LINE,
    "kernel.governors.*": _NAME,
}


def check_snapshot(snapshot: Snapshot, data: dict[str, Any]) -> None:
    """`data` is what it was decoded from. Raises ValueError."""
    for pattern, rule in _RULES.items():
        for field, value in _at(data, pattern.split("."), "snapshot"):
            if isinstance(rule, range):
                _require(value in rule, field, value)
            else:
                _require(isinstance(value, str) and re.fullmatch(rule, value), field, value)
    _check_cpus(snapshot.topology)
    check_memory(snapshot.topology)
    _check_storage(snapshot.storage or Storage())
    kubelet = snapshot.kubelet
    layers = {"main": kubelet.main, "flags": kubelet.flags, "running": kubelet.running or {}}
    for name, layer in (*layers.items(), *(("drop_ins", e) for e in kubelet.drop_ins.values())):
        _parsed(checked_fields, layer, f"kubelet.{name}")
    if kubelet.running is not None and any(kubelet.running.get(name) is None for name in FIELDS):
        raise ValueError("kubelet.running lacks fields")
    for target, value in snapshot.values.items():
        if target.endswith((f" {layout.CPUS}", f" {layout.MEMS}")):
            _parsed(parse_list, value, f"values.{target}")
    for name in ("current", "previous"):
        if desired := getattr(snapshot.ledger, name):
            _check_desired(desired, f"ledger.{name}")


def check_memory(topology: Topology) -> None:
    """Raises ValueError."""
    total = topology.memory_bytes
    _require(total is None or 0 < total < _MOST_BYTES, "snapshot.topology.memory_bytes", total)
    for index, node in enumerate(topology.reported_nodes):
        field, size = f"snapshot.topology.reported_nodes.{index}", node.memory_bytes
        _require(size is None or 0 <= size < _MOST_BYTES, f"{field}.memory_bytes", size)
        if size is not None and node.hugepage_bytes > size:
            raise ValueError(f"{field} has more huge pages than memory")


def _check_cpus(topology: Topology) -> None:
    nodes = [node.cpus for node in topology.cpu_nodes]
    for name, parts in (("cores", topology.cores), ("sockets", topology.sockets), ("nodes", nodes)):
        is_cover = union(parts) == topology.online and sum(map(len, parts)) == len(topology.online)
        if not (parts and all(parts) and is_cover):
            raise ValueError(f"its {name} do not hold each online CPU once")
    if union(topology.l3) - topology.online or sum(map(len, topology.l3)) > len(union(topology.l3)):
        raise ValueError("its L3 groups overlap, or hold CPUs that are not online")
    if not topology.slow_cpus < topology.online:
        raise ValueError("its slow CPUs are not some of the online ones")
    if len({node.id for node in topology.nodes}) < len(topology.nodes):
        raise ValueError("its NUMA node ids repeat")


def _check_storage(storage: Storage) -> None:
    disks = {disk.name for disk in storage.disks}
    for name, beneath in (storage.devices | storage.mounts | storage.volume_groups).items():
        if unlisted := set(beneath) - disks:
            raise ValueError(f"{name} is on {min(unlisted)}, which storage.disks does not list")


def _check_desired(desired: Desired, field: str) -> None:
    _parsed(checked_fields, desired.pins, f"{field}.pins")
    _parsed(checked_fields, desired.kubelet_config, f"{field}.kubelet_config")
    for allocation in filter(None, (desired.allocation, desired.own_allocation)):
        _parsed(_check_allocation, allocation, f"{field}.allocation")
    for setting in desired.settings:
        target = setting.target
        if target.kind is Kind.KUBELET:
            value = _parsed(json.loads, setting.value, f"{field}.settings: {target}")
            _parsed(checked_fields, {target.attribute: value}, f"{field}.settings")


def _check_allocation(allocation: Allocation) -> None:
    names = {RESERVED, ISOLATED, SHARED, RECLAIMED, *allocation.cpus}
    for sets in (allocation.cpus, allocation.mems, allocation.born_on or allocation.cpus):
        if missing := names - sets.keys():
            raise ValueError(f"{min(missing)} is missing")


def _parsed(parse: Any, value: Any, field: str) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"snapshot.{field}: {error}") from None


def _require(holds: object, field: str, value: Any) -> None:
    if not holds:
        raise ValueError(f"{field} cannot be {repr(value)[:63]}")


def _at(data: Any, keys: list[str], field: str) -> Iterator[tuple[str, Any]]:
    """Each value there that is not null, with its dotted key."""
    if not keys:
        yield from [] if data is None else [(field, data)]
    elif keys[0] == "keys":
        yield from ((f"a key of {field}", key) for key in data or ())
    elif isinstance(data, (dict, list)):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            if keys[0] in ("*", key):
                yield from _at(item, keys[1:], f"{field}.{key}")
