"""An Ansible inventory's groups, hosts and variables, whichever syntax they came in.

These files hold passwords, so no error here, or in the readers, quotes one of their lines.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from tuning.fleet.inventory.hosts import MAX_HOSTS, parse_host
from tuning.fleet.inventory.ranges import count_of, expand
from tuning.profile.yaml_reader import error_at

ALL, UNGROUPED = "all", "ungrouped"
OVERRIDES = "nodetune_overrides"
VAULTED = object()  # stands for a value that only Ansible can decrypt


@dataclass(frozen=True)
class Variable:
    value: Any = field(repr=False)
    source: str
    is_template: bool = True
    sources: dict[str, str] = field(default_factory=dict)  # of the keys in OVERRIDES


Variables = dict[str, Variable]


@dataclass
class Group:
    source: str
    parents: set[str] = field(default_factory=set)
    variables: Variables = field(default_factory=dict)
    children: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)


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
        self.group(UNGROUPED, source)
        self.add_child(ALL, UNGROUPED)

    def group(self, name: str, source: str) -> Group:
        if not re.fullmatch(r"[\w.-]+", name):
            raise error_at(source, "this is not a group's name", "Use letters, digits and _.")
        return self.groups.setdefault(name, Group(source, {ALL}))

    def add_child(self, parent: str, child: str) -> None:
        self.groups[child].parents.add(parent)
        self.groups[parent].children.append(child)

    def add_hosts(self, pattern: str, group: str, variables: Variables, source: str) -> None:
        try:
            count = count_of(pattern)
        except ValueError as error:
            raise error_at(source, str(error), "Write a name such as node[01:40].") from None
        self._listed += count
        too_many = error_at(
            source, f"more than the limit of {MAX_HOSTS} hosts", "Check the ranges."
        )
        if count > MAX_HOSTS or self._listed > 10 * MAX_HOSTS:
            raise too_many
        for name in expand(pattern):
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
            self.groups[group].hosts.append(host.name)
        if len(self.hosts) > MAX_HOSTS:
            raise too_many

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

    def members(self, name: str) -> list[str]:
        """In Ansible's order: a group's own hosts, then its children's, a level at a time."""
        queue, seen = [name], {name}
        for group in queue:
            tops = (each for each, own in self.groups.items() if own.parents == {ALL})
            for child in [*self.groups[group].children, *(tops if group == ALL else ())]:
                queue += [] if child in seen else [child]
                seen.add(child)
        return list(dict.fromkeys(host for group in queue for host in self._listed_in(group)))

    def groups_of(self, host: str) -> tuple[str, ...]:
        """Those that list it."""
        own = (each for each in self.hosts[host].groups if each not in (ALL, UNGROUPED))
        return tuple(own) or (UNGROUPED,)

    def _listed_in(self, group: str) -> list[str]:
        if group == UNGROUPED:
            return [host for host in self.hosts if self.groups_of(host) == (UNGROUPED,)]
        return self.groups[group].hosts
