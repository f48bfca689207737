"""A node's live state against a wanted state."""

from collections.abc import Sequence

from tuning.engine.diff import changes_to, needs_drain, values_of
from tuning.features import EVERY_FEATURE, in_use
from tuning.features.contract import CHECKS
from tuning.model.errors import Problem
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.setting import APPLY, NO_DRIVER, Change, Check, Impact, Kind, Setting, Status
from tuning.model.snapshot import Snapshot


def verify(
    desired: Desired, snapshot: Snapshot, live: Live, conflicts: Sequence[Problem] = ()
) -> list[Check]:
    changes = {change.target: change for change in changes_to(desired, snapshot, live)}
    drain, values = needs_drain(list(changes.values())), values_of(snapshot, live)
    plain = {str(each.target): _held(each, values) for each in desired.settings}
    plain.update(
        (str(target), _failed(each, drain))
        for target, each in changes.items()
        if target.kind is not Kind.POD  # their features say more than a change can
    )
    others = []
    features = {*in_use(desired.intent, snapshot), *live.features}
    for hook in CHECKS.of(each for each in EVERY_FEATURE if each in features):
        for check in hook(desired, snapshot, live, changes):
            if check.target in plain:
                plain[check.target] = check
            else:
                others.append(check)
    others += [
        Check("other writers", Status.DRIFT, None, each.cause, each.fix, decisive=False)
        for each in conflicts
    ]
    return [*plain.values(), *others]


def _held(setting: Setting, values: dict[str, str]) -> Check:
    """For a setting with no change due."""
    name = str(setting.target)
    found = setting.value if setting.target.kind in NO_DRIVER else values.get(name)
    return Check(name, Status.OK, setting.value, found)


def _failed(change: Change, drain: str) -> Check:
    name = str(change.target)
    if change.impact is Impact.LIVE:
        return Check(name, Status.DRIFT, change.after, change.before, APPLY)
    if drain:
        advice = f"Drain the node, then run `nodetune apply --allow drain`: {drain}."
        return Check(name, Status.PENDING, change.after, change.before, advice)
    why = f"{change.reason}. " if change.target.kind is Kind.STATE else ""
    return Check(
        name, Status.DRIFT, change.after, change.before, f"{why}{APPLY} It restarts kubelet."
    )
