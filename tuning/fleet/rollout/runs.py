"""Each run's record on the controller: the hosts that it started on, and how far each got.

A record is lines of JSON, only ever appended to, so a kill can cost no more than the last one.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import BinaryIO, TypeVar

from tuning.fleet.job import Goal, Transition
from tuning.model import codec
from tuning.model.errors import refusal
from tuning.model.formats import NewerFormatError, newer_file
from tuning.model.intent import Intent
from tuning.profile.yaml_file import require_no_conflict
from tuning.profile.yaml_reader import error_at

FOLDER_VARIABLE = "NODETUNE_RUNS"
LAST = "last"
_ID = r"[0-9]{8}-[0-9]{6}-[0-9a-f]{4}"
_OPEN, _FINISHED = ".open.jsonl", ".jsonl"

T = TypeVar("T")


class Stage(str, Enum):
    STARTED = "started"  # it may have changed, and has not passed the gate
    PASSED = "passed"
    RESTORED = "restored"  # it is as it was before


@dataclass(frozen=True)
class HostRecord:
    address: str  # two inventories may use one name
    stage: Stage
    transition: Transition


@dataclass(frozen=True)
class _Line:
    """`before` and `after` are digests. The first line that uses one has its profile."""

    goal: Goal
    host: str
    address: str
    stage: Stage
    before: str
    after: str
    profiles: dict[str, Intent] = field(default_factory=dict)


def runs_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(os.environ.get(FOLDER_VARIABLE) or Path(state, "nodetune/runs"))


class Run:
    def __init__(self, goal: Goal, path: Path | None = None) -> None:
        stamp = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        self.goal, self._path = goal, path or runs_folder() / f"{stamp}{_OPEN}"
        self.hosts: dict[str, HostRecord] = {}
        self._profiles: dict[str, Intent] = {}
        self._file: BinaryIO | None = None
        self._size = 0  # of the whole lines that were read

    @property
    def id(self) -> str:
        return self._path.name.partition(".")[0]

    def at(self, *stages: Stage) -> dict[str, HostRecord]:
        return {name: record for name, record in self.hosts.items() if record.stage in stages}

    @property
    def changed(self) -> dict[str, HostRecord]:
        """Or may have."""
        return self.at(Stage.STARTED, Stage.PASSED)

    def transition_at(self, host: str, address: str) -> Transition:
        record = self.hosts[host]
        if record.address != address:
            cause = f"run {self.id} changed {host} at {record.address}, not at {address}"
            raise refusal("--run", cause, "Give the target that it was made with.")
        return record.transition

    def is_resumed_by(self, goal: Goal, plans: Mapping[tuple[str, str], Transition]) -> bool:
        """`plans` are by host name and address."""
        earlier = {(name, each.address): each.transition for name, each in self.hosts.items()}
        shared = earlier.keys() & plans.keys()
        agree = all(earlier[host].is_continued_by(plans[host]) for host in shared)
        return goal is self.goal and bool(shared) and agree

    def lock(self) -> None:
        """Raises InputError unless this process alone can write the record."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("a+b", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._file.seek(0)
            if self._file.read().rfind(b"\n") + 1 != self._size:
                raise BlockingIOError  # it went on while this command waited for its answer
            self._file.truncate(self._size)
        except BlockingIOError:
            self._close()
            cause = f"another command has taken up run {self.id}"
            raise refusal("", cause, "Let it end, and try again.") from None
        except OSError as error:
            self._close()
            cause = f"the run cannot be recorded in {self._path.parent}: {error.strerror}"
            fix = f"Set {FOLDER_VARIABLE} to a folder that you can write."
            raise refusal("", cause, fix) from None

    def note(self, host: str, record: HostRecord) -> None:
        assert self._file, "a run is locked before it is written"
        (before, after), new = self._keyed(record.transition)
        line = _Line(self.goal, host, record.address, record.stage, before, after, new)
        rest = f"{json.dumps(codec.encode(line))}\n".encode()
        while rest:
            rest = rest[self._file.write(rest) :]
        os.fsync(self._file.fileno())
        self._learn(line)

    def _keyed(self, transition: Transition) -> tuple[list[str], dict[str, Intent]]:
        """The digests of its two profiles, and those profiles that the record lacks."""
        intents = transition.before, transition.after
        keys = [codec.digest(each)[:16] if each else "" for each in intents]
        used = zip(keys, intents)
        return keys, {key: intent for key, intent in used if intent and key not in self._profiles}

    def release(self, is_finished: bool) -> None:
        """A run that is not finished can be resumed."""
        with contextlib.suppress(OSError):  # at worst, the next run checks these hosts again
            if self._file and not self.hosts:
                self._path.unlink()
            elif is_finished:
                self._path = self._path.rename(self._path.with_name(f"{self.id}{_FINISHED}"))
        self._close()

    def _close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _learn(self, line: _Line) -> None:
        self._profiles.update(line.profiles)
        before, after = (self._profiles[key] if key else None for key in (line.before, line.after))
        self.goal = line.goal
        self.hosts[line.host] = HostRecord(line.address, line.stage, Transition(before, after))

    @classmethod
    def read(cls, path: Path) -> Run:
        run = cls(Goal.APPLY, path)
        for number, text in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
            try:
                run._learn(codec.decode(_Line, json.loads(text)))
                run._size += len(text) + 1
            except NewerFormatError as error:
                raise newer_file(f"{path}:{number}", error) from None
            except (ValueError, KeyError, RecursionError) as error:
                require_no_conflict(path.read_text("utf-8", "replace"), str(path))
                cause, fix = f"this run's record is damaged: {error}", "Delete the file."
                raise error_at(f"{path}:{number}", cause, fix) from None
        return run


def _records(ending: str) -> list[Path]:
    """The latest to be written comes first."""
    found = runs_folder().glob(f"*{ending}")
    paths = (each for each in found if re.match(_ID, each.name) and each.stat().st_size)
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def resumed_or_new(goal: Goal, plans: Mapping[tuple[str, str], Transition]) -> Run:
    unfinished = map(Run.read, _records(_OPEN))
    return next((run for run in unfinished if run.is_resumed_by(goal, plans)), None) or Run(goal)


def run_to_undo(wanted: str) -> Run:
    """`wanted` is an id, or LAST for the latest apply that changed a host."""
    paths = {path.name.partition(".")[0]: path for path in _records(_FINISHED)}
    fix = f"A record stays on the machine that ran it; {FOLDER_VARIABLE} names its folder."
    return chosen_to_undo(wanted, paths, Run.read, str(runs_folder()), fix)


def chosen_to_undo(
    wanted: str, stored: Mapping[str, T], read: Callable[[T], Run], where: str, fix: str
) -> Run:
    """`stored` is by id, the latest first."""
    ids = list(stored)
    for run in (read(stored[id_]) for id_ in ids if wanted in (LAST, id_)):
        if run.goal is Goal.APPLY and run.changed:
            return run
        if wanted != LAST and run.goal is Goal.APPLY:
            raise refusal("--run", f"run {wanted} changed no host", "There is nothing to undo.")
        if wanted != LAST:
            cause = f"run {wanted} was a {run.goal.value}, and only an apply can be rolled back"
            raise refusal("--run", cause, "Apply the profile again.")
    what = "an apply" if wanted == LAST else f"run {wanted}"
    latest = f"The latest runs are {', '.join(ids[:5])}.\n" if ids else ""
    raise refusal("--run", f"{where} has no record of {what}", latest + fix)
