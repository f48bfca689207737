"""Failures that reach the user as a message, never as a traceback."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the input. `field` is a dotted key; `source` is FILE:LINE."""

    field: str
    cause: str
    fix: str = ""
    source: str = ""

    def __str__(self) -> str:
        headline = ": ".join(part for part in (self.source, self.field, self.cause) if part)
        return "\n  ".join([headline, *self.fix.splitlines()])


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
