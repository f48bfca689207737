"""Finding kubelet's real configuration, from its process and its unit."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass, replace
from typing import Any

from tuning.host import processes
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.host.kubelet.documents import fields_of_document, fields_of_flags, split_flags
from tuning.host.kubelet.unit import KubeletUnit, find_unit
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.kube.installers import INSTALLERS, installer_of
from tuning.model.kube.kubelet_config import merge_layers
from tuning.model.ledger import Ledger
from tuning.model.pod_scheme import PodScheme
from tuning.model.setting import Kind
from tuning.model.snapshot import Fields, FlagHome, Kubelet

Flags = list[tuple[str, str]]


@dataclass(frozen=True)
class Discovery:
    kubelet: Kubelet
    kubeconfig: str | None = None
    node_name: str | None = None


def load_yaml(text: str) -> Any:
    """YAML 1.1, as kubelet reads it. Raises ValueError."""
    import yaml

    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)  # JSON may be indented with tabs, and YAML may not
    try:
        return next(yaml.safe_load_all(text), None)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # its own text would quote the file
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is not valid YAML{where}") from None


def discover(machine: Machine, ledger: Ledger, running: list[processes.Process]) -> Discovery:
    unit = find_unit(machine, running)
    if unit is None:
        return Discovery(_absent_kubelet(machine))
    flags = _flags(machine, unit)
    named = dict(flags)
    main_file = named.get("config")
    installer = installer_of(unit.name, main_file)
    theirs = _their_config_dir(flags, ledger)
    config_dir = theirs or installer.config_dir
    kubeconfig = named.get("kubeconfig")
    credentials = (kubeconfig, named.get("bootstrap-kubeconfig"))
    has_credentials = not kubeconfig or any(path and machine.exists(path) for path in credentials)
    joined = has_credentials and (not main_file or machine.exists(main_file))
    faults: list[str] = []
    main = _document(machine, main_file, faults) if main_file and machine.exists(main_file) else {}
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
        drop_ins=_drop_ins(machine, config_dir, faults),
        flags=_flag_fields(flags, faults),
        flag_home=unit.flag_home(),
        faults=tuple(faults),
    )
    if joined and unit.main_pid:
        arguments = processes.arguments(machine, unit.main_pid)
        started = flags if installer.units else split_flags(arguments)
        kubelet = replace(kubelet, running=_running(machine, kubelet, started))
    kubelet = replace(kubelet, cgroup_driver=_cgroup_driver(machine, kubelet))
    return Discovery(kubelet, kubeconfig, named.get("hostname-override"))


def find_credentials(machine: Machine) -> tuple[str, str | None]:
    """Kubelet's kubeconfig, and the node's name if a flag gives it."""
    unit = find_unit(machine, []) or find_unit(machine, processes.user_processes(machine))
    named = dict(_flags(machine, unit)) if unit else {}
    if "kubeconfig" not in named:
        raise HostError("kubelet has no kubeconfig")
    return named["kubeconfig"], named.get("hostname-override")


def _flags(machine: Machine, unit: KubeletUnit) -> Flags:
    installer = installer_of(unit.name)
    if installer.units:
        return _rancher_flags(machine, unit, installer.name)
    return split_flags(unit.arguments())


def _their_config_dir(flags: Flags, ledger: Ledger) -> str | None:
    directories = [value for name, value in flags if name == "config-dir" and value]
    for setting in ledger.current.settings:
        ours = setting.value.removeprefix("--config-dir=")
        if setting.target.kind is Kind.FLAG and ours in directories:
            directories.remove(ours)
    return directories[-1].rstrip("/") if directories else None


def _absent_kubelet(machine: Machine) -> Kubelet:
    is_rpm = machine.exists("/etc/sysconfig") and not machine.exists("/etc/debian_version")
    home = FlagHome(f"/etc/{'sysconfig' if is_rpm else 'default'}/kubelet", "KUBELET_EXTRA_ARGS")
    return Kubelet(installed=False, joined=False, flag_home=home)


def _rancher_flags(machine: Machine, unit: KubeletUnit, family: str) -> Flags:
    """k3s and RKE2 build kubelet's arguments themselves, from `kubelet-arg`."""
    own = split_flags(unit.arguments())
    settings: dict[str, Any] = {}
    home = f"/etc/rancher/{family}/config.yaml"
    for path in (home, *machine.glob(f"{home}.d/*.yaml")):
        with contextlib.suppress(ValueError, AttributeError):
            for key, value in (load_yaml(machine.value(path)) or {}).items():
                if key.startswith("kubelet-arg"):
                    earlier = settings.get("kubelet-arg", []) if key.endswith("+") else []
                    added = value if isinstance(value, list) else [value]
                    settings["kubelet-arg"] = earlier + added
                else:
                    settings[key] = value
    given = [value for name, value in own if name == "kubelet-arg"]
    given = given or settings.get("kubelet-arg", [])
    data = dict(own).get("data-dir") or settings.get("data-dir") or f"/var/lib/rancher/{family}"
    # Their `config` and `config-dir` are copied into the one directory that kubelet is given.
    extra = split_flags([f"--{str(each).lstrip('-')}" for each in given])
    return [
        ("kubeconfig", f"{data}/agent/kubelet.kubeconfig"),
        *(flag for flag in extra if flag[0] not in ("config", "config-dir")),
        ("config-dir", f"{data}/agent/etc/kubelet.conf.d"),
    ]


def _version(machine: Machine, unit: KubeletUnit) -> str | None:
    binary = unit.command[0] if unit.command else ""
    if binary.rpartition("/")[2] not in ("kubelet", *(e.name for e in INSTALLERS if e.units)):
        return None  # a wrapper might ignore --version, and start a second kubelet
    with contextlib.suppress(HostError):
        match = re.search(r"v(1\.\d+\.\d+)", machine.run(binary, "--version", timeout=60))
        return match[1] if match else None
    return None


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


def _drop_ins(
    machine: Machine, directory: str, faults: list[str], with_ours: bool = False
) -> dict[str, Fields]:
    paths = {path[len(directory) + 1 :]: path for path in machine.glob(f"{directory}/**/*.conf")}
    return {
        name: _document(machine, path, faults)
        for name, path in paths.items()
        if with_ours or name != layout.KUBELET_DROP_IN
    }


def _running(machine: Machine, kubelet: Kubelet, flags: Flags) -> Fields:
    drop_ins: dict[str, Fields] = {}
    if dict(flags).get("config-dir"):
        drop_ins = kubelet.drop_ins
        if machine.exists(layout.STARTED_DROP_INS):
            drop_ins = _drop_ins(machine, layout.STARTED_DROP_INS, [], with_ours=True)
    main = kubelet.main if kubelet.main_file else None
    return merge_layers(main, drop_ins, _flag_fields(flags, []))


def _cgroup_driver(machine: Machine, kubelet: Kubelet) -> str:
    """The runtime's answer beats kubelet's setting, so look at the tree first."""
    config = kubelet.running or merge_layers(kubelet.main, {}, kubelet.flags)
    for driver in (config["cgroupDriver"] or "systemd", "systemd", "cgroupfs"):
        if Cgroups(machine).exists(cgroup_of(PodScheme(config["cgroupRoot"], driver).root), "cpu"):
            return driver
    return config["cgroupDriver"] or "systemd"
