"""The drop-ins that keep units' cgroup values, and the agent and the boot unit."""

from collections.abc import Iterator, Sequence

from tuning.features.contract import Draft
from tuning.features.render import render
from tuning.model import codec, layout
from tuning.model.errors import Problem, controller_is_off, refusal
from tuning.model.intent import Intent
from tuning.model.kube.installers import INSTALLERS
from tuning.model.kube.kubelet_config import configured
from tuning.model.layout import AGENT
from tuning.model.ledger import AgentConfig
from tuning.model.setting import Kind, Setting, Target, Trigger
from tuning.model.snapshot import Snapshot


def plan(draft: Draft) -> None:
    properties = [each for each in draft.desired.settings if each.target.kind is Kind.CGROUP]
    require_cgroup_support(properties, draft.snapshot)
    draft.add(*drop_in_settings(properties, draft.snapshot))
    draft.conflicts += cgroup_conflicts(properties, draft.snapshot)
    plan_untuned(draft)


def plan_untuned(draft: Draft) -> None:
    """The agent stays, so that the node still knows its intent."""
    draft.add(*agent_settings(draft.intent, draft.snapshot, draft.program_digest))


def agent_settings(intent: Intent, snapshot: Snapshot, program_digest: str) -> list[Setting]:
    config = codec.to_json(AgentConfig(1, intent))
    settings = [
        Setting(layout.PROGRAM_TARGET, program_digest, "the agent's code", (Trigger.AGENT,)),
        Setting(Target(Kind.FILE, layout.AGENT_CONFIG), config, "the node keeps its intent"),
    ]
    homes = (layout.STATE_DIR, layout.PROGRAM.rpartition("/")[0], intent.metrics_folder)
    writable = ["/etc", "/run", *filter(None, homes)]
    config_dir = snapshot.kubelet.config_dir
    if not config_dir.startswith("/etc/") and layout.is_safe_path(config_dir):
        writable.append(config_dir)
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
            installer_units=[each.after for each in INSTALLERS if each.after],
            writable=writable,
            offers_batch=intent.colocation.batch is not None,
            steers_packets=intent.kernel.nic_queues,
        )
        path = f"{layout.UNIT_DIR}/{unit}"
        settings.append(Setting(Target(Kind.FILE, path), text, reason, triggers))
        link = Target(Kind.LINK, layout.wants_link(unit))
        settings.append(Setting(link, path, "starts it at boot"))
    return [*settings, Setting(AGENT, "active", "repairs drift")]


def _is_kept_by_systemd(setting: Setting, snapshot: Snapshot) -> bool:
    """On v1, systemd does not manage cpusets, but a weight gives a unit its blkio cgroup."""
    is_weight = layout.weight_parts(setting.target) is not None
    is_v2 = snapshot.system.cgroup_version == 2
    return layout.is_unit(setting.target.name) and (is_weight or is_v2)


def drop_in_settings(properties: Sequence[Setting], snapshot: Snapshot) -> list[Setting]:
    """One file for each unit, so that systemd itself keeps the properties."""
    properties = [each for each in properties if _is_kept_by_systemd(each, snapshot)]
    settings = []
    for unit in dict.fromkeys(setting.target.name for setting in properties):
        lists, weights = [], []
        for setting in (each for each in properties if each.target.name == unit):
            if weight := layout.weight_parts(setting.target):
                weights.append((weight[1], layout.systemd_weight(weight[0], int(setting.value))))
            else:
                lists.append((setting.target.attribute, setting.value))
        section = unit.rpartition(".")[2].capitalize()
        text = render("cgroup.conf", section=section, lists=lists, weights=weights)
        target, reason = Target(Kind.FILE, layout.drop_in(unit)), f"keeps the settings of {unit}"
        settings.append(Setting(target, text, reason, (Trigger.RELOAD,)))
    return settings


def require_cgroup_support(properties: Sequence[Setting], snapshot: Snapshot) -> None:
    if not properties:
        return
    has_cpusets = not all(layout.weight_parts(each.target) for each in properties)
    if has_cpusets and "cpuset" not in snapshot.system.controllers:
        raise controller_is_off("cpuset")
    if not configured(snapshot.kubelet, {})["cgroupsPerQOS"]:
        fix = "Set cgroupsPerQOS: true in its configuration."
        raise refusal("", "kubelet makes no pod cgroups", fix)


def cgroup_conflicts(properties: Sequence[Setting], snapshot: Snapshot) -> Iterator[Problem]:
    def systemd_names(settings: Sequence[Setting]) -> set[tuple[str, str]]:
        return {
            (target.name, layout.WEIGHT if layout.weight_parts(target) else target.attribute)
            for target in (each.target for each in settings)
        }

    wanted, held = systemd_names(properties), systemd_names(snapshot.ledger.current.settings)
    for override in snapshot.system.overrides:
        key = (override.unit, override.attribute)
        # On a value that is ours already, `set-property --runtime` is drift, and gets repaired.
        is_drift = key in held and override.file.startswith(layout.RUNTIME_PROPERTIES)
        if key in wanted and not is_drift:
            yield Problem(
                "",
                f"{override.file} also sets {override.attribute} for {override.unit}",
                "systemd reads it after nodetune's drop-in. Remove that line, and run "
                "`systemctl daemon-reload`.",
            )
