"""Finding kubelet's real configuration, from its process and its unit."""

from __future__ import annotations

import contextlib
import functools
import re
from dataclasses import dataclass, replace

from tuning.host import cache, processes
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.host.kubelet import rancher
from tuning.host.kubelet.documents import (
    Flags,
    fields_of_document,
    fields_of_flags,
    load_yaml,
    split_flags,
)
from tuning.host.kubelet.unit import KubeletUnit, find_unit
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.kube.installers import INSTALLERS, UNKNOWN_PROGRAM, Installer, installer_of
from tuning.model.kube.kubelet_config import merge_layers, minor_version
from tuning.model.ledger import Ledger
from tuning.model.pod_scheme import PodScheme
from tuning.model.setting import Impact, Kind
from tuning.model.snapshot import Fields, FlagHome, Kubelet

_KUBELET_WORD = re.compile(r" --kubeconfig| --config-dir|\$\w*KUBELET")
_KUBELET_HOSTS = ("kubelet", "kubelite", "k3s-server", "k3s-agent")  # by process name
_CONTROL_PLANE = ("kube-apiserver", "etcd", "k8s-dqlite", "k3s-server")


@dataclass(frozen=True)
class Discovery:
    kubelet: Kubelet
    kubeconfig: str | None = None
    node_name: str | None = None
    control_plane: Impact | None = None  # the least that stops an API server or etcd here


@dataclass(frozen=True)
class Start:
    """What could keep our drop-in from the running kubelet."""

    config_dir: str  # empty for none
    later_drop_ins: dict[str, Fields]
    flags: Fields


def discover(machine: Machine, ledger: Ledger, running: list[processes.Process]) -> Discovery:
    unit = find_unit(machine, running)
    is_server = unit and installer_of(unit.name).units and "server" in unit.arguments()
    control_plane = Impact.KUBELET_RESTART if is_server else _control_plane(machine, running)
    if unit is None:
        return Discovery(_without_unit(machine, running), control_plane=control_plane)
    faults: list[str] = []
    flags = _flags(machine, unit, faults)
    named = dict(flags)
    main_file = named.get("config")
    installer = _installer(unit, main_file)
    theirs = _their_config_dir(flags, ledger)
    config_dir = theirs or installer.config_dir
    kubeconfig = named.get("kubeconfig")
    credentials = (kubeconfig, named.get("bootstrap-kubeconfig"))
    has_credentials = not kubeconfig or any(path and machine.exists(path) for path in credentials)
    joined = has_credentials and (not main_file or machine.exists(main_file))
    if not (joined or unit.main_pid) and _runs_elsewhere(machine, unit, running):
        return Discovery(_without_unit(machine, running), control_plane=control_plane)
    main = _document(machine, main_file, faults) if main_file and machine.exists(main_file) else {}
    is_rancher = installer.units and not installer.own_way
    drop_ins = _paths(machine, config_dir)
    drop_ins.pop(layout.KUBELET_DROP_IN, None)
    if is_rancher:
        drop_ins.update(rancher.drop_in_sources(machine, unit, installer.name, config_dir))
    kubelet = Kubelet(
        distribution=installer.name,
        unit=unit.name,
        joined=joined,
        version=_version(machine, unit),
        root_dir=named.get("root-dir", Kubelet.root_dir).rstrip("/"),
        main_file=main_file,
        main=main,
        config_dir=config_dir,
        reads_config_dir=bool(theirs),
        drop_ins={name: _document(machine, path, faults) for name, path in drop_ins.items()},
        flags=_flag_fields(flags, faults),
        flag_home=unit.flag_home(),
        faults=tuple(faults),
    )
    if joined and unit.main_pid:
        arguments = processes.arguments(machine, unit.main_pid)
        started = flags if installer.units or installer.own_way else split_flags(arguments)
        if is_rancher:
            started, edited = rancher.started_flags(machine, unit, installer.name, running)
            kubelet = replace(kubelet, edited=edited)
        kubelet = replace(kubelet, running=_running(machine, kubelet, started))
    kubelet = replace(kubelet, cgroup_driver=_cgroup_driver(machine, kubelet))
    return Discovery(kubelet, kubeconfig, named.get("hostname-override"), control_plane)


def find_credentials(machine: Machine) -> tuple[str, str | None]:
    """Kubelet's kubeconfig, and the node's name if a flag gives it."""
    unit = find_unit(machine, []) or find_unit(machine, processes.user_processes(machine))
    named = dict(_flags(machine, unit, [])) if unit else {}
    if "kubeconfig" not in named:
        raise HostError("kubelet has no kubeconfig")
    return named["kubeconfig"], named.get("hostname-override")


def last_start(machine: Machine) -> Start | None:
    """None until a kubelet runs."""
    unit = find_unit(machine, [])
    if not (unit and unit.main_pid):
        return None
    is_built = _installer(unit).units
    own = split_flags(processes.arguments(machine, unit.main_pid))
    flags = _flags(machine, unit, []) if is_built else own
    if not flags:
        return None
    paths = _paths(machine, layout.STARTED_DROP_INS)
    later = {e: _document(machine, paths[e], []) for e in paths if e > layout.KUBELET_DROP_IN}
    return Start(dict(flags).get("config-dir", "").rstrip("/"), later, _flag_fields(flags, []))


def _control_plane(machine: Machine, running: list[processes.Process]) -> Impact | None:
    is_static = any(machine.exists(f"/etc/kubernetes/manifests/{e}.yaml") for e in _CONTROL_PLANE)
    return Impact.REBOOT if is_static or any(e.name in _CONTROL_PLANE for e in running) else None


def _installer(unit: KubeletUnit, main_file: str | None = None) -> Installer:
    known = installer_of(unit.name, main_file)
    if known.units:
        is_known = bool(known.own_way) or rancher.config_file(unit, known.name).startswith("/")
    else:  # a wrapper is taken to pass its words on only if they are kubelet's
        words = " ".join([*unit.command, *unit.arguments()])
        is_known = unit.program in ("kubelet", "") or bool(_KUBELET_WORD.search(words))
    return known if is_known else UNKNOWN_PROGRAM


def _flags(machine: Machine, unit: KubeletUnit, faults: list[str]) -> Flags:
    installer = _installer(unit)
    if installer.own_way:
        pids = (each.pid for each in processes.user_processes(machine) if each.name == "kubelet")
        return next((split_flags(processes.arguments(machine, pid)) for pid in pids), [])
    if installer.units:
        return rancher.kubelet_flags(machine, unit, installer.name, faults)
    return split_flags(unit.arguments())


def _their_config_dir(flags: Flags, ledger: Ledger) -> str | None:
    directories = [value for name, value in flags if name == "config-dir" and value]
    for setting in ledger.current.settings:
        ours = setting.value.removeprefix("--config-dir=")
        if setting.target.kind is Kind.FLAG and ours in directories:
            directories.remove(ours)
    return directories[-1].rstrip("/") if directories else None


def _runs_elsewhere(machine: Machine, unit: KubeletUnit, running: list[processes.Process]) -> bool:
    """An idle unit may be only what a package left. A process that has ended has no cgroup."""
    for process in (each for each in running if each.name in _KUBELET_HOSTS):
        is_a_query = "--version" in processes.arguments(machine, process.pid)
        cgroups = machine.value(f"/proc/{process.pid}/cgroup")
        if cgroups and f"/{unit.name}" not in cgroups and not is_a_query:
            return True
    return False


def _without_unit(machine: Machine, running: list[processes.Process]) -> Kubelet:
    cgroups = Cgroups(machine)
    pods = (p for d in ("systemd", "cgroupfs") for p in cgroups.pods(PodScheme("", d)).values())
    has_pods = any(cgroups.is_populated(pod.cgroup) for pod in pods)
    if has_pods or any(each.name in _KUBELET_HOSTS for each in running):
        return Kubelet(UNKNOWN_PROGRAM.name, joined=False, main_file=None)
    is_rpm = machine.exists("/etc/sysconfig") and not machine.exists("/etc/debian_version")
    home = FlagHome(f"/etc/{'sysconfig' if is_rpm else 'default'}/kubelet", "KUBELET_EXTRA_ARGS")
    return Kubelet(installed=False, joined=False, flag_home=home)


def _version(machine: Machine, unit: KubeletUnit) -> str | None:
    if unit.program not in ("kubelet", *(e.name for e in INSTALLERS if e.units and not e.own_way)):
        return None  # a wrapper might ignore --version, and start a second kubelet
    stamp = machine.stamp(unit.command[0])
    ask = _version_of if stamp else _version_of.__wrapped__
    with contextlib.suppress(HostError):
        return ask(machine, unit.command[0], stamp)
    return None


@functools.lru_cache(1)
def _version_of(machine: Machine, program: str, stamp: object) -> str | None:
    """A transaction reads the node more than once, and this is its slowest question."""
    ask = functools.partial(machine.run, program, "--version", timeout=60)
    # A small file is a wrapper, which stays the same when what it runs is upgraded.
    is_script = not stamp or machine.path(program).stat().st_size < 1 << 20
    said = ask() if is_script else cache.remembered((program, stamp), ask)
    match = re.search(r"v(1\.\d+\.\d+)", str(said))
    return match[1] if match else None


def _document(machine: Machine, path: str, faults: list[str]) -> Fields:
    try:
        return fields_of_document(load_yaml(machine.value(path)))
    except ValueError as error:
        faults.append(f"{path}: {error}")
        return {}


def _flag_fields(flags: Flags, faults: list[str]) -> Fields:
    try:
        return fields_of_flags(flags)
    except ValueError as error:
        faults.append(f"its flags: {error}")
        return {}


def _paths(machine: Machine, directory: str) -> dict[str, str]:
    """By drop-in."""
    return {path[len(directory) + 1 :]: path for path in machine.glob(f"{directory}/**/*.conf")}


def _running(machine: Machine, kubelet: Kubelet, flags: Flags) -> Fields:
    directory = dict(flags).get("config-dir", "").rstrip("/")
    paths = _paths(machine, directory) if directory else {}
    paths.pop(layout.KUBELET_DROP_IN, None)  # only the copy shows that kubelet read it
    if directory == kubelet.config_dir and machine.exists(layout.STARTED_DROP_INS):
        later = {name: paths[name] for name in paths if name.startswith(rancher.OWN_DROP_INS)}
        paths = {**_paths(machine, layout.STARTED_DROP_INS), **later}
    drop_ins = {name: _document(machine, path, []) for name, path in paths.items()}
    main = kubelet.main if kubelet.main_file else None
    return merge_layers(main, drop_ins, _flag_fields(flags, []), minor_version(kubelet))


def _cgroup_driver(machine: Machine, kubelet: Kubelet) -> str:
    """The runtime's answer beats kubelet's setting, so look at the tree first."""
    config = kubelet.running or merge_layers(kubelet.main, {}, kubelet.flags)
    for driver in (config["cgroupDriver"] or "systemd", "systemd", "cgroupfs"):
        if Cgroups(machine).exists(cgroup_of(PodScheme(config["cgroupRoot"], driver).root), "cpu"):
            return driver
    return config["cgroupDriver"] or "systemd"
