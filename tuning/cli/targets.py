"""TARGET: the options that choose hosts."""

import functools
import getpass
import socket
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from tuning.cli.options import Command, flag, path_option, taken, with_options
from tuning.cli.output import Output
from tuning.fleet.inventory.formats import SNAPSHOTS, ansible_tree, inventory_home, read_hosts
from tuning.fleet.inventory.hosts import Host, parse_host, select, with_default_profile
from tuning.fleet.inventory.node_groups import NodeQuery, ask_cluster, recorded_nodes
from tuning.fleet.inventory.passwords import DEFAULT_VARIABLE, Password
from tuning.model.errors import HostError, refusal
from tuning.profile.yaml_reader import error_at

DEFAULT_INVENTORY = Path("inventory/hosts.yaml")
_OPTIONS = (
    path_option(
        "-i", "--inventory", help=f"An inventory, ours or Ansible's. [default: {DEFAULT_INVENTORY}]"
    ),
    click.option("--limit", multiple=True, metavar="PATTERN", help="Only these hosts or groups."),
    flag("--offline", help="Use the snapshots beside the inventory."),
    path_option("-p", "--profile", help="A profile, for one machine or Ansible's inventory."),
    click.option("--host", metavar="[USER@]ADDRESS[:PORT]", help="One machine, over SSH."),
    path_option("--key", help="The private key for --host."),
    flag("--local", help="The machine that this runs on."),
    path_option("--machine", help="A snapshot, or a folder that holds sys/ and proc/."),
    flag("-K", "--ask-sudo-password", help="Ask once, for all hosts."),
)


@dataclass(frozen=True)
class Target:
    inventory: Path | None
    limit: tuple[str, ...]
    offline: bool
    profile: Path | None
    host: str | None
    key: Path | None
    local: bool
    machine: Path | None
    ask_sudo_password: bool = False
    # What each selector found, once the hosts are read.
    nodes: dict[NodeQuery, Mapping[str, str]] = field(
        default_factory=dict, init=False, compare=False
    )

    @property
    def is_one_machine(self) -> bool:
        return self.host is not None or self.local or self.machine is not None

    @property
    def is_recorded(self) -> bool:
        return self.offline or self.machine is not None

    @functools.cached_property
    def inventory_path(self) -> Path:
        """A file or a folder."""
        return self.inventory or DEFAULT_INVENTORY

    @functools.cached_property
    def snapshot_folder(self) -> Path:
        return inventory_home(self.inventory_path) / SNAPSHOTS

    def check(self) -> None:
        given = [self.host is not None, self.local, self.machine is not None]
        if sum(given) + bool(self.inventory or self.limit or self.offline) > 1:
            fix = "Use one of -i, --host, --local and --machine. --limit and --offline go with -i."
            raise refusal("", "more than one target is given", fix)
        if self.profile and not (
            self.is_one_machine or (self.inventory and ansible_tree(self.inventory_path))
        ):
            fix = "Add --host, --local or --machine. An inventory names its own profiles."
            raise refusal("-p", "a profile needs a machine", fix)
        if self.key and self.host is None:
            raise refusal("--key", "a key needs --host", "In an inventory, set `key`.")
        if self.ask_sudo_password and self.local:
            raise refusal("-K", "this is for hosts over SSH", "Run nodetune itself with sudo.")

    def require_live(self, command: str) -> None:
        if self.is_recorded:
            fix = "Leave out --offline and --machine, or use `plan`."
            raise refusal("", f"`{command}` needs the real machine", fix)

    def hosts(self, output: Output, may_use_records: bool = False) -> tuple[list[Host], list[Host]]:
        """Those that --limit chooses, and all. Records can stand in for a cluster that is down."""
        if self.is_one_machine:
            everyone = [_one_machine(self)]
        else:
            everyone = _inventory(self, output, may_use_records)
        chosen = select(everyone, self.limit)
        if self.ask_sudo_password and not self.is_recorded:
            password = _asked_password()
            chosen = [replace(host, sudo_password=password) for host in chosen]
        return chosen, everyone


def target_options(command: Command) -> Command:
    """Adds the TARGET options, and passes them on as one `target`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> int:
        target = Target(**taken(Target, options))
        target.check()
        return command(target=target, **options)

    return with_options(gathered, _OPTIONS)


def _one_machine(target: Target) -> Host:
    if target.machine is not None:
        machine = target.machine.resolve()
        return Host(machine.name.removesuffix(".json") or "machine", profile=target.profile)
    if target.host is None:
        return Host(socket.gethostname(), profile=target.profile)
    try:
        return replace(parse_host(target.host), profile=target.profile, key=target.key)
    except ValueError as error:
        fix = "Write it as ops@worker-1:22, with IPv6 in brackets."
        raise refusal("--host", str(error), fix) from None


def _inventory(target: Target, output: Output, may_use_records: bool) -> list[Host]:
    if target.inventory is None and not DEFAULT_INVENTORY.exists():
        fix = "Use -i, --host, --local or --machine, or start with `nodetune init`."
        raise refusal("", f"no target is given, and there is no {DEFAULT_INVENTORY}", fix)

    warn = output.warn

    def find_nodes(query: NodeQuery) -> Mapping[str, str]:
        if target.offline:
            target.nodes[query] = recorded_nodes(target.snapshot_folder, query)
        else:
            use_gevent()
            try:
                target.nodes[query] = ask_cluster(query)
            except HostError as error:
                if not may_use_records:
                    raise
                warn(str(error).partition("\n")[0])
                target.nodes[query] = recorded_nodes(target.snapshot_folder, query)
                warn(f"Using the recorded Nodes of {query.group}, which may be out of date.")
        if not target.nodes[query]:
            warn(f"No Node matches the selector of {query.group}: {query.selector}")
        return target.nodes[query]

    hosts = read_hosts(target.inventory_path, find_nodes, warn)
    if not hosts:
        fix = "Add some under a group's `hosts`."
        raise error_at(str(target.inventory_path), "there are no hosts", fix, "groups")
    return with_default_profile(hosts, target.profile) if target.profile else hosts


def use_gevent() -> None:
    """pyinfra needs gevent's sockets, and they must be in place before anything imports ssl."""
    from gevent import get_hub, monkey

    if not monkey.is_module_patched("socket"):
        monkey.patch_all()
    get_hub().NOT_ERROR += (KeyboardInterrupt,)


def _asked_password() -> Password:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", getpass.GetPassWarning)
            return Password(getpass.getpass("sudo password: "), source="-K")
    except (getpass.GetPassWarning, EOFError):
        raise refusal("-K", "there is no terminal to ask on", f"Set {DEFAULT_VARIABLE}.") from None
