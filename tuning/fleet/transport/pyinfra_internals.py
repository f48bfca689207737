"""Every use of pyinfra that its public API does not cover. Check these before raising its bound."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from pyinfra.api import Host, State, StringCommand, operation
from pyinfra.api.arguments import CONNECTOR_ARGUMENT_KEYS
from pyinfra.api.exceptions import NestedOperationError
from pyinfra.api.state import StateStage
from pyinfra.connectors.sshuserclient.client import SSHClient, get_ssh_config
from pyinfra.connectors.util import CommandOutput
from pyinfra.context import ctx_host

outer_operation = operation(_set_in_op=False)  # its commands may call other operations


class Callback(StringCommand):
    """Unlike pyinfra's FunctionCommand, it gets the connector's arguments, and may say False."""

    def __init__(self, run: Callable[[Any], bool]) -> None:
        super().__init__("nodetune")
        self._run = run

    def execute(
        self, state: State, host: Host, connector_arguments: Any
    ) -> tuple[bool, CommandOutput]:
        return self._run(connector_arguments), CommandOutput([])


def start_executing(state: State) -> None:
    """From now on, an operation runs when it is called."""
    state.is_executing, state.current_stage = True, StateStage.Execute


def is_executing(host: Host) -> bool:
    return host.state.is_executing


def is_verbose(host: Host) -> bool:
    """pyinfra's -v."""
    return host.state.print_noop_info


def has_operations(host: Host) -> bool:
    return bool(host.state.ops[host])


def has_run_commands(host: Host) -> bool:
    """An operation whose error was ignored may have changed something too."""
    results = (each.operation_meta for each in host.state.ops[host].values())
    return any(each.is_complete() and (each.did_change() or each.did_error()) for each in results)


def connector_arguments(host: Host) -> dict[str, Any]:
    """Such as `_sudo`, of the operation that is running."""
    outer: Any = host.current_op_global_arguments or {}
    return {key: outer[key] for key in CONNECTOR_ARGUMENT_KEYS if key in outer}


@contextlib.contextmanager
def nested(host: Host) -> Iterator[None]:
    """For an operation inside another. Left in the host's order, `--serial` would run it again."""
    count = len(host.op_hash_order)
    try:
        with ctx_host.use(host), contextlib.suppress(NestedOperationError):
            yield
    finally:
        del host.op_hash_order[count:]


def transport_of(host: Any) -> Any:
    """paramiko's, or None where the host is not connected over SSH."""
    client = getattr(getattr(host, "connector", None), "client", None)
    return client.get_transport() if client else None


def reconnect(host: Host) -> None:
    host.connected = False  # or pyinfra would keep a connection that is dead
    host.connect(show_errors=False, raise_exceptions=True)


def ssh_configuration(file: object, address: str) -> dict[str, Any]:
    config = get_ssh_config(str(file) if file else None)
    return dict(config.lookup(address)) if config else {}


def ssh_client(config: object, known_hosts: object, checking: str) -> tuple[Any, dict[str, Any]]:
    """One that treats keys and configuration as pyinfra's own do, and what to `connect` with."""
    return SSHClient(), {
        "_pyinfra_ssh_config_file": config and str(config),
        "_pyinfra_ssh_known_hosts_file": known_hosts and str(known_hosts),
        "_pyinfra_ssh_strict_host_key_checking": checking,
    }
