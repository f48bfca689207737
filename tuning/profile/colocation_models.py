"""The keys of the profile's `colocation` section."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Optional

from pydantic import Field, ValidationInfo, field_validator

from tuning.model.errors import Problem
from tuning.model.intent import Batch, BatchRule, Colocation, Eviction, Suppression
from tuning.profile.class_models import Share
from tuning.profile.section import Section
from tuning.profile.values import AnyCase, duration, percentage, truth
from tuning.profile.yaml_file import Document

STALE_ROUNDS = 3  # one late round must not withdraw the offer
EVICTION_GAP = 2

Overcommit = Annotated[float, percentage(0, 400)]
Policy = Annotated[Literal["usage", "request", "maxUsageRequest"], AnyCase()]


def _percent(default: float) -> Any:
    """As text, so that the schema and the reference show the sign."""
    return Field(f"{default:g}%", validate_default=True)


def _part() -> Any:
    words = "^(true|yes|on|false|no|off)$"
    schema: dict[str, Any] = {"type": ["object", "boolean", "string"], "pattern": words}
    return Field(None, json_schema_extra=schema)


class BatchSection(Section):
    """Offer idle capacity to the scheduler, as extended resources: capacity × threshold −
    production − max(system, reserved)."""

    cpu_threshold: Overcommit = _percent(Batch.cpu.threshold)
    """How much of the CPU all work together may fill. Above 100% overcommits."""
    memory_threshold: Overcommit = _percent(Batch.memory.threshold)
    """How much of the memory all work together may fill."""
    cpu_policy: Policy = "usage"
    """What a production pod is charged: its CPU usage, its request, or the larger."""
    memory_policy: Policy = "usage"
    """The same for memory."""
    max_cpu: Optional[Share] = None
    """Never offer more than this share of the CPU."""
    max_memory: Optional[Share] = None
    """Never offer more than this share of the memory."""
    names: Annotated[Literal["koordinator", "katalyst"], AnyCase()] = "koordinator"
    """Whose resource names to use: `kubernetes.io/batch-*`, or
    `resource.katalyst.kubewharf.io/reclaimed_*`."""
    window: Annotated[float, duration(5, 3600)] = Batch.window
    """Usage is averaged over this long, from 5s to 1h."""
    damping: Annotated[float, percentage(0, 50)] = _percent(Batch.damping)
    """A smaller change is not published."""
    stale_after: Optional[Annotated[float, duration(0.3, 86400)]] = None
    """With no sample for this long, offer nothing new. At least three times `agent.period`; by
    default that or 2m, whichever is longer."""

    def to_intent(self, period: float) -> Batch:
        return Batch(
            cpu=BatchRule(self.cpu_threshold, self.cpu_policy, self.max_cpu),
            memory=BatchRule(self.memory_threshold, self.memory_policy, self.max_memory),
            names=self.names,
            window=self.window,
            damping=self.damping,
            stale_after=self.stale_after or max(Batch.stale_after, least_stale_after(period)),
        )


class SuppressionSection(Section):
    """Fit reclaimed pods' CPU into what other work leaves, every round."""

    threshold: Share = _percent(Suppression.threshold)
    """Reclaimed pods get what other work leaves of this share of the CPU."""
    policy: Annotated[Literal["cpuset", "quota"], AnyCase()] = "cpuset"
    """Hold them to it by their CPUs, or by a CFS quota."""
    minimum: Optional[Share] = None
    """They keep at least this share of the CPU."""


class EvictionSection(Section):
    """Evict reclaimed pods when the node runs short of memory."""

    memory_threshold: Annotated[float, percentage(1, 100)] = _percent(Eviction.memory_threshold)
    """Start when this share of the memory is in use."""
    until: Optional[Share] = None
    """Stop at this share, which must be lower. By default, 2 points lower."""

    @field_validator("until")
    @classmethod
    def _lower(cls, until: float, info: ValidationInfo) -> float:
        start = info.data.get("memory_threshold")  # absent if it was refused
        if start is not None and until >= start:
            fix = f"Lower it, or leave it out for {_until(start):g}%."
            raise ValueError(f"{until:g}% is not below memoryThreshold, {start:g}%\n{fix}")
        return until

    def to_intent(self) -> Eviction:
        start = self.memory_threshold
        return Eviction(start, _until(start) if self.until is None else self.until)


class ColocationSection(Section):
    """Run batch work on what production leaves idle. Each part is off unless present; `true` or
    `{}` turns it on with its defaults, and `false` turns it off."""

    batch: Optional[BatchSection] = _part()
    suppression: Optional[SuppressionSection] = _part()
    eviction: Optional[EvictionSection] = _part()

    def to_intent(self, period: float) -> Colocation:
        held = self.suppression
        return Colocation(
            batch=self.batch.to_intent(period) if self.batch else None,
            suppression=Suppression(held.threshold, held.policy, held.minimum) if held else None,
            eviction=self.eviction.to_intent() if self.eviction else None,
        )


def _until(start: float) -> float:
    return max(0.0, round(start - EVICTION_GAP, 6))


def least_stale_after(period: float) -> float:
    return round(STALE_ROUNDS * period, 6)  # or three times 0.1 would exceed 0.3


def with_switches_read(document: Document, has_base: bool = False) -> Document:
    """One file, with `true` as `{}` and `false` as null, so that they merge as those do.

    A key with no value looks like "on" and is null, so it is refused. A null that is written
    out may remove what a base has.
    """
    section, problems = document.data.get("colocation", False), list(document.problems)
    has_base |= "extends" in document.data

    def is_empty(field: str, value: Any) -> bool:
        return value is None and (field in document.blanks or not has_base)

    def refuse(field: str, cause: str, fix: str) -> None:
        problems.append(Problem(field, cause, fix, document.source_of(field)))

    if section == {} or is_empty("colocation", section):
        fix = "Add `batch: true`, `suppression: true` or `eviction: true` under it, or remove it."
        refuse("colocation", "this section turns nothing on", fix)
    if not isinstance(section, dict):
        return replace(document, problems=tuple(problems))
    parts = dict(section)
    for name in section.keys() & ColocationSection.model_fields:
        if is_empty(f"colocation.{name}", parts[name]):
            fix = f"Write `{name}: true` for the defaults, or `{name}: false` to have it off."
            refuse(f"colocation.{name}", "a key with no value turns nothing on", fix)
        elif (is_on := truth(parts[name])) is not None:
            parts[name] = {} if is_on else None
    return replace(document, data={**document.data, "colocation": parts}, problems=tuple(problems))
