"""What the controller and a node say to each other, or a bundle carries. Both run the same code."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Optional

from tuning.model.blkio import Calibration, DiskModel
from tuning.model.errors import InputError, Problem
from tuning.model.intent import Intent
from tuning.model.kernel import KernelIntent
from tuning.model.kube.activity import Activity, Sampling
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.noise import Noise, Watch
from tuning.model.setting import Change, Check, Impact
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology

REPLY_MARK = "nodetune-reply "  # sets the reply apart from whatever a login prints
PAUSED_REFUSAL = "it is paused, so it was skipped\nRun `nodetune resume` first."


class Result(str, Enum):
    UNCHANGED = "unchanged"
    CHANGED = "changed"
    PENDING = "pending"
    ROLLED_BACK = "rolled-back"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Outcome:
    result: Result
    error: Optional[str] = None
    changes: tuple[Change, ...] = ()
    checks: tuple[Check, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def awaits_reboot(self) -> bool:
        return not self.error and any(each.impact is Impact.REBOOT for each in self.changes)


@dataclass(frozen=True)
class Order:
    """Go to `desired`, provided that the node is as the plan saw it, and plans the same itself."""

    desired: Desired
    fingerprint: str
    allow_drain: bool = False
    is_rollback: bool = False


@dataclass(frozen=True)
class Request:
    action: str  # "topology", "probe", "converge", "calibrate", "pause" or "resume"
    order: Optional[Order] = None
    kernel: Optional[KernelIntent] = None  # a probe also reads the sysctls and arguments it names
    watch: Optional[Watch] = None  # a probe follows it, for the pods that came meanwhile
    intent: Optional[Intent] = None  # a probe reads only what this, or the node's own, needs
    sampling: Optional[Sampling] = None  # in place of a probe
    calibration: Optional[Calibration] = None


@dataclass(frozen=True)
class Reply:
    error: Optional[str] = None
    needs_program: bool = False
    topology: Optional[Topology] = None
    snapshot: Optional[Snapshot] = None
    live: Optional[Live] = None
    outcome: Optional[Outcome] = None
    noise: Optional[Noise] = None
    activity: Optional[Activity] = None
    disk_model: Optional[DiskModel] = None


@dataclass(frozen=True)
class BundledProfile:
    intent: Intent
    sources: dict[str, str]  # FILE:LINE, by dotted key

    def locate(self, error: InputError) -> InputError:
        """The same problems, each with its line in the profile."""
        return InputError(*map(self._located, error.problems))

    def _located(self, problem: Problem) -> Problem:
        key = problem.field
        while key and key not in self.sources:
            key = key.rpartition(".")[0]
        return replace(problem, source=problem.source or self.sources.get(key, ""))
