"""Sampling CPU and memory use."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tuning.host.cgroups.tree import Cgroups, cgroup_of, counter
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.kube.node_status import Amounts, Usage
from tuning.model.kube.placement import Placement
from tuning.model.pod_scheme import PodScheme

_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")
_BUSY_COLUMNS = (1, 2, 3, 6, 7)  # user, nice, system, irq and softirq
_NODE = ""


class Sampler:
    """CPU use is the mean since its last sample. Memory is the working set, as kubelet has it."""

    def __init__(self, machine: Machine, with_memory: bool) -> None:
        self._machine, self._cgroups, self._with_memory = machine, Cgroups(machine), with_memory
        self._counters: dict[str, float] = {}
        self._sampled_at = 0.0

    def sample(
        self, scheme: PodScheme, placements: Sequence[Placement], node_bytes: int = 0
    ) -> Usage | None:
        """None the first time. Pods' memory is read only where the node uses `node_bytes`."""
        all_pods, requests = cgroup_of(scheme.root), (each.request for each in placements)
        pods = {each.uid: cgroup_of(scheme.pod(each.uid, each.qos)) for each in requests}
        before, then, now = self._counters, self._sampled_at, self._machine.now()
        counted = ((each, self._cpu_seconds(each)) for each in (_NODE, all_pods, *pods.values()))
        counters = {cgroup: seconds for cgroup, seconds in counted if seconds is not None}
        self._counters, self._sampled_at = counters, now
        if _NODE not in counters or all_pods not in counters:
            raise HostError(f"the CPU use of the node or of {all_pods} cannot be read")

        def amounts(cgroup: str, with_memory: bool = True) -> Amounts | None:
            if cgroup not in counters or cgroup not in before or now <= then:
                return None
            millis = round((counters[cgroup] - before[cgroup]) * 1000 / (now - then))
            # A counter that fell belongs to a cgroup that was made anew.
            return (
                Amounts(millis, self._memory(cgroup) if with_memory else 0) if millis >= 0 else None
            )

        node, total = amounts(_NODE), amounts(all_pods)
        if node is None or total is None:
            return None
        is_full = node.memory_bytes >= node_bytes
        samples = {uid: amounts(cgroup, is_full) for uid, cgroup in pods.items()}
        return Usage(node, total, {uid: each for uid, each in samples.items() if each})

    def _cpu_seconds(self, cgroup: str) -> float | None:
        machine, cgroups = self._machine, self._cgroups
        if cgroup == _NODE:
            columns = machine.value("/proc/stat").partition("\n")[0].split()
            is_whole = len(columns) > max(_BUSY_COLUMNS)
            return sum(int(columns[n]) for n in _BUSY_COLUMNS) * _TICK_SECONDS if is_whole else None
        if cgroups.version == 1:
            nanoseconds = machine.line(f"{cgroups.path(cgroup, 'cpuacct')}/cpuacct.usage")
            return int(nanoseconds) / 1e9 if nanoseconds.isdigit() else None
        microseconds = counter(machine.line(f"{cgroups.path(cgroup)}/cpu.stat"), "usage_usec")
        return None if microseconds is None else microseconds / 1e6

    def _memory(self, cgroup: str) -> int:
        machine = self._machine
        if not self._with_memory:
            return 0
        if cgroup == _NODE:
            text = machine.value("/proc/meminfo")
            total, available = counter(text, "MemTotal:"), counter(text, "MemAvailable:")
            if total is None or available is None:
                raise HostError("the node's memory use cannot be read")
            return (total - available) * 1024
        return self._cgroups.working_set(cgroup)
