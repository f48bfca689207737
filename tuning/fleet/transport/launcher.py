"""The first code to run on a node. Its source is sent to `python3 -`, followed by one call.

It keeps to old syntax, so that an old Python gets as far as saying that it is too old. What only
some requests need is imported late, since every request pays for this file.
"""

import hashlib
import io
import json
import os
import runpy
import sys


def launch(mark: str, installed: str, digest: str, packed: str, request: str, detach: bool) -> None:
    if sys.hexversion < 0x03090000:
        error = "its python3 is " + sys.version.split()[0] + "\nInstall Python 3.9 or later."
        print("\n" + mark + json.dumps({"error": error}))
        return
    program = _unpacked(packed) if packed else _read(installed)
    if "sha256:" + hashlib.sha256(program).hexdigest() != digest:
        print("\n" + mark + json.dumps({"needs_program": True}))
        return
    # A file with no name: a plan leaves nothing behind, and `remove` can delete the installed one.
    with _nameless_file() as archive:
        archive.write(program)
        archive.flush()
        path = "/proc/self/fd/" + str(archive.fileno())
        if detach:
            import subprocess

            # A scope and a session of its own, so that it outlives the login that started it.
            scope = ["systemd-run", "--scope", "--quiet", "--collect", "--description=nodetune"]
            subprocess.run(
                [*scope, sys.executable, "-I", path, "serve"],
                input=request.encode(),
                pass_fds=[archive.fileno()],
                start_new_session=True,
            )
        else:
            sys.argv, sys.stdin = [path, "serve"], io.StringIO(request)
            runpy.run_path(path, run_name="__main__")


def _unpacked(packed: str) -> bytes:
    import base64
    import zlib

    return zlib.decompress(base64.b64decode(packed))


def _nameless_file() -> io.BufferedIOBase:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("nodetune"), "wb")
    import tempfile

    return tempfile.TemporaryFile()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
