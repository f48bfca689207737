"""Memory has no setting: each round sets pods' values. A plan checks that they can be ours."""

from collections.abc import Iterator

from tuning.features.contract import Draft
from tuning.features.memory.shares import PROTECT, THROTTLE
from tuning.features.pods.values import take_percentages
from tuning.model.errors import controller_is_off, refusal
from tuning.model.kube.kubelet_config import configured, minor_version
from tuning.model.snapshot import Kubelet

_POLICY_SINCE, _ON_SINCE = 36, 37  # of kubelet's memoryReservationPolicy, and of its gate
_KEYS = rf"memory\.CLASS\.({PROTECT}|{THROTTLE})"
KUBELET_WRITES = {PROTECT: "memory.min or memory.low", THROTTLE: "memory.high"}


def plan(draft: Draft) -> None:
    keys, system = take_percentages(draft.options, _KEYS), draft.snapshot.system
    if not keys:
        return
    if system.cgroup_version == 1:
        raise refusal("memory", "this needs cgroup v2, and the node has v1", "Leave it out there.")
    if "memory" not in system.controllers:
        raise controller_is_off("memory")
    theirs = list(written_by(draft.snapshot.kubelet))
    draft.add(left_to_kubelet=tuple(f"memory.{each}" for each in theirs))
    for key in keys:
        if (what := key.rpartition(".")[2]) in theirs:
            draft.warnings.append(
                f"Kubelet's MemoryQoS writes {KUBELET_WRITES[what]}, so `{key}` is left out."
            )


def written_by(kubelet: Kubelet) -> Iterator[str]:
    """What its MemoryQoS sets, now or after its next start."""
    minor, found = minor_version(kubelet) or 0, set()
    for config in filter(None, (kubelet.running, configured(kubelet, {}))):
        gates = config["featureGates"]
        if gates.get("MemoryQoS", minor >= _ON_SINCE or gates.get("AllAlpha")):
            if minor < _POLICY_SINCE or config.get("memoryReservationPolicy", "None") != "None":
                found.add(PROTECT)
            if minor < _ON_SINCE or "memoryThrottlingFactor" in config:
                found.add(THROTTLE)
    yield from sorted(found)
