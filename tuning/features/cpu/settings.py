"""Who runs where, as systemd properties and the drop-ins that keep them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tuning.features.pods.place import birth_pool
from tuning.features.render import render
from tuning.model import layout
from tuning.model.allocation import Allocation
from tuning.model.errors import InputError, Problem, refusal
from tuning.model.idset import IdSet, format_list
from tuning.model.intent import RESERVED, SHARED, Intent
from tuning.model.kube.kubelet_config import configured
from tuning.model.kube.pod_scheme import PodScheme
from tuning.model.setting import Kind, Setting, Target, Trigger
from tuning.model.snapshot import Kubelet, Snapshot


def pod_scheme(kubelet: Kubelet) -> PodScheme:
    scheme = PodScheme(configured(kubelet, {})["cgroupRoot"], kubelet.cgroup_driver)
    layout.safe_path(f"/{scheme.root}")
    return scheme


def host_units(snapshot: Snapshot) -> list[str]:
    """A slice that was confined stays so, although it may not exist yet at boot."""
    if snapshot.system.cgroup_version == 1:
        return [layout.V1_HOST]
    names = (
        each.target.name
        for each in snapshot.ledger.current.settings
        if each.target.kind is Kind.CGROUP
    )
    earlier = {name for name in names if layout.is_unit(name) and "-" not in name}
    units = {*layout.HOST_UNITS, *snapshot.system.slices, *earlier}
    return sorted(units - {pod_scheme(snapshot.kubelet).top})


def _is_kept_by_systemd(setting: Setting, snapshot: Snapshot) -> bool:
    """On v1, systemd does not manage cpusets, but a weight gives a unit its blkio cgroup."""
    is_weight = layout.weight_parts(setting.target) is not None
    return layout.is_unit(setting.target.name) and (
        is_weight or snapshot.system.cgroup_version == 2
    )


def cpuset_settings(
    intent: Intent, allocation: Allocation, snapshot: Snapshot, static: bool
) -> list[Setting]:
    topology, cpus = snapshot.topology, allocation.cpus
    exclusive = bool(intent.isolated and intent.isolated.exclusive_memory)

    def confine(unit: str, allowed: IdSet, mems: IdSet, reason: str) -> Iterator[Setting]:
        yield Setting(Target(Kind.CGROUP, unit, layout.CPUS), format_list(allowed), reason)
        if exclusive:
            yield Setting(
                Target(Kind.CGROUP, unit, layout.MEMS),
                format_list(mems),
                "isolated.memory: exclusive",
            )

    settings: list[Setting] = []
    host, reason = cpus[RESERVED] | cpus[SHARED], "host work runs on reserved and shared"
    if intent.reserved.confine:
        host, reason = cpus[RESERVED], "host work is confined to reserved"
    if host != topology.online:
        for unit in host_units(snapshot):
            settings += confine(unit, host, allocation.mems[RESERVED], reason)
    if (cpus[SHARED] != topology.online or intent.colocation.suppression) and not static:
        slices = pod_scheme(snapshot.kubelet)
        through_systemd = slices.has_units and snapshot.system.cgroup_version == 2
        for unit in (slices.burstable, slices.best_effort) if through_systemd else ():
            settings += confine(unit, topology.online, topology.memory_nodes, "a parent stays wide")
        for unit, who, pool in (
            (slices.pods, "Guaranteed and Burstable", SHARED),
            (slices.best_effort_pods, "BestEffort", birth_pool("BestEffort", intent, allocation)),
        ):
            settings += confine(
                unit, cpus[pool], allocation.mems[pool], f"{who} pods start on {pool}"
            )
    return settings


def drop_in_settings(properties: Sequence[Setting], snapshot: Snapshot) -> list[Setting]:
    """One file for each unit, so that systemd itself keeps the properties."""
    properties = [each for each in properties if _is_kept_by_systemd(each, snapshot)]
    settings = []
    for unit in dict.fromkeys(setting.target.name for setting in properties):
        lists, weights = [], []
        for setting in properties:
            weight = layout.weight_parts(setting.target)
            if setting.target.name == unit and weight:
                weights.append((weight[1], layout.systemd_weight(weight[0], int(setting.value))))
            elif setting.target.name == unit:
                lists.append((setting.target.attribute, setting.value))
        section = unit.rpartition(".")[2].capitalize()
        text = render("cgroup.conf", section=section, lists=lists, weights=weights)
        reason = f"keeps the settings of {unit}"
        settings.append(
            Setting(Target(Kind.FILE, layout.drop_in(unit)), text, reason, (Trigger.RELOAD,))
        )
    return settings


def controller_is_off(name: str) -> InputError:
    return refusal(
        "", f"the kernel's {name} controller is off", "Take it out of cgroup_disable= and reboot."
    )


def require_cgroup_support(properties: Sequence[Setting], snapshot: Snapshot) -> None:
    if not properties:
        return
    has_cpusets = not all(layout.weight_parts(each.target) for each in properties)
    if has_cpusets and "cpuset" not in snapshot.system.controllers:
        raise controller_is_off("cpuset")
    if not configured(snapshot.kubelet, {})["cgroupsPerQOS"]:
        raise refusal(
            "", "kubelet makes no pod cgroups", "Set cgroupsPerQOS: true in its configuration."
        )


def cgroup_conflicts(properties: Sequence[Setting], snapshot: Snapshot) -> Iterator[Problem]:
    def systemd_names(settings: Sequence[Setting]) -> set[tuple[str, str]]:
        return {
            (
                each.target.name,
                layout.WEIGHT if layout.weight_parts(each.target) else each.target.attribute,
            )
            for each in settings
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
