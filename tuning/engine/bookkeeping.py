"""How a transaction changes the ledger."""

from collections.abc import Sequence
from dataclasses import replace

from tuning.features import in_use
from tuning.features.contract import REMEMBER
from tuning.model.ledger import Desired, Ledger
from tuning.model.setting import MISSING, VOLATILE, Kind
from tuning.model.snapshot import Snapshot


def next_ledger(
    snapshot: Snapshot, desired: Desired, made_directories: Sequence[str], is_rollback: bool
) -> Ledger:
    old = snapshot.ledger
    if desired.intent is None:
        return Ledger()
    previous = old.previous
    if is_rollback:
        previous = None  # so that running a rollback twice does not go back twice
    elif desired.intent != old.current.intent:
        previous = Desired(old.current.intent, pins=old.current.pins)
    before_us = {**snapshot.values, **old.originals}
    knobs = [str(each.target) for each in desired.settings if each.target.kind in VOLATILE]
    originals = {knob: before_us[knob] for knob in knobs if before_us.get(knob, MISSING) != MISSING}
    made = tuple(sorted({*old.made_directories, *made_directories}))
    ledger = Ledger(current=desired, previous=previous, originals=originals, made_directories=made)
    for hook in REMEMBER.of(in_use(desired.intent, snapshot)):
        ledger = hook(ledger, snapshot)
    return ledger


def after_hot_plug(snapshot: Snapshot) -> Ledger:
    """A disk that does not have our value is not the one that we gave it to."""
    ledger = snapshot.ledger
    disks = (each for each in ledger.current.settings if each.target.kind is Kind.DISK)
    strange = {
        str(each.target) for each in disks if snapshot.values.get(str(each.target)) != each.value
    }
    settings = tuple(each for each in ledger.current.settings if str(each.target) not in strange)
    originals = {knob: value for knob, value in ledger.originals.items() if knob not in strange}
    return replace(ledger, current=replace(ledger.current, settings=settings), originals=originals)


def after_reboot(ledger: Ledger) -> Ledger:
    """The kernel has forgotten its knobs, and disks may have swapped names."""
    settings = tuple(each for each in ledger.current.settings if each.target.kind not in VOLATILE)
    return replace(ledger, current=replace(ledger.current, settings=settings), originals={})
