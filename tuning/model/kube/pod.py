"""A pod, as far as tuning cares."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from typing import Any

from tuning.model.blkio import IO_ANNOTATIONS
from tuning.model.quantity import parse_bytes, parse_millis
from tuning.model.topology import HUGE_PAGES

LONGEST_VALUE = 4096


@dataclass(frozen=True)
class Volume:
    name: str
    kind: str  # its key in the pod's spec, such as emptyDir
    claim: str = ""
    folder: str = ""  # kubelet's name for it; for a claim, its PV's, once that is known
    host_path: str = ""

    @property
    def is_unbound(self) -> bool:
        return bool(self.claim) and not self.folder


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    qos: str  # Guaranteed, Burstable or BestEffort
    cpu_millis: int = 0
    memory_bytes: int = 0
    whole_cpus: tuple[int, ...] = ()  # of each container that kubelet's static policy would pin
    uid: str = ""
    created: str = ""
    static_hash: str = ""  # a static pod's own UID; its mirror in the API has another
    is_daemon: bool = False
    priority: int = 0
    priority_class: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    resources: dict[str, int] = field(default_factory=dict)  # its extended ones, and huge pages
    container_ids: dict[str, str] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)  # those that bound the whole pod
    widest_cpu_limit: int = 0  # of any one container
    volumes: tuple[Volume, ...] = ()  # only where it asks for block I/O

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_static(self) -> bool:
        return bool(self.static_hash)

    @property
    def huge_pages(self) -> dict[str, int]:
        return {name: n for name, n in self.resources.items() if n and name.startswith(HUGE_PAGES)}

    @property
    def asks_for_io(self) -> bool:
        return _asks_for_io(self.annotations)

    @property
    def cgroup_uid(self) -> str:
        return self.static_hash or self.uid


def active_pod(manifest: dict[str, Any]) -> Pod | None:
    """None for a pod that has finished."""
    is_active = manifest.get("status", {}).get("phase") not in ("Succeeded", "Failed")
    return pod_from_manifest(manifest) if is_active else None


def pod_from_manifest(manifest: dict[str, Any]) -> Pod:
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status", {})
    qos, annotations = status.get("qosClass", "Burstable"), metadata.get("annotations", {})
    containers = spec.get("initContainers", []) + spec["containers"]
    millis = [_asked(each, "cpu") for each in containers]
    names = {name for each in containers for name in _requests(each)}
    extended = {name for name in names if "/" in name or name.startswith(HUGE_PAGES)}
    owners = {each["kind"] for each in metadata.get("ownerReferences", [])}
    statuses = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    # Anyone may write config.hash, but kubelet never runs a pod that is marked as a mirror.
    static_hash = annotations.get("kubernetes.io/config.mirror", "") if "Node" in owners else ""
    return Pod(
        namespace=sys.intern(metadata["namespace"]),
        name=metadata["name"],
        qos=sys.intern(qos),
        cpu_millis=_request(spec, "cpu"),
        memory_bytes=_request(spec, "memory"),
        whole_cpus=tuple(m // 1000 for m in millis if qos == "Guaranteed" and m and m % 1000 == 0),
        uid=metadata.get("uid", ""),
        created=metadata.get("creationTimestamp", ""),
        static_hash=static_hash if re.fullmatch("[0-9a-f]{32}", static_hash) else "",
        is_daemon="DaemonSet" in owners,
        priority=spec.get("priority", 0),
        priority_class=spec.get("priorityClassName", ""),
        labels=_compact(metadata.get("labels", {})),
        annotations=_compact(annotations),
        resources={name: _request(spec, name) for name in sorted(extended)},
        container_ids={
            each["name"]: each["containerID"].rpartition("/")[2]
            for each in statuses
            if each.get("containerID")
        },
        limits={
            name: _request(spec, name, "limits")
            for name in ("cpu", "memory", *sorted(extended))
            if _asked(spec, name, "limits") or _are_all_limited(spec, name)
        },
        widest_cpu_limit=max((_asked(each, "cpu", "limits") for each in containers), default=0),
        volumes=tuple(
            _volume(each, metadata["name"])
            for each in (spec.get("volumes", []) if _asks_for_io(annotations) else [])
        ),
    )


def _asks_for_io(annotations: dict[str, str]) -> bool:
    return not annotations.keys().isdisjoint(IO_ANNOTATIONS)


def _volume(spec: dict[str, Any], pod_name: str) -> Volume:
    name, kind = spec["name"], next((key for key in spec if key != "name"), "emptyDir")
    if kind == "persistentVolumeClaim":
        return Volume(name, kind, claim=spec[kind]["claimName"])
    if kind == "ephemeral":
        return Volume(name, kind, claim=f"{pod_name}-{name}")
    return Volume(name, kind, "", name, spec[kind]["path"] if kind == "hostPath" else "")


def _compact(pairs: dict[str, str]) -> dict[str, str]:
    """The agent holds every pod, and an annotation can be a whole manifest."""
    kept = (key for key in pairs if not key.startswith("kubectl.kubernetes.io/"))
    return {sys.intern(key): pairs[key][:LONGEST_VALUE] for key in kept}


def _are_all_limited(spec: dict[str, Any], resource: str) -> bool:
    """One container without a limit leaves its pod without one."""
    containers = spec.get("initContainers", []) + spec["containers"]
    return all(_asked(each, resource, "limits") for each in containers)


def _requests(holder: dict[str, Any], kind: str = "requests") -> dict[str, Any]:
    requests: dict[str, Any] = holder.get("resources", {}).get(kind, {})
    return requests


def _amount(quantities: dict[str, Any], resource: str) -> int:
    parse = parse_millis if resource == "cpu" else parse_bytes
    try:
        return parse(str(quantities.get(resource, 0)))
    except ValueError:  # the API accepts 1e999; no such pod is admitted, and it must harm no other
        return 0


def _asked(holder: dict[str, Any], resource: str, kind: str = "requests") -> int:
    return _amount(_requests(holder, kind), resource)


def _request(spec: dict[str, Any], resource: str, kind: str = "requests") -> int:
    """What admission counts: the busiest moment of the pod's life, plus its overhead."""
    sidecars = peak = 0
    for container in spec.get("initContainers", []):
        peak = max(peak, sidecars + _asked(container, resource, kind))
        if container.get("restartPolicy") == "Always":
            sidecars += _asked(container, resource, kind)
    running = sidecars + sum(_asked(container, resource, kind) for container in spec["containers"])
    overhead = _amount(spec.get("overhead", {}), resource)
    return (_asked(spec, resource, kind) or max(peak, running)) + overhead
