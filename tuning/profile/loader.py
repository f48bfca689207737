"""A profile file, with everything that it extends, as an intent."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuning.features.cpu.settings import require_no_partition
from tuning.features.kubelet.rules import option_clashes
from tuning.model.errors import InputError, Problem
from tuning.model.idset import format_list
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, REST, SHARED, Intent, Size
from tuning.profile.colocation_models import least_stale_after, with_switches_read
from tuning.profile.kernel_models import kernel_contradictions
from tuning.profile.models import ProfileFile
from tuning.profile.qos_models import GRANTED_CLASSES
from tuning.profile.section import nearest, validated
from tuning.profile.yaml_file import Document, load_yaml
from tuning.profile.yaml_reader import error_at

MAX_EXTENDS = 16


@dataclass(frozen=True)
class Profile:
    name: str
    intent: Intent
    document: Document

    def locate(self, error: InputError, host: str = "") -> InputError:
        """The same problems, each with its line in this profile."""
        problems, where = [], f" on {host}" if host else ""
        for each in error.problems:
            source = each.source or self.document.source_of(each.field)
            problems.append(replace(each, source=source, cause=each.cause + where))
        return InputError(*problems)


def load_profile(path: Path) -> Profile:
    document = _with_bases(path, [])
    profile = Profile(path.stem, _intent(validated(ProfileFile, document), path.stem), document)
    if problems := list(_contradictions(profile.intent)):
        raise profile.locate(InputError(*problems))
    return profile


def _with_bases(path: Path, chain: list[Path]) -> Document:
    document = with_switches_read(load_yaml(path))
    base = document.data.get("extends")
    if type(base) not in (str, int):  # absent, or validation will refuse it
        return document
    chain, source = [*chain, path], document.source_of("extends")
    base_path = Path(os.path.normpath(path.parent / str(base).strip()))
    if not os.path.isfile(base_path):
        fix = "Give a path relative to this profile."
        raise error_at(source, f"there is no file {base_path}", fix, "extends")
    if any(base_path.samefile(each) for each in chain):
        cycle = " → ".join(map(str, [*chain, base_path]))
        raise error_at(source, f"a cycle: {cycle}", "Remove one of these `extends`.", "extends")
    if len(chain) >= MAX_EXTENDS:
        cause = f"more than the limit of {MAX_EXTENDS} profiles in a chain"
        raise error_at(source, cause, "Merge some.", "extends")
    parent = _with_bases(base_path, chain)
    data, sources = _merged(parent.data, document.data), {**parent.sources, **document.sources}
    return Document(data, sources, parent.problems + document.problems)


def _merged(base: Any, own: Any) -> Any:
    """A null stays until validation, which must see a misspelt key even if it has no value."""
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return {**base, **{key: _merged(base.get(key), value) for key, value in own.items()}}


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
        metrics_address=file.agent.metrics or None,
        metrics_folder=file.agent.metrics_folder,
        qos=file.qos.to_intent(),
        colocation=file.colocation.to_intent(file.agent.period),
        kernel=file.kernel.to_intent(),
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
