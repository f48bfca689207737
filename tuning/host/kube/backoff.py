"""How long to leave the API server alone after a failure."""

from __future__ import annotations

import random
import threading
import time

from tuning.host.kube.api import RefusedError

LONGEST_PAUSE = 30.0
_LONGEST_RETRY_AFTER = 120.0  # a proxy's wild figure may not blind the agent for hours


class Backoff:
    """Pauses double, and are random, so that a fleet's agents do not come back together."""

    def __init__(self, first: float) -> None:
        self._first = self._next = first
        self._asked = 0.0

    @property
    def is_longest(self) -> bool:
        return self._next >= LONGEST_PAUSE

    def reset(self) -> None:
        self._next = self._first

    def heed(self, error: Exception) -> None:
        if isinstance(error, RefusedError):
            self._asked = max(self._asked, min(error.retry_after, _LONGEST_RETRY_AFTER))

    def pause(self) -> float:
        pause, self._next = self._next, min(self._next * 2, LONGEST_PAUSE)
        return self._asked + pause * random.uniform(0.5, 1)

    def wait(self, seconds: float, news: threading.Event) -> None:
        """News cuts a pause short, but not the part that the server asked for."""
        asked, self._asked = self._asked, 0.0
        time.sleep(asked)
        news.wait(seconds - asked)
        news.clear()
