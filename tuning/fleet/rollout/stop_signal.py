"""The signal that a rollout starts nothing more: too many failures, or Ctrl-C."""

import contextlib
import signal
from collections.abc import Callable, Iterator

import gevent
from gevent.event import Event


class StoppedError(Exception):
    """A host's update ends before its change, through no fault of its own."""


class StopSignal:
    def __init__(self) -> None:
        self.reason: str | None = None
        self.is_interrupted = False
        self._event = Event()

    def set(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._event.set()

    def wait(self, seconds: float) -> None:
        """Sleep, but no longer than until the stop."""
        self._event.wait(seconds)

    def check(self) -> None:
        if self.reason:
            raise StoppedError(f"not started, because {self.reason}")

    @contextlib.contextmanager
    def on_interrupt(self, tell: Callable[[str], None]) -> Iterator[None]:
        """The first SIGINT or SIGTERM stops. The second raises KeyboardInterrupt."""
        caller = gevent.getcurrent()

        def interrupted() -> None:
            if self.is_interrupted:
                gevent.kill(caller, KeyboardInterrupt)
                return
            self.is_interrupted = True
            self.set("the run was interrupted")
            tell("Interrupted: hosts under way finish first. Press Ctrl-C again to leave at once.")

        def handle(*_: object) -> None:  # may run inside gevent's loop, where nothing may block
            gevent.get_hub().loop.run_callback_threadsafe(gevent.spawn, interrupted)

        before = {each: signal.signal(each, handle) for each in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
