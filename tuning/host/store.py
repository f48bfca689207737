"""The ledger, the journal, what the agent must remember, and the lock."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Optional, TypeVar

from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.allocation import Reservation
from tuning.model.errors import HostError
from tuning.model.follow import Attempt
from tuning.model.formats import NewerFormatError
from tuning.model.kube.placement import Checkpoint, Partitions
from tuning.model.ledger import Desired, Ledger
from tuning.model.setting import Change
from tuning.model.snapshot import Kubelet

LEDGER = f"{layout.STATE_DIR}/ledger.json"
JOURNAL = f"{layout.STATE_DIR}/journal.json"
OLD_PROGRAM = f"{layout.STATE_DIR}/journal.pyz"
GUARD_PROGRAM = "/run/nodetune.guard"
CHECKPOINT = f"{layout.STATE_DIR}/pods.json"
PARTITIONS = "/run/nodetune.partitions"  # like the cgroups, it ends with the boot
RESERVATION = f"{layout.STATE_DIR}/reservation.json"
ATTEMPT = f"{layout.STATE_DIR}/follow.json"
PAUSED = f"{layout.STATE_DIR}/paused"

T = TypeVar("T")


@dataclass(frozen=True)
class Journal:
    """All that is needed to undo a transaction, written before its first change."""

    version: int
    boot_id: str
    undo: tuple[Change, ...]
    ledger: Ledger
    kubelet: Kubelet
    health_timeout: float
    made_directories: tuple[str, ...] = ()
    kubelet_stopped: bool = False
    state_files: dict[str, Optional[str]] = field(default_factory=dict)
    checkpoint: Optional[Checkpoint] = None
    change: str = "The last change"  # for people


class BusyError(HostError):
    pass


def load(machine: Machine, path: str, kind: type[T], fix: str = "") -> T | None:
    """None where it is absent. With no `fix` to offer, also where it is damaged."""
    if not machine.exists(path):
        return None
    try:
        return codec.decode(kind, json.loads(machine.read(path) or ""))
    except NewerFormatError as error:
        cause = f"{path} was written by a newer nodetune: {error}"
        raise HostError(f"{cause}\nUpgrade nodetune.") from None
    except (ValueError, RecursionError) as error:
        if fix:
            raise HostError(f"{path} is damaged: {error}\n{fix}") from None
        return None


def load_ledger(machine: Machine) -> Ledger:
    fix = "Delete it, and apply again. Its record of disks' and flags' first values is lost."
    return load(machine, LEDGER, Ledger, fix) or Ledger()


def save_ledger(machine: Machine, ledger: Ledger) -> None:
    if ledger.current.intent is None:
        machine.delete(LEDGER)
    else:
        machine.write(LEDGER, codec.to_json(ledger), 0o600)


def load_checkpoint(machine: Machine) -> Checkpoint | None:
    """None where it is absent or damaged: the live cgroups can stand in for it."""
    return load(machine, CHECKPOINT, Checkpoint)


def save_checkpoint(machine: Machine, checkpoint: Checkpoint | None) -> None:
    if checkpoint is None:
        machine.delete(CHECKPOINT)
    else:
        machine.write(CHECKPOINT, json.dumps(codec.encode(checkpoint)), 0o600)


def load_partitions(machine: Machine) -> Partitions:
    """Those that we made, or were about to."""
    return load(machine, PARTITIONS, Partitions) or Partitions()


def save_partitions(machine: Machine, partitions: Partitions) -> None:
    if partitions == Partitions():
        machine.delete(PARTITIONS)
    elif partitions != load_partitions(machine):
        machine.write(PARTITIONS, codec.to_json(partitions))


def load_reservation(machine: Machine, desired: Desired) -> Reservation:
    """The last good one. With no record, it is the one that was applied."""
    return load(machine, RESERVATION, Reservation) or desired.reservation


def save_reservation(machine: Machine, reservation: Reservation) -> None:
    machine.write(RESERVATION, codec.to_json(reservation), 0o600)


def load_attempt(machine: Machine) -> Attempt | None:
    return load(machine, ATTEMPT, Attempt)


def save_attempt(machine: Machine, attempt: Attempt) -> None:
    machine.write(ATTEMPT, codec.to_json(attempt), 0o600)


def load_journal(machine: Machine) -> Journal | None:
    return load(machine, JOURNAL, Journal, "Delete it, and apply again.")


def save_journal(machine: Machine, journal: Journal) -> None:
    machine.write(JOURNAL, codec.to_json(journal), 0o600)


def close_journal(machine: Machine) -> None:
    # The journal's removal is the commit. Nothing after it may fail, not even its own sync.
    try:
        machine.delete(JOURNAL)
    except OSError:
        if machine.exists(JOURNAL):
            raise
    for path in (OLD_PROGRAM, GUARD_PROGRAM):
        with contextlib.suppress(OSError):
            machine.delete(path)
    for path in (JOURNAL, OLD_PROGRAM, GUARD_PROGRAM, LEDGER, CHECKPOINT):
        machine.discard_draft(path)
    machine.delete_if_empty(layout.STATE_DIR)


@contextlib.contextmanager
def locked(machine: Machine, patience: float) -> Iterator[None]:
    descriptor = os.open(machine.path(layout.LOCK), os.O_RDWR | os.O_CREAT, 0o600)
    deadline = machine.now() + patience
    try:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if machine.now() >= deadline:
                cause = "another nodetune command is changing this node"
                raise BusyError(f"{cause}\nWait for it, and try again.")
            machine.sleep(0.2)
        yield
    finally:
        os.close(descriptor)
