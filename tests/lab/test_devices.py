"""A device on the second NUMA node draws `near` to it, by its address, with no driver."""

import pytest

from tests.lab.harness import ALL_CPUS, impacts

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"FAR_DEVICE": "1"}
ADDRESS = "0000:81:00.0"
DEVICE = f"/sys/bus/pci/devices/{ADDRESS}"
# The list leaves node 0 the tighter fit, so the feeders go there unless something draws them away.
# With nothing reserved, kubelet keeps running.
ANYWHERE = 'version: 1\npools:\n  first: {cpuset: "0-1"}\n  feeders: {cpus: 2}\n'
NEAR = ANYWHERE.replace("cpus: 2", f"cpus: 2, near: {ADDRESS}")


@pytest.fixture(scope="module", autouse=True)
def unbound(lab):
    assert lab.ssh(f"cat {DEVICE}/numa_node {DEVICE}/vendor").split() == ["1", "0x1af4"]
    lab.ssh(f"if [ -e {DEVICE}/driver ]; then echo {ADDRESS} > {DEVICE}/driver/unbind; fi")
    lab.ssh(f"test ! -e {DEVICE}/driver")


def test_topology_shows_it_on_its_node(lab):
    host = lab.nodetune("topology")
    (device,) = (each for each in host["devices"] if each["address"] == ADDRESS)
    assert (device["node"], device["driver"], device["names"]) == (1, None, [])
    assert host["nodes"] == {"0": "0-5", "1": "6-11"}


def test_near_draws_a_pool_to_it(lab):
    kubelet = lab.kubelet_pid()
    planned = lab.nodetune("plan", NEAR)
    assert (planned["cpus"]["feeders"], impacts(planned)) == ("10-11", {"live"})
    lab.nodetune("apply", NEAR)
    assert (lab.cpus_of("containerd"), lab.kubelet_pid()) == ("2-9", kubelet)


def test_without_near_the_pool_would_move_and_the_plan_says_so(lab):
    planned = lab.nodetune("plan", ANYWHERE)
    assert planned["cpus"]["feeders"] == "4-5"
    assert "feeders moves from NUMA node 1 to NUMA node 0" in " ".join(planned["warnings"])
    lab.nodetune("remove")
    assert lab.cpus_of("containerd") == ALL_CPUS
