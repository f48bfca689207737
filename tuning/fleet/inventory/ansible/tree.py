"""An Ansible inventory's groups, hosts and variables, whichever syntax they came in.

These files hold passwords, so no error here, or in the readers, quotes one of their lines.
"""

import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jinja2 import StrictUndefined, Template, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tuning.fleet.inventory.hosts import MAX_HOSTS, expand, parse_host
from tuning.profile.yaml_reader import error_at

ALL = "all"
VAULTED = object()  # stands for a value that only Ansible can decrypt
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined)


@dataclass(frozen=True)
class Variable:
    value: Any = field(repr=False)
    source: str
    is_template: bool = True


Variables = dict[str, Variable]


@dataclass
class Group:
    source: str
    parents: set[str] = field(default_factory=set)
    variables: Variables = field(default_factory=dict)


@dataclass
class Member:
    source: str
    groups: list[str] = field(default_factory=list)
    variables: Variables = field(default_factory=dict)


class Tree:
    def __init__(self, source: str) -> None:
        self.groups = {ALL: Group(source)}
        self.hosts: dict[str, Member] = {}
        self._listed = 0

    def group(self, name: str, source: str) -> Group:
        if not re.fullmatch(r"[\w.-]+", name):
            raise error_at(source, "this is not a group's name", "Use letters, digits and _.")
        return self.groups.setdefault(name, Group(source, {ALL}))

    def add_hosts(self, pattern: str, group: str, variables: Variables, source: str) -> None:
        try:
            names = list(itertools.islice(expand(pattern), MAX_HOSTS + 1))
        except ValueError as error:
            raise error_at(source, str(error), "Write a name such as node[01:40].") from None
        self._listed += len(names)
        if len(names) > MAX_HOSTS or self._listed > 10 * MAX_HOSTS:
            raise error_at(source, f"more than the limit of {MAX_HOSTS} hosts", "Check the ranges.")
        for name in names:
            try:
                host = parse_host(name)
            except ValueError:
                fix = "Write a name such as node[01:40]. A group's variables go in its `vars`."
                raise error_at(source, "this is not a host's name", fix) from None
            if host.name not in self.hosts:  # as in Ansible, only the first mention sets a port
                spelled = {"ansible_port": host.port, "ansible_user": host.user}
                first = {key: Variable(value, source) for key, value in spelled.items() if value}
                self.hosts[host.name] = Member(source, variables=first)
            self.hosts[host.name].groups.append(group)
            self.hosts[host.name].variables.update(variables)

    def depths(self) -> dict[str, int]:
        """Each group's longest distance from `all`."""
        children = defaultdict(list)
        for name, group in self.groups.items():
            for parent in group.parents:
                children[parent].append(name)
        waiting = Counter({name: len(group.parents) for name, group in self.groups.items()})
        depths, ready = {}, [] if waiting[ALL] else [(ALL, 0)]
        for name, depth in ready:
            depths[name] = depth
            waiting.subtract(children[name])
            ready += [(child, depth + 1) for child in children[name] if not waiting[child]]
        for name, group in self.groups.items():
            if name not in depths:
                cause = f"{name}, or a group above it, is its own child"
                raise error_at(group.source, cause, "Take it out of one list of `children`.")
        return depths

    def lineage(self, names: tuple[str, ...]) -> set[str]:
        """These groups, and all above them."""
        found, newest = set(names), set(names)
        while newest:
            newest = {each for name in newest for each in self.groups[name].parents} - found
            found |= newest
        return found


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
    """With templates filled in on demand. Subscripted, as templates do through `hostvars`."""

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
