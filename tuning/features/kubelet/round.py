"""The agent never restarts kubelet, so it can only report that one is due."""

from collections.abc import Sequence

from tuning.features.contract import Step
from tuning.model import layout
from tuning.model.setting import Target


class KubeletStep(Step):
    def audit(self, stuck: Sequence[Target]) -> list[str]:
        machine = self.round.machine
        started = machine.read(f"{layout.STARTED_DROP_INS}/{layout.KUBELET_DROP_IN}")
        return [
            f"kubelet did not start with today's {each.target.name}; `nodetune verify` says "
            "whether it needs a restart"
            for each in self.round.desired.settings
            if each.target.name.endswith(layout.KUBELET_DROP_IN)
            and machine.exists(layout.STARTED_DROP_INS)
            and started != each.value
        ]


step = KubeletStep
