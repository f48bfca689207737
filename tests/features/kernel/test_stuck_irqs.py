"""IRQs whose move the kernel refuses, ignores or puts off."""

import errno

import pytest

from tests.features.kernel.test_kernel import BOOT, boot, irqs, tuned
from tests.support.fake_kernel import KernelNode
from tests.support.fake_node import PACKED
from tuning.agent.loop import Agent
from tuning.engine.diff import diff_warnings
from tuning.model.wire import Result

NODE = KernelNode
LIST, EFFECTIVE = "/proc/irq/24/smp_affinity_list", "/proc/irq/24/effective_affinity_list"
STUCK = {"IRQ 24 eth0": "not-enforced"}
ANSWERS = [errno.ENOSPC, errno.EINVAL, errno.EIO, errno.EBUSY, errno.ERANGE, 0]


@pytest.fixture(autouse=True)
def _named(node):
    node.make_folder("/proc/irq/24/eth0")


def warnings(node):
    snapshot, live = node.look()
    return " ".join(diff_warnings([], snapshot.ledger.current, snapshot, live))


def writes_in_rounds(node, agent, rounds=5):
    node.steps.clear()
    for _ in range(rounds):
        agent.round()
        node.sleep(5)
    return [step for step in node.steps if "irq" in step or "repair" in step]


@pytest.mark.parametrize("answer", ANSWERS)
def test_it_is_reported_and_all_else_is_tuned(node, answer):
    before = node.state()
    node.refusals[LIST] = answer
    outcome = node.apply(tuned(irqs=True))
    assert (outcome.result, irqs(node)) == (Result.CHANGED, ["0-3", "6", "2", "7"])
    (check,) = [each for each in outcome.checks if each.status.value != "ok"]
    assert (check.wanted, check.found) == ("0-3", "6")
    assert errno.errorcode.get(answer, "no effect") in check.advice
    assert ("ethtool" in check.advice) == (answer in (errno.ENOSPC, 0))
    assert node.faults() == STUCK
    assert "would not move these IRQs off the quiet CPUs: 24 eth0" in warnings(node)
    assert node.apply(tuned(irqs=True)).result is Result.UNCHANGED
    assert node.apply("remove").error is None
    assert (node.state(), node.glob("/run/nodetune-irqs*")) == (before, ())


def test_the_agent_says_so_and_tries_again_seldom(node):
    node.refusals[LIST] = errno.ENOSPC
    node.apply(tuned(irqs=True))
    agent = Agent(node, PACKED)
    assert writes_in_rounds(node, agent) == []
    assert list(agent.status.faults) == ["IRQ 24 eth0 cannot leave the quiet CPUs"]
    node.sleep(300)
    assert writes_in_rounds(node, agent).count(f"write_kernel {LIST} 0-3") == 1
    node.refusals.clear()
    node.sleep(300)
    writes_in_rounds(node, agent)
    assert (node.value(LIST), list(agent.status.faults), node.faults()) == ("0-3", [], {})


def test_it_hides_no_other_drift(node):
    node.refusals[LIST] = errno.ENOSPC
    node.apply(tuned(irqs=True))
    node.put("/proc/irq/25/smp_affinity_list", "6")
    assert node.faults() == {**STUCK, "IRQs affinity": "drift"}
    Agent(node, PACKED).round()
    assert (irqs(node)[2], node.faults()) == ("2", STUCK)


def test_a_boot_goes_on_past_it(node):
    node.apply(tuned(irqs=True))
    node.refusals[LIST] = errno.ENOSPC
    boot(node)
    assert (irqs(node), node.faults()) == (["0-3", "6", "2", "7"], STUCK)


def test_where_its_own_cpu_is_full_it_takes_any_other(node):
    node.refusals["/proc/irq/25/smp_affinity_list", "2"] = errno.ENOSPC
    node.apply(tuned(irqs=True))
    assert (irqs(node)[2], node.faults()) == ("0-3", {})


def test_it_is_a_fault_only_while_it_runs_on_a_quiet_cpu(node):
    node.put(LIST, "0-7")
    node.put(EFFECTIVE, "0")
    node.refusals[LIST] = errno.EINVAL
    assert (node.apply(tuned(irqs=True)).error, node.faults()) == (None, {})
    node.put(EFFECTIVE, "5")
    assert node.faults() == STUCK


def test_fewer_quiet_cpus_can_be_the_cure(node):
    node.refusals[LIST] = errno.EINVAL
    node.apply(tuned(irqs=True))
    assert (node.apply(tuned("7", irqs=True)).error, node.faults()) == (None, {})
    assert (node.apply("rollback").error, node.faults()) == (None, STUCK)


def test_one_that_will_not_go_back_fails_no_removal(node):
    node.apply(tuned(irqs=True))
    node.refusals[LIST] = errno.ENOSPC
    assert node.apply("remove").error is None
    assert irqs(node) == ["0-7", "0-3", "2,5", "7"]


def test_it_fails_no_undo(node):
    node.refusals[LIST, "6"] = errno.ENOSPC
    node.put("/etc/default/grub.d/zzzz.cfg", "GRUB_CMDLINE_LINUX=quiet")
    assert node.apply(tuned(irqs=True, boot=BOOT)).result is Result.ROLLED_BACK
    assert irqs(node) == ["0-7", "0-3", "2,5", "7"]


def test_a_move_that_is_put_off_is_a_warning_until_it_happens(node):
    node.put(EFFECTIVE, "6")
    assert (node.apply(tuned(irqs=True)).error, node.faults()) == (None, {})
    assert "only after their next interrupt: 24 eth0." in warnings(node)
    node.put(EFFECTIVE, "1")
    assert "24 eth0" not in warnings(node)


def test_a_move_that_is_put_off_and_then_fails_is_stuck(node):
    node.put(EFFECTIVE, "6")
    node.apply(tuned(irqs=True))
    node.put("/proc/irq/25/smp_affinity_list", "6")
    agent = Agent(node, PACKED)
    agent.round()  # another IRQ's repair must not forget this one
    node.put(LIST, "6")
    assert (node.faults(), writes_in_rounds(node, agent)) == (STUCK, [])
