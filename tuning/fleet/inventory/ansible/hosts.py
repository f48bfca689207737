"""An Ansible inventory as our hosts, by Ansible's rules of precedence and kubespray's habits."""

import functools
import getopt
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuning.fleet.inventory.ansible.templates import HostVariables, UnknownValueError
from tuning.fleet.inventory.ansible.tree import ALL, OVERRIDES, UNGROUPED, Tree, Variable, Variables
from tuning.fleet.inventory.ansible.yaml_files import read_variables
from tuning.fleet.inventory.hosts import Host, HostEntry, members
from tuning.fleet.inventory.passwords import Password
from tuning.model.errors import InputError, Problem
from tuning.profile.layers import Overrides, require_agreement
from tuning.profile.section import nearest, validated
from tuning.profile.yaml_file import Document
from tuning.profile.yaml_reader import error_at

BASTION, PROFILE = "bastion", "nodetune_profile"
_PRIORITY, _CLUSTER = "ansible_group_priority", "k8s_cluster"
# Our key, and Ansible's names for it. As in Ansible, a later name beats an earlier one.
_NAMES = {
    "address": ("ansible_host", "ansible_ssh_host"),
    "port": ("ansible_port", "ansible_ssh_port"),
    "user": ("ansible_user", "ansible_ssh_user"),
    "key": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
    "hostKeyChecking": ("ansible_host_key_checking", "ansible_ssh_host_key_checking"),
    "sudo": ("ansible_become", "nodetune_sudo"),
    "profile": (PROFILE,),
    "kubeconfig": ("nodetune_kubeconfig",),
    "context": ("nodetune_context",),
}
_ARGUMENTS = ("ansible_ssh_extra_args", "ansible_ssh_common_args", "ansible_ssh_args")
_PASSWORDS = ("ansible_become_password", "ansible_become_pass", "ansible_sudo_pass")
_READ = {name for names in (*_NAMES.values(), _ARGUMENTS, _PASSWORDS) for name in names}
_READ.add(OVERRIDES)
_SSH = ("ssh", "smart", "paramiko", "paramiko_ssh", "libssh")
# Kubespray makes these groups as it runs, and keeps variables for them.
_IMPLIED = {
    "kube_control_plane": ("kube-master",),
    "kube_node": ("kube-node",),
    _CLUSTER: ("kube_node", "kube_control_plane", "calico_rr"),
}
_SSH_FLAGS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_WRITE_IT = "Write the value itself. Templates may use other variables, and the `env` lookup."
PROXY_COMMAND = "proxyCommand"
# What `ansible_ssh_common_args` and its like say, as the keys of our own inventory.
_SSH_OPTIONS = {
    "-F": "sshConfig",
    "-J": "jump",
    "-i": "key",
    "-l": "user",
    "-p": "port",
    "identityfile": "key",
    "port": "port",
    "proxycommand": PROXY_COMMAND,
    "proxyjump": "jump",
    "stricthostkeychecking": "hostKeyChecking",
    "user": "user",
    "userknownhostsfile": "knownHosts",
}


def hosts_of(tree: Tree, home: Path, warn: Callable[[str], None]) -> list[Host]:
    for name, children in _IMPLIED.items():
        for child in [] if name in tree.groups else [e for e in children if e in tree.groups]:
            tree.group(name, tree.groups[child].source)
            tree.add_child(name, child)
    scopes = _Scopes(tree, home, warn)
    hosts: dict[str, Host] = {}
    problems: list[Problem] = []
    for name, member in tree.hosts.items():
        try:
            variables, unknown = scopes.variables_of(name), dict[str, Problem]()
            connection = str(_value(variables, "ansible_connection", unknown) or "ssh")
            if connection.rpartition(".")[2] in _SSH:
                overrides = scopes.overrides_of(name, variables, unknown)
                host = _host(name, member.source, variables, home, unknown)
                hosts[name] = replace(host, groups=scopes.groups_of(name), overrides=overrides)
            else:
                warn(f"{name} is left out: its ansible_connection is not ssh.")
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return _behind_bastions(tree, hosts, warn)


def _behind_bastions(tree: Tree, hosts: dict[str, Host], warn: Callable[[str], None]) -> list[Host]:
    """Kubespray reaches every host through the one named bastion, or the first of that group."""
    names = [BASTION, *(tree.members(BASTION) if BASTION in tree.groups else ())]
    bastions = {name: hosts[name] for name in names if name in hosts}
    first, kept = next(iter(bastions.values()), None), []
    for host in hosts.values():
        if host.name not in bastions:
            kept.append(_behind(first, host))
        elif {_CLUSTER, *_IMPLIED[_CLUSTER]} & set(host.groups):
            kept.append(host)
        else:
            for group in dict.fromkeys(tree.groups_of(host.name)):
                if group != UNGROUPED and BASTION not in tree.lineage((group,)):
                    warn(f"{host.name} is left out of {group}: it is a bastion.")
    return kept


class _OnDemand(Mapping[str, Any]):
    """`groups` and `hostvars`, of which a template uses little."""

    def __init__(self, names: Collection[str], make: Callable[[str], Any]) -> None:
        self._names, self._make = names, functools.cache(make)

    def __getitem__(self, name: str) -> Any:
        return self._make(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Scopes:
    """Each host's groups and variables."""

    def __init__(self, tree: Tree, home: Path, warn: Callable[[str], None]) -> None:
        self._tree, self._home, self._warn, self._depths = tree, home, warn, tree.depths()
        self._ordered = functools.cache(self._order)
        self._inherited = functools.cache(self._inherit)
        self._files = functools.cache(self._read)
        self._overrides: dict[tuple[int, str], Overrides] = {}
        self._shared = {
            "groups": _OnDemand(tree.groups, tree.members),
            "hostvars": _OnDemand(tree.hosts, self.variables_of),
        }

    def groups_of(self, name: str) -> tuple[str, ...]:
        """From the weakest to the strongest."""
        return self._ordered(self._tree.groups_of(name))

    def variables_of(self, name: str) -> HostVariables:
        groups, member = self.groups_of(name), self._tree.hosts[name]
        own = {**member.variables, **self._files("host_vars", name)}
        inherited, conflicting = self._inherited(groups)
        if conflicting and PROFILE not in own:
            cause = f"{name} has two profiles: one here, and one at {conflicting.source}"
            fix = "Keep one, or give the host its own."
            raise error_at(inherited[PROFILE].source, cause, fix, PROFILE)
        file = os.path.abspath(member.source.rpartition(":")[0])
        built_in = {
            "inventory_hostname": name,
            "inventory_hostname_short": name.partition(".")[0],
            "inventory_file": file,
            "inventory_dir": os.path.dirname(file),
            "group_names": sorted(set(groups) - {ALL}),
            **self._shared,
        }
        return HostVariables({**inherited, **own}, built_in)

    def overrides_of(
        self, name: str, variables: HostVariables, unknown: dict[str, Problem]
    ) -> tuple[Overrides, ...]:
        """Those of every level, where Ansible would keep only the strongest."""
        if OVERRIDES not in variables:
            return ()
        own = self._tree.hosts[name].variables, self._files("host_vars", name)
        levels = [*self._layers(self.groups_of(name)), *(("", each) for each in own)]
        groups, layers = [], []
        for group, variable in ((g, each[OVERRIDES]) for g, each in levels if OVERRIDES in each):
            try:
                data = variables.as_data(variable)
            except UnknownValueError as error:
                unknown[OVERRIDES] = Problem(OVERRIDES, str(error), _WRITE_IT, variable.source)
                return ()
            if data not in (None, ""):
                key, sources = (id(variable), repr(data)), {**variable.sources, "": variable.source}
                if key not in self._overrides:
                    self._overrides[key] = Overrides.of(data, sources)
                groups.append(group)
                layers.append(self._overrides[key])
        require_agreement(name, layers, lambda a, b: self._are_peers(groups[a], groups[b]))
        return tuple(layers)

    def _are_peers(self, one: str, other: str) -> bool:
        """Whether only their names would decide between two groups. "" is the host itself."""
        lineage = self._tree.lineage
        if not (one and other) or one in lineage((other,)) or other in lineage((one,)):
            return False
        return self._priority(one) == self._priority(other)

    def _layers(self, groups: tuple[str, ...]) -> list[tuple[str, Variables]]:
        layers = [(name, self._tree.groups[name].variables) for name in groups]
        return layers + [(name, self._files("group_vars", name)) for name in groups]

    def _read(self, kind: str, name: str) -> Variables:
        folder = self._home / kind
        return read_variables(folder, name, self._warn) if folder.is_dir() else {}

    def _order(self, names: tuple[str, ...]) -> tuple[str, ...]:
        lineage = self._tree.lineage(names)
        return tuple(sorted(lineage, key=lambda n: (self._depths[n], self._priority(n), n)))

    def _priority(self, group: str) -> int:
        found = self._tree.groups[group].variables.get(_PRIORITY, Variable(1, ""))
        try:
            return int(found.value)
        except (ValueError, TypeError):
            raise error_at(found.source, "not a whole number", "Write one.", _PRIORITY) from None

    def _inherit(self, groups: tuple[str, ...]) -> tuple[Variables, Variable | None]:
        """Also a profile that loses to an unrelated group's, where Ansible would just pick."""
        layers = self._layers(groups)
        merged = {key: value for _, layer in layers for key, value in layer.items()}
        offers = [(name, layer[PROFILE]) for name, layer in layers if PROFILE in layer]
        for name, offer in dict(offers).items():
            if self._are_peers(name, offers[-1][0]) and offer.value != merged[PROFILE].value:
                return merged, offer
        return merged, None


def _value(variables: HostVariables, name: str, unknown: dict[str, Problem]) -> Any:
    """None for one that only Ansible could tell, which is added to `unknown`."""
    try:
        return variables.known(name)
    except UnknownValueError as error:
        unknown[name] = Problem(name, str(error), _WRITE_IT, variables.raw[name].source)
        return None


def _settings(variables: HostVariables, unknown: dict[str, Problem]) -> dict[str, tuple[Any, str]]:
    """By our key: the value, and the variable that it came from."""
    settings = {}
    for name in _ARGUMENTS:
        try:
            found = ssh_settings(str(_value(variables, name, unknown) or ""))
        except ValueError as error:
            source = variables.raw[name].source
            raise error_at(source, str(error), "Check its quotes.", name) from None
        settings.update({key: (value, name) for key, value in found.items()})
    for key, names in _NAMES.items():
        for name in reversed(names):
            if (value := _value(variables, name, unknown)) not in (None, ""):
                settings[key] = value, name
            if value not in (None, "") or name in unknown:
                break
    return settings


def _host(
    name: str, source: str, variables: HostVariables, home: Path, unknown: dict[str, Problem]
) -> Host:
    for key, variable in variables.raw.items():
        # Ansible would ignore one in the wrong case, and so log in as somebody else.
        is_meant_for_us = key.lower().startswith("nodetune_") or key.lower() in _READ
        if is_meant_for_us and key not in _READ:
            fix = nearest(key, sorted(_READ))
            raise error_at(variable.source, "unknown variable", fix, key)
    settings = _settings(variables, unknown)
    command, _ = settings.pop(PROXY_COMMAND, ("none", ""))
    data = {"name": name, **{key: value for key, (value, _) in settings.items()}}
    sources = {key: variables.raw[origin].source for key, (_, origin) in settings.items()}
    try:
        (host,) = members(validated(HostEntry, Document(data, {"": source, **sources})), home)
    except InputError as error:
        names = {key: origin for key, (_, origin) in settings.items()}
        renamed = (replace(one, field=names.get(one.field, one.field)) for one in error.problems)
        raise InputError(*renamed) from None
    except ValueError as error:
        cause, fix = str(error).partition("\n")[0], "Give a port with ansible_port."
        raise error_at(source, cause, fix, "ansible_host") from None
    proxy = None if command == "none" else command
    of_profile, of_overrides = unknown.pop(PROFILE, None), unknown.pop(OVERRIDES, None)
    return replace(
        host,
        source=source,
        sudo_password=_password(variables),
        proxy_command=proxy,
        unknown_profile=of_profile or of_overrides,
        unknown_access=tuple(unknown.values()),
    )


def _password(variables: HostVariables) -> Password | None:
    for name in reversed(_PASSWORDS):
        if name in variables.raw and variables.raw[name].value is not None:
            value = _value(variables, name, {})  # planning offline needs none
            text = None if value is None else str(value) or None
            return Password(text, source=variables.raw[name].source)
    return None


def _behind(bastion: Host | None, host: Host) -> Host:
    if bastion is None or host.jump or host.proxy_command:
        return host
    address = f"[{bastion.address}]" if ":" in str(bastion.address) else bastion.address
    jump = f"{bastion.user or ''}@{address}:{bastion.port or ''}".strip("@:")
    unknown = (*host.unknown_access, *bastion.unknown_access)
    return replace(host, jump=jump, jump_key=bastion.key, unknown_access=unknown)


def ssh_settings(arguments: str) -> dict[str, str]:
    """Raises ValueError. As in ssh, the first value counts. Other options are left out."""
    try:
        options, rest = getopt.getopt(shlex.split(arguments), _SSH_FLAGS)
    except (getopt.GetoptError, ValueError):
        options, rest = [], [arguments]
    if rest:
        raise ValueError("these are not options of ssh")
    settings: dict[str, str] = {}
    for name, value in options:
        if name == "-o":
            name, value, *_ = *re.split(r"\s*=\s*|\s+", value.strip(), maxsplit=1), ""
            name = name.lower()
        if name in _SSH_OPTIONS:
            settings.setdefault(_SSH_OPTIONS[name], value)
    if settings.get("hostKeyChecking") == "ask":
        settings["hostKeyChecking"] = "yes"
    return settings
