"""This node's own Node object, kept current by a thread of its own."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable

from tuning.agent.pod_watch import FIRST_PAUSE, LONGEST_PAUSE, MALFORMED
from tuning.host.kube.api import KubeApi
from tuning.host.machine import describe
from tuning.model.errors import HostError
from tuning.model.kube.usage import NodeFacts, node_facts

log = logging.getLogger("nodetune")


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
