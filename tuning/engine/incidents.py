"""The word that a node leaves of a change that did not end well, or that nobody saw end."""

from __future__ import annotations

import contextlib
import json
import time
from dataclasses import dataclass

from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.ledger import Desired

RECENT = "/run/nodetune.incident"  # writable when the disk is not
LASTING = f"{layout.STATE_DIR}/incident.json"


UNBLOCK = (
    "Make that disk writable. The agent, the next boot or the next apply then finishes going back."
)


@dataclass(frozen=True)
class Incident:
    change: str  # as a sentence begins: "The removal, begun at ...,"
    cause: str = ""  # empty where it was interrupted
    rebooted: bool = False
    finished: bool = False  # it went well, but its reply could not be sent
    failures: str = ""  # of the way back
    unwritable: str = ""  # the file that holds the way back up

    def __str__(self) -> str:
        if self.finished:
            return f"{self.change} finished after its connection was lost."
        interrupted = f"was interrupted{' by a reboot or a power cut' if self.rebooted else ''}"
        start = f"{self.change} {'failed' if self.cause else interrupted}"
        if self.unwritable:
            text = f"{start}, and cannot be undone yet: {self.failures}. {UNBLOCK}"
        elif self.failures:
            text = f"{start}. Its files are undone, but going back met a fault: {self.failures}."
        else:
            text = f"{start}, and has been undone."
        return "; ".join((f"{text} The cause: {self.cause}" if self.cause else text).splitlines())


def name_change(desired: Desired) -> str:
    """For a change that begins now."""
    what = f"The change to the profile {desired.intent.name!r}" if desired.intent else "The removal"
    return f"{what}, begun at {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime())} UTC,"


def load(machine: Machine) -> Incident | None:
    for path in (RECENT, LASTING):
        with contextlib.suppress(ValueError):
            return codec.decode(Incident, json.loads(machine.value(path)))
    return None


def record(machine: Machine, incident: Incident, lasting: bool = False) -> None:
    """It must not stand in the way of the undo that it tells of."""
    for path in (RECENT, LASTING) if lasting else (RECENT,):
        with contextlib.suppress(OSError):
            machine.write(path, codec.to_json(incident), 0o600)


def clear(machine: Machine) -> None:
    for path in (LASTING, RECENT):
        machine.discard_draft(path)
        machine.delete(path)
