"""inotify, and waking when a folder gains or loses a subfolder."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterable, Iterator

MODIFY, CREATE, DELETE, OVERFLOW, IS_FOLDER = 0x2, 0x100, 0x200, 0x4000, 0x40000000
_ONLY_FOLDERS = 0x1000000
_HEAD = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def add(self, folder: str, mask: int) -> int:
        """The watch's number, or -1."""
        path = os.fsencode(folder)
        return int(self._libc.inotify_add_watch(self.descriptor, path, mask | _ONLY_FOLDERS))

    def remove(self, number: int) -> None:
        self._libc.inotify_rm_watch(self.descriptor, number)

    def events(self) -> Iterator[tuple[int, int, bytes]]:
        """Those that are waiting: each one's watch, mask and name."""
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.descriptor, 65536):
                end = 0
                while end < len(data):
                    number, mask, _, length = _HEAD.unpack_from(data, end)
                    end += _HEAD.size + length
                    yield number, mask, data[end - length : end].rstrip(b"\0")


class FolderWatch:
    def __init__(self) -> None:
        self._inotify, self._watches = Inotify(), set[int]()

    def fileno(self) -> int:
        return self._inotify.descriptor

    def watch(self, folders: Iterable[str]) -> bool:
        """Exactly these, where they exist. True if one is new: it may have changed unseen."""
        watches = {self._inotify.add(each, CREATE | DELETE) for each in folders} - {-1}
        for stale in self._watches - watches:
            self._inotify.remove(stale)
        has_new, self._watches = bool(watches - self._watches), watches
        return has_new

    def drain(self) -> None:
        for _ in self._inotify.events():
            pass
