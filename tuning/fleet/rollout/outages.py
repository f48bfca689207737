"""The limit on nodes that are out of service at one time."""

from __future__ import annotations

from collections.abc import Iterable

from tuning.fleet.rollout.stop_signal import StoppedError, StopSignal

_POLL = 0.1


class Outages:
    """A node that is left out of service keeps its place, so failures cannot add up past it."""

    def __init__(self, limit: int, already_out: Iterable[str]) -> None:
        self._limit, self._out = limit, set(already_out)
        self._stuck: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._out

    def enter(self, name: str, stop: StopSignal) -> None:
        while name not in self._out and len(self._out) >= self._limit:
            if len(self._stuck) >= self._limit:
                raise StoppedError(
                    f"not started, because --max-unavailable is {self._limit} and these are still "
                    f"out of service: {', '.join(sorted(self._stuck))}"
                )
            stop.wait(_POLL)
            stop.check()
        self._out.add(name)

    def leave(self, name: str, is_back: bool) -> None:
        if is_back:
            self._out.discard(name)
        elif name in self._out:
            self._stuck.add(name)
