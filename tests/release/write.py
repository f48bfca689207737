"""Writes a4f93bf/. pytest runs this file only when it is named: see README.md."""

import ast
import importlib
import inspect
import json
import pkgutil
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

import tuning
from tests.fake_node import CGROUP, Killed
from tests.pods import CLASS, DEDICATED, PARTITIONED, manifest
from tests.release import frozen, nodes
from tests.release.frozen import DATA
from tests.release.nodes import JOB, TARGET
from tuning.model import codec
from tuning.model.ledger import Desired
from tuning.plan import report
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

SNAPSHOTS = DATA / "inventory/snapshots"
BALANCING = "/proc/sys/kernel/numa_balancing"
PROXY = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podproxy.slice"


@pytest.fixture(autouse=True)
def only_the_release():
    home = Path(tuning.__file__).parents[1]
    subprocess.run(["git", "diff", "--quiet", DATA.name, "--", "tuning"], cwd=home, check=True)


def save(name, text):
    (DATA / name).parent.mkdir(exist_ok=True)
    (DATA / name).write_text(text, encoding="utf-8")


def test_starter(nodetune):
    assert nodetune("init new", text=True).code == 0
    for folder in ("profiles", "inventory"):
        unwanted = shutil.ignore_patterns("schema.json", "hosts.py", "__pycache__")
        shutil.copytree(f"new/{folder}", DATA / folder, ignore=unwanted, dirs_exist_ok=True)
    old = load_snapshot(SNAPSHOTS / "trading-1.example.com.json")
    old = replace(
        old,
        note="This snapshot is constructed, not recorded: cgroup v1, and the cgroupfs driver.",
        system=replace(old.system, cgroup_version=1),
        kubelet=replace(old.kubelet, cgroup_driver="cgroupfs"),
    )
    save(SNAPSHOTS / "cgroup-v1.json", codec.to_json(old))


def start_pods(node):
    node.run_pod("cache", namespace="trading", annotations=DEDICATED)
    node.run_pod("db", namespace="trading", annotations=PARTITIONED)
    node.run_pod("gateway", "500m", namespace="web", labels={"app": "gateway"})
    node.run_pod("job", "0", namespace="batch")
    asked = {"kubernetes.io/batch-cpu": "500", "kubernetes.io/batch-memory": "1Gi"}
    node.manifests[-1]["spec"]["containers"][0]["resources"] = {"requests": asked, "limits": asked}
    for name, text in (("cpu.max", "max 100000"), ("cpu.weight", "1"), ("memory.max", "max")):
        node.put(f"{CGROUP}/{JOB}/{name}", text)
    node.manifests.append(manifest("proxy", "0", qos="BestEffort", annotations={CLASS: "system"}))
    node.add_cgroup(PROXY)
    node.put("/proc/stat", "cpu 0 0 0 9 9 0 0 0\n")
    node.put("/proc/meminfo", "MemTotal: 16777216 kB\nMemAvailable: 12582912 kB")
    for cgroup in node.cgroups:
        if cgroup.startswith("kubepods") and cgroup.endswith(".slice"):
            node.put(f"{CGROUP}/{cgroup}/cpu.stat", "usage_usec 0\n")
    for each in node.manifests:
        each["status"]["containerStatuses"] = [{"name": "main", "containerID": "x://1"}]


def end_the_first_pod(node):
    """So `db` is not where a fresh placement would put it."""
    node.manifests.pop(0)
    cgroup = "kubepods.slice/kubepods-podcache.slice"
    shutil.rmtree(node.path(f"{CGROUP}/{cgroup}"))
    node.cgroups = [each for each in node.cgroups if not each.startswith(cgroup)]


def new_node(folder):
    node = nodes.Node(folder).join()
    node.put(BALANCING, "1")
    return node


def keep(name, node, base=None):
    save(f"nodes/{name}.txt", frozen.pack(nodes.freeze(node, base)))


def apply(nodetune, exits=0):
    done = nodetune(f"apply -y {TARGET}")
    assert done.code == exits, done.out
    return done


def kill_an_apply(node, profile, at):
    step = node._step

    def dying(*what):
        if at in " ".join(what):
            raise Killed
        step(*what)

    node._step = dying
    with pytest.raises(Killed):
        node.apply(load_profile(Path(f"profiles/{profile}.yaml")).intent, allow_drain=True)
    del node._step


def test_nodes(nodetune, fleet, host, project, monkeypatch):
    monkeypatch.setattr("tests.fake_node.PROGRAM", b"the release's program")
    with nodes.stand_in_program():
        monkeypatch.setattr("tests.fake_node.DIGEST", nodes.program.node_digest())
        node = new_node(project / "untuned")
        node.reboot()
        node.start("kubelet.service")
        start_pods(node)
        end_the_first_pod(node)
        keep("untuned", node)

        node = host(new_node(project / "tuned"), "earlier")
        apply(nodetune, exits=3)
        node.put(BALANCING, "1")  # the fake's reboot does not reset it
        node.power_cycle()
        start_pods(node)
        node.node_object["metadata"]["annotations"]["node.koordinator.sh/reservation"] = (
            '{"resources": {"cpu": "1", "memory": "256Mi"}}'
        )
        assert node.agent()() == []
        end_the_first_pod(node)
        shutil.rmtree("runs")
        host(node, "everything")
        apply(nodetune)
        one_round = node.agent()
        for count in range(3):
            node.sleep(10)
            node.put(f"{CGROUP}/{PROXY}/io.stat", f"254:0 rbytes=0 rios={count * 1000}")
            assert one_round() == []
        assert nodetune(f"verify {TARGET}").code == 0
        keep("tuned", node, "untuned")
        shutil.rmtree(DATA / "runs", ignore_errors=True)
        shutil.copytree("runs", DATA / "runs")
        assert nodetune(f"snapshot {TARGET} -o taken").code == 0
        shutil.copy("taken/a.json", SNAPSHOTS / "tuned.json")
        host(node, "earlier")
        assert nodetune(f"plan {TARGET} --out plan.json").code == 0
        shutil.copy("plan.json", DATA)

        kill_an_apply(node, "earlier", "start -- kubelet")
        keep("interrupted", node, "tuned")

        node = host(new_node(project / "static"), "static-bfq")
        node.use_grubby()
        apply(nodetune, exits=3)
        kill_an_apply(node, "minimal", "daemon-reload")
        node.power_cycle()
        assert nodetune(f"pause {TARGET}").code == 0
        keep("paused", node, "untuned")

        host(nodes.thaw("untuned", project / "failing"), "minimal")
        fleet.hosts["a"].hooks["changed"] = Mock(side_effect=ConnectionResetError("reset"))
        shutil.rmtree("runs")
        apply(nodetune, exits=1)
        shutil.rmtree(DATA / "stopped-runs", ignore_errors=True)
        shutil.copytree("runs", DATA / "stopped-runs")


def test_goldens(nodetune, project):
    texts = {}
    for profile, machines in frozen.GOLDENS.items():
        goldens = {
            machine: frozen.folded(frozen.planned_and_rendered(nodetune, profile, machine), texts)
            for machine in machines
        }
        save(f"golden/{profile}.txt", frozen.pack(goldens))
    assert texts
    save("golden/texts.txt", frozen.pack(texts))


def test_hashes():
    hashes = {}
    for name in frozen.GOLDENS:
        intent = load_profile(DATA / f"profiles/{name}.yaml").intent
        label = report.node_report(report.Standing(Desired(intent))).profile_hash
        hashes[name] = {"label": label, "digest": codec.digest(intent)}
    assert len({each["label"] for each in hashes.values()}) == len(hashes)
    save("hashes.json", json.dumps(hashes, indent=2) + "\n")


def defined(body):
    for each in body:
        if isinstance(each, (ast.FunctionDef, ast.ClassDef)):
            yield each.name, each
        elif isinstance(each, (ast.Assign, ast.AnnAssign)):
            for target in getattr(each, "targets", None) or [each.target]:
                names = (part.id for part in ast.walk(target) if isinstance(part, ast.Name))
                yield from ((name, each) for name in names)


def public_names(module):
    for name, statement in defined(ast.parse(inspect.getsource(module)).body):
        if name.startswith("_"):
            continue
        value = getattr(module, name)
        is_alias = not isinstance(statement, (ast.FunctionDef, ast.ClassDef))
        yield name, ("value", []) if is_alias else frozen.shape(value)
        for inner, part in defined(statement.body if isinstance(statement, ast.ClassDef) else []):
            if isinstance(part, ast.FunctionDef) and not inner.startswith("_"):
                yield f"{name}.{inner}", frozen.shape(getattr(value, inner))


def test_names():
    names = ["tuning.fleet.deploy", "tuning.fleet.ssh", "tuning.cli.main"]
    for package in ("model", "policy", "plan", "profile"):
        module = importlib.import_module(f"tuning.{package}")
        found = pkgutil.walk_packages(module.__path__, f"{module.__name__}.")
        names += [module.__name__, *(each.name for each in found)]
    modules = {
        name: "\n".join(
            " ".join((each, kind, *words))
            for each, (kind, words) in public_names(importlib.import_module(name))
        )
        for name in names
    }
    assert len(modules) > 100
    save("names.txt", frozen.pack(modules))
