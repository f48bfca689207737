"""How kubelet merges its layers of configuration, and what follows from the result."""

from __future__ import annotations

import functools
import json
import re
import struct
from collections.abc import Iterable
from typing import Any

from tuning.model import layout
from tuning.model.idset import IdSet, format_list, parse_list
from tuning.model.intent import Intent
from tuning.model.ledger import Desired
from tuning.model.pod_scheme import PodScheme
from tuning.model.quantity import parse_bytes, parse_millis
from tuning.model.setting import Kind
from tuning.model.snapshot import Fields, Kubelet, Snapshot
from tuning.model.topology import Topology

API_VERSION = "kubelet.config.k8s.io/v1beta1"
KIND = "KubeletConfiguration"
NULL_DELETES_SINCE = 32  # an older kubelet's drop-ins can delete only each other's values

# The fields that nodetune reasons about: the flag that sets each, and its default.
FIELDS: dict[str, tuple[str, Any]] = {
    "reservedSystemCPUs": ("reserved-cpus", ""),
    "systemReserved": ("system-reserved", {}),
    "kubeReserved": ("kube-reserved", {}),
    "systemReservedCgroup": ("system-reserved-cgroup", ""),
    "kubeReservedCgroup": ("kube-reserved-cgroup", ""),
    "enforceNodeAllocatable": ("enforce-node-allocatable", ["pods"]),
    "evictionHard": ("eviction-hard", {}),
    "cpuManagerPolicy": ("cpu-manager-policy", "none"),
    "cpuManagerPolicyOptions": ("cpu-manager-policy-options", {}),
    "memoryManagerPolicy": ("memory-manager-policy", "None"),
    "reservedMemory": ("reserved-memory", []),
    "topologyManagerPolicy": ("topology-manager-policy", "none"),
    "topologyManagerScope": ("topology-manager-scope", "container"),
    "topologyManagerPolicyOptions": ("topology-manager-policy-options", {}),
    "featureGates": ("feature-gates", {}),
    "cgroupDriver": ("cgroup-driver", ""),
    "cgroupRoot": ("cgroup-root", ""),
    "cgroupsPerQOS": ("cgroups-per-qos", True),
    "healthzPort": ("healthz-port", 10248),
    "healthzBindAddress": ("healthz-bind-address", "127.0.0.1"),
    "mergeDefaultEvictionSettings": ("", False),
}
# These are only read, and kept only where they are set.
READ_FIELDS = {"memoryThrottlingFactor": (int, float), "memoryReservationPolicy": (str,)}
MEMORY_SIGNAL = "memory.available"
_DEFAULT_EVICTION = {
    MEMORY_SIGNAL: "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}


def merge_patch(base: Any, patch: Any) -> Any:
    """RFC 7386: maps merge, null deletes, anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def merge_layers(
    main: Fields | None, drop_ins: dict[str, Fields], flags: Fields, minor: int | None = None
) -> Fields:
    """Defaults, the main file, drop-ins in kubelet's order, then flags."""
    config = merge_patch({}, main or {})
    has_defaults = "evictionHard" not in config or config.get("mergeDefaultEvictionSettings")
    if main is not None and has_defaults:
        config["evictionHard"] = {**_DEFAULT_EVICTION, **config.get("evictionHard", {})}
    patches = [drop_ins[name] for name in sorted(drop_ins, key=lambda path: path.split("/"))]
    if minor and minor < NULL_DELETES_SINCE:
        patches = [functools.reduce(merge_patch, patches, {})]
    config = functools.reduce(merge_patch, patches, config)
    if main is None:
        config.setdefault("evictionHard", _DEFAULT_EVICTION)
    gates = {**config.get("featureGates", {}), **flags.get("featureGates", {})}
    return _normalised({**config, **flags, "featureGates": gates})


def _normalised(config: Fields) -> Fields:
    """One spelling for each meaning, so that two configurations can be compared."""
    result = {name: config[name] for name in READ_FIELDS if config.get(name)}
    for name, (_, default) in FIELDS.items():
        value = config.get(name, default)
        result[name] = default if value == "" else value
    result["reservedSystemCPUs"] = format_list(reserved_cpus(result))
    for name in ("systemReserved", "kubeReserved"):
        result[name] = {key: value for key, value in result[name].items() if value != "0"}
    return result


def own_fields(desired: Desired) -> Fields:
    ours = (each for each in desired.settings if each.target.kind is Kind.KUBELET)
    return {each.target.attribute: json.loads(each.value) for each in ours}


def configured(kubelet: Kubelet, ours: Fields) -> Fields:
    """What kubelet would start with if our drop-in held `ours`."""
    drop_ins = dict(kubelet.drop_ins) if ours or kubelet.reads_config_dir else {}
    if ours:
        drop_ins[layout.KUBELET_DROP_IN] = ours
    main = kubelet.main if kubelet.main_file else None
    return merge_layers(main, drop_ins, kubelet.flags, minor_version(kubelet))


def minor_version(kubelet: Kubelet) -> int | None:
    match = re.match(r"v?1\.(\d+)", kubelet.version or "")
    return int(match[1]) if match else None


def shown(value: Any) -> str | None:
    """A field's value as people read it; None where it is unset."""
    if value in (None, "", {}, []):
        return None
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def reserved_cpus(config: Fields) -> IdSet:
    return parse_list(config["reservedSystemCPUs"])


def option_is_on(config: Fields, option: str) -> bool:
    return str(config["cpuManagerPolicyOptions"].get(option)).lower() in ("true", "t", "1")


def _reservations(config: Fields, resource: str) -> Iterable[str]:
    return (config[name].get(resource, "0") for name in ("kubeReserved", "systemReserved"))


def reserved_millis(config: Fields) -> int:
    return len(reserved_cpus(config)) * 1000 or sum(map(parse_millis, _reservations(config, "cpu")))


def reserved_memory(config: Fields) -> int:
    return sum(map(parse_bytes, _reservations(config, "memory")))


def threshold_bytes(threshold: str, capacity: int | None) -> int | None:
    """None where a percentage meets a machine of unknown size."""
    if not threshold.endswith("%"):
        return parse_bytes(threshold)
    if threshold in ("0%", "100%"):  # both switch the signal off
        return 0
    if capacity is None:
        return None
    return int(capacity * _float32(_float32(float(threshold[:-1])) / 100))


def _float32(number: float) -> float:
    """Kubelet keeps percentages in single precision, and the bytes must match exactly."""
    return float(struct.unpack("f", struct.pack("f", number))[0])


def withheld_memory(config: Fields, topology: Topology) -> int | None:
    """Both reservations plus the hard eviction threshold."""
    signal = config["evictionHard"].get(MEMORY_SIGNAL, "0%")
    threshold = threshold_bytes(signal, topology.memory_bytes)
    return None if threshold is None else threshold + reserved_memory(config)


def numa_reservations(config: Fields) -> dict[int, int]:
    return {
        entry["numaNode"]: parse_bytes(entry["limits"]["memory"])
        for entry in config["reservedMemory"]
        if "memory" in entry["limits"]
    }


def allocatable_millis(config: Fields, topology: Topology) -> int:
    return len(topology.online) * 1000 - reserved_millis(config)


def allocatable_memory(config: Fields, topology: Topology) -> int | None:
    withheld = withheld_memory(config, topology)
    if topology.memory_bytes is None or withheld is None:
        return None
    return topology.memory_bytes - withheld - sum(node.hugepage_bytes for node in topology.nodes)


def cpu_policy(intent: Intent, snapshot: Snapshot, pins: Fields) -> str:
    """A node stays on the policy it was found with, unless the profile names one."""
    found = configured(snapshot.kubelet, {})["cpuManagerPolicy"]
    return intent.kubelet.cpu_policy or str(pins.get("cpuManagerPolicy", found))


def pod_scheme(kubelet: Kubelet) -> PodScheme:
    scheme = PodScheme(configured(kubelet, {})["cgroupRoot"], kubelet.cgroup_driver)
    layout.safe_path(f"/{scheme.root}")
    return scheme
