"""Where a sudo password is. It is read only for a connection, and never shown."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from tuning.model.errors import InputError
from tuning.profile.yaml_reader import error_at

DEFAULT_VARIABLE = "NODETUNE_SUDO_PASSWORD"
_ELSEWHERE = f"Give it with --ask-sudo-password, or in {DEFAULT_VARIABLE}."


@dataclass(frozen=True)
class Password:
    """Has one of `text`, `variable` and `file`, or none where only Ansible could read it."""

    text: str | None = field(default=None, repr=False)
    variable: str | None = None
    file: Path | None = None
    source: str = field(default="", compare=False)

    def reveal(self) -> str:
        text = self._read()
        if set(text) & set("\n\0") or text != text.encode(errors="replace").decode():
            raise self._error("it is not one line of UTF-8", "Keep only the password there.")
        return text

    def to_json(self) -> str:
        """For `pyinfra debug-inventory`."""
        return "*MASKED*"

    def _read(self) -> str:
        if self.text is not None:
            return self.text
        if self.file:
            try:
                return self.file.read_text("utf-8-sig", "surrogateescape").rstrip("\n")
            except OSError as error:
                raise self._error(f"{self.file}: {error.strerror}", "Check the path.") from None
        if text := os.environ.get(self.variable or DEFAULT_VARIABLE):
            return text
        if self.variable:
            raise self._error(f"{self.variable} is not set", "Export it, or add -K.")
        raise self._error("it is in a vault, or its template has no value here", _ELSEWHERE)

    def _error(self, cause: str, fix: str) -> InputError:
        return error_at(self.source, cause, fix, "sudo password")


def default_password() -> Password:
    return Password(os.environ.get(DEFAULT_VARIABLE, ""), source=DEFAULT_VARIABLE)
