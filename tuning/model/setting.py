"""Settings, and the two things made from them: changes and checks."""

from dataclasses import dataclass
from enum import Enum
from typing import Optional

UNKNOWN = "unknown"  # stands for a value that was never read
MISSING = "not in this kernel"  # the value of a knob that was looked for, and is not there


class Kind(str, Enum):
    """What a target is. The executor works through the kinds in this order."""

    DISK = "disk"  # first: the kernel refuses a weight until its mechanism is on
    PROGRAM = "program"
    FILE = "file"
    LINK = "link"
    FLAG = "flag"
    KERNEL = "kernel"
    CGROUP = "cgroup"
    POD = "pod"
    KUBELET = "kubelet"
    STATE = "state"
    BOOT = "boot"  # once kubelet is well, since it is slow to write and to undo
    COMMAND_LINE = "command-line"  # only a reboot writes it
    SERVICE = "service"


# A reboot resets these, and they have a value from before nodetune to go back to.
VOLATILE = (Kind.DISK, Kind.KERNEL)
FILES = (Kind.PROGRAM, Kind.FILE, Kind.LINK, Kind.FLAG)
NO_DRIVER = (Kind.KUBELET, Kind.COMMAND_LINE)  # a restart or a reboot brings these about


class Impact(str, Enum):
    LIVE = "live"
    KUBELET_RESTART = "kubelet-restart"
    DRAIN = "drain"
    REBOOT = "reboot"


class Status(str, Enum):
    OK = "ok"
    DRIFT = "drift"
    PENDING = "pending"
    NOT_ENFORCED = "not-enforced"
    UNKNOWN = "unknown"


class Trigger(str, Enum):
    RELOAD = "daemon-reload"
    AGENT = "restart-agent"
    IRQBALANCE = "restart-irqbalance"


@dataclass(frozen=True)
class Target:
    kind: Kind
    name: str
    attribute: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.attribute}".strip()


@dataclass(frozen=True)
class Setting:
    target: Target
    value: str
    reason: str
    triggers: tuple[Trigger, ...] = ()


@dataclass(frozen=True)
class Change:
    """`before` or `after` is None where the target is absent, or not ours to set."""

    target: Target
    before: Optional[str]
    after: Optional[str]
    impact: Impact
    reason: str
    triggers: tuple[Trigger, ...] = ()

    @property
    def restarts_kubelet(self) -> bool:
        return self.target.kind in (Kind.KUBELET, Kind.STATE) and self.impact is not Impact.LIVE


@dataclass(frozen=True)
class Check:
    target: str
    status: Status
    wanted: Optional[str]
    found: Optional[str]
    advice: str = ""
    decisive: bool = True  # false: it fails `verify`, but never rolls an apply back


APPLY = "Run `nodetune apply`."  # the advice for plain drift


def drift_check(target: object, holds: bool, wanted: str, found: str, advice: str) -> Check:
    """Its drift fails `verify`, but blocks no apply: a tenant's pod, for one."""
    status = Status.OK if holds else Status.DRIFT
    return Check(str(target), status, wanted, found, "" if holds else advice, decisive=False)
