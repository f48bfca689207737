"""A profile file, with everything that it extends, as an intent."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuning.features.cpu.settings import require_no_partition
from tuning.features.kubelet.rules import option_clashes
from tuning.model.errors import InputError, Problem
from tuning.model.idset import format_list
from tuning.model.intent import (
    DEDICATED,
    ISOLATED,
    RECLAIMED,
    RESERVED,
    REST,
    SHARED,
    SYSTEM,
    Intent,
    Isolated,
    KubeletIntent,
    Reserved,
    Size,
)
from tuning.profile.colocation_models import least_stale_after, with_switches_read
from tuning.profile.kernel_models import kernel_contradictions
from tuning.profile.models import IsolatedSection, KubeletSection, ProfileFile
from tuning.profile.section import Section, nearest, validated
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
        return InputError(
            *(
                replace(
                    each,
                    source=each.source or self.document.source_of(each.field),
                    cause=f"{each.cause} on {host}" if host else each.cause,
                )
                for each in error.problems
            )
        )


def load_profile(path: Path) -> Profile:
    document = _with_bases(path, [])
    profile = Profile(path.stem, _intent(validated(ProfileFile, document), path.stem), document)
    problems = list(_contradictions(profile.intent))
    if problems:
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
    return Document(
        _merged(parent.data, document.data),
        {**parent.sources, **document.sources},
        parent.problems + document.problems,
    )


def _merged(base: Any, own: Any) -> Any:
    """A null stays until validation, which must see a misspelt key even if it has no value."""
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return {**base, **{key: _merged(base.get(key), value) for key, value in own.items()}}


def _intent(file: ProfileFile, name: str) -> Intent:
    reserved = file.reserved
    return Intent(
        reserved=Reserved(
            reserved.cpus,
            reserved.cpuset,
            reserved.memory,
            reserved.placement == "spread",
            reserved.confine,
        ),
        isolated=_isolated(file.isolated) if file.isolated else None,
        pools={name: Size(pool.cpus, pool.cpuset) for name, pool in file.pools.items()},
        whole_cores=file.whole_cores,
        blkio=tuple(each.to_intent() for each in file.blkio),
        pod_io=file.pod_io.to_intent(),
        reclaim_best_effort=file.qos.best_effort == "reclaimed",
        kubelet=_kubelet(file.kubelet),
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


def _isolated(section: IsolatedSection) -> Isolated:
    return Isolated(
        cpus=section.cpus,
        cpuset=section.cpuset,
        numa_nodes=section.numa_nodes,
        numa_node_count=section.numa_node_count,
        sockets=section.sockets,
        near=section.near,
        exclusive_memory=section.memory == "exclusive",
    )


def _options(section: Section) -> dict[str, str]:
    fields = type(section).model_fields
    return {
        str(fields[name].alias): str(value).lower() for name, value in section if value is not None
    }


def _kubelet(section: KubeletSection) -> KubeletIntent:
    return KubeletIntent(
        cpu_policy=section.cpu_manager_policy,
        cpu_options=_options(section.cpu_manager_policy_options),
        memory_policy=section.memory_manager_policy,
        topology_policy=section.topology_manager_policy,
        topology_scope=section.topology_manager_scope,
        topology_options=_options(section.topology_manager_policy_options),
        eviction_memory_bytes=section.eviction_memory,
        health_timeout=section.health_timeout,
    )


def _contradictions(intent: Intent) -> Iterator[Problem]:
    """What would be wrong on any machine."""
    pools = {f"pools.{name}": size for name, size in {SHARED: Size(REST), **intent.pools}.items()}
    sizes = {RESERVED: intent.reserved, ISOLATED: intent.isolated or Size(), **pools}
    rests = sorted(
        (name for name, size in sizes.items() if size.cpus == REST),
        key=lambda name: name != "pools.shared",
    )
    for name in rests[1:]:
        fix = "Give one of them a size. Shared is `rest` unless it has one."
        yield Problem(f"{name}.cpus", f"{rests[0]} is `rest` already", fix)
    lists = [(name, size.cpuset) for name, size in sizes.items() if size.cpuset]
    for index, (name, cpus) in enumerate(lists):
        for other, earlier in lists[:index]:
            if cpus & earlier:
                yield Problem(
                    f"{name}.cpuset",
                    f"CPUs {format_list(cpus & earlier)} are also in {other}",
                    "Take them out of one of the two.",
                )
    for field, group in (
        ("pools", list(pools.values())),
        (ISOLATED, [sizes[RESERVED], sizes[ISOLATED]]),
    ):
        total = sum(size.cpus.percent or 0 for size in group if size.cpus)
        if total > 100:
            yield Problem(
                field, f"the percentages add up to {float(total):g}%", "Keep them within 100%."
            )
    for name in intent.qos.namespaces:
        if name not in (DEDICATED, SYSTEM, *intent.pools) or name in (SHARED, RECLAIMED):
            claimable = [DEDICATED, SYSTEM, *sorted(intent.pools.keys() - {SHARED, RECLAIMED})]
            yield Problem(
                f"qos.namespaces.{name}",
                "this is nothing that needs a grant",
                nearest(name, claimable),
            )
    for index, rule in enumerate(intent.qos.rules):
        if rule.pool not in (None, SHARED, RECLAIMED, *intent.pools):
            yield Problem(
                f"qos.rules.{index}.pool",
                f"there is no pool {rule.pool}",
                nearest(str(rule.pool), [SHARED, *intent.pools]),
            )
    batch, least = intent.colocation.batch, least_stale_after(intent.agent_period)
    if batch and batch.stale_after < least:
        yield Problem(
            "colocation.batch.staleAfter",
            f"{batch.stale_after:g}s is less than three times agent.period, "
            f"{intent.agent_period:g}s",
            f"Write {least:g}s or more, or leave it out.",
        )
    yield from kernel_contradictions(intent)
    kubelet = intent.kubelet
    yield from option_clashes(kubelet.cpu_policy, kubelet.cpu_options, kubelet.topology_policy)
    if kubelet.cpu_policy == "static":
        try:
            require_no_partition(intent)
        except InputError as error:
            yield from error.problems
