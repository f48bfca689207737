"""Who pins pods on a node, and what they have handed out: the input of a topology report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Optional

from tuning.model.allocation import Allocation
from tuning.model.intent import Intent
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import Pod
from tuning.model.reservation import Reservation
from tuning.model.snapshot import Fields
from tuning.model.topology import Topology


@dataclass(frozen=True)
class Pinning:
    intent: Intent
    topology: Topology
    allocation: Allocation  # as in force: the reservation's CPUs are in reserved, and in no pool
    reservation: Reservation
    placements: Sequence[Placement]  # empty where kubelet pins pods
    pods: Sequence[Pod]
    kubelet_pins_pods: bool = False
    kubelet: Fields = field(default_factory=dict)  # its merged configuration, as planned
    cpu_state: Optional[str] = None  # the text of kubelet's state files
    memory_state: Optional[str] = None
