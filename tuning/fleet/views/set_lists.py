"""Each host's sets for programs: variables for a shell or a unit, and values for Helm."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from tuning.fleet.job import Job
from tuning.model.errors import refusal
from tuning.model.idset import format_list


def _lists(job: Job) -> dict[str, dict[str, str]]:
    allocation = job.planned[0].allocation
    assert allocation, "a profile always gives an allocation"
    kinds = {"cpus": allocation.cpus, "mems": allocation.mems}
    return {kind: {name: format_list(sets[name]) for name in sets} for kind, sets in kinds.items()}


def env(jobs: Sequence[Job]) -> str:
    """Shells, systemd and Docker differ on quotes and comments, so no line has or needs any."""
    scopes = [(f"{job.name}__", job) for job in jobs]
    if len(jobs) == 1:
        scopes.insert(0, ("", jobs[0]))
    lines, owners = [], dict[str, str]()
    for prefix, job in scopes:
        for kind, sets in _lists(job).items():
            for name, listed in sets.items():
                variable = re.sub("[^A-Za-z0-9]", "_", f"nodetune_{prefix}{name}_{kind}").upper()
                owner = f"{name} on {job.name}"
                if owners.setdefault(variable, owner) != owner:
                    cause = f"{owners[variable]} and {owner} would both be {variable}"
                    fix = "Rename one, choose fewer hosts with --limit, or use --format values."
                    raise refusal("--format env", cause, fix)
                lines.append(f"{variable}={listed}\n")
    return "".join(lines)


def values(jobs: Sequence[Job]) -> str:
    """All in quotes: bare, Helm would read a list `4` as a number, and a pool `no` as false."""
    lone: dict[str, Any] = _lists(jobs[0]) if len(jobs) == 1 else {}
    document = {"nodetune": {**lone, "hosts": {job.name: _lists(job) for job in jobs}}}
    return yaml.safe_dump(document, default_style='"', sort_keys=False)
