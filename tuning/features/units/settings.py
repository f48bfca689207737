"""The settings that install the agent and the boot unit."""

from __future__ import annotations

from dataclasses import dataclass

from tuning.features.render import render
from tuning.model import codec, layout
from tuning.model.intent import Intent
from tuning.model.layout import AGENT
from tuning.model.setting import Kind, Setting, Target, Trigger
from tuning.model.snapshot import Snapshot

PROGRAM = Target(Kind.PROGRAM, layout.PROGRAM)


@dataclass(frozen=True)
class AgentConfig:
    version: int
    intent: Intent


def agent_settings(intent: Intent, snapshot: Snapshot, program_digest: str) -> list[Setting]:
    config = codec.to_json(AgentConfig(1, intent))
    settings = [
        Setting(PROGRAM, program_digest, "the agent's code", (Trigger.AGENT,)),
        Setting(Target(Kind.FILE, layout.AGENT_CONFIG), config, "the node keeps its intent"),
    ]
    homes = (layout.STATE_DIR, layout.PROGRAM.rpartition("/")[0], intent.metrics_folder)
    writable = ["/etc", "/run", *filter(None, homes)]
    if not snapshot.kubelet.config_dir.startswith("/etc/") and layout.is_safe_path(
        snapshot.kubelet.config_dir
    ):
        writable.append(snapshot.kubelet.config_dir)
    for unit, reason, triggers in (
        (layout.BOOT_UNIT, "fits the tuning to the machine at boot", (Trigger.RELOAD,)),
        (layout.AGENT_UNIT, "repairs drift", (Trigger.RELOAD, Trigger.AGENT)),
    ):
        text = render(
            unit,
            python=snapshot.system.python,
            program=layout.PROGRAM,
            boot_unit=layout.BOOT_UNIT,
            kubelet_unit=snapshot.kubelet.unit,
            writable=writable,
            offers_batch=intent.colocation.batch is not None,
        )
        path = f"{layout.UNIT_DIR}/{unit}"
        settings.append(Setting(Target(Kind.FILE, path), text, reason, triggers))
        settings.append(
            Setting(Target(Kind.LINK, layout.wants_link(unit)), path, "starts it at boot")
        )
    return [*settings, Setting(AGENT, "active", "repairs drift")]
