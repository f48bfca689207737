"""The ledger, the journal, what the agent must remember, and the lock."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Optional, TypeVar

from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.errors import HostError
from tuning.model.kube.partition import Partitions
from tuning.model.kube.placement import Checkpoint
from tuning.model.ledger import LEDGER_VERSION, Desired, Ledger
from tuning.model.reservation import Reservation
from tuning.model.setting import Change
from tuning.model.snapshot import Kubelet

LEDGER = f"{layout.STATE_DIR}/ledger.json"
JOURNAL = f"{layout.STATE_DIR}/journal.json"
OLD_PROGRAM = f"{layout.STATE_DIR}/journal.pyz"
GUARD_PROGRAM = "/run/nodetune.guard"
CHECKPOINT = f"{layout.STATE_DIR}/pods.json"
QUOTAS = "/run/nodetune.quotas"  # like the cgroups that it describes, it ends with the boot
PARTITIONS = "/run/nodetune.partitions"
FIRST_LIMITS = "/run/nodetune.limits"
RESERVATION = f"{layout.STATE_DIR}/reservation.json"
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


def _load(machine: Machine, path: str, kind: type[T], fix: str) -> T | None:
    if not machine.exists(path):
        return None
    try:
        data = json.loads(machine.read(path) or "")
        if data["version"] > LEDGER_VERSION:
            raise HostError(f"{path} was written by a newer nodetune\nUpgrade nodetune.")
        return codec.decode(kind, data)
    except (ValueError, LookupError, TypeError) as error:
        raise HostError(f"{path} is damaged: {error}\n{fix}") from None


def load_ledger(machine: Machine) -> Ledger:
    fix = "Delete it, and apply again. Its record of disks' and flags' first values is lost."
    return _load(machine, LEDGER, Ledger, fix) or Ledger()


def save_ledger(machine: Machine, ledger: Ledger) -> None:
    if ledger.current.intent is None:
        machine.delete(LEDGER)
    else:
        machine.write(LEDGER, codec.to_json(ledger), 0o600)


def load_checkpoint(machine: Machine) -> Checkpoint | None:
    """None where it is absent or damaged: the live cgroups can stand in for it."""
    try:
        return _load(machine, CHECKPOINT, Checkpoint, "")
    except HostError:
        return None


def save_checkpoint(machine: Machine, checkpoint: Checkpoint | None) -> None:
    if checkpoint is None:
        machine.delete(CHECKPOINT)
    else:
        machine.write(CHECKPOINT, json.dumps(codec.encode(checkpoint)), 0o600)


def load_quotas(machine: Machine) -> dict[str, str]:
    """The CFS quotas that were lifted, by cgroup."""
    return dict(re.findall(r"^(\S+) (\d+ [1-9]\d*)$", machine.value(QUOTAS), re.MULTILINE))


def save_quotas(machine: Machine, quotas: dict[str, str]) -> None:
    if quotas:
        machine.write(QUOTAS, "".join(f"{cgroup} {quota}\n" for cgroup, quota in quotas.items()))
    else:
        machine.delete(QUOTAS)


def load_partitions(machine: Machine) -> Partitions:
    """Those that we made, or were about to."""
    try:
        return codec.decode(Partitions, json.loads(machine.value(PARTITIONS)))
    except ValueError:
        return Partitions()


def save_partitions(machine: Machine, partitions: Partitions) -> None:
    if partitions == Partitions():
        machine.delete(PARTITIONS)
    elif partitions != load_partitions(machine):
        machine.write(PARTITIONS, codec.to_json(partitions))


def load_first_limits(machine: Machine) -> dict[tuple[str, str], int | None]:
    """What reclaimed pods had before the agent wrote, by cgroup and name."""
    lines = re.findall(r"^(\S+) (\w+) (\d+|None)$", machine.value(FIRST_LIMITS), re.MULTILINE)
    return {
        (cgroup, name): int(value) if value.isdigit() else None
        for cgroup, name, value in lines
        if name in layout.LIMITS
    }


def save_first_limits(machine: Machine, limits: dict[tuple[str, str], int | None]) -> None:
    if limits:
        lines = (f"{cgroup} {name} {value}\n" for (cgroup, name), value in limits.items())
        machine.write(FIRST_LIMITS, "".join(lines))
    else:
        machine.delete(FIRST_LIMITS)


def load_reservation(machine: Machine, desired: Desired) -> Reservation:
    """The last good one. With no record, it is the one that was applied."""
    try:
        return codec.decode(Reservation, json.loads(machine.value(RESERVATION)))
    except ValueError:
        return desired.reservation


def save_reservation(machine: Machine, reservation: Reservation) -> None:
    machine.write(RESERVATION, codec.to_json(reservation), 0o600)


def load_journal(machine: Machine) -> Journal | None:
    return _load(machine, JOURNAL, Journal, "Delete it, and apply again.")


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
                raise BusyError(
                    "another nodetune command is changing this node\nWait for it, and try again."
                )
            machine.sleep(0.2)
        yield
    finally:
        os.close(descriptor)
