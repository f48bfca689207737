"""The commands that open no connection, run in this process on a fleet from `init`."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.machines import ROOT, shared_file, unpack_capture
from tuning.cli import connecting, targets
from tuning.cli.main import run

EDGE = "inventory/snapshots/edge-1.json"
WORKER = "inventory/snapshots/worker-01.example.com.json"
CAPTURES = (
    "core-hybrid-4p8e",
    "epyc-7451-2s",
    "kunpeng-920-2s",
    "nvidia-gb10",
    "power7-256cpu",
    "power9-gpu-nodes",
    "s390-lpar-no-numa",
    "vm-2of4-online",
    "xeon-2s-snc2-cpuless-nodes",
    "xeon-4108-2s-nic",
    "xeon-4s-144cpu",
    "xeon-6230-2s-snc2",
    "xeon-6330-2s-interleaved",
    "xeon-e5-2680-2s-devices",
    "xeon-e7-4870-4s-devices",
    "xeon-x7550-4s-3nodes",
)


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def hosts(self):
        document = json.loads(self.out)
        assert document["version"] == 1
        return document["hosts"]


@pytest.fixture
def nodetune(tmp_path, monkeypatch, capsys):
    def nodetune(command):
        return Done(run(command.split()), *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.setattr(connecting, "_open_session", lambda *_: pytest.fail("tried to connect"))
    assert nodetune("init").code == 0
    return nodetune


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_init_writes_a_fleet_that_validates_and_plans(nodetune):
    before = tree(".")
    assert {"deploy.py", "inventory/hosts.py", "profiles/schema.json", EDGE} <= set(before)
    files = [name for name in before if name.endswith(".yaml") and name[0] != "."]
    assert nodetune(f"validate {' '.join(files)}").out.count(": ok\n") == len(files)
    done = nodetune("plan --offline")
    assert (done.code, done.err) == (0, "")
    assert done.out.endswith("5 of 5 hosts would change.\n")
    assert tree(".") == before


def test_init_overwrites_nothing(nodetune):
    assert nodetune("init").code == 0
    Path("profiles/minimal.yaml").write_text("mine")
    Path("deploy.py").unlink()
    before = tree(".")
    done = nodetune("init")
    assert (done.code, tree(".")) == (2, before)
    assert "profiles/minimal.yaml: exists already" in done.err


def test_validate_lists_the_errors_of_every_file(nodetune):
    Path("profiles/minimal.yaml").write_text("version: 1\nreserved: {cpu: 2}")
    Path("profiles/colocation.yaml").unlink()
    done = nodetune("validate inventory/hosts.yaml gone.yaml profiles profiles/kubelet-static.yaml")
    assert (done.code, done.out) == (2, "profiles/kubelet-static.yaml: ok\n")
    assert done.err.count("profiles/minimal.yaml:2: reserved.cpu: unknown key") == 1
    assert "there is no file profiles/colocation.yaml" in done.err
    assert "gone.yaml: " in done.err and done.err.count("cannot be read") == 1
    assert "profiles: this folder holds no" in done.err


def test_schema_prints_the_committed_schema(nodetune):
    assert nodetune("schema").out == (ROOT / "profiles/schema.json").read_text()
    assert "groups" in json.loads(nodetune("schema --inventory").out)["properties"]


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_machine_reads_as_expected_and_plans(nodetune, tmp_path, name):
    expected = json.loads(shared_file("machines/expected.json").read_text())[name]
    unpack_capture(name, tmp_path)
    hosts = nodetune(f"topology --machine {name} --format json").hosts
    assert hosts == [{"name": name, "error": None, **expected, "devices": hosts[0]["devices"]}]
    assert nodetune(f"snapshot --machine {name} -o saved").code == 0
    shutil.rmtree(name)
    machine = f"--machine saved/{name}.json"
    assert nodetune(f"topology {machine} --format json").hosts == hosts
    drawn = nodetune(f"topology {machine}").out
    assert all(drawn.count(f"[{core}]") == 1 for core in expected["cores"])
    done = nodetune(f"plan -p profiles/colocation.yaml {machine}")
    if name == "vm-2of4-online":
        assert (done.code, "shared needs one core" in done.err) == (2, True)
    else:
        assert (done.code, "assumes an untuned kubeadm node" in done.out) == (0, True)


def test_a_snapshot_is_stable(nodetune):
    assert nodetune("snapshot --offline -o again").code == 0
    assert tree("again") == tree("inventory/snapshots")


def test_the_map_has_each_set_with_its_reason(nodetune):
    Path("p.yaml").write_text(
        "version: 1\nreserved: {cpus: 3}\nisolated: {numaNodes: [1]}\n"
        "pools: {reclaimed: {cpus: 25%}}"
    )
    lines = nodetune(f"plan -p p.yaml --machine {WORKER}").out.splitlines()
    assert [" ".join(line.split()) for line in lines[:6]] == [
        "worker-01.example.com p 2 sockets · 2 NUMA nodes · 16 cores · 32 CPUs",
        "",
        "node 0 R R S S S S b b R reserved 4 0-1,16-17 cpus: 3, rounded up to 2 cores",
        "node 1 I I I I I I I I I isolated 16 8-15,24-31 NUMA node 1",
        "S shared 8 2-5,18-21 the rest",
        "b reclaimed 4 6-7,22-23 25% of 12, rounded up to 2 cores",
    ]


def test_the_plan_as_json(nodetune):
    (host,) = nodetune("plan --offline --limit edge --format json").hosts
    assert (host["name"], host["error"]) == ("edge-1", None)
    assert host["cpus"] == {"reserved": "0-1", "isolated": "", "shared": "2-11", "reclaimed": ""}
    assert host["mems"] == dict.fromkeys(host["cpus"], "0")
    assert any("constructed" in each for each in host["warnings"])
    assert {each["impact"] for each in host["changes"]} == {"live", "kubelet-restart"}
    for change in host["changes"]:
        assert set(change) == {"target", "before", "after", "impact", "reason"}


def test_diff_shows_the_files_and_check_exits_3(nodetune):
    plain, diff, check = (
        nodetune(f"plan --offline --limit edge {flag}") for flag in ("", "--diff", "--check")
    )
    assert (plain.code, diff.code, check.code) == (0, 0, 3)
    assert "+AllowedCPUs=2-11" in diff.out
    assert "+AllowedCPUs" not in plain.out


def test_a_misfit_names_its_line_and_host_and_beats_exit_3(nodetune):
    Path("profiles/minimal.yaml").write_text("version: 1\nreserved:\n  cpus: 12")
    done = nodetune("plan --offline --check --limit edge,workers --format json")
    assert done.code == 2
    assert [bool(host["error"]) for host in done.hosts] == [False, False, True]
    assert done.err.startswith(
        "profiles/minimal.yaml:3: reserved.cpus: 12 CPUs do not fit on edge-1"
    )
    assert (nodetune("render --offline -o out").code, Path("out").exists()) == (2, False)


def test_a_missing_snapshot_fails_only_its_host(nodetune):
    Path(EDGE).unlink()
    done = nodetune("plan --offline --format json")
    assert done.code == 2
    assert [host["name"] for host in done.hosts if host["error"]] == ["edge-1"]
    assert "nodetune snapshot" in done.err


def test_render_writes_the_planned_files_and_clears_its_own_stale_ones(nodetune):
    target = f"-p profiles/minimal.yaml --machine {WORKER}"
    (host,) = nodetune(f"render {target} -o fresh --format json").hosts
    fresh = tree("fresh")
    assert (
        b"AllowedCPUs=\nAllowedCPUs=1-15,17-31\n"
        in fresh["etc/systemd/system/kubepods-.slice.d/10-nodetune.conf"]
    )
    assert {f"/{name}" for name in fresh} <= set(host["files"])
    assert nodetune("render --offline --limit workers -o fleet").code == 0
    used, theirs = "fleet/worker-01.example.com", "etc/systemd/system/system.slice.d/theirs.conf"
    Path(used, theirs).write_text("x")
    assert nodetune(f"render {target} -o {used}").code == 0
    assert tree(used) == {**fresh, theirs: b"x"}


def test_render_lists_what_no_file_holds(nodetune):
    target = f"-p profiles/low-latency.yaml --machine {WORKER}"
    (host,) = nodetune(f"render {target} -o out --format json").hosts
    left = {each["target"]: each for each in host["left_out"]}
    assert "nohz_full=8-15,24-31" in left["boot loader arguments"]["value"]
    assert "after the first boot" in left["boot loader arguments"]["note"]
    assert left["node1 hugepages-2048kB"]["value"] == "512"
    assert "/etc/default/kubelet KUBELET_EXTRA_ARGS" in left
    assert not [name for name in left if "slice" in name or name.startswith(("kubelet", "/proc"))]
    text = nodetune(f"render {target} -o out").out
    assert all(f"{name}: {each['value']}\n" in text for name, each in left.items())


def test_render_lists_cpusets_where_systemd_does_not_keep_them(nodetune):
    data = json.loads(Path(WORKER).read_text())
    data["system"]["cgroup_version"] = 1
    Path(WORKER).write_text(json.dumps(data))
    done = nodetune(f"render -p profiles/minimal.yaml --machine {WORKER} -o out")
    assert "AllowedCPUs: 1-15,17-31" in done.out


def test_a_snapshot_cannot_drive_the_terminal_or_hide_cores(nodetune):
    data = json.loads(Path(EDGE).read_text())
    data["topology"].update(device_nodes={"eth\x1b[2J": 0}, l3=["0-3"])
    Path(EDGE).write_text(json.dumps(data))
    drawn = nodetune(f"topology --machine {EDGE}").out
    assert "eth?[2J" in drawn
    assert "[11]" in drawn


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("plan --bogus", "No such option"),
        ("plan --offline --limit nobody", "no host or group matches"),
        ("plan --offline -i gone.yaml", "cannot be read"),
        ("plan --offline -p profiles/minimal.yaml", "needs a machine"),
        (f"plan --machine {EDGE}", "Add -p"),
        (f"plan --machine {EDGE} --offline", "more than one target"),
        (f"plan --machine {EDGE} -p deploy.py", "deploy.py:"),
        ("topology --machine profiles", "holds a machine's sys/"),
        ("topology --machine gone", "cannot be read"),
        ("topology --host a;b", "ADDRESS"),
        ("topology --offline --key k", "needs --host"),
        ("render --offline", "Missing option"),
        ("render --offline -o deploy.py", "Check the path"),
        ("snapshot --offline -o deploy.py/x", "Check the path"),
        ("init deploy.py", "Check the path"),
        ("verify --offline", "needs the real machine"),
        ("apply --offline -y", "needs the real machine"),
        ("deploy --offline -y", "needs the real machine"),
        ("rollback --offline -y", "--all"),
        ("remove --offline -y", "--all"),
    ],
)
def test_bad_input_exits_2_with_a_message_and_a_document(nodetune, command, words):
    text, document = nodetune(command), nodetune(f"{command} --format json")
    assert (text.code, text.out, document.code) == (2, "", 2)
    assert words in text.err
    assert words in document.out
    assert all(host["error"] for host in document.hosts)


def test_an_interrupt_exits_130(nodetune, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(targets, "read_hosts", interrupt)
    done = nodetune("plan --offline --format json")
    assert (done.code, done.hosts) == (130, [])


def test_the_plan_says_what_colocation_will_do(nodetune):
    out = nodetune("plan --offline --limit worker-01.example.com").out
    assert "batch: offers kubernetes.io/batch-cpu" in out and "up to 65% in use" in out
