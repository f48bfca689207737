"""Whether kubelet came up and stayed up, and if not, why in its own words."""

import contextlib
import http.client
import re

from tuning.host import systemd
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.snapshot import Fields

# /healthz answers for some seconds before a fatal exit, so one good answer proves nothing.
STEADY_SECONDS = 12.0
_FATAL = re.compile(r"command failed|Failed to start|^Error:|^F\d{4} |level=fatal|^panic:")


def answers(config: Fields) -> bool:
    if not config["healthzPort"]:
        return True
    bound: str = config["healthzBindAddress"]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
    connection = http.client.HTTPConnection(address, config["healthzPort"], timeout=5)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def start_and_watch(machine: Machine, unit: str, config: Fields, timeout: float) -> None:
    """Raises HostError, with kubelet's own reason, unless it becomes and stays healthy."""
    cursor = _journal_end(machine)
    try:
        systemd.control(machine, "start", unit)
        _watch(machine, unit, config, timeout)
    except HostError as error:
        raise HostError(f"{error}\nkubelet said: {_last_words(machine, unit, cursor)}") from None


def _watch(machine: Machine, unit: str, config: Fields, timeout: float) -> None:
    pid = systemd.show(machine, [unit], ["MainPID"])[unit]["MainPID"]
    deadline = machine.now() + timeout
    healthy_since = None
    while machine.exists(f"/proc/{pid}"):
        if not answers(config):
            healthy_since = None
            if machine.now() > deadline:
                raise HostError(f"kubelet was not healthy within {timeout:g} s")
        elif healthy_since is None:
            healthy_since = machine.now()
        elif machine.now() - healthy_since >= STEADY_SECONDS:
            return
        machine.sleep(0.5)
    raise HostError("kubelet exited after it started")


def _journal_end(machine: Machine) -> list[str]:
    with contextlib.suppress(HostError):
        shown = machine.run("journalctl", "-n1", "-ocat", "--show-cursor")
        match = re.search(r"^-- cursor: (\S+)", shown, re.MULTILINE)
        return [f"--after-cursor={match[1]}"] if match else []
    return []


def _last_words(machine: Machine, unit: str, cursor: list[str]) -> str:
    lines: list[str] = []
    with contextlib.suppress(HostError):
        machine.run("journalctl", "--sync")
    with contextlib.suppress(HostError):
        since = cursor or ["-n200"]
        lines = machine.run("journalctl", f"--unit={unit}", "-ocat", *since).splitlines()
    fatal = [line for line in lines if _FATAL.search(line)]
    errors = [line for line in lines if re.match(r"E\d{4} ", line)]
    last = (fatal or errors or lines or ["nothing"])[-1]
    return re.sub(r"^[EF]\d{4} .*?\] ", "", last)[:1000]
