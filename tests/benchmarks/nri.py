"""What the NRI plugin adds to a container's start: `python -m tests.benchmarks.nri [--lab]`.

Here, the real plugin runs in a child process, with 250 placed pods, and the runtime is a STAND-IN.
With --lab, containerd 2.1's own log times CreateContainer in the emulated guest, with the plugin
and without.
"""

import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.lab import containers
from tests.lab.harness import Lab
from tests.lab.pod_story import PROFILE
from tests.lab.test_nri import BOOT, PATIENT, wait_for_plugin
from tests.support.fake_devices import field
from tests.support.fake_nri import Runtime, container_request
from tests.support.machines import regular
from tests.support.pods import pod, with_containers
from tuning.agent.nri_plugin import NriPlugin
from tuning.features.cpu.allocate import allocate
from tuning.features.pods.classify import classify
from tuning.features.pods.place import place
from tuning.host.cgroups.tree import ROOT
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.intent import Amount, Intent, Isolated, Reserved
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.pod import pod_from_manifest
from tuning.model.ledger import Desired
from tuning.model.pod_scheme import PodScheme

PODS, DEDICATED_PODS, CALLS, TARGET_MILLIS = 250, 8, 1000, 5
# As many variables and mounts as an ordinary container has.
BULK = field(8, "NAME=" + "v" * 40) * 60 + field(9, field(1, "/" + "m" * 120)) * 25


def serve(root):
    topology, intent = regular(), Intent(Reserved(Amount("2")), Isolated(cpus=Amount("16")))
    own = (with_containers(f"own-{n}", "main", {"main": "2"}) for n in range(DEDICATED_PODS))
    pods = [*(pod(f"pool-{n}") for n in range(PODS - DEDICATED_PODS)), *map(pod_from_manifest, own)]
    allocation = allocate(intent, topology)
    placements = place(intent, allocation, topology, [classify(e, intent) for e in pods], {})
    desired = Desired(intent, allocation, pod_scheme=PodScheme())
    plugin = NriPlugin(Machine(root), lambda: None, lambda: None)
    plugin.offer(AgentStatus(desired, placements, pods, in_place=frozenset(e.uid for e in pods)))
    plugin.step()


def with_a_stand_in():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # in memory, as /run is
        machine = Machine(Path(folder))
        machine.write(f"{ROOT}/cgroup.controllers", "")
        machine.make_folder(os.path.dirname(layout.NRI_SOCKET))
        runtime = Runtime(str(machine.path(layout.NRI_SOCKET)))
        child = multiprocessing.Process(target=serve, args=[Path(folder)], daemon=True)
        child.start()
        runtime.greet()
        for kind, count in (("pool", PODS - DEDICATED_PODS), ("own", DEDICATED_PODS)):
            assert ("quota" in runtime.create(f"{kind}-0", millis=2000)) == (kind == "own")
            times = []
            for number in range(CALLS):
                request = container_request(
                    f"{kind}-{number % count}", "main", "", BULK, millis=2000
                )
                started = time.perf_counter()
                assert runtime.call("CreateContainer", request)
                times.append((time.perf_counter() - started) * 1000)
            yield f"Stand-in runtime, {'dedicated' if kind == 'own' else 'in a pool'}", times
        runtime.hang_up()
        child.join()


def creation_times(lab, name):
    """A pod's containers are created one after the other."""
    cursor = lab.ssh("journalctl -n0 --show-cursor").split()[-1]
    sizes = {f"c{index}": containers.LIMITED for index in range(10)}
    lab.create(containers.manifest(lab, name, containers.DEDICATED, sizes))
    lab.wait_ready(name)
    log = lab.ssh(f"journalctl -ocat -u containerd --after-cursor='{cursor}'")
    stamps = re.findall(r'time="(.{26})[^"]*" level=info msg="CreateContainer within', log)
    times = [datetime.fromisoformat(each).timestamp() * 1000 for each in stamps]
    assert len(times) == 2 * len(sizes)
    lab.delete_pods()
    return [end - start for start, end in zip(times[::2], times[1::2])]


def on_the_lab():
    found = {"auto": [], "off": []}
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(Path(home))
        try:
            lab.start_afresh(**BOOT)
            containers.configure_nri(lab, PATIENT)
            for turn, mode in enumerate(("auto", "off", "off", "auto")):
                lab.nodetune("apply", f"{PROFILE}agent: {{nri: {mode}}}\n")
                wait_for_plugin(lab, int(mode == "auto"))
                found[mode] += creation_times(lab, f"timed-{turn}")
        finally:
            lab.script("down.sh")
    yield "Lab, all of CreateContainer, with the plugin", found["auto"]
    yield "Lab, all of CreateContainer, without", found["off"]


def main():
    rows = [*with_a_stand_in(), *(on_the_lab() if "--lab" in sys.argv else ())]
    print(f"| In ms; the target is {TARGET_MILLIS} more | Containers | Least | Median | Most |")
    print("|---|--:|--:|--:|--:|")
    for name, times in rows:
        figures = (f"{each(times):.2f}" for each in (min, statistics.median, max))
        print(f"| {name} | {len(times)} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
