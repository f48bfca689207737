"""Waking when a folder gains or loses a subfolder."""

import contextlib
import ctypes
import os
from collections.abc import Iterable

_CREATE, _DELETE, _ONLY_FOLDERS = 0x100, 0x200, 0x1000000


class FolderWatch:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._watches: set[int] = set()

    def fileno(self) -> int:
        return self._descriptor

    def watch(self, folders: Iterable[str]) -> bool:
        """Exactly these, where they exist. True if one is new: it may have changed unseen."""
        mask = _CREATE | _DELETE | _ONLY_FOLDERS
        watches = {
            self._libc.inotify_add_watch(self._descriptor, os.fsencode(each), mask)
            for each in folders
        } - {-1}
        for stale in self._watches - watches:
            self._libc.inotify_rm_watch(self._descriptor, stale)
        has_new, self._watches = bool(watches - self._watches), watches
        return has_new

    def drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while os.read(self._descriptor, 65536):
                pass
