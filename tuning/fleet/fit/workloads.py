"""The pods that a file's objects would create, completed as the API server completes them."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tuning.fleet.fit.admission import Amounts, Container, Workload
from tuning.fleet.fit.templates import Template, find_templates, is_custom
from tuning.model.errors import InputError, Problem
from tuning.model.kube.pod import pod_from_manifest
from tuning.model.quantity import parse_millis
from tuning.profile.kube_files import Value, one_line, read_objects, shortened
from tuning.profile.yaml_reader import error_at

MAX_PODS = 10_000

_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_BY_HAND = "To judge its pods, give them as `kubectl get pod -o yaml` prints them."


@dataclass
class Omissions:
    """The objects that the verdicts do not cover, by kind and name."""

    unjudged: list[str] = field(default_factory=list)  # they seem to make a pod
    passed_over: list[str] = field(default_factory=list)  # custom ones with no sign of a pod


def read_workloads(
    path: Path, namespace: str, warnings: list[str], omissions: Omissions | None = None
) -> list[Workload]:
    """`namespace` is for objects that name none. Objects that make no pod are passed over."""
    objects = read_objects(path, warnings)
    workloads: list[Workload] = []
    skipped: list[Problem] = []
    omissions = omissions or Omissions()
    for kind, value in objects:
        skipped_before = len(skipped)
        templates, others = find_templates(kind, value)
        if len(workloads) + len(templates) > MAX_PODS:
            cause = f"holds more than the limit of {MAX_PODS} pods"
            raise error_at(str(path), cause, "Split the file.")
        for template in templates:
            role = template.role if len(templates) > 1 else ""
            try:
                workloads.append(_workload(kind, value, template, role, namespace, warnings))
            except InputError as error:
                if template.is_built_in or _names_an_image(template):
                    raise
                fault = error.problems[0]  # perhaps of a policy's pattern, which makes no pod
                skipped.append(replace(fault, cause=f"{fault.cause}, {_unjudged(kind, value)}"))
        cause = f"is no pod template, {_unjudged(kind, value)}" if others else ""
        skipped += [each.problem(cause, _BY_HAND) for each in others]
        if len(skipped) > skipped_before:
            omissions.unjudged.append(_called(kind, value))
        elif not templates and is_custom(value):
            omissions.passed_over.append(_called(kind, value))
    if not workloads:
        kinds = ", ".join(sorted({kind or "an object with no kind" for kind, _ in objects}))
        cause = f"no pod here: the file holds {one_line(kinds) or 'nothing'}"
        fix = "Give a Pod, or a workload with a pod template, such as a Deployment."
        raise InputError(Problem("", cause, fix, f"{path}:1"), *skipped)
    warnings += map(str, skipped)
    return workloads


def _unjudged(kind: str, owner: Value) -> str:
    return f"so this part of {_called(kind, owner)} is not judged"


def _called(kind: str, owner: Value) -> str:
    return one_line(f"{kind or 'object'} {_name(owner)}")


def _name(owner: Value) -> str:
    return owner["metadata"]["name"].text(owner["metadata"]["generateName"].text("unnamed"))


def _names_an_image(template: Template) -> bool:
    containers = template.spec.data["containers"]
    listed = containers if isinstance(containers, list) else [containers]
    images = (each.get("image") for each in listed if isinstance(each, dict))
    return any(isinstance(image, str) and "*" not in image for image in images)


def _workload(
    kind: str, owner: Value, template: Template, role: str, namespace: str, warnings: list[str]
) -> Workload:
    spec = template.spec
    metadata = template.holder["metadata"] if template.holder else Value(None, spec.locate)
    if spec["containers"].data is None:
        raise spec["containers"].error("is missing", "List the pod's containers there.")
    listed = [(each, True) for each in spec["initContainers"].items()]
    listed += [(each, False) for each in spec["containers"].items()]
    containers = tuple(_container(each, is_init) for each, is_init in listed)
    name = _name(owner)
    namespace = owner["metadata"]["namespace"].text(namespace)
    overhead = _amounts(spec["overhead"])
    own = {key: _quantities(_amounts(spec["resources"][key])) for key in ("requests", "limits")}
    owners = [each["kind"].text() for each in metadata["ownerReferences"].items()]
    manifest = {
        "metadata": {
            "namespace": namespace,
            "name": name,
            "ownerReferences": [{"kind": each} for each in (template.kind, *owners)],
            "labels": _texts(metadata["labels"]),
            "annotations": _texts(metadata["annotations"]),
        },
        "spec": {
            "initContainers": [_manifest(each) for each in containers if each.is_init],
            "containers": [_manifest(each) for each in containers if not each.is_init],
            "resources": own,
            "overhead": _quantities(overhead),
            "priority": _PRIORITIES.get(spec["priorityClassName"].text(), 0),
            "priorityClassName": spec["priorityClassName"].text(),
        },
    }
    warnings += [warning for each, _ in listed for warning in _misspellings(each)]
    title = f"{kind or 'Pod'} {namespace}/{name}" + (f" ({role})" if role else "")
    pod = pod_from_manifest(manifest)
    claims = tuple(f"claim {each['name'].text()}" for each in spec["resourceClaims"].items())
    return Workload(shortened(title), pod, containers, overhead, any(own.values()), claims)


def _container(value: Value, is_init: bool) -> Container:
    limits = _amounts(value["resources"]["limits"])
    name = shortened(value["name"].text(f"#{value.keys[-1]}"))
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
            amounts[name] = parse_millis(each.numeral("0"))
        except ValueError as error:
            raise each.error(str(error), "Write it as in 2, 500m or 4Gi, never negative.") from None
    return amounts


def _texts(value: Value) -> dict[str, str]:
    return {key: each.text() for key, each in value.entries().items()}


def _quantities(amounts: Amounts) -> dict[str, str]:
    return {name: f"{amount}m" for name, amount in amounts.items()}


def _manifest(container: Container) -> dict[str, Any]:
    resources = {"requests": container.requests, "limits": container.limits}
    return {
        "name": container.name,
        "resources": {key: _quantities(amounts) for key, amounts in resources.items()},
        "restartPolicy": "Always" if container.is_sidecar else None,
    }
