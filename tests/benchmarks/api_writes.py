"""API writes by one idle node in an hour: `python -m tests.benchmarks.api_writes`.

The real service, with batch capacity, suppression and a topology report, runs for hours of a
SIMULATED clock. Its cgroups are plain files with seeded noise in them, and the API is a mock.
"""

import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

from tests.benchmarks.agent_cost import MODES, PERIOD, tuned_node, verdict
from tests.support import fake_api
from tuning.agent.loop import PackedProgram
from tuning.agent.service import Service
from tuning.features.reporting.node_api import NodeApi
from tuning.fleet.packaging.program import node_program
from tuning.host.cgroups.tree import ROOT

HOURS, MOST_WRITES, MOST_HEARTBEATS = 3, 15, 60
# What pods use in each period, in CPUs of the 32 within reach.
LOADS = {"idle: 0 to 0.3 CPUs": (0, 0.3), "busy: 4 to 10 CPUs, at random": (4, 10)}


def writes_an_hour(home, keys, least, most):
    intent = replace(MODES["events, colocation"], metrics_folder=None)
    node, _ = tuned_node(home, intent)
    noise, used = random.Random(1), 0.0
    with fake_api.FakeApi(keys) as api:
        api.serves_topology, api.clock = True, node.now
        api.install(node)
        client = NodeApi(node, fake_api.KUBECONFIG)
        service = Service(node, PackedProgram(node_program()), lambda: client)
        service._watch.step()
        service._node_watch.step()
        rounds = round(3600 / PERIOD)
        for index in range(-60, HOURS * rounds):
            if index == 0:
                assert api.topology and api.node["status"]["capacity"]["kubernetes.io/batch-cpu"]
                api.calls.clear()
            node.sleep(PERIOD)
            used += noise.uniform(least, most) * PERIOD
            node.put(f"{ROOT}/kubepods.slice/cpu.stat", f"usage_usec {round(used * 1e6)}")
            node.put("/proc/stat", f"cpu {round(used * 110)} 0 0 0 0 0 0 0")
            with mock.patch("time.gmtime", return_value=time.gmtime(node.now())):
                service.step(False)
            if service._publisher._changed.is_set() or index % 12 == 0:
                service._publisher._changed.clear()
                service._publisher.step(node.now())
        heartbeats = sum(map(is_heartbeat, api.writes))
        return (len(api.writes) - heartbeats) / HOURS, heartbeats / HOURS


def is_heartbeat(call):
    return list(call.body) == ["status"] and list(call.body["status"]) == ["conditions"]


def main():
    print(f"Simulated clock and cgroups, mock API, {HOURS} hours. Idle target: {MOST_WRITES}.\n")
    print("| Pods' load | API writes an hour | Heartbeats, besides |\n|---|---|---|")
    for name, (least, most) in LOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            keys = fake_api.make_keys(Path(folder))
            count, heartbeats = writes_an_hour(keys / "node", keys, least, most)
        writes = f"{count:.1f} {'' if least else verdict(count <= MOST_WRITES)}"
        print(f"| {name} | {writes} | {heartbeats:.1f} {verdict(heartbeats <= MOST_HEARTBEATS)} |")


if __name__ == "__main__":
    main()
