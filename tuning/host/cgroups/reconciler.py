"""Writing pods' cgroups in the way that this node needs, and letting go of them."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Collection

from tuning.features.cpu.drivers import release_units
from tuning.host import store, systemd
from tuning.host.cgroups.cpusets import PodWriter, TreeWriter, UnitWriter, Wanted, Writes
from tuning.host.cgroups.tree import CPUSET_FILES, Cgroups
from tuning.host.machine import Machine
from tuning.model.idset import EMPTY, IdSet
from tuning.model.kube.pod_scheme import PodScheme


class PodCgroups:
    def __init__(self, machine: Machine, scheme: PodScheme) -> None:
        self._machine, self.scheme = machine, scheme
        self.cgroups = Cgroups(machine)
        self.through_systemd = scheme.has_units and self.cgroups.version == 2

    def writer(
        self, writes: Writes, pinned: Collection[str], partitioned: IdSet = EMPTY
    ) -> PodWriter:
        if self.through_systemd:
            return UnitWriter(self._machine, self.cgroups, writes, pinned)
        return TreeWriter(self._machine, self.cgroups, writes, pinned, self.scheme, partitioned)

    def set_quota(self, cgroup: str, quota: str | None, writes: Writes) -> None:
        with writes.to(cgroup):
            self.cgroups.set_quota(cgroup, quota)
            if self.scheme.has_units:  # or the next reload would bring the old one back
                limit, period = map(int, (quota or "0 1").split())
                percent = f"{math.ceil(limit * 100 / period)}%" if quota else ""
                systemd.set_properties(
                    self._machine, posixpath.basename(cgroup), {"CPUQuota": percent}, lasting=True
                )

    def release(self, pinned: Collection[str]) -> list[str]:
        """Give every pod the whole machine again, and its quota. Returns the failures."""
        cgroups, writes = self.cgroups, Writes(self.cgroups)
        everything = {name: cgroups.everything(name) for name in CPUSET_FILES}
        pods = {
            uid: Wanted(each.cgroup, everything, True)
            for uid, each in cgroups.pods(self.scheme).items()
        }
        writer = self.writer(writes, pinned)
        if self.through_systemd:
            writer.prepare({}, set())
            for name in CPUSET_FILES:
                release_units(self._machine, [each.cgroup for each in pods.values()], name)
        writer.enforce(pods, dict.fromkeys(self.scheme.parents, everything))
        for cgroup, quota in store.load_quotas(self._machine).items():
            if cgroups.exists(cgroup):
                self.set_quota(cgroup, quota, writes)
        store.save_quotas(self._machine, {})
        store.save_checkpoint(self._machine, None)
        return writes.failures
