import shutil
from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import FULL, PROGRAM, STATIC, Killed
from tuning.agent import local
from tuning.host import store
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.intent import Amount, BlockIo, Intent, Isolated, Reserved
from tuning.model.wire import Result


def boot(node, faults=None):
    """Why the node is untuned, if it is."""
    node.reboot()
    outcome, untuned = local.boot(node, PROGRAM)
    assert outcome.error is None
    node.start("kubelet.service")
    if node.exists(layout.PROGRAM):
        node.start(layout.AGENT_UNIT)
    assert node.faults() == (faults or {})
    return untuned


def test_a_reboot_restores_the_disks_and_remove_still_works(node):
    node.apply(FULL)
    assert boot(node) == ""
    assert node.state()["iocost"]
    node.apply("remove")
    assert not node.state()["iocost"]


def test_a_resized_machine_is_allocated_again(node):
    node.apply(Intent(Reserved(Amount("25%"), confine=True)))
    node.resize(16)
    assert boot(node) == ""
    assert node.cpus("system.slice") == "0-3"
    assert 'reservedSystemCPUs: "0-3"' in node.read(fake.DROP_IN)


def test_state_that_a_resize_made_stale_is_cleared(node):
    node.apply(STATIC)
    node.resize(4)
    assert boot(node) == ""
    assert '"1-3"' in node.read(fake.CPU_STATE)


def test_a_profile_that_no_longer_fits_boots_untuned_until_it_does(node):
    node.apply(Intent(Reserved(Amount("6"), confine=True)))
    node.resize(4)
    assert "did not fit" in boot(node)
    assert not node.exists(fake.DROP_IN)
    node.resize(8)
    assert (boot(node), node.cpus("system.slice")) == ("", "0-5")


def test_the_kernel_switch_lasts_one_boot(node):
    node.apply(FULL)
    node.put("/proc/cmdline", "ro nodetune.off quiet")
    assert "nodetune.off" in boot(node)
    assert node.cpus("system.slice") == "0-7"
    node.put("/proc/cmdline", "ro quiet")
    assert (boot(node), node.cpus("system.slice")) == ("", "0")


def test_the_console_switch_lasts_until_it_is_turned_on(node):
    node.apply(FULL)
    assert local.switch(node, PROGRAM, on=False, allow_drain=False).result is Result.CHANGED
    assert node.cpus(fake.BEST_EFFORT) == "0-7"
    assert "switched off" in boot(node)
    assert local.switch(node, PROGRAM, on=True, allow_drain=False).result is Result.CHANGED
    assert (node.cpus("system.slice"), node.faults()) == ("0", {})


def test_the_console_refuses_a_drain(node):
    node.apply(FULL)
    local.switch(node, PROGRAM, on=False, allow_drain=False)
    node.request("3")
    assert local.switch(node, PROGRAM, on=True, allow_drain=False).result is Result.PENDING


def test_the_console_needs_a_profile(node):
    with pytest.raises(HostError, match="no profile"):
        local.switch(node, PROGRAM, on=True, allow_drain=False)


@pytest.mark.parametrize("earlier", [None, fake.MINIMAL])
def test_a_power_cut_during_an_apply_is_undone_at_boot(node, earlier):
    if earlier:
        node.apply(earlier)
    before = node.read(fake.DROP_IN)
    node.steps, node.trap = [], (16, Killed)
    with pytest.raises(Killed):
        node.apply(FULL)
    assert bool(boot(node)) == (earlier is None)
    assert (node.read(fake.DROP_IN), node.exists(store.JOURNAL)) == (before, False)
    assert node.cpus("system.slice") == "0-7"


def test_the_boot_step_does_nothing_on_a_running_node(node):
    node.apply(FULL)
    node.steps.clear()
    assert local.boot(node, PROGRAM)[0].result is Result.UNCHANGED
    assert node.steps == []


DATA_DISK = replace(
    FULL,
    blkio=tuple(BlockIo("device", f"/dev/{d}", {"system": 500}, "bfq") for d in ("vdb", "vda")),
)


@pytest.fixture
def unplugged(node):
    """Tuned with a second disk, which is gone at the next boot."""
    node.apply(replace(DATA_DISK, blkio=()))
    ledger = store.load_ledger(node)
    store.save_ledger(node, replace(ledger, current=replace(ledger.current, intent=DATA_DISK)))
    return node


def test_a_lost_disk_costs_only_its_own_entry(unplugged):
    assert boot(unplugged, {"blkio.0.device": "drift"}) == ""
    assert (unplugged.cpus("system.slice"), unplugged.value(fake.SCHEDULER)) == ("0", "none [bfq]")
    assert store.load_ledger(unplugged).current.intent == DATA_DISK


def test_the_boot_waits_for_a_late_nic(node, monkeypatch):
    numa_node = "/sys/class/net/eth0/device/numa_node"
    node.put(numa_node, "1")
    node.apply(replace(FULL, isolated=Isolated(numa_node_count=1, near="eth0")))
    shutil.rmtree(node.path("/sys/class/net/eth0"))
    monkeypatch.setattr(node, "sleep", lambda seconds: node.put(numa_node, "1"))
    assert (boot(node), node.cpus("system.slice")) == ("", "0")
