"""A fake host behind a real SSH server on loopback. It runs no command: the host answers."""

import contextlib
import socket
import threading

import paramiko


class SshHost(paramiko.ServerInterface):
    def __init__(self, host, key):
        self._host, self._key, self._transports = host, key, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        host.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                transport = paramiko.Transport(self._listener.accept()[0])
                self._host.happen("connect")
                self._transports.append(transport)
                transport.add_server_key(self._key)
                transport.start_server(threading.Event(), self)

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL if key == self._key else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        threading.Thread(target=self._answer, args=(channel,), daemon=True).start()
        return True

    def _answer(self, channel):
        with contextlib.suppress(OSError, EOFError), channel:
            channel.sendall(f"{self._host.answer(channel.makefile().read().decode())}\n".encode())
            channel.send_exit_status(0)

    def drop_connections(self):
        for transport in self._transports:
            transport.close()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()
