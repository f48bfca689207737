"""Hearing of writes to the cgroup files that nodetune holds, so that rounds need not read them."""

from __future__ import annotations

import os
import select
import threading
import time
from collections.abc import Callable

from tuning.host import inotify
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.host.machine import Machine
from tuning.model.pod_scheme import PodScheme

_HELD = (
    *(b"cpuset.", b"cpu.max", b"cpu.weight", b"cgroup.subtree_control"),
    *(b"memory.low", b"memory.high", b"memory.max", b"io.max", b"io.weight", b"io.bfq.weight"),
)
_BELOW_PODS = 4  # a QoS class, a pod, a container, and crun's leaf
_REST = 0.05  # the kernel also reports its own events files, at up to 100 a second each
_MOST_WATCHES = "/proc/sys/fs/inotify/max_user_watches"


class WriteWatch:
    """`on_write` is called from its thread. Raises OSError where inotify is not to be had."""

    def __init__(self, machine: Machine, scheme: PodScheme, on_write: Callable[[], None]) -> None:
        self._machine, self._cgroups, self._on_write = machine, Cgroups(machine), on_write
        self.scheme, self._pods = scheme, cgroup_of(scheme.root)
        self._inotify, self._folders = inotify.Inotify(), dict[int, str]()
        self._room = int(machine.line(_MOST_WATCHES) or 8192) // 4  # kubelet needs watches too
        self._is_complete = self._is_stirred = True
        self._is_closed = False
        self._add("")
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take_news(self) -> bool:
        """False only if no cgroup can have been written, made or removed since the last call."""
        was_stirred, self._is_stirred = self._is_stirred, False
        is_whole = self._is_complete and self._cgroups.version == 2 and self._thread.is_alive()
        return was_stirred or not is_whole

    def close(self) -> None:
        """Its thread ends at the next event."""
        self._is_closed = True

    def _add(self, cgroup: str) -> None:
        """The watch comes before the listing, so that no new cgroup falls between them."""
        is_pods = f"{cgroup}/".startswith(f"{self._pods}/")
        depth = cgroup.count("/") - self._pods.count("/")
        is_above = not cgroup or self._pods.startswith(f"{cgroup}/")
        if not (is_above or "/" not in cgroup or (is_pods and depth <= _BELOW_PODS)):
            return
        path, number = self._cgroups.path(cgroup), -1
        if len(self._folders) < self._room:
            mask = inotify.MODIFY | inotify.CREATE | inotify.DELETE
            number = self._inotify.add(os.fspath(self._machine.path(path)), mask)
        if number >= 0:
            self._folders[number] = cgroup
        elif self._machine.exists(path):
            self._is_complete = False
        if (is_above or is_pods) and self._machine.folder_count(path):
            for name in self._machine.folders(path):
                self._add(f"{cgroup}/{name}".lstrip("/"))

    def _run(self) -> None:
        poll = select.poll()
        poll.register(self._inotify.descriptor, select.POLLIN)
        while poll.poll() and not self._is_closed:
            if any([self._is_a_write(*each) for each in self._inotify.events()]):  # noqa: C419
                self._is_stirred = True
                self._on_write()
            time.sleep(_REST)
        os.close(self._inotify.descriptor)

    def _is_a_write(self, number: int, mask: int, name: bytes) -> bool:
        if mask & inotify.OVERFLOW:
            self._add("")
            return True
        if mask & inotify.MODIFY:
            return name.startswith(_HELD)
        parent = self._folders.get(number)
        if parent is not None and mask & inotify.IS_FOLDER:
            cgroup = f"{parent}/{os.fsdecode(name)}".lstrip("/")
            if mask & inotify.CREATE:
                self._add(cgroup)
            else:  # cgroupfs does not end the watch of a cgroup that is removed
                for stale in [each for each, path in self._folders.items() if path == cgroup]:
                    self._inotify.remove(stale)
                    del self._folders[stale]
            self._is_stirred |= self._pods.startswith(cgroup) or cgroup.startswith(self._pods)
        return False
