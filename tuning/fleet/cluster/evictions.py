"""Which of a node's pods a drain evicts, and which would lose something by it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

UNMANAGED, EMPTY_DIR = "unmanaged", "emptydir"
_CORDON_TAINT = "node.kubernetes.io/unschedulable"
_LOSSES = {
    UNMANAGED: "has no controller, so nothing would start it again",
    EMPTY_DIR: "would lose the data in its emptyDir volume",
}


@dataclass(frozen=True)
class NodePod:
    namespace: str
    name: str
    uid: str
    stays: bool  # it belongs to the node, or runs no more
    is_leaving: bool
    ignores_cordon: bool
    losses: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def pod_from(manifest: dict[str, Any]) -> NodePod:
    metadata, spec = manifest["metadata"], manifest["spec"]
    references = metadata.get("ownerReferences", ())
    owners = [each["kind"] for each in references if each.get("controller")]
    has_scratch = any("emptyDir" in volume for volume in spec.get("volumes", ()))
    return NodePod(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        stays="DaemonSet" in owners
        or "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or manifest.get("status", {}).get("phase") in ("Succeeded", "Failed"),
        is_leaving="deletionTimestamp" in metadata,
        ignores_cordon=any(map(_tolerates_cordon, spec.get("tolerations", ()))),
        losses=(*([] if owners else [UNMANAGED]), *([EMPTY_DIR] if has_scratch else [])),
    )


def _tolerates_cordon(toleration: dict[str, Any]) -> bool:
    key, effect = toleration.get("key") or _CORDON_TAINT, toleration.get("effect") or "NoSchedule"
    return (key, effect) == (_CORDON_TAINT, "NoSchedule")


def to_evict(pods: Collection[NodePod], first_seen: Collection[str]) -> list[NodePod]:
    """A pod that ignores the cordon would come back for ever, so it is evicted only once."""
    movable = (pod for pod in pods if not pod.stays)
    return [pod for pod in movable if pod.uid in first_seen or not pod.ignores_cordon]


def objection(pods: Collection[NodePod], accepted: Collection[str]) -> str | None:
    """Why these pods may not be evicted, with the fix."""
    remaining = (pod for pod in pods if not pod.is_leaving)
    losses = [(pod, loss) for pod in remaining for loss in pod.losses if loss not in accepted]
    if not losses:
        return None
    words = ",".join(sorted({*accepted, *(loss for _, loss in losses)}))
    lines = [f"pod {pod} {_LOSSES[loss]}" for pod, loss in losses]
    return "\n".join([*lines, f"Move such pods yourself, or add `--evict {words}`."])
