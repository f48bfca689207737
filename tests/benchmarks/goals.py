"""The speed and size goals, as one table from one run. It needs root, the lab and a quiet machine.

python -m tests.benchmarks.goals [PART...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import agent_cost, block_io, fleet_apply, fleet_scale, placement
from tests.benchmarks.loopback_hosts import delayed, loopback_hosts
from tests.lab.harness import BURSTABLE, Lab
from tests.lab.pod_story import MARKINGS, PROFILE
from tests.support import fake_api
from tests.support.machines import ROOT

HOSTS, TRIALS = 20, 5
# What no Python program that speaks TLS, keeps a log and runs commands can do without.
LIBRARIES = "ssl, http.client, json, dataclasses, logging, subprocess, hashlib, threading"
_FLOOR = f"""import {LIBRARIES}, time
ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""


def python_floor():
    """CPU seconds and MiB."""
    command = [agent_cost.PYTHON, "-I", "-c", _FLOOR]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(TRIALS)]
    return statistics.median(float(cpu) for cpu, _ in runs), int(runs[0][1]) / 1024


def fleet():
    fleet_apply.install_ansible()
    with tempfile.TemporaryDirectory() as home, loopback_hosts(Path(home), HOSTS) as hosts:
        bench, first = fleet_apply.Bench(Path(home), hosts), {}
        with delayed([host.port for host in hosts], 0.05) as bench.ports:
            for tool in ("nodetune", "pyinfra", "nodetune"):
                for host in hosts:
                    host.reset()
                first[tool] = bench.measure(getattr(bench, tool)())
                bench.require_tuned(tool)
            first["compiling"] = bench.measure(bench.compiling())
        bench.ports, runs = [host.port for host in hosts], {}
        for tool in ["nodetune", "floor", "pyinfra"] * TRIALS + ["ansible"]:
            runs.setdefault(tool, []).append(bench.measure(getattr(bench, tool)()))
            bench.require_tuned(tool)
    idle = {tool: sorted(costs)[len(costs) // 2] for tool, costs in runs.items()}
    for name, costs in (("First, at 50 ms", first), ("No-op", idle)):
        for tool, cost in costs.items():
            print(f"{name}, {tool}: {', '.join(f'{k} {v:.2f}' for k, v in cost._asdict().items())}")
    ours, floor = idle["nodetune"], idle["floor"]
    slower = ours.seconds / floor.seconds
    yield f"{HOSTS} hosts, no-op, against the floor", f"{slower:.1f}× slower", "1.5×", slower <= 1.5
    for name, faster, goal in (
        ("No-op, against stock pyinfra", idle["pyinfra"].seconds / ours.seconds, 4),
        ("No-op, against Ansible", idle["ansible"].seconds / ours.seconds, 10),
        (
            "First apply at 50 ms, against stock pyinfra",
            first["pyinfra"].seconds / first["nodetune"].seconds,
            4,
        ),
    ):
        yield name, f"{faster:.1f}× faster", f"{goal}×", faster >= goal
    print(f"The floor is {idle['pyinfra'].seconds / floor.seconds:.1f}× faster than stock pyinfra.")
    at_best = first["pyinfra"].seconds / first["compiling"].seconds
    print(f"Only connecting and compiling once is {at_best:.1f}× faster than its first run.")
    python_cpu, python_mib = python_floor()
    print(f"Python with {LIBRARIES}: {python_cpu:.3f} CPU s, {python_mib:.1f} MiB.")
    cpu = (ours.hosts_cpu - floor.hosts_cpu) / HOSTS
    yield "A request's CPU on the node, beyond the login's", f"{cpu:.2f} s", "0.1 s", cpu <= 0.1


def scale():
    (few, small), *_, (many, large) = fleet_scale.compare().items()
    growths = [large[index] / small[index] for index in (0, 1)]
    found = f"{growths[0]:.1f}× the memory, {growths[1]:.1f}× the CPU"
    yield f"{many} hosts against {few}", found, f"{many // few}×", max(growths) <= many / few
    yield "Hosts reported before a slow one", str(large[2]), str(many - 1), large[2] == many - 1


def agent():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        keys = fake_api.make_keys(Path(folder))
        cost = agent_cost.measure(keys / "node", keys, agent_cost.TARGET_PODS, "all features")
    agent_cost.show(cost)
    name = f"The agent at {cost.pods} pods, all features on"
    yield f"{name}: memory", f"{cost.peak_mib:.1f} MiB", "30 MiB", cost.peak_mib < 30
    yield f"{name}: CPU", f"{cost.percent:.2f}% of a core", "0.3%", cost.percent < 0.3


def lab():
    with tempfile.TemporaryDirectory() as home:
        node = Lab(Path(home))
        try:
            node.start_afresh()
            node.nodetune("apply", PROFILE)
            node.create_pod("ingress-b", BURSTABLE, MARKINGS["ingress"])
            node.wait_ready("ingress-b")
            time.sleep(10)
            times = placement.cpuset_repairs(node, 11)
            node.delete_pods()
            node.nodetune("remove")
            rows = block_io.compare(node)
        finally:
            node.script("down.sh")
    print(f"Repairs, least / median / most: {placement.spread(times)}")
    median = statistics.median(times)
    yield "Repair of a changed cpuset, median", f"{median:.2f} s", "0.5 s", median < 0.5
    ours = rows[block_io.CALIBRATED]
    kept = ours.together / rows["Untuned"].together
    found = f"{ours.ratios[0]:.1f} to {ours.ratios[-1]:.1f}, with {kept:.0%} kept"
    holds = ours.ratios[0] >= 9 and kept >= 0.85
    yield "Share of a busy disk at 10:1, under iocost", found, "9, with 85%", holds


def commands():
    def seconds(*words):
        started = time.monotonic()
        command = [sys.executable, "-m", "tuning", *words]
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    plan = (
        "plan -p profiles/colocation.yaml --machine inventory/snapshots/worker-01.example.com.json"
    )
    for name, words, goal in (
        ("`nodetune --help`", "--help", 0.15),
        ("A plan for one machine", plan, 0.5),
    ):
        median = statistics.median(seconds(*words.split()) for _ in range(2 * TRIALS + 1))
        yield name, f"{median:.2f} s", f"{goal} s", median <= goal


def main():
    parts = {each.__name__: each for each in (fleet, scale, agent, lab, commands)}
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "tuning"])  # as if installed
    print(f"{os.cpu_count()} cores, under a load of {os.getloadavg()[0]:.1f}")
    rows = [row for name in sys.argv[1:] or parts for row in parts[name]()]
    print("\n| Measure | Result | Goal | |\n|---|---|---|---|")
    for *cells, holds in rows:
        print(f"| {' | '.join(cells)} | {'met' if holds else '**missed**'} |")


if __name__ == "__main__":
    main()
