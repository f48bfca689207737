"""A fleet's plan as a pull request's comment."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tuning.fleet.job import Job
from tuning.fleet.offline.comparison import Baseline, changed_sections, changing
from tuning.fleet.offline.sides import Side, sides
from tuning.fleet.views import alike, cpu_map, gfm
from tuning.fleet.views.overview import Overview, names
from tuning.fleet.views.plan import rules
from tuning.fleet.views.wording import IMPACTS
from tuning.model.errors import LONGEST_MESSAGE, one_line
from tuning.model.quantity import counted
from tuning.model.setting import Change, Kind

MARK = "<!-- nodetune plan -->"  # by which a workflow finds the comment to replace
MAX_BYTES = 65_000  # GitHub takes 65,536 characters
_MAX_NAMES = 20
_MAX_ERROR = 4000
_LENGTHS = (100_000, 1000, 600, 300, 100, 30, 10, 3, 1)  # of the overview's lists, tried in turn
_PODS_UNKNOWN = "Pods are unknown offline"  # the overview says that, with the causes
_FILES = (Kind.FILE, Kind.PROGRAM, Kind.LINK)


@dataclass(frozen=True)
class _Part:
    """Some hosts' share of the comment, in forms from the shortest to the fullest."""

    hosts: int
    forms: tuple[str, ...]


def comment(
    jobs: Sequence[Job],
    with_diff: bool,
    baseline: Baseline | None,
    limit: int = MAX_BYTES,
    inventories: Sequence[str] = (),
    origins: Mapping[str, str] | None = None,
) -> str:
    """`origins` say which of the `inventories` has each host."""
    overview = Overview(jobs, baseline, origins if origins and inventories[1:] else {})
    changed = changing(jobs, baseline)
    looks = alike.once_per_plan(lambda job: _looks(job, with_diff, baseline))
    groups = alike.grouped(changed, lambda job: (overview.impact(job.name), looks(job)))
    groups.sort(key=lambda group: (overview.rank(group[0].name), -len(group)))
    parts = [_error_part(group) for group in alike.by_error(jobs)]
    parts += [_change_part(each, overview.impact(each[0].name), looks(each[0])) for each in groups]
    against = f", against {gfm.code(baseline.name)}" if baseline else ""
    verdict = f"**{len(changed)} of {counted(len(jobs), 'host')} would change**{against}."
    head = f"{_head(inventories)}\n\n{verdict} {overview.counts()}"
    openings = (
        "\n\n".join([head, *overview.sections(most), *_notes(baseline, most)]) for most in _LENGTHS
    )
    # The rest is for errors, and the first groups' maps.
    opening = next((each for each in openings if _size(each) <= limit * 0.85 - 200), head)
    return _fitted(opening, parts, limit)


def refusal_comment(message: str, inventories: Sequence[str] = ()) -> str:
    why = gfm.block([gfm.cut(message, 10_000)])
    return f"{_head(inventories)}\n\n**Nothing could be planned.**\n\n{why}\n"


def _head(inventories: Sequence[str]) -> str:
    named = f" for {alike.abridged(inventories, _MAX_NAMES, gfm.code)}" if inventories else ""
    return f"{MARK}\n## nodetune plan{named}"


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


def _notes(baseline: Baseline | None, most: int) -> Iterator[str]:
    if baseline and baseline.left:
        left = names(baseline.left, most)
        yield f"No longer in the inventory, and tuned until `nodetune remove`: {left}"
    if baseline and baseline.notes:
        yield gfm.block([gfm.cut("\n".join(baseline.notes), _MAX_ERROR)])


def _names(group: Sequence[Job]) -> str:
    return names([job.name for job in group], _MAX_NAMES)


def _error_part(group: Sequence[Job]) -> _Part:
    title = f"### Error on {counted(len(group), 'host')}\n\n{_names(group)}"
    error = gfm.block([gfm.cut(str(group[0].state.error), _MAX_ERROR)])
    return _Part(len(group), (f"{title}\n\n{error}",))


def _change_part(group: Sequence[Job], impact: str, looks: tuple[str, ...]) -> _Part:
    profile, *sections = looks
    head = f"### {counted(len(group), 'host')}: {profile}, {impact}\n\n{_names(group)}"
    forms = ("\n\n".join(filter(None, [head, *sections[:end]])) for end in range(len(looks)))
    return _Part(len(group), tuple(forms))


def _looks(job: Job, with_diff: bool, baseline: Baseline | None) -> tuple[str, ...]:
    """The profile, and then sections from the most telling to the least."""
    assert job.profile, "only a job with a profile is commented on"
    before, after = sides(job, baseline.hardware.get(job.name) if baseline else None)
    sections = ", ".join(map(gfm.code, changed_sections(job)))
    edited = f" The profile changes in {sections}." if sections else ""
    about = [f"{cpu_map.summary(after.topology)}.{edited}", _maps(before, after), *_rules(job)]
    if warnings := [each for each in job.found.warnings if not each.startswith(_PODS_UNKNOWN)]:
        about.append(gfm.block(f"! {one_line(each, LONGEST_MESSAGE)}" for each in warnings))
    values = [each for each in job.found.changes if each.target.kind not in _FILES]
    files = [each for each in job.found.changes if each.target.kind in _FILES]
    lines = [line for each in files for line in _file_lines(each, with_diff)]
    table = gfm.folded(counted(len(values), "setting"), _table(values)) if values else ""
    diffs = gfm.folded(counted(len(files), "file"), gfm.block(lines, "diff")) if files else ""
    return gfm.code(job.profile.name), "\n\n".join(about), table, diffs


def _maps(before: Side, after: Side) -> str:
    def drawn(side: Side) -> list[str]:
        allocation = side.desired.allocation
        lines = cpu_map.allocation_lines(side.topology, allocation) if allocation else []
        return [line.plain.rstrip() for line in lines] or ["  untuned"]

    if before.sets == after.sets:
        return gfm.block(["CPUs, unchanged", *drawn(after)])
    return gfm.block(["Before", *drawn(before), "", "After", *drawn(after)])


def _rules(job: Job) -> Iterator[str]:
    """What the plan says under its map, such as I/O limits, which are no settings."""
    desired, snapshot = job.planned
    before, after = (list(rules(job, each)) for each in (snapshot.ledger.current, desired))
    lines = [f"-  {line}" for line in before if line not in after]
    lines += [f"+  {line}" for line in after if line not in before]
    if lines:
        yield gfm.block(lines, "diff")


def _table(changes: Sequence[Change]) -> str:
    def row(change: Change) -> list[str]:
        texts = str(change.target), change.before, change.after
        why = gfm.code(change.reason) if change.reason else ""
        return [
            *(gfm.code(each) if each else "unset" for each in texts),
            IMPACTS[change.impact],
            why,
        ]

    ordered = sorted(changes, key=lambda each: -list(IMPACTS).index(each.impact))
    return gfm.table(("Setting", "Before", "After", "Impact", "Why"), map(row, ordered))


def _file_lines(change: Change, with_diff: bool) -> Iterator[str]:
    sign = "+" if change.before is None else "-" if change.after is None else "!"
    yield f"{sign} {change.target}"
    if with_diff and change.target.kind is Kind.FILE:
        before, after = ((text or "").splitlines() for text in (change.before, change.after))
        yield from list(difflib.unified_diff(before, after, lineterm=""))[2:]
