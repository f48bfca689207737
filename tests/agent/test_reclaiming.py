"""Offers, loans, quotas, evictions and reservations, round by round on a node with pods."""

import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import CGROUP, PACKED, PROGRAM
from tests.support.pods import CLASS
from tuning.agent import local
from tuning.agent.loop import Agent
from tuning.features.reporting import report
from tuning.model import layout
from tuning.model.allocation import RESERVATION_ANNOTATION
from tuning.model.errors import HostError, InputError
from tuning.model.intent import (
    BY_QUOTA,
    Amount,
    Batch,
    BatchRule,
    Colocation,
    Eviction,
    Intent,
    Isolated,
    Qos,
    Reserved,
    Size,
    Suppression,
)
from tuning.model.kube.node_status import node_facts
from tuning.model.wire import Request, Result

GIB = 1 << 30
BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
PLAIN = Intent(Reserved(Amount("1")), pools={"reclaimed": Size(cpuset=frozenset({7}))})
BATCH = Batch(BatchRule(75), BatchRule(50), window=50)
LENDING = replace(PLAIN, colocation=Colocation(BATCH, Suppression(75)))
BY_SHARES = Colocation(BATCH, Suppression(75, BY_QUOTA))
JOB = "kubepods.slice/kubepods-podjob.slice"
WEB = "kubepods.slice/kubepods-podweb.slice"
RESERVATION = f"Node {RESERVATION_ANNOTATION}"


class Scene:
    """A shared pod and a batch pod, under an agent."""

    def __init__(self, node):
        self.node, self.agent, self.used = node, Agent(node, PACKED), {}
        node.run_pod("web", "0")
        node.run_pod("job", "0")
        asked = {BATCH_CPU: "4k", BATCH_MEMORY: "1Gi"}
        node.manifests[-1]["spec"]["containers"][0]["resources"] = dict.fromkeys(
            ("requests", "limits"), asked
        )
        for name, text in (("cpu.max", "max 100000"), ("cpu.weight", "1"), ("memory.max", "max")):
            node.put(f"{CGROUP}/{JOB}/{name}", text)
        self.memory(0)

    def memory(self, gib):
        self.node.put(
            "/proc/meminfo", f"MemTotal: {16 << 20} kB\nMemAvailable: {16 - gib << 20} kB"
        )

    def rounds(self, count=1, web=0.0, job=0.0):
        """Five seconds each, in which the pods use that many CPUs."""
        node = self.node
        for _ in range(count):
            node.sleep(5)
            for cgroup, cpus in ((WEB, web), (JOB, job), ("kubepods.slice", web + job)):
                self.used[cgroup] = self.used.get(cgroup, 0) + round(cpus * 5e6)
                node.put(f"{CGROUP}/{cgroup}/cpu.stat", f"usage_usec {self.used[cgroup]}\n")
            node.put("/proc/stat", f"cpu {self.used['kubepods.slice'] // 10000} 0 0 9 9 0 0 0\n")
            self.round()
        return self.node.cpus(JOB)

    def round(self):
        self.agent.round(self.node.pods(), node=node_facts(self.node.node_object))
        assert self.agent.status.faults == []

    def annotate(self, value):
        text = value if isinstance(value, (str, type(None))) else json.dumps(value)
        self.node.node_object["metadata"]["annotations"][RESERVATION_ANNOTATION] = text
        self.rounds()

    def limits(self):
        names = ("cpu.weight", "cpu.max", "memory.max")
        return [self.node.value(f"{CGROUP}/{JOB}/{name}").split()[0] for name in names]

    @property
    def reclaiming(self):
        return self.agent.status.reclaiming


@pytest.fixture
def scene(node):
    return Scene(node)


def test_a_loan_grows_slowly_and_is_called_in_at_once(node, scene):
    node.apply(LENDING)
    assert [scene.rounds(job=1) for _ in range(6)] == ["7", "6-7", "5-7", "4-7", "3-7", "3-7"]
    assert node.faults() == {}
    assert scene.rounds(web=3) == "6-7"
    assert scene.rounds(web=6) == "7"
    assert [scene.rounds() for _ in range(3)] == ["7", "7", "6-7"]
    assert node.cpus(WEB) == "1-6"


def test_an_idle_node_writes_nothing_and_renews_its_figures_every_ten_minutes(node, scene):
    node.apply(LENDING)
    scene.rounds(6)
    node.steps.clear()
    seen = set()
    for index in range(240):
        scene.rounds(job=index % 3)
        seen.add(id(scene.reclaiming.figures))
    assert (node.steps, len(seen) <= 3) == ([], True)


def test_an_offer_falls_at_once_and_rises_once_a_window(node, scene):
    node.apply(LENDING)
    scene.rounds()
    assert (set(scene.reclaiming.offers.values()), bool(scene.reclaiming.withheld)) == ({0}, True)
    scene.rounds()
    assert scene.reclaiming.offers == {BATCH_CPU: 5000, BATCH_MEMORY: 8 * GIB}
    scene.rounds(web=4)
    offers = []
    for _ in range(12):
        offers.append(scene.reclaiming.offers[BATCH_CPU])
        scene.rounds()
    assert offers == [1000] * 10 + [5000] * 2


def test_with_no_samples_nothing_is_lent_or_offered(node, scene):
    node.apply(LENDING)
    scene.rounds(6)
    node.delete("/proc/stat")
    node.sleep(121)
    scene.agent.round(node.pods())
    assert "nothing is known to be idle" in scene.agent.status.faults[0]
    assert (node.cpus(JOB), set(scene.reclaiming.offers.values())) == ("7", {0})
    assert "cannot be read" in scene.reclaiming.withheld
    assert report.node_report(scene.agent.status).held[BATCH_CPU] == 4000


def test_a_paused_agent_offers_nothing(node, scene):
    node.apply(LENDING)
    scene.rounds(2)
    node.ask(Request("pause"))
    scene.rounds()
    assert (scene.reclaiming.offers[BATCH_CPU], scene.reclaiming.withheld) == (
        0,
        "the agent is paused",
    )


@pytest.mark.parametrize("goal", [PLAIN, "remove"])
def test_batch_limits_are_set_verified_repaired_and_taken_back(node, scene, goal):
    node.apply(LENDING)
    assert node.faults()["pod kube-system/job MemoryMax"] == "drift"
    scene.rounds()
    assert (scene.limits(), node.faults()) == (["157", "400000", str(GIB)], {})
    assert node.properties["kubepods-podjob.slice"]["CPUQuota"] == "400%"
    node.put(f"{CGROUP}/{JOB}/cpu.weight", "7")
    assert node.faults() == {"pod kube-system/job CPUWeight": "drift"}
    scene.rounds()
    assert node.faults() == {}
    node.apply(goal, allow_drain=True)
    if goal != "remove":
        scene.rounds()
    assert (scene.limits(), node.exists(layout.ORIGINAL_LIMITS)) == (["1", "max", "max"], False)


@pytest.mark.parametrize(("before", "after"), [(PLAIN, LENDING), (LENDING, PLAIN)])
def test_an_apply_that_is_undone_leaves_limits_as_they_were(node, scene, before, after):
    node.apply(before)
    scene.rounds(2)
    limits, node.rejects = scene.limits(), "1Gi"
    failing = replace(after, reserved=Reserved(Amount("1"), memory_bytes=GIB))
    outcome = node.apply(failing, allow_drain=True)
    assert (outcome.result, scene.limits()) == (Result.ROLLED_BACK, limits)


def test_withdrawing_batch_capacity_that_a_pod_holds_needs_a_drain(node, scene):
    node.apply(LENDING)
    annotations = node.node_object["metadata"]["annotations"]
    annotations["nodetune.io/status"] = json.dumps({"resources": [BATCH_CPU]})
    assert f"pods hold 4000 of {BATCH_CPU}" in node.apply("remove").error


@pytest.mark.parametrize(("base", "least"), [(PLAIN, "100000"), (fake.STATIC, "2000")])
def test_a_quota_is_shared_out_with_or_without_the_static_policy(node, scene, base, least):
    node.apply(replace(base, colocation=BY_SHARES))
    scene.rounds(9)
    assert (scene.limits()[1], node.faults()) == ("400000", {})
    scene.rounds(web=3)
    assert scene.limits()[1] == "200000"
    scene.rounds(web=7)
    assert (scene.limits()[1], node.faults()) == (least, {})


def test_lending_cpus_is_refused_under_the_static_policy(node):
    with pytest.raises(InputError, match="Set `policy: quota`"):
        node.apply(replace(fake.STATIC, colocation=LENDING.colocation))


def test_memory_pressure_evicts_one_at_a_time_and_passes_over_one_that_stays(node, scene):
    node.run_pod("small", "0", annotations={CLASS: "reclaimed"})
    for uid, gib in (("job", 3), ("small", 2), ("web", 7)):
        node.put(f"{CGROUP}/kubepods.slice/kubepods-pod{uid}.slice/memory.current", str(gib * GIB))
    node.put(f"{CGROUP}/kubepods.slice/kubepods-podsmall.slice/cpu.stat", "usage_usec 1")
    node.apply(replace(PLAIN, colocation=Colocation(eviction=Eviction())))

    def leaving(rounds):
        scene.rounds(rounds)
        return [each.name for each in report.events(scene.agent.status) if each.evicts]

    assert leaving(3) == []
    scene.memory(12)
    assert [leaving(1), leaving(10), leaving(2), leaving(12)] == [["job"], ["job"], ["small"], []]


def test_pods_memory_is_read_from_the_threshold_on_and_not_below(node, scene, monkeypatch):
    node.put(f"{CGROUP}/{JOB}/memory.current", str(GIB))
    node.apply(replace(PLAIN, colocation=Colocation(eviction=Eviction(75, 70))))
    monkeypatch.setattr(node, "line", Mock(wraps=node.line))
    for gib, names in ((11, []), (12, ["job"])):
        scene.memory(gib)
        scene.rounds(2)
        paths = [call.args[0] for call in node.line.call_args_list]
        assert (f"{CGROUP}/{JOB}/memory.current" in paths) == bool(names)
        assert [each.name for each in report.events(scene.agent.status) if each.evicts] == names


def test_a_reservation_moves_pods_waits_for_an_apply_and_is_given_back(node, scene):
    node.apply(LENDING)
    scene.annotate({"resources": {"cpu": "2", "memory": "1Gi"}})
    assert (node.cpus(WEB), node.faults()) == ("3-6", {RESERVATION: "pending"})
    assert node.apply(LENDING).result is Result.CHANGED
    running = node.look()[0].kubelet.running
    assert (running["reservedSystemCPUs"], running["systemReserved"]) == ("0-2", {"memory": "1Gi"})
    scene.round()
    assert (node.cpus(WEB), node.faults()) == ("3-6", {})
    assert node.apply(LENDING).result is Result.UNCHANGED
    scene.annotate(None)
    assert (node.cpus(WEB), node.faults()) == ("1-6", {RESERVATION: "pending"})
    node.apply(LENDING)
    assert (node.look()[0].kubelet.running["reservedSystemCPUs"], node.faults()) == ("0", {})
    node.apply("remove")
    assert not node.exists(layout.STATE_DIR)


def test_reserved_cpus_only_never_reaches_kubelet(node, scene):
    node.apply(LENDING)
    scene.annotate({"reservedCPUs": "5-6", "applyPolicy": "ReservedCPUsOnly"})
    assert (scene.rounds(9), node.cpus(WEB), node.faults()) == ("3-4,7", "1-4", {})
    assert node.apply(LENDING).result is Result.UNCHANGED


def test_a_malformed_reservation_leaves_the_last_good_one_even_over_a_restart(node, scene):
    node.apply(LENDING)
    scene.annotate({"reservedCPUs": "1"})
    scene.agent = Agent(node, PACKED)
    scene.annotate("{oops")
    assert (node.cpus(WEB), node.faults()) == ("2-6", {RESERVATION: "drift"})
    assert [each.reason for each in report.events(scene.agent.status)] == ["ReservationRefused"]


def test_a_boot_folds_in_nothing_new(node, scene):
    node.apply(LENDING)
    scene.annotate({"reservedCPUs": "1"})
    node.reboot()
    assert local.boot(node, PROGRAM)[0].error is None
    assert 'reservedSystemCPUs: "0"' in node.read(fake.DROP_IN)


def test_folding_in_more_than_pods_leave_needs_a_drain(node, scene):
    node.apply(LENDING)
    node.request("5")
    scene.annotate({"reservedCPUs": "1-3"})
    assert node.apply(LENDING).result is Result.PENDING


def test_a_restarted_agent_leaves_quotas_alone_until_it_has_a_sample(node, scene):
    node.apply(replace(PLAIN, colocation=BY_SHARES))
    scene.rounds(2, web=3)
    scene.agent, quotas = Agent(node, PACKED), []
    for _ in range(3):
        scene.rounds(web=3)
        quotas.append(scene.limits()[1])
    assert quotas == ["200000"] * 3


def test_cpus_that_kubelet_has_pinned_are_not_lent_though_idle(node, scene):
    node.run_pod("pinned", "4")
    node.apply(replace(fake.STATIC, colocation=BY_SHARES))
    scene.rounds(3)
    assert scene.limits()[1] == "100000"


def test_a_pod_of_another_class_that_holds_batch_resources_is_limited_too(node, scene):
    node.manifests[-1]["metadata"]["annotations"] = {CLASS: "shared"}
    node.apply(LENDING)
    scene.rounds()
    assert (scene.limits(), node.faults()) == (["157", "400000", str(GIB)], {})


def test_colocation_with_no_way_to_be_reclaimed_is_refused(node):
    with pytest.raises(InputError, match="no pod can be reclaimed"):
        node.apply(replace(LENDING, qos=Qos(use_defaults=False)))


def test_a_memory_limit_that_would_kill_a_running_pod_is_reported_and_not_set(node, scene):
    node.put(f"{CGROUP}/{JOB}/memory.current", str(3 * GIB))
    node.apply(LENDING)
    with pytest.raises(AssertionError, match="uses more memory than its limit"):
        scene.rounds()
    assert (scene.limits()[2], node.faults()) == ("max", {"pod kube-system/job MemoryMax": "drift"})


def test_an_unreadable_node_does_not_open_the_drain_gate(node, scene, monkeypatch):
    node.apply(LENDING)
    monkeypatch.setattr(fake._Api, "read_node", Mock(side_effect=HostError("429")))
    assert node.apply("remove").result is Result.PENDING


def test_a_reservation_that_only_the_new_profile_has_room_for_is_folded_in_at_once(node, scene):
    node.apply(replace(LENDING, isolated=Isolated(cpuset=frozenset({5, 6}))))
    scene.annotate({"reservedCPUs": "5-6"})
    assert [node.apply(LENDING).result for _ in range(2)] == [Result.CHANGED, Result.UNCHANGED]


def test_reserved_cpus_only_is_not_enforced_where_kubelet_pins_pods(node, scene):
    node.apply(fake.STATIC)
    scene.annotate({"reservedCPUs": "5-6", "applyPolicy": "ReservedCPUsOnly"})
    assert node.faults() == {RESERVATION: "not-enforced"}
    assert not scene.agent.pinning().reservation.cpus


def test_a_pod_that_kubelet_is_still_setting_up_is_watched_and_left_alone(node, scene):
    node.apply(LENDING)
    sandbox = f"{JOB}/cri-containerd-job.scope"
    shutil.rmtree(node.path(f"{CGROUP}/{sandbox}"))
    node.cgroups.remove(sandbox)
    node.put(f"{CGROUP}/{JOB}/cpu.weight", "100")
    scene.rounds()
    assert (scene.limits()[0], f"{CGROUP}/{JOB}" in scene.agent.folders_to_watch()) == ("100", True)
    node.put(f"{CGROUP}/{JOB}/cpu.weight", "1")
    node.add_cgroup(sandbox)
    scene.rounds()
    assert scene.limits()[0] == "157"
    node.apply("remove")
    assert scene.limits()[0] == "1"
