"""systemd, through systemctl."""

import contextlib
import functools
import re
import sys
from collections.abc import Mapping, Sequence

from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError

_TRANSIENT_UNITS = "/run/systemd/transient"


def require_systemd(machine: Machine) -> None:
    if not machine.exists("/run/systemd/system"):
        raise HostError("this machine does not run systemd\nnodetune needs systemd as PID 1.")


@functools.lru_cache(maxsize=1)
def is_older(machine: Machine, version: int) -> bool:
    """False where there is none to ask, as in an image."""
    with contextlib.suppress(HostError):
        found = re.search(r"\d+", machine.run("systemctl", "show", "--property=Version"))
        return found is not None and int(found[0]) < version
    return False


def show(
    machine: Machine, units: Sequence[str], properties: Sequence[str]
) -> dict[str, dict[str, str]]:
    """Properties by unit. A property that repeats has its values on separate lines."""
    if not units:
        return {}
    text = machine.run("systemctl", "show", f"--property=Id,{','.join(properties)}", "--", *units)
    shown = {}
    for unit, block in zip(units, text.split("\n\n")):
        values: dict[str, list[str]] = {}
        for line in block.splitlines():
            name, _, value = line.partition("=")
            values.setdefault(name, []).append(value)
        shown[unit] = {name: "\n".join(values.get(name, [])) for name in properties}
    return shown


def control(machine: Machine, verb: str, unit: str) -> None:
    machine.run("systemctl", verb, "--", unit, timeout=300)


def active_state(machine: Machine, unit: str) -> str:
    return show(machine, [unit], ["ActiveState"])[unit]["ActiveState"]


def restart_if_running(machine: Machine, unit: str) -> None:
    """It may be masked, or no longer installed."""
    if active_state(machine, unit) in ("active", "activating"):
        control(machine, "restart", unit)


def stop_if_active(machine: Machine, unit: str) -> None:
    """A unit that has exited and remains outlasts its file, with its cgroup."""
    if active_state(machine, unit) == "active":
        control(machine, "stop", unit)


def reload(machine: Machine) -> None:
    machine.run("systemctl", "daemon-reload")


def run_outside(machine: Machine, command: str) -> bool:
    """In a unit of its own: outside the agent's sandbox, and free to restart the agent."""
    line = (sys.executable, "-I", layout.PROGRAM, command)
    with contextlib.suppress(HostError):  # it may be running already
        machine.run("systemd-run", "--collect", f"--unit=nodetune-{command}", *line)
        return True
    return False


def write_unconfined(machine: Machine, path: str, word: str) -> None:
    """Write to a kernel file from a unit of its own, which has every capability."""
    options = ("--quiet", "--collect", "--service-type=oneshot")
    output = f"--property=StandardOutput=file:{layout.safe_path(path)}"
    machine.run("systemd-run", *options, output, "--property=StandardError=journal", "echo", word)


def set_properties(
    machine: Machine, unit: str, values: Mapping[str, str], lasting: bool = False
) -> None:
    """Set values now. Unless `lasting`, the drop-ins decide again from the next reload on."""
    assignments = [f"{name}={value}" for name, value in values.items()]
    # Where the unit is not transient, kubelet's own values are here, and ours replace them.
    is_kept = lasting and machine.exists(f"{layout.RUNTIME_PROPERTIES}/{unit}.d")
    machine.run("systemctl", "set-property", "--runtime", "--", unit, *assignments)
    is_container = unit.endswith(".scope") and "-" in unit  # it has no drop-in of ours
    # A pod's units are transient, and take their files with them. One that has just gone is made
    # anew by the command above, with a file in RUNTIME_PROPERTIES that nobody else would delete.
    homes = [layout.RUNTIME_PROPERTIES, *([] if lasting or is_container else [_TRANSIENT_UNITS])]
    for home in [] if is_kept else homes:
        for name in values:
            machine.delete(f"{home}/{unit}.d/50-{name}.conf")
        machine.delete_if_empty(f"{home}/{unit}.d")
