"""What a change to the profiles does: the new plan, on a machine that the old one has tuned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from pydantic.alias_generators import to_camel

from tuning.engine.bookkeeping import next_ledger
from tuning.engine.diff import changes_to
from tuning.features.cpu.changes import numa_moves
from tuning.features.kernel.boot_arguments import wanted_arguments
from tuning.features.kernel.huge_pages import changed_counts
from tuning.fleet.job import Job
from tuning.fleet.offline.examine import Examiner
from tuning.fleet.offline.hardware import EarlierHardware
from tuning.fleet.offline.shields import Shield
from tuning.model.intent import Intent
from tuning.model.kernel import KernelFacts
from tuning.model.kube.kubelet_config import configured, own_fields
from tuning.model.setting import UNKNOWN, Kind
from tuning.model.snapshot import Snapshot
from tuning.model.topology import with_counts
from tuning.profile.loader import Profile

# The profile's key for each of an intent's fields that has another name.
_SECTIONS = {
    "reclaim_best_effort": "qos",
    "anchors": "pools",
    **dict.fromkeys(("agent_period", "agent_events", "metrics_address", "metrics_folder"), "agent"),
}


@dataclass(frozen=True)
class Baseline:
    """The hosts of an earlier revision. `notes` say what could not be read of it."""

    name: str
    profiles: Mapping[str, Profile | None]
    left: tuple[str, ...] = ()  # hosts that the inventory no longer has
    notes: tuple[str, ...] = ()
    hardware: Mapping[str, EarlierHardware] = field(default_factory=dict)  # where it was other
    shields: Mapping[str, tuple[Shield, ...]] = field(default_factory=dict)


def as_applied(job: Job) -> Snapshot:
    """The snapshot that would be taken after a planned job, and after its reboot."""
    desired, snapshot = job.planned
    unstored = Kind.KUBELET, Kind.STATE, Kind.COMMAND_LINE
    stored = [each for each in job.found.changes if each.target.kind not in unstored]
    values = {**snapshot.values, **{str(each.target): each.after for each in stored}}
    kubelet = snapshot.kubelet
    if kubelet.running:
        kubelet = replace(kubelet, running=configured(kubelet, own_fields(desired)))
    kernel = snapshot.kernel or KernelFacts()
    # A knob that the snapshot never read still goes back to something when its key is deleted.
    unread = {str(each.target): UNKNOWN for each in job.found.changes if each.before == UNKNOWN}
    first = replace(snapshot, values={**unread, **snapshot.values})
    topology = with_counts(snapshot.topology, changed_counts(job.found.changes))
    kernel = replace(kernel, running=(*kernel.configured, *wanted_arguments(desired)))
    booted = replace(snapshot, topology=topology, kernel=kernel, kubelet=kubelet)
    present = {target: value for target, value in values.items() if value is not None}
    return replace(booted, values=present, ledger=next_ledger(first, desired, (), False))


class Comparer:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._examiner = baseline, Examiner()
        self._applied: dict[tuple[int, int], tuple[Snapshot, Snapshot]] = {}

    def examined(self, job: Job, snapshot: Snapshot) -> Job:
        profile = self._baseline.profiles.get(job.name)
        hardware = self._baseline.hardware.get(job.name)
        then = hardware.snapshot if hardware else snapshot
        old = profile and self._examiner.examined(replace(job, profile=profile), then)
        if old and old.found.plan:
            key = id(old.found.plan), id(snapshot)
            if key not in self._applied:  # which keeps the snapshot's id in use
                self._applied[key] = as_applied(_on(snapshot, old) if hardware else old), snapshot
            new = self._examiner.examined(job, self._applied[key][0])
            return _with_moves_from(then, new) if hardware and new.found.plan else new
        # Hosts that share a plan are shown as one, so one with a past of its own gets a copy.
        new = self._examiner.examined(job, replace(snapshot) if hardware else snapshot)
        why = "its profile does not fit it" if old else "it has no usable profile"
        note = f"At {self._baseline.name}, {why}, so this is the change from its snapshot."
        return replace(new, found=replace(new.found, warnings=[note, *new.found.warnings]))


def _on(snapshot: Snapshot, job: Job) -> Job:
    """Its plan as it is, for another machine."""
    changes = changes_to(job.planned[0], snapshot, None)
    return replace(job, found=replace(job.found, snapshot=snapshot, changes=changes))


def _with_moves_from(then: Snapshot, job: Job) -> Job:
    """The diff looks the old sets up in today's NUMA nodes, which may have other CPUs."""
    desired, snapshot = job.planned
    plans = snapshot.ledger.current, desired, snapshot.topology
    mistaken = numa_moves(*plans)
    kept = [each for each in job.found.warnings if each not in mistaken]
    warnings = [*kept, *numa_moves(*plans, then.topology)]
    return replace(job, found=replace(job.found, warnings=warnings))


def changed_sections(job: Job) -> list[str]:
    """Of the profile. Some, such as `qos`, change what the agent does and no setting."""
    before = job.found.snapshot.ledger.current.intent if job.found.snapshot else None
    after = job.found.plan.desired.intent if job.found.plan else None
    if before is None or after is None:
        return []
    compared = (each.name for each in fields(Intent) if each.compare)
    names = (name for name in compared if getattr(before, name) != getattr(after, name))
    return list(dict.fromkeys(_SECTIONS.get(name, to_camel(name)) for name in names))


def changing(jobs: Sequence[Job], baseline: Baseline | None = None) -> list[Job]:
    refitted = baseline.hardware if baseline else {}
    planned = (job for job in jobs if job.found.plan)
    return [
        job for job in planned if job.found.changes or changed_sections(job) or job.name in refitted
    ]
