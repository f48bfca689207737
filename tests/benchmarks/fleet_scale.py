"""The controller's memory and CPU as a fleet grows, and whether one slow host holds others back.

python -m tests.benchmarks.fleet_scale [HOSTS...]

The whole `apply` runs, with all of pyinfra but its SSH client. Each SIMULATED host gives the
answers that one real node's code gave beforehand, so hosts cost this process nothing.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from tests.support.machines import ROOT

SLOW_SECONDS = 20
PROFILE = "version: 1\nreserved: {cpus: 2}\n"
CHILD = f"""
import json, sys
from tuning.cli.targets import use_gevent
use_gevent()
import gevent
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.util import CommandOutput, OutputLine
from tuning.cli.main import main

before, outcome, after = json.load(open("answers.json"))
changed = set()

def answer(connector, _command, _stdin, **_):
    name, is_order = connector.host.name, '"action": "converge"' in _stdin[-200000:]
    gevent.sleep({SLOW_SECONDS} if is_order and name == "host0001" else 0.05)
    line = outcome if is_order else after if name in changed else before
    changed.update([name] if is_order else [])
    return True, CommandOutput([OutputLine("stdout", line)])

SSHConnector.connect = SSHConnector.disconnect = lambda connector: None
SSHConnector.run_shell_command = answer
main()
"""


def record_answers(home):
    from tests.support import fake_node
    from tuning.fleet.packaging.program import node_digest, node_program
    from tuning.model import codec
    from tuning.model.wire import REPLY_MARK, Request
    from tuning.profile.loader import load_profile

    (home / "p.yaml").write_text(PROFILE)
    node, intent = fake_node.FakeNode(home / "node").join(), load_profile(home / "p.yaml").intent
    node.resize(64)
    with (
        mock.patch.multiple(fake_node, PROGRAM=node_program(), DIGEST=node_digest()),
        mock.patch("tuning.host.kubelet.health.answers", return_value=True),
        mock.patch("tuning.engine.probe.KubeApi", fake_node._Api),
    ):
        probe = Request("probe", intent=intent)
        replies = (
            node.ask(probe),
            node.ask(Request("converge", node.order(intent))),
            node.ask(probe),
        )
    lines = [REPLY_MARK + json.dumps(codec.encode(each)) for each in replies]
    (home / "answers.json").write_text(json.dumps(lines))


def measure(home, count):
    """Peak MiB, CPU seconds, and how many hosts were reported before the slow one."""
    hosts = [
        {"name": f"host{n:04}", "address": "127.0.0.1", "port": n} for n in range(1, count + 1)
    ]
    groups = {"all-hosts": {"profile": "p.yaml", "hosts": hosts}}
    (home / "hosts.yaml").write_text(json.dumps({"version": 1, "groups": groups}))
    words = ["apply", "-y", "-i", "hosts.yaml", "--canary", "0", "--wave", "100%"]
    child = subprocess.Popen(
        [sys.executable, "-c", CHILD, *words],
        cwd=home,
        env={"HOME": str(home), "PYTHONPATH": str(ROOT), "PATH": os.environ["PATH"]},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    lines = [(line, time.monotonic()) for line in child.stderr]
    _, status, usage = os.wait4(child.pid, 0)
    told = {line.split()[0]: at for line, at in lines if re.fullmatch(r"host\d+  changed\n", line)}
    if status or len(told) != count:
        sys.exit("".join(line for line, _ in lines[-20:]))
    earlier = sum(at < told["host0001"] - 1 for at in told.values())
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime, earlier


def compare(counts=(125, 250, 500)):
    print("| Hosts | Peak MiB | CPU s | Reported before the slow host |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as home:
        record_answers(Path(home))
        rows = {count: measure(Path(home), count) for count in counts}
    for count, (mib, cpu, earlier) in rows.items():
        print(f"| {count} | {mib:.0f} | {cpu:.1f} | {earlier} of {count - 1} |")
    return rows


if __name__ == "__main__":
    compare(*([list(map(int, sys.argv[1:]))] if sys.argv[1:] else []))
