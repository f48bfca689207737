"""Which CPUs and memory nodes each set gets on one machine, and what its Node reserves on top."""

from dataclasses import dataclass, field

from tuning.model.idset import EMPTY, IdSet
from tuning.model.intent import RECLAIMED, SHARED, Intent

RESERVATION_ANNOTATION = "node.koordinator.sh/reservation"


@dataclass(frozen=True)
class Allocation:
    """Each map has reserved, isolated, shared and reclaimed, and any named pools."""

    cpus: dict[str, IdSet]
    mems: dict[str, IdSet]
    reasons: dict[str, str]
    warnings: tuple[str, ...] = ()
    # The applied sets, on which pods still start, while a reservation makes `cpus` differ.
    born_on: dict[str, IdSet] = field(default_factory=dict)


def birth_pool(qos: str, intent: Intent, allocation: Allocation) -> str:
    """Where a pod starts before anything is known of it but its Kubernetes QoS class."""
    sets = allocation.born_on or allocation.cpus
    is_batch = qos == "BestEffort" and intent.reclaim_best_effort and sets[RECLAIMED]
    return RECLAIMED if is_batch else SHARED


def birth_cpus(qos: str, intent: Intent, allocation: Allocation) -> IdSet:
    return (allocation.born_on or allocation.cpus)[birth_pool(qos, intent, allocation)]


@dataclass(frozen=True)
class Reservation:
    """The default reserves nothing."""

    cpu_millis: int = 0  # the size of `listed`, where there is a list
    memory_bytes: int = 0
    listed: IdSet = EMPTY
    cpus_only: bool = False  # applyPolicy: ReservedCPUsOnly, which leaves allocatable alone
    cpus: IdSet = EMPTY  # once resolved on a machine
