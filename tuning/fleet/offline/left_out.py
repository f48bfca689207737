"""The settings that no rendered file holds, and what brings each about on the machine."""

from dataclasses import dataclass

from tuning.features.units.settings import drop_in_settings
from tuning.model import layout
from tuning.model.ledger import Desired
from tuning.model.setting import Kind, Setting
from tuning.model.snapshot import Snapshot

WRITTEN = Kind.FILE, Kind.LINK, Kind.PROGRAM

_AT_BOOT = "the boot unit sets these before kubelet starts"
_WHEN = {
    Kind.BOOT: "the agent writes these after the first boot, so they need one more reboot",
    Kind.COMMAND_LINE: "nodetune cannot write to this boot loader, so add these yourself",
}


@dataclass(frozen=True)
class LeftOut:
    target: str
    value: str
    note: str


def left_out(desired: Desired, snapshot: Snapshot) -> list[LeftOut]:
    has_loader = any(each.target == layout.BOOT_LOADER for each in desired.settings)

    def follows_from_another(setting: Setting) -> bool:
        kind = setting.target.kind
        if kind is Kind.CGROUP:
            return bool(drop_in_settings([setting], snapshot))
        # Kubelet's fields are in its drop-in, and a link starts the agent.
        return kind in (Kind.KUBELET, Kind.SERVICE) or (kind is Kind.COMMAND_LINE and has_loader)

    return [
        LeftOut(str(each.target), each.value, _WHEN.get(each.target.kind, _AT_BOOT))
        for each in sorted(desired.settings, key=lambda each: each.target.kind in _WHEN)
        if each.target.kind not in WRITTEN and not follows_from_another(each)
    ]
