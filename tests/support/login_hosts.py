"""SSH servers on loopback: jump hosts, and nodes whose sudo wants a password.

A node runs nodetune's real shell command, on a PATH of stand-ins. Its python3 answers with a
recorded snapshot, so nothing of this machine is read or changed.
"""

import contextlib
import json
import re
import select
import shlex
import shutil
import socket
import subprocess
import threading

import paramiko

from tests.support.machines import ROOT
from tuning.model.wire import REPLY_MARK

PASSWORD = r""" s3cret'"$HOME\n%s é #"""
SUDO = f"""\
[ "$1 $2 $3 $4" = "-S -k -p " ] || {{ echo 'sudo: a password is required' >&2; exit 1; }}
IFS= read -r given
[ "$given" = {shlex.quote(PASSWORD)} ] || {{ echo 'Sorry, try again.' >&2; exit 1; }}
shift 4
exec "$@"
"""
SNAPSHOT = ROOT / "inventory/snapshots/edge-1.json"
HOST_KEY = paramiko.ECDSAKey.generate()


def stand_ins(folder, needs_password=True):
    """Each notes its arguments and environment in `folder`/seen."""
    folder.mkdir()
    (folder / "cat").symlink_to(shutil.which("cat"))
    reply = REPLY_MARK + json.dumps({"snapshot": json.loads(SNAPSHOT.read_text())})
    (folder / "reply").write_text(f"\n{reply}\n")
    for name, body in {
        "id": f"echo {1000 if needs_password else 0}",
        "true": "exit 0",
        "sudo": SUDO,
        "python3": f"cat >>{folder}/seen; cat {folder}/reply",
    }.items():
        note = f'{{ printf "%s\\n" "{name} $*"; export -p; }} >>{folder}/seen'
        (folder / name).write_text(f"#!/bin/sh\n{note}\n{body}\n", "utf-8")
        (folder / name).chmod(0o755)
    return folder


class _Login(paramiko.ServerInterface):
    def __init__(self, server):
        self.server, self.targets = server, {}

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        is_known = (username, key) == (self.server.user, self.server.key)
        return paramiko.AUTH_SUCCESSFUL if is_known else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_direct_tcpip_request(self, chanid, origin, destination):
        if destination not in self.server.routes:
            return paramiko.OPEN_FAILED_CONNECT_FAILED
        self.targets[chanid] = self.server.routes[destination]
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        self.server.commands.append(command.decode())
        _spawn(self._run, channel, command.decode())
        return True

    def _run(self, channel, command):
        command, count = re.subn(r"PATH=[^;]*", f"PATH={self.server.path}", command, count=1)
        assert count == 1, "only the stand-ins may run"
        given = channel.makefile("rb").read()
        done = subprocess.run(
            command, shell=True, input=given, capture_output=True, env={"PATH": "/usr/bin:/bin"}
        )
        channel.sendall(done.stdout)
        channel.sendall_stderr(done.stderr)
        channel.send_exit_status(done.returncode)
        channel.close()


class SshServer:
    """`routes` lead from a name and port that only this server knows to another server."""

    def __init__(self, user, key, path=None, routes=()):
        self.user, self.key, self.path, self.routes = user, key, path, dict(routes)
        self.commands, self.transports, self._sessions = [], [], []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        _spawn(self._listen)

    def _listen(self):
        while True:
            _spawn(self._serve, self._socket.accept()[0])

    def _serve(self, connection):
        transport, login = paramiko.Transport(connection), _Login(self)
        self.transports.append(transport)
        transport.add_server_key(HOST_KEY)
        transport.start_server(server=login)
        while channel := transport.accept():
            self._sessions.append(channel)  # or it is closed as garbage
            if channel.chanid in login.targets:
                _spawn(_relay, channel, login.targets.pop(channel.chanid).port)

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        for transport in self.transports:
            transport.close()


def _relay(channel, port):
    with channel, socket.create_connection(("127.0.0.1", port)) as onward:
        while True:
            ready = select.select([channel, onward], [], [])[0][0]
            if not (data := ready.recv(65536)):
                return
            (onward if ready is channel else channel).sendall(data)


def _spawn(work, *arguments):
    def run():
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):  # a peer hung up
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
