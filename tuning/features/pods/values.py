"""Values that pods get by their class and their annotations: what such features share. Pure."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tuning.features.pods.classify import classify
from tuning.model.errors import refusal
from tuning.model.intent import CLASSES
from tuning.model.kube.agent_status import Event
from tuning.model.kube.placement import PodRequest
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.pod_scheme import CgroupKey, cgroup_of, is_limit
from tuning.model.setting import Check, Status, drift_check

Readings = Mapping[str, Mapping[str, int]]  # by cgroup, then by the value's name


class Member(NamedTuple):
    """A pod, with its class and its cgroup."""

    pod: Pod
    request: PodRequest
    cgroup: str


class Shortfall(NamedTuple):
    """What a pod asks for, and does not get."""

    pod: Pod
    name: str  # an annotation's, or a value's
    cause: str

    def event(self, reason: str) -> Event:
        pod, message = self.pod, f"{self.name}: {self.cause}."
        return Event(reason, message, pod.namespace, pod.name, pod.uid)

    @property
    def check(self) -> Check:
        target, advice = f"pod {self.pod} {self.name}", f"Correct it: {self.cause}."
        return Check(target, Status.NOT_ENFORCED, "all of it", "less", advice, False)


@dataclass
class Wanted:
    values: dict[CgroupKey, int] = field(default_factory=dict)
    subjects: dict[str, str] = field(default_factory=dict)  # what to call each cgroup

    def add(self, subject: str, cgroup: str, name: str, value: int) -> None:
        key = CgroupKey(cgroup, "", name)
        self.values[key], self.subjects[cgroup] = self.values.get(key, 0) + value, subject


def members(pods: Sequence[Pod] | None, desired: Desired) -> list[Member]:
    intent, scheme = desired.intent, desired.kubelet_scheme
    return [
        Member(pod, classify(pod, intent), cgroup_of(scheme.pod(pod.cgroup_uid, pod.qos)))
        for pod in pods or ()
        if intent and desired.allocation
    ]


def take_percentages(options: dict[str, str], pattern: str) -> list[str]:
    """Takes the keys that match, where CLASS stands for any. A node trusts no value."""
    key = re.compile(pattern.replace("CLASS", f"({'|'.join(CLASSES)})"))
    taken = list(filter(key.fullmatch, options))
    for name in taken:
        if not re.fullmatch(r"100\.0|\d?\d\.\d+|\d(\.\d+)?e-0\d", options.pop(name)):
            raise refusal(name, "this is not a percentage", "Write one from 0% to 100%.")
    return taken


def percentage(desired: Desired, key: str) -> float | None:
    text = desired.intent.options.get(key) if desired.intent else None
    return None if text is None else float(text)


def annotation(pod: Pod, name: str, desired: Desired) -> dict[str, Any]:
    """A peer's JSON, with keys in lower case as Go reads them. Raises ValueError."""
    is_read = desired.intent and desired.intent.qos.use_defaults
    try:
        document = json.loads((is_read and pod.annotations.get(name, "").strip()) or "{}")
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    return {key.lower(): value for key, value in document.items() if value is not None}


def number(fields: Mapping[str, Any], key: str) -> float | None:
    """Raises ValueError."""
    text = str(fields.get(key.lower(), ""))
    if key.lower() in fields and not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text):
        raise ValueError(f"{key} is {text[:63]!r}, not a percentage")
    return float(text) if text else None


def choice(fields: Mapping[str, Any], key: str, choices: Sequence[str]) -> str:
    """Empty where it is not given. Raises ValueError."""
    text = str(fields.get(key, ""))
    if text and text not in choices:
        raise ValueError(f"{key} is {text[:63]!r}, not one of {', '.join(choices)}")
    return text


def value_checks(
    wanted: Wanted, names: Collection[str], live: Live, advice: str
) -> Iterator[Check]:
    """Each value that is wanted, and each of `names` that should have been put back."""
    if live.pods is None:
        advice = f"The pods could not be read: {live.pods_error}"
        yield Check(f"pods {min(names)}", Status.UNKNOWN, "by class", None, advice, decisive=False)
        return
    originals = {
        CgroupKey(cgroup, "", name): value
        for cgroup, values in live.original_values.items()
        for name, value in values.items()
        if name in names and cgroup in live.cgroup_values
    }
    for key, value in {**originals, **wanted.values}.items():
        found = live.cgroup_values.get(key.cgroup, {}).get(key.name)
        holds, subject = is_limit(key.name, value, found), wanted.subjects.get(key.cgroup)
        if key in wanted.values or not holds:
            target = f"{subject or key.cgroup.rpartition('/')[2]} {key.name}"
            yield drift_check(target, holds, str(value or "none"), str(found or "none"), advice)
