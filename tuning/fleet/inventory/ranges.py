"""Names with ranges in them, such as worker-[01:40]."""

import fnmatch
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

MAX_NAME = 240  # with its suffix, a snapshot's file name must fit in 255 bytes
RANGE = re.compile(
    r"\[(?:([0-9]{0,9}):([0-9]{1,9})|([a-z]):([a-z])|([A-Z]):([A-Z]))(?::([1-9][0-9]{0,8}))?\]"
)


@dataclass(frozen=True)
class _Range:
    """[01:40], [:9] or [a:f], with any step."""

    numbers: range
    width: int | None  # None for letters

    def spelled(self, number: int) -> str:
        return chr(number) if self.width is None else str(number).zfill(self.width)

    def holds(self, text: str) -> bool:
        is_number = self.width is not None and text.isascii() and text.isdigit()
        number = int(text) if is_number else ord(text[:1] or "\0")
        return number in self.numbers and self.spelled(number) == text


def _pieces(pattern: str) -> list[str | _Range]:
    """Raises ValueError."""
    if len(pattern) > MAX_NAME:
        raise ValueError(f"the name is longer than the limit of {MAX_NAME} characters")
    pieces: list[str | _Range] = []
    while match := RANGE.search(pattern):
        if match[2]:
            first, last, width = int(match[1] or 0), int(match[2]), len(match[1])
        else:
            first, last, width = ord(match[3] or match[5]), ord(match[4] or match[6]), None
        if first > last:
            raise ValueError(f"the range {match[0]} runs backwards")
        numbers = range(first, last + 1, int(match[7] or 1))
        pieces += [pattern[: match.start()], _Range(numbers, width)]
        pattern = pattern[match.end() :]
    return [*pieces, pattern]


def count_of(pattern: str) -> int:
    """Of the names that it expands to. Raises ValueError."""
    return math.prod(len(each.numbers) for each in _pieces(pattern) if isinstance(each, _Range))


def expand(pattern: str) -> Iterator[str]:
    def names(start: str, piece: str | _Range, *rest: str | _Range) -> Iterator[str]:
        for text in [piece] if isinstance(piece, str) else map(piece.spelled, piece.numbers):
            yield from names(start + text, *rest) if rest else [start + text]

    yield from names("", *_pieces(pattern))


def matching_names(pattern: str, names: Iterable[str]) -> list[str]:
    """Ranges are never expanded, so their size costs nothing. Raises ValueError."""
    pieces = _pieces(pattern)
    tests: list[Callable[[str], object]] = [
        re.compile(fnmatch.translate(each)).match if isinstance(each, str) else each.holds
        for each in pieces
    ]

    def matches(name: str) -> bool:
        ends = {0}
        for test in tests[:-1]:
            spans = ((start, end) for start in ends for end in range(start, len(name) + 1))
            ends = {end for start, end in spans if test(name[start:end])}
        return any(tests[-1](name[start:]) for start in ends)

    roughly = "".join(each if isinstance(each, str) else "?*" for each in pieces)
    return list(filter(matches, fnmatch.filter(names, roughly)))
