"""The agent's part in following: it watches, reports, and starts `nodetune-node follow`."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from tuning.agent.watches import FIRST_PAUSE, MALFORMED, pause_after
from tuning.features.follow.published import Published, from_config_map, unnamed
from tuning.features.follow.standing import standing
from tuning.host import store, systemd
from tuning.host.kube.api import ExpiredError, KubeApi, RefusedError
from tuning.host.kube.backoff import Backoff
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.follow import UPDATING, FollowStatus, config_map_name
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.node_status import NodeFacts

log = logging.getLogger("nodetune")

_LOOK = 0.5  # seconds between looks at what `follow` has written
_FIRST_RETRY, _LONGEST_RETRY = 30.0, 600.0


class ProfileWatch:
    """One ConfigMap. It stays as last known through a short outage."""

    def __init__(
        self, connect: Callable[[], KubeApi], namespace: str, name: str, wake: Callable[[], None]
    ) -> None:
        self._connect, self._wake, self.key = connect, wake, (namespace, name)
        self._backoff, self._version = Backoff(FIRST_PAUSE), ""
        self.closed = threading.Event()
        self.published = Published(name, None, UPDATING, "the node has yet to read it")

    def run_until_closed(self) -> None:
        while not self.closed.is_set():
            self._backoff.wait(self.step(), threading.Event())

    def step(self) -> float:
        """List if need be, and watch until the stream ends. Returns the seconds to wait."""
        (namespace, name), started = self.key, time.monotonic()
        try:
            api = self._connect()
            if not self._version:
                found, self._version = api.read_config_map(namespace, config_map_name(name))
                self._take(found)
            for event in api.watch_config_map(namespace, config_map_name(name), self._version):
                if self.closed.is_set():
                    break
                if event["type"] != "BOOKMARK":
                    self._take(None if event["type"] == "DELETED" else event["object"])
                self._version = event["object"]["metadata"]["resourceVersion"]
        except ExpiredError:
            self._version = ""
        except (HostError, *MALFORMED) as error:
            self._backoff.heed(error)
            is_forbidden = isinstance(error, RefusedError) and error.status == HTTPStatus.FORBIDDEN
            if is_forbidden or self._backoff.is_longest or isinstance(error, MALFORMED):
                # The grant is published with the profile, and goes with it.
                why = "it is not published" if is_forbidden else "it cannot be read"
                self._version = ""
                self._set(Published(name, why=f"{why} in {namespace}: {describe(error)}"))
        return pause_after(started, self._backoff)

    def _take(self, config_map: dict[str, Any] | None) -> None:
        self._set(from_config_map(*self.key, config_map))

    def _set(self, published: Published) -> None:
        if published != self.published:
            self.published = published
            self._wake()


class Follower:
    def __init__(
        self, machine: Machine, connect: Callable[[], KubeApi], wake: Callable[[], None]
    ) -> None:
        self._machine, self._connect, self._wake = machine, connect, wake
        self._boot_id = machine.value(layout.BOOT_ID)
        self._watch: ProfileWatch | None = None
        self._thread: threading.Thread | None = None
        self._judged: object = None
        self._status: FollowStatus | None = None
        self._due: object = None
        self._started_for: object = None
        self._start_at, self._retry = math.inf, _FIRST_RETRY
        self._seen: object = None

    def _stamps(self) -> tuple[object, object]:
        return self._machine.stamp(store.LEDGER), self._machine.stamp(store.ATTEMPT)

    def patience(self) -> float:
        """The most seconds until `has_news` should be asked."""
        return math.inf if self._start_at == math.inf else _LOOK

    def has_news(self) -> bool:
        is_waiting = self._start_at != math.inf
        return is_waiting and (
            self._machine.now() >= self._start_at or self._stamps() != self._seen
        )

    def step(self, status: AgentStatus, node: NodeFacts | None) -> FollowStatus | None:
        """After each round."""
        follow = status.desired.intent and status.desired.intent.follow
        if not follow:
            self._stop_watching()
            self._start_at = math.inf
            return None
        name = (node.wanted_profile or follow.profile) if node else None
        published = self._published(follow.namespace, name)
        if node is None:
            published = Published(None, None, UPDATING, "the node has yet to read its Node")
        self._seen = status.ledger_stamp, self._machine.stamp(store.ATTEMPT)
        if (facts := (published, self._seen, status.paused)) != self._judged:
            attempt = store.load_attempt(self._machine)
            found = standing(status.desired, published, attempt, status.paused, self._boot_id)
            if found.status != self._status and found.status.state != UPDATING:
                log.info("%s: %s %s", name, found.status.state, found.status.why)
            self._judged, self._status, self._due = facts, found.status, found.due
        self._start_if_due((self._due, node.open_request if node else ""))
        return self._status

    def _published(self, namespace: str, name: str | None) -> Published:
        if fault := unnamed(name):
            self._stop_watching()
            return fault
        is_alive = self._thread and self._thread.is_alive()
        if not (self._watch and is_alive and self._watch.key == (namespace, name)):
            self._stop_watching()
            self._watch = ProfileWatch(self._connect, namespace, str(name), self._wake)
            self._thread = threading.Thread(target=self._watch.run_until_closed, daemon=True)
            self._thread.start()
        return self._watch.published

    def _stop_watching(self) -> None:
        """Its thread ends at the next event, and the server sends one about each minute."""
        if self._watch:
            self._watch.closed.set()
        self._watch = None

    def _start_if_due(self, work: tuple[object, str]) -> None:
        now, is_new = self._machine.now(), work != self._started_for
        if not any(work):
            self._started_for, self._start_at = None, math.inf
        elif is_new or now >= self._start_at:
            if systemd.run_outside(self._machine, "follow") or not is_new:
                self._retry = _FIRST_RETRY if is_new else min(2 * self._retry, _LONGEST_RETRY)
                self._started_for, self._start_at = work, self._machine.now() + self._retry
            else:  # the last one is still at work
                self._start_at = self._machine.now() + 2 * _LOOK
