"""The agent's own code, kept compressed in case the installed copy has to be repaired."""

from __future__ import annotations

import zlib

from tuning.host.drivers import program_digest
from tuning.host.machine import Machine
from tuning.model import layout


class PackedProgram:
    def __init__(self, program: bytes) -> None:
        self.digest, self._packed = program_digest(program), zlib.compress(program)
        self._intact_stamp: object = ()

    def unpack(self) -> bytes:
        return zlib.decompress(self._packed)

    def is_installed(self, machine: Machine) -> bool:
        """The file is read only when it has been touched."""
        stamp = machine.stamp(layout.PROGRAM)
        if stamp != self._intact_stamp and machine.sha256(layout.PROGRAM) == self.digest:
            self._intact_stamp = stamp
        return stamp == self._intact_stamp
