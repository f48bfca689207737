"""Writing a bundle, and running it. Here it only ever gets --help, or an image in a folder."""

import hashlib
import json
import subprocess
import sys

import pytest

from tuning.agent.local import stored_intent
from tuning.cli.main import run
from tuning.fleet.packaging.program import node_program
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.ledger import Ledger
from tuning.profile.loader import load_profile

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")


def write_profile(folder):
    folder.mkdir(exist_ok=True)
    (folder / "base.yaml").write_text("version: 1\nreserved: {cpus: 2}\n")
    (folder / "größe.yaml").write_text("extends: base.yaml\npools: {reclaimed: {cpus: 25%}}\n")
    return folder / "größe.yaml"


def bundle(profile, file, *options):
    return run(["bundle", "-p", str(profile), "-o", str(file), *options])


@pytest.fixture
def script(tmp_path):
    assert bundle(write_profile(tmp_path), tmp_path / "tune.py") == 0
    return tmp_path / "tune.py"


def execute(*words, text=""):
    command = [sys.executable, "-I", "-S", *words]
    return subprocess.run(command, input=text, capture_output=True, text=True)


@on_linux
def test_it_installs_the_profile_and_the_very_code_that_an_apply_would(script, tmp_path):
    image = Machine(tmp_path / "image")
    image.make_folder(layout.UNIT_DIR)
    image.write("/usr/bin/python3", "")
    done = execute(script, "--image", image.root)
    assert (done.returncode, done.stderr) == (0, "")
    assert image.read_bytes(layout.PROGRAM) == node_program()
    assert stored_intent(image, Ledger()) == load_profile(write_profile(tmp_path)).intent


@on_linux
def test_it_runs_from_a_pipe_and_with_windows_line_ends(script):
    done = execute("-", "--help", text=script.read_text("ascii").replace("\n", "\r\n"))
    assert (done.returncode, "--image [ROOT]" in done.stdout) == (0, True)


def test_a_damaged_bundle_says_so(script):
    lines = script.read_text().splitlines(keepends=True)
    done = execute("-", "--help", text="".join(lines[:-9] + lines[-8:]))
    assert (done.returncode, done.stderr.splitlines()[0]) == (2, "this bundle is damaged")


def test_it_is_the_same_from_any_folder_and_replaces_an_earlier_one(script, tmp_path, capsys):
    first = script.read_bytes()
    capsys.readouterr()
    assert bundle(write_profile(tmp_path / "other"), script, "--format", "json") == 0
    assert script.read_bytes() == first
    assert json.loads(capsys.readouterr().out)["sha256"] == hashlib.sha256(first).hexdigest()


def test_a_bad_profile_writes_nothing(tmp_path, capsys):
    (tmp_path / "bad.yaml").write_text("version: 1\nreserved: {cpus: 0-3}\n")
    assert bundle(tmp_path / "bad.yaml", tmp_path / "tune.py") == 2
    assert "bad.yaml:2: reserved.cpus" in capsys.readouterr().err
    assert not (tmp_path / "tune.py").exists()


@pytest.mark.parametrize(
    ("file", "said"),
    [("base.yaml", "is no bundle"), (".", "not a file"), ("base.yaml/x", "that you can write")],
)
def test_nothing_else_is_overwritten(tmp_path, capsys, file, said):
    assert bundle(write_profile(tmp_path), tmp_path / file) == 2
    assert said in capsys.readouterr().err
    assert (tmp_path / "base.yaml").read_text().startswith("version")
