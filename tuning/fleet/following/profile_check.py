"""For `verify --cluster`: whether a node runs the profile that is published for it."""

from dataclasses import replace

from tuning.features.follow.published import Published
from tuning.features.reporting.report import profile_hash
from tuning.model.follow import REFUSED, ROLLED_BACK, FollowStatus
from tuning.model.intent import Intent
from tuning.model.ledger import Desired
from tuning.model.setting import Check, Status

_TARGET = "published profile"


def profile_check(wanted: Published, held: Desired, said: FollowStatus) -> Check:
    """By the ledger and the ConfigMap. What the node has `said` only explains a difference."""
    running = held.intent or Intent()
    source = running.follow.source if running.follow else ""
    found = f"{source} {profile_hash(running)}" if source else "its owner's own"
    if wanted.intent is None:
        advice = f"Publish it: {wanted.why}."
        return Check(_TARGET, Status.DRIFT, wanted.name or "one", found, advice)
    expected = f"{wanted.name} {profile_hash(wanted.intent)}"
    if source == wanted.name and replace(running, follow=None) == wanted.intent:
        return Check(_TARGET, Status.OK, expected, found)
    has_judged = f"{said.wanted} {said.wanted_hash}" == expected
    if has_judged and said.state in (REFUSED, ROLLED_BACK):
        advice = f"{said.state}: {said.why.rstrip('.')}. Publish a corrected profile."
        return Check(_TARGET, Status.DRIFT, expected, found, advice)
    why = f"It waits: {said.why}. " if has_judged and said.why else ""
    return Check(_TARGET, Status.PENDING, expected, found, f"{why}Run `nodetune apply --cluster`.")
