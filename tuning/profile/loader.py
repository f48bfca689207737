"""A profile file, with everything that it extends and a host's overrides, as an intent."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuning.features.cpu.settings import require_no_partition
from tuning.features.kubelet.rules import option_clashes
from tuning.model.errors import InputError, Problem
from tuning.model.idset import format_list
from tuning.model.intent import (
    ISOLATED,
    POOL_SUFFIX,
    RECLAIMED,
    RESERVED,
    REST,
    SHARED,
    Intent,
    Size,
)
from tuning.profile.bases import MAX_EXTENDS, with_bases
from tuning.profile.colocation_models import least_stale_after
from tuning.profile.kernel_models import kernel_contradictions
from tuning.profile.layers import Overrides, Value, leaves, merged
from tuning.profile.models import ProfileFile
from tuning.profile.qos_models import GRANTED_CLASSES
from tuning.profile.section import UNKNOWN_KEY, nearest, validated
from tuning.profile.yaml_file import Document

__all__ = ["MAX_EXTENDS", "Profile", "ProfileLoader", "load_profile"]

_LONGEST_COUNTED_POOL = 63 - len(POOL_SUFFIX)  # Kubernetes' limit, for a resource's name


@dataclass(frozen=True)
class Profile:
    name: str
    intent: Intent
    document: Document  # with the overrides merged in
    overrides: tuple[Overrides, ...] = ()
    files: Document | None = None  # without them

    def locate(self, error: InputError, host: str = "") -> InputError:
        """The same problems, each with its line in this profile."""
        problems, where = [], f" on {host}" if host else ""
        for each in error.problems:
            source = each.source or self.document.source_of(each.field)
            problems.append(replace(each, source=source, cause=each.cause + where))
        return InputError(*(_naming(self.overrides, each) for each in problems))

    def without_overrides(self) -> "Profile":
        """Raises InputError where its files are not valid alone."""
        return _checked(self.name, self.files or self.document)

    def values(self, with_overrides: bool = True) -> dict[str, Value]:
        """By dotted key, each value as it was written, and where."""
        document = self.document if with_overrides else self.files or self.document
        overridden = _lines_of(self.overrides)
        written = {key: each for key, each in document.data.items() if key != "extends"}
        if isinstance(parts := written.get("colocation"), dict):  # `with_switches_read`, undone
            switched = {name: each == {} for name, each in parts.items() if not each}
            written["colocation"] = {**parts, **switched}
        found = ((key, value, document.source_of(key)) for key, value in leaves(written))
        return {key: Value(value, source, source in overridden) for key, value, source in found}


class ProfileLoader:
    """Reads a profile once. Hosts with the same profile and overrides get the same object."""

    def __init__(self) -> None:
        self._files = functools.cache(with_bases)
        self.load = functools.cache(self._load)

    def _load(self, path: Path, overrides: tuple[Overrides, ...]) -> Profile:
        files = self._files(path)
        document = functools.reduce(merged, (each.document for each in overrides), files)
        document = replace(document, sources={**document.sources, "": files.sources[""]})
        try:
            return replace(_checked(path.stem, document), overrides=overrides, files=files)
        except InputError as error:
            own = self._faults(path) if overrides else ()
            named = (each if each in own else _naming(overrides, each) for each in error.problems)
            raise InputError(*named) from None

    def _faults(self, path: Path) -> tuple[Problem, ...]:
        try:
            self.load(path, ())
        except InputError as error:
            return error.problems
        return ()


def load_profile(path: Path, overrides: Sequence[Overrides] = ()) -> Profile:
    return ProfileLoader().load(path, tuple(overrides))


def own_faults(overrides: Overrides) -> list[Problem]:
    """Unknown keys and bad values, which are wrong over any profile."""
    document = overrides.document
    try:
        validated(ProfileFile, replace(document, data={"version": 1, **document.data}))
    except InputError as error:
        # A fault of a whole section, or of `until`, may be mended by another layer's keys.
        values = {key for key, value in leaves(document.data) if value != {}}
        values.discard("colocation.eviction.until")
        return [e for e in error.problems if e.field in values or e.cause == UNKNOWN_KEY]
    return []


def _checked(name: str, document: Document) -> Profile:
    profile = Profile(name, _intent(validated(ProfileFile, document), name), document)
    if problems := list(_contradictions(profile.intent)):
        raise profile.locate(InputError(*problems))
    return profile


def _lines_of(overrides: Sequence[Overrides]) -> set[str]:
    return {source for each in overrides for source in each.document.sources.values()}


def _naming(overrides: Sequence[Overrides], problem: Problem) -> Problem:
    """An override can cause a fault at a line of the profile, which is right by itself."""
    if not overrides or problem.source in _lines_of(overrides):
        return problem
    places = ", ".join(each.source for each in overrides)
    return replace(problem, fix=f"{problem.fix}\nThis is with the overrides at {places}.".strip())


def _intent(file: ProfileFile, name: str) -> Intent:
    return Intent(
        reserved=file.reserved.to_intent(),
        isolated=file.isolated.to_intent() if file.isolated else None,
        pools={name: Size(pool.amount, pool.cpuset) for name, pool in file.pools.items()},
        anchors={name: pool.anchor for name, pool in file.pools.items() if pool.anchor},
        whole_cores=file.whole_cores,
        blkio=tuple(each.to_intent() for each in file.blkio),
        pod_io=file.pod_io.to_intent(),
        reclaim_best_effort=file.qos.best_effort == "reclaimed",
        kubelet=file.kubelet.to_intent(),
        agent_period=file.agent.period,
        agent_events=file.agent.events,
        agent_nri=file.agent.nri == "auto",
        metrics_address=file.agent.metrics or None,
        metrics_folder=file.agent.metrics_folder,
        qos=file.qos.to_intent(),
        scheduler=file.scheduler.to_intent(),
        colocation=file.colocation.to_intent(file.agent.period),
        kernel=file.kernel.to_intent(),
        follow=file.follow.to_intent() if file.follow else None,
        name=name,
        options=dict(file.options()),
    )


def _contradictions(intent: Intent) -> Iterator[Problem]:
    """What would be wrong on any machine."""
    pools = {f"pools.{name}": size for name, size in {SHARED: Size(REST), **intent.pools}.items()}
    sizes = {RESERVED: intent.reserved, ISOLATED: intent.isolated or Size(), **pools}
    rests = [name for name, size in sizes.items() if size.cpus == REST]
    rests.sort(key=lambda name: name != "pools.shared")
    for name in rests[1:]:
        fix = "Give one of them a size. Shared is `rest` unless it has one."
        yield Problem(f"{name}.cpus", f"{rests[0]} is `rest` already", fix)
    lists = [(name, size.cpuset) for name, size in sizes.items() if size.cpuset]
    for index, (name, cpus) in enumerate(lists):
        for other, earlier in lists[:index]:
            if cpus & earlier:
                cause = f"CPUs {format_list(cpus & earlier)} are also in {other}"
                yield Problem(f"{name}.cpuset", cause, "Take them out of one of the two.")
    groups = {"pools": list(pools.values()), ISOLATED: [sizes[RESERVED], sizes[ISOLATED]]}
    for field, group in groups.items():
        total = sum(size.cpus.percent or 0 for size in group if size.cpus)
        if total > 100:
            fix = "Keep them within 100%."
            yield Problem(field, f"the percentages add up to {float(total):g}%", fix)
    grantable = [*GRANTED_CLASSES, *sorted(intent.pools.keys() - {SHARED, RECLAIMED})]
    for name in intent.qos.namespaces:
        if name not in grantable:
            fix = nearest(name, grantable)
            yield Problem(f"qos.namespaces.{name}", "this is nothing that needs a grant", fix)
    for index, rule in enumerate(intent.qos.rules):
        if rule.pool not in (None, SHARED, RECLAIMED, *intent.pools):
            fix = nearest(str(rule.pool), [SHARED, *intent.pools])
            yield Problem(f"qos.rules.{index}.pool", f"there is no pool {rule.pool}", fix)
    for name in intent.pools if intent.scheduler.pools else ():
        if len(name) > _LONGEST_COUNTED_POOL:
            cause = "with scheduler.pools, this name is too long for the Node's resource"
            yield Problem(f"pools.{name}", cause, f"Keep to {_LONGEST_COUNTED_POOL} characters.")
    batch, period = intent.colocation.batch, intent.agent_period
    if batch and batch.stale_after < (least := least_stale_after(period)):
        cause = f"{batch.stale_after:g}s is less than three times agent.period, {period:g}s"
        fix = f"Write {least:g}s or more, or leave it out."
        yield Problem("colocation.batch.staleAfter", cause, fix)
    yield from kernel_contradictions(intent)
    kubelet = intent.kubelet
    yield from option_clashes(kubelet.cpu_policy, kubelet.cpu_options, kubelet.topology_policy)
    if kubelet.cpu_policy == "static":
        try:
            require_no_partition(intent)
        except InputError as error:
            yield from error.problems
