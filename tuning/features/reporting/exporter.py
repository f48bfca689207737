"""Prometheus metrics, over HTTP or in a textfile."""

from __future__ import annotations

import contextlib
import errno
import math
import socket
import threading
import time
from collections.abc import Callable

from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.intent import Intent

_FILE_SECONDS = 30
_HEAD = "HTTP/1.0 {}\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\n\r\n"


def _request(connection: socket.socket) -> bytes:
    """All of it: closing with some unread would reset the connection under the answer."""
    request, deadline = b"", time.monotonic() + 2
    while b"\r\n\r\n" not in request and len(request) < 16384 and time.monotonic() < deadline:
        chunk = connection.recv(8192)
        if not chunk:
            break
        request += chunk
    return request


class Exporter:
    """`measure` gives the metrics that cost something to read, so it is called when they are."""

    def __init__(self, machine: Machine, measure: Callable[[], str] = str) -> None:
        self._machine, self._text, self._measure = machine, "", measure
        self._lock, self._filed, self._filed_at = threading.Lock(), "", -math.inf
        self._address: str | None = None
        self._listener: socket.socket | None = None

    def show(self, text: str, intent: Intent) -> None:
        """Raises OSError where the address or the folder cannot be used."""
        self._text = text
        try:
            if intent.metrics_address != self._address:
                self._listen(intent.metrics_address)
        finally:
            path = f"{intent.metrics_folder}/{layout.METRICS_FILE}"
            if intent.metrics_folder:
                if self._machine.now() - self._filed_at >= _FILE_SECONDS:
                    self._filed, self._filed_at = self._measured(), self._machine.now()
                if self._machine.read(path) != text + self._filed:
                    self._machine.write(path, text + self._filed)

    def _measured(self) -> str:
        with self._lock:
            return self._measure()

    def _listen(self, address: str | None) -> None:
        if self._listener:
            with contextlib.suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)
        self._address = self._listener = None
        if address:
            host, _, port = address.rpartition(":")
            family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
            self._listener = socket.create_server((host.strip("[]"), int(port)), family=family)
            self._address = address
            threading.Thread(target=self._serve, args=(self._listener,), daemon=True).start()

    def _serve(self, listener: socket.socket) -> None:
        with listener:
            while True:
                try:
                    connection, _ = listener.accept()
                except OSError as error:
                    if error.errno == errno.EINVAL:  # shut down, for another address
                        return
                    time.sleep(0.1)  # out of descriptors, or the peer has gone
                    continue
                with connection, contextlib.suppress(OSError):
                    connection.settimeout(2)
                    status, body = "404 Not Found", b""
                    if _request(connection).startswith((b"GET /metrics ", b"GET /metrics?")):
                        status, body = "200 OK", (self._text + self._measured()).encode()
                    connection.sendall(_HEAD.format(status, len(body)).encode() + body)
