"""This node's pods and its Node object, each kept current by a thread of its own."""

from __future__ import annotations

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import Any

from tuning.host.kube.api import ExpiredError, KubeApi, with_claims_bound
from tuning.host.machine import describe
from tuning.model.errors import HostError
from tuning.model.kube.node_status import NodeFacts, node_facts
from tuning.model.kube.pod import Pod, active_pod

log = logging.getLogger("nodetune")

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0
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
        self._version: str | None = None
        self._pause = FIRST_PAUSE
        self._hurry = threading.Event()
        self.pods: tuple[Pod, ...] | None = None
        self.error: str | None = "not connected yet"

    def run_forever(self) -> None:
        while True:
            self._hurry.wait(self.step())
            self._hurry.clear()

    def hurry(self) -> None:
        """Kubelet is starting a pod, so the API is probably back."""
        if self.error:
            self._hurry.set()

    def step(self) -> float:
        """List if need be, and watch until the stream ends. Returns the seconds to wait."""
        period, started = self._poll_period(), time.monotonic()
        try:
            api = self._connect()
            if self._version is None or period:
                self._by_uid, self._version = api.list_pods(self._parse)
                self._publish()
            if period:
                self._connected()
                self._pause = FIRST_PAUSE
                return period
            for event in api.watch_pods(self._version, self._connected):
                if self._poll_period():  # an apply has turned events off
                    break
                self._take(event)
            if time.monotonic() - started > LONGEST_PAUSE:
                self._pause = FIRST_PAUSE
        except ExpiredError:
            self._version = None
        except (HostError, *MALFORMED) as error:
            self._version = None
            if describe(error) != self.error:
                log.warning("pods cannot be watched, and stay where they are: %s", describe(error))
                self.error = describe(error)
                self._on_change()
        # Also after a clean end, or a server that ends every stream at once would be hammered.
        pause, self._pause = self._pause, min(self._pause * 2, LONGEST_PAUSE)
        return pause * random.uniform(0.5, 1)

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
        self._pause = FIRST_PAUSE
        metadata = event["object"]["metadata"]
        self._version = metadata["resourceVersion"]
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
        self._pause, self._error = FIRST_PAUSE, ""
        self.facts: NodeFacts | None = None

    def run_forever(self) -> None:
        while True:
            time.sleep(self.step())

    def step(self) -> float:
        """Watch until the stream ends. Returns the seconds to wait."""
        started = time.monotonic()
        try:
            for event in self._connect().watch_node():
                self._error = ""
                facts = self.facts if event["type"] == "DELETED" else node_facts(event["object"])
                if facts != self.facts:
                    self.facts = facts
                    self._on_change()
        except (HostError, *MALFORMED) as error:
            if describe(error) != self._error:
                self._error = describe(error)
                log.warning("the Node cannot be watched, and its reservation stays: %s", error)
        has_lasted = time.monotonic() - started > LONGEST_PAUSE
        self._pause = FIRST_PAUSE if has_lasted else min(self._pause * 2, LONGEST_PAUSE)
        return self._pause * random.uniform(0.5, 1)
