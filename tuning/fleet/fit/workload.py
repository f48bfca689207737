"""A pod that does not run yet, and the answer to whether it would fit a node."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

from tuning.model.kube.pod import Pod

Amounts = dict[str, int]  # in thousandths, whatever the resource


@dataclass(frozen=True)
class Container:
    name: str
    requests: Amounts = field(default_factory=dict)  # a limit stands in for a missing request
    limits: Amounts = field(default_factory=dict)
    is_init: bool = False
    is_sidecar: bool = False  # an init container that keeps running


@dataclass(frozen=True)
class Workload:
    title: str  # such as "Deployment shop/web"
    pod: Pod  # as the agent would see it
    containers: tuple[Container, ...]  # in the order in which they start
    overhead: Amounts = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    fits: bool
    reason: str
    failed_on: Optional[str] = None  # init_container, container or pod
    warnings: tuple[str, ...] = ()
