"""What a run did to a host, in the terms of the host's own ledger."""

from __future__ import annotations

from dataclasses import dataclass

from tuning.model import codec
from tuning.model.intent import Intent
from tuning.model.ledger import Ledger


@dataclass(frozen=True)
class Transition:
    """From one profile to another. None is the state before nodetune."""

    before: Intent | None
    after: Intent | None

    @property
    def kind(self) -> str:
        """The whole profile, since two folders may each have a worker.yaml."""
        return codec.digest(self.after or self.before)

    def was_last(self, ledger: Ledger) -> bool:
        """Whether the ledger's one step back is this transition's."""
        previous, current = ledger.previous, ledger.current
        return previous is not None and self == Transition(previous.intent, current.intent)

    def obstacle(self, ledger: Ledger) -> str | None:
        """Why this transition is neither undone already, nor can be."""
        if self.was_last(ledger) or self.before in (self.after, ledger.current.intent):
            return None
        fix = "To go back, apply the earlier profile." if self.before else "`remove` untunes it."
        return f"a later run changed it, so it was left alone\n{fix}"

    def is_continued_by(self, fresh: Transition) -> bool:
        """Whether a fresh plan is the same change, still to do or done already."""
        return fresh.after == self.after and fresh.before in (self.before, self.after)
