"""--against: the target's hosts and profiles as an earlier revision has them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tuning.cli.targets import Target
from tuning.fleet.inventory.formats import read_hosts
from tuning.fleet.inventory.hosts import Host
from tuning.fleet.inventory.node_groups import recorded_nodes
from tuning.fleet.offline.comparison import Baseline
from tuning.fleet.offline.revision import Revision, checked_out
from tuning.model.errors import InputError, refusal
from tuning.profile.loader import Profile, load_profile


def read_baseline(name: str, target: Target, hosts: Sequence[Host]) -> Baseline:
    """A fault at that revision is only noted, or the change that mends it could not be planned."""
    anchor = target.profile if target.is_one_machine else target.inventory_path
    if anchor is None:
        raise refusal("--against", "a comparison needs a profile", "Add -p PROFILE.")
    notes: list[str] = []
    with checked_out(name, anchor) as revision:

        def note(error: InputError) -> None:
            notes.append(revision.described(str(error).partition("\n")[0]))

        @functools.cache
        def profile_then(path: Path) -> Profile | None:
            if revision.then(path) == path and not path.is_relative_to(revision.copy):
                notes.append(f"{path} is outside the repository, so it counts as unchanged.")
            try:
                return load_profile(revision.then(path))
            except InputError as error:
                note(error)
                return None

        try:
            earlier = hosts if target.is_one_machine else _hosts_then(revision, target)
        except InputError as error:
            note(error)
            earlier = []
        profiles = {
            host.name: profile_then(host.profile) if host.profile else None for host in earlier
        }
    present = {host.name for host in hosts}
    left = tuple(each for each, profile in profiles.items() if profile and each not in present)
    return Baseline(name, profiles, left, tuple(notes))


def _hosts_then(revision: Revision, target: Target) -> list[Host]:
    path = revision.then(target.inventory_path)
    if not path.exists():
        raise refusal("", f"{revision.name} has no {target.inventory_path}.")
    finder = functools.partial(recorded_nodes, path.parent / "snapshots")
    hosts = read_hosts(path, finder, lambda _: None)
    return [replace(host, profile=host.profile or target.profile) for host in hosts]
