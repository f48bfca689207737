"""A reviewed plan, as a file: enough to tell whether a fresh plan is still the same one."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuning.engine.diff import fingerprint
from tuning.fleet.job import Job
from tuning.model import codec
from tuning.model.errors import refusal
from tuning.model.setting import Impact
from tuning.profile.yaml_reader import error_at

VERSION = 1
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


def _reviewed(job: Job) -> Reviewed:
    desired, snapshot = job.planned
    found = codec.digest([fingerprint(snapshot), snapshot.values])
    disruptions = tuple(filter(job.needs, (Impact.DRAIN, Impact.REBOOT)))
    return Reviewed(codec.digest(desired.intent), found, codec.digest(desired), disruptions)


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
    """A host that could not be planned is left out, so an apply leaves it alone."""
    hosts = {job.name: _reviewed(job) for job in jobs if job.found.plan and not job.state.error}
    path.write_text(codec.to_json(SavedPlan(_KIND, VERSION, hosts)), encoding="utf-8")


def load(path: Path) -> dict[str, Reviewed]:
    source = str(path)
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or data.get("kind") != _KIND:
            raise ValueError("`plan --out` did not write it")
        if data.get("version") != VERSION:
            raise ValueError("another version of nodetune wrote it")
        hosts = codec.decode(SavedPlan, data).hosts
        if not hosts:
            raise ValueError("it holds no host")
        return hosts
    except OSError as error:
        cause = str(error.strerror)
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
