"""nodetune-node: the command that nodetune installs on a node."""

from __future__ import annotations

import json
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from tuning.host import store, systemd
from tuning.host.machine import Machine, describe, nameless_file
from tuning.model import codec
from tuning.model.errors import HostError, InputError
from tuning.model.intent import Intent
from tuning.model.setting import Status

# Each command imports its own code: the agent stays in memory, and a request pays for all it loads.
if TYPE_CHECKING:
    from tuning.model.wire import Outcome

_COMMANDS = {
    "status": "check this node against its stored plan",
    "off": "take all tuning off this node, until `on` or the next apply",
    "on": "tune this node again, from its stored profile",
    "pause": "stop the agent from writing, until `resume`",
    "resume": "let the agent write again",
    "agent": "hold the settings (run by systemd)",
    "boot": "fit the profile to this machine (run by systemd)",
    "withhold": "offer no new batch capacity (run by systemd when the agent stops)",
    "disks": "follow disks that have come or gone (run by the agent)",
    "repair": "repair the kernel's knobs and arguments (run by the agent)",
    "follow": "take the published profile, or answer the cluster (run by the agent)",
    "settle": "undo an interrupted change",
    "serve": "answer one request on standard input (run by the controller)",
}


def _arguments() -> tuple[str, bool]:
    """The command, and whether a drain is allowed."""
    if len(sys.argv) == 2 and sys.argv[1] in _COMMANDS:
        return sys.argv[1], False  # argparse would stay in the agent's memory
    import argparse

    parser = argparse.ArgumentParser(prog="nodetune-node", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose)
        if name in ("on", "off"):
            purpose = "go on, although pods may be harmed"
            command.add_argument("--allow", choices=["drain"], help=purpose)
    arguments = parser.parse_args()
    return arguments.command, bool(getattr(arguments, "allow", None))


def main(archive: str) -> int:
    """`archive` is the file that this code runs from."""
    os.umask(0o022)
    machine = Machine()
    command, allow_drain = _arguments()
    if command == "serve":
        return _serve(machine, Path(archive).read_bytes())
    try:
        if os.geteuid():
            raise HostError("this needs root\nRun it with sudo.")
        systemd.require_systemd(machine)
        return _run(machine, archive, command, allow_drain)
    except (HostError, OSError) as error:
        print(describe(error), file=sys.stderr)
        return 1
    except InputError as error:
        print(error, file=sys.stderr)
        return 2


def _outlive_the_terminal() -> None:
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def _serve(machine: Machine, program: bytes) -> int:
    from tuning.agent import serve
    from tuning.engine import incidents
    from tuning.engine.incidents import Incident
    from tuning.model.wire import REPLY_MARK, Reply, Request, Result

    try:
        request = codec.decode(Request, json.load(sys.stdin))
    except ValueError as error:
        refusal = Reply(error=f"the node refuses the request: {error}\nNothing was changed.")
        print(f"\n{REPLY_MARK}{json.dumps(codec.encode(refusal))}", flush=True)
        return 0
    if request.order:
        _outlive_the_terminal()
    change = incidents.name_change(request.order.desired) if request.order else ""
    reply = serve.answer(machine, request, program)
    try:
        print(f"\n{REPLY_MARK}{json.dumps(codec.encode(reply))}", flush=True)
    except OSError:
        if change and reply.outcome and reply.outcome.result is Result.CHANGED:
            incidents.record(machine, Incident(change, finished=True))
    return 0


def _run(machine: Machine, archive: str, command: str, allow_drain: bool) -> int:
    if command == "status":
        return _status(machine)
    if command == "withhold":
        from tuning.features.reporting.node_api import NodeApi
        from tuning.host.kubelet.discovery import find_credentials

        NodeApi(machine, *find_credentials(machine)).withhold("the agent has stopped")
        return 0
    if command == "agent":
        import logging

        from tuning.agent.loop import PackedProgram
        from tuning.agent.service import run_agent

        logging.basicConfig(level=logging.INFO, format="%(message)s")
        run_agent(machine, PackedProgram(Path(archive).read_bytes()))

    from tuning.agent import local, serve
    from tuning.engine import incidents
    from tuning.engine.transaction import Transaction

    program = Path(archive).read_bytes()
    if machine.exists(store.JOURNAL) and not archive.startswith("/proc/"):
        _continue_from_a_copy(program)
    _outlive_the_terminal()
    if command == "follow":
        from tuning.agent import node_requests

        return _report(node_requests.run(machine, program))
    with store.locked(machine, serve.LOCK_PATIENCE):
        if command == "settle":
            is_undone = Transaction(machine, program).settle()
            print(incidents.load(machine) or "undone" if is_undone else "nothing was interrupted")
            return 0
        if command in ("pause", "resume"):
            outcome = local.set_paused(machine, command == "pause")
        elif command == "disks":
            outcome = local.follow_disks(machine, program)
        elif command == "repair":
            from tuning.agent.kernel_repair import repair_kernel

            outcome = repair_kernel(machine)
        elif command == "boot":
            outcome, untuned = local.boot(machine, program)
            if untuned:
                print(f"This node is untuned: {untuned}")
        else:
            is_on = command == "on"
            outcome = local.switch(machine, program, is_on, allow_drain)
    return _report(outcome)


def _continue_from_a_copy(program: bytes) -> None:
    """An undo may replace or delete the archive, and Python reads from it at every import."""
    with nameless_file(program) as copy:
        os.set_inheritable(copy.fileno(), True)
        path = f"/proc/self/fd/{copy.fileno()}"
        os.execv(sys.executable, [sys.executable, "-I", path, *sys.argv[1:]])


def _report(outcome: Outcome) -> int:
    from tuning.model.wire import Result

    print(f"{outcome.result.value}: {outcome.error}" if outcome.error else outcome.result.value)
    if outcome.awaits_reboot:
        print("A reboot is pending.")
    return 3 if outcome.result is Result.PENDING else 1 if outcome.error else 0


def _status(machine: Machine) -> int:
    from tuning.agent import local
    from tuning.engine.probe import probe
    from tuning.engine.verify import verify
    from tuning.features.pods.placements import pod_rows, table_lines

    snapshot, live = probe(machine, intent=Intent())
    desired = snapshot.ledger.current
    if live.interrupted:
        print(live.incident or "A change is under way, or was interrupted.")
    local.stored_intent(machine, snapshot.ledger)
    if desired.untuned:
        print(f"This node is untuned: {desired.untuned}")
    if snapshot.paused:
        print("This node is paused.")
    print("\n".join(table_lines(pod_rows(desired, snapshot, live))))
    checks = verify(desired, snapshot, live)
    faults = [check for check in checks if check.status is not Status.OK]
    for check in faults:
        print(f"{check.status.value}: {check.target}. {check.advice}")
    print(f"{len(checks) - len(faults)} of {len(checks)} checks hold")
    return 1 if faults or desired.untuned else 0
