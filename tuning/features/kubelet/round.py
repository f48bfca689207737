"""The agent never restarts kubelet, so it can only report that one is due."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from tuning.features.contract import Step
from tuning.host.kubelet.discovery import Start, discover, last_start
from tuning.model import layout
from tuning.model.kube.kubelet_config import configured, merge_layers, own_fields
from tuning.model.setting import Target


class KubeletStep(Step):
    _stamp: object = None  # of the copy that each start of kubelet makes
    _start: Start | None = None
    _runs_the_same: bool | None = None  # as it would with today's drop-in

    def audit(self, stuck: Sequence[Target]) -> list[str]:
        machine = self.round.machine
        ours = (
            e for e in self.round.desired.settings if e.target.name.endswith(layout.KUBELET_DROP_IN)
        )
        drop_in, stamp = next(ours, None), machine.stamp(layout.STARTED_DROP_INS)
        if not (drop_in and machine.exists(layout.STARTED_DROP_INS)):
            return []
        if stamp != self._stamp or self._start is None:
            self._stamp, self._start, self._runs_the_same = stamp, last_start(machine), None
        folder = posixpath.dirname(drop_in.target.name)
        if self._start and self._start.config_dir != folder:
            return [f"kubelet started without --config-dir={folder}; run `nodetune apply`"]
        started = machine.read(f"{layout.STARTED_DROP_INS}/{layout.KUBELET_DROP_IN}")
        if started != drop_in.value and not self._differs_in_text_alone():
            return [
                f"kubelet did not start with today's {drop_in.target.name}; `nodetune verify` "
                "says whether it needs a restart"
            ]
        return self._overridden(self._start) if self._start else []

    def _differs_in_text_alone(self) -> bool:
        """An apply restarts no kubelet for a field that it writes with the value in force."""
        if self._runs_the_same is None:
            kubelet = discover(self.round.machine, self.round.ledger, []).kubelet
            wanted = configured(kubelet, own_fields(self.round.desired))
            self._runs_the_same = kubelet.running == wanted
        return self._runs_the_same

    def _overridden(self, start: Start) -> list[str]:
        ours = own_fields(self.round.desired)
        found = merge_layers(
            None, {layout.KUBELET_DROP_IN: ours, **start.later_drop_ins}, start.flags
        )
        wanted = merge_layers(found, {"": ours}, {})
        names = ", ".join(name for name in ours if found[name] != wanted[name])
        fault = f"a flag or a later drop-in overrides kubelet's {names}; run `nodetune verify`"
        return [fault] if names else []


step = KubeletStep
