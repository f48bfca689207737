"""Output is whole, or the command fails."""

import os
import resource
import subprocess
import sys

import pytest

from tests.support.machines import ROOT

COMMAND = [sys.executable, "-m", "tuning"]
MACHINE = ["--machine", str(ROOT / "inventory/snapshots/edge-1.json")]
PLAN = ["plan", "-v", "-p", str(ROOT / "profiles/minimal.yaml"), *MACHINE]
ENV = {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def run(arguments, env=ENV, **options):
    options = {"stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
    done = subprocess.run([*COMMAND, *arguments], env=env, text=True, **options)
    return done.returncode, done.stderr


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [
        (PLAN, "1"),
        ([*PLAN, "--check", "--format", "json"], ""),
        (["schema"], ""),
        (["--help"], "1"),
    ],
)
def test_a_disk_that_fills_fails_the_command_in_one_line(tmp_path, arguments, unbuffered):
    with (tmp_path / "out").open("w") as out:
        env = {**ENV, "PYTHONUNBUFFERED": unbuffered}
        answer = run(arguments, env, stdout=out, preexec_fn=small_disk)
    assert answer == (2, "standard output is incomplete: File too large.\n")


def test_no_standard_output_at_all():
    answer = run(["--version"], preexec_fn=lambda: os.close(1))
    assert answer == (2, "standard output is incomplete: Bad file descriptor.\n")


def test_a_closed_pipe_is_quiet_and_no_failed_host():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as out:
        assert run(PLAN, stdout=out) == (141, "")


def test_a_lost_error_message_keeps_its_exit_code(tmp_path):
    with (tmp_path / "err").open("w") as err:
        assert run(["validate", "x" * 200], stderr=err, preexec_fn=small_disk) == (2, None)


def test_a_non_blocking_pipe_gets_everything():
    program = "from tuning.cli import streams as s; s.guard(); print('x' * 3_000_000); s.finish()"
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with subprocess.Popen([sys.executable, "-c", program], stdout=writer, env=ENV) as child:
        os.close(writer)
        with open(reader) as pipe:
            count = len(pipe.read())
    assert (child.returncode, count) == (0, 3_000_001)


def test_init_on_a_full_disk_names_the_file_and_can_be_run_again(tmp_path):
    command = ["init", str(tmp_path)]
    code, said = run(command, stdout=subprocess.DEVNULL, preexec_fn=small_disk)
    assert code == 2 and said.startswith(f"{tmp_path}/") and ": File too large" in said
    assert run(command, stdout=subprocess.DEVNULL) == (0, "")
