"""The NRI plugin, between a stand-in runtime and the agent's real rounds."""

import os
import random
import threading
from dataclasses import replace

import pytest

from tests.support import fake_nri
from tests.support.fake_devices import field
from tests.support.fake_node import CGROUP, FULL, PACKED
from tests.support.pods import CLASS, manifest, with_containers
from tuning.agent.loop import Agent
from tuning.agent.nri_plugin import NriPlugin
from tuning.host import nri, store
from tuning.host.protobuf import integer
from tuning.model import layout

OWN, POOL = "NODETUNE_DEDICATED_CPUS", "NODETUNE_SHARED_CPUS"
SIZES = {"app": "1", "proxy": "500m"}


class Bench:
    def __init__(self, node, monkeypatch):
        self.node, self.agent, self.hurried, self.is_stuck = node, Agent(node, PACKED), 0, False
        self.plugin = NriPlugin(node, self.hurry, lambda: None)
        # A socket's path is at most 108 bytes, which a test's folder may pass.
        node.make_folder(os.path.dirname(layout.NRI_SOCKET))
        monkeypatch.chdir(node.path(layout.NRI_SOCKET).parent)
        whole = node.path
        monkeypatch.setattr(
            node, "path", lambda p: "nri.sock" if p == layout.NRI_SOCKET else whole(p)
        )
        self.runtime = fake_nri.Runtime("nri.sock")
        node.apply(FULL)
        self.round()

    def connect(self):
        self.thread = threading.Thread(target=self.plugin.step, daemon=True)
        self.thread.start()

    def ends(self):
        self.thread.join(60)
        return not self.thread.is_alive()

    def hurry(self):
        self.hurried += 1
        if not self.is_stuck:
            self.round()

    def round(self, api_is_up=True):
        self.agent.round(self.node.pods())
        self.plugin.offer(replace(self.agent.status, api_is_up=api_is_up))

    def admit(self, pod):
        """As kubelet does before the pod's first container."""
        pod["status"]["qosClass"] = "Guaranteed"
        self.node.manifests.append(pod)
        cgroup = f"kubepods.slice/kubepods-pod{pod['metadata']['uid']}.slice"
        self.node.add_cgroup(cgroup)
        self.node.put(f"{CGROUP}/{cgroup}/cpu.max", "150000 100000")
        return cgroup


@pytest.fixture
def idle(node, monkeypatch):
    bench = Bench(node, monkeypatch)
    bench.connect()
    yield bench
    bench.runtime.hang_up()
    bench.runtime.listener.close()
    assert bench.ends()


@pytest.fixture
def bench(idle):
    idle.runtime.greet()
    return idle


def test_a_pod_that_the_agent_has_not_seen_gets_its_round_first(node, bench):
    pod = bench.admit(with_containers("db", "app", SIZES))
    found = bench.runtime.create("db", "app", millis=1000)
    assert found == {"cpus": "4", "mems": "1", "quota": -1, OWN: "4"}
    assert (node.cpus(pod), node.value(f"{CGROUP}/{pod}/cpu.max")) == ("1-2,4", "max")
    assert bench.runtime.create("db", "proxy", millis=500) == {"cpus": "1-2", "mems": "1"}
    assert bench.hurried == 1


def test_a_container_that_asks_reads_both_lists(bench):
    bench.admit(with_containers("db", None, {"main": "2"}, {"nodetune.io/shared-cpus": "true"}))
    found = bench.runtime.create("db")
    assert found == {"cpus": "1-2,4-5", "mems": "1", OWN: "4-5", POOL: "1-2"}


def test_a_pod_in_a_pool_gets_the_pool_and_keeps_its_quota(bench):
    bench.admit(manifest("job", annotations={CLASS: "reclaimed"}))
    assert bench.runtime.create("job", millis=1000) == {"cpus": "3", "mems": "0"}


@pytest.mark.parametrize(
    ("asked", "left"),
    [
        ({"cpus": "7", "millis": 1000}, {"cpus", "mems", "quota", OWN}),
        ({"mems": "0", "millis": 1000}, {"mems"}),
        ({"millis": 700}, {"quota"}),
        ({"millis": -1}, {"quota"}),
    ],
)
def test_it_sets_nothing_that_another_has_set(bench, asked, left):
    bench.admit(with_containers("db", "app", SIZES))
    assert {"cpus", "mems", "quota", OWN} - set(bench.runtime.create("db", "app", **asked)) == left


def test_a_resize_gets_the_cpus_of_today(bench):
    bench.admit(with_containers("db", "app", SIZES))
    bench.round()
    assert bench.runtime.update("db", "app", millis=1000) == {"cpus": "4", "mems": "1"}
    assert bench.runtime.update("db", "app", cpus="5") == bench.runtime.update("unknown") == {}


@pytest.mark.parametrize(
    ("path", "cgroup"),
    [
        ("a-b.slice:crio:1f", "a.slice/a-b.slice/crio-1f.scope"),
        ("/kubepods/pod1/1f", "kubepods/pod1/1f"),
    ],
)
def test_a_containers_cgroup_under_either_driver(path, cgroup):
    call = nri.Call(1, nri.CREATE, fake_nri.container_request("a", "b", path))
    assert nri.container_of(call).cgroup == cgroup


@pytest.mark.parametrize("has_round", [True, False])
def test_remove_gives_back_the_quota_that_a_container_never_had(node, bench, has_round):
    pod = bench.admit(with_containers("db", "app", SIZES, ids={"app": "db-app"}))
    bench.runtime.create("db", "app", millis=1000)
    node.add_cgroup(scope := f"{pod}/cri-containerd-db-app.scope")
    node.put(f"{CGROUP}/{scope}/cpu.max", "max 100000")
    if has_round:
        bench.round()
        node.delete(layout.NRI_QUOTAS)  # as a restarted plugin's first write does
    node.apply("remove", allow_drain=True)
    assert node.value(f"{CGROUP}/{scope}/cpu.max") == "100000 100000"
    assert [name for name in node.names("/run") if "nri" in name] == []


def test_a_pod_that_no_round_places_is_awaited_once_and_starts_unchanged(idle):
    idle.runtime.greet(timeout_millis=20)
    idle.is_stuck = True
    assert [idle.runtime.create("ghost", name) for name in "ab"] == [{}, {}]
    assert idle.hurried == 1


def test_waits_in_vain_do_not_add_up(idle, monkeypatch):
    idle.runtime.greet(timeout_millis=20)
    idle.is_stuck, waits = True, []
    monkeypatch.setattr(idle.plugin._news, "wait_for", lambda _, seconds: waits.append(seconds))
    for name in "abcde":
        idle.runtime.create(name)
    idle.admit(manifest("web"))
    idle.round()
    idle.runtime.create("f")
    assert [each > 0 for each in waits] == [True, True, True, False, False, True]


def test_with_the_api_away_nothing_is_awaited_and_known_pods_are_placed(bench):
    bench.admit(with_containers("db", "app", SIZES))
    bench.round(api_is_up=False)
    assert (bench.runtime.create("new"), bench.runtime.create("db", "app")["cpus"]) == ({}, "4")
    assert bench.hurried == 0


@pytest.mark.parametrize(("path", "found"), [(store.PAUSED, {}), (store.JOURNAL, {OWN: "4"})])
def test_no_cgroup_value_is_set_while_paused_or_in_a_transaction(node, bench, path, found):
    bench.admit(with_containers("db", "app", SIZES))
    bench.round()
    node.put(path, "")
    assert bench.runtime.create("db", "app", millis=1000) == found


@pytest.mark.parametrize(("path", "found"), [(store.PAUSED, {}), (store.JOURNAL, {OWN: "4"})])
def test_nor_where_that_begins_while_the_container_waits(node, idle, monkeypatch, path, found):
    idle.runtime.greet(timeout_millis=20)
    node.manifests.append(with_containers("db", "app", SIZES))
    idle.round()  # it is placed, and has no cgroup yet
    monkeypatch.setattr(idle, "round", lambda: node.put(path, ""))
    assert idle.runtime.create("db", "app", millis=1000) == found
    assert not node.exists(layout.NRI_QUOTAS)


@pytest.mark.parametrize(("is_stuck", "found"), [(False, {"cpus": "1-3"}), (True, {})])
def test_after_an_apply_no_container_gets_the_last_plans_cpus(node, idle, is_stuck, found):
    idle.runtime.greet(timeout_millis=20)
    idle.admit(manifest("web"))
    assert idle.runtime.create("web", "first")["cpus"] == "1-2"
    node.apply(replace(FULL, pools={}), allow_drain=True)
    idle.is_stuck = is_stuck
    for name in ("second", "third"):
        assert {k: v for k, v in idle.runtime.create("web", name).items() if k == "cpus"} == found
    assert idle.hurried == 2


def test_on_cgroup_v1_the_pods_cgroup_holds_the_set(node, bench):
    bench.admit(with_containers("db", "app", SIZES))
    bench.round()
    node.delete(f"{CGROUP}/cgroup.controllers")
    assert bench.runtime.create("db", "app", millis=1000) == {"quota": -1, OWN: "4"}


def test_no_request_gets_an_error(bench):
    bench.admit(with_containers("db", "app", SIZES))
    whole, chance = fake_nri.container_request("db", "app", millis=1000), random.Random(14)
    bench.round(api_is_up=False)
    for _ in range(300):
        damaged = bytearray(whole[: chance.randint(1, len(whole))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        bench.runtime.call(chance.choice([nri.CREATE, nri.UPDATE]), bytes(damaged))
    assert bench.runtime.call("SomethingNew", b"\xff") == b""
    assert bench.runtime.create("db", "app")["cpus"] == "4"


def test_a_long_synchronize_comes_in_parts_and_in_pieces(node, idle):
    assert idle.runtime.accept() == ("nodetune", "99")
    pods = field(1, b"\x0a\x01a" * 10_000)
    assert integer(idle.runtime.call("Synchronize", pods + field(3, 1), piece=7), 2) == 1
    assert not idle.plugin.is_connected
    assert idle.runtime.call("Synchronize", pods) == idle.runtime.call("StateChange") == b""
    assert idle.plugin.is_connected and node.value(layout.NRI_CONNECTION).isdigit()


def test_it_connects_again_after_the_runtime_restarts(bench):
    bench.runtime.hang_up()
    assert bench.ends() and not bench.plugin.is_connected
    bench.connect()
    bench.runtime.greet()
    assert bench.plugin.is_connected


def test_turning_it_off_ends_the_connection(node, bench):
    node.apply(replace(FULL, agent_nri=False))
    bench.round()
    assert bench.ends() and bench.runtime.file.read() == b""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (fake_nri.frame(2, 1, 2, field(1, field(1, 2) + field(2, "no\n"))), r"plugin: 'no\n'"),
        (b"HTTP/1.1 400 Bad Request\r\n", "does not speak NRI"),
    ],
)
def test_a_refusal_is_logged(idle, caplog, data, cause):
    idle.runtime.accept()
    idle.runtime.peer.sendall(data)
    assert idle.ends() and cause in caplog.text
