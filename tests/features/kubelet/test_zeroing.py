"""The drop-in that keeps kubelet from zeroing extended resources."""

from dataclasses import replace

import pytest

from tests.support.fake_node import FULL, MINIMAL, PROGRAM
from tuning.agent import local
from tuning.features.kubelet.zeroing import MARKER, PLUGIN_FOLDER
from tuning.model.intent import Batch, Colocation, Scheduler, pool_resource
from tuning.model.wire import Result

DROP_IN = "/run/systemd/system/kubelet.service.d/20-nodetune-resources.conf"
COUNTED = replace(MINIMAL, scheduler=Scheduler(True))


@pytest.mark.parametrize(
    ("intent", "is_needed"),
    [
        (MINIMAL, False),
        (replace(MINIMAL, colocation=Colocation(Batch())), False),
        (replace(MINIMAL, colocation=Colocation(Batch(names="katalyst"))), True),
        (FULL, True),
        (COUNTED, True),
    ],
)
def test_it_comes_with_an_extended_resource_and_goes_with_nodetune(node, intent, is_needed):
    node.make_folder(PLUGIN_FOLDER)
    node.apply(intent)
    assert (MARKER in (node.read(DROP_IN) or ""), node.exists(MARKER)) == (is_needed, is_needed)
    node.apply("remove")
    assert not (node.exists(DROP_IN) or node.exists(MARKER))


@pytest.mark.parametrize("is_paused", [False, True])
def test_it_is_back_before_kubelet_starts_after_a_reboot(node, is_paused):
    node.apply(COUNTED)
    local.set_paused(node, is_paused)
    node.reboot()
    assert not node.exists(DROP_IN)
    local.boot(node, PROGRAM)
    assert node.steps[-2:] == [f"write {DROP_IN}", "systemctl daemon-reload"]


def test_its_loss_fails_verify_and_an_apply_puts_it_back(node):
    assert {each.status.value for each in node.apply(COUNTED).checks} == {"ok"}
    node.delete(DROP_IN)
    assert node.faults() == {DROP_IN: "drift"}
    assert node.apply(COUNTED).result is Result.CHANGED
    assert (node.exists(DROP_IN), node.faults()) == (True, {})
    assert node.apply(COUNTED).result is Result.UNCHANGED


def test_removal_waits_for_the_pods_that_hold_a_pool(node):
    node.apply(COUNTED)
    node.run_pod("web", "1", requests={pool_resource("shared"): "1k"})
    outcome = node.apply("remove")
    assert outcome.result is not Result.CHANGED
    assert "pods hold 1000 of nodetune.io/shared-millicpu" in outcome.error
