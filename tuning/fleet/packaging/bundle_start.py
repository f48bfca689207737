"""The start of a bundle: it unpacks nodetune's code, and runs it under the system's Python.

It keeps to old syntax, so that an old Python gets as far as saying that it is too old.
"""

import base64
import glob
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zlib

# The units will run this Python, long after a virtual environment is gone.
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin"
VERSIONED = ("python3.9", "python3.[1-9][0-9]")  # oldest first: a newer one then changes no unit
IS_RECENT = "import sys; sys.exit(sys.hexversion < 0x03090000)"
ENTRY = """
import sys
if sys.hexversion < 0x03090000:
    sys.exit(sys.executable + " is " + sys.version.split()[0] + "\\nInstall Python 3.9 or later.")
sys.path.insert(0, sys.argv[1])
from tuning.agent.bundled import main
sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
"""


def find_python() -> str:
    """The first that is recent enough. Failing that, the default gets to say that it is not."""
    default = shutil.which("python3")
    patterns = [folder + "/" + name for folder in SYSTEM_PATH.split(":") for name in VERSIONED]
    versioned = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    for python in filter(None, [default, *versioned, os.path.realpath(sys.executable)]):
        command, quiet = [python, "-I", "-S", "-c", IS_RECENT], subprocess.DEVNULL
        if shutil.which(python) and not subprocess.call(command, stdin=quiet, stderr=quiet):
            return python
    return default or sys.executable


def start(digest: str, packed: str) -> int:
    try:
        content = zlib.decompress(base64.b64decode(packed))
    except (ValueError, zlib.error):
        content = b""
    if hashlib.sha256(content).hexdigest() != digest:
        print("this bundle is damaged\nCopy it again. Nothing was changed.", file=sys.stderr)
        return 2
    profile, _, program = content.partition(b"\n")
    os.environ["PATH"] = SYSTEM_PATH + ":" + os.environ.get("PATH", SYSTEM_PATH)
    python = find_python()
    for number in (signal.SIGHUP, signal.SIGINT):  # a change outlives its terminal
        signal.signal(number, signal.SIG_IGN)
    try:
        # A named file, since a chroot may have no /proc.
        with tempfile.NamedTemporaryFile(prefix="nodetune-") as archive:
            archive.write(program)
            archive.flush()
            command = [python, "-I", "-c", ENTRY, archive.name, *sys.argv]
            code = subprocess.run(command, input=profile).returncode
    except OSError as error:
        fix = "Set TMPDIR to a writable folder with 2 MiB free. Nothing was changed."
        print("this bundle cannot unpack itself: " + str(error) + "\n" + fix, file=sys.stderr)
        return 1
    if code < 0:
        print("the change was killed\nRun this again: it says what happened.", file=sys.stderr)
    return 1 if code < 0 else code
