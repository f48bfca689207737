"""The nodes that `fit` judges: topology reports paired with Nodes, from files or a cluster."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tuning.features.reporting import zones
from tuning.features.reporting.zones import ZoneReport
from tuning.fleet.fit.kube_files import Value, read_objects
from tuning.fleet.fit.zone_reports import read_report
from tuning.model.errors import HostError, InputError, Problem, refusal

PAGE_SIZE = 500
_TIMEOUT = (10, 70)  # to connect, and to read: the server itself gives up after 60 s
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
    reports = _by_name(topology, zones.KIND, "--topology") if topology else {}
    nodes = _by_name(node, "Node", "--node") if node else {}
    if len(reports) == len(nodes) == 1 and reports.keys() != nodes.keys():
        (name,), ((other, value),) = reports, nodes.items()
        warnings.append(f"the report is of {name} and the Node is {other}; taken as one node")
        nodes = {name: value}
    if reports and nodes and not reports.keys() & nodes.keys():
        raise refusal(
            "", f"no Node in {node} has a report in {topology}", "Give both from one cluster."
        )
    return [
        _candidate(name, reports.get(name), _resource_names(nodes[name]) if name in nodes else None)
        for name in sorted({*reports, *nodes})
    ]


def _by_name(path: Path, kind: str, option: str) -> dict[str, Value]:
    objects, named = read_objects(path), {}
    for found, value in objects:
        if found in (kind, ""):
            name = value["metadata"]["name"].text(path.stem)
            if name in named:
                raise value.error(f"a second {kind} is named {name}", "Keep one of the two.")
            named[name] = value
    if not named:
        kinds = ", ".join(sorted({found for found, _ in objects})) or "nothing"
        fix = f"Give {option} the output of `kubectl get {kind.lower()} -o yaml`."
        raise InputError(Problem("", f"no {kind} here: the file holds {kinds}", fix, f"{path}:1"))
    return named


def _resource_names(node: Value) -> frozenset[str] | None:
    allocatable = node["status"]["allocatable"]
    return None if allocatable.data is None else frozenset(allocatable.entries())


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
    from kubernetes import client, config  # slow to load, and files do not need it

    try:
        connection = config.new_client_from_config(
            str(kubeconfig) if kubeconfig else None, context, persist_config=False
        )
    except Exception as error:  # the loader raises whatever a malformed file leads to
        cause = str(error).partition("\n")[0]  # the rest may quote a secret
        raise refusal(
            "",
            f"the kubeconfig cannot be used: {cause}",
            "Check --kubeconfig and --context, or give --topology to work from files.",
        ) from None
    core: Any = client.CoreV1Api(connection)
    custom: Any = client.CustomObjectsApi(connection)
    nodes = {name: _resource_names(each) for name, each in _listed(core.list_node, "Node")}
    list_reports = partial(
        custom.list_cluster_custom_object, zones.GROUP, zones.VERSION, zones.PLURAL
    )
    reports = dict(_listed(list_reports, zones.KIND))
    if not reports:
        warnings.append("the cluster has no topology reports; see `nodetune manifests`")
    return [_candidate(name, reports.get(name), nodes[name]) for name in sorted(nodes)]


def _listed(call: Callable[..., Any], kind: str) -> Iterator[tuple[str, Value]]:
    for item in _items(call, kind):
        name = item["metadata"]["name"]
        yield name, Value(item, partial(lambda label, _keys: label, f"{kind}/{name}"))


def _items(call: Callable[..., Any], kind: str) -> Iterable[Any]:
    """As plain JSON: building the client's models takes far longer than the request."""
    from kubernetes.client.exceptions import ApiException
    from urllib3.exceptions import HTTPError

    token = None
    while True:
        try:
            response = call(
                limit=PAGE_SIZE, _continue=token, _preload_content=False, _request_timeout=_TIMEOUT
            )
            if response.status != 200:
                raise ApiException(response.status, response.reason)
            page = json.loads(response.data)
            items, token = page["items"] or [], page["metadata"].get("continue")
        except ApiException as error:
            if error.status == 404 and kind == zones.KIND:  # no CRD
                return
            advice = _ADVICE.get(error.status or 0, "Check --kubeconfig and --context.")
            raise HostError(
                f"cannot list {kind} objects: {error.status} {error.reason}\n  {advice}"
            ) from None
        except (HTTPError, OSError, ValueError, LookupError, TypeError) as error:
            raise HostError(
                f"the cluster did not answer: {getattr(error, 'reason', None) or error}\n"
                "  Check the network, --kubeconfig and --context."
            ) from None
        yield from items
        if not token:
            return
