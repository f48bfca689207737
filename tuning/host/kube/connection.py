"""A TLS connection to the API server, made as kubelet makes its own."""

from __future__ import annotations

import base64
import http.client
import socket
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import SplitResult, unquote_to_bytes

PROXY_PORTS = {"http": 80, "socks5": 1080}
_PARTIAL_CHAIN = 0x80000  # Python 3.9 has no name for it
_SOCKS, _NO_LOGIN, _LOGIN, _CONNECT = 5, 0, 2, 1
_IPV4, _NAME, _IPV6 = 1, 3, 4


def tls_context() -> ssl.SSLContext:
    """Like Go, it trusts any listed CA, root or not, and asks for no key identifiers.

    From Python 3.13, the default contexts of `ssl` and urllib3 refuse a CA that lacks them.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= _PARTIAL_CHAIN
    return context


def server_time(date_header: str | None) -> float:
    """HTTP lets a server leave the header out, and then only our own clock is left."""
    date = parsedate_tz(date_header or "")
    return mktime_tz(date) if date else time.time()


class Connection(http.client.HTTPConnection):
    """`tls_name` is the name that the server's certificate must bear, if not the server's own."""

    default_port = http.client.HTTPS_PORT

    def __init__(
        self,
        server: SplitResult,
        tls: ssl.SSLContext,
        tls_name: str,
        proxy: SplitResult | None,
        timeout: float,
    ) -> None:
        super().__init__(server.hostname or "", server.port or self.default_port, timeout)
        self._tls, self._tls_name, self._proxy = tls, tls_name or self.host, proxy

    def connect(self) -> None:
        proxy = self._proxy
        if proxy is None:
            super().connect()
        else:
            address = proxy.hostname, proxy.port or PROXY_PORTS[proxy.scheme]
            try:
                self.sock = socket.create_connection(address, self.timeout)
                tunnel = _http_tunnel if proxy.scheme == "http" else _socks_tunnel
                tunnel(self.sock, self.host, self.port, _login(proxy))
            except (OSError, http.client.HTTPException) as error:
                raise OSError(f"the proxy {address[0]}:{address[1]}: {error}") from None
        self.sock = self._tls.wrap_socket(self.sock, server_hostname=self._tls_name)


def _login(proxy: SplitResult) -> list[bytes]:
    """The user and the password, or nothing."""
    words = [] if proxy.username is None else [proxy.username, proxy.password or ""]
    return [unquote_to_bytes(each) for each in words]


def _http_tunnel(sock: socket.socket, host: str, port: int, login: list[bytes]) -> None:
    """http.client's own tunnel garbles an IPv6 address in older Pythons."""
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if login:
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(b':'.join(login)).decode()}")
    sock.sendall("\r\n".join([*lines, "", ""]).encode())
    with http.client.HTTPResponse(sock, method="CONNECT") as response:
        response.begin()
        if response.status != http.HTTPStatus.OK:
            raise OSError(f"it answered {response.status} {response.reason}")


def _socks_tunnel(sock: socket.socket, host: str, port: int, login: list[bytes]) -> None:
    """RFC 1928, and 1929 for the login. The proxy resolves a name."""

    def counted(data: bytes) -> bytes:
        return bytes([len(data)]) + data

    with sock.makefile("rb") as stream:

        def read(count: int) -> bytes:
            if len(data := stream.read(count)) < count:
                raise OSError("it hung up")
            return data

        def ask(message: bytes) -> int:
            sock.sendall(message)
            return read(2)[1]

        methods = bytes([_NO_LOGIN, _LOGIN] if login else [_NO_LOGIN])
        method = ask(bytes([_SOCKS]) + counted(methods))
        if method not in methods or (
            method == _LOGIN and ask(b"\1" + b"".join(map(counted, login)))
        ):
            raise OSError("it refused the login")
        try:
            kind, family = (_IPV6, socket.AF_INET6) if ":" in host else (_IPV4, socket.AF_INET)
            address = socket.inet_pton(family, host)
        except OSError:
            kind, address = _NAME, counted(host.encode())
        if failure := ask(bytes([_SOCKS, _CONNECT, 0, kind]) + address + port.to_bytes(2, "big")):
            raise OSError(f"it answered with SOCKS error {failure}")
        read(({_IPV4: 4, _IPV6: 16}.get(read(2)[1]) or read(1)[0]) + 2)  # its own address and port
