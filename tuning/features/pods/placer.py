"""Placing a node's pods: decide, record, then hand their cpusets and quotas to the reconciler."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from tuning.features.pods.dedication import is_bound
from tuning.features.pods.partitions import spare_cpus, why_unsupported
from tuning.features.pods.place import current_requests, memory_of, place
from tuning.features.pods.quotas import lift_quotas, quota_files
from tuning.host import store
from tuning.host.cgroups.cpusets import Sets, Wanted, Writes
from tuning.host.cgroups.reconciler import Reconciler
from tuning.host.cgroups.tree import CPUSET_FILES, PodPlace, cgroup_of
from tuning.host.kubelet.pod_devices import PodDevices
from tuning.host.machine import describe
from tuning.model import layout
from tuning.model.allocation import Allocation, birth_cpus, birth_pool
from tuning.model.idset import EMPTY, IdSet, format_list, parse_list, union
from tuning.model.intent import DEDICATED, ISOLATED, RESERVED, SHARED, Intent
from tuning.model.kube.placement import Checkpoint, Placement
from tuning.model.kube.pod import Pod
from tuning.model.topology import Topology

if TYPE_CHECKING:
    from tuning.features.pods.partition_files import PartitionWriter


class PodPlacer:
    def __init__(
        self, reconciler: Reconciler, intent: Intent, allocation: Allocation, topology: Topology
    ) -> None:
        self._intent, self._allocation, self._topology = intent, allocation, topology
        self._reconciler, self._cgroups = reconciler, reconciler.cgroups
        self._machine, self._scheme = machine, scheme = reconciler.machine, reconciler.scheme
        self._quotas = quota_files(reconciler)
        self._container_ids: dict[str, Mapping[str, str]] = {}
        self._devices = PodDevices(machine)
        self._everything = {name: self._cgroups.everything(name) for name in CPUSET_FILES}
        self._births = {}
        for qos in scheme.parents:
            mems = memory_of(birth_pool(qos, intent, allocation), intent, allocation)
            self._births[qos] = self._sets(birth_cpus(qos, intent, allocation), mems)
        self._checkpoint = store.load_checkpoint(machine)
        self._decided_from: object = None
        self._has_lingering, self._seen_devices = False, dict[str, IdSet]()
        self._wanted: dict[str, Wanted] = {}
        self._prepared: set[str] = set()
        self._loan = EMPTY
        self._asking: list[Placement] = []  # the pods that are to be partitions
        self._partitions: PartitionWriter | None = None
        self._has_partitions = machine.exists(store.PARTITIONS)
        self.no_partition: dict[str, str] = {}  # why a dedicated pod lacks the one it asks, by UID
        self.partition_faults: list[str] = []  # where that is not for lack of the feature
        self.unsaved = ""  # why the checkpoint on disk is behind, if it is
        self.in_place: frozenset[str] = frozenset()

    @property
    def placements(self) -> tuple[Placement, ...]:
        return self._checkpoint.placements if self._checkpoint else ()

    @property
    def is_at_rest(self) -> bool:
        """Whether only a change to a pod or a cgroup can give it work."""
        waits = self._asking or self._has_lingering or any(e.problem for e in self.placements)
        return not waits and self._devices.read() == self._seen_devices

    def folders_to_watch(self) -> list[str]:
        """Where a new cgroup needs attention before the next period."""
        cgroups = ["", *map(cgroup_of, self._scheme.parents.values())]
        cgroups += [
            self._wanted[each.uid].cgroup
            for each in self.placements
            if each.uid in self._wanted
            and (each.is_dedicated or not self._reconciler.through_systemd)
        ]
        return [self._cgroups.path(cgroup) for cgroup in cgroups]

    def lend(self, cpus: IdSet) -> None:
        """To the pods that may borrow them, from the next round on."""
        if cpus != self._loan:
            self._loan = cpus
            self._want([each for each in self.placements if each.may_borrow])

    def _want(self, placements: Sequence[Placement]) -> None:
        for each in placements:
            cgroup = cgroup_of(self._scheme.pod(each.uid, each.request.qos))
            sets = self._sets(each.pod_cpus | (self._loan & each.may_borrow), each.mems)
            ids = self._container_ids.get(each.uid, {}).items()
            own = {id_: self._sets(each.cpus_of(name), each.mems) for name, id_ in ids}
            self._wanted[each.uid] = Wanted(
                cgroup, sets, each.is_default, own if each.containers else None
            )

    def round(self, pods: Sequence[Pod] | None, pinned: Collection[str] = ()) -> Writes:
        """`pods` is None while the API is away. `pinned` names the sets that kubelet writes."""
        writes = Writes(self._cgroups)
        if self.unsaved:
            self._save()
        # Once others have left the isolated CPUs, a second pass can hand them out.
        if self._pass(pods, writes, pinned) and writes.count:
            self._pass(pods, writes, pinned)
        return writes

    def _pass(self, pods: Sequence[Pod] | None, writes: Writes, pinned: Collection[str]) -> IdSet:
        found = self._cgroups.pods(self._scheme)
        spared: dict[str, IdSet] = {}
        occupied = EMPTY
        if self._checkpoint is None and pods is None:
            spared = self._seemingly_placed(found)  # no way to tell who they are: leave them be
        else:
            occupied = self._decide(pods, found)
        partitioned = self._release_partitions(found, writes)
        writer = self._reconciler.cpuset_writer(writes, pinned, partitioned)
        new = {uid for uid in self._wanted if uid not in self._prepared and uid not in found}
        self._prepared = set(self._wanted)
        if not spared:
            writer.prepare(self._wanted, new)
        if new:
            found = self._cgroups.pods(self._scheme)
        existing = {
            uid: self._wanted.get(uid) or self._unlisted(each, spared.get(uid))
            for uid, each in found.items()
        }
        dedicated = {
            each.uid: each for each in self.placements if each.is_dedicated and each.uid in found
        }
        dedicated_last = dict(sorted(existing.items(), key=lambda item: item[0] in dedicated))
        writer.enforce(dedicated_last, self._births)
        if self._checkpoint is not None:
            homes = [(found[uid].cgroup, each) for uid, each in dedicated.items()]
            lift_quotas(self._reconciler, self._quotas, homes, self._container_ids, writes)
        self._hold_partitions(found, writes)
        self.in_place = frozenset(found.keys() & self._wanted)
        return occupied

    def _partition_writer(self) -> PartitionWriter:
        if self._partitions is None:
            from tuning.features.pods import partition_files as partitions

            self._partitions = partitions.PartitionWriter(
                self._machine, self._scheme, lambda: spare_cpus(self._allocation, self.placements)
            )
        return self._partitions

    def _wanted_partitions(self, found: dict[str, PodPlace]) -> dict[str, IdSet]:
        return {found[each.uid].cgroup: each.cpus for each in self._asking if each.uid in found}

    def _release_partitions(self, found: dict[str, PodPlace], writes: Writes) -> IdSet:
        """Returns the CPUs that stay partitioned."""
        if not (self._has_partitions or self._asking):
            return EMPTY
        if self._checkpoint is None:  # no way to tell who asks: leave them be
            return store.load_partitions(self._machine).cpus
        writer = self._partition_writer()
        writer.release(self._wanted_partitions(found), writes)
        self._has_partitions = bool(writer.held.parents)
        return writer.held.cpus

    def _hold_partitions(self, found: dict[str, PodPlace], writes: Writes) -> None:
        self.no_partition, self.partition_faults = {}, []
        running = [each.request for each in self._asking if each.uid in found]
        if running and not self._cgroups.has_partitions(cgroup_of(self._scheme.root)):
            why = why_unsupported(self._cgroups.version)
            self.no_partition = {request.uid: why for request in running}
        elif running:
            writer, self._has_partitions = self._partition_writer(), True
            writer.hold(self._wanted_partitions(found), writes)
            for request in running:
                if why := writer.refusals.get(found[request.uid].cgroup, ""):
                    self.no_partition[request.uid] = why
                    self.partition_faults.append(f"{request.name} has no CPU partition: {why}")

    def _unlisted(self, pod: PodPlace, spared: IdSet | None) -> Wanted:
        if not spared:
            return Wanted(pod.cgroup, self._births[pod.qos], True)
        sets = {
            name: self._cgroups.effective(pod.cgroup, name) or ids
            for name, ids in self._everything.items()
        }
        return Wanted(pod.cgroup, sets, False, {})

    def _sets(self, cpus: IdSet, mems: IdSet | None) -> Sets:
        return {
            layout.CPUS: format_list(cpus),
            layout.MEMS: format_list(mems) if mems else self._everything[layout.MEMS],
        }

    def _cpus_of(self, pod: PodPlace) -> IdSet:
        return parse_list(self._cgroups.effective(pod.cgroup, layout.CPUS) or "")

    def _seemingly_assigned(self, found: dict[str, PodPlace]) -> dict[str, IdSet]:
        """What a lost checkpoint held, as the live cgroups show it."""
        cpus = {uid: self._cpus_of(each) for uid, each in found.items()}
        isolated, shared = (self._allocation.cpus[name] for name in (ISOLATED, SHARED))
        return {
            uid: ids & isolated
            for uid, ids in cpus.items()
            if ids & isolated and ids - isolated in (EMPTY, shared) and ids != self._topology.online
        }

    def _seemingly_placed(self, found: dict[str, PodPlace]) -> dict[str, IdSet]:
        """Only on a node that had a checkpoint does a pod's place on a pool mean anything."""
        sets = self._allocation.cpus
        homes = [cpus for name, cpus in sets.items() if cpus and name != RESERVED]
        homes.append(sets[RESERVED] | sets[SHARED])
        known = found if self._machine.exists(store.CHECKPOINT) else {}
        cpus = {uid: self._cpus_of(each) for uid, each in known.items()}
        pooled = {uid: ids for uid, ids in cpus.items() if ids in homes}
        return {**pooled, **self._seemingly_assigned(found)}

    def _decide(self, pods: Sequence[Pod] | None, found: dict[str, PodPlace]) -> IdSet:
        """Returns the isolated CPUs that some pod has yet to leave."""
        old = self._checkpoint or Checkpoint()
        earlier = old.assignments if self._checkpoint else self._seemingly_assigned(found)
        listed = {pod.cgroup_uid for pod in pods or ()}
        gone = [each.uid for each in old.placements if pods is not None and each.uid not in listed]
        lingering = {
            uid for uid in gone if uid in found and self._cgroups.is_populated(found[uid].cgroup)
        }
        is_short = any(
            each.problem and each.request.pod_class == DEDICATED for each in old.placements
        )
        devices = self._devices.read()
        self._has_lingering, self._seen_devices = bool(lingering), dict(devices)
        if (pods, lingering, devices) == self._decided_from and not is_short:
            return EMPTY
        self._container_ids = {e.cgroup_uid: e.container_ids for e in pods or () if e.containers}
        requests = current_requests(self._intent, pods, old, lingering, devices)
        for uid in self._given_devices_late(old, devices, found):
            del earlier[uid]
        inputs = self._intent, self._allocation, self._topology, requests, earlier
        placements, occupied = place(*inputs, EMPTY, old.divisions), EMPTY
        assigned = {each.uid: each.cpus for each in placements if each.is_dedicated}
        kept = {uid for uid, cpus in assigned.items() if uid in earlier and earlier[uid] <= cpus}
        if any(cpus != earlier.get(uid) for uid, cpus in assigned.items()):
            occupied = self._occupied([each for uid, each in found.items() if uid not in kept])
        if occupied:
            placements = place(*inputs, occupied, old.divisions)
        self._record(Checkpoint(placements=tuple(placements)))
        self._wanted = {}
        self._want(placements)
        self._asking = [each for each in placements if each.is_partition]
        self._decided_from = (pods, lingering, devices)
        return occupied

    def _given_devices_late(
        self, old: Checkpoint, devices: Mapping[str, IdSet], found: dict[str, PodPlace]
    ) -> list[str]:
        """We may place a pod before kubelet admits it. Until it has a process, it can move."""
        return [
            each.uid
            for each in old.placements
            if each.is_dedicated
            and is_bound(each.request, self._intent.qos.topology_policy)
            and devices.get(each.uid, EMPTY) - each.request.device_nodes
            and not (each.uid in found and self._cgroups.is_populated(found[each.uid].cgroup))
        ]

    def _occupied(self, pods: Sequence[PodPlace]) -> IdSet:
        isolated = self._allocation.cpus[ISOLATED]
        overlaps = ((each, self._cpus_of(each) & isolated) for each in pods)
        return union(
            cpus for each, cpus in overlaps if cpus and self._cgroups.is_populated(each.cgroup)
        )

    def _record(self, checkpoint: Checkpoint) -> None:
        """Before any cgroup changes, so that a crash in between loses no assignment."""
        if checkpoint != self._checkpoint:
            self._checkpoint = checkpoint
            self._save()

    def _save(self) -> None:
        """A full disk must not leave new pods unplaced."""
        try:
            store.save_checkpoint(self._machine, self._checkpoint)
            self.unsaved = ""
        except OSError as error:
            self.unsaved = f"the checkpoint cannot be saved: {describe(error)}"
