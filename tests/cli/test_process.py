"""What only a real process shows: its terminal, its imports and its connections."""

import contextlib
import json
import os
import pty
import re
import socket
import subprocess
import sys

import pytest

from tests.support.machines import ROOT

COMMAND = [sys.executable, "-m", "tuning"]
PROFILE = str(ROOT / "profiles/minimal.yaml")
PLAN = ["plan", "-p", PROFILE, "--machine", str(ROOT / "inventory/snapshots/edge-1.json")]


@pytest.fixture
def place(tmp_path):
    env = {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT), "TERM": "xterm", "PYTHONUTF8": "1"}
    return {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL}


def piped(arguments, place):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, encoding="utf-8", **place)


def test_colour_on_a_terminal_and_the_same_words_when_piped(place):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*COMMAND, *PLAN], stdout=theirs, **place):
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux ends a pty with EIO
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    plain = piped(PLAN, place).stdout
    assert b"\x1b[31mR" in shown
    assert "\x1b" not in plain
    assert re.sub(r"\x1b\[[0-9;]*m", "", shown.decode()).split() == plain.split()


def test_an_ascii_terminal_gets_the_plan(place):
    place["env"]["PYTHONIOENCODING"] = "ascii"
    done = piped(PLAN, place)
    assert (done.returncode, "R reserved" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["validate", PROFILE, "hosts.yaml", "hosts.ini"], PLAN]
)
def test_quick_commands_load_no_heavy_library(place, arguments):
    (place["cwd"] / "hosts.yaml").write_text("version: 1\ngroups: {a: {selector: b=c, jump: d}}")
    (place["cwd"] / "hosts.ini").write_text("[kube_node]\nnode1 ansible_become_pass=x")
    place["env"]["PYTHONPROFILEIMPORTTIME"] = "1"
    done = piped(arguments, place)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert (done.returncode, "click" in loaded) == (0, True)
    assert not loaded & {"pyinfra", "kubernetes", "gevent", "paramiko"}


def test_an_unreachable_host_exits_1_with_a_cause_and_a_fix(place):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and never listening
        host = f"ops@127.0.0.1:{closed.getsockname()[1]}"
        done = piped(["plan", "-p", PROFILE, "--host", host, "--format", "json"], place)
    (entry,) = json.loads(done.stdout)["hosts"]
    assert done.returncode == 1
    assert re.match(r"127\.0\.0\.1: unreachable: .+\n  Check the address", entry["error"])
    assert "Traceback" not in done.stderr
