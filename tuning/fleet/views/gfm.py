"""GitHub's Markdown. Text from a file or a node is code: it mentions nobody and links nowhere."""

import re
from collections.abc import Iterable

from tuning.fleet.views.columns import printable

_WORD = re.compile(r"`([^`]+)`([,.;:]?)(?= |$)|(\S+?)([,.;:]?)(?= |$)")
_PLAIN = re.compile(r"[A-Za-z]+(?:'s?)?|L3|[0-9]+(?:[,.-][0-9]+)*(?:[KMGTP]i)?|→")


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]} ..."


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = cut(" ".join(printable(text).split()), 300)
    ticks, gap = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def prose(text: str) -> str:
    """A sentence of ours with names in it. Whatever is not a plain word or number becomes code."""

    def shown(word: re.Match[str]) -> str:
        if word[1]:
            return code(word[1]) + word[2]
        return word[0] if _PLAIN.fullmatch(word[3]) else code(word[3]) + word[4]

    return _WORD.sub(shown, cut(" ".join(printable(text).split()), 1000))


def block(lines: Iterable[str], language: str = "text") -> str:
    text = printable("\n".join(lines))
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    names = list(head)
    return "\n".join([line(names), "|---" * len(names) + "|", *map(line, rows)])


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
