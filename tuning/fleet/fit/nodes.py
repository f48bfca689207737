"""The nodes that `fit` judges: topology reports paired with Nodes, from files or a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tuning.features.reporting import zones
from tuning.features.reporting.zones import ZoneReport
from tuning.fleet.cluster.node import ApiError
from tuning.fleet.fit.zone_reports import read_report
from tuning.model.errors import HostError, InputError, refusal
from tuning.model.kube.node_status import may_be_device
from tuning.profile.kube_files import Value, one_line, read_objects
from tuning.profile.yaml_reader import error_at

_BULK_OF_A_NODE = ("images", "managedFields", "conditions", "labels", "annotations", "nodeInfo")
_ADVICE = {
    401: "Log in again, or check --kubeconfig and --context.",
    403: f"`nodetune fit` needs `list` on nodes and on {zones.PLURAL}.",
    410: "The list expired between two pages. Try again.",
}


@dataclass(frozen=True)
class Candidate:
    name: str
    report: ZoneReport | None = None
    allocatable: frozenset[str] | None = None  # the names of the Node's resources, where known
    error: str = ""  # why its report cannot be used
    warnings: tuple[str, ...] = ()


def from_files(topology: Path | None, node: Path | None, warnings: list[str]) -> list[Candidate]:
    nodes = _allocatable(node, warnings) if node else {}
    reports = _by_name(topology, zones.KIND, "--topology", warnings) if topology else {}
    if len(reports) == len(nodes) == 1 and reports.keys() != nodes.keys():
        (name,), ((other, value),) = reports, nodes.items()
        mismatch = f"the report is of {one_line(name)} and the Node is {one_line(other)}"
        warnings.append(f"{mismatch}; taken as one node")
        nodes = {name: value}
    if reports and nodes and not reports.keys() & nodes.keys():
        fix = "Give both from one cluster."
        raise refusal("", f"no Node in {node} has a report in {topology}", fix)
    names = sorted({*reports, *nodes})
    return [_candidate(name, reports.get(name), nodes.get(name)) for name in names]


def _allocatable(path: Path, warnings: list[str]) -> dict[str, frozenset[str] | None]:
    nodes = _by_name(path, "Node", "--node", warnings)
    return {name: _resource_names(value) for name, value in nodes.items()}


def _by_name(path: Path, kind: str, option: str, warnings: list[str]) -> dict[str, Value]:
    objects, named = read_objects(path, warnings, _BULK_OF_A_NODE if kind == "Node" else ()), {}
    for found, value in objects:
        if found in (kind, ""):
            name = value["metadata"]["name"].text(path.stem)
            if name in named:
                raise value.error(f"a second {kind} is named {name}", "Keep one of the two.")
            named[name] = value
    if not named:
        kinds = one_line(", ".join(sorted({found for found, _ in objects}))) or "nothing"
        fix = f"Give {option} the output of `kubectl get {kind.lower()} -o yaml`."
        raise error_at(f"{path}:1", f"no {kind} here: the file holds {kinds}", fix)
    return named


def _resource_names(node: Value) -> frozenset[str] | None:
    """A device whose plugin has gone stays on the Node, at 0."""
    allocatable = node["status"]["allocatable"]
    listed = allocatable.entries().items()
    names = (name for name, each in listed if not may_be_device(name) or each.numeral() != "0")
    return None if allocatable.data is None else frozenset(names)


def _candidate(name: str, report: Value | None, allocatable: frozenset[str] | None) -> Candidate:
    """One broken report leaves the other nodes' answers standing."""
    warnings: list[str] = []
    try:
        parsed = read_report(report, warnings) if report else None
    except InputError as error:
        return Candidate(name, error=str(error))
    return Candidate(name, parsed, allocatable, warnings=tuple(warnings))


def from_cluster(
    kubeconfig: Path | None, context: str | None, warnings: list[str]
) -> list[Candidate]:
    from tuning.fleet.cluster.client import NODES, Client, KubeconfigError, kubeconfig_files

    try:
        client = Client(kubeconfig_files(kubeconfig), context)
    except KubeconfigError as cause:
        fix = "Check --kubeconfig and --context, or give --topology to work from files."
        raise refusal("", f"the kubeconfig cannot be used: {cause}", fix) from None

    def listed(kind: str, path: str, read: Callable[[str, Value], Any]) -> dict[str, Any]:
        def entry(item: Any) -> tuple[str, Any]:
            name = item["metadata"]["name"]
            return name, read(name, Value(item, lambda _keys: f"{kind}/{one_line(name)}"))

        try:
            return dict(client.items(entry, path))
        except ApiError as error:
            if error.status == 404 and kind == zones.KIND:  # no CRD
                return {}
            raise _failure(error, kind) from None

    nodes = listed("Node", NODES, lambda _name, node: _resource_names(node))
    path = f"/apis/{zones.GROUP}/{zones.VERSION}/{zones.PLURAL}"
    reports = listed(zones.KIND, path, lambda name, each: _candidate(name, each, nodes.get(name)))
    if not reports:
        warnings.append("the cluster has no topology reports; see `nodetune manifests`")
    return [reports.get(name) or Candidate(name, None, nodes[name]) for name in sorted(nodes)]


def _failure(error: ApiError, kind: str) -> HostError:
    if error.status in (0, 200):
        fix = "Check the network, --kubeconfig and --context."
        return HostError(f"the cluster did not answer: {error.reason}\n  {fix}")
    phrase = next((each.phrase for each in HTTPStatus if each == error.status), error.reason)
    fix = _ADVICE.get(error.status, "Check --kubeconfig and --context.")
    return HostError(f"cannot list {kind} objects: {error.status} {phrase}\n  {fix}")
