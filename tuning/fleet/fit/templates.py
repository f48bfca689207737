"""Finding pod templates in an object of any kind, by their shape."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tuning.profile.kube_files import Value

_CONTROLLERS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet")
# Only so that a template which is missing or misplaced is an error, as it is to the API server.
_BUILT_IN = {
    "Pod": (),
    "PodTemplate": ("template",),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys((*_CONTROLLERS, "ReplicationController"), ("spec", "template")),
}
_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")
_CONTAINERS = ("containers", "initContainers", "ephemeralContainers")
_AMOUNTS = ("requests", "limits")
_NO_PODS = ("metadata", "status")
_IN_TEXT = re.compile(r'^ *containers: *$|"containers": *\[', re.MULTILINE)  # as in a ConfigMap


@dataclass(frozen=True)
class Template:
    spec: Value
    holder: Value | None  # what has the spec as `spec`, and the pod's metadata beside it
    kind: str  # of the nearest object around it
    role: str = ""  # what tells it from the object's other templates
    is_built_in: bool = False


def find_templates(kind: str, value: Value) -> tuple[list[Template], list[Value]]:
    """The templates, and the places that seem to ask for a pod without being one."""
    found = list(_walk(value, None, kind or "Pod", ()))
    templates = [each for each in found if isinstance(each, Template)]
    others = [each for each in found if isinstance(each, Value)]
    if kind in _BUILT_IN and _is_built_in(kind, value, templates):
        for key in _BUILT_IN[kind]:
            value = value[key]
        # Containers under a key that is misspelled or misplaced.
        strays = [each for each in others if _is_under(each, "containers")]
        return [Template(value["spec"], value, kind, is_built_in=True)], strays
    # Beside a template, an image alone is some setting of the operator's.
    return templates, [each for each in others if not (templates and _is_only_image(each.data))]


def is_custom(value: Value) -> bool:
    """Whether an operator decides what comes of it. Kubernetes' own kinds hide no pod."""
    group = value["apiVersion"].text().rpartition("/")[0]
    return "." in group and not group.endswith(".k8s.io")


def _is_built_in(kind: str, value: Value, templates: list[Template]) -> bool:
    """Other groups have a Job or a StatefulSet too."""
    if version := value["apiVersion"].text():
        return version.rpartition("/")[0] in _BUILT_IN_GROUPS
    usual = (*value.keys, *_BUILT_IN[kind], "spec")
    return all(each.spec.keys == usual for each in templates)


def _walk(
    value: Value, parent: Value | None, kind: str, role: tuple[str, ...]
) -> Iterator[Template | Value]:
    data = value.data
    if isinstance(data, str) and _IN_TEXT.search(data):
        yield value
    elif isinstance(data, list):
        for index, item in enumerate(value.items()):
            yield from _walk(item, value, kind, (*role, _name(item.data) or str(index)))
    elif isinstance(data, dict):
        if "apiVersion" in data and isinstance(data.get("kind"), str):
            kind = data["kind"]
        if is_spec := _are_containers(data.get("containers")):
            holder = parent if value.keys[-1:] == ("spec",) else None
            yield Template(value, holder, kind, ".".join(role))
            # Outside a template they may be of a container that the operator adds, and no pod's.
            if _has_resources(data) and kind != "Pod" and not _is_under(value, "template"):
                yield value
        elif _has_resources(data) or isinstance(data.get("image"), str) or _is_emptied(value):
            yield value
        for key, child in data.items():
            is_known = key in _NO_PODS or (is_spec and key in _CONTAINERS)
            if child and not is_known:
                more = () if key in ("spec", "template") else (key,)
                yield from _walk(value[key], value, kind, (*role, *more))


def _is_under(value: Value, ending: str) -> bool:
    """Whether its parent's key ends so."""
    return any(str(key).lower().endswith(ending) for key in value.keys[-2:-1])


def _name(data: Any) -> str:
    for holder in (data, data.get("metadata")) if isinstance(data, dict) else ():
        if isinstance(holder, dict) and isinstance(holder.get("name"), str):
            return str(holder["name"])
    return ""


def _are_containers(data: Any) -> bool:
    """Also one whose dash was forgotten, which is then an error. A CRD's schema is neither."""
    if isinstance(data, dict):
        return isinstance(data.get("name") or data.get("image"), str)
    return isinstance(data, list) and any(isinstance(each, dict) for each in data)


def _is_only_image(data: Any) -> bool:
    return isinstance(data, dict) and not _has_resources(data) and "containers" not in data


def _is_emptied(value: Value) -> bool:
    """A template whose containers are missing, as where a chart's values give none."""
    return value.keys[-2:] == ("template", "spec") and "containers" in value.data


def _has_resources(data: dict[str, Any]) -> bool:
    """As a container has. A volume claim asks for storage, and a quota counts."""
    named = (each for key, each in data.items() if "resource" in key.lower())  # resourcesPerNode
    kinds = (each.get(key) for each in named if isinstance(each, dict) for key in _AMOUNTS)
    return any(isinstance(each, dict) and each.keys() - {"storage"} for each in kinds)
