"""How a pull request's comment opens: a row for each group of like hosts, and who is at risk."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tuning.features.cpu.changes import numa_moves
from tuning.fleet.job import Job
from tuning.fleet.offline.comparison import Baseline, changing
from tuning.fleet.offline.risks import drain_risks
from tuning.fleet.offline.sides import Side, sides
from tuning.fleet.views import alike, gfm
from tuning.fleet.views.wording import shielding
from tuning.model.idset import format_list
from tuning.model.quantity import GIB, counted, format_millis, parse_bytes
from tuning.model.setting import Impact
from tuning.model.topology import HUGE_PAGES

# What can be said of a host, in the order of the comment: the gravest first.
ERROR, REBOOT, DRAIN, MAY_DRAIN, RESTART = (
    "error",
    "reboot",
    "drain",
    "may drain",
    "kubelet restart",
)
MOVE, HARDWARE, LIVE = "NUMA node change", "hardware changed", "live"
PARTLY, EXEMPT, UNCHANGED = "partly exempt", "exempt", "unchanged"
_ORDER = ERROR, REBOOT, DRAIN, MAY_DRAIN, RESTART, MOVE, HARDWARE, LIVE, PARTLY, EXEMPT, UNCHANGED
_UNLISTED = ERROR, LIVE, UNCHANGED
_COLUMNS = "Hosts", "CPU sets", "Allocatable", "Huge pages", "Impact"
_NAMES_IN_A_ROW = 6
_UNSEEN = (
    "Whether a host needs a drain depends on its pods, which are unknown offline. `apply` sees "
    "them, and refuses a drain without `--allow drain`."
)


@dataclass(frozen=True)
class _Facts:
    """Of one plan, which many hosts may share."""

    sides: tuple[Side, Side]
    sets: str
    cpus: str
    pages: str
    marks: dict[str, str]


@dataclass(frozen=True)
class _Host:
    name: str
    profile: str
    marks: dict[str, str]  # each with its causes
    cells: tuple[str, ...] = ("", "", "")  # sets, allocatable CPUs and huge pages
    memory: tuple[int | None, ...] = (None, None)  # allocatable, before and after


class Overview:
    def __init__(
        self, jobs: Sequence[Job], baseline: Baseline | None, origins: Mapping[str, str]
    ) -> None:
        """`origins` are the hosts' inventories, where there are several."""
        self._origins = origins
        self._baseline = baseline or Baseline("", {})
        self._changing = {job.name for job in changing(jobs, baseline)}
        self._is_offline = not any(job.found.live for job in jobs)
        self._facts = alike.once_per_plan(self._facts_of)
        self._hosts = {job.name: self._host(job) for job in jobs}
        self._groups = alike.grouped(self._hosts.values(), self._likeness)
        self._groups.sort(key=lambda group: (self.rank(group[0].name), -len(group)))

    def rank(self, name: str) -> list[int]:
        """To sort by: the gravest first."""
        return [*map(_ORDER.index, self._hosts[name].marks), len(_ORDER)]

    def impact(self, name: str) -> str:
        return ", ".join(self._hosts[name].marks)

    def counts(self) -> str:
        always = {RESTART, MAY_DRAIN if self._is_offline else DRAIN, REBOOT}
        counts = {mark: len(self._marked(mark)) for mark in _ORDER if mark not in (LIVE, MOVE)}
        shown = (mark for mark, count in counts.items() if count or mark in always)
        return " · ".join(f"{_title(mark)}: {counts[mark]}" for mark in shown)

    def sections(self, most: int) -> Iterator[str]:
        """With no more than `most` rows, lines of one kind, and names in a line."""
        yield gfm.table(_COLUMNS, (self._row(group, most) for group in self._groups[:most]))
        if rest := self._groups[most:]:
            yield f"And {counted(sum(map(len, rest)), 'more host')}, with no room for a row."
        marks = (mark for mark in _ORDER if mark not in _UNLISTED)
        if lines := [line for mark in marks for line in self._lines(mark, most)]:
            yield "\n".join(lines)
        if self._marked(MAY_DRAIN):
            yield _UNSEEN

    def _likeness(self, host: _Host) -> tuple[object, ...]:
        """Amounts of memory differ from host to host, and a row shows their range."""
        before, after = (size or 0 for size in host.memory)
        trend = before < after, before > after
        return self._origins.get(host.name), host.profile, host.cells, trend, *host.marks

    def _marked(self, mark: str) -> list[_Host]:
        return [host for host in self._hosts.values() if mark in host.marks]

    def _lines(self, mark: str, most: int) -> Iterator[str]:
        groups = alike.grouped(self._marked(mark), lambda host: host.marks[mark])
        lines = [(group, group[0].marks[mark]) for group in groups[:most]]
        if rest := [host for group in groups[most:] for host in group]:
            lines.append((rest, "for other causes"))
        for hosts, causes in lines:
            said = f": {gfm.prose(causes)}" if causes else ""
            yield f"- **{_title(mark)}** on {names([host.name for host in hosts], most)}{said}"

    def _row(self, group: Sequence[_Host], most: int) -> list[str]:
        first, listed = group[0], [host.name for host in group]
        sets, cpus, pages = first.cells
        hosts = [f"**{counted(len(group), 'host')}**, {gfm.code(first.profile)}"]
        hosts += [f"in {gfm.code(self._origins[first.name])}"] if self._origins else []
        hosts.append(names(listed, min(most, _NAMES_IN_A_ROW), "<br>"))
        memory = _move(*map(_span, zip(*(host.memory for host in group))))
        marks = (mark if mark in (LIVE, UNCHANGED) else f"**{mark}**" for mark in first.marks)
        allocatable = f"CPUs {cpus}<br>memory {memory}" if cpus else ""
        return ["<br>".join(hosts), sets, allocatable, pages, "<br>".join(marks)]

    def _host(self, job: Job) -> _Host:
        assert job.profile, "only a job with a profile is commented on"
        if job.state.error or not job.found.topology:
            return _Host(job.name, job.profile.name, {ERROR: ""})
        facts, earlier = self._facts(job), self._baseline.hardware.get(job.name)
        marks, is_changing = dict(facts.marks), job.name in self._changing
        if is_changing and not marks.keys() - {MOVE} and (job.found.changes or not earlier):
            marks[LIVE] = ""
        if earlier:
            marks[HARDWARE] = "; ".join(earlier.differences)
        if shields := self._baseline.shields.get(job.name):
            marks[PARTLY if is_changing else EXEMPT] = shielding(shields)
        marks = {mark: marks[mark] for mark in _ORDER if mark in marks} or {UNCHANGED: ""}
        total = job.found.topology.memory_bytes
        totals = earlier.memory_bytes if earlier else total, total
        memory = tuple(map(Side.allocatable_memory, facts.sides, totals))
        cells = facts.sets, facts.cpus, facts.pages
        return _Host(job.name, job.profile.name, marks, cells, memory)

    def _facts_of(self, job: Job) -> _Facts:
        before, after = both = sides(job, self._baseline.hardware.get(job.name))
        changes = job.found.changes
        causes = {
            REBOOT: [each.reason for each in changes if each.impact is Impact.REBOOT],
            DRAIN: [each.reason for each in changes if each.impact is Impact.DRAIN],
            MAY_DRAIN: drain_risks(job),
            RESTART: ["" for each in changes if each.restarts_kubelet],
        }
        marks = {mark: "; ".join(dict.fromkeys(each)) for mark, each in causes.items() if each}
        if moves := numa_moves(before.desired, after.desired, after.topology, before.topology):
            marks[MOVE] = " ".join(moves)
        cpus = _move(*(format_millis(side.allocatable_millis) for side in both))
        return _Facts(both, _sets(before, after), cpus, _pages(before, after), marks)


def names(hosts: Sequence[str], most: int, between: str = ", ") -> str:
    """As `alike.abridged`, but the reader learns how many there are."""
    ranges = alike.folded(hosts)
    rest = [f"and more, {len(hosts)} in all"] if ranges[most:] else []
    return between.join([*map(gfm.code, ranges[:most]), *rest])


def _title(mark: str) -> str:
    return mark[0].upper() + mark[1:]


def _move(before: str, after: str) -> str:
    return after if before == after else f"{before} → **{after}**"


def _span(sizes: Sequence[int | None]) -> str:
    known = [size for size in sizes if size is not None]
    ends = dict.fromkeys(f"{round(end(known) / GIB, 1):g}Gi" for end in (min, max) if known)
    return " to ".join(ends) or "unknown"


def _sets(before: Side, after: Side) -> str:
    def shown(side: Side, name: str) -> str:
        return gfm.code(format_list(side.sets[name])) if name in side.sets else "none"

    return "<br>".join(
        f"{gfm.prose(name)} {_move(shown(before, name), shown(after, name))}"
        for name in {**after.sets, **before.sets}
    )


def _pages(before: Side, after: Side) -> str:
    def shown(side: Side) -> str:
        pools: dict[tuple[str, int], set[int]] = {}
        for node in side.topology.nodes:
            for name, size in sorted(node.hugepages.items()):
                pools.setdefault((name.removeprefix(HUGE_PAGES), size), set()).add(node.id)
        return (
            ", ".join(
                f"{size // parse_bytes(page)} × {gfm.prose(page)} on "
                f"{'each of nodes' if len(nodes) > 1 else 'node'} {format_list(nodes)}"
                for (page, size), nodes in pools.items()
            )
            or "none"
        )

    return _move(shown(before), shown(after))
