"""A profile in the making: its values, where each came from, and what was left behind."""

import difflib
from dataclasses import dataclass, field
from typing import Union

from tuning.profile.importers.fields import Field

Place = tuple[Union[str, int], ...]  # a number is a position in a list
Value = Union[str, int, bool]


@dataclass(frozen=True)
class Entry:
    value: Value
    origin: Field | None
    why: str


@dataclass(frozen=True)
class Loss:
    field: Field
    reason: str


@dataclass
class Draft:
    title: str
    entries: dict[Place, Entry] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # differences that belong to no one field
    heading: str = ""  # the first line, where it was not imported

    def put(
        self, key: str | Place, value: Value, origin: Field | None = None, why: str = ""
    ) -> None:
        place = tuple(key.split(".")) if isinstance(key, str) else key
        self.entries[place] = Entry(value, origin, why)

    def next_item(self, key: str) -> Place:
        """The place of a new item at the end of a list."""
        place = tuple(key.split("."))
        taken = {each[len(place)] for each in self.entries if each[: len(place)] == place}
        return (*place, len(taken))

    def lose(self, lost: Field, reason: str) -> None:
        """A field that the document leaves out is no loss."""
        lost.skip()
        if lost.is_given:
            self.losses.append(Loss(lost, reason))

    def lose_unread(self, parent: Field, reason: str = "") -> None:
        for unread, known in parent.unread():
            close = difflib.get_close_matches(unread.name.rpartition(".")[2], known, 1, 0.8)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            self.lose(unread, (reason or "The importer does not know this field.") + hint)

    def withdraw(self, place: Place, reason: str) -> bool:
        """Turns the values at and below a place into losses. False if there are none."""
        gone = [each for each in self.entries if each[: len(place)] == place]
        for each in gone:
            entry = self.entries.pop(each)
            own = Field.lone(".".join(map(str, each)), entry.value)
            self.lose(entry.origin if entry.origin and entry.origin.is_given else own, reason)
        return bool(gone)
