"""Adding one word to a variable in an EnvironmentFile, and taking exactly that word out."""

from __future__ import annotations

import re

ADDED = "# nodetune added the next line."
CREATED = "# nodetune created this file."

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*
        (?: "(?P<double>(?:\\.|[^"\\])*)"(?=[ \t\r]*$)
          | '(?P<single>[^']*)'(?=[ \t\r]*$)
          | (?P<bare>(?:\\\r?\n|\\[^\r\n]|[^\\\r\n])*) )""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)


def _value_span(match: re.Match[str]) -> tuple[int, int]:
    groups = ("double", "single", "bare")
    return next(match.span(group) for group in groups if match[group] is not None)


def _last(text: str, variable: str) -> re.Match[str] | None:
    matches = [match for match in _ASSIGNMENT.finditer(text) if match["name"] == variable]
    return matches[-1] if matches else None


def variables(text: str) -> dict[str, str]:
    values = {}
    for match in _ASSIGNMENT.finditer(text):
        value = re.sub(r"\\\r?\n", "", text[slice(*_value_span(match))])
        is_literal = match["single"] is not None
        values[match["name"]] = value if is_literal else re.sub(r'\\(["\\])', r"\1", value)
    return values


def has_word(text: str, variable: str, word: str) -> bool:
    return word in variables(text).get(variable, "").split()


def with_word(text: str | None, variable: str, word: str, inherited: str = "") -> str:
    """`inherited` is the value that the variable has without this file, which must not be lost."""
    match = _last(text or "", variable)
    if text is not None and match:
        if has_word(text, variable, word):
            return text
        start, end = _value_span(match)
        return f"{text[:end]}{' ' if end > start else ''}{word}{text[end:]}"
    value = re.sub(r'(["\\])', r"\\\1", f"{inherited} {word}".strip())
    line = f'{variable}="{value}"'
    if text is None:
        return f"{CREATED}\n{line}\n"
    if text.rstrip("\r\n").endswith("\\"):  # the last line would swallow whatever follows it
        return f"{ADDED}\n{line}\n{text}"
    lacks_newline = text and not text.endswith("\n")
    return f"{text}\n{ADDED}\n{line}" if lacks_newline else f"{text}{ADDED}\n{line}\n"


def without_word(text: str, variable: str, word: str, inherited: str = "") -> str | None:
    """None where nothing of anybody else's is left in a file that we created."""
    # After somebody assigns the variable again, a repair leaves our word in both assignments.
    rest: str | None = text
    for match in reversed(list(_ASSIGNMENT.finditer(text))):
        if rest and match["name"] == variable and has_word(match[0], variable, word):
            rest = _cut(rest, match, word, inherited)
    return rest


def _cut(text: str, match: re.Match[str], word: str, inherited: str) -> str | None:
    variable = match["name"]
    start, end = _value_span(match)
    alone = rf"(?<!\S){re.escape(word)}(?!\S)"
    value = re.sub(rf"[ \t]{alone}|{alone}[ \t]?", "", text[start:end], count=1)
    before, after = text[: match.start()], text[match.end() :]
    line = text[match.start() : start] + value + text[end : match.end()]
    marker = next((each for each in (ADDED, CREATED) if before.endswith(f"{each}\n")), None)
    if marker is None:
        return before + line + after
    before = before.removesuffix(f"{marker}\n")
    if variables(line)[variable].split() != inherited.split():
        return before + line + after
    rest = before + after.removeprefix("\n") if after else before.removesuffix("\n")
    return rest if rest or marker == ADDED else None
