"""Koordinator's NodeSLO and the configuration of its slo-controller."""

import contextlib
import re
from decimal import Decimal

from tuning.model.errors import InputError
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.koordinator_blkio import NOT_ENABLED, carry_blkio
from tuning.profile.importers.koordinator_classes import carry_burst, carry_memory

_BY_NODE = (
    "A profile has no selectors. Write one that `extends` this one, for a group with that selector."
)
_SYSTEM = "It is relative to the machine, or for a vendor's kernel. See `kernel.sysctls`."
_HOST = "nodetune counts all host work as the system's."
_SCALING = "nodetune does not scale a node's capacity."
_CONFIG_LOSSES = {
    "system-config": _SYSTEM,
    "host-application-config": _HOST,
    "cpu-normalization-config": _SCALING,
    "resource-amplification-config": _SCALING,
}
_STRATEGIES = ("resource-threshold-config", "resource-qos-config", "cpu-burst-config")
CONFIG_KEYS = ("colocation-config", *_STRATEGIES, *_CONFIG_LOSSES)
_SLO_LOSSES = {
    "systemStrategy": _SYSTEM,
    "hostApplications": _HOST,
    "extensions": "It belongs to a third party's plugin.",
}
_QOS_LOSSES = {
    "cpuQOS": "nodetune gives classes no scheduling identity. See `colocation.suppression`.",
    "resctrlQOS": "nodetune divides neither the cache nor memory bandwidth.",
    "networkQOS": "nodetune does not shape network traffic.",
}
_PERCENTAGES = {
    "cpuReclaimThresholdPercent": "cpuThreshold",
    "memoryReclaimThresholdPercent": "memoryThreshold",
    "batchCPUThresholdPercent": "maxCpu",
    "batchMemoryThresholdPercent": "maxMemory",
}
_SAMPLING = (
    "metricReportIntervalSeconds",
    "metricAggregatePolicy",
    "metricMemoryCollectPolicy",
    "updateTimeThresholdSeconds",
)
# By these, a colocation configuration is known outside its ConfigMap.
COLOCATION_KEYS = (
    *_PERCENTAGES,
    *_SAMPLING,
    "cpuCalculatePolicy",
    "memoryCalculatePolicy",
    "metricAggregateDurationSeconds",
    "degradeTimeMinutes",
    "resourceDiffThreshold",
    "nodeConfigs",
)


def import_node_slo(draft: Draft, root: Field) -> None:
    spec = root["spec"]
    _thresholds(draft, spec["resourceUsedThresholdWithBE"])
    _qos(draft, spec["resourceQOSStrategy"])
    carry_burst(draft, spec["cpuBurstStrategy"])
    for name, reason in _SLO_LOSSES.items():
        draft.lose(spec[name], reason)
    draft.notes.append(
        "A NodeSLO says nothing of batch capacity. For that, import the ConfigMap "
        "slo-controller-config, or add `colocation.batch`."
    )
    _finish(draft)


def import_config_map(draft: Draft, root: Field) -> None:
    data = root["data"]
    _batch(draft, data["colocation-config"].open_json())
    for name, carry in zip(_STRATEGIES, (_thresholds, _qos, carry_burst)):
        config = data[name].open_json()
        carry(draft, config["clusterStrategy"])
        for override in config["nodeStrategies"].items():
            draft.lose(override, _BY_NODE)
    for name, reason in _CONFIG_LOSSES.items():
        with contextlib.suppress(InputError):  # a fault in a part that is not used stops nothing
            data[name].open_json()
        draft.lose(data[name], reason)
    _finish(draft)


def import_colocation(draft: Draft, root: Field) -> None:
    _batch(draft, root)
    _finish(draft)


def _finish(draft: Draft) -> None:
    if draft.entries:
        why = "Koordinator takes an unlabelled BestEffort pod to be BE"
        draft.put("qos.bestEffort", "reclaimed", why=why)
    draft.notes += [
        "Pods keep their koordinator.sh/qosClass labels. LSE and LSR pods are dedicated here: they "
        "need an `isolated` section, and their namespaces in `qos.namespaces.dedicated`.",
        "Stop koordlet and the slo-controller for these nodes before the first apply.",
    ]


def _batch(draft: Draft, config: Field) -> None:
    for override in config["nodeConfigs"].items():
        draft.lose(override, _BY_NODE)
    if not config["enable"].switch():
        draft.lose_unread(config, NOT_ENABLED)
        return
    for name, key in _PERCENTAGES.items():
        _percentage(draft, f"colocation.batch.{key}", config[name])
    for resource in ("cpu", "memory"):
        given = config[f"{resource}CalculatePolicy"]
        policy = given.choice("usage", "request", "maxUsageRequest")
        if (resource, policy) == ("cpu", "request"):
            draft.lose(given, "Koordinator treats it as `usage`, which is the default here too.")
        elif given.is_given:
            draft.put(f"colocation.batch.{resource}Policy", policy, given)
    window, stale = config["metricAggregateDurationSeconds"], config["degradeTimeMinutes"]
    draft.put("colocation.batch.window", f"{window.number(300)}s", window)
    draft.put("colocation.batch.staleAfter", f"{stale.number(15)}m", stale)
    damping = config["resourceDiffThreshold"]
    ratio = damping.text("0.1")
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,20}", ratio):
        raise damping.error(f"{ratio} is not a ratio", "Write one such as 0.1.")
    draft.put("colocation.batch.damping", f"{(Decimal(ratio) * 100).normalize():f}%", damping)
    draft.put("colocation.batch.names", "koordinator", why="pods keep their resource names")
    for name in _SAMPLING:
        draft.lose(config[name], "The agent samples and publishes by itself, each `agent.period`.")
    for name, given in config.entries().items():
        if name.startswith("mid"):
            draft.lose(given, "nodetune offers batch resources, and no mid tier.")


def _percentage(draft: Draft, key: str, given: Field) -> None:
    if given.is_given:
        draft.put(key, f"{given.number()}%", given)


def _thresholds(draft: Draft, strategy: Field) -> None:
    if not strategy["enable"].switch():
        draft.lose_unread(strategy, NOT_ENABLED)
        return
    _percentage(draft, "colocation.suppression.threshold", strategy["cpuSuppressThresholdPercent"])
    _percentage(draft, "colocation.suppression.minimum", strategy["cpuSuppressMinPercent"])
    given = strategy["cpuSuppressPolicy"]
    policy = given.choice("cpuset", "cfsQuota").replace("cfsQuota", "quota")
    draft.put("colocation.suppression.policy", policy, given)
    start, until = strategy["memoryEvictThresholdPercent"], strategy["memoryEvictLowerPercent"]
    if start.is_given or until.is_given:
        draft.put(
            "colocation.eviction.memoryThreshold",
            f"{start.number(70)}%",
            start,
            "memoryEvictThresholdPercent. This evicts pods. Koordinator does so only with "
            "koordlet's BEMemoryEvict gate on; if yours is off, delete `eviction`.",
        )
        _percentage(draft, "colocation.eviction.until", until)
    for name, given in strategy.entries().items():
        if name.startswith("cpuEvict"):
            draft.lose(given, "nodetune evicts for memory only. For CPU, it suppresses.")


def _qos(draft: Draft, strategy: Field) -> None:
    carry_blkio(draft, strategy["cgroupRoot"]["blkioQOS"], strategy["beClass"]["blkioQOS"])
    carry_memory(draft, strategy)
    draft.lose(strategy["policies"], "It chooses mechanisms that nodetune does not have.")
    for name in ("lsrClass", "lsClass", "beClass", "systemClass", "cgroupRoot"):
        reasons = dict(_QOS_LOSSES)
        if name not in ("beClass", "cgroupRoot"):
            reasons["blkioQOS"] = "Koordinator applies it to BE pods only. See `blkio[].weights`."
        for part, reason in reasons.items():
            given = strategy[name][part]
            if given["enable"].switch():
                draft.lose(given, reason)
            elif given.entries().keys() - {"enable"}:
                draft.lose(given, NOT_ENABLED)
