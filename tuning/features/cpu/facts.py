"""Reading the host's units, who else writes them, and the Node's reservation."""

import contextlib
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace

from tuning.features.contract import Probe
from tuning.features.cpu.reservation import follow, parse_reservation
from tuning.host import store
from tuning.host.cgroups.tree import CPUSET_FILES, ROOT
from tuning.host.machine import Machine
from tuning.host.processes import Process
from tuning.model import layout
from tuning.model.idset import parse_list
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.setting import Kind, Target
from tuning.model.snapshot import Override

# By process name, which the kernel cuts to 15 characters.
_TUNERS = {
    "koordlet": "koordlet",
    "katalyst-agent": "katalyst-agent",
    "nri-resource-po": "an NRI resource policy",
    "cri-resmgr": "cri-resmgr",
}
_UNIT_DIRS = (
    "/etc/systemd/system.control",
    layout.RUNTIME_PROPERTIES,
    layout.UNIT_DIR,
    "/run/systemd/system",
    "/usr/lib/systemd/system",
)
_DAEMONS = ("kubelet", "containerd", "crio", "docker")
_SLICE = re.compile(r"^\s*Slice\s*=\s*(\S+)", re.MULTILINE)
_PROPERTY = re.compile(rf"^\s*({layout.CPUS}|{layout.MEMS}|{layout.WEIGHT})\s*=", re.MULTILINE)


def read(probe: Probe) -> None:
    machine, system = probe.machine, probe.snapshot.system
    scheme = pod_scheme(probe.snapshot.kubelet)
    tops = sorted(_top_slices(machine) - {scheme.top})
    names = sorted({*layout.HOST_UNITS, *tops, scheme.top, scheme.burstable, scheme.best_effort})
    units = list(filter(layout.is_unit, names)) if system.cgroup_version == 2 else [layout.V1_HOST]
    system = replace(
        system,
        slices=tuple(tops),
        isolcpus=parse_list(machine.value("/sys/devices/system/cpu/isolated")),
        writers=other_writers(machine, probe.processes),
        overrides=overrides(machine, [*units, scheme.pods, scheme.best_effort_pods]),
    )
    probe.snapshot = replace(probe.snapshot, system=system)
    probe.targets += [Target(Kind.CGROUP, unit, name) for unit in units for name in CPUSET_FILES]
    _read_reservation(probe)


def _top_slices(machine: Machine) -> set[str]:
    """Also those that have yet to start, as EKS's runtime.slice has when user data runs."""
    names = [name for home in (ROOT, *_UNIT_DIRS) for name in machine.names(home)]
    for unit in (f"{home}/{daemon}.service" for home in _UNIT_DIRS for daemon in _DAEMONS):
        for path in (unit, *machine.glob(f"{unit}.d/*.conf")):
            names += _SLICE.findall(machine.value(path))
    stems = (re.split(r"-|\.slice$", name)[0] for name in names if name.endswith(".slice"))
    return {f"{stem}.slice" for stem in stems if layout.is_safe_name(stem)}


def _read_reservation(probe: Probe) -> None:
    held, problem, unfit = probe.snapshot.ledger.current, "", None
    good = store.load_reservation(probe.machine, held)
    if probe.node:
        good, problem = follow(probe.node.reservation, good, held, probe.snapshot.topology)
        with contextlib.suppress(ValueError):
            unfit = parse_reservation(probe.node.reservation) if problem else None
    probe.snapshot = replace(probe.snapshot, reservation=good, unfit_reservation=unfit)
    probe.live = replace(probe.live, reservation_problem=problem)


def other_writers(machine: Machine, processes: Iterable[Process]) -> tuple[str, ...]:
    names = {process.name for process in processes}
    writers = [writer for name, writer in _TUNERS.items() if name in names]
    profile = machine.value("/etc/tuned/active_profile")
    if profile and "tuned" in names:
        writers.append(f"TuneD, with the profile {profile}")
    return tuple(writers)


def overrides(machine: Machine, units: Iterable[str]) -> tuple[Override, ...]:
    return tuple(
        Override(unit, name, path)
        for unit in units
        for home in _UNIT_DIRS
        for path in machine.glob(f"{home}/{unit}.d/*.conf")
        if posixpath.basename(path) > layout.UNIT_DROP_IN
        for name in sorted(set(_PROPERTY.findall(machine.value(path))))
    )
