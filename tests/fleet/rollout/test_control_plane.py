"""Nodes that hold an API server or an etcd member go one at a time."""

import gevent
import pytest

from tests.fleet.rollout.test_drains import cluster, rebooting, turns  # noqa: F401
from tests.fleet.rollout.test_waves import QUICK
from tuning.host.kubelet import health as kubelet_health

AT_ONCE = f"apply -y --canary 0 --wave 100% --max-unavailable 3 --max-failures 3 {QUICK}"
DATA = "/var/lib/rancher/k3s/agent"


@pytest.fixture
def down(fleet, monkeypatch):
    """The hosts whose kubelet does not answer. The last event names the host that is asking."""
    names = set()
    monkeypatch.setattr(kubelet_health, "answers", lambda _: fleet.events[-1][-1] not in names)
    return names


def k3s_hosts(fleet, role):
    for host in fleet.add(*"abc"):
        node = host.node
        node.stop("kubelet.service")
        del node.units["kubelet.service"]
        node.version = "k3s version v1.33.2+k3s1 (abc)"
        node.add_unit("k3s.service", f"/usr/local/bin/k3s {role}")
        node.put(f"{DATA}/kubelet.kubeconfig", "")
        node.put(f"{DATA}/etc/kubelet.conf.d/.keep", "")
        node.start("k3s.service")
        host.hooks["change"] = lambda: gevent.sleep(0.05)  # as a restart would, let the others on
    fleet.write(1)


def test_three_k3s_servers_never_have_two_down(nodetune, fleet):
    k3s_hosts(fleet, "server")
    done = nodetune(AT_ONCE)
    assert (done.code, done.each("result")) == (0, ["changed"] * 3)
    events = fleet.order_of("change", "changed")
    assert events == turns([each[-1] for each in events[::2]], "change", "changed")
    assert "Control-plane nodes go one at a time" in done.err
    assert "may stop this server's API and datastore" in " ".join(done.each("warnings")[0])


def test_k3s_agents_go_together(nodetune, fleet):
    k3s_hosts(fleet, "agent")
    assert nodetune(AT_ONCE).code == 0
    assert fleet.order_of("change", "changed")[:3] == turns("abc", "change")


def test_static_control_planes_are_rebooted_one_at_a_time(nodetune, fleet, rebooting):  # noqa: F811
    for host in fleet.hosts.values():
        host.node.put("/etc/kubernetes/manifests/etcd.yaml", "")
    assert nodetune(f"{AT_ONCE} --allow drain,reboot").code == 0
    events = fleet.order_of("cordon", "uncordon")
    assert events == turns([each[-1] for each in events[::2]], "cordon", "uncordon")


@pytest.mark.parametrize(
    ("names", "changed"), [("b", ["change b"]), ("bc", ["change b", "change c"])]
)
def test_no_server_is_restarted_while_another_is_down(nodetune, fleet, down, names, changed):
    k3s_hosts(fleet, "server")
    down.update(names)
    done = nodetune(AT_ONCE)
    assert (done.code != 0, fleet.order_of("change")) == (True, changed)
    assert "the control plane is down on b" in done.each("error")[0]


def test_a_server_that_fails_holds_up_the_others_whatever_the_budget(nodetune, fleet, down):
    k3s_hosts(fleet, "server")
    for host in fleet.hosts.values():
        host.hooks["change"] = lambda host=host: down.add(host.name)
    assert (nodetune(AT_ONCE).code, len(fleet.order_of("change"))) == (1, 1)


def test_once_the_failed_server_is_repaired_the_others_follow(nodetune, fleet, down):
    k3s_hosts(fleet, "server")
    hooks = fleet.hosts["a"].hooks
    hooks["changed"] = lambda: fleet.hosts["a"].node.stop("k3s.service")
    down.add("a")
    hooks["change"] = down.clear
    assert (nodetune(f"{AT_ONCE} --limit a").code, nodetune(AT_ONCE).code != 0) == (0, True)
    assert fleet.order_of("change") == []
    fleet.hosts["a"].node.start("k3s.service")
    assert (nodetune(AT_ONCE).code, len(fleet.order_of("change"))) == (0, 2)


def test_a_server_that_fails_the_second_look_holds_up_the_others(nodetune, fleet, down):
    k3s_hosts(fleet, "server")
    hooks = fleet.hosts["b"].hooks
    hooks["changed"] = lambda: hooks.update(probe=lambda: down.add("b"))
    done = nodetune(f"apply -y --wave 1 --max-failures 1 {QUICK}")
    assert done.each("result") == ["changed", "failed", "skipped"]


def test_no_server_is_rolled_back_while_another_is_gone(nodetune, fleet):
    def gone():
        hooks.update(connect=gone, probe=gone)
        raise OSError("No route to host")

    k3s_hosts(fleet, "server")
    hooks = fleet.hosts["b"].hooks
    hooks["changed"] = gone
    done = nodetune(f"apply -y --wave 1 --rollback-on-failure {QUICK}")
    assert fleet.order_of("change") == ["change a", "change b"]
    assert "not rolled back: not started, because the control plane" in done.each("error")[0]
