"""Batch capacity: a window of samples of every pod, and the damped result."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from tuning.features.colocation import reclaim
from tuning.features.colocation.sampler import Sampler
from tuning.host.machine import Machine
from tuning.model.kube.node_status import Figure
from tuning.model.kube.placement import Placement
from tuning.model.kube.usage import CPU, MEMORY, Amounts
from tuning.model.pod_scheme import PodScheme
from tuning.model.sections.colocation import Batch

SAMPLES_IN_WINDOW = 10


class Offers:
    def __init__(self, machine: Machine, rule: Batch) -> None:
        self._rule, self._sampler = rule, Sampler(machine, with_memory=True)
        self._loads: deque[tuple[float, list[tuple[int, int]]]] = deque(maxlen=SAMPLES_IN_WINDOW)
        self._changed_at = -math.inf
        self.amounts = Amounts()
        self.figures: tuple[Figure, ...] = ()

    def is_fresh(self, now: float) -> bool:
        age = now - self._loads[-1][0] if self._loads else math.inf
        return not reclaim.is_stale(age, self._rule.stale_after)

    def step(
        self, now: float, scheme: PodScheme, within: reclaim.Reach, placements: Sequence[Placement]
    ) -> None:
        rule, loads = self._rule, self._loads
        was_fresh = self.is_fresh(now)
        if loads and now - loads[-1][0] < min(
            rule.window / SAMPLES_IN_WINDOW, rule.stale_after / 3
        ):
            return
        usage = self._sampler.sample(scheme, placements)
        if usage is None:
            return
        rules = {CPU: rule.cpu, MEMORY: rule.memory}
        loads.append(
            (
                now,
                [reclaim.batch_load(n, rules[n].policy, within, placements, usage) for n in rules],
            )
        )
        self.figures = tuple(
            reclaim.batch_figure(
                n, rules[n], within, [load[n] for at, load in loads if now - at <= rule.window]
            )
            for n in rules
        )
        may_rise = now - self._changed_at >= rule.window
        amounts = Amounts(
            *(
                reclaim.damped(old, figure, rule.damping, may_rise) if was_fresh else figure.result
                for old, figure in zip(self.amounts, self.figures)
            )
        )
        if amounts != self.amounts:
            self.amounts, self._changed_at = amounts, now
