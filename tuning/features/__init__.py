"""The features, in the order in which they are called. `contract` says what a feature is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuning.model import layout
from tuning.model.blkio import IO_ANNOTATIONS
from tuning.model.intent import BURST_ANNOTATIONS, Intent
from tuning.model.kernel import KernelIntent
from tuning.model.kube.pod import Pod
from tuning.model.snapshot import Snapshot


class Feature(NamedTuple):
    """What makes a node load a feature. Any key of its own in `Intent.options` does too."""

    name: str  # its folder
    is_asked: Callable[[Intent], bool] = lambda intent: False
    annotations: tuple[str, ...] = ()  # by which a pod asks for it
    files: tuple[str, ...] = ()  # on a node where it has something to put back
    is_in: Callable[[Snapshot], bool] = lambda snapshot: False  # its facts were read
    always: bool = False


FEATURES = (
    Feature("cpu", always=True),  # the allocation comes before everything
    Feature("pods", always=True),
    Feature("colocation", lambda intent: intent.colocation.is_on, files=(layout.ORIGINAL_LIMITS,)),
    Feature("memory", files=(layout.ORIGINAL_MEMORY, layout.UNTHROTTLED)),
    # After all that set quotas, of which it is a share.
    Feature("burst", annotations=BURST_ANNOTATIONS, files=(layout.ORIGINAL_BURST,)),
    Feature(
        "blkio",
        lambda intent: bool(intent.blkio),
        IO_ANNOTATIONS,
        (layout.ORIGINAL_IO,),
        lambda snapshot: snapshot.storage is not None,
    ),
    Feature(
        "kernel",
        lambda intent: intent.kernel != KernelIntent(),
        files=(layout.GRUB_DROP_IN, layout.GRUBBY_RECORD),
        is_in=lambda snapshot: bool(snapshot.kernel or snapshot.ledger.boot_keys),
    ),
    Feature("pod_irqs", always=True),  # the checkpoint may ask for it, while the API is away
    Feature("kubelet", always=True),  # after the kernel, whose huge pages it counts
    Feature("units", always=True),  # after all that set cgroup values, which it keeps
    Feature("follow", lambda intent: intent.follow is not None),
    Feature("reporting", always=True),
)
EVERY_FEATURE = tuple(each.name for each in FEATURES)


def in_use(
    intent: Intent | None,
    snapshot: Snapshot | None = None,
    pods: Sequence[Pod] | None = None,
    exists: Callable[[str], bool] = lambda path: False,
) -> list[str]:
    """For going to `intent` from what the node has."""
    held = snapshot.ledger.current.intent if snapshot else None
    intents = [each for each in (intent, held) if each]
    sections = {key.partition(".")[0] for each in intents for key in each.options}
    return [
        each.name
        for each in FEATURES
        if each.always
        or each.name in sections
        or any(map(each.is_asked, intents))
        or (snapshot and each.is_in(snapshot))
        or any(map(exists, each.files))
        or any(name in pod.annotations for name in each.annotations for pod in pods or ())
    ]
