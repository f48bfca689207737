import json
from dataclasses import replace

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import FULL, MINIMAL, PROGRAM, STATIC, Killed
from tuning.engine.transaction import Transaction
from tuning.host import store, systemd
from tuning.host.kubelet import health as kubelet_health
from tuning.model import layout
from tuning.model.intent import Amount, BlockIo, Intent, Reserved
from tuning.model.wire import Request, Result


def test_apply_moves_everybody_and_a_second_one_writes_nothing(node):
    assert node.apply(FULL).result is Result.CHANGED
    places = ("system.slice", "init.scope", fake.CONTAINER, fake.BURSTABLE, fake.BEST_EFFORT)
    assert [node.cpus(each) for each in places] == ["0", "0", "1-2", "1-2", "3"]
    assert node.value(f"{fake.CGROUP}/system.slice/io.weight") == "254:0 500"
    assert node.steps.count("systemctl start -- kubelet.service") == 1
    node.run("systemctl", "daemon-reload")
    node.add_cgroup("kubepods.slice/kubepods-pod9.slice")
    assert node.cpus("kubepods.slice/kubepods-pod9.slice") == "1-2"
    assert node.faults() == {}
    node.steps.clear()
    assert node.apply(FULL).result is Result.UNCHANGED
    assert node.steps == []


def test_kubelet_is_not_restarted_for_a_change_that_is_not_its_own(node):
    node.apply(FULL)
    node.steps.clear()
    assert node.apply(replace(FULL, reclaim_best_effort=False)).result is Result.CHANGED
    assert node.cpus(fake.BEST_EFFORT) == "1-2"
    assert not [step for step in node.steps if "kubelet" in step]


BFQ = Intent(blkio=(BlockIo("device", "/dev/vda", {"shared": 300}, "bfq"),))


@pytest.mark.parametrize("intent", [FULL, STATIC, BFQ], ids=["full", "static", "bfq"])
@pytest.mark.parametrize("goal", ["remove", "rollback"])
def test_going_back_restores_every_byte(node, intent, goal):
    before = node.state()
    assert node.apply(intent).error is None
    assert node.state() != before
    assert node.apply(goal).error is None
    assert node.state() == before


def test_rollback_goes_back_one_apply_and_only_once(node):
    node.apply(MINIMAL)
    before = node.state()
    node.apply(FULL)
    assert node.apply("rollback").result is Result.CHANGED
    assert node.apply("rollback").result is Result.UNCHANGED
    assert {**node.state(), store.LEDGER: ""} == {**before, store.LEDGER: ""}


def test_remove_keeps_later_edits_to_the_flags_file(node):
    node.apply(MINIMAL)
    node.put(fake.FLAGS, node.value(fake.FLAGS) + " --v=4\nOTHER=1\n")
    node.apply("remove")
    assert node.read(fake.FLAGS) == "KUBELET_EXTRA_ARGS=--v=4\nOTHER=1\n"


def test_a_kill_during_the_undo_is_settled_too(node):
    before, order = node.state(), node.order(STATIC)
    node.rejects, node.trap = "static", (22, Killed)
    with pytest.raises(Killed):
        node.ask(Request("converge", order))
    assert node.look()[1].interrupted
    node.trap = (len(node.steps) + 4, Killed)
    with pytest.raises(Killed):
        Transaction(node, PROGRAM).settle()
    assert Transaction(node, PROGRAM).settle()
    assert node.state() == before


def test_a_rejected_configuration_is_undone_with_kubelets_reason(node):
    before = node.state()
    node.log.append('"command failed" err="last week"')
    node.rejects = "static"
    outcome = node.apply(STATIC)
    assert outcome.result is Result.ROLLED_BACK
    assert 'kubelet said: "command failed" err="cannot use static"' in outcome.error
    assert node.state() == before


def test_a_kubelet_that_answers_and_then_dies_is_not_healthy(node):
    node.exits_at = 8
    outcome = node.apply(MINIMAL)
    assert outcome.result is Result.ROLLED_BACK
    assert "kubelet said: Failed to start ContainerManager" in outcome.error


def test_a_kubelet_that_never_answers_times_out(node, monkeypatch):
    monkeypatch.setattr(kubelet_health, "answers", lambda config: not config["reservedSystemCPUs"])
    outcome = node.apply(MINIMAL)
    assert outcome.result is Result.ROLLED_BACK
    assert "not healthy within 120 s" in outcome.error


def test_a_value_that_does_not_take_effect_is_undone(node):
    node.write_kernel(f"{fake.CGROUP}/kubepods.slice/cpuset.cpus", "0-2")
    before = node.state()
    outcome = node.apply(MINIMAL)
    assert outcome.result is Result.ROLLED_BACK
    assert "kubepods-.slice AllowedCPUs is 1-2, not 1-7" in outcome.error
    assert node.state() == before


def test_a_drain_is_refused_before_any_write(node):
    node.request("7500m")
    outcome = node.apply(MINIMAL)
    assert (outcome.result, node.steps) == (Result.PENDING, [])
    assert "--allow drain" in outcome.error
    assert node.apply(MINIMAL, allow_drain=True).result is Result.CHANGED


def test_unreadable_pods_are_not_taken_for_none(node):
    node.manifests = None
    assert "could not be read" in node.apply(MINIMAL).error


def test_leaving_static_needs_a_drain_and_frees_pinned_containers(node):
    node.apply(STATIC)
    node.request("1")
    state = {"policyName": "static", "defaultCpuSet": "2-7", "checksum": 0}
    node.put(fake.CPU_STATE, json.dumps({**state, "entries": {"pod": {"a": "1"}}}))
    node.write_kernel(f"{fake.CGROUP}/{fake.CONTAINER}/cpuset.cpus", "1")
    assert node.apply("remove").result is Result.PENDING
    assert node.apply("remove", allow_drain=True).result is Result.CHANGED
    assert node.cpus(fake.CONTAINER) == "0-7"


def test_a_node_that_changed_since_the_plan_is_refused(node):
    order = node.order(MINIMAL)
    node.put(fake.MAIN, f"{fake.HEADER}cpuManagerPolicy: static\n")
    assert "changed after it was planned" in node.ask(Request("converge", order)).outcome.error
    assert node.steps == []


def test_two_commands_do_not_run_at_once(node):
    with store.locked(node, 0):
        reply = node.ask(Request("converge", node.order(MINIMAL)))
    assert "another nodetune command" in reply.error
    assert node.steps == []


def test_a_host_with_no_kubelet_is_tuned_and_can_join_later(bare):
    assert bare.apply(Intent(Reserved(Amount("2")))).result is Result.CHANGED
    assert bare.faults() == {}
    bare.join()
    assert (bare.faults(), bare.cpus(fake.BURSTABLE)) == ({}, "2-7")


@pytest.mark.parametrize(
    ("text", "said"), [("{", "is damaged"), ("[]", "is damaged"), ('{"version": 9}', "newer")]
)
def test_an_unusable_ledger_is_an_error(node, text, said):
    node.put(store.LEDGER, text)
    assert said in node.ask(Request("probe")).error


def test_a_machine_without_systemd_is_refused(node):
    node.path("/run/systemd/system").rmdir()
    assert "does not run systemd" in node.ask(Request("probe")).error


def test_remove_without_a_ledger_leaves_a_kubelet_that_can_restart(node):
    node.apply(STATIC)
    node.delete(store.LEDGER)
    assert node.apply("remove").result is Result.CHANGED
    node.start("kubelet.service")
    assert node.look()[0].kubelet.running["cpuManagerPolicy"] == "none"


def test_going_back_restores_the_state_that_kubelet_wrote_last(node, monkeypatch):
    node.apply(STATIC)
    last = json.dumps({**json.loads(node.read(fake.CPU_STATE)), "entries": {"late": {"a": "1"}}})
    stop, stops = node.stop, []

    def stop_after_one_more_pod(unit):
        if unit == "kubelet.service" and not stops:
            stops.append(node.put(fake.CPU_STATE, last))
        stop(unit)

    monkeypatch.setattr(node, "stop", stop_after_one_more_pod)
    node.rejects = "0-1"
    assert node.apply(Intent(Reserved(Amount("2")), kubelet=STATIC.kubelet)).error
    assert node.read(fake.CPU_STATE) == last


def test_a_lasting_value_for_a_pod_that_has_just_gone_leaves_no_file(node):
    unit = fake.GUARANTEED.rpartition("/")[2]
    systemd.set_properties(node, unit, {layout.CPU_WEIGHT: "1"}, lasting=True)
    assert node.names(layout.RUNTIME_PROPERTIES) == []


def test_a_commit_that_cannot_be_synced_is_still_reported_as_made(node, monkeypatch):
    def sync(path):
        if path == store.JOURNAL and not node.exists(path):
            raise OSError(5, "Input/output error")

    monkeypatch.setattr(node, "sync_directory_of", sync)
    assert (node.apply(FULL).result, node.faults()) == (Result.CHANGED, {})
