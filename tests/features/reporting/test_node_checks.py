"""`verify` reads what the Node offers the scheduler."""

from dataclasses import replace

import pytest

from tests.support.fake_node import MINIMAL
from tuning.model.intent import ISOLATED_RESOURCE as ISOLATED
from tuning.model.intent import Amount, Isolated, Scheduler, pool_resource

SHARED, GONE = pool_resource("shared"), pool_resource("gone")
UNCOUNTED = replace(MINIMAL, isolated=Isolated(Amount("2")))
COUNTED = replace(UNCOUNTED, scheduler=Scheduler(True))


@pytest.mark.parametrize(
    ("intent", "offers", "wrong"),
    [
        (COUNTED, {SHARED: "5k", ISOLATED: "2"}, []),  # of 8 CPUs, 1 is reserved
        (COUNTED, {}, [SHARED, ISOLATED]),
        (COUNTED, {SHARED: "0", ISOLATED: "2"}, [SHARED]),
        (COUNTED, {SHARED: "6k", ISOLATED: "2", GONE: "2k"}, [SHARED, GONE]),
        (UNCOUNTED, {}, []),
        (UNCOUNTED, {ISOLATED: "0"}, [ISOLATED]),
    ],
)
def test_a_wrong_offer_fails_verify_but_not_the_apply_that_comes_before_it(
    node, intent, offers, wrong
):
    node.node_object["status"] = {"allocatable": {"cpu": "6", **offers}}
    assert {each.status.value for each in node.apply(intent).checks} == {"ok"}
    assert node.faults() == {f"Node {name}": "drift" for name in wrong}
