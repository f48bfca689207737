"""One pod's verdicts on every node. What nodes have in common is worked out once."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from tuning.fleet.fit.admission import (
    Admission,
    Verdict,
    Workload,
    device_zones,
    fit,
    is_dedicated,
    settings_of,
)
from tuning.fleet.fit.nodes import Candidate


class Survey:
    def __init__(self, nodes: Sequence[Candidate]) -> None:
        self.nodes = nodes
        self._setups = _firsts(map(_setup, nodes))
        self._twins = _firsts(zip(self._setups, map(_room, nodes)))

    @cached_property
    def _twins_in_devices(self) -> list[int]:
        return _firsts(zip(self._twins, map(_devices, self.nodes)))

    def verdicts(self, workload: Workload) -> list[Verdict]:
        """In the order of `nodes`."""
        found: list[Verdict] = []
        admissions: dict[int, Admission] = {}
        pooled: set[int] = set()  # setups whose agents would put this pod in a pool
        twins = self._twins_in_devices if workload.devices else self._twins
        for place, (node, setup, twin) in enumerate(zip(self.nodes, self._setups, twins)):
            report = node.report
            if twin < place or setup in pooled:
                found.append(found[setup if setup in pooled else twin])
            elif node.error:
                broken = "its report is broken"
                reason = f"{broken}: {node.error.splitlines()[0]}"
                found.append(Verdict(False, reason, summary=broken))
            elif report is None or report.state:
                found.append(fit(workload, report, node.allocatable))
                if setup == place and report and report.state and not workload.devices:
                    pooled.update(() if is_dedicated(workload, report.state) else [setup])
            else:
                if setup == place:
                    admissions[setup] = Admission(workload, report, node.allocatable)
                found.append(admissions[setup].verdict(report))
        return found


def _firsts(keys: Iterable[Hashable]) -> list[int]:
    """For each key, the place of the first that equals it."""
    places: dict[Hashable, int] = {}
    return [places.setdefault(key, place) for place, key in enumerate(keys)]


def _setup(node: Candidate) -> Hashable:
    if node.report is None:
        return node.error
    if state := node.report.state:
        rules = repr((state.pools, state.qos, state.reclaim_best_effort))
        return rules, tuple(state.cpus.items())
    return settings_of(node.report), node.allocatable


def _devices(node: Candidate) -> Hashable:
    """Where kubelet pins pods, they are part of the room."""
    if node.report is None or not node.report.state:
        return None
    return repr(device_zones(node.report)), node.report.policy, node.allocatable


def _room(node: Candidate) -> Hashable:
    if node.report is None:
        return None
    if state := node.report.state:
        return id(state)  # equal records are read into one object
    return repr(node.report.zones), node.report.full_cores
