"""The command that says where a pod would fit, and if nowhere, why."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from rich.text import Text

from tuning.cli.documents import BAD_INPUT, DONE, FAILED
from tuning.cli.options import PATH, format_option, path_option
from tuning.cli.output import Output
from tuning.fleet.fit import admission as rules
from tuning.fleet.fit.admission import Verdict, Workload
from tuning.fleet.fit.nodes import Candidate, from_cluster, from_files
from tuning.fleet.fit.workloads import read_workloads
from tuning.model.errors import refusal
from tuning.model.quantity import counted

_NAMED = 3  # nodes in a warning that many share

_Answers = Sequence[tuple[Candidate, Verdict]]


@click.command()
@click.argument("pod_file", metavar="POD.yaml", type=PATH)
@path_option("--topology", help="NodeResourceTopology objects, in place of a cluster.")
@path_option("--node", help="Node objects, for the resources that each node has.")
@path_option("--kubeconfig", help="The cluster to ask; by default, kubectl's.")
@click.option("--context", help="The kubeconfig's context to use.")
@click.option("-n", "--namespace", default="default", help="For objects that name none.")
@format_option
def fit(
    pod_file: Path,
    topology: Path | None,
    node: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    namespace: str,
    output: Output,
) -> int:
    """Say on which nodes a pod can be NUMA-aligned, and if on none, why.

    POD.yaml holds Pods, or workloads with a pod template; - is standard input.
    """
    warnings: list[str] = []
    if (topology or node) and (kubeconfig or context):
        fix = "Use --topology and --node, or --kubeconfig and --context."
        raise refusal("", "both files and a cluster were given", fix)
    source = Path("/dev/stdin") if str(pod_file) == "-" else pod_file
    workloads = read_workloads(source, namespace, warnings)
    if topology or node:
        nodes = from_files(topology, node, warnings)
    else:
        nodes = from_cluster(kubeconfig, context, warnings)
    judged = [(each, [(n, _verdict(each, n)) for n in nodes]) for each in workloads]
    warnings += _node_warnings([pair for _, answers in judged for pair in answers])
    errors = [each.error for each in nodes if each.error]
    for workload, answers in judged:
        output.show(_lines(workload, answers))
    output.tell([*(f"warning: {each}" for each in warnings), *(f"error: {e}" for e in errors)])
    entries = [
        {
            "name": candidate.name,
            "fits": verdict.fits,
            "reason": verdict.reason,
            "failed_on": verdict.failed_on,
            "pod": workload.title,
        }
        for workload, answers in judged
        for candidate, verdict in answers
    ]
    output.document(error="\n".join(errors) or None, warnings=warnings, nodes=entries)
    all_fit = all(any(verdict.fits for _, verdict in answers) for _, answers in judged)
    return BAD_INPUT if errors else DONE if all_fit else FAILED


def _verdict(workload: Workload, node: Candidate) -> Verdict:
    if node.error:
        return Verdict(False, f"its report is broken: {node.error.splitlines()[0]}")
    return rules.fit(workload, node.report, node.allocatable)


def _node_warnings(answers: _Answers) -> Iterator[str]:
    nodes: dict[str, dict[str, None]] = {}
    for node, verdict in answers:
        for warning in (*node.warnings, *verdict.warnings):
            nodes.setdefault(warning, {})[node.name] = None
    for warning, names in nodes.items():
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        yield f"{', '.join(list(names)[:_NAMED])}{more}: {warning}"


def _lines(workload: Workload, answers: _Answers) -> Iterator[Text]:
    fitting = sum(verdict.fits for _, verdict in answers)
    tally = f"fits {fitting} of {counted(len(answers), 'node')}"
    yield Text.assemble((workload.title, "bold"), f"  {workload.pod.qos} · {tally}")
    width = max((len(node.name) for node, _ in answers), default=0)
    for node, verdict in sorted(answers, key=lambda pair: not pair[1].fits):
        mark = ("fits", "green") if verdict.fits else ("no  ", "red")
        yield Text.assemble(f"  {node.name:{width}}  ", mark, f"  {verdict.reason}")
