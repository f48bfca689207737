"""One change to a node, whole or not at all. The caller holds the lock."""

from __future__ import annotations

import contextlib
import functools
import itertools
import posixpath
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace

from tuning.engine import backups, incidents
from tuning.engine.bookkeeping import next_ledger
from tuning.engine.diff import changes_to, undoing
from tuning.engine.executor import drivers_for, execute
from tuning.engine.probe import probe
from tuning.engine.round import run_once
from tuning.engine.undo import Undo, close, files_of, tidy
from tuning.engine.verify import verify
from tuning.features import in_use
from tuning.features.contract import AFTER_COMMIT, BEFORE_WRITES
from tuning.host import store, systemd
from tuning.host.kubelet import health
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY
from tuning.model.kube.kubelet_config import configured, own_fields
from tuning.model.kube.pod import Pod
from tuning.model.layout import AGENT
from tuning.model.ledger import LEDGER_VERSION, Desired
from tuning.model.live import Live
from tuning.model.setting import FILES, Change, Check, Impact, Kind, Status
from tuning.model.snapshot import Fields, Kubelet, Snapshot
from tuning.model.wire import Outcome, Result

_VERIFY_ATTEMPTS = 3
# systemd starts the agent, and the agent sees to the next boot's arguments: a fault in those must
# not leave this boot untuned.
_AFTER_BOOT = tuple(map(str, (AGENT, layout.BOOT_LOADER, layout.COMMAND_LINE)))


class Transaction:
    """At boot, systemd starts the agent and kubelet after us, so `booting` leaves both alone."""

    def __init__(self, machine: Machine, program: bytes, booting: bool = False) -> None:
        self._machine, self._program, self._booting = machine, program, booting
        self._deferred = _AFTER_BOOT if booting else ()

    def run(
        self, desired: Desired, snapshot: Snapshot, live: Live, is_rollback: bool = False
    ) -> Outcome:
        machine = self._machine
        due = changes_to(desired, snapshot, live)
        changes = [each for each in due if str(each.target) not in self._deferred]
        made = self._missing_directories(changes)
        ledger = next_ledger(snapshot, desired, made, is_rollback)
        has_work = any(each.impact is not Impact.REBOOT for each in changes)
        if not has_work and ledger == snapshot.ledger and not self._booting:
            with contextlib.suppress(OSError):
                incidents.clear(machine)
            checks = verify(desired, snapshot, live)
            return Outcome(Result.UNCHANGED, None, tuple(changes), tuple(checks))
        is_newly_fit = snapshot.unfit_reservation == replace(desired.reservation, cpus=EMPTY)
        self._reservation = desired.reservation if is_newly_fit else snapshot.reservation
        intent = desired.intent or snapshot.ledger.current.intent
        self._journal = store.Journal(
            version=LEDGER_VERSION,
            boot_id=live.boot_id,
            undo=tuple(undoing(changes, snapshot.ledger)),
            ledger=snapshot.ledger,
            kubelet=snapshot.kubelet,
            health_timeout=intent.kubelet.health_timeout if intent else 120,
            made_directories=made,
            checkpoint=store.load_checkpoint(machine),
            change=incidents.name_change(desired),
        )
        self._features = features = in_use(desired.intent, snapshot, live.pods, machine.exists)
        try:
            self._open_journal(changes)
            for prepare in BEFORE_WRITES.of(features):
                prepare(machine, desired)
            config = configured(snapshot.kubelet, own_fields(desired))
            drivers = drivers_for(machine, snapshot.kubelet.unit, [self._program], features)
            restart = functools.partial(self._restart, changes, config, desired, live.listed_pods)
            execute(machine, drivers, changes, restart, not self._booting)
            store.save_ledger(machine, ledger)
            checks = self._verified(desired)
            close(machine, self._journal)
        except Exception as error:  # whatever it was, the node must not stay half changed
            return self._give_up(describe(error), changes)
        tidy(machine, ledger, snapshot.ledger.made_directories)
        before, kubelet = snapshot.ledger.current, snapshot.kubelet
        said = [finish(machine, before, desired, kubelet) for finish in AFTER_COMMIT.of(features)]
        warnings = tuple(itertools.chain.from_iterable(said))
        return Outcome(Result.CHANGED, None, tuple(changes), tuple(checks), warnings)

    def settle(self, cause: str = "") -> bool:
        """Undo the transaction whose journal is open, if there is one."""
        journal = store.load_journal(self._machine)
        if journal is None:
            store.close_journal(self._machine)  # a kill may have come just before it was written
            return False
        Undo(self._machine, journal, self._program, self._booting).run(cause)
        return True

    def _give_up(self, cause: str, changes: Sequence[Change]) -> Outcome:
        try:
            if not self.settle(cause):
                return Outcome(Result.FAILED, f"{cause}\nNothing was changed.")
        except (OSError, HostError) as error:
            return Outcome(Result.FAILED, f"{cause}\nAlso, {describe(error)}", tuple(changes))
        return Outcome(Result.ROLLED_BACK, f"{cause}\nThe node is back as it was.", tuple(changes))

    def _missing_directories(self, changes: Sequence[Change]) -> tuple[str, ...]:
        missing = set()
        for change in changes:
            if change.after is not None and change.target.kind in FILES:
                directory = posixpath.dirname(change.target.name)
                while not self._machine.exists(directory):
                    missing.add(directory)
                    directory = posixpath.dirname(directory)
        return tuple(sorted(missing))

    def _open_journal(self, changes: Sequence[Change]) -> None:
        if not self._booting:
            incidents.clear(self._machine)
            post_guard(self._machine, self._program)
        old_program = self._machine.read_bytes(layout.PROGRAM)
        if old_program is not None and any(each.target.kind is Kind.PROGRAM for each in changes):
            self._machine.write(store.OLD_PROGRAM, old_program, 0o600)
        store.save_journal(self._machine, self._journal)
        backups.keep(self._machine, files_of(self._machine, self._journal))

    def _amend_journal(self, journal: store.Journal) -> None:
        self._journal = journal
        store.save_journal(self._machine, journal)

    def _restart(
        self,
        changes: Sequence[Change],
        config: Fields,
        desired: Desired,
        pods: Sequence[Pod] | None,
    ) -> None:
        """Pods move while kubelet is stopped, so that a static policy cannot pin them again."""
        machine, kubelet = self._machine, self._journal.kubelet
        concerned = [each for each in changes if each.target.kind in (Kind.KUBELET, Kind.STATE)]
        place_pods = functools.partial(
            run_once, machine, changes, desired, self._reservation, kubelet, pods, self._features
        )
        if not concerned:
            place_pods()
            return
        needs_restart = any(each.impact is not Impact.LIVE for each in concerned)
        restarts = kubelet.running is not None and needs_restart
        if restarts:
            self._amend_journal(replace(self._journal, kubelet_stopped=True))
            systemd.control(machine, "stop", kubelet.unit)
        # Only now, since a running kubelet may write them at any moment.
        state_files = {path: machine.read(path) for path in _state_paths(kubelet)}
        self._amend_journal(replace(self._journal, state_files=state_files))
        backups.keep(machine, state_files)
        for change in concerned:
            if change.target.name in state_files:
                machine.delete(change.target.name)
        place_pods()
        if restarts:
            health.start_and_watch(machine, kubelet.unit, config, self._journal.health_timeout)

    def _verified(self, desired: Desired) -> list[Check]:
        """systemd sets up a new pod's cgroup a moment after making it, so look more than once."""
        for _ in range(_VERIFY_ATTEMPTS):
            checks = verify(
                desired, *probe(self._machine, not self._booting, intent=desired.intent)
            )
            decisive = (
                each for each in checks if each.decisive and each.target not in self._deferred
            )
            faults = [each for each in decisive if each.status not in (Status.OK, Status.PENDING)]
            if not faults:
                return checks
            self._machine.sleep(1)
        lines = (f"{each.target} is {each.found}, not {each.wanted}" for each in faults)
        raise HostError("\n".join(lines))


def _state_paths(kubelet: Kubelet) -> list[str]:
    return [f"{kubelet.root_dir}/{name}" for name in (layout.CPU_STATE, layout.MEMORY_STATE)]


def post_guard(machine: Machine, program: bytes) -> None:
    """A unit that undoes the transaction if it is killed. The agent would, but a first apply has
    yet to start it, and a removal stops it."""
    machine.write(store.GUARD_PROGRAM, program, 0o600)
    settle = shlex.join([sys.executable, "-I", store.GUARD_PROGRAM, "settle"])
    # The kernel frees the lock however its holder ends.
    script = f"flock {layout.LOCK} true; test ! -e {store.JOURNAL} || exec {settle}"
    options = ("--quiet", "--collect", "--description=nodetune guard")
    machine.run("systemd-run", *options, "/bin/sh", "-c", script)
