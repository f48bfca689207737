"""A fleet's plan as a pull request's comment."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tuning.fleet.job import Job
from tuning.fleet.offline.comparison import Baseline, changed_sections, changing
from tuning.fleet.views import alike, cpu_map
from tuning.fleet.views.columns import printable
from tuning.fleet.views.plan import rules
from tuning.fleet.views.wording import IMPACTS
from tuning.model.allocation import Allocation
from tuning.model.errors import LONGEST_MESSAGE, one_line
from tuning.model.quantity import counted
from tuning.model.setting import Change, Impact, Kind
from tuning.model.topology import Topology

MARK = "<!-- nodetune plan -->"  # by which a workflow finds the comment to replace
MAX_BYTES = 65_000  # GitHub takes 65,536 characters
_MAX_NAMES = 20
_MAX_ERROR = 4000
_PODS_UNKNOWN = "Pods are unknown offline"
_HEAD = f"{MARK}\n## nodetune plan"
_FILES = (Kind.FILE, Kind.PROGRAM, Kind.LINK)


@dataclass(frozen=True)
class _Part:
    """Some hosts' share of the comment, in forms from the shortest to the fullest."""

    hosts: int
    forms: tuple[str, ...]


def comment(
    jobs: Sequence[Job], with_diff: bool, baseline: Baseline | None, limit: int = MAX_BYTES
) -> str:
    changed = changing(jobs)
    looks = alike.once_per_plan(lambda job: _looks(job, with_diff))
    groups = alike.grouped(changed, looks)
    groups.sort(key=lambda group: (-_severity(group[0]), -len(group)))
    parts = [_error_part(group) for group in alike.by_error(jobs)]
    parts += [_change_part(group, looks(group[0])) for group in groups]
    return _fitted(_summary(jobs, changed, baseline), parts, limit)


def refusal_comment(message: str) -> str:
    return f"{_HEAD}\n\n**Nothing could be planned.**\n\n{_block([_cut(message, 10_000)])}\n"


def _fitted(summary: str, parts: Sequence[_Part], limit: int) -> str:
    """Every part that fits gets its shortest form; what room is left goes to the first ones."""
    room = limit - _size(summary) - 200  # for the closing note
    chosen: list[str] = []
    for part in parts:
        if _size(part.forms[0]) > room:
            break
        room -= _size(part.forms[0])
        chosen.append(part.forms[0])
    for level in range(1, max((len(part.forms) for part in parts), default=0)):
        for index, part in enumerate(parts[: len(chosen)]):
            fuller = part.forms[min(level, len(part.forms) - 1)]
            if (more := _size(fuller) - _size(chosen[index])) <= room:
                room, chosen[index] = room - more, fuller
    if chosen != [part.forms[-1] for part in parts]:
        hidden = sum(part.hosts for part in parts[len(chosen) :])
        lost = f"{counted(hidden, 'host')} and some detail are" if hidden else "Some detail is"
        chosen += [f"_{lost} left out, to fit in a comment. `--format text -v` shows everything._"]
    return "\n\n".join([summary, *chosen]) + "\n"


def _size(text: str) -> int:
    return len(text.encode()) + 2


def _summary(jobs: Sequence[Job], changed: Sequence[Job], baseline: Baseline | None) -> str:
    restarts = sum(any(each.restarts_kubelet for each in job.found.changes) for job in changed)
    drains = sum(job.needs(Impact.DRAIN) for job in changed)
    reboots = sum(job.needs(Impact.REBOOT) for job in changed)
    errors = sum(job.state.error is not None for job in jobs)
    counts = (len(changed), restarts, drains, reboots, errors, len(jobs) - len(changed) - errors)
    against = f", against {_code(baseline.name)}" if baseline else ""
    verdict = f"**{len(changed)} of {counted(len(jobs), 'host')} would change**{against}."
    columns = "| Changed | Kubelet restarts | Drains | Reboots | Errors | Unchanged |"
    lines = [_HEAD, "", verdict, "", columns, "|--:|--:|--:|--:|--:|--:|", _row(map(str, counts))]
    warnings = (job.found.warnings for job in changed)
    if unsure := sum(any(each.startswith(_PODS_UNKNOWN) for each in own) for own in warnings):
        risk = f"**up to {counted(unsure, 'host')} may need a drain**"
        lines += ["", f"{_PODS_UNKNOWN}: {risk}, if their pods are pinned or no longer fit."]
    if baseline and baseline.left:
        left = _names(baseline.left)
        lines += ["", f"No longer in the inventory, and tuned until `nodetune remove`: {left}"]
    if baseline and baseline.notes:
        lines += ["", _block([_cut("\n".join(baseline.notes), _MAX_ERROR)])]
    return "\n".join(lines)


def _severity(job: Job) -> int:
    return max((list(IMPACTS).index(change.impact) for change in job.found.changes), default=0)


def _error_part(group: Sequence[Job]) -> _Part:
    title = f"### Error on {counted(len(group), 'host')}\n\n{_names([job.name for job in group])}"
    error = _block([_cut(str(group[0].state.error), _MAX_ERROR)])
    return _Part(len(group), (f"{title}\n\n{error}",))


def _change_part(group: Sequence[Job], looks: tuple[str, ...]) -> _Part:
    title, *sections = looks
    head = f"### {counted(len(group), 'host')}: {title}\n\n{_names([job.name for job in group])}"
    forms = ("\n\n".join(filter(None, [head, *sections[:end]])) for end in range(len(looks)))
    return _Part(len(group), tuple(forms))


def _looks(job: Job, with_diff: bool) -> tuple[str, ...]:
    """A title, and then sections from the most telling to the least."""
    assert job.profile, "only a job with a profile is commented on"
    desired, snapshot = job.planned
    topology, sections = snapshot.topology, changed_sections(job)
    worst = list(IMPACTS.values())[_severity(job)]
    edited = f" The profile changes in {', '.join(map(_code, sections))}." if sections else ""
    maps = _maps(topology, snapshot.ledger.current.allocation, desired.allocation)
    overview = [f"{cpu_map.summary(topology)}.{edited}", maps, *_rules(job)]
    if job.found.warnings:
        overview.append(
            _block(f"! {one_line(each, LONGEST_MESSAGE)}" for each in job.found.warnings)
        )
    values = [each for each in job.found.changes if each.target.kind not in _FILES]
    files = [each for each in job.found.changes if each.target.kind in _FILES]
    file_lines = [line for each in files for line in _file_lines(each, with_diff)]
    table = _folded(counted(len(values), "setting"), _table(values)) if values else ""
    diffs = _folded(counted(len(files), "file"), _block(file_lines, "diff")) if files else ""
    return f"{_code(job.profile.name)}, {worst}", "\n\n".join(overview), table, diffs


def _maps(topology: Topology, before: Allocation | None, after: Allocation | None) -> str:
    def drawn(allocation: Allocation | None) -> list[str]:
        lines = cpu_map.allocation_lines(topology, allocation) if allocation else []
        return [line.plain.rstrip() for line in lines] or ["  untuned"]

    if before and after and before.cpus == after.cpus:
        return _block(["CPUs, unchanged", *drawn(after)])
    return _block(["Before", *drawn(before), "", "After", *drawn(after)])


def _rules(job: Job) -> Iterator[str]:
    """What the plan says under its map, such as I/O limits, which are no settings."""
    desired, snapshot = job.planned
    before, after = (list(rules(job, each)) for each in (snapshot.ledger.current, desired))
    lines = [f"-  {line}" for line in before if line not in after]
    lines += [f"+  {line}" for line in after if line not in before]
    if lines:
        yield _block(lines, "diff")


def _table(changes: Sequence[Change]) -> str:
    def cell(text: str | None, otherwise: str = "unset") -> str:
        return _code(text).replace("|", "\\|") if text else otherwise

    lines = ["| Setting | Before | After | Impact | Why |", "|---|---|---|---|---|"]
    for each in sorted(changes, key=lambda each: -list(IMPACTS).index(each.impact)):
        values = map(cell, (str(each.target), each.before, each.after))
        lines.append(_row([*values, IMPACTS[each.impact], cell(each.reason, "")]))
    return "\n".join(lines)


def _file_lines(change: Change, with_diff: bool) -> Iterator[str]:
    sign = "+" if change.before is None else "-" if change.after is None else "!"
    yield f"{sign} {change.target}"
    if with_diff and change.target.kind is Kind.FILE:
        before, after = ((text or "").splitlines() for text in (change.before, change.after))
        yield from list(difflib.unified_diff(before, after, lineterm=""))[2:]


def _names(names: Sequence[str]) -> str:
    return alike.abridged(names, _MAX_NAMES, _code)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]} ..."


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """Text from a file or a node is always code, so it can mention nobody and link nowhere."""
    text = _cut(" ".join(printable(text).split()), 300)
    ticks, gap = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def _block(lines: Iterable[str], language: str = "text") -> str:
    text = printable("\n".join(lines))
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"
