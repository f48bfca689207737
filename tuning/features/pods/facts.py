"""The effect of the pools on which pods start, and what placement draws on: NRI and devices."""

import re
from dataclasses import replace

from tuning.features.contract import Probe
from tuning.features.pods.placements import group_values
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.host.kubelet.pod_devices import PodDevices
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.idset import IdSet, parse_list
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.kube.placement import DEDICATED_CPUS, SHARED_POOL_CPUS, PodCgroup
from tuning.model.pod_scheme import PodScheme

_LISTENING = "00010000"
_LIST = re.compile(rf"\0({DEDICATED_CPUS}|{SHARED_POOL_CPUS})=([0-9,-]+)(?=\0)")


def read(probe: Probe) -> None:
    machine, live, scheme = probe.machine, probe.live, pod_scheme(probe.snapshot.kubelet)
    asking = {each.uid for each in live.checkpoint.placements if each.shared}
    # A socket's file outlives a runtime that has turned NRI off, so ask the kernel.
    sockets = [line.split() for line in machine.value("/proc/net/unix").splitlines()[1:]]
    paths = (each[7] for each in sockets if len(each) == 8 and each[3] == _LISTENING)
    offers_nri = not {layout.NRI_SOCKET, layout.NRI_SOCKET.removeprefix("/var")}.isdisjoint(paths)
    system = replace(probe.snapshot.system, offers_nri=offers_nri if sockets else None)
    probe.snapshot = replace(probe.snapshot, system=system)
    probe.live = replace(
        live,
        values={**live.values, **group_values(scheme, live.cgroups, live.checkpoint)},
        cgroups={
            uid: _with_environments(machine, scheme, pod) if uid in asking else pod
            for uid, pod in live.cgroups.items()
        },
        device_nodes=PodDevices(machine).read(),
        nri_is_connected=[machine.value(layout.NRI_CONNECTION)] in (e[6:7] for e in sockets),
    )


def _with_environments(machine: Machine, scheme: PodScheme, pod: PodCgroup) -> PodCgroup:
    cgroups, home = Cgroups(machine), cgroup_of(scheme.pod(pod.uid, pod.qos))
    containers = {}
    for scope, reading in pod.containers.items():
        leaf = cgroups.with_leaves(f"{home}/{scope}")[-1]
        pids = machine.value(f"{cgroups.path(leaf)}/cgroup.procs").split()
        # Some programs write over their environment, so any process will do.
        found = next(filter(None, (_environment(machine, pid) for pid in pids)), {})
        containers[scope] = replace(reading, environment=found)
    return replace(pod, containers=containers)


def _environment(machine: Machine, pid: str) -> dict[str, IdSet]:
    """Our two lists alone: the rest may be secret."""
    try:
        pairs = _LIST.findall("\0" + (machine.read(f"/proc/{pid}/environ") or ""))
        return {name: parse_list(cpus) for name, cpus in pairs}
    except ValueError:
        return {}
