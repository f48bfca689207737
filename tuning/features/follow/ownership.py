"""What a profile from a file, or a step back, comes to on a node that follows."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from tuning.features.follow.bounds import adopted
from tuning.model import layout
from tuning.model.errors import InputError, refusal
from tuning.model.follow import Follow
from tuning.model.intent import Intent
from tuning.model.ledger import Ledger
from tuning.model.snapshot import Snapshot

TAKE_OVER = (
    "Publish a change, and run `nodetune apply --cluster`; or add --take-over, to put this whole "
    "profile in its place."
)
ONLY_FOLLOW = "Only `follow` is taken from this profile"
HAND_OVER = "To hand it over, apply a profile that has `follow`, over SSH or as a bundle."


def followed(snapshot: Snapshot) -> Follow | None:
    held = snapshot.ledger.current.intent
    return held.follow if held else None


def owner(follow: Follow) -> str:
    what = f"the profile {follow.source}" if follow.source else "a profile"
    return f"the cluster owns it: it follows {what} in the namespace {follow.namespace}"


def installed_digest(snapshot: Snapshot) -> str:
    """No code comes from the cluster, so a plan for that way keeps what the node has."""
    return snapshot.values.get(layout.PROGRAM, "")


def as_owned(intent: Intent, snapshot: Snapshot, program_digest: str) -> tuple[Intent, str]:
    """The intent to plan, and the code to plan it with. Raises InputError.

    Where the node follows, a profile with no `follow` is taken as if it were published.
    """
    held = snapshot.ledger.current.intent
    if not (held and held.follow):
        return intent, program_digest
    if intent.follow:
        return under_new_bounds(held, intent), program_digest
    return adopted(intent, intent.name, held), installed_digest(snapshot)


def under_new_bounds(held: Intent, owners: Intent) -> Intent:
    """The owner's apply leaves a followed profile in force, unless that is now out of bounds."""
    if held.follow and held.follow.source:
        with contextlib.suppress(InputError):
            return adopted(replace(held, follow=None), held.follow.source, owners)
    return owners


def notes(given: Intent, planned: Intent | None) -> list[str]:
    """For the owner, on what `under_new_bounds` made of their profile."""
    follow = planned.follow if planned else None
    if not (given.follow and follow and follow.source):
        return []
    return [f"{ONLY_FOLLOW}, since {owner(follow)}. {TAKE_OVER}"]


def require_same_bounds(ledger: Ledger) -> None:
    """For a rollback that the cluster asks for."""

    def bounds(intent: Intent | None) -> Follow | None:
        return replace(intent.follow, source="") if intent and intent.follow else None

    if ledger.previous and bounds(ledger.previous.intent) != bounds(ledger.current.intent):
        cause = "its last change set `follow`, and only the node's owner can undo that"
        raise refusal("", cause, "Roll it back over SSH, or leave it out with --limit.")
