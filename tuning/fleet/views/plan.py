"""A job as lines of text. The command line and pyinfra show the same ones."""

import difflib
import itertools
from collections.abc import Collection, Iterator, Sequence

from rich.text import Text

from tuning.features.blkio.settings import busy_shares
from tuning.features.blkio.storage_names import find
from tuning.features.pods.capacity import pool_loads
from tuning.features.pods.changes import uses_nri
from tuning.fleet.job import Job
from tuning.fleet.offline.risks import drain_risks
from tuning.fleet.views import alike, cpu_map, wording
from tuning.fleet.views.columns import printable as printable
from tuning.fleet.views.columns import styled, table, wrapped
from tuning.model.blkio import shown_limit
from tuning.model.errors import LONGEST_MESSAGE, one_line
from tuning.model.intent import BATCH_NAMES, CLASSES, RECLAIMED, BlockIo, Colocation
from tuning.model.ledger import Desired
from tuning.model.quantity import counted, format_millis
from tuning.model.setting import Change, Check, Impact, Kind, Status
from tuning.model.snapshot import Snapshot, Storage
from tuning.model.wire import Result

_IMPACT_STYLES = {Impact.LIVE: "dim", Impact.KUBELET_RESTART: "yellow"}
_SIGN_STYLES = {"+": "green", "-": "red", "~": "yellow", "@": "cyan"}
_GRAVE = "bold red"
_LONGEST_VALUE = 4000
_BY_CLASS = {
    "memory.{}.protect": "{} pods keep {:g}% of their request",
    "memory.{}.throttle": "{} pods are throttled at {:g}% of their limit",
    "burst.{}": "{} pods may save up {:g}% of their CPU quota",
}
_RESULT_STYLES = {Result.CHANGED: "green", Result.UNCHANGED: "green", Result.PENDING: "yellow"}


def heading(job: Job) -> Text:
    profile, topology = job.profile, job.found.topology
    facts = [one_line(profile.name)] if profile else []
    facts += [cpu_map.summary(topology)] if topology else []
    return Text("  ").join([styled(one_line(job.name), "bold"), *map(styled, facts)])


def error_lines(job: Job) -> list[Text]:
    return [styled(job.state.error, "red")] if job.state.error else []


def plan_lines(job: Job, with_diff: bool = False, verbose: bool = False) -> Iterator[Text]:
    if job.found.plan and job.found.snapshot:
        yield from (*wrapped(heading(job), indent=2), Text())
        yield from (*body_lines(job, with_diff, verbose), *impact_lines([job]))


def body_lines(
    job: Job, with_diff: bool, verbose: bool, said_elsewhere: Collection[wording.Row | str] = ()
) -> Iterator[Text]:
    """The map, the rules, the changes and the warnings, each followed by an empty line."""
    desired, snapshot = job.planned
    in_full = verbose or with_diff
    if not job.found.changes:
        changes = [styled("  No changes.", "green")]
    elif in_full:
        changes = list(_full_lines(job.found.changes, with_diff))
    else:
        changes = row_lines([row for row in wording.brief_rows(job) if row not in said_elsewhere])
    allocation, stated = desired.allocation, rules(job, desired, in_full)
    drawn = cpu_map.allocation_lines(snapshot.topology, allocation) if allocation else []
    ruled = [line for rule in stated for line in wrapped(styled(rule), "  ", indent=4)]
    warned = warning_lines([each for each in job.found.warnings if each not in said_elsewhere])
    for section in filter(None, (drawn, ruled, changes, warned)):
        yield from (*section, Text())


def warning_lines(warnings: Sequence[str]) -> list[Text]:
    lead = Text("  ! ", "yellow")
    texts = (styled(one_line(each, LONGEST_MESSAGE), "yellow") for each in warnings)
    return [line for text in texts for line in wrapped(text, lead)]


def impact_lines(jobs: Sequence[Job]) -> Iterator[Text]:
    """A host counts under each impact that it has, and is named under the grave ones."""
    impacts = list(zip(jobs, map(alike.once_per_plan(_impacts), jobs)))
    found = {each: [job.name for job, own in impacts if each in own] for each in wording.IMPACTS}
    rows, at_risk = [], list(_risk_rows(jobs))
    for impact, names in found.items():
        hosts, style = counted(len(names), "host"), _IMPACT_STYLES.get(impact, _GRAVE)
        if style == _GRAVE:
            hosts += f": {', '.join(alike.folded(names))}"
        elif impact is Impact.KUBELET_RESTART and not (found[Impact.DRAIN] or found[Impact.REBOOT]):
            hosts += f"; pods keep running{' unless drained' if at_risk else ''}"
        rows += at_risk if impact is Impact.DRAIN else []
        if names:
            rows.append((Text(f"Impact: {wording.IMPACTS[impact]}", style), styled(hosts), Text()))
    for lines in table(rows):
        yield from lines


def _risk_rows(jobs: Sequence[Job]) -> Iterator[tuple[Text, Text, Text]]:
    risks = alike.once_per_plan(lambda job: "; ".join(drain_risks(job)))
    for group in alike.grouped(filter(risks, jobs), risks):
        listed = ", ".join(alike.folded([one_line(job.name) for job in group]))
        said = f"{counted(len(group), 'host')}: {listed}\n{risks(group[0])}"
        yield Text("Impact: may drain", _GRAVE), styled(said), Text()


def _impacts(job: Job) -> set[Impact]:
    restarts = any(each.restarts_kubelet for each in job.found.changes)
    impacts = {each.impact for each in job.found.changes}
    return impacts | {Impact.KUBELET_RESTART} if restarts else impacts


def rules(job: Job, desired: Desired, in_full: bool = True) -> Iterator[str]:
    """What holds under the map. In brief, without what a warning or a change says as well."""
    if not (job.found.snapshot and desired.allocation and desired.intent):
        return
    for load in pool_loads(desired, job.found.snapshot, job.found.live):
        asked = "its pods are unknown"
        if load.pods is not None:
            requested = format_millis(load.requested_millis or 0)
            asked = f"{requested} requested by {counted(load.pods, 'pod')}"
        if load.name == RECLAIMED and desired.intent.colocation.is_on:
            asked = "and its pods live on what is idle"
        if load.schedulable_millis:
            asked += f"; the scheduler could place {format_millis(load.schedulable_millis)}"
        if load.resource:
            asked += f", counted as {load.resource}"
        if in_full or load.resource or load.pods is not None:
            yield f"{load.name}: {counted(load.cpus, 'CPU')}, {asked}"
    yield from _nri_lines(desired, job.found.snapshot)
    yield from _colocation_lines(desired.intent.colocation)
    yield from _class_lines(desired)
    for entry in desired.intent.blkio:
        yield from _blkio_lines(entry, job.found.snapshot.storage or Storage(), in_full)


def _nri_lines(desired: Desired, snapshot: Snapshot) -> Iterator[str]:
    is_used = uses_nri(desired, snapshot)
    if is_used:
        yield "containers: placed before they start, through NRI"
        if snapshot.system.cgroup_version == 1:
            yield "on cgroup v1, a pod that names its containers has them moved after they start"
    elif is_used is not None and desired.intent and not desired.intent.agent_nri:
        yield "containers: placed as they start, since agent.nri is off"
    elif is_used is not None:
        yield "containers: placed as they start, since the runtime offers no NRI"
        yield 'for NRI, containerd 1.7 needs [plugins."io.containerd.nri.v1.nri"] disable = false'


def _colocation_lines(rules: Colocation) -> Iterator[str]:
    """They change no setting, so the diff would not show them."""
    batch, suppression, eviction = rules.batch, rules.suppression, rules.eviction
    if batch:
        limits = f"{batch.cpu.threshold:g}% and {batch.memory.threshold:g}%"
        yield f"batch: offers {' and '.join(BATCH_NAMES[batch.names])}, up to {limits} in use"
    if suppression:
        terms = f"by {suppression.policy}, up to {suppression.threshold:g}% in use"
        yield f"suppression: reclaimed pods borrow shared CPUs {terms}"
    if eviction:
        yield f"eviction: reclaimed pods leave past {eviction.memory_threshold:g}% of memory"


def _class_lines(desired: Desired) -> Iterator[str]:
    """Nor these."""
    options = desired.intent.options if desired.intent else {}
    clauses = [
        (key.partition(".")[0], words.format(name, float(options[key.format(name)])))
        for (key, words), name in itertools.product(_BY_CLASS.items(), CLASSES)
        if key.format(name) in options and key.replace(".{}", "") not in desired.left_to_kubelet
    ]
    for section, group in itertools.groupby(clauses, lambda each: each[0]):
        yield f"{section}: {'; '.join(clause for _, clause in group)}"


def _blkio_lines(entry: BlockIo, storage: Storage, with_shares: bool) -> Iterator[str]:
    place = find(entry.selector, entry.name, storage)
    if with_shares and entry.weights and place.disks:
        shares = ", ".join(f"{n} {share:.1%}" for n, share in busy_shares(entry.weights).items())
        yield f"{entry.name}: while {' or '.join(place.disks)} is busy, {shares}"
    for name, limits in entry.limits.items() if place.devices else ():
        amounts = ", ".join(f"{key} {shown_limit(key, each)}" for key, each in limits.items())
        yield f"{entry.name}: {name} pods together, on {' and '.join(place.devices)}, {amounts}"


def _laid_out(rows: Sequence[wording.Row], impacts: Sequence[Text]) -> Iterator[list[Text]]:
    def label(row: wording.Row) -> Text:
        style = _GRAVE if row.costs else "yellow" if row.subject == wording.RESTARTS else ""
        sign = row.sign, _SIGN_STYLES[row.sign]
        return Text.assemble("  ", sign, " ", styled(one_line(row.subject, _LONGEST_VALUE), style))

    details = (styled(one_line(row.detail, _LONGEST_VALUE)) for row in rows)
    cells = list(zip(map(label, rows), details, impacts))
    for row, lines in zip(rows, table(cells)):
        costs = [line for cost in row.costs for line in wrapped(styled(cost, _GRAVE), " " * 6)]
        yield lines + costs


def row_lines(rows: Sequence[wording.Row]) -> list[Text]:
    return [line for lines in _laid_out(rows, [Text()] * len(rows)) for line in lines]


def _full_lines(changes: Sequence[Change], with_diff: bool) -> Iterator[Text]:
    """Values, then files: long paths should not push the values aside."""
    for is_file in (False, True):
        part = [each for each in changes if (each.target.kind in wording.WHOLE_FILES) == is_file]
        impacts = [
            Text()
            if is_file and each.impact is Impact.LIVE
            else Text(wording.IMPACTS[each.impact], _IMPACT_STYLES.get(each.impact, _GRAVE))
            for each in part
        ]
        for change, lines in zip(part, _laid_out(list(map(wording.full_row, part)), impacts)):
            yield from lines
            if with_diff and change.target.kind is Kind.FILE:
                yield from _file_diff(change)


def _file_diff(change: Change) -> Iterator[Text]:
    before, after = ((text or "").splitlines() for text in (change.before, change.after))
    names = f"a{change.target}", f"b{change.target}"
    for line in difflib.unified_diff(before, after, *names, lineterm=""):
        yield Text(printable(f"      {line}"), _SIGN_STYLES.get(line[:1], ""))


def _brief(value: str | None) -> str:
    if value is None:
        return "nothing"
    return counted(value.count("\n"), "line") if "\n" in value else one_line(value, _LONGEST_VALUE)


def check_lines(checks: list[Check], with_passes: bool = False) -> Iterator[Text]:
    for check in checks:
        if check.status is not Status.OK:
            wanted, found = _brief(check.wanted), _brief(check.found)
            detail = "its text differs" if wanted == found else f"wanted {wanted}, found {found}"
            yield styled(f"  {check.status.value:<13}", "red") + styled(f"{check.target}: {detail}")
            yield styled(f"  {'':<13}{check.advice}", "dim")
        elif with_passes:
            found = _brief(check.found)
            yield styled(f"  {'ok':<13}", "green") + styled(f"{check.target}: {found}")


def tally(checks: list[Check]) -> str:
    holding = sum(check.status is Status.OK for check in checks)
    return f"{holding} of {counted(len(checks), 'check')} hold"


def outcome_lines(job: Job) -> Iterator[Text]:
    verified = job.found.checks and job.state.result in (Result.CHANGED, Result.UNCHANGED)
    result = Text(job.state.result.value, _RESULT_STYLES.get(job.state.result, "red"))
    score = f"  {tally(job.found.checks)}" if verified else ""
    yield Text.assemble(styled(job.name, "bold"), "  ", result, score)
    yield from check_lines(job.found.checks) if verified else error_lines(job)
    yield from (styled(f"  ! {warning}", "yellow") for warning in job.state.change_warnings)
