"""The command that says where a pod would fit, and if nowhere, why."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import click
from rich.text import Text

from tuning.cli.documents import BAD_INPUT, DONE, FAILED, INTERRUPTED, WORK_REMAINS
from tuning.cli.options import PATH, flag, format_option, path_option
from tuning.cli.output import Output
from tuning.fleet.fit.admission import Verdict, Workload
from tuning.fleet.fit.nodes import Candidate, from_cluster, from_files
from tuning.fleet.fit.survey import Survey
from tuning.fleet.fit.workloads import Omissions, read_workloads
from tuning.model.errors import refusal
from tuning.model.quantity import counted
from tuning.profile.kube_files import one_line, shortened

_NAMED = 3  # nodes in a line that many share
_REASONS = 10  # for one pod; where there are more, they are grouped without their figures
_LONGEST = 4000  # of a reason, which can name 64 zones

_Answers = Sequence[tuple[Candidate, Verdict]]


@click.command()
@click.argument("pod_file", metavar="POD.yaml", type=PATH)
@path_option("--topology", help="NodeResourceTopology objects, in place of a cluster.")
@path_option("--node", help="Node objects, for the resources that each node has.")
@path_option("--kubeconfig", help="The cluster to ask; by default, kubectl's.")
@click.option("--context", help="The kubeconfig's context to use.")
@click.option("-n", "--namespace", default="default", help="For objects that name none.")
@flag("--strict", help="Exit 3 if the file seems to make a pod that cannot be judged.")
@format_option
def fit(
    pod_file: Path,
    topology: Path | None,
    node: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    namespace: str,
    output: Output,
    strict: bool = False,
) -> int:
    """Say on which nodes a pod can be NUMA-aligned, and if on none, why.

    POD.yaml holds Pods, or workloads with a pod template; - is standard input.
    """
    warnings: list[str] = []
    if (topology or node) and (kubeconfig or context):
        fix = "Use --topology and --node, or --kubeconfig and --context."
        raise refusal("", "both files and a cluster were given", fix)
    source = Path("/dev/stdin") if str(pod_file) == "-" else pod_file
    omissions = Omissions()
    workloads = read_workloads(source, namespace, warnings, omissions)
    if topology or node:
        nodes = from_files(topology, node, warnings)
    else:
        nodes = from_cluster(kubeconfig, context, warnings)
    code = _answer(workloads, omissions, Survey(nodes), warnings, output)
    return WORK_REMAINS if code == DONE and strict and omissions.unjudged else code


def _answer(
    workloads: list[Workload],
    omissions: Omissions,
    survey: Survey,
    warnings: list[str],
    output: Output,
) -> int:
    """A pod at a time: all pods on all nodes of a large cluster would not fit in memory."""
    errors = [each.error for each in survey.nodes if each.error]
    warned: dict[str, dict[str, None]] = {}
    for node in survey.nodes:
        _note(warned, node, node.warnings)
    code, lead = DONE, ""
    if output.is_json:
        output.verbatim('{\n  "version": 1,\n  "nodes": [')
    try:
        for workload in workloads:
            answers = list(zip(survey.nodes, survey.verdicts(workload)))
            for node, verdict in answers:
                _note(warned, node, verdict.warnings)
            code = code if any(verdict.fits for _, verdict in answers) else FAILED
            if not output.is_json:
                output.show(_lines(workload, answers))
            elif answers:
                text, lead = lead + ",".join(_entries(workload, answers)), ","
                output.verbatim(text)
        code = BAD_INPUT if errors else code
    except KeyboardInterrupt:  # the document has begun, and must end
        errors, code = ["Interrupted."], INTERRUPTED
    output.show(Text.assemble((each, "bold"), "  not judged") for each in omissions.unjudged)
    if omissions.passed_over:
        output.tell([f"Passed over, with no pod template: {_by_kind(omissions.passed_over)}."])
    warnings += [f"{_some(names)}: {one_line(each)}" for each, names in warned.items()]
    output.tell([*(f"warning: {each}" for each in warnings), *(f"error: {e}" for e in errors)])
    if output.is_json:
        said = {"error": "\n".join(errors) or None, "warnings": warnings, **asdict(omissions)}
        rest = json.dumps(said, indent=2)
        output.verbatim(f"\n  ],{rest[1:]}\n")
    return code


def _note(warned: dict[str, dict[str, None]], node: Candidate, warnings: Sequence[str]) -> None:
    for warning in warnings:
        warned.setdefault(warning, {})[node.name] = None


def _entries(workload: Workload, answers: _Answers) -> Iterator[str]:
    for node, verdict in answers:
        entry = {
            "name": shortened(node.name),
            "fits": verdict.fits,
            "reason": shortened(verdict.reason, _LONGEST),
            "failed_on": verdict.failed_on,
            "pod": workload.title,
            "unchecked_devices": [shortened(each) for each in verdict.unchecked_devices],
        }
        yield f"\n    {json.dumps(entry)}"


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(one_line, islice(names, _NAMED))) + more


def _by_kind(objects: Sequence[str]) -> str:
    names: dict[str, list[str]] = {}
    for kind, _, name in (each.partition(" ") for each in objects):
        names.setdefault(kind, []).append(name)
    return "; ".join(f"{kind} {_some(each)}" for kind, each in names.items())


def _grouped(answers: _Answers, words: Callable[[Verdict], str]) -> list[tuple[str, _Answers]]:
    """Those that fit come first, and then the largest."""
    groups: dict[tuple[bool, str], list[tuple[Candidate, Verdict]]] = {}
    for pair in answers:
        groups.setdefault((pair[1].fits, words(pair[1])), []).append(pair)
    order = sorted(groups, key=lambda key: (not key[0], -len(groups[key])))
    return [(key[1], groups[key]) for key in order]


def _lines(workload: Workload, answers: _Answers) -> Iterator[Text]:
    fitting = sum(verdict.fits for _, verdict in answers)
    tally = f"fits {fitting} of {counted(len(answers), 'node')}"
    yield Text.assemble((one_line(workload.title), "bold"), f"  {workload.pod.qos} · {tally}")
    groups = _grouped(answers, lambda verdict: verdict.reason)
    if len(groups) > _REASONS:
        groups = _grouped(answers, lambda verdict: verdict.summary or verdict.reason)
    names = [_some([node.name for node, _ in group]) for _, group in groups]
    width = max(map(len, names), default=0)
    for name, (words, group) in zip(names, groups):
        node, first = group[0]
        is_uniform = all(verdict.reason == first.reason for _, verdict in group)
        mark = ("fits", "green") if first.fits else ("no  ", "red")
        reason = one_line(first.reason, _LONGEST)
        yield Text.assemble(
            f"  {name:{width}}  ", mark, f"  {reason if is_uniform else one_line(words)}"
        )
        if not is_uniform:
            yield Text(f"    on {one_line(node.name)}, {reason}", "dim")
