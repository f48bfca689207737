"""How soon pods are placed on the lab's node, with events and with a 5 s poll, in one run.

python -m tests.benchmarks.placement
"""

import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.lab.harness import Lab, becomes
from tests.lab.pod_story import MARKINGS, POOLS, PROFILE, SIZES

MODES = {"events": PROFILE, "5 s poll": f"{PROFILE}agent: {{events: false, period: 5s}}\n"}
CONTAINERS = ("main", "second")
PODS = [f"{marking}-{size}" for size in SIZES for marking in MARKINGS]
TRIALS = 6

# Runs on the node, so that both ends of each interval are on one clock.
WAIT_FOR_CPUS = """
import os, sys, time
pid, wanted, tamper = int(sys.argv[1]), {int(sys.argv[2])}, sys.argv[3:]
if tamper:
    with open(tamper[0], "w") as file:
        file.write("0-5")
started = time.time()
while os.sched_getaffinity(pid) != wanted:
    time.sleep(0.01)
print(time.time() - started)
"""
WAIT_FOR_EVENT = """
import json, os, sys, time
sys.path.insert(0, "/usr/local/sbin/nodetune-node")
from tuning.host.kube.api import KubeApi
from tuning.host.machine import Machine
api, pid = KubeApi(Machine(), "/etc/kubernetes/kubelet.conf"), int(sys.argv[1])
for pool, cpus in [("reclaimed", {5}), ("shared", {2, 3})] * int(sys.argv[2]):
    patch = {"metadata": {"annotations": {"nodetune.io/class": pool}}}
    with api._call("PATCH", "namespaces/default/pods/shared-b/status", patch):
        started = time.time()
    while os.sched_getaffinity(pid) != cpus:
        time.sleep(0.01)
    print(time.time() - started)
    time.sleep(1.7)
"""


def start_pods(lab):
    """One at a time, as a rollout would, so that each races kubelet afresh."""
    for name in PODS:
        marking, size = name.split("-")
        pod = lab.pod_manifest(name, SIZES[size], MARKINGS[marking])
        first = pod["spec"]["containers"][0]
        pod["spec"]["containers"].append({**first, "name": CONTAINERS[1], "env": []})
        lab.create(pod)
        lab.wait_ready(name)


def first_instructions(lab):
    """(was on its own set, seconds from the agent's drop-in to it or None) for each container."""
    time.sleep(12)  # two periods, for a poll to have placed them all
    final = lab.pod_cpus()
    assert all(final[name] == POOLS.get(name.split("-")[0], final[name]) for name in PODS)
    assert {final[f"dedicated-{size}"] for size in SIZES} == {"6-7", "8-9", "10-11"}
    uids = {each["metadata"]["name"]: each["metadata"]["uid"] for each in lab.get("pods")["items"]}
    drop_ins = lab.ssh("stat -c '%.3Y %n' /run/systemd/system/*/60-nodetune.conf").splitlines()
    results = []
    for name in PODS:
        written = [
            float(each.split()[0]) for each in drop_ins if uids[name].replace("-", "_") in each
        ]
        for container in CONTAINERS:
            logs = f"/var/log/pods/*_{uids[name]}/{container}/*.log"
            words = lab.ssh(f"head -1 $(ls -t {logs} | head -1)").split()
            ran = datetime.fromisoformat(words[0][:23] + "+00:00").timestamp()
            results.append((words[-1] == final[name], ran - written[0] if written else None))
    return results


def repair_times(lab):
    pids = lab.pod_pids()
    events = lab.ssh(f"python3 - {pids['shared-b']} {TRIALS // 2}", WAIT_FOR_EVENT).split()
    return list(map(float, events)), cpuset_repairs(lab, TRIALS)


def cpuset_repairs(lab, trials):
    pid = lab.pod_pids()["ingress-b"]
    cpuset = f"/sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup)/../cpuset.cpus"
    edits = [
        lab.ssh(f"sleep {1 + trial % 6 * 0.7}; python3 - {pid} 4 {cpuset}", WAIT_FOR_CPUS)
        for trial in range(trials)
    ]
    return list(map(float, edits))


def resident_mib(lab):
    status = lab.ssh("grep VmRSS /proc/$(systemctl show -P MainPID nodetune-agent)/status")
    return int(status.split()[1]) / 1024


def spread(values):
    return f"{min(values):.2f} / {statistics.median(values):.2f} / {max(values):.2f}"


def measure(lab, profile):
    lab.nodetune("apply", profile)
    start_pods(lab)
    fresh = first_instructions(lab)
    events, edits = repair_times(lab)
    memory = resident_mib(lab)
    lab.reboot()
    count = str(len(PODS) * len(CONTAINERS))
    becomes(lambda: lab.ssh("pgrep -cf '^sleep 999999'; true"), count, 600)
    rebooted = first_instructions(lab)
    lab.delete_pods()
    return {
        "New containers that started outside their set": (
            f"{sum(not ok for ok, _ in fresh)} of {len(fresh)}"
        ),
        "The same after a reboot": f"{sum(not ok for ok, _ in rebooted)} of {len(rebooted)}",
        "Margin before a new container's start, s": spread(
            [each for _, each in fresh if each is not None]
        ),
        "A pod's class changes, to its move, s": spread(events),
        "A cpuset is overwritten, to its repair, s": spread(edits),
        f"Resident memory at {len(PODS)} pods, MiB": f"{memory:.1f}",
    }


def main():
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(Path(home))
        try:
            lab.start_afresh()
            columns = {mode: measure(lab, profile) for mode, profile in MODES.items()}
        finally:
            lab.script("down.sh")
    print(f"| Times are least / median / most | {' | '.join(columns)} |\n|---|---|---|")
    for row in columns["events"]:
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


if __name__ == "__main__":
    main()
