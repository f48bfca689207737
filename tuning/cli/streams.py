"""Output arrives whole, or the command fails.

Every writer, click's and rich's too, goes through `sys.stdout`, so the check sits beneath that.
"""

import contextlib
import errno
import io
import os
import select
import sys
from pathlib import Path
from typing import Any, TextIO

from tuning.model.errors import refusal


class OutputError(Exception):
    """No OSError, because click and rich turn those into exit codes of their own."""

    def __init__(self, error: OSError, is_after_change: bool) -> None:
        comfort = " The hosts' changes were not affected." if is_after_change else ""
        super().__init__(f"standard output is incomplete: {error.strerror}.{comfort}")
        self.is_closed_pipe = error.errno == errno.EPIPE
        self.is_after_change = is_after_change


class _Descriptor(io.FileIO):
    """After a failure it drops the rest, so no gap is hidden and Python's exit is quiet."""

    failure: OSError | None = None
    is_patient = False  # a failure waits for `finish`

    def write(self, data: Any) -> int:
        while self.failure is None:
            try:
                if (count := super().write(data)) is not None:
                    return count
                select.select([], [self], [])  # another program made the pipe non-blocking
            except OSError as error:
                self.failure = error
                if not self.is_patient:
                    raise OutputError(error, False) from None
        return len(data)


def _guarded(stream: TextIO | None, is_patient: bool) -> TextIO:
    # A closed stream refuses writes as a read-only one does.
    number = stream.fileno() if stream else os.open(os.devnull, os.O_RDONLY)
    descriptor = _Descriptor(number, "w", closefd=False)
    descriptor.is_patient = is_patient
    # The buffer is what completes a short write, so it stays under PYTHONUNBUFFERED too.
    return io.TextIOWrapper(
        io.BufferedWriter(descriptor),
        stream.encoding if stream else None,
        errors="replace",  # an ASCII terminal has no arrows
        line_buffering=is_patient or descriptor.isatty(),
    )


def guard() -> None:
    """Progress that cannot be told fails no command, so standard error never raises."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _guarded(sys.stdout, is_patient=False)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _guarded(sys.stderr, is_patient=True)


def _output() -> _Descriptor | None:
    with contextlib.suppress(AttributeError):
        if isinstance(raw := sys.stdout.buffer.raw, _Descriptor):  # type: ignore[union-attr]
            return raw
    return None


def begin_changes() -> None:
    """Call before the first host changes: from here on, lost output stops nothing half-way."""
    sys.stdout.flush()
    if output := _output():
        output.is_patient = True


def finish() -> None:
    """Raises OutputError unless everything was written."""
    sys.stdout.flush()
    if (output := _output()) and output.failure:
        raise OutputError(output.failure, output.is_patient)


def agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
        raise refusal("", "nobody is there to confirm, so nothing was changed", "Add -y.")
    return answer.strip().lower() in ("y", "yes")


def write_whole(path: Path, content: bytes) -> None:
    """On a full disk no half file stays, and the OSError names the file, as Python's does not."""
    file = path.open("wb")
    try:
        with file:
            file.write(content)
    except OSError as error:
        with contextlib.suppress(OSError):
            path.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
