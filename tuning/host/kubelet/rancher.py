"""k3s and RKE2 build kubelet's arguments themselves, from `kubelet-arg`."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import time
from collections.abc import Iterable
from typing import Any

from tuning.host import processes
from tuning.host.kubelet.documents import Flags, load_yaml, split_flags
from tuning.host.kubelet.unit import KubeletUnit
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError

_OPTIONS = {"c": "config", "d": "data-dir"}
_WITH_VALUE = ("config", "data-dir", "-arg")
_LOGGED = "Running kubelet "
_COPIES = {"config": "10-cli-config.conf", "config-dir": "20-cli-config-dir/"}
# The drop-ins that they write as they start, which is after our copy is made.
OWN_DROP_INS = ("00-k3s-defaults.conf", "00-rke2-defaults.conf", *_COPIES.values())


def config_file(unit: KubeletUnit, family: str) -> str:
    """It may be a URL."""
    given = dict(_options(unit)).get("config", f"/etc/rancher/{family}/config.yaml")
    return unit.variables().get(f"{family.upper()}_CONFIG_FILE") or given


def kubelet_flags(machine: Machine, unit: KubeletUnit, family: str, faults: list[str]) -> Flags:
    data, extra = _kubelet_args(machine, unit, family, faults)
    return [
        ("kubeconfig", f"{data}/agent/kubelet.kubeconfig"),
        *(flag for flag in extra if flag[0] not in _COPIES),
        ("config-dir", f"{data}/agent/etc/kubelet.conf.d"),
    ]


def drop_in_sources(
    machine: Machine, unit: KubeletUnit, family: str, config_dir: str
) -> dict[str, str]:
    """Their `config` and `config-dir` are copied, at each start, into the one directory that
    kubelet is given. By its name there, the file that each copy will be made of."""
    sources = {}
    for flag, source in dict(_kubelet_args(machine, unit, family, [])[1]).items():
        if flag not in _COPIES or not source.startswith("/") or source.startswith(config_dir):
            continue
        home = source.rstrip("/")
        for path in [source] if flag == "config" else machine.glob(f"{home}/**/*.conf"):
            sources[_COPIES[flag] + path[len(home) + 1 :]] = path
    return sources


def _kubelet_args(
    machine: Machine, unit: KubeletUnit, family: str, faults: list[str]
) -> tuple[str, Flags]:
    """The data folder, and `kubelet-arg`."""
    given = _options(unit)
    settings = _settings(machine, config_file(unit, family), faults)
    # The files' words are put before the command line's.
    words = [*settings.get("kubelet-arg", []), *(v for name, v in given if name == "kubelet-arg")]
    homes = [*settings.get("data-dir", []), *(v for name, v in given if name == "data-dir")]
    usual = unit.variables().get(f"{family.upper()}_DATA_DIR") or f"/var/lib/rancher/{family}"
    extra: Flags = []
    for name, value in split_flags([f"--{str(each).lstrip('-')}" for each in words]):
        # NAME-=VALUE goes before the flag's other values, and NAME+=VALUE after them.
        extra.insert(0 if name.endswith("-") else len(extra), (name.rstrip("+-"), value))
    return homes[-1] if homes else usual, extra


def started_flags(
    machine: Machine, unit: KubeletUnit, family: str, running: list[processes.Process]
) -> tuple[Flags, tuple[str, ...]]:
    """The running kubelet's flags. Where nothing shows them any more, today's, with the files
    that were edited since it started."""
    for pid in (each.pid for each in running if each.name == "kubelet"):  # RKE2's is a process
        if pid != unit.main_pid and processes.service_of(machine, pid) == unit.name:
            return split_flags(processes.arguments(machine, pid)), ()
    main, unit_file = config_file(unit, family), f"{layout.UNIT_DIR}/{unit.name}"
    drop_ins = set(machine.glob(f"{unit_file}.d/*.conf")) - {layout.drop_in(unit.name)}
    sources = [*_files(machine, main), f"{main}.d", *unit.files, unit_file, *sorted(drop_ins)]
    edited = _edited_since_start(machine, unit.main_pid, sources)
    # A deleted file shows only in its folder, where k3s writes too. A long journal is slow to read.
    if edited or _edited_since_start(machine, unit.main_pid, [posixpath.dirname(main)]):
        with contextlib.suppress(HostError):
            which = f"_PID={unit.main_pid}", "--boot", f"--grep={_LOGGED}"
            lines = machine.run("journalctl", *which, "--all", "-ocat", timeout=30)
            if logged := re.search(rf'{_LOGGED}(--.*?)"?$', lines, re.MULTILINE):
                return split_flags(re.split(" (?=--)", logged[1])), ()
    return kubelet_flags(machine, unit, family, []), edited


def _edited_since_start(machine: Machine, pid: int, paths: Iterable[str]) -> tuple[str, ...]:
    ticks = machine.value(f"/proc/{pid}/stat").rpartition(") ")[2].split()[19:20]
    uptime = machine.value("/proc/uptime").split()[:1]
    if not (ticks and uptime):
        return ()
    start = time.time() - float(uptime[0]) + int(ticks[0]) / os.sysconf("SC_CLK_TCK")
    # Not the time of modification: a copy can bring an old one.
    return tuple(e for e in paths if machine.exists(e) and machine.path(e).stat().st_ctime > start)


def _files(machine: Machine, main: str) -> list[str]:
    names = (e for e in machine.names(f"{main}.d") if e.lower().endswith((".yaml", ".yml")))
    return [main, *(f"{main}.d/{name}" for name in names)]


def _options(unit: KubeletUnit) -> Flags:
    """One dash does for two, and a value may start with a dash. A shell's -c is not theirs."""
    found, words = [], iter(unit.arguments()[2 if unit.program.endswith("sh") else 1 :])
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        if word.startswith("-") and (equals or name in _OPTIONS or name.endswith(_WITH_VALUE)):
            found.append((_OPTIONS.get(name, name), value if equals else next(words, "")))
    return found


def _settings(machine: Machine, main: str, faults: list[str]) -> dict[str, list[Any]]:
    """A later file replaces a key, or adds to it as KEY+."""
    settings: dict[str, list[Any]] = {}
    for path in _files(machine, main):
        try:
            for key, value in (load_yaml(machine.value(path).expandtabs(1)) or {}).items():
                name = str(key).removesuffix("+")
                earlier = settings.get(name, []) if name != key else []
                values = value if isinstance(value, list) else [value]
                settings[name] = [*earlier, *filter(None, values)]
        except (ValueError, AttributeError):
            faults.append(f"{path}: it is not a YAML mapping")
    return settings
