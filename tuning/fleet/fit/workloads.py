"""The pods that a file's objects would create, completed as the API server completes them."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuning.fleet.fit.admission import Amounts, Container, Workload, peak_requests, qos_class
from tuning.model.kube.pod import pod_from_manifest
from tuning.model.quantity import parse_millis
from tuning.profile.kube_files import Value, read_objects
from tuning.profile.yaml_reader import error_at

_CONTROLLERS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet")
_TEMPLATE_AT = {
    "Pod": (),
    "PodTemplate": ("template",),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys((*_CONTROLLERS, "ReplicationController"), ("spec", "template")),
}
_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def read_workloads(path: Path, namespace: str, warnings: list[str]) -> list[Workload]:
    """`namespace` is for objects that name none. Objects that make no pod are passed over."""
    objects = read_objects(path)
    workloads = [
        _workload(kind or "Pod", value, template, namespace, warnings)
        for kind, value in objects
        if (template := _template(kind, value))
    ]
    if not workloads:
        kinds = ", ".join(sorted({kind or "an object with no kind" for kind, _ in objects}))
        fix = "Give a Pod, or a workload with a pod template, such as a Deployment."
        raise error_at(f"{path}:1", f"no pod here: the file holds {kinds or 'nothing'}", fix)
    return workloads


def _template(kind: str, value: Value) -> Value | None:
    if kind in _TEMPLATE_AT:
        for key in _TEMPLATE_AT[kind]:
            value = value[key]
        return value
    # A custom workload keeps its template where a built-in one does.
    for built_in, keys in _TEMPLATE_AT.items():
        data = value.data
        for key in (*keys, "spec", "containers"):
            data = data.get(key) if isinstance(data, dict) else None
        if isinstance(data, list):
            return _template(built_in, value)
    return None


def _workload(
    kind: str, owner: Value, template: Value, namespace: str, warnings: list[str]
) -> Workload:
    spec, metadata = template["spec"], template["metadata"]
    if spec["containers"].data is None:
        raise spec["containers"].error("is missing", "List the pod's containers there.")
    listed = [(each, True) for each in spec["initContainers"].items()]
    listed += [(each, False) for each in spec["containers"].items()]
    containers = tuple(_container(each, is_init) for each, is_init in listed)
    warnings += [warning for each, _ in listed for warning in _misspellings(each)]
    name = owner["metadata"]["name"].text(owner["metadata"]["generateName"].text("unnamed"))
    namespace = owner["metadata"]["namespace"].text(namespace)
    overhead, whole = _amounts(spec["overhead"]), _container(spec, False)
    # A pod-level limit stands in for a request only where no container makes one.
    summed = peak_requests(containers)
    own = {k: v for k, v in whole.limits.items() if k not in summed}
    own.update(_amounts(spec["resources"]["requests"]))
    qos = qos_class(containers)
    owners = [each["kind"].text() for each in metadata["ownerReferences"].items()]
    manifest = {
        "metadata": {
            "namespace": namespace,
            "name": name,
            "ownerReferences": [{"kind": each} for each in (kind, *owners)],
            "labels": _texts(metadata["labels"]),
            "annotations": _texts(metadata["annotations"]),
        },
        "spec": {
            "initContainers": [_manifest(each) for each in containers if each.is_init],
            "containers": [_manifest(each) for each in containers if not each.is_init],
            "resources": {"requests": _quantities(own)},
            "overhead": _quantities(overhead),
            "priority": _PRIORITIES.get(spec["priorityClassName"].text(), 0),
            "priorityClassName": spec["priorityClassName"].text(),
        },
        "status": {"qosClass": "Burstable" if own and qos == "BestEffort" else qos},
    }
    return Workload(f"{kind} {namespace}/{name}", pod_from_manifest(manifest), containers, overhead)


def _container(value: Value, is_init: bool) -> Container:
    limits = _amounts(value["resources"]["limits"])
    name = value["name"].text(f"#{value.keys[-1]}")
    requests = {**limits, **_amounts(value["resources"]["requests"])}
    is_sidecar = is_init and value["restartPolicy"].text() == "Always"
    return Container(name, requests, limits, is_init, is_sidecar)


def _misspellings(container: Value) -> Iterator[str]:
    """A pod that seems to ask for nothing would fit anywhere."""
    levels = (container, ["resources"]), (container["resources"], ["requests", "limits"])
    for holder, known in levels:
        for key, value in holder.entries().items():
            close = difflib.get_close_matches(key.lower(), known, 1, 0.8)
            if key in known or key == "claims":
                continue
            if close or holder is not container or key in ("requests", "limits"):
                fix = f"Did you mean {close[0]}?" if close else "Check the indentation."
                yield str(value.problem("is not read", fix))


def _amounts(value: Value) -> Amounts:
    amounts = {}
    for name, each in value.entries().items():
        try:
            amounts[name] = parse_millis(each.text("0"))
        except ValueError as error:
            raise each.error(str(error), "Write it as in 2, 500m or 4Gi, never negative.") from None
    return amounts


def _texts(value: Value) -> dict[str, str]:
    return {key: each.text() for key, each in value.entries().items()}


def _quantities(amounts: Amounts) -> dict[str, str]:
    return {name: f"{amount}m" for name, amount in amounts.items()}


def _manifest(container: Container) -> dict[str, Any]:
    policy = "Always" if container.is_sidecar else None
    return {"resources": {"requests": _quantities(container.requests)}, "restartPolicy": policy}
