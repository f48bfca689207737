"""A draft as the text of a profile that loads."""

import json
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from tuning.model.errors import Problem, refusal
from tuning.profile.importers.draft import Draft, Entry, Loss, Place, Value
from tuning.profile.models import ProfileFile
from tuning.profile.values import truth

WIDTH = 100
_COMMENT_COLUMN = 40
_LONGEST_VALUE = 300
_SECTIONS = [each.alias for each in ProfileFile.model_fields.values()]

Line = tuple[str, Place]  # with the place that it opens


def settled_text(draft: Draft, problems_of: Callable[[str], Sequence[Problem]]) -> str:
    """A value that the peer allows and a profile does not becomes a loss, in the loader's words."""
    while True:
        lines = list(_lines(draft))
        text = "".join(f"{line}\n" for line, _ in lines)
        if not (problems := problems_of(text)):
            return text
        withdrawn = [_withdraw(draft, each, lines) for each in problems]
        if not any(withdrawn):
            cause = f"the imported profile would not load: {problems[0].cause}"
            fix = "Remove what leads to this from the input, and import it again."
            raise refusal(problems[0].field, cause, fix)


def _withdraw(draft: Draft, problem: Problem, lines: Sequence[Line]) -> bool:
    number = _line_number(problem.source)
    place = lines[number - 1][1] if number else ()
    # The line that opens a list's item also holds its first key.
    place = place[: problem.field.count(".") + 1]
    return bool(place) and draft.withdraw(
        place, f"A profile refuses it as `{problem.field}`: {problem.cause}."
    )


def _line_number(source: str) -> int:
    match = re.search(r":([0-9]+)$", source)
    return int(match[1]) if match else 0


def _lines(draft: Draft) -> Iterator[Line]:
    yield from _comment(draft.heading or f"Imported by `nodetune import` from {draft.title}.")
    yield from _comment("Read the comments, then see what `nodetune plan` makes of it.")
    yield "version: 1", ()
    for section in _SECTIONS:
        entries = {place: each for place, each in draft.entries.items() if place[0] == section}
        if entries:
            yield "", ()
            yield from _block(entries, 0)
    if draft.losses:
        yield from (("", ()), ("# Not carried over:", ()))
    for loss in sorted(draft.losses, key=_position):
        yield from _comment(_headline(loss), "# - ", "#     ")
        yield from _comment(loss.reason, "#   ", "#   ")
    if draft.notes:
        yield from (("", ()), ("# Also mind:", ()))
    for note in draft.notes:
        yield from _comment(note, "# - ", "#   ")


def _position(loss: Loss) -> tuple[bool, str, int]:
    """By file and line, and then what is in no file."""
    source = loss.field.source
    return not source, source.rstrip("0123456789"), _line_number(source)


def _headline(loss: Loss) -> str:
    number, value = _line_number(loss.field.source), loss.field.shown()
    value = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]} ..."
    return f"{loss.field.name}{f' (line {number})' if number else ''}: {value}"


def _block(entries: dict[Place, Entry], depth: int, lead: str = "") -> Iterator[Line]:
    """`lead` stands in for the indentation of the first line, where that opens a list's item."""
    indent = "  " * depth
    for place in dict.fromkeys(each[: depth + 1] for each in entries):
        start, lead, key = lead or indent, "", place[-1]
        label = f"{start}-" if isinstance(key, int) else f"{start}{_scalar(key)}:"
        if place in entries:
            yield from _leaf(label, entries[place], place)
            continue
        below = {each: entry for each, entry in entries.items() if each[: depth + 1] == place}
        if isinstance(key, str):
            yield label, place
        yield from _block(below, depth + 1, f"{label} " if isinstance(key, int) else "")


def _leaf(label: str, entry: Entry, place: Place) -> Iterator[Line]:
    line, origin = f"{label} {_scalar(entry.value)}", entry.origin
    comment = entry.why or (origin.name if origin and origin.is_given else "")
    beside = f"{line:{_COMMENT_COLUMN - 2}}  # {_one_line(comment)}"
    if comment and len(beside) > WIDTH:
        margin = " " * (len(label) - len(label.lstrip())) + "# "
        yield from _comment(comment, margin, margin)
    yield beside if comment and len(beside) <= WIDTH else line, place


def _scalar(value: Value) -> str:
    if not isinstance(value, str) or truth(value) is not None or value.lower() == "null":
        return json.dumps(value)
    is_plain = re.fullmatch(r"[A-Za-z/][\w./=,-]*|[0-9.]+(%|[KMGT]i|[mu]?s|m)", value, re.ASCII)
    return value if is_plain else json.dumps(value)


def _one_line(text: str) -> str:
    """A line break from the input would end the comment, and the rest would be read as keys."""
    return "".join(each if each.isprintable() else "?" for each in " ".join(text.split()))


def _comment(text: str, first: str = "# ", later: str = "# ") -> Iterator[Line]:
    wrapped = textwrap.wrap(
        _one_line(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return ((line, ()) for line in wrapped)
