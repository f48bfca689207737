"""The step for pods' block I/O: find the devices, decide, and hand values to the reconciler."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuning.features.blkio import settings as blkio
from tuning.features.blkio.drivers import DiskDriver, WeightDriver, load_refined, save_refined
from tuning.features.blkio.files import IoFiles
from tuning.features.blkio.goals import Goals, io_goals
from tuning.features.blkio.settings import disk_targets
from tuning.features.blkio.shares import knobs_of, parent_weight, wanted_limits, wanted_weights
from tuning.features.blkio.storage import MOUNTS, read_storage
from tuning.features.blkio.volumes import locate_volumes
from tuning.features.contract import Round, Step
from tuning.host import systemd
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.tree import cgroup_of
from tuning.model import layout
from tuning.model.blkio import MOST, IoHome, IoProblem, is_bytes
from tuning.model.intent import Intent
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.pod import Pod
from tuning.model.pod_scheme import CgroupKey
from tuning.model.setting import Setting, Target

_AFRESH_SECONDS = 60  # somebody may turn a disk's control on, which raises no event
_FOLLOW_AGAIN_SECONDS = 300
_SHORTEST_SAMPLE = 0.05
_BYTES_PER_OPERATION = 64 << 10  # that cost a disk about as much as one more request


class IoStep(Step):
    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self._machine, self._cgroups = round_.machine, round_.reconciler.cgroups
        self._desired = round_.ledger.current
        self._intent = self._desired.intent or Intent()
        self._followed_at: float | None = None
        self._devices_stamp: object = None
        self._decided_from: object = None
        self._inputs: object = None
        self._goals, self._homes = Goals({}), dict[str, IoHome]()
        self._counters: dict[CgroupKey, int] = {}
        self._found: dict[CgroupKey, int] = {}
        self._limits: object = None
        self._sampled_at = 0.0
        self._lost: list[IoProblem] = []
        self._disks_have_moved = False  # since the plan was made

    def report(self, status: AgentStatus) -> AgentStatus:
        return replace(status, io_problems=self._lost + self._goals.problems)

    def suspends(self, target: Target) -> bool:
        """By now the plan's names may be other disks'."""
        return self._disks_have_moved and layout.is_about_disk(target)

    def audit(self, stuck: Sequence[Target]) -> list[str]:
        if not self._disks_have_moved:
            return []
        now, has_tried = self._machine.now(), self._followed_at is not None
        if self._followed_at is None or now - self._followed_at >= _FOLLOW_AGAIN_SECONDS:
            self._followed_at = now
            systemd.run_outside(self._machine, "disks")
        fault = "the disks have changed since the last apply; see `journalctl -u nodetune-disks`"
        return [fault] if has_tried else []

    def folders_to_watch(self) -> list[str]:
        cgroups = ["", *map(cgroup_of, self._desired.kubelet_scheme.parents.values())]
        if self._cgroups.version == 1:
            limited = {uid for each in self._goals.budgets for uid in each.uids}
            cgroups += [self._homes[uid].cgroup for uid in limited & self._homes.keys()]
        return [self._cgroups.path(cgroup, "io") for cgroup in cgroups]

    def run(self) -> None:
        now, machine, writes = self.round, self._machine, Writes(self._cgroups)
        is_asked = self._intent.blkio or any(pod.asks_for_io for pod in now.pods or ())
        if not self._desired.allocation:
            now.reconciler.hold(IoFiles(machine, self._cgroups), {}, writes)
            save_refined(machine, {})
        elif is_asked or machine.exists(layout.ORIGINAL_IO):
            self._follow_devices()
            if now.pods is not None:  # or nothing is known of them, and they stay as they are
                self._hold(now.pods, writes)
        now.count(writes, "a pod's block I/O cannot be set")
        if any(layout.weight_parts(each.target) for each in now.changes or ()):
            self._gather_processes()

    def _gather_processes(self) -> None:
        """On v1, a unit's first weight scatters pods' processes, and when the last one goes,
        systemd deletes their blkio cgroups as well."""
        cgroups, scheme = self._cgroups, self._desired.kubelet_scheme
        if cgroups.version == 2 or "io" not in cgroups.controllers():
            return
        files, writes = IoFiles(self._machine, cgroups), Writes(cgroups)
        for pod in cgroups.pods(scheme).values():
            for cgroup in (pod.cgroup, *cgroups.with_leaves(*cgroups.containers(pod.cgroup))):
                with writes.to(cgroup):
                    self._machine.make_folder(cgroups.path(cgroup, "io"))
        files.bring_back(files.homes(scheme).values(), writes)

    def _hold(self, pods: Sequence[Pod], writes: Writes) -> None:
        files, reconciler = self._files, self.round.reconciler
        is_new = self._decide(pods)
        is_unchanged = self.round.is_unchanged and not is_new
        homes = self._homes if is_unchanged else files.homes(self._desired.kubelet_scheme)
        if is_new or homes != self._homes:
            self._lay_out(homes)
        files.bring_back(homes.values(), writes)
        found = self._found = self._found if is_unchanged else reconciler.read(files, self._knobs)
        rates = self._rates() if self.round.is_resync else {}
        limits = wanted_limits(self._goals.budgets, homes, found, rates)
        undecided = (homes[uid] for uid in self._goals.undecided & homes.keys())
        spared = {cgroup for home in undecided for cgroup in (home.cgroup, *home.throttled)}
        kept = {knob: value for knob, value in found.items() if knob.cgroup in spared}
        if not is_unchanged or limits != self._limits:
            reconciler.hold(files, {**self._weights, **limits, **kept}, writes, found)
        self._limits = limits
        self._refine(rates, writes)

    def _lay_out(self, homes: dict[str, IoHome]) -> None:
        """What stays the same from round to round, while pods and devices do."""
        self._homes, self._weights = homes, wanted_weights(self._goals, homes)
        divided = [knobs_of(each, homes) for each in self._goals.budgets]
        self._knobs = [*self._weights, *(knob for knobs in divided for knob in knobs)]
        self._parents = self._members_of_slices()
        self._watched = {knob for knobs in divided if len(knobs) > 1 for knob in knobs}
        for setting, members in self._parents.items():
            if len(set(members.values())) > 1:
                disk = _disk_of(setting)
                self._watched |= {CgroupKey(each, disk, name) for each in members for name in MOST}

    def _follow_devices(self) -> None:
        machine = self._machine
        stamp = (
            machine.line("/sys/kernel/uevent_seqnum"),
            machine.stamp("/run/udev/data"),  # its links follow the event
            hash(machine.read_bytes(MOUNTS)),
            machine.now() // _AFRESH_SECONDS,
        )
        if stamp == self._devices_stamp:
            return
        self._storage = storage = read_storage(machine)
        self._files = IoFiles(machine, self._cgroups)
        values = {str(each): DiskDriver(machine).read(each) or "" for each in disk_targets(storage)}
        scheme, before_us = self._desired.kubelet_scheme, {**values, **self.round.ledger.originals}
        planned = blkio.plan_blkio(self._intent, storage, scheme, before_us)
        held = {each.target for each in self._desired.settings if layout.is_about_disk(each.target)}
        self._disks_have_moved = held != {e.target for e in (*planned.knobs, *planned.weights)}
        self._lost = [IoProblem(each.field, each.cause) for each in planned.problems.values()]
        self._controls = {**blkio.controls_on(storage, values), **planned.controls}
        self._devices_stamp = stamp

    def _decide(self, pods: Sequence[Pod]) -> bool:
        """True if the goals may be new."""
        if (pods, self._devices_stamp) == self._decided_from:
            return False
        volumes = locate_volumes(self._machine, self._desired.kubelet_root, pods, self._storage)
        inputs = pods, self._storage, volumes, self._controls
        if inputs != self._inputs:  # the stamp moves each minute, mostly with no news
            self._goals = io_goals(self._intent, *inputs)
        self._decided_from, self._inputs = (pods, self._devices_stamp), inputs
        return True

    def _rates(self) -> dict[CgroupKey, float]:
        """Since the last sample. A cgroup that is new has none."""
        now = self._machine.now()
        seconds, earlier = now - self._sampled_at, self._counters
        if seconds < _SHORTEST_SAMPLE:
            return {}
        counts: dict[CgroupKey, int] = {}
        weighed = {cgroup for members in self._parents.values() for cgroup in members}
        for cgroup in {knob.cgroup for knob in self._watched}:
            counts.update(self._files.counters(cgroup, for_weights=cgroup in weighed))
        self._counters = {knob: counts.get(knob, 0) for knob in self._watched}
        self._sampled_at = now
        return {
            knob: max(0, count - earlier[knob]) / seconds
            for knob, count in self._counters.items()
            if knob in earlier
        }

    def _members_of_slices(self) -> dict[Setting, dict[str, int]]:
        """For each weight of a class slice: its pods' cgroups, and their classes' weights."""
        scheme, parents = self._desired.kubelet_scheme, {}
        for setting in () if self._disks_have_moved else self._desired.settings:
            weight, name = layout.weight_parts(setting.target), setting.target.name
            if weight and name in (scheme.burstable, scheme.best_effort):
                parent = cgroup_of(name)
                parents[setting] = {
                    home.cgroup: self._goals.class_weights[uid, weight[1]]
                    for uid, home in self._homes.items()
                    if (uid, weight[1]) in self._goals.class_weights
                    and posixpath.dirname(home.cgroup) == parent
                }
        return parents

    def _refine(self, rates: Mapping[CgroupKey, float], writes: Writes) -> None:
        """Kubernetes' classes are not ours, so a slice weighs what its busy pods weigh."""
        driver, refined = WeightDriver(self._machine), load_refined(self._machine)
        for setting, members in self._parents.items():
            disk, is_mixed = _disk_of(setting), len(set(members.values())) > 1
            now = int(refined.get(str(setting.target), ("", setting.value))[1])
            activities = [
                (weight, _activity(rates, cgroup, disk) if is_mixed else 0)
                for cgroup, weight in members.items()
            ]
            wanted = str(parent_weight(now, activities)) if members else setting.value
            # With no refinement, any other value is plain drift, and is repaired as that.
            is_ours = wanted != setting.value or str(setting.target) in refined
            if is_ours and driver.read_weight(setting.target) not in (wanted, None):
                with writes.to(cgroup_of(setting.target.name)):
                    driver.refine(setting, wanted)


def _disk_of(weight: Setting) -> str:
    return weight.target.attribute.rpartition("/")[2]


def _activity(rates: Mapping[CgroupKey, float], cgroup: str, disk: str) -> float:
    return sum(
        rates.get(CgroupKey(cgroup, disk, name), 0)
        / (_BYTES_PER_OPERATION if is_bytes(name) else 1)
        for name in MOST
    )


step = IoStep
