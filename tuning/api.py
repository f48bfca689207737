"""The public API's functions. None of them changes a machine, and each raises InputError."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from tuning.engine import diff, planner
from tuning.features.cpu.allocate import allocate as allocate_intent
from tuning.features.follow.ownership import as_owned
from tuning.fleet.offline.examine import Snapshots
from tuning.fleet.packaging.program import node_digest
from tuning.model.allocation import Allocation
from tuning.model.errors import InputError
from tuning.model.setting import Change
from tuning.model.snapshot import Snapshot
from tuning.profile import loader
from tuning.profile.documents import check_kubelet_drop_in
from tuning.profile.loader import Profile


@dataclass(frozen=True)
class MachinePlan:
    allocation: Allocation
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]


def load_profile(path: str | os.PathLike[str]) -> Profile:
    return loader.load_profile(Path(path))


def read_machine(path: str | os.PathLike[str]) -> Snapshot:
    """From a snapshot, or from a folder that holds a machine's sys/ and proc/."""
    return Snapshots().load(Path(path))


def allocate(profile: Profile, machine: Snapshot) -> Allocation:
    try:
        return allocate_intent(profile.intent, machine.topology)
    except InputError as error:
        raise profile.locate(error) from None


def plan_machine(profile: Profile, machine: Snapshot) -> MachinePlan:
    """As `nodetune plan --machine` does."""
    try:
        intent, digest = as_owned(profile.intent, machine, node_digest())
        plan = planner.plan(intent, machine, digest)
        check_kubelet_drop_in(plan.desired)
        if plan.conflicts:
            raise InputError(*plan.conflicts)
        changes = diff.changes_to(plan.desired, machine, None)
    except InputError as error:
        raise profile.locate(error) from None
    assert plan.desired.allocation, "a plan that fits has one"
    later = diff.diff_warnings(changes, plan.desired, machine, None)
    warnings = filter(None, [machine.note, *plan.warnings, *later])
    return MachinePlan(plan.desired.allocation, tuple(changes), tuple(warnings))
