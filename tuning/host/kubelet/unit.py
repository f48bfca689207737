"""The systemd unit that runs kubelet, and the arguments that it gives."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from tuning.host import envfile, processes, systemd
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.kube.installers import INSTALLERS, KUBELET_UNITS
from tuning.model.snapshot import FlagHome

_STATES = ("LoadState", "ActiveState", "UnitFileState")
_PROPERTIES = (*_STATES, "MainPID", "ExecStart", "Environment", "EnvironmentFiles")


@dataclass(frozen=True)
class KubeletUnit:
    name: str
    main_pid: int  # 0 unless the unit is active
    command: tuple[str, ...]  # with its $VARIABLES
    environment: dict[str, str]
    files: dict[str, dict[str, str]]  # each EnvironmentFile's variables, weakest first

    @property
    def program(self) -> str:
        return self.command[0].rpartition("/")[2] if self.command else ""

    def variables(self) -> dict[str, str]:
        layers = (self.environment, *self.files.values())
        return {name: value for layer in layers for name, value in layer.items()}

    def arguments(self) -> list[str]:
        """As the next start would expand them."""
        values, expanded = self.variables(), []
        for word in self.command:
            if re.fullmatch(r"\$\w+", word):
                expanded += _words(values.get(word[1:], ""))
            else:
                expanded.append(re.sub(r"\$\{(\w+)\}", lambda name: values.get(name[1], ""), word))
        return expanded

    def flag_home(self) -> FlagHome | None:
        used = [word[1:] for word in self.command if re.fullmatch(r"\$\w+", word)]
        usual = [each.flag_variable for each in INSTALLERS if each.flag_variable in used]
        for variable in usual or used[::-1]:
            holders = [file for file, variables in self.files.items() if variable in variables]
            # kubeadm rewrites its own flags file at each upgrade.
            files = holders or [e for e in self.files if not e.endswith("kubeadm-flags.env")]
            if files:
                set_in_unit = bool(self.environment.get(variable)) and not holders
                return FlagHome(files[-1], variable, set_in_unit)
        return None


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def find_unit(machine: Machine, running: list[processes.Process]) -> KubeletUnit | None:
    hosts = (processes.service_of(machine, each.pid) for each in running if each.name == "kubelet")
    usual = (f"{name}.service" for name in KUBELET_UNITS)
    # At boot no process gives an unusual name away, but our hook in that unit does.
    paths = machine.glob(f"{layout.UNIT_DIR}/*.service.d/{layout.UNIT_DROP_IN}")
    hooked = (e.split("/")[-2][:-2] for e in paths if layout.STARTED_DROP_INS in machine.value(e))
    names = list(dict.fromkeys([*usual, *filter(None, hosts), *hooked]))
    units = systemd.show(machine, names, _PROPERTIES)
    loaded = {
        name: (unit["ActiveState"] != "active", unit["UnitFileState"] != "enabled")
        for name, unit in units.items()
        if unit["LoadState"] == "loaded"
    }
    name = min(loaded, key=loaded.__getitem__, default=None)
    return _parsed(machine, name, units[name]) if name else None


def read_unit(machine: Machine, name: str) -> KubeletUnit:
    return _parsed(machine, name, systemd.show(machine, [name], _PROPERTIES)[name])


def _parsed(machine: Machine, name: str, unit: dict[str, str]) -> KubeletUnit:
    command = re.search(r"argv\[\]=(.*?) ; ignore_errors=", unit["ExecStart"])
    files = [line.rpartition(" (")[0] for line in unit["EnvironmentFiles"].splitlines()]
    return KubeletUnit(
        name=name,
        main_pid=int(unit["MainPID"] or 0) if unit["ActiveState"] == "active" else 0,
        command=tuple(command[1].split()) if command else (),
        environment=dict(word.partition("=")[::2] for word in _words(unit["Environment"])),
        files={file: envfile.variables(machine.read(file) or "") for file in files},
    )
