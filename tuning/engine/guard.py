"""A unit that waits for a transaction to end, and undoes it if it was killed.

The agent would, but a first apply has yet to start it, and a removal stops it.
"""

from __future__ import annotations

import shlex
import sys

from tuning.host import store
from tuning.host.machine import Machine
from tuning.model import layout


def post_guard(machine: Machine, program: bytes) -> None:
    machine.write(store.GUARD_PROGRAM, program, 0o600)
    settle = shlex.join([sys.executable, "-I", store.GUARD_PROGRAM, "settle"])
    # The kernel frees the lock however its holder ends.
    script = f"flock {layout.LOCK} true; test ! -e {store.JOURNAL} || exec {settle}"
    options = ("--quiet", "--collect", "--description=nodetune guard")
    machine.run("systemd-run", *options, "/bin/sh", "-c", script)
