"""Where words go: results to standard output, progress and errors to standard error."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from tuning.fleet.views.columns import printable
from tuning.model.errors import LONGEST_MESSAGE, one_line
from tuning.model.quantity import counted

_LOCATED = re.compile(r"([^\n]+?)(?::([0-9]+))?: (.+)", re.DOTALL)


class Output:
    def __init__(self, format_name: str) -> None:
        self.format_name = format_name
        self.is_json = format_name == "json"
        self.is_markdown = format_name == "markdown"
        self._out = Console(soft_wrap=True, highlight=False)
        self._err = Console(soft_wrap=True, highlight=False, stderr=True)

    def show(self, lines: Iterable[Text | str]) -> None:
        """Text for people. In any other format, standard output is the document's alone.

        Each is one line, whatever the names in it hold.
        """
        if self.format_name == "text":
            _print(self._out, lines, newline=" ")

    def tell(self, lines: Iterable[Text | str]) -> None:
        """A `str` is one message: only its first line starts at the margin, and none is huge.

        Under GitHub Actions, a problem in a file is also an annotation.
        """
        told = [_message(each) if isinstance(each, str) else each for each in lines]
        sys.stdout.flush()  # keeps the order, and nothing is told of results that were lost
        _print(self._err, told)
        if is_on_github():
            _print(self._err, [each for line in told for each in problem_commands(str(line))])

    def warn(self, warning: str) -> None:
        self.tell([f"! {one_line(warning)}"])

    def verbatim(self, text: str) -> None:
        sys.stdout.write(text)

    def document(self, **fields: Any) -> None:
        if self.is_json:
            sys.stdout.write(json.dumps({"version": 1, **fields}, indent=2) + "\n")

    @staticmethod
    def encoded(fields: dict[str, Any]) -> str:
        """Some of a host's fields, as `host_document` indents them."""
        return json.dumps(fields, indent=2)[1:-2].replace("\n", "\n    ")

    def host_document(
        self, hosts: Iterable[tuple[dict[str, Any], str]], more: dict[str, Any]
    ) -> None:
        """As `document`, a host at a time: its own fields, and `encoded` ones that others share."""
        sys.stdout.write(json.dumps({"version": 1, **more}, indent=2)[:-2] + ',\n  "hosts": [')
        for index, (own, shared) in enumerate(hosts):
            sys.stdout.write(f"{',' if index else ''}\n    {{{self.encoded(own)},{shared}\n    }}")
        sys.stdout.write("\n  ]\n}\n")

    @contextlib.contextmanager
    def progress(self, verb: str, total: int, name: str = "") -> Iterator[Callable[[], None]]:
        label = f"{verb} {name or counted(total, 'host')}"
        if not self._err.is_terminal:
            self.tell([f"{label} ..."])
            yield lambda: None
            return
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        count = "{task.completed:.0f}/{task.total}" if total > 1 else ""
        description = TextColumn("{task.description}", markup=False)
        columns = SpinnerColumn(), description, TextColumn(count), TimeElapsedColumn()
        with Progress(*columns, console=self._err, transient=True) as progress:
            task = progress.add_task(label, total=total)
            yield lambda: progress.advance(task)


def _message(text: str) -> str:
    return "\n".join(one_line(line, LONGEST_MESSAGE) for line in re.split(r"\n(?= )", text))


def _print(console: Console, lines: Iterable[Text | str], newline: str = "\n") -> None:
    texts = [line if isinstance(line, Text) else Text(line) for line in lines]
    for text in texts:
        text.plain = printable(text.plain).replace("\n", newline)
    if texts and console.is_terminal:
        console.print(Text("\n").join(texts))
    elif texts:
        console.file.write("".join(f"{text.plain.rstrip()}\n" for text in texts))
        console.file.flush()


def is_on_github() -> bool:
    """There, errors are also workflow commands, which put each beside its line."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _command(message: str) -> str | None:
    """None unless the message starts as a Problem does, with a file that exists."""
    match = _LOCATED.fullmatch(message)
    if not (match and os.path.isfile(match[1])):
        return None
    path = os.path.relpath(match[1], os.environ.get("GITHUB_WORKSPACE") or ".")
    file = _escaped(path).replace(":", "%3A").replace(",", "%2C")
    return f"::error file={file},line={match[2] or 1},title=nodetune::{_escaped(match[3])}"


def problem_commands(text: str) -> list[str]:
    """One for each problem: its headline, and the indented lines below that."""
    return list(filter(None, map(_command, re.split(r"\n(?=\S)", text))))


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
