"""The lab's own patience, with stand-ins for QEMU and ssh."""

import os

import pytest

from tests.lab.harness import SCRIPTS, run

STAND_INS = {
    "qemu-img": "true",
    "qemu-system-x86_64": """echo started >> starts; echo said > log/node1-console.log
        # A subshell keeps this script's command line. During an exec, that would read as empty.
        for _ in $(seq 300); do sleep 0.2; done </dev/null >/dev/null 2>&1 &
        echo $! > run/node1.pid""",
    "ssh": 'test "$(wc -l < starts)" -gt "$HANGS"',
}


@pytest.mark.parametrize(("hangs", "starts", "code"), [(0, 1, 0), (2, 3, 0), (3, 3, 1)])
def test_a_guest_that_hangs_at_boot_is_restarted_and_reported(tmp_path, hangs, starts, code):
    (tmp_path / "bin").mkdir()
    for name, script in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    variables = {"LAB_DIR": str(tmp_path), "HANGS": str(hangs), "BOOT_SECONDS": "0", "KERNEL": "6"}
    done = run([SCRIPTS / "boot.sh"], check=False, env={**os.environ, **variables})
    run(["bash", "-c", '. "$0"; stop node1', SCRIPTS / "env.sh"], env={**os.environ, **variables})
    assert ((tmp_path / "starts").read_text().count("started"), done.returncode) == (starts, code)
    assert done.stderr.count("node1 hung at boot") == hangs
    assert len(list(tmp_path.glob("log/node1-console-*.log"))) == hangs
