"""Hosts that share a stand-in must get exactly the plans that each would get alone."""

import random
from pathlib import Path

import pytest

from tests.cli.test_offline import WORKER, nodetune  # noqa: F401
from tests.cli.test_review import AGAINST, PROFILE, commit, copies, run  # noqa: F401
from tuning.engine import planner
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline import saved_plan
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

GIB = 1 << 30
PROFILES = {
    "plain": "reserved: {cpus: 4}",
    "fits only some": "reserved: {cpus: 2, memory: 120Gi}",
    "warns with sizes": "reserved: {cpus: 2}\nisolated: {numaNodes: [1], memory: exclusive}",
    "exact memory": "reserved: {cpus: 2, memory: 1Gi}\nkubelet: {memoryManagerPolicy: Static}",
    "names a serial": "blkio: [{device: /dev/disk/by-id/7, weights: {system: 500}, control: bfq}]",
}


def machines(spread):
    chance = random.Random(spread)

    def vary(data, index):
        topology = data["topology"]
        for node in topology["reported_nodes"]:
            node["memory_bytes"] = 64 * GIB - 4096 * chance.randrange(spread // 4096)
        topology["memory_bytes"] = sum(each["memory_bytes"] for each in topology["reported_nodes"])
        data["storage"]["devices"] = {
            "/dev/nvme0n1": ["nvme0n1"],
            f"/dev/disk/by-id/{index}": ["nvme0n1"],
        }
        data["kubelet"]["main"] = {"evictionHard": {"memory.available": "1%"}}

    copies(24, snapshot=WORKER, vary=vary)


@pytest.mark.parametrize("spread", [1 << 20, 8 * GIB])
@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_sharing_changes_no_hosts_plan(run, monkeypatch, profile, spread):  # noqa: F811
    machines(spread)
    commit()
    PROFILE.write_text(f"version: 1\n{profile}")
    shared = run(f"{AGAINST} --format json").hosts
    monkeypatch.setattr("tuning.cli.jobs.shared_snapshots", lambda *_: {})
    alone = run(f"{AGAINST} --format json").hosts
    for host in (*shared, *alone):  # a fix may list the host's own devices
        host["error"] = host["error"] and host["error"].splitlines()[0]
    assert shared == alone
    assert any(host["changes"] for host in shared)


def test_a_kind_is_planned_only_at_its_ends(run, monkeypatch):  # noqa: F811
    planned, plan = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda *a, **k: planned.append(a) or plan(*a, **k))
    machines(1 << 20)
    assert (run("plan --offline").code, len(planned)) == (0, 4)
    assert (run("plan --offline --out plan.json").code, len(planned)) == (0, 8)


@pytest.mark.parametrize("profile", ["plain", "exact memory", "names a serial"])
def test_a_saved_plan_holds_each_host_to_its_own_snapshot(run, profile):  # noqa: F811
    machines(1 << 20)
    PROFILE.write_text(f"version: 1\n{PROFILES[profile]}")
    run("plan --offline --out plan.json")
    saved, loaded = saved_plan.load(Path("plan.json")), load_profile(PROFILE)
    assert len({each.found for each in saved.values()}) == (1 if "serial" in profile else 24)
    for name, reviewed in saved.items():
        job = Job(name, Goal.APPLY, loaded)
        job.examine(load_snapshot(Path(f"inventory/snapshots/{name}.json")), None)
        saved_plan.hold_to(job, reviewed)
        assert (job.state.error, job.has_work) == (None, True)


@pytest.mark.parametrize(
    "damage", [{"memory_bytes": "much"}, {"memory_bytes": -1}, {"cores": []}, {"reported_nodes": 1}]
)
def test_a_damaged_snapshot_fails_only_its_host(run, damage):  # noqa: F811
    copies(3, vary=lambda data, index: index == 2 and data["topology"].update(damage))
    errors = [host["error"] for host in run("plan --offline --format json").hosts]
    assert (errors[:2], "node-002.json: not a usable snapshot" in errors[2]) == ([None] * 2, True)
