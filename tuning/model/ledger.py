"""What nodetune has done to a node, as the node records it."""

from dataclasses import dataclass, field
from typing import Any, Optional

from tuning.model.allocation import Allocation, Reservation
from tuning.model.idset import EMPTY, IdSet
from tuning.model.intent import Intent
from tuning.model.pod_scheme import PodScheme
from tuning.model.setting import Setting

LEDGER_VERSION = 1

KERNEL_SWITCH = "nodetune.off"
BOOTED_OFF = f"it was booted with {KERNEL_SWITCH}."


@dataclass(frozen=True)
class Desired:
    """A node's whole wanted state. With no intent, it is the state before nodetune."""

    intent: Optional[Intent] = None
    allocation: Optional[Allocation] = None
    settings: tuple[Setting, ...] = ()
    # Kubelet values that the profile does not name, as first found. They stay in the drop-in,
    # so that an upgrade which rewrites kubelet's main file cannot invalidate it.
    pins: dict[str, Any] = field(default_factory=dict)
    untuned: str = ""  # why the intent is not wholly in force, if it is not
    switched_off: bool = False
    pod_scheme: Optional[PodScheme] = None  # None where the agent writes no pod's cpuset
    kubelet_pins_pods: bool = False
    kubelet_root: str = "/var/lib/kubelet"  # where its state files are
    kubelet_scheme: PodScheme = field(default_factory=PodScheme)
    # For reports only, so somebody else's edit to kubelet's files is no work for an apply.
    kubelet_config: dict[str, Any] = field(default_factory=dict, compare=False)
    reservation: Reservation = field(default_factory=Reservation)  # the Node's, as folded in
    own_allocation: Optional[Allocation] = None  # the profile's alone, where that differs
    quiet_cpus: IdSet = EMPTY  # those that the kernel's work is kept off, or would be
    left_to_kubelet: tuple[str, ...] = ()  # such as memory.protect, where kubelet writes that file


@dataclass(frozen=True)
class Ledger:
    version: int = LEDGER_VERSION
    current: Desired = field(default_factory=Desired)
    previous: Optional[Desired] = None  # where `rollback` leads; its settings are planned anew
    originals: dict[str, str] = field(default_factory=dict)  # of volatile knobs, before nodetune
    made_directories: tuple[str, ...] = ()
    boot_keys: tuple[str, ...] = ()  # of our kernel arguments, and of those that a reboot will end
    rolled_back: str = ""  # the published profile that a rollback left, until another goes in

    @property
    def follows(self) -> bool:
        return bool(self.current.intent and self.current.intent.follow)


@dataclass(frozen=True)
class AgentConfig:
    """The intent alone, for a node that has no ledger yet."""

    version: int
    intent: Intent
