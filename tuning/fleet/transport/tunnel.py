"""Reaching a host through jump hosts, or through a proxy command."""

import collections
import contextlib
import os
import re
import shlex
import socket
import subprocess
import time
from dataclasses import dataclass, replace
from typing import Any

from gevent.lock import Semaphore
from paramiko import Channel, SSHClient, SSHException, Transport

from tuning.fleet.inventory.hosts import Host, parse_host
from tuning.fleet.transport.pyinfra_internals import ssh_client, ssh_configuration

TIMEOUT = 20
RETRY_AFTER = 10  # until then, hosts share a jump host's failure, and do not each wait for it
# Nobody can answer `ask` for many hosts at once, so it refuses.
_CHECKING = {"yes": "yes", "true": "yes", "ask": "yes", "no": "no", "off": "no", "false": "no"}
_SHARED_WITH_HOPS = ("ssh_config", "known_hosts", "host_key_checking")


def configured(host: Host) -> dict[str, Any]:
    """What the SSH configuration says about a host."""
    return ssh_configuration(host.ssh_config, host.address or "")


def host_key_checking(host: Host) -> str:
    """pyinfra's own default would override the user's StrictHostKeyChecking."""
    return host.host_key_checking or _CHECKING.get(
        str(configured(host).get("stricthostkeychecking", "")).lower(), "accept-new"
    )


def keep_responsive(transport: Any) -> None:
    transport.set_keepalive(15)  # a transaction is silent for as long as it runs
    with contextlib.suppress(AttributeError, OSError):  # a proxy or a later hop is no plain socket
        transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@dataclass(frozen=True)
class Tunnel:
    """A transport factory for paramiko. Each call is a new path, so a host can reconnect."""

    host: Host

    def __call__(self, _placeholder: object, **options: Any) -> Transport:
        host = self.host
        path = _piped(host) if host.proxy_command else _forwarded(_hops(host), host)
        return Transport(path, **options)

    def to_json(self) -> str:
        """For `pyinfra debug-inventory`. A command may hold a secret."""
        return "a proxy command" if self.host.proxy_command else f"through {self.host.jump}"


def _hops(host: Host) -> tuple[Host, ...]:
    hops = map(parse_host, str(host.jump).split(","))
    shared = {name: getattr(host, name) for name in _SHARED_WITH_HOPS}
    return tuple(replace(hop, key=host.jump_key or host.key, **shared) for hop in hops)


def _endpoint(host: Host) -> tuple[str, int]:
    config = configured(host)
    return str(config.get("hostname", host.address)), host.port or int(config.get("port", 22))


class _Gateway:
    """One login to a jump host, for all hosts behind it: sshd drops a burst of logins."""

    def __init__(self) -> None:
        self._lock = Semaphore()
        self._client: SSHClient | None = None
        self._failure, self._retry_at = "", 0.0

    def transport(self, hops: tuple[Host, ...]) -> Transport:
        with self._lock:
            transport = self._client.get_transport() if self._client else None
            if transport and transport.is_active():
                return transport
            if time.monotonic() >= self._retry_at:
                try:
                    return self._connect(hops[:-1], hops[-1])
                except Exception as error:  # paramiko has one for every bad key
                    self._failure = f"jump host {hops[-1].name}: {str(error).lower()}"
                    self._retry_at = time.monotonic() + RETRY_AFTER
            raise SSHException(self._failure)

    def _connect(self, earlier: tuple[Host, ...], hop: Host) -> Transport:
        client, options = ssh_client(hop.ssh_config, hop.known_hosts, host_key_checking(hop))
        options |= {"username": hop.user, "port": hop.port}
        options["key_filename"] = hop.key and str(hop.key)
        options["sock"] = _forwarded(earlier, hop) if earlier else None
        self._client = client
        try:
            given = {name: value for name, value in options.items() if value}
            client.connect(hop.address, timeout=TIMEOUT, **given)
        except BaseException as error:
            attempt = client.get_transport()
            was_refused = attempt and attempt.auth_handler
            client.close()  # or it would pass for a live login
            if was_refused and isinstance(error, SSHException):
                # paramiko tells only of its last try, which reads the key as the wrong type.
                raise SSHException("authentication failed") from None
            raise
        transport: Transport = client.get_transport()
        keep_responsive(transport)
        return transport


_gateways: dict[tuple[Host, ...], _Gateway] = collections.defaultdict(_Gateway)


def _forwarded(hops: tuple[Host, ...], host: Host) -> Channel:
    transport, endpoint = _gateways[hops].transport(hops), _endpoint(host)
    try:
        return transport.open_channel("direct-tcpip", endpoint, ("127.0.0.1", 0), timeout=TIMEOUT)
    except SSHException:
        place = f"{endpoint[0]} on port {endpoint[1]}"
        raise SSHException(f"jump host {hops[-1].name} cannot, or may not, reach {place}") from None


def _piped(host: Host) -> socket.socket:
    """As OpenSSH's ProxyCommand. The command ends when its socket closes."""
    address, port = _endpoint(host)
    user = host.user or configured(host).get("user") or os.environ.get("USER", "")
    words = {"h": address, "p": port, "r": user, "n": host.address, "%": "%"}
    template = str(host.proxy_command)
    command = re.sub("%([hprn%])", lambda match: shlex.quote(str(words[match[1]])), template)
    ours, theirs = socket.socketpair()
    with theirs:
        end = theirs.fileno()
        os.set_blocking(end, True)
        # A session of its own, so that Ctrl-C does not cut off the hosts that are under way.
        subprocess.Popen(command, shell=True, stdin=end, stdout=end, start_new_session=True)
    return ours
