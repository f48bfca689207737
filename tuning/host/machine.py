"""Files and commands on the machine. Tests and captures put a folder in place of `/`."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from tuning.model.errors import HostError

_ACCESS_RULES = ("security.selinux", "system.posix_acl_access")
_OF_THE_CONTENT = ("security.capability", "security.evm", "security.ima")


class Machine:
    def __init__(self, root: Path = Path("/")) -> None:
        self.root, self._prefix = root, str(root).rstrip("/")

    def path(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    # The agent reads thousands of small files each period, so reading avoids pathlib and buffers.
    def exists(self, path: str) -> bool:
        return os.access(f"{self._prefix}/{path}", os.F_OK)

    def read_bytes(self, path: str) -> bytes | None:
        try:
            descriptor = os.open(f"{self._prefix}/{path}", os.O_RDONLY | os.O_CLOEXEC)
            try:
                chunks = [os.read(descriptor, 4096)]
                while chunk := os.read(descriptor, 65536):
                    chunks.append(chunk)
                return b"".join(chunks)
            finally:
                os.close(descriptor)
        except OSError:  # in sysfs and procfs, "absent" comes as many different errors
            return None

    def read(self, path: str) -> str | None:
        """Exact: `write` of the result gives the same bytes."""
        data = self.read_bytes(path)
        return None if data is None else data.decode(errors="surrogateescape")

    def value(self, path: str) -> str:
        """A kernel file's content, or an empty string."""
        return (self.read_bytes(path) or b"").decode(errors="replace").replace("\0", "").strip()

    def line(self, path: str) -> str:
        """The `value` of a kernel file that has one line, in a single read where that is all."""
        try:
            descriptor = os.open(f"{self._prefix}/{path}", os.O_RDONLY | os.O_CLOEXEC)
            try:
                data = os.read(descriptor, 256)
            finally:
                os.close(descriptor)
        except OSError:
            return ""
        return data.decode(errors="replace").strip() if len(data) < 256 else self.value(path)

    def sha256(self, path: str) -> str | None:
        """Of a large file, with no copy of it in memory."""
        with contextlib.suppress(OSError), open(self.path(path), "rb", buffering=0) as file:
            digest = hashlib.sha256()
            while chunk := file.read(65536):
                digest.update(chunk)
            return f"sha256:{digest.hexdigest()}"
        return None

    def folder_count(self, directory: str) -> int:
        """From the link count. Negative where the folder is gone or its filesystem keeps none."""
        try:
            return os.stat(f"{self._prefix}/{directory}").st_nlink - 2
        except OSError:
            return -1

    def names(self, directory: str) -> list[str]:
        try:
            return sorted(os.listdir(f"{self._prefix}/{directory}"))
        except OSError:
            return []

    def stamp(self, path: str) -> object:
        """Differs once the file has been written."""
        with contextlib.suppress(OSError):
            status = os.stat(f"{self._prefix}/{path}")
            return status.st_ino, status.st_ctime_ns, status.st_size
        return None

    def device_number(self, path: str) -> str:
        """MAJOR:MINOR of the block device that a path leads to, or an empty string."""
        with contextlib.suppress(OSError, ValueError):  # a pod's hostPath can hold a NUL
            status = os.stat(f"{self._prefix}/{path}")
            if stat.S_ISBLK(status.st_mode):
                return f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
        return ""

    def folders(self, directory: str) -> list[str]:
        try:
            with os.scandir(f"{self._prefix}/{directory}") as entries:
                return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        except OSError:
            return []

    def make_folder(self, directory: str) -> None:
        self.path(directory).mkdir(parents=True, exist_ok=True)

    def glob(self, pattern: str) -> tuple[str, ...]:
        paths = self.root.glob(pattern.lstrip("/"))
        return tuple(sorted(f"/{path.relative_to(self.root)}" for path in paths))

    def link(self, path: str) -> str | None:
        try:
            return os.readlink(self.path(path))
        except OSError:
            return None

    def resolve(self, path: str) -> str:
        return "/" + os.path.relpath(os.path.realpath(self.path(path)), os.path.realpath(self.root))

    def write_kernel(self, path: str, value: str) -> None:
        """Write to a kernel file."""
        descriptor = os.open(self.path(path), os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, f"{value}\n".encode())
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror} (writing {value!r})", path) from None
        finally:
            os.close(descriptor)

    def error_of_empty_write(self, path: str) -> int | None:
        """How a kernel file answers a write that holds nothing."""
        try:
            with open(os.open(self.path(path), os.O_WRONLY), "wb", buffering=0) as file:
                os.write(file.fileno(), b"")
        except OSError as error:
            return error.errno
        return None

    def write(self, path: str, content: str | bytes, mode: int = 0o644) -> None:
        """Replace a file so that a power cut leaves it wholly old or wholly new.

        It keeps its extended attributes, which hold its SELinux label and its ACL.
        """
        target = self.path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = self._draft(path)
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        try:
            draft.unlink(missing_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
                file.flush()
                _copy_attributes(target, draft)
                os.fchmod(file.fileno(), mode)
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise OSError(error.errno, error.strerror, path) from None
        self.sync_directory_of(path)

    def write_lines(self, path: str, lines: Sequence[str]) -> None:
        """With none, there is no file."""
        if lines:
            self.write(path, "".join(f"{line}\n" for line in lines))
        else:
            self.delete(path)

    def _draft(self, path: str) -> Path:
        return self.path(path).with_name(f".{self.path(path).name}.new")

    def discard_draft(self, path: str) -> None:
        """Remove what a `write` that was killed left beside the file."""
        with contextlib.suppress(OSError):
            self._draft(path).unlink()

    def rewrite(self, path: str, content: str) -> None:
        """Replace somebody else's file, and keep its owner and mode."""
        before = self.path(path).stat()
        self.write(path, content, before.st_mode & 0o7777)
        os.chown(self.path(path), before.st_uid, before.st_gid)

    def delete(self, path: str) -> None:
        if os.path.lexists(self.path(path)):
            self.path(path).unlink()
            self.sync_directory_of(path)

    def delete_if_empty(self, directory: str) -> None:
        with contextlib.suppress(OSError):
            self.path(directory).rmdir()

    def sync_directory_of(self, path: str) -> None:
        descriptor = os.open(self.path(path).parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def run(self, *command: str, timeout: float = 180, env: dict[str, str] | None = None) -> str:
        """Run a command, never through a shell, and return what it printed."""
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
                env={**os.environ, "LC_ALL": "C", **(env or {})},
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise HostError(f"`{' '.join(command)}` failed: {error}") from None
        if done.returncode:
            cause = done.stderr.strip() or done.returncode
            raise HostError(f"`{' '.join(command)}` failed: {cause}")
        return done.stdout

    def set_affinity(self, pid: int, cpus: frozenset[int]) -> None:
        os.sched_setaffinity(pid, cpus)

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def _attributes(path: Path) -> dict[str, bytes]:
    names = (name for name in os.listxattr(path) if name not in _OF_THE_CONTENT)
    return {name: os.getxattr(path, name) for name in names}


def _copy_attributes(old: Path, new: Path) -> None:
    if sys.platform != "linux" or old.is_symlink():
        return
    try:
        wanted, inherited = _attributes(old), _attributes(new)
    except OSError:  # there is no old file, or its filesystem has no attributes
        return
    if "system.posix_acl_access" in inherited.keys() - wanted:
        os.removexattr(new, "system.posix_acl_access")
    for name, value in wanted.items() - inherited.items():
        try:
            os.setxattr(new, name, value)
        except PermissionError:  # the agent's sandbox may not set other programs' marks
            if name in _ACCESS_RULES:
                raise


def nameless_file(data: bytes) -> IO[bytes]:
    """A file for code that insists on a path: /proc/self/fd/N. Nothing is left behind."""
    file: IO[bytes]
    if hasattr(os, "memfd_create"):
        file = os.fdopen(os.memfd_create("nodetune"), "w+b")
    else:
        import tempfile

        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.flush()
    return file


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    is_ours = isinstance(error, (HostError, OSError))
    return str(error) if is_ours else f"{type(error).__name__}: {error}"
