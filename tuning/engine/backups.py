"""Second names for the files that a transaction replaces. Renaming one back takes no space, so
the way back stays open on a disk that has filled up."""

from __future__ import annotations

import contextlib
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator

from tuning.host.drivers import Driver
from tuning.host.machine import Machine
from tuning.model.setting import Kind, Target

FILE_KINDS = (Kind.PROGRAM, Kind.FILE, Kind.FLAG)


class UnwritableError(Exception):
    """A file cannot be put back. Not an OSError, because an undo goes on past those."""

    def __init__(self, path: str, error: OSError) -> None:
        super().__init__(f"{path}: {error.strerror}")
        self.path = path


def _backup(path: str) -> str:
    directory, name = posixpath.split(path)
    return f"{directory}/.{name}.old"


def keep(machine: Machine, paths: Iterable[str]) -> None:
    """The journal has the contents too, so a filesystem without hard links loses little."""
    for path in paths:
        discard(machine, [path])
        with contextlib.suppress(OSError):
            os.link(machine.path(path), machine.path(_backup(path)))


def discard(machine: Machine, paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(machine.path(_backup(path)))
            machine.sync_directory_of(path)


@contextlib.contextmanager
def restoring(machine: Machine, path: str) -> Iterator[None]:
    """Where the body cannot write `path`, its backup takes its place."""
    try:
        yield
    except OSError as error:
        try:
            os.rename(machine.path(_backup(path)), machine.path(path))
            machine.sync_directory_of(path)
        except OSError:
            raise UnwritableError(path, error) from None


def require_writable(machine: Machine, path: str) -> None:
    """By a real write: after an error, ext4 can refuse writes and still show as `rw`."""
    folder = next(each for each in machine.path(path).parents if each.is_dir())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\n")
    except OSError as error:
        raise UnwritableError(path, error) from None


class RestoringDriver(Driver):
    """A driver of files or links, for an undo."""

    def __init__(self, machine: Machine, driver: Driver) -> None:
        self._machine, self._driver = machine, driver

    def read(self, target: Target) -> str | None:
        return self._driver.read(target)

    def write(self, target: Target, value: str | None) -> None:
        with restoring(self._machine, file_of(self._machine, target)):
            self._driver.write(target, value)


def file_of(machine: Machine, target: Target) -> str:
    """The file with kubelet's flags is somebody else's, and may be a link."""
    return machine.resolve(target.name) if target.kind is Kind.FLAG else target.name
