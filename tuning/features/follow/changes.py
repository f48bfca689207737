"""Whether a following node takes a change by itself, and which profile it must not take again."""

from collections.abc import Iterator
from dataclasses import replace

from tuning.features.contract import Diff
from tuning.features.follow.bounds import why_it_waits
from tuning.features.follow.published import identity
from tuning.model.intent import Intent
from tuning.model.ledger import Desired, Ledger
from tuning.model.setting import Change, Impact, Kind
from tuning.model.snapshot import Snapshot


def overdue(changes: list[Change], desired: Desired, held: Desired) -> list[Change]:
    """The reboot that the node awaits already, whatever becomes of `desired`."""
    before, after = (
        [each.value for each in state.settings if each.target.kind is Kind.COMMAND_LINE]
        for state in (held, desired)
    )
    is_same = before == after
    return [each for each in changes if is_same and each.target.kind is Kind.COMMAND_LINE]


def waits(changes: list[Change], desired: Desired, held: Desired) -> str:
    follow = held.intent and held.intent.follow
    if not follow:
        return ""
    if _evicts(desired) not in (None, _evicts(held)) and Impact.DRAIN not in follow.allow:
        return "it changes which pods the agent evicts, and `drain` is not in `follow.allow`"
    return why_it_waits(changes, overdue(changes, desired, held), follow)


def _evicts(state: Desired) -> object:
    """When the agent evicts, and all that can make a pod its victim. None where it never does."""
    intent = state.intent or Intent()
    eviction = intent.colocation.eviction
    return eviction and (eviction, intent.qos, intent.reclaim_best_effort)


def warnings(diff: Diff) -> Iterator[str]:
    held = diff.snapshot.ledger.current
    is_new = identity(diff.desired.intent or Intent()) not in (
        "",
        identity(held.intent or Intent()),
    )
    if is_new and (why := waits(diff.changes, diff.desired, held)):
        yield f"The node does not take this by itself: {why}."


def remember(ledger: Ledger, snapshot: Snapshot) -> Ledger:
    old = snapshot.ledger
    before, after = (identity(each.current.intent or Intent()) for each in (old, ledger))
    if before == after:
        return replace(ledger, rolled_back=old.rolled_back if ledger.follows else "")
    # Only a rollback leaves no step back.
    return replace(ledger, rolled_back=before if ledger.previous is None else "")
