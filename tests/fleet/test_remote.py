"""The shell command and the launcher, run here with a request that only reads."""

import ast
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import nodes
from tests.support.login_hosts import PASSWORD, SUDO
from tuning.fleet.packaging import bundle_start, program
from tuning.fleet.transport import launcher, remote
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model import codec, layout
from tuning.model.errors import HostError
from tuning.model.wire import REPLY_MARK, Request

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """On a PATH that holds only the given stand-ins for commands."""
    monkeypatch.setattr(layout, "PROGRAM", str(tmp_path / "installed"))
    (tmp_path / "cat").symlink_to(shutil.which("cat"))

    def ask(with_program=True, needs_root=False, may_sudo=True, prelude="", password="", **tools):
        for name, body in {
            "python3": f'exec "{sys.executable}" "$@"',
            "id": "echo 1000",
            **tools,
        }.items():
            if body:
                (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
                (tmp_path / name).chmod(0o755)
        command, count = re.subn(
            r"PATH=[^;]*", f"PATH={tmp_path}", remote.shell_command(needs_root, may_sudo), count=1
        )
        assert count == 1
        source = remote.script(Request("topology"), with_program).partition("\n")[2]
        script = f"#{password}\n{prelude}{source}"
        done = subprocess.run(
            ["/bin/sh", "-c", command], input=script, capture_output=True, text=True, check=True
        )
        assert not password or password not in done.stdout + done.stderr
        return remote.parse_reply(done.stdout.splitlines())

    return ask


def test_a_request_is_answered_through_sudo_and_a_banner(ask):
    reply = ask(needs_root=True, sudo='shift; printf Welcome; [ "$1" = true ] || exec "$@"')
    assert reply.topology.cores == read_topology(Machine()).cores


@pytest.mark.parametrize("asks_again", [True, False])
def test_a_password_reaches_sudo_and_never_python(ask, asks_again):
    """A sudoers file can let python3 run with no password, and nothing else."""
    sudo = (
        SUDO if asks_again else f'[ "$5" = true -o "$1" = -n ] || {{ shift 4; exec "$@"; }}\n{SUDO}'
    )
    reply = ask(needs_root=True, password=PASSWORD, sudo=sudo, true="exit 0")
    assert reply.topology.cores == read_topology(Machine()).cores


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"python3": None}, "python3 is not installed"),
        ({"needs_root": True}, "no sudo"),
        ({"needs_root": True, "sudo": "exit 1"}, "no sudo"),
        ({"needs_root": True, "sudo": SUDO, "password": "guess"}, "sudo refused the password"),
        ({"needs_root": True, "password": "guess"}, "no sudo"),
        ({"needs_root": True, "may_sudo": False}, "sudo: false"),
        ({"prelude": "import sys; sys.hexversion = 0x03060000\n"}, "Install Python 3.9"),
        ({"python3": "echo Segmentation fault; exit 139"}, "no reply: Segmentation fault"),
    ],
)
def test_a_node_that_cannot_answer_says_why(ask, how, said):
    with pytest.raises(HostError, match=said):
        remote.answered(ask(**how))


OLD = 'case "$*" in *hexversion*) exit 1;; esac; echo the old one'
GOOD = f'exec "{sys.executable}" "$@"'


@pytest.mark.parametrize(
    "pythons",
    [
        {"python3": OLD, "python3.8": OLD, "python3.9": GOOD, "python3.10": OLD},
        {"python3": None, "python3.11-config": OLD, "python3.12": GOOD},
        {"python3": GOOD, "python3.9": OLD},
    ],
)
def test_a_versioned_python_stands_in_for_an_old_default(ask, pythons):
    assert ask(**pythons).topology.cores == read_topology(Machine()).cores


@pytest.mark.parametrize(
    ("default", "others", "chosen"),
    [
        (0, ["python3.9"], "python3"),
        (1, ["python3.8", "python3.12", "python3.11", "python3.10-config"], "python3.11"),
        (1, ["python3.10", "python3.9"], "python3.9"),
        (1, [], os.path.realpath(sys.executable)),
    ],
)
def test_a_bundle_chooses_alike(tmp_path, monkeypatch, default, others, chosen):
    for name, code in {"python3": default, **dict.fromkeys(others, 0)}.items():
        Machine(tmp_path).write(name, f"#!/bin/sh\nexit {code}\n", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(bundle_start, "SYSTEM_PATH", str(tmp_path))
    assert bundle_start.find_python() == str(tmp_path / chosen)


@pytest.mark.parametrize("has_unit", [True, False])
def test_the_console_command_leaves_an_old_python_for_that_of_the_units(tmp_path, has_unit):
    Machine(tmp_path).write("python3.9", '#!/bin/sh\necho "$@"\n', 0o755)
    if has_unit:
        (tmp_path / layout.BOOT_UNIT).write_text(f"[Service]\nExecStart={tmp_path}/python3.9 -I x")
    source = zipfile.ZipFile(io.BytesIO(program.node_program())).read("__main__.py").decode()
    ast.parse(source, feature_version=(3, 6))
    source = "import sys; sys.hexversion = 0\n" + source.replace(layout.UNIT_DIR, str(tmp_path))
    command = [sys.executable, "-I", "-S", "-c", source, "off"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "-I -c off\n" if has_unit else "is too old" in done.stderr


def test_the_program_travels_only_where_it_differs(ask, tmp_path):
    assert ask(with_program=False).needs_program
    (tmp_path / "installed").write_bytes(program.node_program() + b"changed")
    assert ask(with_program=False).needs_program
    (tmp_path / "installed").write_bytes(program.node_program())
    assert ask(with_program=False).topology


@pytest.mark.parametrize("text", ["{", "[]", '{"topology": {"online": 1}}'])
def test_a_garbled_reply_is_an_error(text):
    assert "malformed" in remote.parse_reply([REPLY_MARK + text]).error


def test_the_program_is_the_same_every_time():
    built = program.node_program.__wrapped__()
    assert built == program.node_program()
    members = zipfile.ZipFile(io.BytesIO(built)).infolist()
    assert {(each.date_time[0], each.compress_type) for each in members} == {
        (1980, zipfile.ZIP_STORED)
    }


PLAN = """
import json, sys
sys.path.insert(0, sys.argv[1])
from tuning.model import codec
from tuning.model.intent import Intent
from tuning.model.snapshot import Snapshot
from tuning.host.kubelet.documents import load_yaml
from tuning.engine.planner import plan
assert load_yaml("a: [1]") == {"a": [1]}
intent, snapshot = json.load(sys.stdin)
made = plan(codec.decode(Intent, intent), codec.decode(Snapshot, snapshot), "sha256:0")
print(codec.to_json(made.desired))
"""


@pytest.mark.skipif(not os.environ.get("NODE_PYTHON"), reason="set NODE_PYTHON to a Python 3.9")
def test_the_program_plans_alike_on_a_bare_python(tmp_path):
    def run(*arguments, text=""):
        command = [os.environ["NODE_PYTHON"], "-I", "-S", *arguments]
        return subprocess.run(
            command, input=text, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    archive = tmp_path / "nodetune-node"
    archive.write_bytes(program.node_program())
    assert "usage: nodetune-node" in run(archive, "--help")
    planned = run("-c", PLAN, archive, text=codec.to_json([nodes.PARTITIONED, nodes.node()]))
    assert json.loads(planned) == codec.encode(nodes.plan(nodes.PARTITIONED).desired)


@pytest.mark.parametrize("module", [launcher, bundle_start])
def test_the_launcher_parses_on_a_python_too_old_to_run_the_rest(module):
    ast.parse(Path(module.__file__).read_text(), feature_version=(3, 6))
