"""`nodetune plan --offline` on a large fleet of 256-CPU machines, beside one host, in one run.

python -m tests.benchmarks.offline_fleet [--hosts 5000] [--trials 3] [--unlike]

Each host has its own inventory line and its own snapshot, of a node that is tuned already. As on
real machines, no two have the same memory or disk serial numbers. With --unlike, each is also a
kind of its own, which is the worst case.
"""

import argparse
import copy
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tests.generated import example_snapshots
from tests.support.machines import ROOT, regular
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline.comparison import as_applied
from tuning.model import codec
from tuning.model.idset import format_list
from tuning.profile.loader import load_profile

DEVICES = {"eno1": 0, "eth0": 1, "nvme0n1": 0}
KINDS = {
    "two-socket": (regular(2, 2, 128, 2, l3=16, node_gib=512, devices=DEVICES), "colocation"),
    "eight-node": (regular(2, 8, 128, 2, l3=16, devices=DEVICES), "numa-isolated"),
    "no-smt": (regular(2, 2, 256, 1, node_gib=512, devices=DEVICES), "minimal"),
    "four-socket": (regular(4, 4, 128, 2, node_gib=256, devices=DEVICES), "kubelet-static"),
}
COMMANDS = {
    "text": [],
    "json": ["--format", "json"],
    "against, markdown": ["--against", "HEAD", "--format", "markdown"],
}
MAX_RATIO, MIN_SECONDS, MAX_MIB = 20, 15, 500


def tuned_snapshot(topology, profile):
    example = example_snapshots()["worker-01.example.com"]
    wide = {"AllowedCPUs": topology.online, "AllowedMemoryNodes": topology.memory_nodes}
    values = {
        target: format_list(wide[target.split()[-1]]) if target.split()[-1] in wide else value
        for target, value in example.values.items()
    }
    job = Job("", Goal.APPLY, load_profile(ROOT / f"profiles/{profile}.yaml"))
    job.examine(replace(example, topology=topology, values=values), None)
    assert job.found.plan, job.state.error
    return codec.encode(as_applied(job))


def own_snapshot(snapshot, serial, is_unlike):
    chance, own = random.Random(serial), copy.deepcopy(snapshot)
    for node in own["topology"]["reported_nodes"]:
        node["memory_bytes"] -= 4096 * chance.randrange(10_000)
    nodes = own["topology"]["reported_nodes"]
    own["topology"]["memory_bytes"] = sum(node["memory_bytes"] for node in nodes)
    for way, part in itertools.product(("id", "uuid", "partuuid"), range(4)):
        own["storage"]["devices"][f"/dev/disk/by-{way}/{serial}-{part}"] = ["nvme0n1"]
    if is_unlike:
        own["storage"]["mounts"][f"/mnt/{serial}"] = []
    return json.dumps(own, indent=2)


def build(home, count, is_unlike):
    """A repository, with an edit that moves every host's reserved CPUs."""
    shutil.copytree(ROOT / "profiles", home / "profiles")
    (home / "inventory/snapshots").mkdir(parents=True)
    lines = ["version: 1", "groups:"]
    for offset, (kind, (topology, profile)) in enumerate(KINDS.items()):
        snapshot = tuned_snapshot(topology, profile)
        lines += [f"  {kind}:", f"    profile: ../profiles/{kind}.yaml", "    hosts:"]
        for index in range(len(range(offset, count, len(KINDS)))):
            name = f"{kind}-{index:04}.example.com"
            text = own_snapshot(snapshot, name, is_unlike)
            (home / f"inventory/snapshots/{name}.json").write_text(text)
            lines.append(f"      - {name}")
        (home / f"profiles/{kind}.yaml").write_text(f"version: 1\nextends: {profile}.yaml\n")
    (home / "inventory/hosts.yaml").write_text("\n".join(lines))
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "x"]):
        subprocess.run([*git, *arguments], cwd=home, check=True)
    for kind in KINDS:
        with (home / f"profiles/{kind}.yaml").open("a") as file:
            file.write("reserved: {cpus: 24}\n")


def measure(home, options, count, bytecode):
    """Wall seconds, CPU seconds and peak MiB of the whole command."""
    env = {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        # An installed package has its bytecode, whatever this shell says.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(bytecode),
    }
    command = [sys.executable, "-m", "tuning", "plan", "--offline", "--check", *options]
    with (home / "out").open("w") as out:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=home, env=env, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    # Line by line: a child's peak memory starts from this process's.
    with (home / "out").open(encoding="utf-8") as out:
        sign = '"error": null' if "json" in options else f"{count} of {count} host"
        found = sum(sign in line for line in out)
    assert process.returncode == 3, "every host has a change, and none an error"
    assert found == (count if "json" in options else 1) or count == 1
    peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return wall, usage.ru_utime + usage.ru_stime, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=5000)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--unlike", action="store_true")
    arguments = parser.parse_args()
    sizes = [1, arguments.hosts // 4, arguments.hosts // 2, arguments.hosts]
    print(f"Medians of {arguments.trials}. {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}.")
    with tempfile.TemporaryDirectory() as scratch:
        homes = {size: Path(scratch, str(size)) for size in sizes}
        for size, home in homes.items():
            build(home, size, arguments.unlike)
        bytecode = Path(scratch, "bytecode")
        for label, options in COMMANDS.items():
            measure(homes[1], options, 1, bytecode)
            trials = [
                [measure(home, options, size, bytecode) for size, home in homes.items()]
                for _ in range(arguments.trials)
            ]
            medians = [list(map(statistics.median, zip(*runs))) for runs in zip(*trials)]
            report(label, dict(zip(homes, medians)))
    print(f"\nLoad at the end: {os.getloadavg()[0]:.1f}.")


def report(title, results):
    print(f"\n{title}\n{'hosts':>7}{'wall s':>9}{'CPU s':>8}{'MiB':>6}{'CPU ms a host':>15}")
    (one, one_cpu, _), (wall, _, peak) = results[1], results[max(results)]
    for size, (seconds, cpu, mib) in results.items():
        each = f"{1000 * (cpu - one_cpu) / (size - 1):.2f}" if size > 1 else ""
        print(f"{size:>7}{seconds:>9.2f}{cpu:>8.2f}{mib:>6.0f}{each:>15}")
    allowed = max(MAX_RATIO * one, MIN_SECONDS)
    print(
        f"  {wall / one:.1f}× one host. Under {allowed:.0f} s: {verdict(wall < allowed)}. "
        f"Under {MAX_MIB} MiB: {verdict(peak < MAX_MIB)}.",
        flush=True,
    )


def verdict(holds):
    return "holds" if holds else "MISSED"


if __name__ == "__main__":
    main()
