"""This node's pods and its Node object, each kept current by a thread of its own."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from tuning.host.kube.api import ANY_VERSION, ExpiredError, KubeApi, RefusedError, with_claims_bound
from tuning.host.kube.backoff import LONGEST_PAUSE, Backoff
from tuning.host.machine import describe
from tuning.model.errors import HostError
from tuning.model.kube.node_status import NodeFacts, node_facts
from tuning.model.kube.pod import Pod, active_pod

log = logging.getLogger("nodetune")

FIRST_PAUSE = 0.25
_CATCH_UP_SECONDS = 2
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


class PodWatch:
    """`pods` is None until the first list, and then stays as last known through any outage."""

    def __init__(
        self,
        connect: Callable[[], KubeApi],
        on_change: Callable[[], None],
        poll_period: Callable[[], float | None],
    ) -> None:
        self._connect, self._on_change, self._poll_period = connect, on_change, poll_period
        self._by_uid: dict[str, Pod] = {}
        self._unreadable: set[str] = set()
        self._version, self._must_list, self._cache_keeps_up = "", True, True
        self._backoff = Backoff(FIRST_PAUSE)
        self._hurry = threading.Event()
        self._period: float | None = None  # of the poll that is being waited for
        self.pods: tuple[Pod, ...] | None = None
        self.error: str | None = "not connected yet"

    def run_forever(self) -> None:
        while True:
            self._backoff.wait(self.step(), self._hurry)

    def hurry(self) -> None:
        """Kubelet is starting a pod, so the API is probably back, or has news for a poll."""
        if self.error or self._poll_period():
            self._hurry.set()

    def notice_period(self) -> None:
        """An apply may have turned events on, or shortened the period, during a long wait."""
        if self._period not in (None, self._poll_period()):
            self._hurry.set()

    def step(self) -> float:
        """List if need be, and watch until the stream ends. Returns the seconds to wait."""
        period = self._period = self._poll_period()
        started = time.monotonic()
        try:
            api = self._connect()
            if self._must_list or period:
                self._list(api)
            elif self.error:  # an open watch does not yet show what was missed; its clean end does
                for event in api.watch_pods(self._version, lambda: None, _CATCH_UP_SECONDS):
                    self._take(event)
            if period:
                self._connected()
                self._backoff.reset()
                return period
            for event in api.watch_pods(self._version, self._connected):
                if self._poll_period():  # an apply has turned events off
                    break
                self._take(event)
        except ExpiredError:
            self._must_list = True
        except (HostError, *MALFORMED) as error:
            self._backoff.heed(error)
            # In a long outage etcd may have been restored. A watch from its future stays silent.
            self._must_list |= self._backoff.is_longest or isinstance(error, MALFORMED)
            if describe(error) != self.error:
                log.warning("pods cannot be watched, and stay where they are: %s", describe(error))
                self.error = describe(error)
                self._on_change()
        return pause_after(started, self._backoff)

    def _list(self, api: KubeApi) -> None:
        """Never from any version: a pod that a stale list lacks would lose its CPUs."""
        known = self._version if self._cache_keeps_up else ""
        try:
            self._by_uid, self._version = api.list_pods(self._parse, known)
        except RefusedError as error:
            if not known or error.status not in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                raise
            # A cache that trails etcd makes each such list wait for seconds, and then fail.
            self._cache_keeps_up = error.status == HTTPStatus.GONE
            self._by_uid, self._version = api.list_pods(self._parse)
        self._must_list = False
        self._publish()

    def _connected(self) -> None:
        if self.error:
            log.info("watching this node's pods")
            self.error = None
            self._on_change()

    def _parse(self, manifest: dict[str, Any]) -> Pod | None:
        """A pod that cannot be read stays as last known, and hides no other."""
        metadata = manifest["metadata"]
        known = self._by_uid.get(metadata["uid"])
        try:
            pod = active_pod(manifest)
        except MALFORMED as error:
            if metadata["uid"] not in self._unreadable:
                self._unreadable.add(metadata["uid"])
                name = f"{metadata.get('namespace')}/{metadata.get('name')}"
                log.warning("%s cannot be read: %s", name, describe(error))
            return known
        if pod and pod.volumes:
            pod = with_claims_bound(self._connect(), pod, known)
        return known if pod == known else pod  # one copy, and later comparisons are by identity

    def _take(self, event: dict[str, Any]) -> None:
        self._note(event)
        # Only now, so that an event that could not be handled comes again.
        self._version = event["object"]["metadata"]["resourceVersion"]
        self._backoff.reset()

    def _note(self, event: dict[str, Any]) -> None:
        metadata = event["object"]["metadata"]
        if event["type"] == "BOOKMARK":  # about once a minute: time to ask for claims again
            for each in [pod for pod in self._by_uid.values() if pod.volumes]:
                self._by_uid[each.uid] = with_claims_bound(self._connect(), each)
            self._publish()
            return
        pod = None if event["type"] == "DELETED" else self._parse(event["object"])
        if pod != self._by_uid.get(metadata["uid"]):
            self._by_uid.pop(metadata["uid"], None)
            if pod:
                self._by_uid[pod.uid] = pod
            self._publish()

    def _publish(self) -> None:
        pods = tuple(self._by_uid.values())
        if pods != self.pods:
            self.pods = pods
            self._on_change()


class NodeWatch:
    """`facts` is None until the Node has been seen, and then stays as last known."""

    def __init__(self, connect: Callable[[], KubeApi], on_change: Callable[[], None]) -> None:
        self._connect, self._on_change = connect, on_change
        self._backoff, self._error = Backoff(FIRST_PAUSE), ""
        self._version = ANY_VERSION
        self.facts: NodeFacts | None = None

    def run_forever(self) -> None:
        while True:
            self._backoff.wait(self.step(), threading.Event())

    def step(self) -> float:
        """Watch until the stream ends. Returns the seconds to wait."""
        started = time.monotonic()
        try:
            for event in self._connect().watch_node(self._version):
                self._take(event)
        except ExpiredError:
            self._version = ANY_VERSION
        except (HostError, *MALFORMED) as error:
            self._backoff.heed(error)
            if self._backoff.is_longest or isinstance(error, MALFORMED):
                self._version = ANY_VERSION
            if describe(error) != self._error:
                self._error = describe(error)
                log.warning("the Node cannot be watched, and its reservation stays: %s", error)
        return pause_after(started, self._backoff)

    def _take(self, event: dict[str, Any]) -> None:
        node, self._error = event["object"], ""
        facts = self.facts if event["type"] in ("DELETED", "BOOKMARK") else node_facts(node)
        self._version = node["metadata"].get("resourceVersion", ANY_VERSION)
        if facts != self.facts:
            self.facts = facts
            self._on_change()


def pause_after(started: float, backoff: Backoff) -> float:
    """Also after a clean end, or a server that ends every stream at once would be hammered."""
    if time.monotonic() - started > 2 * LONGEST_PAUSE:
        backoff.reset()
    return backoff.pause()
