"""What the agent knows after a round."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Optional

from tuning.model.allocation import Reservation
from tuning.model.blkio import IoProblem
from tuning.model.follow import FollowStatus
from tuning.model.kube.node_status import Figure
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    namespace: Optional[str] = None  # None: about the Node
    name: str = ""
    uid: str = ""
    evicts: bool = False  # the pod is evicted first, and hears of it only if that works


@dataclass(frozen=True)
class Reclaiming:
    offers: dict[str, int] = field(default_factory=dict)  # by resource name
    withheld: str = ""  # why the offers are zero, if so
    figures: tuple[Figure, ...] = ()
    sampled_at: str = ""
    lent: int = 0
    evictions: tuple[Event, ...] = ()


@dataclass(frozen=True)
class AgentStatus:
    desired: Desired  # with the allocation that is in force
    placements: Sequence[Placement] = ()
    pods: Optional[Sequence[Pod]] = None
    faults: Sequence[str] = ()  # drift that the agent cannot repair
    paused: bool = False
    api_is_up: bool = False
    repairs: int = 0
    reservation: Reservation = field(default_factory=Reservation)
    reservation_problem: str = ""
    reclaiming: Reclaiming = Reclaiming()
    io_problems: Sequence[IoProblem] = ()
    no_partition: dict[str, str] = field(default_factory=dict)  # why, by UID, for pods that ask
    in_place: frozenset[str] = frozenset()  # the pods whose own cgroups a round has set up
    nri_is_connected: bool = False
    ledger_stamp: object = None  # of the ledger that `desired` was read from
    follow: Optional[FollowStatus] = None
    pod_events: tuple[Event, ...] = ()  # about what pods ask for, and do not get

    @property
    def unplaced(self) -> list[Placement]:
        return [each for each in self.placements if each.problem]
