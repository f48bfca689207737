"""The profile's block I/O entries as settings: class weights, and what makes them count."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tuning.features.blkio.goals import class_weight
from tuning.features.blkio.storage_names import find
from tuning.features.contract import Draft
from tuning.model import layout
from tuning.model.blkio import BFQ, BFQ_SYSTEMD, IOCOST, Latency, Location
from tuning.model.errors import InputError, Problem, controller_is_off, refusal
from tuning.model.intent import RECLAIMED, SHARED, SYSTEM, BlockIo, Intent
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.pod_scheme import PodScheme
from tuning.model.setting import Setting, Target
from tuning.model.snapshot import Disk, Snapshot, Storage

# BFQ's low-latency heuristics raise some queues' weights, which flattens the asked ratio.
BFQ_ON = "bfq low_latency=0"
_KNOBS = {IOCOST: layout.IOCOST, BFQ: layout.SCHEDULER}
_MODEL_KEYS = ("rbps", "rseqiops", "rrandiops", "wbps", "wseqiops", "wrandiops")
_BFQ_MAX = 1000


def _iocost_qos(latency: Latency, vrate: float | None = None) -> str:
    """With no latency target iocost hardly throttles, and weights do nothing. The floor bounds the
    harm on a disk that is slower than the target by nature."""
    return (
        f"enable=1 ctrl=user rpct={latency.read_percentile:.2f} rlat={latency.read_micros} "
        f"wpct={latency.write_percentile:.2f} wlat={latency.write_micros} "
        f"min={vrate or 25:.2f} max={vrate or 10000:.2f}"
    )


IOCOST_ON = _iocost_qos(Latency())


@dataclass
class BlkioPlan:
    knobs: list[Setting] = field(default_factory=list)
    weights: list[Setting] = field(default_factory=list)
    problems: dict[int, Problem] = field(default_factory=dict)  # by the entry that is left out

    @property
    def controls(self) -> dict[str, str]:
        """By disk."""
        return {
            each.target.name.removeprefix("/dev/"): control
            for each in self.knobs
            for control, knob in _KNOBS.items()
            if each.target.attribute == knob
        }


def plan(draft: Draft) -> None:
    intent, snapshot = draft.intent, draft.snapshot
    planned = _planned(intent, snapshot, draft.unattended)
    draft.add(*planned.weights, *planned.knobs)
    draft.warnings += [f"{e.field} is left out: {e.cause}." for e in planned.problems.values()]
    draft.warnings += blkio_warnings(intent, snapshot.system.cgroup_version)
    if intent.blkio and snapshot.storage is None:
        draft.warnings.append("This machine's disks are unknown, so the plan leaves out `blkio`.")


def _planned(intent: Intent, snapshot: Snapshot, unattended: bool) -> BlkioPlan:
    """An entry that was applied, and whose disk has gone since, is no fault of the profile."""
    if snapshot.storage is None:
        return BlkioPlan()
    if intent.blkio and "io" not in snapshot.system.controllers:
        raise controller_is_off("io")
    before_us, held = {**snapshot.values, **snapshot.ledger.originals}, snapshot.ledger.current
    planned = plan_blkio(intent, snapshot.storage, pod_scheme(snapshot.kubelet), before_us)
    applied = held.intent.blkio if held.intent else ()
    faults = []
    for index, problem in planned.problems.items():
        entry = intent.blkio[index]
        if not (entry in applied and problem.field.endswith(entry.selector)):
            faults.append(problem)
    if faults and not (unattended or intent.blkio == applied):
        raise InputError(*faults)
    return planned


def disk_targets(storage: Storage) -> list[Target]:
    return [layout.disk_target(e.name, knob) for e in storage.disks for knob in layout.DISK_KNOBS]


def _knob_value(control: str, disk: str, values: Mapping[str, str]) -> str:
    return values.get(str(layout.disk_target(disk, _KNOBS[control])), "")


def is_on(control: str, disk: str, values: Mapping[str, str]) -> bool:
    return _knob_value(control, disk, values).startswith("bfq" if control == BFQ else "enable=1")


def weakness(control: str, disk: str, values: Mapping[str, str]) -> str:
    """Why weights do little or nothing on this disk, if so."""
    value = _knob_value(control, disk, values)
    if not is_on(control, disk, values):
        return f"{control} is off on {disk}"
    if control == BFQ:
        return "" if value == BFQ_ON else f"BFQ's low_latency is on for {disk}"
    return "" if "ctrl=user" in value else f"iocost has no latency target on {disk}"


def remedy(cause: str) -> str:
    return (
        f"Weights do little or nothing while {cause}. Run `nodetune apply`, with a `blkio` entry "
        "for that disk."
    )


def controls_on(storage: Storage, values: Mapping[str, str]) -> dict[str, str]:
    """By disk, where weights count, whoever set that up."""
    return {
        disk.name: control
        for disk in storage.disks
        for control in (BFQ, IOCOST)
        if not weakness(control, disk.name, values)
    }


def plan_blkio(
    intent: Intent, storage: Storage, scheme: PodScheme, before_us: Mapping[str, str]
) -> BlkioPlan:
    """`before_us` holds the disks' values as they were before nodetune."""
    planned = BlkioPlan()
    accepted: list[tuple[BlockIo, Location]] = []
    for index, entry in enumerate(intent.blkio):
        key, place = f"blkio.{index}", find(entry.selector, entry.name, storage)
        try:
            if place.fault:
                raise refusal(f"{key}.{entry.selector}", place.fault, _hint(entry, storage))
            for earlier in accepted:
                _require_agreement(entry, place, *earlier, key)
            claimed = planned.controls
            disks = [d for d in storage.disks if d.name in place.disks and entry.needs_control]
            knobs: list[Setting] = []
            weights: list[Setting] = []
            for disk in (each for each in disks if each.name not in claimed):
                control = _control(entry, disk, before_us, key)
                knobs += _knobs(entry, control, disk.name, before_us)
                weights += _weights(entry, disk.name, control, scheme, key)
        except InputError as error:
            planned.problems[index] = error.problems[0]
            continue
        accepted.append((entry, place))
        planned.knobs += knobs
        planned.weights += weights
    return planned


def blkio_warnings(intent: Intent, cgroup_version: int) -> Iterator[str]:
    names = {name for each in intent.blkio for limits in each.limits.values() for name in limits}
    if cgroup_version == 1 and any(name.startswith("write") for name in names):
        yield "On cgroup v1, write limits miss writes that go through the page cache."


def _hint(entry: BlockIo, storage: Storage) -> str:
    import difflib  # the agent seldom needs it

    if entry.selector == "path":
        return "Name the disk with `device`."
    known = storage.devices if entry.selector == "device" else storage.volume_groups
    closest = ", ".join(difflib.get_close_matches(entry.name, known, n=5, cutoff=0))
    return f"The closest are: {closest or 'none'}."


def _require_agreement(
    entry: BlockIo, place: Location, other: BlockIo, others_place: Location, key: str
) -> None:
    def for_the_disk(each: BlockIo) -> object:
        return replace(each, selector="", name="", limits={})

    def disagreement(device: str, fix: str) -> InputError:
        cause = f"{other.name} and {entry.name} are both on {device}, and disagree"
        return refusal(key, cause, f"{fix} Keep them in one of the two entries.")

    if entry.needs_control and other.needs_control and for_the_disk(entry) != for_the_disk(other):
        for disk in sorted(set(place.disks) & set(others_place.disks)):
            raise disagreement(disk, "Weights and their control belong to a whole disk.")
    for device in sorted(set(place.devices) & set(others_place.devices)):
        for pod_class, limits in entry.limits.items():
            theirs = other.limits.get(pod_class, {})
            if any(theirs.get(name, amount) != amount for name, amount in limits.items()):
                raise disagreement(device, f"Both set limits for {pod_class} there.")


def _control(entry: BlockIo, disk: Disk, before_us: Mapping[str, str], key: str) -> str:
    asked = IOCOST if entry.needs_iocost else entry.control
    if asked in (None, "auto"):
        for control in _KNOBS:
            if is_on(control, disk.name, before_us):
                if control in disk.controls:
                    return control
                asked = asked or control
    if asked is None:
        cause = f"weights would do nothing, because {disk.name} has neither iocost nor BFQ on"
        raise refusal(key, cause, "Add `control: auto` to let nodetune turn one on.")
    # BFQ follows weights more closely, but takes one lock for each request of a fast disk.
    preferred = [BFQ, IOCOST] if disk.rotational else [IOCOST, BFQ]
    for control in preferred if asked == "auto" else [asked]:
        if control in disk.controls:
            return control
    cause = f"the kernel cannot give {disk.name} {asked.replace('auto', 'iocost or BFQ')}"
    fix = f"It offers: {', '.join(disk.controls) or 'neither'}."
    if asked != IOCOST:
        cause += f", or systemd is older than {BFQ_SYSTEMD} and would erase BFQ's weights"
    raise refusal(f"{key}.control", cause, fix)


def _knobs(
    entry: BlockIo, control: str, disk: str, before_us: Mapping[str, str]
) -> Iterator[Setting]:
    value = BFQ_ON if control == BFQ else _iocost_qos(entry.latency or Latency(), entry.vrate)
    if control == IOCOST and not (
        entry.latency or entry.vrate or weakness(control, disk, before_us)
    ):
        value = _knob_value(control, disk, before_us)  # somebody has tuned it for this disk
    if entry.model:
        figures = " ".join(f"{name}={entry.model[name]}" for name in _MODEL_KEYS)
        target = layout.disk_target(disk, layout.IOCOST_MODEL)
        yield Setting(target, f"ctrl=user model=linear {figures}", f"the model of {entry.name}")
    yield Setting(layout.disk_target(disk, _KNOBS[control]), value, "makes I/O weights count")
    if entry.strict_guarantees:
        yield Setting(layout.disk_target(disk, layout.BFQ_STRICT), "1", "keeps BFQ to the weights")


def _weights(
    entry: BlockIo, disk: str, control: str, scheme: PodScheme, key: str
) -> Iterator[Setting]:
    for name, weight in entry.weights.items():
        if control == BFQ and weight > _BFQ_MAX:
            cause = f"BFQ's weights end at {_BFQ_MAX}, and {disk} uses BFQ"
            fix = "Scale the weights down, or use `control: iocost`."
            raise refusal(f"{key}.weights.{name}", cause, fix)
    units = (
        (RECLAIMED, scheme.best_effort),
        (SHARED, scheme.top),
        (SHARED, scheme.burstable),
        (SYSTEM, "system.slice"),
    )
    for name, unit in units if entry.weights else ():
        target = layout.weight_target(unit, disk, control)
        weight = class_weight(entry.weights, name)
        yield Setting(target, str(weight), f"the {name} weight of {entry.name}")


def busy_shares(weights: Mapping[str, int]) -> dict[str, float]:
    """Of a disk that host services, one shared pod and one reclaimed pod all keep busy."""
    system, shared, reclaimed = (class_weight(weights, n) for n in (SYSTEM, SHARED, RECLAIMED))
    pods = shared / (system + shared)
    return {
        SYSTEM: 1 - pods,
        SHARED: pods * shared / (shared + reclaimed),
        RECLAIMED: pods * reclaimed / (shared + reclaimed),
    }
