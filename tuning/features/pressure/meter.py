"""Pods' pressure by class, for the metrics. It is read only when somebody asks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tuning.features.pods.values import Member, members
from tuning.host.cgroups.tree import ROOT
from tuning.host.machine import Machine
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.pod import Pod

_SOME = re.compile(r"some .*avg60=([\d.]+) .*total=(\d+)")
_RESOURCES = ("cpu", "memory", "io")


def stall_micros(pressure: str) -> int | None:
    found = _SOME.match(pressure)
    return int(found[2]) if found else None


class PressureMeter:
    """It adds up gains, so that a class's counter does not fall when a pod leaves."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._pods: Sequence[Pod] | None = None
        self._members: list[Member] = []
        self._last: dict[tuple[str, str], int] | None = None
        self._totals: Counter[str] = Counter()

    def families(self, status: AgentStatus) -> Iterator[tuple[str, str, dict[str, Any]]]:
        if status.pods is None:
            return
        if status.pods is not self._pods:
            self._pods, self._members = status.pods, members(status.pods, status.desired)
        readings, worst = {}, dict[str, float]()
        for _, request, cgroup in self._members:
            for resource in _RESOURCES:
                if found := _SOME.match(self._machine.line(f"{ROOT}/{cgroup}/{resource}.pressure")):
                    labels = f'{{class="{request.pod_class}",resource="{resource}"}}'
                    now = readings[cgroup, resource] = int(found[2])
                    before = now if self._last is None else self._last.get((cgroup, resource), 0)
                    self._totals[labels] += max(0, now - before)
                    worst[labels] = max(worst.get(labels, 0), round(float(found[1]) / 100, 4))
        self._last = readings
        seconds = {labels: micros / 1e6 for labels, micros in self._totals.items()}
        yield "pressure_stalled_seconds_total", "Time that pods waited, added up.", seconds
        yield "pressure_worst_ratio", "The most that one pod waited, over a minute.", worst
