"""Forgetting the last attempt, once another profile is in force or the node follows no more."""

import contextlib

from tuning.features.follow.published import identity
from tuning.host import store
from tuning.host.machine import Machine
from tuning.model.intent import Intent
from tuning.model.ledger import Desired
from tuning.model.snapshot import Kubelet


def after_commit(
    machine: Machine, before: Desired, after: Desired, kubelet: Kubelet
) -> tuple[str, ...]:
    old, new = (each.intent or Intent() for each in (before, after))
    is_rollback = store.load_ledger(machine).previous is None
    if new.follow is None or (identity(new) not in ("", identity(old)) and not is_rollback):
        with contextlib.suppress(OSError):
            machine.delete(store.ATTEMPT)
    return ()
