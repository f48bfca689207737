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

from tuning.fleet.inventory.node_groups import NodeFinder, NodeQuery, ask_cluster
from tuning.fleet.inventory.passwords import Password
from tuning.fleet.inventory.ranges import RANGE, count_of, expand, matching_names
from tuning.model.errors import InputError, Problem, refusal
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


_ACCESS_KEYS = set(Access.model_fields)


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


_INHERITED = [each.name for each in fields(Host) if each.name not in ("name", "groups", "source")]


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


def load_inventory(path: Path, find_nodes: NodeFinder = ask_cluster) -> list[Host]:
    document = load_yaml(path)
    inventory = validated(InventoryFile, document)
    hosts: dict[str, Host] = {}
    problems: list[Problem] = []
    listed = 0
    defaults = _access([inventory.defaults], path.parent)
    for group_name, group in inventory.groups.items():
        place = f"groups.{group_name}"
        entries = [(f"{place}.hosts.{index}", entry) for index, entry in enumerate(group.hosts)]
        if group.selector:
            field = f"{place}.selector"
            access = _access([inventory.defaults, group], path.parent)
            cluster = access.get("kubeconfig"), access.get("context")
            source = document.source_of(field)
            query = NodeQuery(group_name, group.selector, group.node_address, *cluster, source)
            entries += [(field, _node_entry(query, *each)) for each in find_nodes(query).items()]
        for field, entry in entries:
            source = document.source_of(field)
            try:
                listed += count_of(entry.name)
                if listed > MAX_HOSTS:
                    cause = f"more than the limit of {MAX_HOSTS} hosts"
                    raise InputError(*problems, Problem(field, cause, "Check the ranges.", source))
                for host in members(entry, path.parent, group):
                    member = replace(host, groups=(group_name,), source=source)
                    hosts[host.name] = _joined(hosts.get(host.name), member)
            except ValueError as error:
                cause, _, fix = str(error).partition("\n")
                fix = fix or "Write a name such as worker-[01:40].example.com."
                problems.append(Problem(field, cause, fix, source))
    if problems:
        raise InputError(*problems)
    return [_with_defaults(host, defaults) for host in hosts.values()]


def _with_defaults(host: Host, defaults: dict[str, Any]) -> Host:
    values = {key: value for key, value in defaults.items() if getattr(host, key) is None}
    if password := host.sudo_password or defaults.get("sudo_password"):
        values["sudo_password"] = replace(password, source=host.source.rpartition(":")[0])
    return replace(host, **values)


def _node_entry(query: NodeQuery, name: str, address: str) -> HostEntry:
    """A Node writes its own status, so it is checked like any other input."""
    if not (re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name) and re.fullmatch(_NAME, address)):
        raise query.error(f"{name!r} at {address!r} is no usable host", "Check that Node.")
    return HostEntry(name=name, address=address)


def _access(layers: Sequence[Access], home: Path) -> dict[str, Any]:
    """As fields of a Host."""
    values: dict[str, Any] = {}
    for layer in layers:
        own = {key: getattr(layer, key) for key in layer.model_fields_set & _ACCESS_KEYS}
        for key in {*_PATHS, "kubeconfig"} & own.keys():
            path = os.path.normpath(home / os.path.expanduser(own[key]))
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
    if problems := dict.fromkeys(each for host in hosts for each in host.unknown_access):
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
    """Each limit is a list of host or group names, with wildcards and ranges, split by commas."""
    if not limits:
        return list(hosts)
    known = {name for host in hosts for name in (host.name, *host.groups)}
    chosen: set[str] = set()
    for pattern in dict.fromkeys(each.strip() for limit in limits for each in limit.split(",")):
        try:
            names = [pattern] if pattern in known else matching_names(pattern, known)
        except ValueError as error:
            fix = "Write a pattern such as worker-[01:40]*."
            raise refusal("--limit", str(error), fix) from None
        if not names:
            groups = ", ".join(dict.fromkeys(group for host in hosts for group in host.groups))
            cause = f"no host or group matches {pattern!r}"
            raise refusal("--limit", cause, f"The groups are: {groups}.")
        chosen.update(names)
    return [host for host in hosts if not chosen.isdisjoint((host.name, *host.groups))]
