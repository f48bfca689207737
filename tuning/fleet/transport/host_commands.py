"""Two small things that a drain asks of a host, as root, outside any transaction."""

from __future__ import annotations

from collections.abc import Sequence

from tuning.fleet.transport import remote
from tuning.model.errors import HostError

_MARK = "nodetune-answer "

# Kubelet reports the first of these that it can read: x86 and Arm, POWER twice, and the rest.
_UUID_FILES = (
    "/sys/class/dmi/id/product_uuid",
    "/proc/device-tree/system-id",
    "/proc/device-tree/vm,uuid",
    "/etc/machine-id",
)
READ_SYSTEM_UUID = f"""\
import os
paths = [path for path in {_UUID_FILES!r} if os.access(path, os.R_OK)]
answer = open(paths[0]).read().strip("\\0 \\n") if paths else ""
"""
REBOOT = """\
import subprocess
answer = subprocess.getoutput("systemctl --no-block reboot && echo started")
if not answer.endswith("started"):
    raise SystemExit("systemctl reboot: " + " ".join(answer.split()))
"""


def script(source: str) -> str:
    return f"{source}print('\\n' + {_MARK!r} + answer)\n"


def answer(output: Sequence[str]) -> str:
    for line in output:
        if line.startswith(_MARK):
            return line.removeprefix(_MARK).strip()
    raise HostError(remote.parse_reply(output).error)
