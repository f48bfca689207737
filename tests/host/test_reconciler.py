from unittest.mock import Mock

import pytest

from tests.support.fake_node import CGROUP, GUARANTEED
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.limits import LimitFiles
from tuning.host.cgroups.reconciler import Reconciler
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.pod_scheme import CPU_QUOTA, CgroupKey, PodScheme

KEY, FILE = CgroupKey(GUARANTEED, "", layout.QUOTA), f"{CGROUP}/{GUARANTEED}/cpu.max"
LIFTED, LIMITED = layout.ORIGINAL_QUOTAS, layout.ORIGINAL_LIMITS


@pytest.fixture
def hold(node):
    """By a new process each time, as after a restart. Gives the pod's quota."""
    node.put(FILE, "150000 100000")

    def hold(record, wanted, **options):
        reconciler = Reconciler(node, PodScheme())
        writes = Writes(reconciler.cgroups)
        reconciler.hold(LimitFiles(reconciler, record, [CPU_QUOTA]), wanted, writes, **options)
        assert writes.failures == []
        return node.value(FILE).split()[0]

    return hold


def test_the_original_comes_back_however_often_the_value_changed(node, hold):
    assert [hold(LIMITED, {KEY: 500}), hold(LIMITED, {KEY: 700})] == ["50000", "70000"]
    assert (hold(LIMITED, {}), node.exists(LIMITED)) == ("150000", False)


def test_a_value_that_holds_is_not_written(node, hold):
    hold(LIMITED, {KEY: 500})
    node.steps = []
    assert (hold(LIMITED, {KEY: 500}), node.steps) == ("50000", [])


def test_the_original_is_on_record_before_the_write(node, hold):
    hold(LIMITED, {KEY: 500})
    assert node.steps == [f"write {LIMITED}", f"write_kernel {FILE} 50000 100000"]


def test_a_lifted_quota_that_kubelet_resizes_comes_back_at_its_new_size(node, hold):
    assert hold(LIFTED, {KEY: None}) == "max"
    node.put(FILE, "200000 100000")
    assert [hold(LIFTED, {KEY: None}), hold(LIFTED, {})] == ["max", "200000"]


@pytest.mark.parametrize("original", ["150000", "max"])
def test_a_batch_pod_that_becomes_dedicated_gets_its_own_quota_back_in_the_end(
    node, hold, original
):
    node.put(FILE, f"{original} 100000")
    hold(LIMITED, {KEY: 500})
    assert [hold(LIFTED, {KEY: None}), hold(LIMITED, {})] == ["max", "max"]
    assert (hold(LIFTED, {}), node.glob("/run/nodetune*")) == (original, ())


def test_a_spared_cgroup_is_neither_written_nor_restored(hold):
    hold(LIMITED, {KEY: 500})
    assert hold(LIMITED, {KEY: 900}, spared={GUARANTEED}) == "50000"
    assert hold(LIMITED, {}, spared={GUARANTEED}) == "50000"
    assert hold(LIMITED, {}) == "150000"


def test_a_pod_that_has_gone_is_forgotten(node, hold):
    node.put(LIMITED, "kubepods.slice/kubepods-podgone.slice CPUQuota 1000\n")
    hold(LIMITED, {})
    assert node.steps == [f"delete {LIMITED}"]


def test_the_kernel_gets_the_value_even_where_systemd_does_not_answer(node, monkeypatch):
    node.put(FILE, "150000 100000")
    monkeypatch.setattr(node, "run", Mock(side_effect=HostError("systemctl timed out")))
    reconciler = Reconciler(node, PodScheme())
    files, writes = LimitFiles(reconciler, LIFTED, [CPU_QUOTA]), Writes(reconciler.cgroups)
    files.lasting = {KEY: None}
    for wanted, quota in (({KEY: None}, "max"), ({}, "150000 100000")):
        reconciler.hold(files, wanted, writes)
        assert node.value(FILE) == quota
    assert (writes.failures, node.exists(LIFTED)) == (["systemctl timed out"] * 2, True)
