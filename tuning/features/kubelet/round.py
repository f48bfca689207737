"""The agent never restarts kubelet, so it can only report that one is due."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from tuning.features.contract import Step
from tuning.host.kubelet.discovery import started_config_dir
from tuning.model import layout
from tuning.model.setting import Target


class KubeletStep(Step):
    _start: object = None  # the stamp of the copy that each start of kubelet makes
    _config_dir: str | None = None

    def audit(self, stuck: Sequence[Target]) -> list[str]:
        machine = self.round.machine
        ours = (
            e for e in self.round.desired.settings if e.target.name.endswith(layout.KUBELET_DROP_IN)
        )
        drop_in, start = next(ours, None), machine.stamp(layout.STARTED_DROP_INS)
        if not (drop_in and machine.exists(layout.STARTED_DROP_INS)):
            return []
        if start != self._start or self._config_dir is None:
            self._start, self._config_dir = start, started_config_dir(machine)
        folder = posixpath.dirname(drop_in.target.name)
        if self._config_dir not in (None, folder):
            return [f"kubelet started without --config-dir={folder}; run `nodetune apply`"]
        if machine.read(f"{layout.STARTED_DROP_INS}/{layout.KUBELET_DROP_IN}") != drop_in.value:
            return [
                f"kubelet did not start with today's {drop_in.target.name}; `nodetune verify` "
                "says whether it needs a restart"
            ]
        return []


step = KubeletStep
