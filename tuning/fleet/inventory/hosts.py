"""Inventories: which hosts there are, how to reach each, and its profile."""

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Optional

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from tuning.fleet.inventory.limits import limited
from tuning.fleet.inventory.node_groups import NodeFinder, NodeQuery, ask_cluster
from tuning.fleet.inventory.overrides import InventoryOverrides, Rank
from tuning.fleet.inventory.passwords import Password
from tuning.fleet.inventory.ranges import RANGE, count_of, expand
from tuning.model.errors import InputError, Problem
from tuning.profile.layers import Overrides
from tuning.profile.section import Section, validated
from tuning.profile.values import (
    AnyCase,
    LocalPath,
    Reader,
    Switch,
    Version,
    matching,
    whole_number,
)
from tuning.profile.yaml_file import Document, load_yaml
from tuning.profile.yaml_reader import error_at

MAX_HOSTS = 100_000
_NAME = r"[A-Za-z0-9_:][A-Za-z0-9_.:%-]*"
_USER = r"[A-Za-z0-9_][A-Za-z0-9_.@-]*"
_SPEC = re.compile(
    rf"(?:({_USER})@)?(?:\[({_NAME})\](?::([0-9]{{1,5}}))?|([A-Za-z0-9_][A-Za-z0-9_.-]*):([0-9]{{1,5}})|({_NAME}))"
)
_PATHS = {"profile", "key", "jump_key", "ssh_config", "known_hosts", "sudo_password_file"}
_AddressKind = Literal["InternalIP", "ExternalIP", "InternalDNS", "ExternalDNS", "Hostname", "name"]


def _jump(value: Any) -> str:
    hops = [str(each).strip() for each in (value if type(value) is list else str(value).split(","))]
    try:
        if type(value) not in (str, list) or not all(map(parse_host, hops or [""])):
            raise ValueError
    except ValueError:  # not quoted: people put passwords in such addresses
        fix = "Write one such as ops@bastion:22, or `none`."
        raise ValueError(f"expected [USER@]ADDRESS[:PORT]\n{fix}") from None
    return ",".join(hops)


def _variable(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch("[A-Z_][A-Z0-9_]*", value)):
        fix = "Write one in capitals, such as SUDO_PASSWORD, and not the password itself."
        raise ValueError(f"expected an environment variable's name\n{fix}")
    return value


def _selector(value: Any) -> str:
    if isinstance(value, dict) and all(type(each) in (str, int, bool) for each in value.values()):
        texts = (str(each).lower() if type(each) is bool else each for each in value.values())
        value = ",".join(f"{key}={text}" for key, text in zip(value, texts))
    if not (isinstance(value, str) and re.fullmatch(r"[\w./=!,() -]+", value.strip(), re.ASCII)):
        raise ValueError("expected a label selector\nWrite it as for kubectl, such as pool=batch.")
    return value.strip()


class Access(Section):
    """How to reach hosts. A host's own keys beat its group's, which beat `defaults`."""

    profile: Optional[LocalPath] = None
    """The profile, relative to the inventory."""
    overrides: Optional[Annotated[Any, Reader(lambda value: value, "keys", type="object")]] = None
    """Any of a profile's keys, [laid over it](#overrides)."""
    user: Optional[Annotated[str, matching(_USER, "a user name")]] = None
    """The SSH user."""
    port: Optional[Annotated[int, whole_number(1, 65535)]] = None
    """The SSH port."""
    key: Optional[LocalPath] = None
    """A private key file."""
    sudo: Optional[Switch] = None
    """Whether a user other than root may use sudo. On by default."""
    sudo_password_env: Optional[Annotated[str, Reader(_variable, "text", type="string")]] = None
    """The environment variable that holds sudo's password."""
    sudo_password_file: Optional[LocalPath] = None
    """A file that holds sudo's password."""
    jump: Optional[Annotated[str, Reader(_jump, "text", type=["string", "array"])]] = None
    """Jump hosts, as for `ssh -J`. `none` undoes a default."""
    jump_key: Optional[LocalPath] = None
    """The jump hosts' private key, if it is not `key`."""
    ssh_config: Optional[LocalPath] = None
    """A file to read in place of ~/.ssh/config."""
    known_hosts: Optional[LocalPath] = None
    """A file to use in place of ~/.ssh/known_hosts."""
    host_key_checking: Optional[Annotated[Literal["yes", "accept-new", "no"], AnyCase()]] = None
    """As SSH's StrictHostKeyChecking. By default, what the SSH configuration says, or
    `accept-new`."""
    kubeconfig: Optional[LocalPath] = None
    """The kubeconfig of the hosts' cluster. By default, KUBECONFIG or ~/.kube/config."""
    context: Optional[Annotated[str, matching(r"[^\x00-\x1f]+", "a context's name")]] = None
    """The kubeconfig's context for that cluster."""

    @model_validator(mode="after")
    def _one_password(self) -> "Access":
        if self.sudo_password_env and self.sudo_password_file:
            raise ValueError("sudo's password is in two places\nKeep the variable or the file.")
        return self


_ACCESS_KEYS = set(Access.model_fields) - {"overrides"}


class HostEntry(Access):
    """A host: a name, or keys of its own."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "string"]})

    name: Annotated[str, matching(r"[A-Za-z0-9_.:%@\[\]-]+", "a host name")]
    """Its name, which may hold ranges such as `[01:40]` or `[a:c]`."""
    address: Optional[Annotated[str, matching(_NAME, "an address")]] = None
    """Where to connect, if not to the name."""


def _entry(value: Any) -> Any:
    return value if isinstance(value, (dict, list)) else {"name": value}


class Group(Access):
    """Hosts that share a profile."""

    hosts: list[Annotated[HostEntry, BeforeValidator(_entry)]] = Field(default_factory=list)
    """Its members: each a name, or these keys and any from `defaults`."""
    selector: Optional[Annotated[str, Reader(_selector, "text", type=["string", "object"])]] = None
    """Also the cluster's Nodes with these labels, as for `kubectl get nodes -l`."""
    node_address: Annotated[_AddressKind, AnyCase()] = "InternalIP"
    """Which of such a Node's addresses to connect to."""
    reference_snapshot: Optional[LocalPath] = None
    """A snapshot that [stands in](#nodes-that-do-not-exist-yet), offline, for the group's future
    nodes."""


class InventoryFile(Section):
    """A nodetune inventory."""

    version: Version
    """The format's version."""
    defaults: Access = Access()
    groups: dict[Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9_.-]*", "a group name")], Group]
    """Groups of hosts, by name. Each also takes the keys of `defaults`."""


@dataclass(frozen=True)
class Host:
    name: str
    address: Optional[str] = None  # None is the machine that we run on
    groups: tuple[str, ...] = ()
    profile: Optional[Path] = None
    user: Optional[str] = None
    port: Optional[int] = None
    key: Optional[Path] = None
    sudo: Optional[bool] = None
    ssh_config: Optional[Path] = None
    known_hosts: Optional[Path] = None
    host_key_checking: Optional[str] = None
    kubeconfig: Optional[str] = None
    context: Optional[str] = None
    source: str = ""
    jump: Optional[str] = None  # as for `ssh -J`, or "none"
    jump_key: Optional[Path] = None
    proxy_command: Optional[str] = field(default=None, repr=False)
    sudo_password: Optional[Password] = None
    # Templates that only Ansible could fill in. Each is an error where its value is needed.
    unknown_profile: Optional[Problem] = None
    unknown_access: tuple[Problem, ...] = ()
    overrides: tuple[Overrides, ...] = ()  # from the weakest
    reference_snapshot: Optional[Path] = None  # used offline, where it has none of its own
    is_stand_in: bool = False  # for a group's future or unlisted nodes: it is no machine


_OWN = ("name", "groups", "source", "overrides", "is_stand_in")
_INHERITED = [each.name for each in fields(Host) if each.name not in _OWN]


def _is_address(text: str) -> bool:
    """Only IPv6 has colons. Anywhere else they are a mistyped port."""
    try:
        return ":" not in text or bool(ipaddress.IPv6Address(text))
    except ValueError:
        return False


def parse_host(spec: str) -> Host:
    """[USER@]ADDRESS[:PORT]. Raises ValueError."""
    match = _SPEC.fullmatch(spec.strip())
    port = match and (match[3] or match[5])
    address = match and (match[2] or match[4] or match[6])
    if not (match and address and _is_address(address)) or (port and not 0 < int(port) < 65536):
        raise ValueError(f"{spec!r} is not [USER@]ADDRESS[:PORT]")
    return Host(address, address, user=match[1], port=int(port) if port else None)


def is_inventory(document: Document) -> bool:
    return bool({"groups", "defaults", "hosts"} & set(document.data))


def load_inventory(
    path: Path, find_nodes: NodeFinder = ask_cluster, with_stand_ins: bool = False
) -> list[Host]:
    document = load_yaml(path)
    inventory = validated(InventoryFile, document)
    reader = _Reader(document, path.parent, inventory.defaults)
    for name, group in inventory.groups.items():
        reader.add_group(name, group, find_nodes)
    return [host for host in reader.hosts() if with_stand_ins or not host.is_stand_in]


class _Reader:
    """Gathers an inventory's hosts, and all of its problems."""

    def __init__(self, document: Document, home: Path, defaults: Access) -> None:
        self._document, self._home, self._defaults = document, home, defaults
        self._overrides = InventoryOverrides(document)
        self._hosts: dict[str, Host] = {}
        self._problems: dict[str, Problem] = {}  # the first of each entry
        self._listed = 0

    def add_group(self, name: str, group: Group, find_nodes: NodeFinder) -> None:
        place, access = f"groups.{name}", _access([group], self._home)
        entries = [(f"{place}.hosts.{index}", entry) for index, entry in enumerate(group.hosts)]
        stand_in = None
        if group.selector:
            field = f"{place}.selector"
            query = self._query(name, group, self._document.source_of(field))
            nodes = find_nodes(query)
            entries += [(field, _node_entry(query, *each)) for each in (nodes or {}).items()]
            stand_in = (field, f"{name}@selector") if nodes is None else None
        if group.reference_snapshot:
            access["reference_snapshot"] = Path(_path(self._home, group.reference_snapshot))
            stand_in = f"{place}.referenceSnapshot", f"{name}@reference"
        found = self._members(name, entries)
        if stand_in:
            field, label = stand_in
            source = self._document.source_of(field)
            found.append((field, Host(label, label, (name,), source=source, is_stand_in=True)))
        for field, host in found:
            self._overrides.add(host.name, Rank.GROUP, place)
            unset = {key: value for key, value in access.items() if getattr(host, key) is None}
            try:
                member = replace(host, **unset)
                self._hosts[host.name] = _joined(self._hosts.get(host.name), member)
            except ValueError as error:
                self._note(field, error)

    def hosts(self) -> list[Host]:
        overrides = {name: self._overrides.of(name) for name in self._hosts}
        if problems := [*self._problems.values(), *self._overrides.problems]:
            raise InputError(*problems)
        defaults = _access([self._defaults], self._home)
        return [
            _with_defaults(host, defaults, overrides[name]) for name, host in self._hosts.items()
        ]

    def _query(self, name: str, group: Group, source: str) -> NodeQuery:
        assert group.selector
        access = _access([self._defaults, group], self._home)
        cluster = access.get("kubeconfig"), access.get("context")
        has_reference = bool(group.reference_snapshot)
        return NodeQuery(name, group.selector, group.node_address, *cluster, source, has_reference)

    def _members(self, group: str, entries: list[tuple[str, HostEntry]]) -> list[tuple[str, Host]]:
        """With their own keys only. A host named alone refines the range that holds it."""
        ranked: dict[Rank, dict[str, Host]] = {Rank.RANGE: {}, Rank.ALONE: {}}
        places: dict[str, str] = {}
        for place, entry in entries:
            is_selected, source = place.endswith(".selector"), self._document.source_of(place)
            rank = Rank.RANGE if is_selected or RANGE.search(entry.name) else Rank.ALONE
            try:
                self._count(entry, place)
                for host in members(entry, self._home):
                    member = replace(host, groups=(group,), source=source)
                    ranked[rank][host.name] = _joined(ranked[rank].get(host.name), member)
                    self._overrides.add(host.name, rank, place)
                    if rank is Rank.ALONE or host.name not in places:
                        places[host.name] = place
            except ValueError as error:
                self._note(place, error)
        hosts = ranked[Rank.RANGE]
        for name, alone in ranked[Rank.ALONE].items():
            hosts[name] = _refined(hosts[name], alone) if name in hosts else alone
        return [(place, hosts[name]) for name, place in places.items()]

    def _count(self, entry: HostEntry, field: str) -> None:
        self._listed += count_of(entry.name)
        if self._listed > MAX_HOSTS:
            self._note(field, f"more than the limit of {MAX_HOSTS} hosts\nCheck the ranges.")
            raise InputError(*self._problems.values())

    def _note(self, field: str, error: ValueError | str) -> None:
        cause, _, fix = str(error).partition("\n")
        fix = fix or "Write a name such as worker-[01:40].example.com."
        self._problems.setdefault(
            field, Problem(field, cause, fix, self._document.source_of(field))
        )


def _refined(member: Host, alone: Host) -> Host:
    own = {key: value for key in _INHERITED if (value := getattr(alone, key)) is not None}
    own["address"] = member.address if alone.address == alone.name else alone.address
    return replace(member, **own, source=alone.source)


def _with_defaults(host: Host, defaults: dict[str, Any], overrides: tuple[Overrides, ...]) -> Host:
    values = {key: value for key, value in defaults.items() if getattr(host, key) is None}
    if password := host.sudo_password or defaults.get("sudo_password"):
        values["sudo_password"] = replace(password, source=host.source.rpartition(":")[0])
    return replace(host, **values, overrides=overrides)


def _node_entry(query: NodeQuery, name: str, address: str) -> HostEntry:
    """A Node writes its own status, so it is checked like any other input."""
    if not (re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name) and re.fullmatch(_NAME, address)):
        raise query.error(f"{name!r} at {address!r} is no usable host", "Check that Node.")
    return HostEntry(name=name, address=address)


def _path(home: Path, text: str) -> str:
    return os.path.normpath(home / os.path.expanduser(text))


def _access(layers: Sequence[Access], home: Path) -> dict[str, Any]:
    """As fields of a Host."""
    values: dict[str, Any] = {}
    for layer in layers:
        own = {key: getattr(layer, key) for key in layer.model_fields_set & _ACCESS_KEYS}
        for key in {*_PATHS, "kubeconfig"} & own.keys():
            path = _path(home, own[key])
            own[key] = Path(path) if key in _PATHS else path
        variable, file = own.pop("sudo_password_env", None), own.pop("sudo_password_file", None)
        if variable or file:
            own["sudo_password"] = Password(variable=variable, file=file)
        values |= own
    return values


def members(entry: HostEntry, home: Path, *outer: Access) -> Iterator[Host]:
    """Raises ValueError."""
    access = _access([*outer, entry], home)
    if entry.address and RANGE.search(entry.name):
        raise ValueError("a range of hosts cannot share one address\nList them one by one.")
    if entry.address and not _is_address(entry.address):
        raise ValueError(f"{entry.address} is not an address\nGive a port with `port`.")
    for name in expand(entry.name):
        host = parse_host(name)
        spelled = {key: getattr(host, key) for key in ("user", "port") if getattr(host, key)}
        yield replace(host, **{**access, **spelled, "address": entry.address or host.address})


def _joined(earlier: Optional[Host], host: Host) -> Host:
    """A host may be in several groups, as long as they agree."""
    if earlier is None:
        return host
    merged: dict[str, Any] = {"groups": tuple(dict.fromkeys(earlier.groups + host.groups))}
    for key in _INHERITED:
        both = dict.fromkeys([getattr(earlier, key), getattr(host, key)])
        values = [each for each in both if each is not None]
        if key == "address" and len(values) > 1:
            values = [each for each in values if each != host.name]
        if len(values) > 1:
            what = f"{key}s" if key in ("profile", "user", "port") else f"values of {to_camel(key)}"
            both_places = f"{values[1]} here, and {values[0]} at {earlier.source}"
            fix = "Make the two agree, or keep one. Different machines need different names."
            raise ValueError(f"{host.name} has two {what}: {both_places}\n{fix}")
        merged[key] = values[0] if values else None
    return replace(earlier, **merged)


def require_access(hosts: Iterable[Host]) -> None:
    """Before connecting. Until then, a value that only Ansible could tell does no harm."""
    problems: dict[Problem, None] = {}
    for host in hosts:
        if host.is_stand_in:
            raise error_at(host.source, f"{host.name} is no machine", "Use it with --offline.")
        problems |= dict.fromkeys(host.unknown_access)
    if problems:
        raise InputError(*problems)


def require_profiles_known(hosts: Iterable[Host]) -> None:
    if problems := dict.fromkeys(host.unknown_profile for host in hosts if host.unknown_profile):
        raise InputError(*problems)


def with_default_profile(hosts: Iterable[Host], profile: Path | None) -> list[Host]:
    """A host whose profile is unknown has one all the same."""
    return [
        host if host.profile or host.unknown_profile else replace(host, profile=profile)
        for host in hosts
    ]


def select(hosts: Sequence[Host], limits: Sequence[str]) -> list[Host]:
    """Those that --limit chooses, in the inventory's order."""
    if not limits:
        return list(hosts)
    chosen = limited({host.name: host.groups for host in hosts}, limits)
    return [host for host in hosts if host.name in chosen]
