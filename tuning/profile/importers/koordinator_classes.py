"""Koordinator's memory QoS and CPU burst, as `memory` and `burst`."""

from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.koordinator_blkio import NOT_ENABLED

_CLASSES = {
    "systemClass": "system",
    "lsrClass": "dedicated",
    "lsClass": "shared",
    "beClass": "reclaimed",
}
_FOR_A_VENDOR = ("wmark", "priority", "oomKillGroup", "pageCache")
_DEFAULT_BURST = 1000


def carry_memory(draft: Draft, strategy: Field) -> None:
    draft.lose(strategy["cgroupRoot"]["memoryQOS"], "Memory is set by class here.")
    for theirs, name in _CLASSES.items():
        config = strategy[theirs]["memoryQOS"]
        if not config["enable"].switch():
            draft.lose_unread(config, NOT_ENABLED)
            continue
        hard, soft = config["minLimitPercent"], config["lowLimitPercent"]
        if protect := max(hard.number(0), soft.number(0)):
            why = "minLimitPercent. It is memory.low here, which yields before an OOM kill"
            origin, why = (hard, why) if hard.number(0) else (soft, "")
            draft.put(f"memory.{name}.protect", f"{protect}%", origin, why)
        if throttle := (given := config["throttlingPercent"]).number(0):
            why = (
                "throttlingPercent. It is of the whole limit here, not of the part over the request"
            )
            draft.put(f"memory.{name}.throttle", f"{throttle}%", given, why)
        for key, given in config.entries().items():
            if key.startswith(_FOR_A_VENDOR):
                draft.lose(given, "It is for a vendor's kernel.")


def carry_burst(draft: Draft, strategy: Field) -> None:
    policy, percent = strategy["policy"], strategy["cpuBurstPercent"]
    chosen = policy.choice("none", "cpuBurstOnly", "cfsQuotaBurstOnly", "auto")
    if chosen in ("cpuBurstOnly", "auto"):
        asked = percent.number(_DEFAULT_BURST)
        why = f"cpuBurstPercent is {asked}, and a stock kernel allows no more than the quota"
        draft.put("burst.shared", f"{min(100, asked)}%", percent, why if asked > 100 else "")
    if chosen in ("cfsQuotaBurstOnly", "auto"):
        draft.lose(policy, "nodetune raises no pod's quota. It lets pods save up what they have.")
    if chosen == "none":
        draft.lose_unread(strategy, "Its `policy` is none.")
    for name in ("cfsQuotaBurstPercent", "cfsQuotaBurstPeriodSeconds", "sharePoolThresholdPercent"):
        if chosen != "none":
            draft.lose(strategy[name], "nodetune raises no pod's quota.")
