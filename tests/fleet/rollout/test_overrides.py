"""An inventory's overrides, on hosts."""

import json
from pathlib import Path

from tests.fleet.rollout.test_over_ssh import DEPLOY, finish, servers, start  # noqa: F401
from tests.support.machines import ROOT


def override(cpus, **groups):
    """On the second host."""
    path = Path("inventory/hosts.yaml")
    inventory = json.loads(path.read_text())
    inventory["groups"]["all-of-them"]["hosts"][1]["overrides"] = {"reserved": {"cpus": cpus}}
    inventory["groups"] |= groups
    path.write_text(json.dumps(inventory))


def test_they_are_applied_verified_saved_and_undone(nodetune, fleet):
    fleet.add(*"ab")
    fleet.write(1)
    reference = str(ROOT / "inventory/snapshots/edge-1.json")
    override(2, burst={"profile": "../p.yaml", "referenceSnapshot": reference})
    done = nodetune("apply -y")
    assert (done.code, done.each("name"), fleet.reserved) == (0, ["a", "b"], [1, 2])
    assert nodetune("verify --limit !burst").code == 0
    nodetune("plan --out plan.json")
    override(1)
    verified = nodetune("verify")
    holds = [all(check["status"] == "ok" for check in each) for each in verified.each("checks")]
    assert (verified.code, holds) == (1, [True, False])
    assert "its profile changed" in nodetune("apply -y --plan plan.json").each("error")[1]
    nodetune(f"rollback -y --run {done.document['run']}")
    assert fleet.reserved == [0, 0]


def test_pyinfra_takes_an_inventorys_and_those_of_host_data(fleet, servers):  # noqa: F811
    override(2)
    with Path("inventory/hosts.py").open("a") as file:
        file.write('globals()["all-of-them"][2][1]["nodetune_overrides"] = ')
        file.write('{"reserved": {"cpus": 2}, "agent": {"period": 0.5}}\n')
    code, _, err = finish(start(DEPLOY))
    assert (code, fleet.reserved) == (0, [1, 2, 2]), err
