"""Our hosts, as pyinfra's host data."""

import os
from pathlib import Path
from typing import Any

from pyinfra import logger
from pyinfra.api.exceptions import InventoryError

from tuning.fleet.inventory.formats import read_hosts
from tuning.fleet.inventory.hosts import Host, require_access, require_profiles_known
from tuning.fleet.inventory.node_groups import ask_cluster
from tuning.fleet.transport.tunnel import Tunnel, host_key_checking
from tuning.model.errors import HostError, InputError


def host_data(host: Host) -> dict[str, Any]:
    is_direct = host.jump in (None, "none") and not host.proxy_command
    # Any `sock` keeps paramiko from dialling; the factory then opens the real one.
    tunnel = None if is_direct else {"sock": "tunnel", "transport_factory": Tunnel(host)}
    data = {
        "ssh_hostname": host.address,
        "ssh_user": host.user,
        "ssh_port": host.port,
        "ssh_key": host.key,
        "ssh_config_file": host.ssh_config,
        "ssh_known_hosts_file": host.known_hosts,
        "ssh_strict_host_key_checking": host_key_checking(host),
        "ssh_paramiko_connect_kwargs": tunnel,
        "nodetune_profile": host.profile,
        "nodetune_overrides": host.overrides or None,
        "nodetune_sudo": host.sudo,
        "nodetune_sudo_password": host.sudo_password,
    }
    given = {key: value for key, value in data.items() if value is not None}
    return {key: str(value) if isinstance(value, Path) else value for key, value in given.items()}


def prepare_known_hosts() -> None:
    """pyinfra records a new host's key, but does not make the folder for it."""
    folder = Path(os.path.expanduser("~/.ssh"))
    if os.access(folder.parent, os.W_OK):
        folder.mkdir(mode=0o700, exist_ok=True)


def pyinfra_groups(
    inventory: str | os.PathLike[str],
) -> dict[str, list[tuple[str, dict[str, Any]]]]:
    """Any inventory that nodetune reads, as the groups of a pyinfra inventory file."""
    try:
        hosts = read_hosts(Path(inventory), ask_cluster, logger.warning)
        require_access(hosts)
        require_profiles_known(hosts)
        for password in {host.sudo_password for host in hosts if host.sudo_password}:
            password.reveal()
    except (InputError, HostError) as error:
        raise InventoryError(str(error)) from None
    prepare_known_hosts()
    groups: dict[str, list[tuple[str, dict[str, Any]]]] = {}
    for host in hosts:
        for group in host.groups:
            groups.setdefault(group, []).append((host.name, host_data(host)))
    return groups
