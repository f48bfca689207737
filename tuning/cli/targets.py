"""TARGET: the options that choose hosts."""

import functools
import getpass
import os
import socket
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from tuning.cli.cluster_target import ClusterTarget, cluster_options
from tuning.cli.options import Command, flag, path_option, taken, with_options
from tuning.cli.output import Output
from tuning.features.follow.ownership import HAND_OVER
from tuning.fleet.inventory.formats import SNAPSHOTS, Warn, ansible_tree, inventory_home, read_hosts
from tuning.fleet.inventory.hosts import Host, parse_host, select, with_default_profile
from tuning.fleet.inventory.node_groups import NodeQuery, ask_cluster, record_path, recorded_nodes
from tuning.fleet.inventory.passwords import DEFAULT_VARIABLE, Password
from tuning.model.errors import HostError, refusal
from tuning.profile.yaml_reader import error_at

DEFAULT_INVENTORY = Path("inventory/hosts.yaml")
FolderFinder = Callable[[Path, NodeQuery], Mapping[str, str] | None]  # with its snapshots' folder
_OPTIONS = (
    path_option(
        "-i",
        "--inventory",
        multiple=True,
        help=f"An inventory, ours or Ansible's; or several. [default: {DEFAULT_INVENTORY}]",
    ),
    click.option(
        "--limit",
        multiple=True,
        metavar="PATTERN",
        help="Only these hosts or groups. `!` leaves out, and `&` narrows.",
    ),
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
    more_inventories: tuple[Path, ...] = ()
    cluster: ClusterTarget | None = None
    takes_over: bool = False  # hosts that follow the cluster
    # Each host's inventory, once the hosts are read.
    origins: dict[str, Path] = field(default_factory=dict, init=False, compare=False)
    # What each selector found, once the hosts are read.
    nodes: dict[NodeQuery, Mapping[str, str]] = field(
        default_factory=dict, init=False, compare=False
    )
    node_folders: dict[NodeQuery, Path] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Target":
        """Takes its own out of a command's."""
        cluster = ClusterTarget.from_options(options)
        given = taken(cls, options)
        by_file: dict[str, Path] = {}
        for path in given.pop("inventory"):
            by_file.setdefault(os.path.realpath(path), path)
        paths = tuple(by_file.values())
        return cls(
            paths[0] if paths else None, **given, more_inventories=paths[1:], cluster=cluster
        )

    @property
    def is_one_machine(self) -> bool:
        return self.host is not None or self.local or self.machine is not None

    @property
    def is_recorded(self) -> bool:
        return self.offline or self.machine is not None

    @functools.cached_property
    def inventory_path(self) -> Path:
        """The first: a file or a folder."""
        return self.inventory or DEFAULT_INVENTORY

    @property
    def inventory_paths(self) -> tuple[Path, ...]:
        return self.inventory_path, *self.more_inventories

    @functools.cached_property
    def snapshot_folders(self) -> dict[Path, Path]:
        """By inventory."""
        return {path: inventory_home(path) / SNAPSHOTS for path in self.inventory_paths}

    @property
    def snapshot_folder(self) -> Path:
        return self.snapshot_folders[self.inventory_path]

    def snapshot_folder_of(self, host: str) -> Path:
        return self.snapshot_folders[self.origins.get(host, self.inventory_path)]

    def snapshot_of(self, host: str) -> Path:
        return self.machine or self.snapshot_folder_of(host) / f"{host}.json"

    def check(self) -> None:
        given = [self.host is not None, self.local, self.machine is not None]
        if self.cluster:
            if self.takes_over:
                cause = "only the node's owner can take it over"
                raise refusal("--take-over", cause, "Apply over SSH, or run a bundle there.")
            if any([*given, self.inventory, self.offline, self.key, self.ask_sudo_password]):
                fix = "Choose among its nodes with -l or --limit. It uses no SSH and no inventory."
                raise refusal("--cluster", "more than one target is given", fix)
            return
        if sum(given) + bool(self.inventory or self.limit or self.offline) > 1:
            fix = "Use one of -i, --host, --local and --machine. --limit and --offline go with -i."
            raise refusal("", "more than one target is given", fix)
        if self.profile and not (
            self.is_one_machine or (self.inventory and any(map(ansible_tree, self.inventory_paths)))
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
        finder = functools.partial(_find_nodes, self, output.warn, may_use_records)
        everyone = self._read(finder, output)
        chosen = select(everyone, self.limit)
        if not self.offline:
            if all(host.is_stand_in for host in chosen):
                cause = f"no host is selected: {chosen[0].name} is no machine"
                raise error_at(chosen[0].source, cause, "Plan it with --offline.")
            chosen, everyone = ([h for h in hs if not h.is_stand_in] for hs in (chosen, everyone))
        if self.ask_sudo_password and not self.is_recorded:
            password = _asked_password()
            chosen = [replace(host, sudo_password=password) for host in chosen]
        return chosen, everyone

    def written_hosts(self, output: Output) -> list[Host]:
        """Those that --limit chooses, from files alone. Unrecorded Nodes get a stand-in."""
        if self.cluster:
            fix = "`nodetune status` shows each node's profile."
            raise refusal("--cluster", "this command reads files alone", fix)

        def find_nodes(folder: Path, query: NodeQuery) -> Mapping[str, str] | None:
            return recorded_nodes(folder, query) if record_path(folder, query).exists() else None

        return select(self._read(find_nodes, output), self.limit)

    def read_inventory(
        self, path: Path, find_nodes: FolderFinder, warn: Warn, copy: Path | None = None
    ) -> list[Host]:
        """One inventory's hosts and stand-ins; or those of its `copy` from another revision."""
        read = copy or path
        finder = functools.partial(find_nodes, inventory_home(read) / SNAPSHOTS)
        hosts = read_hosts(read, finder, warn, True)
        if self.profile and (not self.more_inventories or ansible_tree(read)):
            hosts = with_default_profile(hosts, self.profile)
        if self.more_inventories:  # environments have groups of the same name
            number = self.inventory_paths.index(path) + 1
            hosts = [replace(h, name=f"{h.name}-{number}") if h.is_stand_in else h for h in hosts]
        return hosts

    def _read(self, find_nodes: FolderFinder, output: Output) -> list[Host]:
        if self.is_one_machine:
            return [_one_machine(self)]
        if self.cluster:
            use_gevent()
            if note := self.cluster.following.note:
                output.warn(f"{note}. {HAND_OVER}")
            return [replace(host, profile=self.profile) for host in self.cluster.hosts()]
        if self.inventory is None and not DEFAULT_INVENTORY.exists():
            fix = "Use -i, --host, --local or --machine, or start with `nodetune init`."
            raise refusal("", f"no target is given, and there is no {DEFAULT_INVENTORY}", fix)
        everyone: dict[str, Host] = {}
        for path in self.inventory_paths:
            hosts = self.read_inventory(path, find_nodes, output.warn)
            if not hosts:
                fix = "Add some under a group's `hosts`."
                raise error_at(str(path), "there are no hosts", fix, "groups")
            for host in hosts:
                if (first := everyone.setdefault(host.name, host)) is not host:
                    cause = f"{host.name} is in two inventories: here, and at {first.source}"
                    fix = "Keep it in one, or give one -i at a time. Machines need their own names."
                    raise error_at(host.source, cause, fix)
                self.origins[host.name] = path
        return list(everyone.values())


take_over_option = flag(
    "--take-over", "takes_over", help="Put this profile in place of one that a node follows."
)


def target_options(command: Command) -> Command:
    """Adds the TARGET options, and passes them on as one `target`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> int:
        target = Target.from_options(options)
        target.check()
        return command(target=target, **options)

    return with_options(gathered, [*_OPTIONS, *cluster_options(command)])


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


def _find_nodes(
    target: Target, warn: Warn, may_use_records: bool, folder: Path, query: NodeQuery
) -> Mapping[str, str]:
    if target.offline:
        nodes = recorded_nodes(folder, query)
    else:
        use_gevent()
        try:
            nodes = ask_cluster(query)
        except HostError as error:
            if not may_use_records:
                raise
            warn(str(error).partition("\n")[0])
            nodes = recorded_nodes(folder, replace(query, has_reference=False))
            warn(f"Using the recorded Nodes of {query.group}, which may be out of date.")
    if not nodes and not (target.offline and query.has_reference):
        warn(f"No Node matches the selector of {query.group}: {query.selector}")
    target.nodes[query], target.node_folders[query] = nodes, folder
    return nodes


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
