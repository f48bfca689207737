"""How long a published change takes to be in force, and what an idle fleet asks of the API server.

python -m tests.benchmarks.following [--nodes 500] [--idle 600] [--trials 3]
python -m tests.benchmarks.following --lab GUESTS [--trials 3]
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.lab.harness import KUBECONFIG, LAB_DIR, Lab, becomes, run, ssh
from tests.lab.simulated_nodes import BASE, following_fleet, standing
from tuning.features.reporting.report import profile_hash
from tuning.profile.loader import load_profile


def with_pool(trial):
    return f"{BASE}pools: {{reclaimed: {{cpus: {2 + 2 * (trial % 2)}}}}}\n"


def reach(kubectl, manifests, profile, count):
    """When `kubectl apply` starts, and the seconds from then until each Node says InForce."""
    wanted, seconds = (profile_hash(load_profile(profile).intent), "InForce"), {}
    command = [
        *kubectl,
        "get",
        "--raw",
        "/api/v1/nodes?watch=true&resourceVersion=0&timeoutSeconds=900",
    ]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as watch,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(watch.kill)
        for _ in range(count):
            watch.stdout.readline()
        started = time.monotonic()
        run([*kubectl, "apply", "-f", "-"], input=manifests)
        while len(seconds) < count:
            node = json.loads(watch.stdout.readline())["object"]
            if tuple(map(standing(node).get, ("wanted_hash", "state"))) == wanted:
                seconds.setdefault(node["metadata"]["name"], time.monotonic() - started)
    return started, sorted(seconds.values())


def show(seconds):
    figures = seconds[0], statistics.median(seconds), seconds[-1]
    print("First / median / last node, s:", " / ".join(f"{each:.1f}" for each in figures))


def simulated(home, asked):
    with following_fleet(home, asked.nodes) as fleet:
        becomes(fleet.states, {"InForce": asked.nodes}, 1200)
        kubectl = [home / "bin/kubectl", "--kubeconfig", fleet.kubeconfig]
        for trial in range(asked.trials):
            manifests = fleet.manifests(with_pool(trial))
            with fleet.requests() as seen:
                show(reach(kubectl, manifests, home / "workers.yaml", asked.nodes)[1])
                time.sleep(20)
            print(f"  with {seen.total() / asked.nodes:.1f} requests a node")
        with fleet.requests() as seen:
            time.sleep(asked.idle)
    print(f"| {asked.nodes} nodes, idle for {asked.idle} s | Each node, an hour |\n|---|--:|")
    for what, count in sorted(seen.items()):
        print(f"| {what} | {count / asked.nodes * 3600 / asked.idle:.1f} |")


def on_the_lab(home, asked):
    lab, profile, numbers = Lab(home), home / "workers.yaml", range(1, asked.lab + 1)
    kubectl = [LAB_DIR / "bin/kubectl", "--kubeconfig", KUBECONFIG]

    def nodetune(*arguments):
        environment = {**lab.environment, "KUBECONFIG": os.fspath(KUBECONFIG)}
        return run([*lab.command, *arguments], env=environment).stdout

    def verified_at(number):
        """By our clock, and late by the time that the answer takes."""
        end = "journalctl -u nodetune-follow -o short-unix | grep ': changed$' | tail -1"
        words = ssh(number, f"{end}; date +%s.%N").split()
        return time.monotonic() - float(words[-1]) + float(words[0])

    try:
        lab.start_afresh(CORES="2")
        for number in numbers[1:]:
            lab.script("up.sh", number, FRESH="1", CORES="2")
        own = lab.profile_file(f"{BASE}follow: {{profile: workers}}\n")
        nodetune("bundle", "-p", own, "-o", home / "tune.py")
        for number in numbers:
            ssh(number, "cat > tune.py; python3 tune.py", (home / "tune.py").read_text())
        print("| Change | Verified on each node, s | Shown on each Node, s |\n|--:|--:|--:|")
        for trial in range(asked.trials + 1):
            time.sleep(10)
            profile.write_text(with_pool(trial))
            started, seconds = reach(kubectl, nodetune("publish", profile), profile, asked.lab)
            verified = max(map(verified_at, numbers)) - started
            # The first also compiles the code, and publishes the grant that the nodes poll for.
            print(f"| {trial + 1} | {verified:.1f} | {seconds[-1]:.1f} |", flush=True)
        nodetune("verify", "--cluster")
    finally:
        lab.script("down.sh")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--idle", type=int, default=600, help="seconds")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--lab", type=int, choices=(1, 2), help="emulated nodes, with kubelet")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        (on_the_lab if asked.lab else simulated)(Path(home), asked)


if __name__ == "__main__":
    main()
