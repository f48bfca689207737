"""Noticing what a round cannot repair: the boot loader, some sysctls, stuck IRQs, a due reboot."""

import math
from collections.abc import Sequence

from tuning.features.contract import Step
from tuning.features.kernel import irqs
from tuning.features.kernel.boot_arguments import wanted_arguments
from tuning.features.kernel.boot_loaders import BootDriver
from tuning.features.kernel.checks import stuck_irq_checks
from tuning.features.kernel.knobs import NIC_QUEUES
from tuning.host import systemd
from tuning.model import layout
from tuning.model.setting import Kind, Target

_LOOK_SECONDS = 300  # seldom, since reading the boot loader may run grubby
_NIC_SECONDS = 30  # each pod has an interface, with files of its own


class KernelStep(Step):
    _looked_at = _nics_due_at = -math.inf
    _faults: Sequence[str] = ()

    def suspends(self, target: Target) -> bool:
        if target != NIC_QUEUES:
            return False
        now = self.round.machine.now()
        is_due = now >= self._nics_due_at
        self._nics_due_at = now + _NIC_SECONDS if is_due else self._nics_due_at
        return not is_due

    def audit(self, stuck: Sequence[Target]) -> list[str]:
        machine = self.round.machine
        if NIC_QUEUES in stuck:  # or its fault would come and go
            self._nics_due_at = -math.inf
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
        return [*self._faults, *self._stuck_irqs(), *self._pending_reboot()]

    def _pending_reboot(self) -> list[str]:
        running = self.round.machine.value("/proc/cmdline").split()
        lacking = " ".join(e for e in wanted_arguments(self.round.desired) if e not in running)
        return [f"a reboot is pending, for {lacking}"] if lacking else []

    def _stuck_irqs(self) -> list[str]:
        machine, desired = self.round.machine, self.round.desired
        checks = list(stuck_irq_checks(desired, irqs.read_stuck(machine)))
        if checks and checks[0].wanted and irqs.is_retry_due(machine):
            irqs.write_reach(machine, checks[0].wanted)
        return [f"{each.target} cannot leave the quiet CPUs" for each in checks]


step = KernelStep
