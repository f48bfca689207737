"""Text fitted to the page: wrapped, never cut."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from tuning.model.errors import CONTROL

WIDTH = 100
_WIDEST_LEAD = 56


def printable(text: str) -> str:
    """Text from a node or a file may not drive the terminal."""
    return re.sub(f"[{CONTROL}]", "?", text)


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text).expandtabs(), style)


def _padded(text: Text, width: int) -> Text:
    return Text.assemble(text, " " * (width - text.cell_len))


def _first_line(text: str, room: int) -> int:
    """Its length. It ends between clauses if it can, else between words, else after a comma."""
    line = text.partition("\n")[0]
    end = min(len(line), room)
    while cell_len(line[:end]) > room:
        end -= 1
    if end == len(line):
        return end
    clause = line.rfind("; ", 0, end + 1) + 1
    if clause and cell_len(line[clause:].partition("; ")[0]) <= room:
        return clause
    return max(line.rfind(" ", 0, end + 1), 0) or line.rfind(",", 0, end) + 1 or end


def wrapped(body: Text, lead: Text | str = "", indent: int | None = None) -> list[Text]:
    """`body` after `lead`. Further lines start under its first word, or at `indent`."""
    lead = Text.assemble(lead)
    indent = lead.cell_len if indent is None else indent
    lines = []
    while (end := _first_line(body.plain, WIDTH - lead.cell_len)) < len(body):
        lines.append(lead + body[:end])
        lead, body = Text(" " * indent), body[len(body) - len(body.plain[end:].lstrip()) :]
    return [*lines, lead + body] if body or not lines else lines


def table(rows: Sequence[tuple[Text, Text, Text]]) -> Iterator[list[Text]]:
    """Each row's lines. After a cell that overruns its column, the row goes on a line lower."""
    second = max((row[0].cell_len + 2 for row in rows if row[0].cell_len < _WIDEST_LEAD), default=8)
    last = max(second, WIDTH - max((row[2].cell_len for row in rows), default=0))
    ends = (second + row[1].cell_len + 2 for row in rows if row[2])
    third = max((end for end in ends if end <= last), default=last)
    for first, *cells in rows:
        lines = wrapped(first, indent=4)
        for column, cell in zip((second, third), cells):
            if cell:
                lead = lines.pop() if lines[-1].cell_len + 2 <= column else Text()
                lines += wrapped(cell, _padded(lead, column))
        yield lines


def side_by_side(left: Sequence[Text], right: Sequence[Text]) -> list[Text]:
    column = max(line.cell_len for line in left) + 1
    left = [*left, *[Text()] * (len(right) - len(left))]
    return [*(_padded(a, column) + b for a, b in zip(left, right)), *left[len(right) :]]
