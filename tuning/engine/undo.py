"""The end of a transaction: closing its journal, or going back by it. The caller holds the lock."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace

from tuning.engine import backups, incidents
from tuning.engine.executor import drivers_for, execute
from tuning.engine.incidents import UNBLOCK, Incident
from tuning.engine.probe import BOOT_ID
from tuning.engine.round import run_once
from tuning.features import EVERY_FEATURE
from tuning.features.contract import BEFORE_WRITES
from tuning.host import store, systemd
from tuning.host.kubelet import health
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.kube.kubelet_config import own_fields
from tuning.model.ledger import Ledger
from tuning.model.setting import FILES, VOLATILE, Change, Kind


class Undo:
    def __init__(
        self, machine: Machine, journal: store.Journal, program: bytes, booting: bool
    ) -> None:
        self._machine, self._journal = machine, journal
        self._program, self._booting = program, booting

    def run(self, cause: str) -> None:
        """Go back, and leave word of it. `cause` is empty for a change that was interrupted.

        The journal stays open until every file is old again. Raises HostError if that must wait,
        or if some other step failed.
        """
        machine, journal = self._machine, self._journal
        rebooted = journal.boot_id != machine.value(BOOT_ID)
        incident, earlier = Incident(journal.change, cause, rebooted), incidents.load(machine)
        if earlier and earlier.change == journal.change:
            incident = replace(incident, cause=cause or earlier.cause)
        try:
            if earlier and earlier.unwritable:
                # The agent tries each period, which must not restart kubelet each period.
                backups.require_writable(machine, earlier.unwritable)
            failures = "\n".join(self._restore(rebooted))
            # A failure has been told to its own command. A node that was never tuned keeps nothing.
            lasting = not cause and journal.ledger.current.intent is not None
            incidents.record(machine, replace(incident, failures=failures), lasting)
            with backups.restoring(machine, store.JOURNAL):
                close(machine, journal)
        except backups.UnwritableError as error:
            if self._journal.kubelet_stopped and not self._booting:
                with contextlib.suppress(HostError):
                    systemd.control(machine, "start", journal.kubelet.unit)
            blocked = replace(incident, failures=str(error), unwritable=error.path)
            incidents.record(machine, blocked)
            raise HostError(f"a change cannot be undone yet: {error}\n{UNBLOCK}") from None
        tidy(machine, journal.ledger, journal.made_directories)
        if failures:  # the ledger is old again, so these are plain drift, to report or repair
            raise HostError(f"going back failed in part: {failures}")

    def _restore(self, rebooted: bool) -> list[str]:
        """Returns the failures that it went on past."""
        machine, journal = self._machine, self._journal
        for path in files_of(machine, journal):
            machine.discard_draft(path)
        # The kernel forgets at a reboot, and disks may have swapped names.
        undo = [each for each in journal.undo if not (rebooted and each.target.kind in VOLATILE)]
        programs = filter(None, [self._program, machine.read_bytes(store.OLD_PROGRAM)])
        failures: list[str] = []

        def attempt(step: Callable[[], None]) -> None:
            try:
                step()
            except (OSError, HostError) as error:
                failures.append(describe(error))

        # The journal does not say which features the change used, so all take part.
        drivers = drivers_for(machine, journal.kubelet.unit, programs)
        for driver in drivers.values():
            driver.discard_drafts()
        for prepare in BEFORE_WRITES.of(EVERY_FEATURE):
            attempt(functools.partial(prepare, machine, journal.ledger.current))
        for kind in FILES:
            drivers[kind] = backups.RestoringDriver(machine, drivers[kind])
        restore_kubelet = functools.partial(self._restore_kubelet, undo, rebooted)
        execute(machine, drivers, undo, restore_kubelet, not self._booting, attempt)
        if store.load_ledger(machine) != journal.ledger:
            with backups.restoring(machine, store.LEDGER):
                store.save_ledger(machine, journal.ledger)
        return failures

    def _restore_kubelet(self, undo: Sequence[Change], rebooted: bool) -> None:
        machine, journal = self._machine, self._journal
        config = journal.kubelet.running
        # A boot that could not undo the files has started kubelet with them.
        has_read_them = rebooted and any(each.target.kind is Kind.KUBELET for each in undo)
        restarts = config and (journal.kubelet_stopped or has_read_them) and not self._booting
        if restarts:
            self._journal = replace(journal, kubelet_stopped=True)
            systemd.control(machine, "stop", journal.kubelet.unit)
        for path, text in journal.state_files.items():
            with backups.restoring(machine, path):
                if text is None:
                    machine.delete(path)
                elif text != machine.read(path):
                    machine.write(path, text, 0o600)
        old = journal.ledger.current
        if old.pod_scheme and store.load_checkpoint(machine) != journal.checkpoint:
            with backups.restoring(machine, store.CHECKPOINT):
                store.save_checkpoint(machine, journal.checkpoint)
        try:
            reservation = store.load_reservation(machine, old)
            run_once(machine, undo, old, reservation, journal.kubelet, None, EVERY_FEATURE)
        finally:
            if restarts and config:
                # A timeout too short for the new kubelet must not condemn the old one.
                timeout = max(journal.health_timeout, 120)
                health.start_and_watch(machine, journal.kubelet.unit, config, timeout)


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
