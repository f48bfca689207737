"""Telling the cluster, from a thread of its own, so that a slow API never delays a placement."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from tuning.features.reporting.node_api import NodeApi
from tuning.features.reporting.report import NodeReport
from tuning.features.reporting.topology_api import TopologyPublisher, withdraw_topology
from tuning.host.kube.api import RefusedError
from tuning.host.kube.backoff import Backoff
from tuning.model.errors import HostError
from tuning.model.kube.agent_status import Event
from tuning.model.kube.heartbeat import HEARTBEAT_SECONDS

log = logging.getLogger("nodetune")

RECHECK_SECONDS = 60  # while there are events, which may fall due
_IDLE_SECONDS = 2 * HEARTBEAT_SECONDS  # each heartbeat checks the whole report
RETRY_SECONDS = 5
REPEAT_SECONDS = 1800  # events expire after an hour
QUIET_SECONDS = 60  # between two events of one kind about one object
BURST, BURST_SECONDS = 20, 60


class EventLimiter:
    def __init__(self) -> None:
        self._sent: dict[tuple[str, str], tuple[float, str]] = {}

    def due(self, events: Sequence[Event], now: float) -> list[Event]:
        self._sent = {
            key: sent for key, sent in self._sent.items() if now - sent[0] < REPEAT_SECONDS
        }
        room = BURST - sum(now - at < BURST_SECONDS for at, _ in self._sent.values())
        due = {(event.reason, event.uid): event for event in reversed(events)}
        fresh = [
            event
            for key, event in reversed(due.items())
            if key not in self._sent
            or (self._sent[key][1] != event.message and now - self._sent[key][0] >= QUIET_SECONDS)
        ]
        # Or a few that are always refused, or always changing, would use up every burst.
        fresh.sort(key=lambda event: self._sent.get((event.reason, event.uid), (-math.inf,))[0])
        return fresh[: max(0, room)]

    def sent(self, event: Event, now: float) -> None:
        self._sent[event.reason, event.uid] = now, event.message

    def refused(self, event: Event, now: float) -> None:
        """It counts against the burst, and is due again after the quiet time."""
        self._sent[event.reason, event.uid] = now, ""


class Publisher:
    def __init__(self, connect: Callable[[], NodeApi]) -> None:
        self._connect, self._limiter = connect, EventLimiter()
        self._wanted: tuple[NodeReport, Sequence[Event]] | None = None
        self._changed = threading.Event()
        self._error, self._backoff = "", Backoff(RETRY_SECONDS)
        self._round_at: float | None = None
        self._zeroed: Sequence[str] = ()
        self._node_uid = ""
        self._topology: dict[str, Any] | None = None
        self._topology_publisher = TopologyPublisher()

    def offer_topology(self, report: dict[str, Any] | None) -> None:
        """An empty report withdraws the object. With None, it stays as it is."""
        if report != self._topology:
            self._topology = report
            self._changed.set()

    def offer(self, report: NodeReport, events: Sequence[Event]) -> None:
        if (report, events) != self._wanted:
            self._wanted = report, events
            self._changed.set()

    def notice_zeroed(self, resources: Sequence[str]) -> None:
        """Kubelet may have done it as it registered, and would kill pods at its next start."""
        if set(resources) - set(self._zeroed):
            self._changed.set()
        self._zeroed = resources

    def notice_node(self, uid: str) -> None:
        """A Node that registers again has lost what we published."""
        if uid != self._node_uid:
            self._changed.set()
        self._node_uid = uid

    def beat(self, round_at: float) -> None:
        """However late or often it is written, a heartbeat bears the time of this round."""
        self._round_at = round_at
        self._changed.set()

    def retract(self) -> None:
        self._wanted = None

    def run_forever(self) -> None:
        while True:
            self._wait()
            self.step(time.monotonic())

    def _wait(self) -> None:
        if not self._error:
            self._backoff.reset()
        calm = RECHECK_SECONDS if self._wanted and self._wanted[1] else _IDLE_SECONDS
        self._backoff.wait(self._backoff.pause() if self._error else calm, self._changed)

    def step(self, now: float) -> None:
        round_at, wanted = self._round_at, self._wanted
        if wanted is None:
            return
        if round_at is not None:
            round_at += time.monotonic() - now  # `now` may be of any clock
        report, events = wanted
        errors = []
        try:
            api = self._connect()
            try:
                api.publish(report, round_at)
            except RefusedError as error:
                if error.retry_after:  # the server is too busy for the rest, too
                    raise
                errors.append(f"the Node cannot be updated: {error}")
            for event in self._limiter.due(events, now):
                try:
                    if event.evicts:
                        api.evict(event)
                    api.warn(event)
                    self._limiter.sent(event, now)
                except RefusedError as error:  # as in a namespace that is being deleted
                    if error.retry_after and not event.evicts:  # a budget speaks for one pod
                        raise
                    self._limiter.refused(event, now)
                    log.warning("%s about %s: %s", event.reason, event.name or "the Node", error)
            if self._topology == {}:
                withdraw_topology(api)
                self._topology_publisher = TopologyPublisher()
            else:
                errors += filter(None, [self._topology_publisher.step(api, self._topology, now)])
        except HostError as error:
            self._backoff.heed(error)
            errors.append(f"the cluster cannot be told: {error}")
        if errors and errors[0] != self._error:
            log.warning("%s", errors[0])
        self._error = errors[0] if errors else ""
