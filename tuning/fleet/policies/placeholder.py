"""Where nothing can charge pods: a DaemonSet that requests what the shared pool does not have."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tuning.features.reporting.report import PROFILE_LABEL
from tuning.fleet.policies.admission import LABELS, Manifest
from tuning.model.intent import SHARED
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.node_status import published_status
from tuning.model.ledger import Desired
from tuning.model.quantity import format_millis, parse_millis
from tuning.model.snapshot import Snapshot

_HOSTNAME = "kubernetes.io/hostname"


@dataclass(frozen=True)
class Excess:
    """By how much a node's allocatable exceeds its shared pool."""

    millis: int
    hostname: str = ""


def of_node(node: dict[str, Any]) -> Excess | None:
    """None until its agent has said what the sets are."""
    shared, metadata = published_status(node).sets.get(SHARED), node["metadata"]
    allocatable = parse_millis(node.get("status", {}).get("allocatable", {}).get("cpu", "0"))
    hostname = metadata.get("labels", {}).get(_HOSTNAME, metadata["name"])
    return Excess(allocatable - len(shared) * 1000, hostname) if shared else None


def of_plan(desired: Desired, snapshot: Snapshot) -> Excess:
    assert desired.allocation
    config = config_of.configured(snapshot.kubelet, config_of.own_fields(desired))
    allocatable = config_of.allocatable_millis(config, snapshot.topology)
    return Excess(allocatable - len(desired.allocation.cpus[SHARED]) * 1000)


def placeholders(label: str, nodes: Iterable[Excess], image: str) -> list[Manifest]:
    """One for the nodes with this profile label; or where they differ, one for each figure."""
    hosts: dict[int, list[str]] = {}
    for node in nodes:
        hosts.setdefault(node.millis, []).append(node.hostname)
    name = f"nodetune-placeholder-{label.lower().replace('_', '-').replace('.', '-')}"[:54]
    name = name.rstrip("-")
    if len(hosts) == 1:
        return [_daemon_set(name, label, millis, (), image) for millis in hosts if millis > 0]
    return [
        _daemon_set(f"{name}-{millis}m", label, millis, sorted(hosts[millis]), image)
        for millis in sorted(hosts)
        if millis > 0
    ]


def _daemon_set(name: str, label: str, millis: int, hosts: Sequence[str], image: str) -> Manifest:
    resources = {"requests": {"cpu": format_millis(millis)}}
    pod: Manifest = {
        "nodeSelector": {PROFILE_LABEL: label},
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "containers": [{"name": "placeholder", "image": image, "resources": resources}],
    }
    if hosts:
        term = {"matchExpressions": [{"key": _HOSTNAME, "operator": "In", "values": list(hosts)}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["affinity"] = {"nodeAffinity": required}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system", "labels": dict(LABELS)},
        "spec": {
            "selector": {"matchLabels": {"app.kubernetes.io/name": name}},
            "template": {"metadata": {"labels": {"app.kubernetes.io/name": name}}, "spec": pod},
        },
    }
