"""TuneD's variables. Each is worked out once, from those above it."""

import re

from tuning.model.errors import InputError
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned import functions
from tuning.profile.importers.tuned.conf import Sections

_REFERENCE = r"(?<!\\)\$\{(\w+)\}"
_CPU_LISTS = ("isolated_cores", "no_balance_cores")
_LIST_FIX = "Write a list such as 2-23,^12, or a mask such as 0xfffffc."
# A few lines that each double the last would fill the memory. A call counts as much text.
_LONGEST_VALUE, _MOST_TEXT, _CALL = 1 << 16, 1 << 22, 1 << 12


class Variables:
    def __init__(self, draft: Draft, file: str) -> None:
        self._draft, self._file = draft, file
        self._given: dict[str, Field] = {}
        self._values: dict[str, str] = {}
        self._used: set[str] = set()
        self._spent = 0

    def define_all(self, sections: Sections) -> None:
        for options in sections.values():
            for name, given in options.items():
                self.define(name, given)

    def define(self, name: str, given: Field) -> None:
        if not re.fullmatch(r"\w+", name):
            self._draft.lose(given, "TuneD takes it for a variable, and refuses that name.")
        elif given.text() != f"${{{name}}}":  # which only keeps a place in the order
            value = self.cpus(given) if name in _CPU_LISTS else self.expand(given)
            if self._values.get(name, value) != value and self._is_idle(name):
                reason = f"TuneD reads {given.source or given.name} later, which sets it again."
                self._draft.lose(self._given[name], reason)
            self._used.discard(name)
            self._given[name], self._values[name] = given, value

    def origin(self, given: Field) -> Field:
        """The variable's own line, for an option that only names one."""
        match = re.fullmatch(_REFERENCE, given.text())
        if match and match[1] not in self._given:
            return Field.lone(match[1], source=f"{self._file}:1")
        return self._given[match[1]] if match else given

    def cpus(self, given: Field) -> str:
        text = self.expand(given)
        if "\n" in text and "=" in text:
            cause = "the next line is indented, so TuneD takes it for more of this value"
            raise self.error(given, cause, "Start both lines in the same column.")
        try:
            cpus = functions.packed(text)
        except ValueError as error:
            raise self.error(given, str(error), _LIST_FIX) from None
        if text.strip("\"'") and not cpus:
            raise self.error(given, f"{text} leaves no CPU", _LIST_FIX)
        return cpus

    def expand(self, given: Field) -> str:
        """An unknown variable stays as it is written, as it does in TuneD."""
        parts = re.split(_REFERENCE, given.text())
        self._used.update(parts[1::2])
        parts[1::2] = [self._values.get(name, f"${{{name}}}") for name in parts[1::2]]
        self._spend(given, sum(map(len, parts)))
        text = re.sub(r"\\(\$\{\w+\})", r"\1", "".join(parts))
        opened: list[list[str]] = [[]]
        for token in re.split(r"(\\?\$\{|\})", text):
            if token.endswith("${"):
                opened.append([token])
            elif token == "}" and len(opened) > 1:
                inner = "".join(opened.pop())
                opened[-1].append(self._called(given, inner))
            else:
                opened[-1].append(token)
        return "".join(token for each in opened for token in each)

    def lose_unused(self) -> None:
        for name in filter(self._is_idle, self._given):
            self._draft.lose(self._given[name], "No option of this TuneD profile uses it.")

    def error(self, given: Field, cause: str, fix: str) -> InputError:
        """A built-in profile has no lines, so its errors name the file that was given."""
        return Field.lone(given.name, source=given.source or f"{self._file}:1").error(cause, fix)

    def _is_idle(self, name: str) -> bool:
        """A value that is built in, or worked out from others, holds nothing of the user's."""
        given = self._given[name]
        return name not in self._used and bool(given.source) and not undefined(given.text())

    def _called(self, given: Field, inner: str) -> str:
        result = None
        if inner.startswith("${f:"):
            parts = functions.split_outside(inner.removeprefix("${f:"), r"(?<!\\):")
            name, *arguments = (each.replace("\\:", ":") for each in parts)
            try:
                result = functions.call(name, arguments)
            except ValueError as error:
                fix = "Correct the function's arguments, or the variables among them."
                raise self.error(given, str(error), fix) from None
        result = f"{inner}}}" if result is None else result
        self._spend(given, max(len(result), _CALL))
        return result

    def _spend(self, given: Field, length: int) -> None:
        self._spent += length
        if length > _LONGEST_VALUE or self._spent > _MOST_TEXT:
            raise self.error(given, "this value is too long", "Write the result itself.")


def undefined(text: str) -> list[str]:
    return re.findall(_REFERENCE, text)


def why_unknown(text: str) -> str:
    """For a value that still has a `${` once it is expanded."""
    if names := undefined(text):
        return f"The variable {names[0]} is not set where TuneD reads this."
    return "Only TuneD can work this out, on the machine. Write the result in its place."
