"""The health gate's verdicts on a host and its Node."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tuning.engine.verify import verify
from tuning.fleet.cluster.node import Node
from tuning.model.kube import kubelet_config as config_of
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import exact_bytes, format_millis, parse_bytes, parse_millis
from tuning.model.setting import Check, Status
from tuning.model.snapshot import Snapshot
from tuning.model.topology import HUGE_PAGES, Topology


def host_checks(wanted: Desired, snapshot: Snapshot, live: Live) -> list[Check]:
    """Against the node's own plan, which a reboot makes anew, provided that it is our profile's."""
    held = snapshot.ledger.current
    checks = verify(held, snapshot, live)
    if (held.intent, held.untuned) != (wanted.intent, wanted.untuned):
        found = f"untuned: {held.untuned}" if held.untuned else "another"
        checks.append(Check("profile", Status.DRIFT, "this run's", found, "Run `nodetune plan`."))
    return checks


def node_checks(node: Node, wanted: Desired, snapshot: Snapshot, boot_id: str) -> Iterator[Check]:
    """A Node stays Ready for a while after kubelet dies. Its allocatable shows a fresh report."""
    topology = snapshot.topology
    config = config_of.configured(snapshot.kubelet, config_of.own_fields(wanted))
    condition = "Ready" if node.is_ready else "NotReady"
    cpu = config_of.allocatable_millis(config, topology)
    its_cpu = parse_millis(node.allocatable.get("cpu", "0"))
    memory = config_of.allocatable_memory(config, topology) or 0
    its_memory = parse_bytes(node.allocatable.get("memory", "0"))
    for what, expected, found, decisive in (
        ("condition", "Ready", condition if node.boot_id == boot_id else "an earlier boot's", True),
        ("allocatable cpu", format_millis(cpu), format_millis(its_cpu), True),
        # Huge pages and ballooning move it.
        ("allocatable memory", exact_bytes(memory), exact_bytes(its_memory), False),
    ):
        status = Status.OK if expected == found else Status.DRIFT
        advice = "" if expected == found else f"See `kubectl describe node {node.name}`."
        yield Check(f"Node {what}", status, expected, found, advice, decisive)
    yield from _huge_page_checks(node, topology)


def _huge_page_checks(node: Node, topology: Topology) -> Iterator[Check]:
    """Only the Node shows what kubelet counted. Another's pages stop no rollout."""
    held: Counter[str] = Counter()
    for numa_node in topology.nodes:
        held.update(numa_node.hugepages)
    listed = node.allocatable
    offered = {name: parse_bytes(listed[name]) for name in listed if name.startswith(HUGE_PAGES)}
    for name in sorted({*held, *(name for name in offered if offered[name])}):
        sizes = exact_bytes(held[name]), exact_bytes(offered.get(name, 0))
        advice = "" if sizes[0] == sizes[1] else "Restart kubelet: it counts them as it starts."
        status = Status.DRIFT if advice else Status.OK
        yield Check(f"Node allocatable {name}", status, *sizes, advice, decisive=False)


def faults(checks: Sequence[Check], kubelet_unit: str | None, may_pend: bool) -> list[str]:
    """Only the node's own state counts: a pod that cannot be placed stops no rollout."""
    passing = (Status.OK, Status.PENDING) if may_pend else (Status.OK,)
    return [
        f"{check.target} is {_first_line(check.found)}, not {_first_line(check.wanted)}"
        for check in checks
        if (check.decisive or check.target == kubelet_unit) and check.status not in passing
    ]


def _first_line(value: str | None) -> str:
    first, _, rest = (value or "unset").partition("\n")
    return f"{first} ..." if rest else first
