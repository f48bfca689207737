"""The agent's metrics, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tuning.features.pods.capacity import pool_requests
from tuning.model.intent import CLASSES
from tuning.model.kube.agent_status import AgentStatus

Family = tuple[str, str, dict[str, Any]]  # its name, its purpose, and its samples by their labels


def metrics(status: AgentStatus) -> str:
    return as_text(_families(status))


def as_text(families: Iterable[Family]) -> str:
    lines = []
    for name, purpose, samples in families:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP nodetune_{name} {purpose}", f"# TYPE nodetune_{name} {kind}"]
        lines += [f"nodetune_{name}{labels} {value}" for labels, value in samples.items()]
    return "".join(f"{line}\n" for line in lines)


def _families(status: AgentStatus) -> Iterator[Family]:
    sets = status.desired.allocation.cpus if status.desired.allocation else {}
    classes = Counter(each.request.pod_class for each in status.placements)
    names = (each.name.partition("/") for each in status.unplaced)
    pods = {f'{{class="{name}"}}': classes[name] for name in CLASSES}
    unplaced = {f'{{namespace="{space}",pod="{pod}"}}': 1 for space, _, pod in names}
    sizes = {f'{{set="{name}"}}': len(cpus) for name, cpus in sets.items()}
    requested = pool_requests(status.desired, status.placements)
    pools = {f'{{pool="{name}"}}': millis / 1000 for name, millis in requested.items()}
    assigned = sum(len(each.cpus) for each in status.placements if each.is_dedicated)
    offers = {f'{{resource="{name}"}}': n for name, n in status.reclaiming.offers.items()}
    yield "pods", "Pods by class.", pods
    yield "unplaced_pods", "Pods that do not have what they asked for.", {"": len(status.unplaced)}
    yield "pod_unplaced", "1 for each such pod.", unplaced
    yield "set_cpus", "CPUs in each set.", sizes
    yield "pool_requested_cpus", "CPUs that each pool's pods request.", pools
    yield "dedicated_cpus", "Isolated CPUs that are assigned.", {"": assigned}
    yield "batch_offered", "Batch capacity on offer, in millicores or bytes.", offers
    yield "lent_cpus", "Shared CPUs that reclaimed pods borrow.", {"": status.reclaiming.lent}
    yield "blkio_refused", "Block I/O entries not in force.", {"": len(status.io_problems)}
    yield "faults", "Settings that the agent cannot repair.", {"": len(status.faults)}
    yield "repairs_total", "Writes since the agent started.", {"": status.repairs}
    yield "paused", "1 while paused.", {"": int(status.paused)}
    yield "nri_connected", "1 while connected to NRI.", {"": int(status.nri_is_connected)}
    yield "api_up", "1 while pods are being watched.", {"": int(status.api_is_up)}
