"""The end of a transaction, whether it commits or is undone."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Sequence

from tuning.engine import backups
from tuning.host import store
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.kube.kubelet_config import own_fields
from tuning.model.ledger import Ledger


def files_of(machine: Machine, journal: store.Journal) -> list[str]:
    """All that an undo may have to write."""
    targets = (each.target for each in journal.undo if each.target.kind in backups.FILE_KINDS)
    changed = (backups.file_of(machine, each) for each in targets)
    return [*changed, *journal.state_files, store.LEDGER, store.CHECKPOINT]


def close(machine: Machine, journal: store.Journal) -> None:
    """The backups go first, since only the journal knows where they are."""
    backups.discard(machine, files_of(machine, journal))
    store.close_journal(machine)


def tidy(machine: Machine, ledger: Ledger, directories: Sequence[str]) -> None:
    for directory in sorted(directories, reverse=True):
        machine.delete_if_empty(directory)
    with contextlib.suppress(OSError):  # the outcome is decided, and this cannot change it
        if ledger.current.intent:
            machine.write(layout.BOOTED, "")
        else:
            machine.delete(layout.BOOTED)
    if not own_fields(ledger.current):
        shutil.rmtree(machine.path(layout.STARTED_DROP_INS), ignore_errors=True)
