"""Making, holding and releasing pods' isolated partitions. systemd knows none of these files."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence

from tuning.features.pods.partitions import lay_out
from tuning.host import store, systemd
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.tree import EXCLUSIVE, PARTITION, ROOT, Cgroups, cgroup_of
from tuning.host.machine import Machine, describe
from tuning.model.allocation import Allocation
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY, IdSet, format_list, parse_list
from tuning.model.intent import ISOLATED
from tuning.model.kube.placement import ISOLATING, MEMBER, Partitions
from tuning.model.pod_scheme import PodScheme

_LONGEST_WAIT = 300  # seconds, between tries at a partition that the kernel refuses
NOHZ_FULL = "/sys/devices/system/cpu/nohz_full"


class PartitionWriter:
    """`wanted` holds CPUs by the pod's cgroup. `spare` gives the CPUs that can be stand-ins."""

    def __init__(
        self, machine: Machine, scheme: PodScheme, spare: Callable[[], Sequence[int]]
    ) -> None:
        self._machine, self._spare = machine, spare
        self._files = _Files(machine)
        self._qos_parents = [cgroup_of(scheme.burstable), cgroup_of(scheme.best_effort)]
        self._tried: Mapping[str, IdSet] = {}
        self._tries, self._retry_at = 0, 0.0
        self.held = Partitions()
        self.refusals: dict[str, str] = {}  # by the pod's cgroup

    def release(self, wanted: Mapping[str, IdSet], writes: Writes) -> None:
        """Before any pod moves. A sibling that is given a partition's CPUs makes it invalid, and
        the kernel then keeps those CPUs from everybody."""
        self.held = held = store.load_partitions(self._machine)
        kept = {cgroup: cpus for cgroup, cpus in held.pods.items() if wanted.get(cgroup) == cpus}
        if held != Partitions() and (kept != held.pods or not kept):
            goal = lay_out(kept, self._qos_parents, self._spare(), held)
            with writes.to(""):
                self._files.shrink(held, goal)
                self.held = goal

    def hold(self, wanted: Mapping[str, IdSet], writes: Writes) -> None:
        """Once every pod is on its CPUs."""
        missing = {
            cgroup: cpus
            for cgroup, cpus in wanted.items()
            if self.held.pods.get(cgroup) != cpus or not self._files.holds(cgroup, cpus)
        }
        now = self._machine.now()
        if missing != self._tried:
            self._tried, self._tries, self._retry_at, self.refusals = missing, 0, now, {}
        if missing and now >= self._retry_at:
            writes.count += len(missing)
            self.refusals = self._make(wanted, missing)
            # The first retry comes at once, since systemd may still be setting the cgroup up.
            self._retry_at = now + min(_LONGEST_WAIT, 5 * self._tries**2)
            self._tries += 1

    def _make(self, wanted: Mapping[str, IdSet], missing: Mapping[str, IdSet]) -> dict[str, str]:
        files, held = self._files, self.held
        goal = lay_out({**held.pods, **wanted}, self._qos_parents, self._spare(), held)
        try:
            # First, so that whatever a crash leaves behind is known to be ours.
            self.held = Partitions(goal.pods, {**held.parents, **goal.parents})
            store.save_partitions(self._machine, self.held)
            keep_off_tickless_cpus(self._machine)
            for parent in sorted(goal.parents):
                files.set_exclusive(parent, goal.parents[parent])
        except OSError as error:
            return dict.fromkeys(missing, describe(error))
        refusals = {cgroup: files.isolate(cgroup, cpus) for cgroup, cpus in missing.items()}
        return {cgroup: why for cgroup, why in refusals.items() if why}


def make_way(machine: Machine, allocation: Allocation | None) -> None:
    """Before a transaction's first write, which may give a partition's CPUs to a pool.

    All partitions go, and the transaction's round over the pods brings back those that can stay.
    """
    held = store.load_partitions(machine)
    if held != Partitions() and not (allocation and EMPTY < held.cpus <= allocation.cpus[ISOLATED]):
        try:
            _Files(machine).shrink(held, Partitions())
        except OSError as error:
            raise HostError(f"a CPU partition cannot be released: {describe(error)}") from None


class _Files:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._cgroups = machine, Cgroups(machine)

    def _read(self, cgroup: str, name: str) -> str:
        return self._machine.line(f"{self._cgroups.path(cgroup)}/{name}")

    def _write(self, cgroup: str, name: str, value: str) -> None:
        path = f"{self._cgroups.path(cgroup)}/{name}"
        try:
            if self._read(cgroup, name) != value:
                self._machine.write_kernel(path, value)
        except OSError:
            if self._machine.exists(path):  # a pod may end at any moment
                raise

    def set_exclusive(self, cgroup: str, cpus: IdSet) -> None:
        self._write(cgroup, EXCLUSIVE, format_list(cpus))

    def holds(self, cgroup: str, cpus: IdSet) -> bool:
        """A parent that passes fewer CPUs down leaves a partition valid, but smaller."""
        return (
            self._read(cgroup, PARTITION) == ISOLATING
            and parse_list(self._read(cgroup, f"{EXCLUSIVE}.effective")) == cpus
        )

    def isolate(self, cgroup: str, cpus: IdSet) -> str:
        """Returns why it failed. The kernel takes the write, and only a reading tells."""
        try:
            # An invalid remote partition never recovers by itself, and may still hold its CPUs.
            self._write(cgroup, PARTITION, MEMBER)
            self.set_exclusive(cgroup, cpus)
            # This one write needs CAP_SYS_ADMIN, which is too much for the agent to hold.
            path = f"{self._cgroups.path(cgroup)}/{PARTITION}"
            systemd.write_unconfined(self._machine, path, ISOLATING)
        except (OSError, HostError) as error:
            return describe(error) if self._cgroups.exists(cgroup) else ""
        if self.holds(cgroup, cpus) or not self._cgroups.exists(cgroup):
            return ""
        return f"{PARTITION} reads {self._read(cgroup, PARTITION)!r}"

    def shrink(self, held: Partitions, goal: Partitions) -> None:
        """From the pods upwards."""
        keep_off_tickless_cpus(self._machine)
        for cgroup in sorted(held.pods.keys() - goal.pods.keys()):
            self._write(cgroup, PARTITION, MEMBER)
            self.set_exclusive(cgroup, EMPTY)
        for parent in sorted({*held.parents, *goal.parents}, reverse=True):
            self.set_exclusive(parent, goal.parents.get(parent, EMPTY))
        store.save_partitions(self._machine, goal)


def keep_off_tickless_cpus(machine: Machine) -> None:
    """Whenever a partition comes or goes, the kernel lets the root cgroup's tasks onto every CPU
    outside a partition. It respects only an affinity that was asked for, so ask for today's."""
    listed = machine.line(NOHZ_FULL)
    if not listed[:1].isdigit():  # absent, empty or "(null)"
        return
    tickless = parse_list(listed)
    for pid in machine.value(f"{ROOT}/cgroup.procs").split():
        status = machine.value(f"/proc/{pid}/status")
        match = re.search(r"^Cpus_allowed_list:\s*(\S+)", status, re.MULTILINE)
        if match and tickless.isdisjoint(cpus := parse_list(match[1])):
            with contextlib.suppress(OSError):  # it has ended, or is bound and so left alone
                machine.set_affinity(int(pid), cpus)
