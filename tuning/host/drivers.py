"""One driver for each kind of target: it reads the effect, and writes or releases the value."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import Protocol

from tuning.features.cpu.drivers import CgroupDriver
from tuning.host import envfile, systemd
from tuning.host.cgroups import tree as cgroupfs
from tuning.host.kubelet.unit import read_unit
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.setting import Kind, Target

_FLAG_WORDS = [f"--config-dir={home}" for home in (layout.CONFIG_DIR, layout.EKS_CONFIG_DIR)]


class Driver(Protocol):
    def read(self, target: Target) -> str | None: ...

    def write(self, target: Target, value: str | None) -> None: ...


def _own(target: Target) -> str:
    if not layout.is_ours(target.name):
        raise HostError(f"{target.name} is not one of nodetune's files")
    return target.name


class FileDriver:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def read(self, target: Target) -> str | None:
        return self._machine.read(target.name)

    def write(self, target: Target, value: str | None) -> None:
        if value is None:
            self._machine.delete(_own(target))
        else:
            self._machine.write(_own(target), value)


def program_digest(program: bytes) -> str:
    return f"sha256:{hashlib.sha256(program).hexdigest()}"


class ProgramDriver:
    """The value is a digest, and the bytes come from the copies at hand."""

    def __init__(self, machine: Machine, copies: Iterable[bytes]) -> None:
        self._machine, self._copies = machine, {program_digest(copy): copy for copy in copies}

    def read(self, target: Target) -> str | None:
        return self._machine.sha256(target.name)

    def write(self, target: Target, value: str | None) -> None:
        if value is None:
            self._machine.delete(_own(target))
        elif value in self._copies:
            self._machine.write(_own(target), self._copies[value], 0o755)
        else:
            raise HostError(f"there is no copy of the agent's code {value}")


class LinkDriver:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def read(self, target: Target) -> str | None:
        return self._machine.link(target.name)

    def write(self, target: Target, value: str | None) -> None:
        path = self._machine.path(_own(target))
        self._machine.delete(target.name)
        if value is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(value)
            self._machine.sync_directory_of(target.name)


class FlagDriver:
    """Our `--config-dir` word in a file that is not ours."""

    def __init__(self, machine: Machine, kubelet_unit: str) -> None:
        self._machine, self._unit = machine, kubelet_unit

    def read(self, target: Target) -> str | None:
        words = envfile.variables(self._machine.read(target.name) or "").get(target.attribute, "")
        return next((word for word in _FLAG_WORDS if word in words.split()), None)

    def write(self, target: Target, value: str | None) -> None:
        path = self._machine.resolve(target.name)
        edited = text = self._machine.read(path)
        if text is None and self._machine.exists(path):
            raise HostError(f"{path} cannot be read")
        inherited = read_unit(self._machine, self._unit).environment.get(target.attribute, "")
        for word in _FLAG_WORDS:
            if edited and word != value:
                edited = envfile.without_word(edited, target.attribute, word, inherited)
        if value is not None:
            edited = envfile.with_word(edited, target.attribute, value, inherited)
        if edited is None:
            self._machine.delete(path)
        elif text is None:
            self._machine.write(path, edited)
        elif edited != text:
            self._machine.rewrite(path, edited)


class DiskDriver:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def read(self, target: Target) -> str | None:
        disk = target.name.removeprefix("/dev/")
        if not cgroupfs.disk_number(self._machine, disk):
            return None
        if target.attribute != layout.SCHEDULER:
            line = cgroupfs.device_line(self._machine, f"{cgroupfs.ROOT}/{target.attribute}", disk)
            if line and "ctrl=user" in line:
                return line
            # The kernel's own figures change as it goes, and writing them would fix them.
            if target.attribute == layout.IOCOST_MODEL:
                return layout.IOCOST_AUTO
            return "enable=1" if line and line.startswith("enable=1") else layout.IOCOST_OFF
        active = re.search(r"\[(.+)\]", self._machine.value(f"/sys/block/{disk}/queue/scheduler"))
        if active and active[1] == "bfq":
            return (
                "bfq "
                f"low_latency={self._machine.value(f'/sys/block/{disk}/queue/iosched/low_latency')}"
            )
        return active[1] if active else "none"

    def write(self, target: Target, value: str | None) -> None:
        disk = layout.safe_name(target.name.removeprefix("/dev/"))
        if value is None:
            return
        if target.attribute != layout.SCHEDULER:
            line = value if "ctrl=" in value else f"{value} {layout.IOCOST_AUTO}"
            self._machine.write_kernel(
                f"{cgroupfs.ROOT}/{target.attribute}",
                f"{cgroupfs.disk_number(self._machine, disk)} {line}",
            )
            return
        scheduler, _, low_latency = value.partition(" low_latency=")
        self._machine.write_kernel(f"/sys/block/{disk}/queue/scheduler", scheduler)
        if low_latency:
            self._machine.write_kernel(f"/sys/block/{disk}/queue/iosched/low_latency", low_latency)


class ServiceDriver:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def read(self, target: Target) -> str | None:
        state = systemd.show(self._machine, [target.name], ["ActiveState"])[target.name][
            "ActiveState"
        ]
        return None if state in ("inactive", "failed") else state

    def write(self, target: Target, value: str | None) -> None:
        systemd.control(self._machine, "stop" if value is None else "restart", target.name)


def kernel_drivers(machine: Machine) -> dict[Kind, Driver]:
    # An agent whose profile has no `kernel` section does not pay for these.
    from tuning.features.kernel.boot_loaders import BootDriver
    from tuning.features.kernel.drivers import KernelDriver

    return {Kind.KERNEL: KernelDriver(machine), Kind.BOOT: BootDriver(machine)}


def drivers_for(
    machine: Machine, kubelet_unit: str, programs: Iterable[bytes] = (), with_kernel: bool = True
) -> dict[Kind, Driver]:
    """Kubelet's fields and state files have none: the executor brings them about by a restart."""
    return {
        Kind.DISK: DiskDriver(machine),
        Kind.PROGRAM: ProgramDriver(machine, programs),
        Kind.FILE: FileDriver(machine),
        Kind.LINK: LinkDriver(machine),
        Kind.FLAG: FlagDriver(machine, kubelet_unit),
        Kind.CGROUP: CgroupDriver(machine),
        Kind.SERVICE: ServiceDriver(machine),
        **(kernel_drivers(machine) if with_kernel else {}),
    }
