"""What is slow to work out, kept in memory between runs: above all, compiled code.

A file is named for the hash of all that it was made from, so none is ever stale. Nothing is kept
on a node that does not have nodetune installed.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import os
import sys
from collections.abc import Callable

FOLDER = "/run/nodetune.code"  # only root can make a folder there


class Cache:
    def __init__(self, folder: str, installed: str) -> None:
        self._folder, self._installed = folder, installed
        self._unsaved: dict[str, object] = {}

    def get(self, inputs: bytes, make: Callable[[], object]) -> object:
        name = hashlib.sha256(sys.version.encode() + inputs).hexdigest()
        path, damaged = f"{self._folder}/{name}", (EOFError, ValueError, TypeError)
        with contextlib.suppress(OSError, *damaged), open(path, "rb", buffering=0) as kept:
            return marshal.loads(kept.read())
        if name not in self._unsaved:
            self._unsaved[name] = make()
        value = self._unsaved[name]
        self.save()
        return value

    def save(self) -> None:
        """Call it at the end too: a first apply compiles before it installs."""
        if not os.path.exists(self._installed):
            return
        unsaved, self._unsaved = self._unsaved, {}
        with contextlib.suppress(OSError):
            for name, value in unsaved.items():
                os.makedirs(self._folder, 0o700, exist_ok=True)
                with open(draft := f"{self._folder}/{name}.{os.getpid()}", "wb") as file:
                    marshal.dump(value, file)  # type: ignore[arg-type]
                os.replace(draft, f"{self._folder}/{name}")

    def compiled(self, source: bytes, filename: str) -> object:
        inputs = f"{filename}\0".encode() + source
        return self.get(inputs, lambda: compile(source, filename, "exec", dont_inherit=True))


current: Cache | None = None  # only where the code runs from its archive


def remembered(inputs: object, make: Callable[[], object]) -> object:
    return current.get(repr(inputs).encode(), make) if current else make()
