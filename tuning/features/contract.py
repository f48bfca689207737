"""What a feature is: a folder whose modules have some of the hooks at the end of this file.

Each is optional, and its module is imported only when it is called, for a feature in use.
`settings`, `changes` and `checks` are pure; `facts`, `drivers`, `round` and `transaction` do I/O.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tuning.model.allocation import Allocation, Reservation
from tuning.model.errors import Problem
from tuning.model.idset import EMPTY, IdSet
from tuning.model.intent import Intent
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.node_status import NodeFacts
from tuning.model.kube.placement import Placement
from tuning.model.kube.pod import Pod
from tuning.model.ledger import Desired, Ledger
from tuning.model.live import Live
from tuning.model.setting import Change, Check, Setting, Target
from tuning.model.snapshot import Fields, Kubelet, Snapshot
from tuning.model.topology import Counts, Topology

if TYPE_CHECKING:
    from tuning.host.cgroups.cpusets import Writes
    from tuning.host.cgroups.reconciler import Reconciler
    from tuning.host.drivers import Drivers
    from tuning.host.machine import Machine
    from tuning.host.processes import Process

H = TypeVar("H")


@dataclass
class Probe:
    """A node, part-way through being read."""

    machine: Machine
    intents: list[Intent]  # whatever a plan may lead to: the one at hand, the applied, a rollback
    processes: list[Process]
    node: NodeFacts | None
    snapshot: Snapshot
    live: Live
    targets: list[Target] = field(default_factory=list)  # for their drivers to read, at the end


@dataclass
class Draft:
    """A plan, part-way through being made. A feature raises InputError for what it cannot meet."""

    intent: Intent
    snapshot: Snapshot
    program_digest: str
    desired: Desired
    pins: Fields
    reservation: Reservation | None  # None: as the snapshot has it
    unattended: bool
    options: dict[str, str]  # the intent's, less those that a feature has taken
    warnings: list[str] = field(default_factory=list)
    conflicts: list[Problem] = field(default_factory=list)

    @property
    def allocation(self) -> Allocation:
        assert self.desired.allocation, "the allocation comes before everything"
        return self.desired.allocation

    def add(self, *settings: Setting, **fields: Any) -> None:
        """`fields` are those of `Desired`."""
        self.desired = replace(self.desired, settings=(*self.desired.settings, *settings), **fields)


@dataclass
class Diff:
    """The way to a wanted state. It starts with the changes that settings' own values show."""

    desired: Desired
    snapshot: Snapshot
    live: Live | None  # None offline
    changes: list[Change]
    huge_pages: Counts = field(default_factory=dict)  # those that change


@dataclass
class Round:
    """What the steps of a round share. It lasts as long as one applied plan."""

    machine: Machine
    ledger: Ledger
    topology: Topology
    reconciler: Reconciler
    reservation: Reservation  # the Node's
    desired: Desired  # with that reservation in force
    placements: Sequence[Placement] = ()
    loan: IdSet = EMPTY  # to the pods that may borrow
    # Of this round alone. What the API has yet to tell is None.
    pods: Sequence[Pod] | None = None
    node: NodeFacts | None = None
    is_resync: bool = False  # once a period
    # The last round left nothing to do, and since then no pod and no cgroup has changed.
    is_unchanged: bool = False
    changes: Sequence[Change] | None = None  # of the transaction that runs it, if one does
    faults: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # the faults that fail a transaction
    writes: int = 0

    def count(self, writes: Writes, trouble: str, is_release: bool = False) -> None:
        """A tenant's pod fails no transaction, unless no agent will be left to try again."""
        faults = [f"{trouble}: {each}" for each in writes.failures]
        self.writes += writes.count
        self.faults += faults
        self.failures += faults if is_release or not self.desired.allocation else []


class Step:
    """A feature's part of each round: the agent's, and the one in each transaction."""

    def __init__(self, round_: Round) -> None:
        self.round = round_

    def sample(self) -> None:
        """Before any step runs."""

    def run(self) -> None:
        """Decide what pods' cgroups should hold, and hand that to the reconciler."""

    def suspends(self, target: Target) -> bool:
        """Whether the agent must leave this setting's drift alone for now."""
        return False

    def audit(self, stuck: Sequence[Target]) -> list[str]:
        """Once a period, after the agent's repairs; `stuck` are those that failed. Gives faults."""
        return []

    def report(self, status: AgentStatus) -> AgentStatus:
        return status

    def folders_to_watch(self) -> list[str]:
        """Where a new cgroup needs a round before the next period."""
        return []


class Hook(Generic[H]):
    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def of(self, features: Iterable[str]) -> list[H]:
        modules = (_module(f"tuning.features.{each}.{self.module}") for each in features)
        return [getattr(each, self.name) for each in modules if hasattr(each, self.name)]


@functools.cache
def _module(name: str) -> object:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


READ: Hook[Callable[[Probe], None]] = Hook("facts", "read")
PLAN: Hook[Callable[[Draft], None]] = Hook("settings", "plan")
# For a node that is switched off, or that its profile does not fit.
PLAN_UNTUNED: Hook[Callable[[Draft], None]] = Hook("settings", "plan_untuned")
PLAN_REMOVAL: Hook[Callable[[Snapshot], Iterable[str]]] = Hook("settings", "plan_removal")  # warns
CHANGES: Hook[Callable[[Diff], None]] = Hook("changes", "changes")
WARNINGS: Hook[Callable[[Diff], Iterable[str]]] = Hook("changes", "warnings")
# Gives the next ledger, with what the feature must know later.
REMEMBER: Hook[Callable[[Ledger, Snapshot], Ledger]] = Hook("changes", "remember")
# A check that has the name of a setting or a change takes the place of the plain one.
CHECKS: Hook[Callable[[Desired, Snapshot, Live, Mapping[Target, Change]], Iterable[Check]]] = Hook(
    "checks", "checks"
)
DRIVERS: Hook[Callable[[Machine, str], Drivers]] = Hook("drivers", "drivers")  # with kubelet's unit
STEP: Hook[Callable[[Round], Step]] = Hook("round", "step")
# Of a transaction or of its undo, with the state that it leads to.
BEFORE_WRITES: Hook[Callable[[Machine, Desired], None]] = Hook("transaction", "before_writes")
# With the states before and after. Gives warnings.
AFTER_COMMIT: Hook[Callable[[Machine, Desired, Desired, Kubelet], Iterable[str]]] = Hook(
    "transaction", "after_commit"
)
