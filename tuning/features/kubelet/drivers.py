"""The driver of kubelet's flag. Its fields and state files have none: a restart brings those."""

from __future__ import annotations

from tuning.host import envfile
from tuning.host.drivers import Driver, Drivers
from tuning.host.kubelet.unit import read_unit
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.kube.installers import INSTALLERS
from tuning.model.setting import Kind, Target

_FLAG_WORDS = list(dict.fromkeys(f"--config-dir={each.config_dir}" for each in INSTALLERS))


def drivers(machine: Machine, kubelet_unit: str) -> Drivers:
    return {Kind.FLAG: FlagDriver(machine, kubelet_unit)}


class FlagDriver(Driver):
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
