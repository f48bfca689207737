"""Hosts that a reader would see the same thing for, shown once."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from tuning.fleet.job import Job

T = TypeVar("T")


def once_per_plan(describe: Callable[[Job], T]) -> Callable[[Job], T]:
    """For a description that leaves the host's name out. Offline, many jobs share one plan."""
    described: dict[Hashable, T] = {}

    def cached(job: Job) -> T:
        key = id(job.found.plan), id(job.found.snapshot), tuple(job.found.warnings)
        if key not in described:
            described[key] = describe(job)
        return described[key]

    return cached


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def by_error(jobs: Iterable[Job]) -> list[list[Job]]:
    failed = (job for job in jobs if job.state.error)
    return grouped(failed, lambda job: str(job.state.error).replace(job.name, ""))


def folded(names: Sequence[str]) -> list[str]:
    """Runs of three or more become ranges, as --limit reads them: worker-[01:40]."""
    runs: list[list[str]] = []
    for name in names:
        if runs and name in _successors(runs[-1]):
            runs[-1].append(name)
        else:
            runs.append([name])
    return [each for run in runs for each in ([_as_range(run)] if len(run) > 2 else run)]


def abridged(names: Sequence[str], most: int, show: Callable[[str], str] = str) -> str:
    ranges = folded(names)
    return ", ".join(map(show, ranges[:most])) + (" and more" if ranges[most:] else "")


def _parts(name: str) -> list[str]:
    return re.split("([0-9]{1,9})", name)


def _successors(run: list[str]) -> Iterable[str]:
    first, last = _parts(run[0]), _parts(run[-1])
    for index in range(1, len(last), 2):
        if len(run) == 1 or first[index] != last[index]:
            number = str(int(last[index]) + 1).zfill(len(first[index]))
            if len(number) < 10:
                yield "".join([*last[:index], number, *last[index + 1 :]])


def _as_range(run: list[str]) -> str:
    pairs = zip(_parts(run[0]), _parts(run[-1]))
    return "".join(first if first == last else f"[{first}:{last}]" for first, last in pairs)
