"""What the idle agent costs: `python -m tests.benchmarks.agent_cost [PODS...]`.

The real service runs in a child process, from the real node archive. The cgroup tree is
SIMULATED, by plain files in memory, and the API is a mock. The kernel formats a real cgroup file at
each read, so a node's CPU figure can be higher.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests.support import fake_api, fake_node
from tests.support.valued_node import DEFAULTS, ValuedNode
from tuning.fleet.packaging.program import node_digest, node_program
from tuning.host import store
from tuning.host.cgroups.tree import ROOT, cgroup_of
from tuning.host.kubelet.discovery import find_credentials
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.intent import (
    Amount,
    Batch,
    BlockIo,
    Colocation,
    Eviction,
    Reserved,
    Size,
    Suppression,
)
from tuning.model.kernel import KernelIntent
from tuning.model.pod_scheme import PodScheme

PERIOD, PERIODS = 5.0, 12  # in which every file is read once
MOST_MIB, MOST_PERCENT, TARGET_PODS = 30, 0.3, 250
FILES_IN_A_CGROUP = 70
DEDICATED_PODS = 8
USAGE_FILES = {
    "cpu.stat": "usage_usec 1\nuser_usec 1\nsystem_usec 0\nnr_periods 0\nnr_throttled 0",
    **dict.fromkeys(
        ("cpu.pressure", "memory.pressure", "io.pressure"),
        "some avg10=0.00 avg60=0.00 avg300=0.00 total=1\nfull avg10=0.00 total=1",
    ),
    "memory.current": "1048576",
    "memory.stat": "counter 0\n" * 20 + "inactive_file 4096\n" + "counter 0\n" * 30,
}
# A node runs its distribution's Python, with no virtual environment.
PYTHON = os.environ.get("NODE_PYTHON") or shutil.which("python3", path=os.defpath) or sys.executable
INTENT = replace(
    fake_node.FULL,
    reserved=Reserved(Amount("4")),
    pools={"reclaimed": Size(Amount("25%"))},
    agent_period=PERIOD,
    metrics_address=None,
    blkio=(),
    metrics_folder="/var/lib/metrics",
)
INTENT = replace(INTENT, qos=replace(INTENT.qos, namespaces={"dedicated": ("shop",)}))
WEIGHTS = {"system": 500, "shared": 300, "reclaimed": 10}
ALL_ON = replace(
    INTENT,
    colocation=Colocation(Batch(), Suppression(), Eviction()),
    blkio=(BlockIo("path", "/", WEIGHTS, "auto", {"reclaimed": {"readIops": 5000}}),),
    kernel=KernelIntent(sysctls={"vm.swappiness": "1"}, nic_queues=True),
    options=dict.fromkeys(
        ("memory.shared.protect", "memory.reclaimed.throttle", "burst.shared"), "80.0"
    ),
)
MODES = {"events": INTENT, "5 s poll": replace(INTENT, agent_events=False), "all features": ALL_ON}

# It starts through the archive's __main__. Every change to the machine is a line on stdout.
CHILD = """
import json, os, sys, zipimport
root, archive, answers = sys.argv[1:]
sys.path.insert(0, archive)
start = zipimport.zipimporter(archive).get_source("__main__").partition("try:")[0]
exec(start.replace("cache.FOLDER, ", "root + cache.FOLDER, root + "))
from tuning.agent import main
import pathlib
from tuning.host.cgroups.tree import CPUSET_FILES, ROOT, cgroup_of
from tuning.host.machine import Machine
assert main.__file__.startswith(archive)

class Simulated(Machine):
    def run(self, *command, **_):
        print("command", *command, flush=True)
        for name, _, ids in (word.partition("=") for word in command):
            if command[1] == "set-property" and name in CPUSET_FILES:
                for home, _, _ in os.walk(self.path(f"{ROOT}/{cgroup_of(command[4])}")):
                    pathlib.Path(home, CPUSET_FILES[name] + ".effective").write_text(ids + "\\n")
        return json.loads(answers).get(" ".join(command), "")

def counted(name):
    def method(self, path, *rest):
        print("file", name, path, flush=True)
        return getattr(Machine, name)(self, path, *rest)
    return method

for name in ("write", "write_kernel", "delete", "delete_if_empty", "make_folder"):
    setattr(Simulated, name, counted(name))
main.Machine, os.geteuid = lambda: Simulated(pathlib.Path(root)), lambda: 0
sys.argv[1:] = ["agent"]
main.main(archive)
"""


class Cost(NamedTuple):
    pods: int
    mode: str
    mib: float
    peak_mib: float
    percent: float
    writes: tuple[int, int, int]  # files, commands, API


def pod(index):
    """A few dedicated; of the rest 5% system, 20% reclaimed, 15% Guaranteed and 60% Burstable."""
    name, uid = (
        f"web-{index // 10}-7d9c6b5f4-{index:05}",
        str(uuid.uuid5(uuid.NAMESPACE_OID, str(index))),
    )
    kind, is_dedicated = index % 20, index < DEDICATED_PODS
    qos = "Guaranteed" if is_dedicated or kind > 16 else "BestEffort" if kind < 5 else "Burstable"
    asked = {"cpu": "2" if is_dedicated else "5m", "memory": "64Mi"}
    marks = {"prometheus.io/scrape": "true", "checksum/config": uid * 2}
    if is_dedicated:
        marks["katalyst.kubewharf.io/qos_level"] = "dedicated_cores"
    found = fake_api.manifest(name, annotations=marks, qos=qos)
    found["metadata"].update(
        uid=uid,
        creationTimestamp="2025-01-01T00:00:00Z",
        labels={
            f"app.kubernetes.io/{key}": f"{key}-{index // 10}"
            for key in ("name", "instance", "version", "part-of")
        },
        ownerReferences=[
            {
                "kind": "ReplicaSet" if kind or is_dedicated else "DaemonSet",
                "name": "web",
                "uid": uid,
            }
        ],
        managedFields=[
            {
                "manager": "kubelet",
                "fieldsV1": {
                    f'k:{{"name":"FIELD_{n}"}}': {".": {}, "f:name": {}, "f:value": {}}
                    for n in range(36)
                },
            }
        ],
    )
    found["spec"]["containers"] = [
        {
            "name": "main",
            "image": f"registry.example.com/shop/web@sha256:{'0' * 64}",
            "env": [{"name": f"SETTING_{n}", "value": f"{uid}/{n}"} for n in range(24)],
            "resources": {} if qos == "BestEffort" else {"requests": asked, "limits": asked},
        }
    ]
    found["status"].update(
        conditions=[
            {"type": f"Stage{n}", "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"}
            for n in range(5)
        ],
        containerStatuses=[
            {"name": "main", "containerID": f"containerd://{uid.replace('-', '')}{1:032}"}
        ],
    )
    return found


def tuned_node(root, intent):
    """Two NUMA nodes of 32 CPUs after an apply, and what systemctl says of its kubelet."""
    node = ValuedNode(root)
    node.resize(64)
    node.join()
    node.put("/proc/stat", "cpu 1 0 1 1 0 0 0 0\n" + "cpuN 1 0 1 1 0 0 0 0\n" * 64)
    node.put("/proc/meminfo", "MemTotal: 16777216 kB\nMemAvailable: 16000000 kB\n")
    for name, text in USAGE_FILES.items():
        node.put(f"{ROOT}/kubepods.slice/{name}", text)
    node.put("/proc/sys/vm/swappiness", "60")
    for queue in range(16):
        node.put(f"/sys/class/net/eth0/queues/rx-{queue}/rps_cpus", "0")
        node.put(f"/sys/class/net/eth0/queues/tx-{queue}/xps_cpus", "0")
    with (
        mock.patch.multiple(fake_node, PROGRAM=node_program(), DIGEST=node_digest()),
        mock.patch("tuning.host.kubelet.health.answers", return_value=True),
        mock.patch("tuning.engine.probe.KubeApi") as client,
    ):
        client().list_pods.return_value = {}, "1"
        client().read_node.return_value = None
        outcome = node.apply(intent)
    if outcome.error:
        raise SystemExit(f"the simulated node cannot be tuned: {outcome.error}")
    with mock.patch.object(node, "run", wraps=node.run) as run:
        find_credentials(node)
    return node, {" ".join(call.args): node.run(*call.args) for call in run.call_args_list}


def add_cgroups(node, pods):
    """Each pod as it is born: a slice on its default pool, with a sandbox and a container."""
    births = {
        "Guaranteed": fake_node.GUARANTEED,
        "Burstable": fake_node.BURSTABLE,
        "BestEffort": fake_node.BEST_EFFORT,
    }
    files = {}
    for qos, cgroup in births.items():
        files[qos] = {
            **{f"other.file{n}": "" for n in range(FILES_IN_A_CGROUP - 19)},
            **DEFAULTS,
            **USAGE_FILES,
            **{f"cpuset.{name}": "" for name in ("cpus", "mems")},
            **{
                name: node.value(f"{ROOT}/{cgroup}/{name}")
                for name in ("cpuset.cpus.effective", "cpuset.mems.effective")
            },
            "cgroup.events": "populated 1\nfrozen 0",
            "cpu.max": f"{'max' if qos == 'BestEffort' else 1000} 100000",
            "io.weight": "default 100",
            "io.max": "",
            "io.stat": "254:0 rbytes=4096 wbytes=0 rios=1 wios=0 dbytes=0 dios=0",
        }
        shutil.rmtree(node.path(f"{ROOT}/{cgroup}"))
    for each in pods:
        uid, qos = each["metadata"]["uid"], each["status"]["qosClass"]
        home = node.path(f"{ROOT}/{cgroup_of(PodScheme().pod(uid, qos))}")
        for folder in (
            home,
            *(home / f"cri-containerd-{uid.replace('-', '')}{n:032}.scope" for n in (0, 1)),
        ):
            folder.mkdir()
            for name, text in files[qos].items():
                if text:
                    (folder / name).write_text(text + "\n")
                else:
                    os.mknod(f"{folder}/{name}")


def cpu_seconds(pid):
    return time.clock_gettime((~pid << 3) | 2)  # clock_getcpuclockid(3): all threads, exactly


def wait_until_idle(child, node, api, count):
    for _ in range(60):
        before = cpu_seconds(child.pid)
        time.sleep(0.7)
        if child.poll() is not None:
            break
        if api.writes and cpu_seconds(child.pid) == before:
            placements = store.load_checkpoint(node).placements
            if (len(placements), sum(each.is_dedicated for each in placements)) == (
                count,
                DEDICATED_PODS,
            ):
                return
    raise SystemExit(f"the agent did not settle:\n{node.value('/log')[-2000:]}")


def measure(home, keys, count, mode):
    node, answers = tuned_node(home, MODES[mode])
    with (
        fake_api.FakeApi(keys) as api,
        open(home / "changes", "w") as changes,
        open(home / "log", "w") as log,
    ):
        api.pods, api.holds_watches = [pod(index) for index in range(count)], True
        api.serves_topology = True
        api.install(Machine(home))
        add_cgroups(node, api.pods)
        for index in range(count):
            for file in ("rx-0/rps_cpus", "tx-0/xps_cpus"):
                node.put(f"/sys/class/net/veth{index}/queues/{file}", "0")
        command = [PYTHON, "-I", "-c", CHILD, home, node.path(layout.PROGRAM), json.dumps(answers)]
        child = subprocess.Popen(command, stdout=changes, stderr=log)
        try:
            wait_until_idle(child, node, api, count)
            child.kill()  # the first start compiles what the apply would have, on a real node
            child.wait()
            child = subprocess.Popen(command, stdout=changes, stderr=log)
            wait_until_idle(child, node, api, count)
            if MODES[mode].colocation.is_on:  # until the loan is full, and batch is on offer
                time.sleep(PERIOD * 9)
            seen, sent = len(node.read("/changes")), len(api.writes)
            before = cpu_seconds(child.pid)
            time.sleep(PERIOD * PERIODS)
            used = cpu_seconds(child.pid) - before
            status = dict(
                line.split(":", 1)
                for line in Path(f"/proc/{child.pid}/status").read_text().splitlines()
            )
        finally:
            child.kill()
            child.wait()
        condition = api.node["status"]["conditions"][-1]
        if condition.get("status") != "True":
            raise SystemExit(f"the node is not in tune: {condition}")
        kinds = [line.split()[0] for line in node.read("/changes")[seen:].splitlines()]
        mib, peak = (int(status[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM"))
        writes = kinds.count("file"), kinds.count("command"), len(api.writes) - sent
        return Cost(count, mode, mib, peak, 100 * used / (PERIOD * PERIODS), writes)


def verdict(holds):
    return "met" if holds else "MISSED"


def show(cost):
    memory, cpu = "", ""
    if cost.pods == TARGET_PODS:
        memory, cpu = (
            f" {verdict(cost.peak_mib < MOST_MIB)}",
            f" {verdict(cost.percent < MOST_PERCENT)}",
        )
    print(
        f"| {cost.pods} | {cost.mode} | {cost.mib:.1f} / "
        f"{cost.peak_mib:.1f}{memory} "
        f"| {cost.percent:.2f}{cpu} | {' / '.join(map(str, cost.writes))} "
        f"{verdict(not any(cost.writes))} |",
        flush=True,
    )


def show_growth(small, middle, large):
    """Linear, if a further pod costs at most half as much again at the top as at the bottom."""
    for name, unit, scale in (("mib", "KiB", 1024), ("percent", "µs a period", PERIOD * 1e4)):
        low, high = (
            scale * (getattr(more, name) - getattr(fewer, name)) / (more.pods - fewer.pods)
            for fewer, more in ((small, middle), (middle, large))
        )
        print(
            f"- A further pod: {low:.1f}, then {high:.1f} {unit}. Linear: "
            f"{verdict(high <= 1.5 * low)}"
        )


def main():
    counts = list(map(int, sys.argv[1:])) or [TARGET_PODS, 1000, 2500]
    runs = [(counts[0], mode) for mode in MODES] + [(count, "events") for count in counts[1:]]
    version = subprocess.check_output([PYTHON, "-V"], text=True).strip()
    print(
        f"Simulated cgroup tree, mock API ({len(json.dumps(pod(10))) / 1000:.1f} KB a pod), "
        f"{version}, {PERIODS} periods of {PERIOD:g} s. Targets at "
        f"{TARGET_PODS} pods: under {MOST_MIB} MiB at the peak, under {MOST_PERCENT}% of a core.\n"
    )
    print("| Pods | Mode | RSS now / peak, MiB | Idle CPU, % | Writes: files / commands / API |")
    print("|---|---|---|---|---|")
    costs = []
    for count, mode in runs:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            keys = fake_api.make_keys(Path(folder))
            costs.append(measure(keys / "node", keys, count, mode))
        show(costs[-1])
    watching = [each for each in costs if each.mode == "events"]
    if len(watching) == 3:
        print()
        show_growth(*watching)


if __name__ == "__main__":
    main()
