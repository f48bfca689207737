"""The slow-moving facts about a node: stable from run to run, and free of secrets."""

from dataclasses import dataclass, field
from typing import Any, Optional

from tuning.model.allocation import Reservation
from tuning.model.idset import EMPTY, IdSet
from tuning.model.kernel import KernelFacts
from tuning.model.layout import CONFIG_DIR
from tuning.model.ledger import Ledger
from tuning.model.topology import Topology

SNAPSHOT_VERSION = 1

Fields = dict[str, Any]  # part of a KubeletConfiguration


@dataclass(frozen=True)
class Disk:
    """A whole physical disk."""

    name: str
    rotational: bool = False
    controls: tuple[str, ...] = ()  # of "bfq" and "iocost", those that the kernel offers


@dataclass(frozen=True)
class Storage:
    """Each map leads from a name that people use to the disks beneath it."""

    disks: tuple[Disk, ...] = ()
    devices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    mounts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    volume_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # symbolic links that lead to other mounts
    # For a device or a mount that is a logical volume, an array or the like: its own name.
    stacked: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class FlagHome:
    """The environment variable through which kubelet's unit takes one more flag."""

    file: str
    variable: str
    set_in_unit: bool = False


@dataclass(frozen=True)
class Kubelet:
    """Kubelet's configuration in layers, cut down to the fields that nodetune reasons about."""

    distribution: str = "kubeadm"
    unit: str = "kubelet.service"
    installed: bool = True
    joined: bool = True
    version: Optional[str] = None
    root_dir: str = "/var/lib/kubelet"
    main_file: Optional[str] = "/var/lib/kubelet/config.yaml"
    main: Fields = field(default_factory=dict)
    config_dir: str = CONFIG_DIR
    reads_config_dir: bool = False  # without nodetune's flag
    drop_ins: dict[str, Fields] = field(default_factory=dict)  # other people's, by relative path
    flags: Fields = field(default_factory=dict)  # for the next start, as the fields they set
    flag_home: Optional[FlagHome] = None
    faults: tuple[str, ...] = ()  # files that would stop the next start
    running: Optional[Fields] = None  # all layers merged, as the running process read them
    cgroup_driver: str = "systemd"
    edited: tuple[str, ...] = ()  # since it started, so that `running` may have the wrong flags


@dataclass(frozen=True)
class Override:
    """Somebody else's drop-in that systemd reads after ours."""

    unit: str
    attribute: str
    file: str


@dataclass(frozen=True)
class System:
    cgroup_version: int = 2
    controllers: tuple[str, ...] = ("cpu", "cpuset", "io", "memory")
    python: str = "/usr/bin/python3"
    slices: tuple[str, ...] = ()  # top-level slices in use
    isolcpus: IdSet = EMPTY
    writers: tuple[str, ...] = ()  # other tuners at work
    overrides: tuple[Override, ...] = ()
    offers_nri: Optional[bool] = None  # the container runtime; None where that was not read


@dataclass(frozen=True)
class Snapshot:
    version: int
    note: str
    topology: Topology
    system: System = System()
    kubelet: Kubelet = field(default_factory=Kubelet)
    storage: Optional[Storage] = None  # None: never read
    values: dict[str, str] = field(default_factory=dict)  # by target; what nodetune can own
    ledger: Ledger = field(default_factory=Ledger)
    paused: bool = False
    reservation: Reservation = field(default_factory=Reservation)  # the Node's last good one
    unfit_reservation: Optional[Reservation] = None  # a newer one, which the node has no room for
    kernel: Optional[KernelFacts] = None  # None: never read

    @property
    def agent_advice(self) -> str:
        """For drift that the agent should have repaired."""
        return "Run `nodetune resume`." if self.paused else "See `journalctl -u nodetune-agent`."
