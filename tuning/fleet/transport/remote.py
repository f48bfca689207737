"""The command and the script that carry a request to a node, and reading its reply."""

import base64
import functools
import inspect
import json
import shlex
import zlib
from collections.abc import Iterable
from typing import Any

from pyinfra.api import Host
from pyinfra.context import ctx_host

from tuning.fleet.inventory.passwords import Password, default_password
from tuning.fleet.packaging.bundle_start import IS_RECENT, SYSTEM_PATH, VERSIONED
from tuning.fleet.packaging.program import node_digest, node_program
from tuning.fleet.transport import launcher
from tuning.model import codec, layout
from tuning.model.errors import HostError
from tuning.model.wire import REPLY_MARK, Reply, Request

# Drops one line: the password if sudo did not ask for it after all, or else an empty one.
_AFTER_PASSWORD = "import sys; sys.stdin.readline(); exec(sys.stdin.read())"


def _refuse(message: str) -> str:
    reply = REPLY_MARK + json.dumps({"error": message})
    return f"{{ printf '\\n%s\\n' {shlex.quote(reply)}; exit 0; }}"


def _find_python() -> list[str]:
    """As a bundle does. Where python3 is only another name for a recent one, none is started."""
    folders = " ".join(f"${index + 1}" for index in range(len(SYSTEM_PATH.split(":"))))
    patterns = " ".join(f"$folder/{name}" for name in VERSIONED)
    is_recent = f'"$python" -I -S -c {shlex.quote(IS_RECENT)} </dev/null >/dev/null 2>&1'
    return [
        # The system's Python comes first: units will run it, long after this login's is gone.
        f"PATH={SYSTEM_PATH}:$PATH",
        "python=$(command -v python3)",
        "IFS=:; set -- $PATH; unset IFS",
        f'for folder in {folders}; do for each in {patterns}; do [ -x "$each" ] || continue',
        f'[ "$each" -ef "$python" ] || {is_recent} || python=$each; break 2; done; done',
    ]


def shell_command(needs_root: bool, may_sudo: bool) -> str:
    """A constant: whatever varies travels on standard input. It exits 0, and the reply tells."""
    no_python = _refuse("python3 is not installed\nInstall Python 3.9 or later on the node.")
    no_sudo = _refuse(
        "this user is not root, and has no sudo without a password\n"
        "Connect as root, give the user NOPASSWD sudo, or add --ask-sudo-password."
    )
    wrong_password = _refuse(
        "sudo refused the password, or this user\n"
        "Check the password, and that the user may run any command with no terminal."
    )
    not_root = _refuse(
        "this user is not root, and the inventory says `sudo: false`\n"
        "Connect as root, or set `sudo: true`."
    )
    # printf is built into the shell, so the password is in no process's arguments.
    asking = [
        f'[ -n "$secret" ] && command -v sudo >/dev/null || {no_sudo}',
        f"""printf '%s\\n' "$secret" | sudo -S -k -p '' true 2>/dev/null || {wrong_password}""",
        f"""{{ printf '%s\\n\\n' "$secret"; cat; }} | """
        f"""sudo -S -k -p '' "$python" -I -c '{_AFTER_PASSWORD}' 2>&1""",
        "exit 0",
    ]
    with_sudo = f"sudo -n true 2>/dev/null || {{ {'; '.join(asking)}; }}; run='sudo -n'"
    elevate = with_sudo if may_sudo else not_root
    steps = [
        "unset secret; IFS= read -r secret; secret=${secret#?}",
        *_find_python(),
        f'[ -n "$python" ] || {no_python}',
        "run=",
        *([f'if [ "$(id -u)" != 0 ]; then {elevate}; fi'] if needs_root else []),
        '$run "$python" -I - 2>&1',
        "exit 0",
    ]
    # Whatever stops early must still drain its input, or sending the script would fail.
    return f"({'; '.join(steps)}); cat >/dev/null"


@functools.cache
def _packed_program() -> str:
    return base64.b64encode(zlib.compress(node_program())).decode()


class _Unlogged(str):
    """pyinfra logs a fact's arguments, `_stdin` among them."""

    def __str__(self) -> str:
        return "<script>"

    __repr__ = __str__

    def __format__(self, _specification: str) -> str:
        return "<script>"


def with_password(source: str, host: Host | None) -> str:
    """What `shell_command` reads: a comment with sudo's password, if any, and then Python.

    pyinfra's own way with `_sudo_password` would put it on a command line.
    """
    data: Any = host.data if host else {}
    given = data.get("nodetune_sudo_password") or data.get("_sudo_password") or default_password()
    password = given if isinstance(given, Password) else Password(str(given))
    return _Unlogged(f"#{password.reveal()}\n{source.rstrip()}\n")


def script(request: Request, with_program: bool, host: Host | None = None) -> str:
    """Outside a deploy or an operation, pass `host`: its data holds sudo's password."""
    program = _packed_program() if with_program else ""
    text, is_order = json.dumps(codec.encode(request)), request.order is not None
    arguments = REPLY_MARK, layout.PROGRAM, node_digest(), program, text, is_order
    source = inspect.getsource(launcher)
    return with_password(f"{source}\nlaunch(*{arguments!a})", host or ctx_host.get())


def parse_reply(output: Iterable[str]) -> Reply:
    lines = [line for line in output if line.strip()]
    for line in reversed(lines):
        if line.startswith(REPLY_MARK):
            try:
                return codec.decode(Reply, json.loads(line.removeprefix(REPLY_MARK)))
            except ValueError as error:
                return Reply(error=f"its reply is malformed: {error}")
    said = f": {lines[-1][:500]}" if lines else ""
    fix = "Check that the user has a shell, and that python3 works there."
    return Reply(error=f"it gave no reply{said}\n{fix}")


def answered(reply: Reply | None) -> Reply:
    if reply is None:
        raise HostError("the connection failed or timed out\nCheck the host, and try again.")
    if reply.error:
        raise HostError(reply.error)
    return reply
