"""Reading pods' memory values, and what decides them."""

from dataclasses import replace

from tuning.features.contract import Probe
from tuning.features.memory.shares import HIGH, IS_LIFTED, LOW, MAX, RECURSIVE
from tuning.features.pods.value_files import read_values
from tuning.host.cgroups.tree import ROOT, Cgroups, cgroup_of, counter
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.kube.kubelet_config import pod_scheme

_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")


def read(probe: Probe) -> None:
    machine, scheme = probe.machine, pod_scheme(probe.snapshot.kubelet)
    is_asked = any(key.startswith("memory.") for each in probe.intents for key in each.options)
    if Cgroups(machine).version == 1 or not (is_asked or machine.exists(layout.ORIGINAL_MEMORY)):
        return
    pods = [cgroup_of(scheme.pod(uid, each.qos)) for uid, each in probe.live.cgroups.items()]
    parents = [cgroup_of(each).split("/") for each in scheme.parents.values()]
    above = ["/".join(parts[: n + 1]) for parts in parents for n in range(len(parts))]
    lifted = {each: {IS_LIFTED: 1} for each in read_unthrottled(machine)}
    read_values(probe, layout.ORIGINAL_MEMORY, (LOW, HIGH, MAX), [*above, *pods], lifted)
    mounts = (line.split() for line in machine.value("/proc/self/mountinfo").splitlines())
    if any(each[4:5] == [ROOT] and RECURSIVE in each[-1].split(",") for each in mounts):
        probe.live = replace(probe.live, values={**probe.live.values, RECURSIVE: "on"})


def read_unthrottled(machine: Machine) -> set[str]:
    return set(machine.value(layout.UNTHROTTLED).split())


def unreclaimable(machine: Machine, cgroup: str, least: float) -> int:
    """Or all that it uses, if even that is below `least`: the second reading is the slow one."""
    used = int(machine.line(f"{ROOT}/{cgroup}/memory.current") or 0)
    stat = machine.value(f"{ROOT}/{cgroup}/memory.stat") if used >= least else ""
    return used - sum(counter(stat, name) or 0 for name in _RECLAIMABLE if stat)
