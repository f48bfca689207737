"""What a published profile may ask of a node. Writing a ConfigMap must not be root on it."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from tuning.features.kernel import sysctls
from tuning.model.errors import InputError, Problem
from tuning.model.follow import Follow
from tuning.model.intent import Intent
from tuning.model.kernel import key_of
from tuning.model.setting import Change, Impact

SETS_FOLLOW = Problem(
    "follow",
    "a published profile cannot set this",
    "Put it in the node's own profile, which may extend this one.",
)
_NEEDS = {
    Impact.LIVE: "a live change",
    Impact.KUBELET_RESTART: "a restart of kubelet",
    Impact.DRAIN: "a drain",
    Impact.REBOOT: "a reboot",
}


class _Claim(NamedTuple):
    """One thing that a profile sets, and that `follow` has a list for."""

    field: str
    list_key: str
    name: str
    value: object = None


def adopted(published: Intent, name: str, owners: Intent) -> Intent:
    """The published profile under the `follow` of `owners`. Raises InputError if it oversteps."""
    assert owners.follow, "only a node that follows takes a published profile"
    if problems := list(oversteps(published, owners)):
        raise InputError(*problems)
    return replace(published, name=name, follow=replace(owners.follow, source=name))


def oversteps(published: Intent, owners: Intent) -> Iterator[Problem]:
    """What `owners` has already may stay as it is."""
    if published.follow:
        yield SETS_FOLLOW
    follow, held = owners.follow or Follow(), {each[1:] for each in _claims(owners)}
    lists = {
        "sysctls": follow.sysctls,
        "bootArguments": follow.boot_arguments,
        "paths": follow.paths,
        "metrics": follow.metrics,
    }
    for claim in _claims(published):
        if claim[1:] not in held and not _is_listed(claim, lists[claim.list_key]):
            fix = f"Leave it out, or have the node's owner list it in `follow.{claim.list_key}`."
            yield Problem(claim.field, f"the node's `follow` does not allow {claim.name}", fix)
    for name, value in published.kernel.sysctls.items():
        cause, _, fix = sysctls.objection(name, value).partition("\n")
        if cause:
            yield Problem(f"kernel.sysctls.{name}", cause, fix)


def _is_listed(claim: _Claim, globs: Sequence[str]) -> bool:
    if claim.list_key == "paths" and posixpath.normpath(claim.name) != (
        claim.name.rstrip("/") or "/"
    ):
        return False  # or /data/* would match /data/../etc
    names = [claim.name]
    if claim.list_key == "bootArguments":
        names.append(claim.name.partition("=")[0])
        names.append(key_of(claim.name))
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def _claims(intent: Intent) -> Iterator[_Claim]:
    kernel, boot = intent.kernel, intent.kernel.boot
    preset = sysctls.LOW_LATENCY if kernel.low_latency else {}
    for name, value in {**preset, **kernel.sysctls}.items():
        field = f"kernel.sysctls.{name}" if name in kernel.sysctls else "kernel.lowLatency"
        yield _Claim(field, "sysctls", name, value)
    for key, setting in {
        "nohz_full": boot.nohz_full,
        "rcu_nocbs": boot.rcu_nocbs,
        "irqaffinity": boot.irq_affinity,
        "isolcpus": boot.isolcpus,
        "default_hugepagesz": boot.default_huge_page_bytes,
    }.items():
        if setting:
            yield _Claim("kernel.boot", "bootArguments", key, setting)
    if pages := tuple(each for each in kernel.huge_pages if each.at_boot):
        yield _Claim("kernel.hugePages", "bootArguments", "hugepages", pages)
    for word in boot.arguments:
        yield _Claim("kernel.boot.arguments", "bootArguments", word)
    for index, entry in enumerate(intent.blkio):
        path = f"/dev/{entry.name}" if entry.selector == "volumeGroup" else entry.name
        yield _Claim(f"blkio.{index}.{entry.selector}", "paths", path)
    if intent.metrics_folder:
        yield _Claim("agent.metricsFolder", "paths", intent.metrics_folder, "written")
    if intent.metrics_address not in (None, Intent.metrics_address):
        yield _Claim("agent.metrics", "metrics", str(intent.metrics_address))


def why_it_waits(changes: Sequence[Change], overdue: Sequence[Change], follow: Follow) -> str:
    """Empty if it goes in by itself. A reboot that is `overdue` already is not this change's."""
    new = (each for each in changes if each.impact is not Impact.REBOOT or each not in overdue)
    impacts = {Impact.LIVE, *(each.impact for each in new)}.difference(follow.allow)
    if not impacts:
        return ""
    needs = _NEEDS[max(impacts, key=list(Impact).index)]
    return f"it needs {needs}, which is not in `follow.allow`"
