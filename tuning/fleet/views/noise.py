"""A noise report as lines of text."""

from collections.abc import Iterator, Sequence

from tuning.features.noise.report import NoiseReport, Role, Runner, Tally
from tuning.model.idset import format_list
from tuning.model.noise import Source

_MOST_ROWS = 8  # of each kind
_Row = Sequence[str]


def noise_lines(report: NoiseReport, in_full: bool = False) -> Iterator[str]:
    noise, most = report.noise, None if in_full else _MOST_ROWS
    yield from ("", f"  On CPUs {format_list(noise.cpus)}, in {noise.seconds:.1f} s:", "")
    roles = [role.name for role in Role]
    heading = ["CPU", "TICKS", "INTERRUPTS", "SOFTIRQS", *roles, "UNATTRIBUTED"]
    cpus = [[str(cpu), *_tally(report.tally(frozenset({cpu})))] for cpu in sorted(noise.cpus)]
    yield from _table("<>>>>>>>", heading, [*cpus, ["all", *_tally(report.tally(noise.cpus))]])
    groups = [[each for each in report.runners if each.role is role] for role in Role]
    tasks = [_task(each) for group in groups for each in group[:most]]
    yield from _table("<<>><<", ["ROLE", "TASK", "PID", "TIME", "CPUS", "POD"], tasks)
    left_out = len(report.runners) - len(tasks)
    for title, sources in (("INTERRUPT", report.interrupts), ("SOFTIRQ", report.softirqs)):
        rows = [_source(each) for each in sources[:most]]
        yield from _table("<><", [title, "COUNT", "CPUS"], rows)
        left_out += len(sources) - len(rows)
    if any(each.task.is_estimate for group in groups for each in group[:most]):
        yield "  ~ marks an estimate: that task may also run on other CPUs."
    if left_out:
        yield f"  Add -v for the {left_out} smaller ones."


def _time(nanos: int) -> str:
    if nanos >= 999_950_000:
        return f"{nanos / 1e9:.2f} s"
    return f"{nanos / 1e6:.1f} ms" if nanos >= 50_000 else "<0.1 ms" if nanos else "0"


def _tally(tally: Tally) -> _Row:
    ticks = "unknown" if tally.ticks is None else str(tally.ticks)
    times = [*(tally.nanos[role] for role in Role), tally.unattributed_nanos]
    return [ticks, str(tally.interrupts), str(tally.softirqs), *map(_time, times)]


def _task(runner: Runner) -> _Row:
    task = runner.task
    time = f"{'~' if task.is_estimate else ''}{_time(runner.nanos)}"
    return [runner.role.value, task.name, str(task.pid), time, format_list(task.nanos), runner.pod]


def _source(source: Source) -> _Row:
    name = source.name if source.name == source.key else f"{source.name} ({source.key})"
    return [name, str(source.total), format_list(source.counts)]


def _table(alignments: str, heading: _Row, rows: Sequence[_Row]) -> Iterator[str]:
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(heading, *rows)]
    for row in (heading, *rows):
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths))
        yield f"  {'  '.join(cells)}".rstrip()
    yield ""
