import json

import pytest

from tests.support.machines import ROOT
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline.comparison import as_applied
from tuning.model import codec
from tuning.model.errors import InputError
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

EXAMPLE = ROOT / "inventory/snapshots/edge-1.json"
NODE = {"id": 0, "cpus": "0-11", "memory_bytes": 8}


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("version", 0, "version cannot be 0"),
        ("system.cgroup_version", 3, "system.cgroup_version cannot be 3"),
        ("system.controllers", ["cpu set"], "controllers.0 cannot be"),
        ("kubelet.version", "banana", "kubelet.version cannot be 'banana'"),
        ("kubelet.distribution", "K3S", "distribution cannot be"),
        ("kubelet.cgroup_driver", "Systemd", "cgroup_driver cannot be"),
        ("kubelet.config_dir", "conf.d", "config_dir cannot be"),
        ("kubelet.main", {"kubeReserved": {"memory": "-1Gi"}}, "kubelet.main: kubeReserved"),
        ("topology.memory_bytes", -1, "topology.memory_bytes cannot be -1"),
        ("topology.memory_bytes", 10**400, "topology.memory_bytes cannot be 1000"),
        ("topology.reported_nodes", [{**NODE, "memory_bytes": -1}], "0.memory_bytes cannot be"),
        ("topology.reported_nodes", [{**NODE, "hugepages": {"big": 1}}], "a key of .*hugepages"),
        ("topology.reported_nodes", [{**NODE, "hugepages": {"hugepages-2Mi": 9}}], "more huge"),
        ("topology.reported_nodes", [{**NODE, "distances": {"0": -10}}], "distances.0 cannot"),
        ("topology.reported_nodes", [NODE, {**NODE, "cpus": ""}], "node ids repeat"),
        ("topology.device_nodes", {"eth0": -2}, "device_nodes.eth0 cannot be -2"),
        ("topology.slow_cpus", "99", "slow CPUs"),
        ("storage.disks", [{"name": "sda", "controls": ["cfq"]}], "controls.0 cannot be"),
        ("storage.mounts", {"var": []}, "a key of snapshot.storage.mounts"),
        ("storage.mounts", {"/": ["sdz"]}, "/ is on sdz, which"),
        ("values", {"init.scope AllowedCPUs": "all"}, "init.scope AllowedCPUs: 'all' is not"),
        ("kernel.loader", "lilo", "kernel.loader cannot be"),
        ("topology", None, "snapshot.topology should be dict"),
        ("topology.online", "0-99", "each online CPU once"),
        ("topology.cores", [], "each online CPU once"),
        ("topology.l3", ["0-5", "5-11"], "L3 groups overlap"),
        ("topology.reported_nodes", [{**NODE, "id": -1}], "0.id cannot be -1"),
        ("kubelet.running", {}, "lacks fields"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_damaged_snapshot_is_refused(tmp_path, key, value, words):
    data = json.loads(EXAMPLE.read_text())
    section, _, name = key.rpartition(".")
    (data[section] if section else data)[name] = value
    (tmp_path / "s.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=rf"s\.json: .*{words}.*\n.*nodetune snapshot"):
        load_snapshot(tmp_path / "s.json")


@pytest.mark.parametrize("text", ["", "{\n,", "[]", "[" * 100_000], ids=len)
def test_other_text_is_refused(tmp_path, text):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(InputError, match="nodetune snapshot"):
        load_snapshot(tmp_path / "s.json")


def test_a_snapshot_that_windows_saved_reads_the_same(tmp_path):
    (tmp_path / "s.json").write_bytes(EXAMPLE.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert load_snapshot(tmp_path / "s.json") == load_snapshot(EXAMPLE)


@pytest.mark.parametrize("name", ["everything", "kubelet-static", "low-latency", "static-bfq"])
def test_the_snapshot_of_a_tuned_node_is_not_taken_for_damaged(tmp_path, name):
    home = ROOT / "tests/release/a4f93bf"
    job = Job("a", Goal.APPLY, load_profile(home / f"profiles/{name}.yaml"))
    source = "tuned" if name == "everything" else "worker-01.example.com"
    job.examine(load_snapshot(home / f"inventory/snapshots/{source}.json"), None)
    (tmp_path / "s.json").write_text(codec.to_json(tuned := as_applied(job)))
    assert load_snapshot(tmp_path / "s.json") == tuned
