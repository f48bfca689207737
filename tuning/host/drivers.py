"""A driver reads a target's effect, and writes or releases its value. These are for own files."""

from __future__ import annotations

import abc
import contextlib
import hashlib
from collections.abc import Iterable

from tuning.host import cache, systemd
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.setting import Change, Kind, Target


class Driver(abc.ABC):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    @abc.abstractmethod
    def read(self, target: Target) -> str | None: ...

    @abc.abstractmethod
    def write(self, target: Target, value: str | None) -> None: ...

    def is_due(self, change: Change) -> bool:
        return self.read(change.target) != change.after

    def frees(self, change: Change) -> bool:
        """Whether it gives up what another change may need, and so goes first."""
        return change.after is None

    def discard_drafts(self) -> None:  # noqa: B027
        """Remove what a write that was killed left behind."""


Drivers = dict[Kind, Driver]


def _own(target: Target) -> str:
    if not layout.is_ours(target.name):
        raise HostError(f"{target.name} is not one of nodetune's files")
    return target.name


class FileDriver(Driver):
    def read(self, target: Target) -> str | None:
        return self._machine.read(target.name)

    def write(self, target: Target, value: str | None) -> None:
        if value is None:
            self._machine.delete(_own(target))
        else:
            self._machine.write(_own(target), value)


def program_digest(program: bytes) -> str:
    return f"sha256:{hashlib.sha256(program).hexdigest()}"


class ProgramDriver(Driver):
    """The value is a digest, and the bytes come from the copies at hand."""

    def __init__(self, machine: Machine, copies: Iterable[bytes]) -> None:
        self._machine, self._copies = machine, {program_digest(copy): copy for copy in copies}

    def read(self, target: Target) -> str | None:
        return self._machine.sha256(target.name)

    def write(self, target: Target, value: str | None) -> None:
        if value is None:
            self._machine.delete(_own(target))
        elif value in self._copies:
            self._machine.write(_own(target), self._copies[value], 0o755)
        else:
            raise HostError(f"there is no copy of the agent's code {value}")
        for name in self._machine.names(cache.FOLDER):  # they were for the code that has gone
            with contextlib.suppress(OSError):
                self._machine.path(f"{cache.FOLDER}/{name}").unlink()
        self._machine.delete_if_empty(cache.FOLDER)


class LinkDriver(Driver):
    def read(self, target: Target) -> str | None:
        return self._machine.link(target.name)

    def write(self, target: Target, value: str | None) -> None:
        path = self._machine.path(_own(target))
        self._machine.delete(target.name)
        if value is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(value)
            self._machine.sync_directory_of(target.name)


class ServiceDriver(Driver):
    def read(self, target: Target) -> str | None:
        state = systemd.active_state(self._machine, target.name)
        return None if state in ("inactive", "failed") else state

    def write(self, target: Target, value: str | None) -> None:
        systemd.control(self._machine, "stop" if value is None else "restart", target.name)


def file_drivers(machine: Machine, programs: Iterable[bytes] = ()) -> Drivers:
    return {
        Kind.PROGRAM: ProgramDriver(machine, programs),
        Kind.FILE: FileDriver(machine),
        Kind.LINK: LinkDriver(machine),
    }
