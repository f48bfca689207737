"""Failures that reach the user as a message, never as a traceback."""

import re
from dataclasses import dataclass

MAX_LINE, LONGEST_MESSAGE, _MAX_LINES = 500, 1500, 40
# What a terminal acts on, or what reorders its line: all but the tab and the newline.
CONTROL = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def one_line(text: str, most: int = MAX_LINE) -> str:
    """For a name or a value from a file or a node. One that is huge loses its middle."""
    if len(text) > most:
        kept = most // 3
        text = f"{text[:kept]}[{len(text) - 2 * kept} more characters]{text[-kept:]}"
    return re.sub(f"[{CONTROL}]", "?", re.sub(r"\n\s*", " ", text))


def few_lines(text: str) -> list[str]:
    return [one_line(line) for line in text.split("\n", _MAX_LINES - 1)] if text else []


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the input. `field` is a dotted key; `source` is FILE:LINE."""

    field: str
    cause: str
    fix: str = ""
    source: str = ""

    def __str__(self) -> str:
        parts = one_line(self.source, 4096), one_line(self.field), one_line(self.cause)
        return "\n  ".join([": ".join(filter(None, parts)), *few_lines(self.fix.rstrip())])


class InputError(Exception):
    """Bad input, or a profile that does not fit a machine. Nothing was changed."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class HostError(Exception):
    """A node could not be reached, read or changed."""


def refusal(field: str, cause: str, fix: str = "") -> InputError:
    return InputError(Problem(field, cause, fix))


def controller_is_off(name: str) -> InputError:
    return refusal(
        "", f"the kernel's {name} controller is off", "Take it out of cgroup_disable= and reboot."
    )
