"""Kubelet's own credentials: files, embedded data or an exec plugin."""

from __future__ import annotations

import base64
import contextlib
import json
import math
import posixpath
import re
import socket
import ssl
import time
from datetime import datetime
from typing import Any
from urllib.parse import SplitResult, urlsplit

from tuning.host.kube.connection import PROXY_PORTS, Connection, tls_context
from tuning.host.kubelet.documents import load_yaml
from tuning.host.machine import Machine, nameless_file
from tuning.model.errors import HostError

_NODE_PREFIX = b"system:node:"
_RENEW_EARLY = 30  # seconds before a plugin's credentials expire
_UNUSABLE = (ValueError, LookupError, TypeError, AttributeError, StopIteration, OSError)
_ENTRY = re.compile(r"([a-z][a-z-]*[A-Za-z]*):(?: (.+))?")
_WORD = re.compile(r"[A-Za-z/](?:[A-Za-z0-9_./:@+=-]*[A-Za-z0-9/=+])?")
_NOT_WORDS = ("yes", "no", "on", "off", "true", "false", "null")


class Credentials:
    """Reads the kubeconfig once. Make a new one when it `is_stale`: credentials rotate."""

    def __init__(self, machine: Machine, kubeconfig: str, node_name: str | None = None) -> None:
        self._machine, self._home = machine, posixpath.dirname(kubeconfig)
        self._stamps: dict[str, object] = {}
        self._good_until = math.inf
        try:
            cluster, user = _current(load_kubeconfig(self._read(kubeconfig)))
            self.server = urlsplit(cluster["server"])
            self.port = self.server.port
            self._tls_name = str(cluster.get("tls-server-name") or "")
            self._proxy = _proxy(kubeconfig, cluster.get("proxy-url"))
            token, certificate, key = self._secrets(user)
            self.token = "".join(token.split())  # http.client's error for a line break quotes it
            self.tls = _tls(self._pem(cluster, "certificate-authority"), certificate, key)
            name = node_name or _name_in(certificate) or socket.gethostname()
        except _UNUSABLE as error:
            raise HostError(f"{kubeconfig} cannot be used ({type(error).__name__})") from None
        if cluster.get("insecure-skip-tls-verify") is True:
            self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE
        self.node_name = name.lower()

    def connection(self, timeout: float) -> Connection:
        return Connection(self.server, self.tls, self._tls_name, self._proxy, timeout)

    def is_stale(self) -> bool:
        return time.time() >= self._good_until or any(
            self._machine.stamp(path) != stamp for path, stamp in self._stamps.items()
        )

    def expire(self) -> None:
        self._good_until = 0

    def _read(self, path: str) -> str:
        self._stamps.setdefault(path, self._machine.stamp(path))
        return self._machine.value(path)

    def _pem(self, holder: dict[str, Any], key: str) -> str:
        if holder.get(f"{key}-data"):
            return base64.b64decode(holder[f"{key}-data"]).decode()
        return self._read(posixpath.join(self._home, holder[key])) if holder.get(key) else ""

    def _secrets(self, user: dict[str, Any]) -> tuple[str, str, str]:
        plugin = user.get("exec")
        if not plugin:
            token = user.get("token") or self._pem(user, "tokenFile")
            return token, self._pem(user, "client-certificate"), self._pem(user, "client-key")
        spec = {"interactive": False}
        request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
        env = {each["name"]: each["value"] for each in plugin.get("env") or []}
        command = plugin["command"]
        output = self._machine.run(
            posixpath.join(self._home, command) if "/" in command else command,
            *(plugin.get("args") or []),
            env={**env, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            timeout=60,
        )
        status = json.loads(output)["status"]
        if status.get("expirationTimestamp"):
            self._good_until = _seconds(status["expirationTimestamp"]) - _RENEW_EARLY
        certificate, key = (status.get(f"client{each}Data", "") for each in ("Certificate", "Key"))
        return status.get("token", ""), certificate, key


def _seconds(timestamp: str) -> float:
    plain = re.sub(r"\.\d+", "", timestamp).replace("Z", "+00:00")
    return datetime.fromisoformat(plain).timestamp()


def _current(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    def entry(kind: str, name: str | None) -> dict[str, Any]:
        return dict(next(each[kind] for each in config[f"{kind}s"] if name in (None, each["name"])))

    context = entry("context", config.get("current-context") or None)
    return entry("cluster", context["cluster"]), entry("user", context["user"])


def _proxy(kubeconfig: str, url: str | None) -> SplitResult | None:
    proxy = urlsplit(url) if url else None
    if proxy and not (proxy.scheme in PROXY_PORTS and proxy.hostname and proxy.port != 0):
        # The URL may hold a password.
        raise HostError(
            f"{kubeconfig}: proxy-url must be http://HOST or socks5://HOST for nodetune"
        )
    return proxy


def _tls(authority: str, certificate: str, key: str) -> ssl.SSLContext:
    context = tls_context()
    if authority:  # a bundle's comments may be in any language
        context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
    else:
        context.load_default_certs()
    if certificate:
        with nameless_file(f"{certificate}\n{key}\n".encode()) as file:
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _name_in(certificate: str) -> str | None:
    """A node's certificate is issued to system:node:NAME; the byte before is its length."""
    body = certificate.partition("-----BEGIN CERTIFICATE-----")[2].partition("-----")[0]
    der = base64.b64decode(body)
    start = der.find(_NODE_PREFIX)
    return der[start + len(_NODE_PREFIX) : start + der[start - 1]].decode() if start > 0 else None


def load_kubeconfig(text: str) -> Any:
    """The YAML library would be a tenth of the agent's memory, and kubeadm's form needs none."""
    lines: list[tuple[int, str]] = []
    for line in text.strip("\n").split("\n"):
        indent = len(line) - len(line.lstrip(" "))
        if line.startswith("- ", indent):
            lines.append((indent, "-"))
            indent += 2
        lines.append((indent, line[indent:]))
    lines = [(-1, ""), *reversed(lines)]
    with contextlib.suppress(ValueError):
        config = _block(lines)
        if len(lines) == 1:
            return config
    return load_yaml(text)


def _block(lines: list[tuple[int, str]]) -> Any:
    """Takes one list or map off the end. Raises ValueError for all but plain words in blocks."""
    indent, first = lines[-1]
    if first == "-":
        items = []
        while lines[-1] == (indent, "-"):
            lines.pop()
            if lines[-1][0] <= indent:
                raise ValueError
            items.append(_block(lines))
        return items
    entries = {}
    while lines[-1][0] == indent and lines[-1][1] != "-":
        entry = _ENTRY.fullmatch(lines.pop()[1])
        if not entry or entry[1].lower() in _NOT_WORDS:
            raise ValueError
        key, value = entry.groups()
        if value is None and (lines[-1][0] > indent or lines[-1] == (indent, "-")):
            entries[key] = _block(lines)
        elif value in ("{}", "true", "false", "null"):
            entries[key] = json.loads(value)
        elif value and _WORD.fullmatch(value) and value.lower() not in _NOT_WORDS:
            entries[key] = value
        else:
            raise ValueError
    return entries
