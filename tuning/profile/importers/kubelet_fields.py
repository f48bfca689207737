"""The parts of a KubeletConfiguration that a profile has keys for."""

from tuning.features.kubelet.rules import CPU_OPTIONS, MAX_NUMA_NODES, TOPOLOGY_OPTIONS
from tuning.model.kube.kubelet_config import MEMORY_SIGNAL
from tuning.model.quantity import exact_bytes, parse_bytes
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field

CPU_OPTIONS_KEY = "kubelet.cpuManagerPolicyOptions"
_GO_TRUTH = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


def carry_options(draft: Draft, config: Field, name: str) -> None:
    known = CPU_OPTIONS if name.startswith("cpu") else TOPOLOGY_OPTIONS
    for option, given in config[name].entries().items():
        if option not in known:
            draft.lose(given, "A profile has no key for this option.")
        elif option == MAX_NUMA_NODES:
            draft.put(("kubelet", name, option), given.number(), given)
        else:
            draft.put(("kubelet", name, option), go_switch(given), given)


def go_switch(given: Field) -> bool:
    is_on = _GO_TRUTH.get(given.text().lower())
    return given.switch() if is_on is None else is_on


def carry_memory(draft: Draft, config: Field, default: str = "0") -> None:
    """`default` is for each of the two reservations."""
    parts = {name: config[name]["memory"] for name in ("kubeReserved", "systemReserved")}
    total = sum(_bytes(each, default) for each in parts.values())
    if total:
        why = " + ".join(f"{name} {each.text(default)}" for name, each in parts.items())
        draft.put("reserved.memory", exact_bytes(total), why=why)


def carry_eviction(draft: Draft, config: Field, default: str = "") -> None:
    given = config["evictionHard"][MEMORY_SIGNAL]
    if given.text().endswith("%"):
        draft.lose(given, "`kubelet.evictionMemory` is a size. Set it, or kubelet keeps its own.")
    elif given.text(default):
        draft.put("kubelet.evictionMemory", exact_bytes(_bytes(given, default)), given)


def _bytes(given: Field, default: str) -> int:
    try:
        return parse_bytes(given.text(default))
    except ValueError as error:
        raise given.error(str(error), "Write a size such as 500Mi.") from None
