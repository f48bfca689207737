"""Examining recorded hosts. A fleet has few kinds of machine, and each is planned once."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tuning.fleet.job import Job
from tuning.fleet.offline.kinds import MachineKind, MachineKinds, Memory, stand_ins
from tuning.model.errors import HostError
from tuning.model.snapshot import Snapshot
from tuning.model.topology import Topology
from tuning.profile.documents import MAX_SNAPSHOT_BYTES, load_snapshot
from tuning.profile.loader import Profile
from tuning.profile.yaml_reader import error_at

_ANY_HOST = "\ue000host\ue000"  # in no path or name, and not a control character, which errors lose

Examine = Callable[[Job, Snapshot], Job]


class Snapshots:
    """Files with the same bytes give the same object."""

    def __init__(self) -> None:
        self._by_digest: dict[bytes, Snapshot] = {}

    def load(self, path: Path) -> Snapshot:
        if path.is_dir():
            return _assumed(path)
        if not path.is_file():  # a pipe can be read only once
            return load_snapshot(path)
        try:
            with path.open("rb") as file:
                size = min(path.stat().st_size, MAX_SNAPSHOT_BYTES)
                digest = hashlib.sha256(file.read(size + 1)).digest()
        except OSError:
            return load_snapshot(path)  # which says why
        if digest not in self._by_digest:
            self._by_digest[digest] = load_snapshot(path)
        return self._by_digest[digest]


def _assumed(folder: Path) -> Snapshot:
    from tuning.engine.probe import assumed_snapshot
    from tuning.host.machine import Machine

    try:
        return assumed_snapshot(Machine(folder))
    except HostError as error:
        fix = "Give a folder that holds a machine's sys/ and proc/."
        raise error_at(str(folder), str(error), fix) from None


class Examiner:
    """Jobs with the same goal, profile and snapshot share their findings. Do not alter those."""

    def __init__(self) -> None:
        self._done: dict[tuple[object, int, int], Job] = {}

    def examined(self, job: Job, snapshot: Snapshot) -> Job:
        key = job.goal, id(job.profile), id(snapshot)  # the job that is kept keeps both alive
        if key not in self._done:
            self._done[key] = replace(job.unread(), name=_ANY_HOST)
            self._done[key].examine(snapshot, None)
        done = self._done[key]
        error = done.state.error and done.state.error.replace(_ANY_HOST, job.name)
        return replace(done, name=job.name, state=replace(done.state, error=error))


def shared_snapshots(
    jobs: Sequence[Job],
    paths: Sequence[Path],
    earlier: Mapping[str, Profile | None],
    examine: Examine,
    topologies: dict[str, Topology] | None = None,
    earlier_snapshots: Mapping[str, Snapshot] | None = None,
) -> dict[str, Snapshot]:
    """By host, a stand-in that has its plan, and not its own memory or serial numbers.

    `earlier` and `earlier_snapshots` hold what `examine` compares each host with, if anything.
    Each host's own topology is added to `topologies`.
    """
    profiles = filter(None, [*(job.profile for job in jobs), *earlier.values()])
    kinds = MachineKinds({entry.name for each in profiles for entry in each.intent.blkio})
    groups: dict[tuple[MachineKind, int, int, int], list[tuple[Job, Memory]]] = defaultdict(list)
    for job, path in zip(jobs, paths):
        if found := kinds.read(path):
            kind, memory = found
            if topologies is not None:
                topologies[job.name] = kind.topology(memory)
            then = id(earlier.get(job.name)), id((earlier_snapshots or {}).get(job.name))
            groups[(kind, id(job.profile), *then)].append((job, memory))
    snapshots = {}
    for (kind, *_), members in groups.items():
        sizes = dict.fromkeys(memory for _, memory in members)
        chosen = dict(stand_ins(kind, sizes, functools.partial(examine, members[0][0])))
        snapshots.update({job.name: chosen[memory] for job, memory in members})
    return snapshots
