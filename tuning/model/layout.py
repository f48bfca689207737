"""Every name that nodetune uses on a node."""

from __future__ import annotations

import re

from tuning.model.errors import refusal
from tuning.model.setting import Kind, Target

PROGRAM = "/usr/local/sbin/nodetune-node"
AGENT_CONFIG = "/etc/nodetune/agent.json"
UNIT_DIR = "/etc/systemd/system"
AGENT_UNIT = "nodetune-agent.service"
BOOT_UNIT = "nodetune-boot.service"
UNIT_DROP_IN = "10-nodetune.conf"
KUBELET_DROP_IN = "90-nodetune.conf"
CONFIG_DIR = "/etc/kubernetes/kubelet.conf.d"  # given to a kubelet that has none
EKS_CONFIG_DIR = "/etc/kubernetes/kubelet/config.json.d"
STATE_DIR = "/var/lib/nodetune"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
LOCK = "/run/nodetune.lock"
BOOTED = "/run/nodetune.booted"  # present once the ledger describes this boot
STARTED_DROP_INS = "/run/nodetune-kubelet"  # the drop-ins as kubelet last read them
RUNTIME_UNIT_DIR = "/run/systemd/system"
POD_DROP_IN = "60-nodetune.conf"  # after the plan's drop-in, and after `set-property`
METRICS_FILE = "nodetune.prom"
RUNTIME_PROPERTIES = "/run/systemd/system.control"

HOST_UNITS = ("init.scope", "machine.slice", "system.slice", "user.slice")
CPUS = "AllowedCPUs"
MEMS = "AllowedMemoryNodes"
WEIGHT = "IODeviceWeight"
WEIGHT_FILES = {"iocost": "io.weight", "bfq": "io.bfq.weight"}
SCHEDULER, BFQ_STRICT = "scheduler", "strict_guarantees"
IOCOST, IOCOST_OFF = "io.cost.qos", "enable=0"
IOCOST_MODEL, IOCOST_AUTO = "io.cost.model", "ctrl=auto"
DISK_KNOBS = (SCHEDULER, IOCOST, IOCOST_MODEL, BFQ_STRICT)
CPU_STATE = "cpu_manager_state"
MEMORY_STATE = "memory_manager_state"
QUOTA = "CPUQuota"
CPU_WEIGHT = "CPUWeight"
MEMORY_MAX = "MemoryMax"
LIMITS = (CPU_WEIGHT, QUOTA, MEMORY_MAX)
V1_HOST = "nodetune-host"  # the cpuset of all host work on cgroup v1
IRQBALANCE = "irqbalance.service"
IRQBALANCE_BANS = "/etc/nodetune/irqbalance.env"
# While pods keep IRQs off their CPUs. The drop-in sorts last, since the last file's bans count.
POD_IRQS, POD_IRQ_BANS = "/run/nodetune-irqs-pods.json", "/run/nodetune-irqs-pods.env"
POD_IRQ_DROP_IN = f"{RUNTIME_UNIT_DIR}/{IRQBALANCE}.d/zz-nodetune.conf"
# Letters sort after digits, and providers' files use both.
GRUB_DROP_IN = "/etc/default/grub.d/zzz-nodetune.cfg"
GRUBBY_RECORD = "/etc/nodetune/grubby.json"

# What pods' cgroups held before nodetune wrote them. Like the cgroups, these end with the boot.
ORIGINAL_QUOTAS, ORIGINAL_LIMITS = "/run/nodetune.quotas", "/run/nodetune.limits"
ORIGINAL_MEMORY, ORIGINAL_BURST = "/run/nodetune.memory", "/run/nodetune.burst"
UNTHROTTLED = "/run/nodetune.unthrottled"  # the pods whose memory.high was lifted
NRI_QUOTAS = "/run/nodetune.nri-quotas"  # those that containers would have been created with
NRI_CONNECTION = "/run/nodetune.nri"  # the inode of the plugin's socket, once it is registered
NRI_SOCKET = "/var/run/nri/nri.sock"
ORIGINAL_IO, REFINED_WEIGHTS = "/run/nodetune.io", "/run/nodetune.weights"

AGENT = Target(Kind.SERVICE, AGENT_UNIT)
PROGRAM_TARGET = Target(Kind.PROGRAM, PROGRAM)
BOOT_LOADER = Target(Kind.BOOT, "boot loader", "arguments")
COMMAND_LINE = Target(Kind.COMMAND_LINE, "/proc/cmdline")


def drop_in(unit: str) -> str:
    return f"{UNIT_DIR}/{safe_name(unit)}.d/{UNIT_DROP_IN}"


def wants_link(unit: str) -> str:
    return f"{UNIT_DIR}/multi-user.target.wants/{unit}"


AGENT_FILES = (
    PROGRAM,
    AGENT_CONFIG,
    *(f"{UNIT_DIR}/{unit}" for unit in (AGENT_UNIT, BOOT_UNIT)),
    *map(wants_link, (AGENT_UNIT, BOOT_UNIT)),
)


def weight_target(unit: str, disk: str, control: str) -> Target:
    return Target(Kind.CGROUP, unit, f"{WEIGHT_FILES[control]} /dev/{safe_name(disk)}")


def weight_parts(target: Target) -> tuple[str, str] | None:
    """The control and the disk, if the target is a weight."""
    file, _, disk = target.attribute.partition(" /dev/")
    return next(((control, disk) for control, name in WEIGHT_FILES.items() if name == file), None)


def systemd_weight(control: str, weight: int) -> int:
    """systemd squeezes 100..10000 into BFQ's 100..1000; undo that, so that ratios hold."""
    return 100 + (weight - 100) * 11 if control == "bfq" and weight > 100 else weight


def disk_target(disk: str, knob: str) -> Target:
    return Target(Kind.DISK, f"/dev/{safe_name(disk)}", knob)


def is_about_disk(target: Target) -> bool:
    return target.kind is Kind.DISK or weight_parts(target) is not None


def own_target(path: str) -> Target:
    kind = Kind.PROGRAM if path == PROGRAM else Kind.LINK if ".wants/" in path else Kind.FILE
    return Target(kind, path)


def is_ours(path: str) -> bool:
    """Whether nodetune may replace or delete this file whole."""
    name = path.rpartition("/")[2]
    is_drop_in = name in (UNIT_DROP_IN, KUBELET_DROP_IN)
    return is_safe_path(path) and (is_drop_in or path in (*AGENT_FILES, IRQBALANCE_BANS))


def is_safe_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9_.][A-Za-z0-9_.:@+-]*", name) and name.strip("."))


def is_safe_path(path: str) -> bool:
    return path.startswith("/") and all(map(is_safe_name, path[1:].split("/")))


def safe_name(name: str) -> str:
    """Text from a node is data: it may not add a word, a line or a `..` to what we write."""
    if not is_safe_name(name):
        raise refusal("", f"the node's name {name!r} is not safe to write into a unit", _PLAIN)
    return name


def safe_path(path: str) -> str:
    if not is_safe_path(path):
        raise refusal("", f"the node's path {path!r} is not safe to write into a unit", _PLAIN)
    return path


_PLAIN = "Use letters, digits and _ . : @ + - only."


def is_unit(name: str) -> bool:
    """As opposed to a cgroup that systemd does not know."""
    return name.endswith((".slice", ".scope"))
