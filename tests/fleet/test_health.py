from dataclasses import replace

import pytest

from tests.support.nodes import MI, MINIMAL, TOPOLOGY, node, plan
from tuning.fleet.cluster.node import Node
from tuning.fleet.rollout.health import faults, node_checks


def huge_page_checks(on_each_numa_node, allocatable):
    nodes = tuple(replace(each, hugepages=on_each_numa_node) for each in TOPOLOGY.reported_nodes)
    snapshot = replace(node(), topology=replace(TOPOLOGY, reported_nodes=nodes))
    reported = Node("n1", "1", "uuid", "boot", True, False, frozenset(), allocatable)
    checks = node_checks(reported, plan(MINIMAL, snapshot).desired, snapshot, "boot")
    return [each for each in checks if "hugepages" in each.target]


@pytest.mark.parametrize(
    ("held", "allocatable", "verdicts"),
    [
        ({}, {"hugepages-1Gi": "0", "hugepages-2Mi": "0"}, []),
        ({"hugepages-2Mi": 32 * MI}, {"hugepages-2Mi": "65536Ki"}, [("ok", "64Mi", "64Mi")]),
        ({"hugepages-2Mi": 32 * MI}, {"hugepages-2Mi": "0"}, [("drift", "64Mi", "0")]),
        ({"hugepages-2Mi": 32 * MI}, {}, [("drift", "64Mi", "0")]),
        ({}, {"hugepages-2Mi": "64Mi"}, [("drift", "0", "64Mi")]),
    ],
)
def test_the_node_must_offer_the_kernels_huge_pages(held, allocatable, verdicts):
    checks = huge_page_checks(held, allocatable)
    assert [(each.status.value, each.wanted, each.found) for each in checks] == verdicts
    assert faults(checks, None, may_pend=False) == []
