"""What runs on the machine, from /proc."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tuning.host.machine import Machine
from tuning.model.idset import IdSet, parse_list
from tuning.model.live import Affinity

_KERNEL_THREAD = 0x00200000
_EXAMPLES = 5
_POD = re.compile(r"[/-]pod([0-9a-f_-]{32,36})")


@dataclass(frozen=True)
class Process:
    pid: int
    name: str


def user_process(machine: Machine, pid: str) -> Process | None:
    """None for a kernel thread, and for a process that has ended."""
    head, _, tail = machine.value(f"/proc/{pid}/stat").rpartition(") ")
    fields = tail.split()
    if head and fields[0] not in "ZX" and not int(fields[6]) & _KERNEL_THREAD:
        return Process(int(pid), head.partition("(")[2])
    return None


def user_processes(machine: Machine) -> list[Process]:
    pids = sorted(filter(str.isdigit, machine.names("/proc")), key=int)
    return [process for pid in pids for process in filter(None, [user_process(machine, pid)])]


def arguments(machine: Machine, pid: int) -> list[str]:
    line = machine.read_bytes(f"/proc/{pid}/cmdline") or b""
    return line.decode(errors="replace").rstrip("\0").split("\0")


def service_of(machine: Machine, pid: int) -> str | None:
    match = re.search(r"/([^/\n]+\.service)$", machine.value(f"/proc/{pid}/cgroup"), re.MULTILINE)
    return match[1] if match else None


def pod_uid_in(cgroup: str) -> str:
    """From the text of /proc/PID/cgroup. Empty for host work."""
    pod = _POD.search(cgroup)
    return pod[1].replace("_", "-") if pod else ""


def affinities(machine: Machine, processes: list[Process]) -> tuple[Affinity, ...]:
    names: dict[tuple[IdSet, str], dict[str, None]] = {}
    for process in processes:
        home = f"/proc/{process.pid}"
        uid = pod_uid_in(machine.value(f"{home}/cgroup"))
        statuses = [machine.value(f"{home}/task/{e}/status") for e in machine.names(f"{home}/task")]
        # A container's first process is born as host work, and may have moved meanwhile.
        uid = uid or pod_uid_in(machine.value(f"{home}/cgroup"))
        for status in statuses:
            match = re.search(r"^Cpus_allowed_list:\s*(\S+)", status, re.MULTILINE)
            if match:
                examples = names.setdefault((parse_list(match[1]), uid), {})
                examples[f"{process.name}[{process.pid}]"] = None
    return tuple(
        Affinity(cpus, tuple(found)[:_EXAMPLES], uid) for (cpus, uid), found in names.items()
    )
