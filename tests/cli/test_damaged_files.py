"""A damaged file is named as such, and nothing in it takes over the terminal."""

import json
import shutil
from pathlib import Path

import pytest

from tests.cli.test_offline import EDGE, nodetune  # noqa: F401
from tuning.cli.main import run
from tuning.cli.output import Output
from tuning.fleet.cluster.client import Client, KubeconfigError
from tuning.fleet.rollout.runs import Run
from tuning.model.errors import InputError

MINIMAL = "-p profiles/minimal.yaml"
SELECTED = {"i.yaml": "version: 1\ngroups: {a: {selector: a=b}}"}
FORGED = "x\n::error::forged\x1b[2J\u202e"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def edge(**changed):
    return json.dumps({**json.loads(Path(EDGE).read_text()), **changed})


@pytest.mark.parametrize(
    ("command", "name", "others"),
    [
        ("validate p.yaml", "p.yaml", {}),
        ("validate p.yaml", "base.yaml", {"p.yaml": "version: 1\nextends: base.yaml"}),
        ("plan --offline", "inventory/hosts.yaml", {}),
        ("plan --offline", EDGE, {}),
        ("validate site", "site/gpu.ini", {"site/hosts": "a"}),
        ("validate site", "site/group_vars/all.yml", {"site/hosts": "a"}),
        ("plan --offline -i i.yaml", "snapshots/groups/a.json", SELECTED),
        ("apply -y --plan plan.json", "plan.json", {}),
        ("fit pod.yaml --topology pod.yaml", "pod.yaml", {}),
        ("import tuned.conf", "tuned.conf", {}),
    ],
)
def test_conflict_markers_are_named_in_any_file(nodetune, command, name, others):  # noqa: F811
    write({**others, name: "# a\r\n<<<<<<< HEAD\r\na: 1\r\n=======\r\na: 2\r\n>>>>>>> b\r\n"})
    done = nodetune(command)
    assert (done.code, f"{name}:2: it holds a merge conflict marker\n" in done.err) == (2, True)


@pytest.mark.parametrize("marker", ["=======", ">>>>>>> 1a2b3c (Subject)", "||||||| base"])
def test_one_marker_that_was_left_behind_is_named(tmp_path, marker):
    (tmp_path / "file").write_text(f"a: 1\n{marker}\nb: 2\n")
    with pytest.raises(InputError, match="file:2: it holds a merge conflict"):
        Run.read(tmp_path / "file")
    with pytest.raises(KubeconfigError, match="file:2: it holds a merge conflict"):
        Client(str(tmp_path / "file"), None)


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        (f"plan {MINIMAL} --machine s.json", "s.json", '{"version": 2, "cpus": []}'),
        (f"plan {MINIMAL} --machine s.json", "s.json", lambda: edge(gpus=[])),
        (f"plan {MINIMAL} --machine s.json", "s.json", lambda: edge(ledger={"version": 2})),
        ("apply -y --plan p.json", "p.json", '{"kind": "nodetune-plan", "version": 2}'),
        ("plan --offline -i i.yaml", "snapshots/groups/a.json", '{"version": 2}'),
        ("validate p.yaml", "p.yaml", "version: 2"),
        ("validate i.yaml", "i.yaml", "version: 2\ngroups: {}"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "edited",
)
def test_a_newer_file_asks_for_an_upgrade(nodetune, command, name, text):  # noqa: F811
    write({**SELECTED, name: text() if callable(text) else text})
    done = nodetune(command)
    assert (done.code, done.err.startswith(name), "a newer nodetune" in done.err) == (2, True, True)
    assert ("\n  Upgrade nodetune" in done.err, "again" in done.err) == (True, False)


def test_a_newer_run_record_is_not_to_be_deleted(tmp_path):
    line = {"goal": "apply", "host": "a", "address": "a", "stage": "passed", "zone": "b"}
    (tmp_path / "run").write_text(json.dumps({**line, "before": "", "after": ""}) + "\n")
    with pytest.raises(InputError, match=r"run:1: a newer nodetune .*\n  Upgrade nodetune\.$"):
        Run.read(tmp_path / "run")


def assert_is_tame(text):
    assert text.replace("\n", "").isprintable()
    assert not [line for line in text.splitlines() if line.strip().startswith("::error")]


@pytest.mark.parametrize("text", [FORGED, "9" * 30_000, "a b " * 10_000], ids=len)
@pytest.mark.parametrize(
    "line",
    [
        "reserved: {cpus: #}",
        "reserved: {cpuset: [#]}",
        "kubelet: {cpuManagerPolicy: #}",
        "extends: #",
        "? #\n: 1",
        "groups: {a: {hosts: [a], sudo: #}}",
    ],
)
def test_an_error_quotes_a_value_briefly_and_in_its_line(nodetune, line, text):  # noqa: F811
    write({"p.yaml": "version: 1\n" + line.replace("#", json.dumps(text))})
    done = nodetune("validate p.yaml")
    assert (done.code, done.err.startswith("p.yaml:2: "), len(done.err) < 1500) == (2, True, True)
    assert_is_tame(done.err)


@pytest.mark.parametrize("text", [FORGED, "n" * 100_000], ids=len)
def test_a_plan_shows_a_snapshots_texts_briefly_and_in_their_lines(nodetune, text):  # noqa: F811
    values = {"/etc/default/kubelet KUBELET_EXTRA_ARGS": text}
    write({"s.json": edge(note=text, values=values, system={"writers": [text]})})
    done = nodetune(f"plan -v {MINIMAL} --machine s.json")
    assert (done.code, len(done.out) < 20_000) == (0, True)
    assert_is_tame(done.out)


def test_an_objects_name_stays_brief_and_in_its_line(nodetune):  # noqa: F811
    spec, name = {"cpu": {"reserved": "0-1", "isolated": "2-7"}}, FORGED + "n" * 9000
    profile = {"kind": "PerformanceProfile", "metadata": {"name": name}, "spec": spec}
    write({"p.json": json.dumps(profile)})
    done = nodetune("import p.json")
    assert (done.code, done.err.count("\n"), len(done.err) < 1500) == (0, 1, True)
    assert_is_tame(done.err)


def test_a_files_name_stays_in_its_line(nodetune, capsys):  # noqa: F811
    shutil.copy("profiles/minimal.yaml", f"{FORGED}.yaml")
    assert run(["validate", f"{FORGED}.yaml", f"{FORGED}.gone"]) == 2
    assert run(["plan", "-p", f"{FORGED}.yaml", "--machine", EDGE, "--out", f"{FORGED}/p"]) == 2
    Output("text").warn(FORGED)
    assert_is_tame("".join(capsys.readouterr()))
