"""The word that a node leaves for the next command."""

from __future__ import annotations

import contextlib
import json
import time

from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.incident import Incident
from tuning.model.ledger import Desired

RECENT = "/run/nodetune.incident"  # writable when the disk is not
LASTING = f"{layout.STATE_DIR}/incident.json"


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
