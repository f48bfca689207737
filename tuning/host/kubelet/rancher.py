"""k3s and RKE2 build kubelet's arguments themselves, from `kubelet-arg`."""

from typing import Any

from tuning.host.kubelet.documents import Flags, load_yaml, split_flags
from tuning.host.kubelet.unit import KubeletUnit
from tuning.host.machine import Machine

_OPTIONS = {"c": "config", "d": "data-dir"}
_WITH_VALUE = ("config", "data-dir", "-arg")


def config_file(unit: KubeletUnit, family: str) -> str:
    """It may be a URL."""
    given = dict(_options(unit)).get("config", f"/etc/rancher/{family}/config.yaml")
    return unit.variables().get(f"{family.upper()}_CONFIG_FILE") or given


def kubelet_flags(machine: Machine, unit: KubeletUnit, family: str, faults: list[str]) -> Flags:
    given = _options(unit)
    settings = _settings(machine, config_file(unit, family), faults)
    # The files' words are put before the command line's.
    words = [*settings.get("kubelet-arg", []), *(v for name, v in given if name == "kubelet-arg")]
    homes = [*settings.get("data-dir", []), *(v for name, v in given if name == "data-dir")]
    usual = unit.variables().get(f"{family.upper()}_DATA_DIR") or f"/var/lib/rancher/{family}"
    data = homes[-1] if homes else usual
    # Their `config` and `config-dir` are copied into the one directory that kubelet is given.
    extra = split_flags([f"--{str(each).lstrip('-')}" for each in words])
    return [
        ("kubeconfig", f"{data}/agent/kubelet.kubeconfig"),
        *(flag for flag in extra if flag[0] not in ("config", "config-dir")),
        ("config-dir", f"{data}/agent/etc/kubelet.conf.d"),
    ]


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
    names = (e for e in sorted(machine.names(f"{main}.d")) if e.lower().endswith((".yaml", ".yml")))
    settings: dict[str, list[Any]] = {}
    for path in (main, *(f"{main}.d/{name}" for name in names)):
        try:
            for key, value in (load_yaml(machine.value(path).expandtabs(1)) or {}).items():
                name = str(key).removesuffix("+")
                earlier = settings.get(name, []) if name != key else []
                values = value if isinstance(value, list) else [value]
                settings[name] = [*earlier, *filter(None, values)]
        except (ValueError, AttributeError):
            faults.append(f"{path}: it is not a YAML mapping")
    return settings
