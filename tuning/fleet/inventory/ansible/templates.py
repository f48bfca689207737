"""A host's variables, with their templates filled in on demand."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from jinja2 import StrictUndefined, Template, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tuning.fleet.inventory.ansible.tree import VAULTED, Variables

_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined)


class UnknownValueError(Exception):
    """Only Ansible could tell. The message quotes no value."""


def _lookup(plugin: str, name: str, default: str = "") -> str:
    if plugin.removeprefix("ansible.builtin.") != "env":
        raise UnknownValueError("its template has a lookup other than `env`")
    return os.environ.get(name, default)


@functools.cache
def _compiled(text: str) -> tuple[Template, set[str]]:
    return _JINJA.from_string(text), meta.find_undeclared_variables(_JINJA.parse(text))


class HostVariables:
    """Subscripted, as templates do through `hostvars`."""

    def __init__(self, variables: Variables, built_in: Mapping[str, Any]) -> None:
        self.raw, self._built_in = variables, {**built_in, "lookup": _lookup}

    def __getitem__(self, name: str) -> Any:
        if name in self._built_in:
            return self._built_in[name]
        variable = self.raw[name]
        return self._filled(variable.value) if variable.is_template else variable.value

    def _filled(self, value: Any) -> Any:
        if value is VAULTED:
            raise UnknownValueError("it is in a vault")
        if isinstance(value, dict):
            return {key: self._filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._filled(each) for each in value]
        if not (isinstance(value, str) and ("{{" in value or "{%" in value)):
            return value
        try:
            template, names = _compiled(value)
            known = names & {*self.raw, *self._built_in}
            return template.render({name: self[name] for name in known})
        except UnknownValueError:
            raise
        except Exception:  # a template can raise anything, and may quote a secret as it does
            raise UnknownValueError("its template cannot be filled in from the inventory") from None
