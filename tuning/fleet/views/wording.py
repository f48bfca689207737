"""Changes in the operator's words, with those that say the same thing said once."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuning.features.blkio.settings import IOCOST_ON
from tuning.fleet.job import Job
from tuning.fleet.offline.shields import Shield
from tuning.fleet.views.alike import grouped
from tuning.model import layout
from tuning.model.allocation import birth_pool
from tuning.model.intent import RECLAIMED
from tuning.model.ledger import Desired
from tuning.model.pod_scheme import PodScheme
from tuning.model.setting import Change, Impact, Kind, Target

# From the mildest to the worst.
IMPACTS = {
    Impact.LIVE: "live",
    Impact.KUBELET_RESTART: "kubelet restart",
    Impact.DRAIN: "drain",
    Impact.REBOOT: "reboot",
}
WHOLE_FILES = (Kind.FILE, Kind.PROGRAM, Kind.LINK, Kind.STATE)
RESTARTS, _OWN_FILES = "kubelet restarts", "nodetune's own files"
_VERBS = {"+": "added", "~": "changed", "-": "deleted"}
_VALUES = {layout.IOCOST_OFF: "off", IOCOST_ON: "on"}
# A pattern for the target, where a cgroup goes by who runs in it; whom it concerns; and what of
# theirs. The first match counts, and a target with none keeps its own name.
_WORDS = (
    (r"(.+?)(?:' parent)? io\.(?:bfq\.)?weight /dev/(.+)", r"disk weights, \2", r"\1"),
    (r"/dev/(.+) io\.cost\.qos", r"disk weights, \1", "iocost"),
    (r"/dev/(.+) io\.cost\.model", r"disk weights, \1", "iocost model"),
    (r"/dev/(.+) scheduler", r"disk weights, \1", "scheduler"),
    (r".+' parent AllowedCPUs", "pods' parent cgroups", "CPUs"),
    (r".+' parent AllowedMemoryNodes", "pods' parent cgroups", "memory nodes"),
    (r"(.+) AllowedCPUs", r"\1", "CPUs"),
    (r"(.+) AllowedMemoryNodes", r"\1", "memory nodes"),
    (r"kubelet reservedSystemCPUs", "kubelet", "reserved CPUs"),
    (r"/.+/(\w+_manager_state)", "kubelet", r"\1"),
    (r"IRQs affinity", "interrupts", "CPUs"),
    (r"NIC queues steering", "NIC queues", "CPUs"),
    (r"workqueues (.*)cpumask", "kernel work", r"\1CPUs"),
    (r"(kswapd\d+|kcompactd\d+) affinity", "kernel work", r"\1 CPUs"),
    (r"transparent_hugepage enabled", "huge pages", "transparent"),
    (r"node(\d+) hugepages-(.+)", "huge pages", r"\2 on node \1:"),
    (r"/proc/cmdline", "kernel command line", ""),
    (re.escape(layout.AGENT_UNIT), _OWN_FILES, "agent"),
)


class Row(NamedTuple):
    sign: str
    subject: str
    detail: str
    costs: tuple[str, ...]  # each drain and reboot, with its reason


def shielding(shields: Sequence[Shield]) -> str:
    def kept(shield: Shield) -> str:
        value = shield.value
        if value is None or isinstance(value, list):
            return f"`{shield.key}` {'unset' if value is None else 'as it is'}"
        return f"`{shield.key}` at {str(value).lower() if isinstance(value, bool) else value}"

    return "; ".join(
        f"the override at {same[0].source} keeps {', '.join(map(kept, same))}"
        for same in grouped(shields, lambda shield: shield.source)
    )


def full_row(change: Change) -> Row:
    is_file = change.target.kind in WHOLE_FILES
    move = "" if is_file else f"{change.before or 'unset'} → {change.after or 'unset'}"
    return Row(_sign(change), str(change.target), move, _costs([change]))


def brief_rows(job: Job) -> list[Row]:
    """A row for each subject. What disturbs pods comes last, where the eye rests."""
    desired, snapshot = job.planned
    held = snapshot.ledger.current
    roles = _roles(desired if desired.intent else held, snapshot.system.slices)
    written = {each.target: each.value for each in held.settings}
    wanted = {each.target for each in desired.settings}
    changed = {each.target for each in job.found.changes}
    targets = {*written, *changed, *wanted}
    words = {target: _words(target, roles) for target in targets}
    peers, staying = Counter(words.values()), {words[each] for each in targets - changed}

    def subject(change: Change) -> str:
        return RESTARTS if change.restarts_kubelet else words[change.target][0]

    def clause(change: Change) -> str:
        whose, what = words[change.target]
        if whose not in (subject(change), "kubelet"):
            what = str(change.target)
        if change.target.kind not in WHOLE_FILES:
            return f"{what} {_value(change, change.before)} → {_value(change, change.after)}"
        if whose == _OWN_FILES and written.get(change.target, change.before) != change.before:
            what = f"drifted {change.target}"
        return f"{what} {_VERBS[_sign(change)]}"

    def clauses(changes: Sequence[Change]) -> Iterator[str]:
        for same in grouped(changes, clause):
            text, first = clause(same[0]).strip(), same[0].target
            # Cgroups go unnamed only where all of a kind change, and most of them in this way.
            is_rule = words[first] not in staying and 2 * len(same) > peers[words[first]]
            if subject(same[0]) == _OWN_FILES and text in _VERBS.values():
                yield f"{len(same) if same[1:] else first} {text}"
            elif first.kind is Kind.CGROUP and not is_rule:
                yield f"{text} (in {', '.join(each.target.name for each in same)})"
            else:
                yield text

    rows = []
    for changes in grouped(job.found.changes, subject):
        signs = {_sign(each) for each in changes if each.target != layout.AGENT}
        sign = signs.pop() if len(signs) == 1 else "~"
        rows.append(Row(sign, subject(changes[0]), "; ".join(clauses(changes)), _costs(changes)))
    rows.sort(key=lambda row: (bool(row.costs), row.subject == RESTARTS, row.subject == _OWN_FILES))
    return rows


def _roles(desired: Desired, host_slices: Sequence[str]) -> dict[str, str]:
    """Who runs in each cgroup."""
    scheme, intent, allocation = desired.kubelet_scheme, desired.intent, desired.allocation
    scheme = scheme or PodScheme()
    is_batch = intent and allocation and birth_pool("BestEffort", intent, allocation) == RECLAIMED
    return {
        **dict.fromkeys((*layout.HOST_UNITS, layout.V1_HOST, *host_slices), "host work"),
        **dict.fromkeys((scheme.top, scheme.burstable), "ordinary pods' parent"),
        scheme.best_effort: "batch pods' parent",
        scheme.pods: "ordinary pods",
        scheme.best_effort_pods: "batch pods" if is_batch else "ordinary pods",
    }


def _words(target: Target, roles: dict[str, str]) -> tuple[str, str]:
    if target.kind in WHOLE_FILES and layout.is_ours(target.name):
        return _OWN_FILES, ""
    name = f"{roles.get(target.name, target.name)} {target.attribute}".strip()
    for pattern, whose, what in _WORDS:
        if match := re.fullmatch(pattern, name):
            return match.expand(whose), match.expand(what)
    return target.name, target.attribute


def _value(change: Change, value: str | None) -> str:
    text = _VALUES.get(value or "", value or "unset").replace("; ", ", ")  # "; " parts clauses
    return text.replace('"', "") if change.target.kind is Kind.KUBELET else text


def _sign(change: Change) -> str:
    if change.target.kind not in WHOLE_FILES:
        return "~"
    return "+" if change.before is None else "-" if change.after is None else "~"


def _costs(changes: Sequence[Change]) -> tuple[str, ...]:
    grave = (each for each in changes if each.impact in (Impact.DRAIN, Impact.REBOOT))
    return tuple(dict.fromkeys(f"{IMPACTS[each.impact]}: {each.reason}" for each in grave))
