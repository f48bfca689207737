"""`nodetune fit` for 200 pods on 500 and on 5,000 nodes.

python -m tests.benchmarks.fit [--nodes 500 5000] [--pods 200]

The reports are the agent's own, in one YAML list, of 128-CPU machines with four NUMA nodes. Kubelet
pins pods on half of them, and no two of those have the same room left. The agent pins on the rest,
which hold one of 50 sets of dedicated pods. One pod in ten is dedicated.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import yaml

from tests.support.fit_inputs import a_pod, box
from tests.support.machines import GIB, ROOT, regular
from tests.support.pinnings import INTENT, pinning
from tests.support.pods import DEDICATED, pod
from tuning.features.reporting.topology_report import topology_report
from tuning.model.idset import format_list

MACHINE = regular(2, 4, 64, 2, l3=16, node_gib=128)
KUBELET = {"topologyManagerPolicy": "single-numa-node", "memoryManagerPolicy": "Static"}
AGENTS_STATES = 50
MOST_MB = 250


def some_pod(index, chance):
    def boxes(name, most, is_sidecar=False):
        sizes = chance.choices(["250m", 1, 2, 4, 8, 12, 24], k=chance.randint(*most))
        memory = f"{chance.choice([1, 4, 16, 48])}Gi"
        return [box(f"{name}-{n}", cpu, is_sidecar, memory=memory) for n, cpu in enumerate(sizes)]

    init = [*boxes("init", (0, 1)), *boxes("sidecar", (0, 1), True)]
    metadata = {"name": f"pod-{index}", "namespace": "kube-system"}
    metadata["annotations"] = {} if index % 10 else DEDICATED
    return a_pod(*boxes("app", (1, 2)), init=init, metadata=metadata)


def under_kubelet(idle, chance):
    taken = [cpu for core in chance.sample(MACHINE.cores, chance.randint(8, 60)) for cpu in core]
    entries = {"a": {"main": format_list(taken)}}
    sizes = {"total": 128 * GIB, "allocatable": 126 * GIB}
    tables = {
        node.id: {"memoryMap": {"memory": {**sizes, "free": chance.randrange(126 << 10) << 20}}}
        for node in MACHINE.nodes
    }
    return replace(
        idle,
        cpu_state=json.dumps({"policyName": "static", "defaultCpuSet": "0", "entries": entries}),
        memory_state=json.dumps({"machineState": tables}),
    )


def under_the_agent(chance):
    sizes = chance.choices(["2", "4", "8", "12"], k=chance.randint(1, 7))
    pods = [pod(f"p{index}", size, annotations=DEDICATED) for index, size in enumerate(sizes)]
    return pinning(*pods, topology=MACHINE)


def build(home, nodes, pods):
    chance = random.Random(0)
    (home / "pods.yaml").write_text(yaml.safe_dump_all(some_pod(n, chance) for n in range(pods)))
    idle = pinning(intent=replace(INTENT, isolated=None), topology=MACHINE)
    idle = replace(idle, kubelet_pins_pods=True, kubelet=KUBELET, pods=[pod("a")])
    agents = [topology_report(under_the_agent(chance)) for _ in range(AGENTS_STATES)]
    with (home / "reports.yaml").open("w") as file:
        file.write("apiVersion: v1\nkind: List\nitems:\n")
        for index in range(nodes):
            is_agents = index % 2
            made = (
                chance.choice(agents) if is_agents else topology_report(under_kubelet(idle, chance))
            )
            metadata = {**made["metadata"], "name": f"worker-{index:04}.example.com"}
            yaml.dump([{**made, "metadata": metadata}], file, yaml.CSafeDumper)


def measure(home, format_name):
    """CPU seconds, wall seconds, peak MB, and the lines and the answers that it printed."""
    command = [sys.executable, "-m", "tuning", "fit", "pods.yaml", "--topology", "reports.yaml"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [*command, "--format", format_name],
        cwd=home,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
    )
    lines = answers = 0
    for line in process.stdout:
        lines, answers = lines + 1, answers + (b'"fits": ' in line or b" fits " in line)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak, lines, answers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--pods", type=int, default=200)
    asked = parser.parse_args()
    print(f"{asked.pods} pods. {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}.")
    print(f"| Nodes | Format | CPU s | Wall s | Lines | Peak MB | Under {MOST_MB} MB |")
    for nodes in asked.nodes:
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch)
            # Elsewhere, because a child's peak memory starts from this process's.
            with multiprocessing.Pool(1) as pool:
                pool.apply(build, (home, nodes, asked.pods))
            for name in ("text", "json"):
                cpu, wall, peak, lines, answers = measure(home, name)
                assert answers == nodes * asked.pods if name == "json" else answers >= asked.pods
                figures = f"{cpu:.1f} | {wall:.1f} | {lines:,} | {peak:.0f}"
                verdict = "holds" if peak < MOST_MB else "MISSED"
                print(f"| {nodes:,} | {name} | {figures} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
