"""Noticing what the agent's sandbox cannot repair: the boot loader, and some sysctls."""

import math
from collections.abc import Sequence

from tuning.features.contract import Step
from tuning.features.kernel.boot_loaders import BootDriver
from tuning.host import systemd
from tuning.model import layout
from tuning.model.setting import Kind, Target

_LOOK_SECONDS = 300  # seldom, since reading the boot loader may run grubby


class KernelStep(Step):
    _looked_at = -math.inf
    _faults: Sequence[str] = ()

    def audit(self, stuck: Sequence[Target]) -> list[str]:
        machine = self.round.machine
        if machine.now() - self._looked_at >= _LOOK_SECONDS:
            self._looked_at = machine.now()
            self._faults = [
                f"{each.target} have drifted; see `journalctl -u nodetune-repair`"
                for each in self.round.desired.settings
                if each.target == layout.BOOT_LOADER
                and BootDriver(machine).read(each.target) != each.value
            ]
            if self._faults or any(each.kind is Kind.KERNEL for each in stuck):
                systemd.run_outside(machine, "repair")
        return list(self._faults)


step = KernelStep
