"""A pod, as far as tuning cares."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tuning.model.blkio import IO_ANNOTATIONS
from tuning.model.quantity import parse_bytes, parse_millis
from tuning.model.topology import HUGE_PAGES

LONGEST_VALUE = 4096
PINNED_CONTAINERS = "nodetune.io/containers"
MAIN_CONTAINER = "kubernetes.io/main-container-name"  # Katalyst's; the others are sidecars
_RESIZABLE = ("cpu", "memory")  # also the two that decide the QoS class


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
    # The part of its size that is a resize which kubelet has not granted, and may never grant.
    awaited_millis: int = 0
    awaited_bytes: int = 0
    # What each lasting container has been granted, by resource. Only where the pod names some.
    containers: dict[str, dict[str, int]] = field(default_factory=dict)
    cpu_limits: tuple[int, ...] = ()  # from which kubelet makes its containers' quotas
    # What a resize under way will lower them to, by container. "" is the pod as a whole.
    lowered_cpu_limits: dict[str, int] = field(default_factory=dict)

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
    """One with no QoS class has not been through the API server, and is completed as it would."""
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status", {})
    spec = spec if status.get("qosClass") else _with_defaults(spec)
    qos, annotations = status.get("qosClass") or _qos_class(spec), metadata.get("annotations", {})
    allocated, running = _as_reported(spec, status)
    granted = [allocated] if allocated == running else [allocated, running]
    counted = granted if spec in granted or _is_infeasible(status) else [*granted, spec]
    cpu, memory = (_largest(counted, name) for name in _RESIZABLE)
    is_pinnable = qos == "Guaranteed" and not _has_pod_resources(spec)
    millis = [_asked(each, "cpu") for each in _containers(allocated) if is_pinnable]
    names = {name for each in (spec, *_containers(spec)) for name in _requests(each)}
    extended = {name for name in names if "/" in name or name.startswith(HUGE_PAGES)}
    cpu_limits = {_asked(each, "cpu", "limits") for size in counted for each in _containers(size)}
    names_containers = PINNED_CONTAINERS in annotations or MAIN_CONTAINER in annotations
    owners = {each["kind"] for each in metadata.get("ownerReferences", [])}
    # Anyone may write config.hash, but kubelet never runs a pod that is marked as a mirror.
    static_hash = annotations.get("kubernetes.io/config.mirror", "") if "Node" in owners else ""
    return Pod(
        namespace=sys.intern(metadata["namespace"]),
        name=metadata["name"],
        qos=sys.intern(qos),
        cpu_millis=cpu,
        memory_bytes=memory,
        whole_cpus=tuple(each // 1000 for each in millis if each and each % 1000 == 0),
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
            for each in (*_statuses(status), *status.get("ephemeralContainerStatuses", []))
            if each.get("containerID")
        },
        limits={
            name: _largest(counted if name in _RESIZABLE else [spec], name, "limits")
            for name in (*_RESIZABLE, *sorted(extended))
            if _asked(spec, name, "limits") or _are_all_limited(spec, name)
        },
        widest_cpu_limit=max(cpu_limits, default=0),
        volumes=tuple(
            _volume(each, metadata["name"])
            for each in (spec.get("volumes", []) if _asks_for_io(annotations) else [])
        ),
        awaited_millis=0 if counted is granted else cpu - _largest(granted, "cpu"),
        awaited_bytes=0 if counted is granted else memory - _largest(granted, "memory"),
        containers=_container_sizes(granted, sorted(extended)) if names_containers else {},
        cpu_limits=tuple(sorted({*cpu_limits, _asked(spec, "cpu", "limits")} - {0})),
        lowered_cpu_limits={} if counted is granted else _lowered_cpu_limits(spec, running),
    )


def _lowered_cpu_limits(spec: dict[str, Any], running: dict[str, Any]) -> dict[str, int]:
    new, old = (
        {"": _request(size, "cpu", "limits")}
        | {each.get("name", ""): _asked(each, "cpu", "limits") for each in _containers(size)}
        for size in (spec, running)
    )
    return {name: limit for name, limit in new.items() if 0 < limit < old[name]}


def _container_sizes(sizes: list[dict[str, Any]], extended: list[str]) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = {}
    for spec in sizes:
        sidecars = (e for e in spec.get("initContainers", []) if e.get("restartPolicy") == "Always")
        for each in (*sidecars, *spec["containers"]):
            known = found.setdefault(each["name"], {})
            for name in ("cpu", *extended):
                known[name] = max(known.get(name, 0), _asked(each, name))
    return found


def _containers(spec: dict[str, Any]) -> list[dict[str, Any]]:
    return [*spec.get("initContainers", []), *spec["containers"]]


def _statuses(status: dict[str, Any]) -> list[dict[str, Any]]:
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _has_pod_resources(spec: dict[str, Any]) -> bool:
    return bool(_requests(spec) or _requests(spec, "limits"))


def _with_resources(holder: dict[str, Any], **kinds: dict[str, Any]) -> dict[str, Any]:
    """An empty map leaves the holder's own."""
    given = {kind: amounts for kind, amounts in kinds.items() if amounts}
    return {**holder, "resources": {**holder.get("resources", {}), **given}} if given else holder


def _with_containers(
    spec: dict[str, Any], change: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    keys = (key for key in ("initContainers", "containers") if key in spec)
    return {**spec, **{key: [change(each) for each in spec[key]] for key in keys}}


def _with_defaults(spec: dict[str, Any]) -> dict[str, Any]:
    """A limit stands in for a request. At pod level, what the containers request comes first."""
    spec = _with_containers(
        spec,
        lambda each: _with_resources(
            each, requests={**_requests(each, "limits"), **_requests(each)}
        ),
    )
    limits = _requests(spec, "limits")
    summed = {
        name: _quantity(name, _of_containers(spec, name))
        for name in _RESIZABLE
        if limits and any(name in _requests(each) for each in _containers(spec))
    }
    return _with_resources(spec, requests={**limits, **summed, **_requests(spec)})


def _qos_class(spec: dict[str, Any]) -> str:
    holders = [spec] if _has_pod_resources(spec) else _containers(spec)
    pairs = [
        (_asked(each, name), _asked(each, name, "limits"))
        for each in holders
        for name in _RESIZABLE
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(0 < request == limit for request, limit in pairs) else "Burstable"


def _is_infeasible(status: dict[str, Any]) -> bool:
    """Before Kubernetes 1.33 a field said so, and no condition."""
    return status.get("resize") == "Infeasible" or any(
        (each.get("type"), each.get("reason")) == ("PodResizePending", "Infeasible")
        for each in status.get("conditions", [])
    )


def _as_reported(spec: dict[str, Any], status: dict[str, Any]) -> list[dict[str, Any]]:
    """The spec at the size that kubelet has allocated, and at the size that it runs with."""
    reports = {each["name"]: each for each in _statuses(status)}

    def sized(is_running: bool) -> dict[str, Any]:
        def requests(report: dict[str, Any]) -> dict[str, Any]:
            running, allocated = _requests(report), report.get("allocatedResources", {})
            return (running or allocated) if is_running else (allocated or running)

        def container(each: dict[str, Any]) -> dict[str, Any]:
            report = reports.get(each.get("name"), {})
            limits = _requests(report, "limits")
            return _with_resources(each, requests=requests(report), limits=limits)

        def of_pod(kind: str, reported: dict[str, Any]) -> dict[str, Any]:
            """The pod's own status has the overhead in it."""
            net = {
                name: max(0, _amount(reported, name) - _amount(spec.get("overhead", {}), name))
                for name in _RESIZABLE
                if name in reported and name in _requests(spec, kind)
            }
            return {**_requests(spec, kind), **{k: _quantity(k, n) for k, n in net.items()}}

        return _with_resources(
            _with_containers(spec, container),
            requests=of_pod("requests", requests(status)),
            limits=of_pod("limits", _requests(status, "limits")),
        )

    return [sized(is_running=False), sized(is_running=True)]


def _quantity(resource: str, amount: int) -> str:
    return f"{amount}m" if resource == "cpu" else str(amount)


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
    return all(_asked(each, resource, "limits") for each in _containers(spec))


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


def _largest(sizes: list[dict[str, Any]], resource: str, kind: str = "requests") -> int:
    return max(_request(spec, resource, kind) for spec in sizes)


def _request(spec: dict[str, Any], resource: str, kind: str = "requests") -> int:
    """What admission counts."""
    overhead = _amount(spec.get("overhead", {}), resource)
    return (_asked(spec, resource, kind) or _of_containers(spec, resource, kind)) + overhead


def _of_containers(spec: dict[str, Any], resource: str, kind: str = "requests") -> int:
    """At the busiest moment of the pod's life."""
    sidecars = peak = 0
    for container in spec.get("initContainers", []):
        peak = max(peak, sidecars + _asked(container, resource, kind))
        if container.get("restartPolicy") == "Always":
            sidecars += _asked(container, resource, kind)
    running = sidecars + sum(_asked(container, resource, kind) for container in spec["containers"])
    return max(peak, running)
