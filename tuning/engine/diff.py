"""What must change to reach a wanted state, and what each change costs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tuning.features import in_use
from tuning.features.contract import CHANGES, WARNINGS, Diff
from tuning.model import codec, layout
from tuning.model.layout import AGENT
from tuning.model.ledger import Desired, Ledger
from tuning.model.live import Live
from tuning.model.setting import (
    MISSING,
    NO_DRIVER,
    UNKNOWN,
    Change,
    Impact,
    Kind,
    Setting,
    Target,
    Trigger,
)
from tuning.model.snapshot import Snapshot

UNDER_WAY = "A change is under way, or was interrupted and will be undone first."
_NO_LONGER = "no longer wanted"


def values_of(snapshot: Snapshot, live: Live | None) -> dict[str, str]:
    return {**snapshot.values, **(live.values if live else {})}


def changes_to(desired: Desired, snapshot: Snapshot, live: Live | None) -> list[Change]:
    """`live` is None offline, where pods and kubelet's state files are unknown."""
    values = values_of(snapshot, live)
    changes = [*_removals(desired, snapshot, values), *_updates(desired, snapshot, values, live)]
    diff = Diff(desired, snapshot, live, changes)
    for hook in CHANGES.of(in_use(desired.intent, snapshot)):
        hook(diff)
    return sorted(diff.changes, key=lambda each: each.impact is Impact.REBOOT)


def _updates(
    desired: Desired, snapshot: Snapshot, values: dict[str, str], live: Live | None
) -> Iterator[Change]:
    held = {setting.target: setting.value for setting in snapshot.ledger.current.settings}
    for setting in desired.settings:
        target = setting.target
        found = values.get(str(target))
        # A cgroup that does not exist yet will be born with what its drop-in holds.
        if found is None and (target.kind is Kind.CGROUP or (target == AGENT and live is None)):
            found = held.get(target)
        if found is None and target.kind is Kind.KERNEL:
            found = UNKNOWN
        if target.kind not in NO_DRIVER and found not in (setting.value, MISSING):
            reason, triggers = setting.reason, setting.triggers
            yield Change(target, found, setting.value, Impact.LIVE, reason, triggers)


def _removals(desired: Desired, snapshot: Snapshot, values: dict[str, str]) -> Iterator[Change]:
    wanted = {setting.target for setting in desired.settings}
    for setting in _ours_now(snapshot, values):
        target = setting.target
        if target in wanted or target.kind in NO_DRIVER:
            continue
        found = values.get(str(target))
        original = snapshot.ledger.originals.get(str(target))
        if target.kind is Kind.CGROUP:
            yield Change(target, found or setting.value, None, Impact.LIVE, _NO_LONGER)
        elif target.kind is Kind.KERNEL and (original is None or found == MISSING):
            continue
        elif found is not None and found != original:
            yield Change(target, found, original, Impact.LIVE, _NO_LONGER, setting.triggers)


def _ours_now(snapshot: Snapshot, values: dict[str, str]) -> list[Setting]:
    """What the ledger lists, and any of our files that it does not, as after an image build."""
    settings = {str(setting.target): setting for setting in snapshot.ledger.current.settings}
    for path, text in values.items():
        if layout.is_ours(path) and path not in settings:
            for stray in _stray_settings(path, text):
                settings.setdefault(str(stray.target), stray)
    for target in (AGENT, layout.BOOT_LOADER):
        if str(target) in values:
            settings.setdefault(str(target), Setting(target, "", ""))
    return list(settings.values())


def _stray_settings(path: str, text: str) -> Iterator[Setting]:
    yield Setting(layout.own_target(path), text, "", (Trigger.RELOAD,))
    for attribute, _, value in (line.partition("=") for line in text.splitlines()):
        if attribute in (layout.CPUS, layout.MEMS) and value:
            unit = path.split("/")[-2].removesuffix(".d")
            yield Setting(Target(Kind.CGROUP, unit, attribute), value, "")


def diff_warnings(
    changes: Sequence[Change], desired: Desired, snapshot: Snapshot, live: Live | None
) -> list[str]:
    diff = Diff(desired, snapshot, live, list(changes))
    hooks = WARNINGS.of(in_use(desired.intent, snapshot))
    interruption = [live.incident or UNDER_WAY] if live and live.interrupted else []
    return [*(warning for hook in hooks for warning in hook(diff)), *interruption]


def needs_drain(changes: Sequence[Change]) -> str:
    """The reasons, or nothing."""
    return "; ".join(dict.fromkeys(each.reason for each in changes if each.impact is Impact.DRAIN))


def drain_refusal(changes: Sequence[Change]) -> str | None:
    why = needs_drain(changes)
    fix = "Nothing was changed. Drain the node (`kubectl drain`), then add `--allow drain`."
    return f"this change needs a drain: {why}\n{fix}" if why else None


def undoing(changes: Sequence[Change], ledger: Ledger) -> list[Change]:
    """The changes that lead back. A cgroup goes back to its owner's value, not to a reading."""
    held = {setting.target: setting.value for setting in ledger.current.settings}
    return [
        replace(
            change,
            before=change.after,
            after=held.get(change.target) if change.target.kind is Kind.CGROUP else change.before,
        )
        for change in changes
        if change.target.kind not in (Kind.STATE, Kind.POD, Kind.COMMAND_LINE)
        and not (change.target.kind is Kind.KERNEL and change.before == UNKNOWN)
    ]


def fingerprint(snapshot: Snapshot, digest: Callable[[list[object]], str] = codec.digest) -> str:
    """Of the facts that a plan rests on. Drift, which the agent may repair meanwhile, is out."""
    topology = snapshot.topology
    return digest([topology.cores, topology.nodes, snapshot.kubelet, snapshot.ledger])
