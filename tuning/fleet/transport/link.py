"""Everything that is asked of a host, through pyinfra: one fact reads it, one operation changes it.

Every wait has a deadline, so a hung host costs its own time and nobody else's.
"""

import contextlib
import functools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import gevent
from paramiko import SSHException
from pyinfra.api import FactBase, Host, StringCommand, operation
from pyinfra.api.exceptions import PyinfraError
from pyinfra.context import ctx_host

from tuning.fleet.job import Goal, Job
from tuning.fleet.packaging.program import node_digest
from tuning.fleet.rules import format_time
from tuning.fleet.transport import pyinfra_internals as internals
from tuning.fleet.transport import remote
from tuning.fleet.transport.base import IN_DOUBT, Transport, UnreachableError
from tuning.fleet.transport.tunnel import keep_responsive
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.wire import Outcome, Reply, Request, Result

_FIXES = {
    "host key": (
        "If the change is expected, remove the old key with `ssh-keygen -R`; a new host's key "
        "goes in known_hosts."
    ),
    "uthentication": "Check the user, and the key or SSH agent.",
    "private key": "Check the key's path and format.",
    "resolve": "Check the name, or give an `address`.",
}

# Two small things that a drain asks of a host, as root, outside any transaction.
_MARK = "nodetune-answer "
# Kubelet reports the first of these that it can read: x86 and Arm, POWER twice, and the rest.
_UUID_FILES = (
    "/sys/class/dmi/id/product_uuid",
    "/proc/device-tree/system-id",
    "/proc/device-tree/vm,uuid",
    "/etc/machine-id",
)
READ_SYSTEM_UUID = f"""\
import os
paths = [path for path in {_UUID_FILES!r} if os.access(path, os.R_OK)]
answer = open(paths[0]).read().strip("\\0 \\n") if paths else ""
"""
REBOOT = """\
import subprocess
answer = subprocess.getoutput("systemctl --no-block reboot && echo started")
if not answer.endswith("started"):
    raise SystemExit("systemctl reboot: " + " ".join(answer.split()))
"""


class _Overdue(BaseException):
    """No handler in pyinfra or paramiko may swallow it."""


@contextlib.contextmanager
def _answering(host: Host, seconds: float) -> Iterator[None]:
    try:
        with ctx_host.use(host), gevent.Timeout(seconds, _Overdue):
            yield
    except _Overdue:
        hang_up(host)
        raise UnreachableError(f"it gave no answer in {format_time(seconds)}") from None
    except (PyinfraError, SSHException, OSError, EOFError) as error:
        hang_up(host)
        raise UnreachableError(f"the connection failed: {error}") from None


class NodeSnapshot(FactBase[Reply]):
    """A node's snapshot and live facts. The script that takes them comes as `_stdin`."""

    def command(self, needs_root: bool, may_sudo: bool) -> str:
        return remote.shell_command(needs_root, may_sudo)

    def process(self, output: Iterable[str]) -> Reply:
        return remote.parse_reply(output)


def _transact(job: Job, host: Host, timeout: float, arguments: Any) -> bool:
    """Runs a job's order on its node. The job records how it went."""
    command = StringCommand(remote.shell_command(True, job.may_sudo))
    installed = job.found.snapshot.values.get(layout.PROGRAM) if job.found.snapshot else None
    stdin = remote.script(job.request(), installed != node_digest())
    job.state.is_in_doubt, cause = True, "the connection was lost"
    job.record(Outcome(Result.FAILED, f"nodetune left during the change\n{IN_DOUBT}"))
    try:
        with _answering(host, timeout):
            finished, output = command.execute(host.state, host, arguments | {"_stdin": stdin})
        job.state.is_in_doubt = not finished
    except UnreachableError as error:
        cause = error.cause
    if job.state.is_in_doubt:
        job.record(Outcome(Result.FAILED, f"{cause} during the change\n{IN_DOUBT}"))
    else:
        reply = remote.parse_reply(output.stdout_lines)
        job.state.is_in_doubt = reply.outcome is None and not reply.needs_program
        why = reply.error or "the node changed after it was planned\nRun the command again."
        job.record(reply.outcome or Outcome(Result.FAILED, why))
    return job.state.error is None


@operation()
def converge(job: Job, timeout: float) -> Generator[StringCommand, None, None]:
    """Bring a node to its plan, in one transaction."""
    yield internals.Callback(functools.partial(_transact, job, ctx_host.get(), timeout))


class Link(Transport):
    """`hosts` are by job name."""

    def __init__(self, hosts: dict[str, Host]) -> None:
        self.hosts = hosts

    def address(self, job: Job) -> str:
        host = self.hosts[job.name]
        return address_of(host.name, host.data)

    def reach(self, job: Job) -> Host:
        """Connect, or connect again: a host may wait hours for its wave."""
        host = self.hosts[job.name]
        transport = internals.transport_of(host)
        if host.connected and (transport is None or transport.is_active()):
            return host
        with _answering(host, self._read_timeout):
            try:
                internals.reconnect(host)
            except Exception as error:  # paramiko has a different one for every bad key or proxy
                fixes = (fix for sign, fix in _FIXES.items() if sign in str(error))
                fix = next(fixes, "Check the address, the port and the network.")
                raise UnreachableError(f"unreachable: {error}", fix) from None
        if transport := internals.transport_of(host):
            keep_responsive(transport)
        return host

    def _send(self, job: Job, request: Request, timeout: float) -> Reply:
        """The node's code travels only where the node does not have it."""
        host = self.reach(job)
        for with_program in (False, True):
            with _answering(host, timeout):
                reply = host.get_fact(
                    NodeSnapshot,
                    needs_root=job.goal is not Goal.TOPOLOGY,
                    may_sudo=job.may_sudo,
                    _stdin=remote.script(request, with_program),
                    _ignore_errors=True,  # or pyinfra would drop the host for good
                )
            if reply is None:
                raise UnreachableError("the connection failed")
            if not remote.answered(reply).needs_program:
                break
        return reply

    def carry_out(self, job: Job) -> None:
        host = self.hosts[job.name]
        inherited = internals.connector_arguments(host)
        inherited["_retries"] = 0  # an order holds only for the state that its plan saw
        with internals.nested(host):
            converge(name="Run the transaction", job=job, timeout=self.timeout, **inherited)

    def system_uuid(self, job: Job) -> str:
        return self._run_script(job, READ_SYSTEM_UUID)

    def start_reboot(self, job: Job) -> None:
        self.reach(job)
        with contextlib.suppress(UnreachableError):  # the reboot may cut off its own answer
            self._run_script(job, REBOOT)

    def hang_up(self, job: Job) -> None:
        hang_up(self.hosts[job.name])

    def _run_script(self, job: Job, source: str) -> str:
        host = self.reach(job)
        command = StringCommand(remote.shell_command(True, job.may_sudo))
        stdin = remote.with_password(script(source), host)
        with _answering(host, self._read_timeout):
            finished, output = host.run_shell_command(command, _stdin=stdin)
        if not finished:
            raise UnreachableError("the connection was lost")
        return answer(output.stdout_lines)


def address_of(name: str, data: Any) -> str:
    """As the records have it, from pyinfra's host data."""
    return f"{data.get('ssh_hostname') or name}:{data.get('ssh_port') or 22}"


def hang_up(host: Host) -> None:
    if transport := internals.transport_of(host):
        transport.close()


def script(source: str) -> str:
    return f"{source}print('\\n' + {_MARK!r} + answer)\n"


def answer(output: Sequence[str]) -> str:
    for line in output:
        if line.startswith(_MARK):
            return line.removeprefix(_MARK).strip()
    raise HostError(remote.parse_reply(output).error)
