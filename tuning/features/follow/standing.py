"""How the running profile stands to the wanted one. The agent and `follow` both ask."""

from __future__ import annotations

from typing import NamedTuple

from tuning.features.follow.bounds import adopted
from tuning.features.follow.published import Published, identity
from tuning.features.reporting.report import profile_hash
from tuning.model import codec
from tuning.model.errors import InputError
from tuning.model.follow import (
    IN_FORCE,
    PENDING,
    REFUSED,
    ROLLED_BACK,
    UPDATING,
    Attempt,
    FollowStatus,
)
from tuning.model.intent import Intent
from tuning.model.ledger import BOOTED_OFF, Desired


class Standing(NamedTuple):
    status: FollowStatus
    due: Intent | None = None  # to be planned, and tried


def basis(held: Desired, boot_id: str) -> str:
    return codec.digest([held.intent, boot_id])[:16]


def is_switched_off(held: Desired) -> bool:
    return held.switched_off or held.untuned == BOOTED_OFF


def causes(error: InputError) -> str:
    return "; ".join(": ".join(filter(None, (each.field, each.cause))) for each in error.problems)


def standing(
    held: Desired, published: Published, attempt: Attempt | None, paused: bool, boot_id: str
) -> Standing:
    assert held.intent and held.intent.follow, "the node follows"
    follow, name, intent = held.intent.follow, published.name, published.intent

    def said(state: str, why: str = "") -> FollowStatus:
        wanted_hash = profile_hash(intent) if intent else None
        return FollowStatus(follow.namespace, follow.profile, name, wanted_hash, state, why[:600])

    if intent is None or name is None:
        return Standing(said(published.state, published.why))
    try:
        wanted = adopted(intent, name, held.intent)
    except InputError as error:
        return Standing(said(REFUSED, causes(error)))
    if is_switched_off(held):
        return Standing(said(PENDING, "the node is switched off"))
    if wanted == held.intent:
        return Standing(said(REFUSED, held.untuned) if held.untuned else said(IN_FORCE))
    if paused:
        return Standing(said(PENDING, "the node is paused"))
    if attempt and attempt.profile == identity(wanted):
        is_current = attempt.basis == basis(held, boot_id) and attempt.state != UPDATING
        if is_current or attempt.state == ROLLED_BACK:
            return Standing(said(attempt.state, attempt.why))
    return Standing(said(UPDATING, "the node is planning or applying it"), wanted)
