"""When a write to a cgroup calls for a round, and when a round can take cgroups as unchanged."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable

from tuning.host.cgroups.write_watch import WriteWatch
from tuning.host.machine import Machine
from tuning.model.ledger import Desired

FULL_SECONDS = 60  # every file is read this often, whatever the watch says
_LEAST_REST, _REST_PER_ROUND = 0.05, 3


class DriftWatch:
    def __init__(self, machine: Machine, wake: Callable[[], None]) -> None:
        self._machine, self._wake = machine, wake
        self._watch: WriteWatch | None = None
        self._was_written = self._has_failed = False
        self._read_at = self._rest_until = -math.inf
        self._rest = _LEAST_REST

    def follow(self, desired: Desired) -> None:
        is_wanted = desired.allocation and desired.intent and desired.intent.agent_events
        if self._watch and not (is_wanted and self._watch.scheme == desired.kubelet_scheme):
            self._watch.close()
            self._watch = None
        if is_wanted and not (self._watch or self._has_failed):
            try:
                self._watch = WriteWatch(self._machine, desired.kubelet_scheme, self._written)
            except OSError as error:
                self._has_failed = True
                logging.getLogger("nodetune").warning("drift is seen only once a period: %s", error)

    def _written(self) -> None:
        was_known, self._was_written = self._was_written, True
        if not was_known:
            self._wake()

    @property
    def due_at(self) -> float:
        return self._rest_until if self._was_written else math.inf

    def before_round(self) -> tuple[bool, bool]:
        """Whether the cgroups are unchanged since the last call, and whether one was written."""
        now, was_written, self._was_written = self._machine.now(), self._was_written, False
        has_news = self._watch is None or self._watch.take_news()
        if has_news or now - self._read_at >= FULL_SECONDS:
            self._read_at = now
        return self._read_at != now, was_written

    def after_round(self, started: float, has_written: bool, period: float) -> None:
        """Our own writes are heard too. One that never takes, or a rival's, must not spin us."""
        now = self._machine.now()
        self._rest = min(2 * self._rest, period) if has_written else _LEAST_REST
        self._rest_until = now + min(period, max(self._rest, _REST_PER_ROUND * (now - started)))
