"""Katalyst: its agent's flags, and the AdminQoSConfiguration that overrides some of them."""

import re
from decimal import Decimal

from tuning.features.kubelet.rules import FULL_CORES, STRICT
from tuning.model.idset import format_list
from tuning.model.intent import BATCH_NAMES
from tuning.model.quantity import parse_quantity
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.katalyst_flags import Flags, read_flags
from tuning.profile.importers.kubelet_fields import CPU_OPTIONS_KEY, go_switch

ADMIN_QOS = "AdminQoSConfiguration"

_EVICTION = (
    "nodetune evicts only reclaimed pods, by the share of memory in use. See `colocation.eviction`."
)
_ADVISOR = "nodetune has no advisor. See `colocation.suppression`."
_HEADROOM = "nodetune works out the offer by thresholds. See `colocation.batch`."
_NO_KEY = "A profile has no key for it."
_BY_FLAG = {  # the first pattern that is found in a flag's name
    "evict": _EVICTION,
    "io-weight|io-cost": "Katalyst keeps these values in files on the node. See `blkio`.",
    "advisor": _ADVISOR,
    "headroom|-resource-.*for-": _HEADROOM,
    "": _NO_KEY,
}
_BY_SECTION = {
    "reclaimedResourceConfig": _HEADROOM,
    "evictionConfig": _EVICTION,
    "advisorConfig": _ADVISOR,
    "qrmPluginConfig": _NO_KEY,
    "fineGrainedResourceConfig": _NO_KEY,
}
_ROLLOUT = ("revisionHistoryLimit", "priority", "paused", "updateStrategy")
_USUAL_NAMES = set(map("=".join, zip(BATCH_NAMES["katalyst"], ("cpu", "memory"))))


def import_agent(draft: Draft, root: Field) -> None:
    _carry(draft, read_flags(draft, root), Field.lone("spec.config"))
    draft.notes.append(f"An {ADMIN_QOS} overrides these flags. Put yours in the same file.")


def import_admin_qos(draft: Draft, root: Field, agent: Field | None = None) -> None:
    spec, flags = root["spec"], read_flags(draft, agent) if agent else Flags()
    config = spec["config"]
    if go_switch(flags["config-disable-dynamic"]):
        draft.lose(config, "With --config-disable-dynamic, the agent does not use it either.")
        config = Field.lone(config.name)
    _carry(draft, flags, config)
    for name, reason in _BY_SECTION.items():
        draft.lose_unread(config[name], reason)
    for name in ("nodeLabelSelector", "ephemeralSelector"):
        draft.lose(spec[name], "An inventory says which hosts get a profile.")
    for name in _ROLLOUT:
        draft.lose(spec[name], "It steers how Katalyst hands this object out.")
    if not agent:
        draft.notes.append(
            "Reserved CPUs and memory are flags of katalyst-agent. Put its DaemonSet in the same "
            "file to import them too."
        )


def _carry(draft: Draft, flags: Flags, config: Field) -> None:
    is_native = flags["cpu-resource-plugin-policy"].choice("dynamic", "native") == "native"
    _reserved(draft, flags, is_native)
    if is_native:
        _native(draft, flags)
    _reclaim(draft, flags, config["reclaimedResourceConfig"], is_native)
    _classes(draft, flags)
    policy = flags["topology-policy-name"]
    if policy.text() == "numeric":
        draft.lose(policy, "nodetune has kubelet's four policies, and not this one.")
    elif policy.text():
        key = "kubelet.topologyManagerPolicy" if is_native else "qos.topologyPolicy"
        draft.put(key, policy.text(), policy)
    if (period := flags["orm-reconcile-period"]).text():
        draft.put("agent.period", period.text(), period)
    factor = flags["qrm-memory-vm-watermark-scale-factor"]
    if go_switch(flags["enable-setting-host-watermark"]) and factor.number(0):
        draft.put(("kernel", "sysctls", "vm.watermark_scale_factor"), factor.number(), factor)
    for name, given in flags.items():
        is_usual = name == "orm-resource-names-map" and set(given.data.split(",")) <= _USUAL_NAMES
        if not is_usual and (name, given.data) != ("agents", "*"):
            draft.lose_unread(given, next(v for k, v in _BY_FLAG.items() if re.search(k, name)))
    draft.notes += [
        "Pods keep their katalyst.kubewharf.io annotations. dedicated_cores pods need an "
        "`isolated` section, each cpuset_pool an entry in `pools`, and both their namespaces in "
        "`qos.namespaces`: Katalyst sizes those sets as pods come, and a profile fixes them.",
        "Stop katalyst-agent on these nodes before the first apply.",
    ]


def _reserved(draft: Draft, flags: Flags, is_native: bool) -> None:
    count, listed = (
        flags["cpu-resource-plugin-reserved"],
        flags["cpu-resource-plugin-reserved-list"],
    )
    memory, from_kubelet = (
        flags["memory-resource-plugin-reserved"],
        flags["use-kubelet-reserved-config"],
    )
    if go_switch(from_kubelet):
        draft.lose(from_kubelet, "Kubelet's figures are on the node. Import it with --host.")
        for each in (count, listed, memory):
            draft.lose(each, "With --use-kubelet-reserved-config, Katalyst ignores it too.")
        return
    if is_native:
        for each in (count, listed):
            draft.lose(each, "Under the native policy, Katalyst ignores it too.")
        draft.notes.append("The native policy reserves what kubelet does. Add it as `reserved`.")
    elif listed.cpus():
        draft.put("reserved.cpuset", format_list(listed.cpus()), listed)
        draft.lose(count, "Katalyst ignores it beside the list.")
    elif count.number(0):
        draft.put("reserved.cpus", count.number(), count, f"{count.name}; here in whole cores")
        draft.put("reserved.placement", "spread", why="Katalyst takes them from all NUMA nodes")
    if memory.number(0):
        why = f"{memory.name}. Here it is kubelet's whole reservation, and so sets allocatable."
        draft.put("reserved.memory", f"{memory.number()}Gi", memory, why)


def _native(draft: Draft, flags: Flags) -> None:
    """Katalyst's copy of kubelet's static policy."""
    draft.put("kubelet.cpuManagerPolicy", "static", flags["cpu-resource-plugin-policy"])
    draft.put(f"{CPU_OPTIONS_KEY}.{STRICT}", False, why="other pods may use the reserved CPUs")
    if go_switch(whole := flags["enable-full-physical-cpus-only"]):
        draft.put(f"{CPU_OPTIONS_KEY}.{FULL_CORES}", True, whole)
    if (order := flags["cpu-allocation-option"]).choice("packed", "distributed") != "packed":
        draft.put(f"{CPU_OPTIONS_KEY}.distribute-cpus-across-numa", True, order)


def _either(draft: Draft, field: Field, flag: Field) -> Field:
    if field.is_given and flag.text() != field.text():
        draft.lose(flag, f"The {ADMIN_QOS} overrides it.")
    return field if field.is_given else flag


def _reclaim(draft: Draft, flags: Flags, config: Field, is_native: bool) -> None:
    enabled = _either(draft, config["enableReclaim"], flags["enable-reclaim"])
    if not go_switch(enabled):
        draft.lose_unread(config, "Nothing in this file turns reclaiming on.")
        return
    draft.put("colocation.batch.names", "katalyst", enabled)
    draft.notes.append(
        "Katalyst offers what its advisor finds idle, less fixed amounts. nodetune fills a share "
        "of the machine. Choose the thresholds in `colocation`: they are at nodetune's defaults."
    )
    by_use = config["cpuHeadroomConfig"]["utilBasedConfig"]
    if go_switch(_either(draft, by_use["enable"], flags["cpu-headroom-util-based-enable"])):
        most = _either(
            draft, by_use["maxHeadroomCapacityRate"], flags["cpu-headroom-max-capacity-rate"]
        )
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,20}", most.text("0")):
            raise most.error(f"{most.text()} is not a ratio", "Write one such as 0.5.")
        if share := Decimal(most.text("0")) * 100:
            draft.put("colocation.batch.maxCpu", f"{share.normalize():f}%", most)
    if is_native:
        return
    if go_switch(advisor := flags["cpu-resource-plugin-advisor"]):
        draft.put("colocation.suppression.policy", "cpuset", advisor)
    least = _part(draft, flags["reserved-resource-for-reclaimed-cores"], "cpu")
    least = _either(draft, config["minReclaimedResourceForAllocate"]["cpu"], least)
    try:
        cpus = -(-parse_quantity(least.text("0")) // 1)
    except ValueError as error:
        raise least.error(str(error), "Write a number of CPUs, such as 4.") from None
    if cpus:
        draft.put("pools.reclaimed.cpus", cpus, least, "the CPUs that reclaimed pods always have")
    elif not least.is_given:
        draft.notes.append("Katalyst keeps 4 CPUs for reclaimed pods. See `pools.reclaimed`.")


def _pairs(given: Field) -> dict[str, str]:
    parts = [each.split("=") for each in given.text().split(",") if each.strip()]
    if any(len(each) != 2 for each in parts):
        raise given.error(f"{given.text()} is not a list of pairs", "Write KEY=VALUE,KEY=VALUE.")
    return {key.strip(): value.strip() for key, value in parts}


def _part(draft: Draft, given: Field, resource: str) -> Field:
    amounts = _pairs(given)
    wanted = Field.lone(given.name, amounts.pop(resource, None), given.source)
    draft.lose(Field.lone(given.name, amounts, given.source), _NO_KEY)
    return wanted


def _classes(draft: Draft, flags: Flags) -> None:
    """Any one of a selector's annotations puts a pod in the class."""
    for level in ("system", "dedicated", "reclaimed", "shared"):
        given = flags[f"pod-annotation-qos-level-{level}-selector"]
        for key, value in _pairs(given).items():
            item = draft.next_item("qos.rules")
            draft.put((*item, "class"), level, given)
            draft.put((*item, "annotations", key), value)
