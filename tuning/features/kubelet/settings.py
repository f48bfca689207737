"""The settings that carry our drop-in to kubelet, and what stands in their way."""

import json
from collections.abc import Iterator
from dataclasses import replace

from tuning.features.contract import Draft
from tuning.features.kubelet.fields import DropIn
from tuning.features.kubelet.rules import NEWEST_KNOWN, start_faults
from tuning.features.render import render
from tuning.model import layout
from tuning.model.allocation import Allocation, Reservation
from tuning.model.errors import Problem, refusal
from tuning.model.intent import ISOLATED, RESERVED, Intent
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.installers import OLDEST_SUPPORTED, OLDEST_WITH_DROP_INS, OWN_WAYS, TRIED
from tuning.model.setting import Kind, Setting, Target, Trigger
from tuning.model.snapshot import Fields, Kubelet, Snapshot


def plan(draft: Draft) -> None:
    snapshot, desired = draft.snapshot, draft.desired
    own = desired.own_allocation or draft.allocation
    intent = _reserving(draft.intent, desired.reservation, own, snapshot)
    drop_in = DropIn(intent, draft.allocation, snapshot, draft.pins)
    if drop_in.fields or desired.pod_scheme or intent.kernel.huge_pages:
        _require_known_installer(snapshot.kubelet.distribution)
    config = config_of.configured(snapshot.kubelet, drop_in.fields)
    if intent.isolated:
        _require_unbound_memory(config)
    settings = kubelet_settings(drop_in, snapshot.kubelet)
    draft.add(*settings, pins=drop_in.pins, kubelet_config=config)
    draft.warnings += [*drop_in.warnings, *kubelet_warnings(drop_in.fields, snapshot.kubelet)]
    draft.conflicts += kubelet_conflicts(drop_in.fields, snapshot)


def plan_removal(snapshot: Snapshot) -> list[str]:
    """Kubelet's own files may have gone bad in the meantime."""
    config = config_of.configured(snapshot.kubelet, {})
    minor = config_of.minor_version(snapshot.kubelet)
    faults = start_faults(config, snapshot.topology, minor) if snapshot.kubelet.joined else []
    return [f"Without nodetune's drop-in, {each.cause}." for each in faults]


def _reserving(intent: Intent, folded: Reservation, own: Allocation, snapshot: Snapshot) -> Intent:
    """As kubelet must hear it: the annotation's memory comes on top of what is reserved anyway."""
    found = config_of.configured(snapshot.kubelet, {})
    if folded.cpus and not own.cpus[RESERVED] and config_of.reserved_millis(found):
        cause = "the Node's annotation would replace the CPUs that kubelet reserves now"
        raise refusal(RESERVED, cause, "Set `reserved.cpus`, and the annotation's come on top.")
    memory = intent.reserved.memory_of(snapshot.topology.memory_bytes)
    if memory is None and intent.reserved.memory_percent:
        cause = "this is a percentage, and the machine's memory is unknown"
        raise refusal("reserved.memory", cause, "Give a size, such as 4Gi.")
    if folded.memory_bytes:
        anyway = config_of.reserved_memory(found) if memory is None else memory
        memory = anyway + folded.memory_bytes
    return replace(intent, reserved=replace(intent.reserved, memory_bytes=memory))


def _require_known_installer(name: str) -> None:
    if way := OWN_WAYS.get(name):
        fix = (
            f"Give kubelet its settings in {way}.\nLeave CPU sets, reservations, huge pages and "
            "`kubelet` out of this host's profile."
        )
        raise refusal("kubelet", f"{name} runs kubelet here, and nodetune cannot configure it", fix)


def _require_unbound_memory(config: Fields) -> None:
    if config["memoryManagerPolicy"] == "Static":
        raise refusal(
            ISOLATED,
            "kubelet's Static memory policy picks each container's NUMA nodes, with no regard to "
            "this set",
            "Set `kubelet.memoryManagerPolicy: None`, or remove `isolated`.",
        )


def drop_in_path(kubelet: Kubelet) -> str:
    return f"{layout.safe_path(kubelet.config_dir)}/{layout.KUBELET_DROP_IN}"


def kubelet_settings(drop_in: DropIn, kubelet: Kubelet) -> list[Setting]:
    if not drop_in.fields:
        return []
    _require_drop_in_support(kubelet)
    settings = []
    for name, value in drop_in.fields.items():
        target = Target(Kind.KUBELET, "kubelet", name)
        settings.append(Setting(target, json.dumps(value, sort_keys=True), drop_in.reasons[name]))
    text = render(
        "kubelet.conf", api_version=config_of.API_VERSION, kind=config_of.KIND, settings=settings
    )
    hook = render("kubelet-unit.conf", config_dir=kubelet.config_dir, copy=layout.STARTED_DROP_INS)
    own_file = Target(Kind.FILE, drop_in_path(kubelet))
    unit_file = Target(Kind.FILE, layout.drop_in(kubelet.unit))
    settings += [
        Setting(own_file, text, "kubelet's part of the profile"),
        Setting(unit_file, hook, "records what kubelet starts with", (Trigger.RELOAD,)),
    ]
    if not kubelet.reads_config_dir and (home := kubelet.flag_home):
        target = Target(Kind.FLAG, layout.safe_path(home.file), layout.safe_name(home.variable))
        flag = f"--config-dir={kubelet.config_dir}"
        settings.append(Setting(target, flag, "makes kubelet read drop-ins"))
    return settings


def _require_drop_in_support(kubelet: Kubelet) -> None:
    minor = config_of.minor_version(kubelet)
    oldest = OLDEST_SUPPORTED.get(kubelet.distribution, OLDEST_WITH_DROP_INS)
    if minor is not None and minor < oldest:
        cause = f"kubelet {kubelet.version} has no dependable configuration drop-ins"
        raise refusal("kubelet", cause, f"Upgrade the node to 1.{oldest} or later.")
    if not kubelet.reads_config_dir and not kubelet.flag_home:
        fix = (
            f"Run `mkdir -p {kubelet.config_dir}`: kubelet does not start on a missing folder.\n"
            f"Add --config-dir={kubelet.config_dir} to its ExecStart line."
        )
        raise refusal("kubelet", f"{kubelet.unit} takes no flags from an environment file", fix)


def kubelet_conflicts(ours: Fields, snapshot: Snapshot) -> list[Problem]:
    """What would override our drop-in, or stop kubelet from starting with it."""
    if not ours:
        return []
    kubelet = snapshot.kubelet
    overridden = list(_overridden(ours, kubelet))
    broken = [
        Problem("kubelet", f"kubelet would not start: {fault}", "Correct or remove it.")
        for fault in kubelet.faults
    ]
    config, minor = config_of.configured(kubelet, ours), config_of.minor_version(kubelet)
    return overridden + broken or start_faults(config, snapshot.topology, minor)


def _overridden(ours: Fields, kubelet: Kubelet) -> Iterator[Problem]:
    config = config_of.configured(kubelet, ours)
    if_we_won = config_of.merge_layers(config, {"": ours}, {})
    for name in ours:
        if config[name] == if_we_won[name]:
            continue
        last = max((path for path, held in kubelet.drop_ins.items() if name in held), default="")
        if name in kubelet.flags:
            culprit = f"the flag --{config_of.FIELDS[name][0]}"
        elif last > layout.KUBELET_DROP_IN:
            culprit = f"{kubelet.config_dir}/{last}"
        else:
            culprit = f"no drop-in can unset a value on {kubelet.version}, so {kubelet.main_file}"
        yield Problem(
            "reserved" if "eserved" in name else f"kubelet.{name}",
            f"{culprit} overrides {name}",
            f"It gives {config_of.shown(config[name])}, and the profile needs "
            f"{config_of.shown(if_we_won[name]) or 'it unset'}.\nRemove it, and apply again.",
        )


def kubelet_warnings(ours: Fields, kubelet: Kubelet) -> Iterator[str]:
    if not ours:
        return
    if not kubelet.installed:
        yield (
            "There is no kubelet here yet. Its part waits on disk, for a kubeadm kubelet "
            f"like 1.{NEWEST_KNOWN}."
        )
    elif not kubelet.joined:
        yield "This node has not joined a cluster. Kubelet's part waits on disk until it does."
    elif kubelet.running is None:
        yield f"{kubelet.unit} is not running. It reads its new configuration when it starts."
    if kubelet.distribution != TRIED:
        yield (
            f"Kubelet is laid out as by {kubelet.distribution}, which was not tried on a real node."
        )
    for name in ours:
        if name in kubelet.flags:
            yield f"The flag --{config_of.FIELDS[name][0]} overrides {name} in the drop-in."
    home = kubelet.flag_home
    if home and home.set_in_unit and not kubelet.reads_config_dir:
        yield (
            f"{kubelet.unit} sets {home.variable} itself. Its words are copied to {home.file}, "
            "which takes precedence; edit them there from now on."
        )
