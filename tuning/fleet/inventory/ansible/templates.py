"""A host's variables, with Jinja's templates filled in from the inventory alone."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from jinja2 import StrictUndefined, TemplateError, Undefined, UndefinedError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tuning.fleet.inventory.ansible.tree import VAULTED, Variable, Variables
from tuning.profile.layers import as_written

MAX_LENGTH = 65_536
_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}", re.DOTALL)
# Any other message may quote a secret.
_HARMLESS = re.compile(r"'\w+' is undefined|No (filter|test) named '[\w.]+'")
_OMIT = "__omit_place_holder__"


class UnknownValueError(Exception):
    """Only Ansible could tell. The message quotes no value."""


class _Unknown:
    """Fails where a template uses it, and unlike an undefined value, takes no `default`."""

    def __init__(self, why: str) -> None:
        self._why = why

    def _fail(self, *_: Any) -> NoReturn:
        raise UnknownValueError(self._why)

    __str__ = __repr__ = __bool__ = __int__ = __float__ = __len__ = __iter__ = _fail
    __eq__ = __ne__ = __add__ = __radd__ = __getitem__ = __getattr__ = _fail


def _regex_replace(text: Any, pattern: str, replacement: str = "", ignorecase: bool = False) -> str:
    return re.sub(pattern, replacement, str(text), flags=re.IGNORECASE if ignorecase else 0)


def _regex_search(text: Any, pattern: str, *groups: str) -> Any:
    match = re.search(pattern, str(text))
    return match and ([match.expand(each) for each in groups] or match[0])


def _extract(key: Any, container: Any, more: Any = None) -> Any:
    keys = [] if more is None else more if isinstance(more, list) else [more]
    return functools.reduce(_JINJA.getitem, [key, *keys], container)


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *more: function(str(value), *more)


# Those of Ansible's own that go into names, addresses and paths.
_FILTERS = {
    "basename": _on_text(os.path.basename),
    "bool": lambda value: str(value).lower() in ("true", "yes", "on", "1"),
    "dirname": _on_text(os.path.dirname),
    "expanduser": _on_text(os.path.expanduser),
    "extract": _extract,
    "mandatory": lambda value, *_: str(value) if isinstance(value, Undefined) else value,
    "path_join": lambda parts: parts if isinstance(parts, str) else os.path.join(*map(str, parts)),
    "quote": _on_text(shlex.quote),
    "realpath": _on_text(os.path.realpath),
    "regex_replace": _regex_replace,
    "regex_search": _regex_search,
    "split": _on_text(str.split),
    "ternary": lambda value, yes, no: yes if value else no,
}
_TESTS = {
    "match": lambda text, pattern: bool(re.match(pattern, str(text))),
    "search": lambda text, pattern: bool(re.search(pattern, str(text))),
}
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
for _prefix in ("", "ansible.builtin."):
    _JINJA.filters.update({_prefix + name: each for name, each in _FILTERS.items()})
    _JINJA.tests.update({_prefix + name: each for name, each in _TESTS.items()})


@functools.cache
def _compiled(text: str) -> tuple[Callable[[dict[str, Any]], Any], set[str]]:
    """As in Ansible, a backslash in {{ }} is literal, and a lone expression keeps its type."""
    text = _EXPRESSION.sub(lambda match: match[0].replace("\\", "\\\\"), text)
    names = meta.find_undeclared_variables(_JINJA.parse(text))
    if lone := _EXPRESSION.fullmatch(text):
        return _JINJA.compile_expression(lone[1].strip("-"), undefined_to_none=False), names
    return _JINJA.from_string(text).render, names


class HostVariables(Mapping[str, Any]):
    """As templates see them, here or through `hostvars`. Each is filled in on demand."""

    def __init__(self, variables: Variables, built_in: Mapping[str, Any]) -> None:
        self.raw = variables
        self._filled: dict[str, Any] = {
            **built_in,
            "lookup": self._lookup,
            "omit": _OMIT,
            "playbook_dir": _Unknown("its template needs playbook_dir, which only a playbook has"),
        }

    def __iter__(self) -> Iterator[str]:
        return iter({**self.raw, **self._filled})

    def __len__(self) -> int:
        return len({*self.raw, *self._filled})

    def __contains__(self, name: object) -> bool:
        return name in self._filled or name in self.raw

    def __getitem__(self, name: str) -> Any:
        if name not in self._filled:
            variable = self.raw[name]
            self._filled[name] = _Unknown(f"its template cannot be filled in: {name} needs itself")
            value = variable.value
            self._filled[name] = self._fill(value) if variable.is_template else value
        return self._filled[name]

    def known(self, name: str) -> Any:
        """None where it is not set. Raises UnknownValueError."""
        try:
            value = self.get(name)
            return None if str(value) == _OMIT else value
        except (UndefinedError, ValueError) as error:  # the latter for a number too long to write
            raise UnknownValueError(_why(error)) from None

    def as_data(self, variable: Variable) -> Any:
        """Filled in, as our own YAML would give it. Raises UnknownValueError."""
        try:
            value = self._fill(variable.value) if variable.is_template else variable.value
            return None if str(value) == _OMIT else as_written(value, omitted=_OMIT)
        except (UndefinedError, ValueError, RecursionError) as error:
            raise UnknownValueError(_why(error)) from None

    def _lookup(self, plugin: str, name: str, default: Any = None) -> Any:
        plugin = plugin.removeprefix("ansible.builtin.")
        if plugin == "env":
            return os.environ.get(name, "" if default is None else default)
        if plugin == "vars":
            return self.get(name, StrictUndefined(name=name) if default is None else default)
        raise UnknownValueError("its template has a lookup other than `env` and `vars`")

    def _fill(self, value: Any) -> Any:
        if value is VAULTED:
            return _Unknown("it is in a vault")
        if isinstance(value, dict):
            return {key: self._fill(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._fill(each) for each in value]
        if not (isinstance(value, str) and ("{{" in value or "{%" in value)):
            return value
        try:
            render, names = _compiled(value)
            filled = render({name: self[name] for name in names if name in self})
            if isinstance(filled, str) and len(filled) > MAX_LENGTH:
                return _Unknown(f"its template passes the limit of {MAX_LENGTH} characters")
            return list(filled) if isinstance(filled, Iterator) else filled
        except UndefinedError as error:
            return StrictUndefined(hint=str(error))
        except UnknownValueError as error:
            return _Unknown(str(error))
        except Exception as error:  # a template can raise anything
            return _Unknown(_why(error))


def _why(error: Exception) -> str:
    said = isinstance(error, TemplateError) and _HARMLESS.match(error.message or "")
    detail = f": {said[0][0].lower()}{said[0][1:]}" if said else ""
    return f"its template cannot be filled in from the inventory{detail}"
