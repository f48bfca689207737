"""A reviewed plan, as a file: enough to tell whether a fresh plan is still the same one."""

import contextlib
import hashlib
import json
import os
import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuning.engine.diff import fingerprint
from tuning.fleet.job import Job
from tuning.model import codec
from tuning.model.errors import refusal
from tuning.model.formats import NewerFormatError, newer_file, require_version
from tuning.model.setting import Impact
from tuning.profile.yaml_file import read_text
from tuning.profile.yaml_reader import error_at

VERSION = 1
MAX_BYTES = 64 << 20  # enough for the most hosts that an inventory may have
_REMEMBERED = 500
_DIGEST = re.compile("[0-9a-f]{64}")
_KIND = "nodetune-plan"
_REVIEW = "Write a new plan with `nodetune plan --out FILE`, and review it."


@dataclass(frozen=True)
class Reviewed:
    """Digests, so that the file holds nothing of a host but its name."""

    profile: str
    found: str
    wanted: str
    disruptions: tuple[Impact, ...]


@dataclass(frozen=True)
class SavedPlan:
    kind: str
    version: int
    hosts: dict[str, Reviewed]


class _Digests:
    """As `codec.digest`. What hosts of one kind share, such as a ledger, is encoded once."""

    def __init__(self) -> None:
        self._recent: OrderedDict[int, tuple[object, bytes]] = OrderedDict()

    def __call__(self, value: object) -> str:
        if isinstance(value, list):
            return hashlib.sha256(b"[%s]" % b", ".join(map(self._encoded, value))).hexdigest()
        return hashlib.sha256(self._encoded(value)).hexdigest()

    def _encoded(self, value: object) -> bytes:
        # An entry holds its value, so that no other can take its id.
        entry = self._recent.pop(id(value), None) or (
            value,
            json.dumps(codec.encode(value)).encode(),
        )
        self._recent[id(value)] = entry
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return entry[1]


def _reviewed(job: Job, digest: Callable[[object], str] = codec.digest) -> Reviewed:
    desired, snapshot = job.planned
    # The snapshot may stand in for a kind of machine, but the topology is the host's own.
    own = replace(snapshot, topology=job.found.topology or snapshot.topology)
    found = digest([fingerprint(own, digest), snapshot.values])
    disruptions = tuple(filter(job.needs, (Impact.DRAIN, Impact.REBOOT)))
    return Reviewed(digest(desired.intent), found, digest(desired), disruptions)


def require_replaceable(path: Path) -> None:
    """A slip of the hand must not cost a profile or an inventory."""
    if not os.path.exists(path) or path.is_char_device() or path.is_fifo():
        return
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        # An empty file is what mktemp leaves.
        is_empty = not path.stat().st_size
        if path.is_file() and (is_empty or json.loads(path.read_bytes())["kind"] == _KIND):
            return
    raise refusal("--out", f"{path} exists, and is not a plan", "Choose another name.")


def save(jobs: Sequence[Job], path: Path) -> None:
    """A host that could not be planned is left out, so an apply leaves it alone.

    So is one that was planned from a reference snapshot.
    """
    read, digest = (job for job in jobs if not job.found.is_reference), _Digests()
    planned = (job for job in read if job.found.plan and not job.state.error)
    text = codec.to_json(SavedPlan(_KIND, VERSION, {e.name: _reviewed(e, digest) for e in planned}))
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        with contextlib.suppress(OSError):
            os.truncate(path, 0)  # half a plan is no plan, and the next one may replace this
        raise OSError(error.errno, error.strerror, str(path)) from None


def load(path: Path) -> dict[str, Reviewed]:
    source = str(path)
    try:
        data = json.loads(read_text(path, MAX_BYTES))
        if not isinstance(data, dict) or data.get("kind") != _KIND:
            raise ValueError("`plan --out` did not write it")
        require_version(data.get("version"), VERSION, "version")
        hosts = codec.decode(SavedPlan, data).hosts
        if not hosts:
            raise ValueError("it holds no host")
        for name, each in hosts.items():
            if not all(map(_DIGEST.fullmatch, (each.profile, each.found, each.wanted))):
                raise ValueError(f"the digests of {name} are damaged")
        return hosts
    except NewerFormatError as error:
        raise newer_file(source, error) from None
    except json.JSONDecodeError as error:
        source, cause = f"{path}:{error.lineno}", f"it is not JSON ({error.msg})"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise error_at(source, f"this plan cannot be used: {cause}", _REVIEW)


def hold_to(job: Job, reviewed: Reviewed) -> None:
    """Fail a job that would do anything but what was reviewed."""
    if job.state.error or not job.found.plan:
        return
    fresh = _reviewed(job)
    added = [each.value for each in fresh.disruptions if each not in reviewed.disruptions]
    if fresh.profile != reviewed.profile:
        job.fail(f"{job.name}: its profile changed after the plan was saved\n  {_REVIEW}", True)
    elif not job.has_work:
        return  # an earlier attempt got this far
    elif fresh.found != reviewed.found:
        job.host_failed(f"it changed after the plan was saved\n{_REVIEW}")
    elif fresh.wanted != reviewed.wanted:
        why = "its disks, its Node's reservation or nodetune's version changed"
        job.host_failed(f"it would get other values than the saved plan's: {why}\n{_REVIEW}")
    elif added:
        job.host_failed(f"it now needs a {added[0]}, which the saved plan does not show\n{_REVIEW}")
