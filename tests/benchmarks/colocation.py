"""A service beside CPU, memory and disk hogs: alone, untuned, and with profiles/colocation.yaml.

python -m tests.benchmarks.colocation
"""

import statistics
import tempfile
from pathlib import Path

from tests.lab.harness import REPOSITORY, Lab, eventually
from tests.lab.loads import Loads

SECONDS, SETTLE, DISK_IOPS, TARGET = 30, 20, 400, 0.9
SERVICE = {"requests": {"cpu": "1", "memory": "256Mi"}}
HOGS = {"cpu": "spin 8", "memory": "fill_cache", "disk": "read_disk /var/tmp/uncached 8"}
_FILES = (
    "cd /var/tmp; for e in cached uncached; do dd if=/dev/zero of=$e bs=1M count=100; done; sync"
)
# The guest's clock; the service's wait for a CPU, for memory and for the disk; the hogs' work.
_LOOK = """look() {{ echo $(cut -d' ' -f1 /proc/uptime; cut -d' ' -f2 /proc/$service/schedstat
    sed -n 's/^some.*total=//p' {web}/memory.pressure {web}/io.pressure
    sed -n 's/^usage_usec //p' {cpu}/cpu.stat; sed -n 's/^pgsteal //p' {memory}/memory.stat
    grep -so 'rios=[0-9]*' {disk}/io.stat | cut -d= -f2 | grep . || echo 0); }}
    service=$(pgrep -f '^python3 -S /root/workload.py serve')
    sleep {settle}; : > /run/latencies; look; sleep {seconds}; look; cat /run/latencies"""


def measure(lab, loads, hogs):
    lab.ssh("rm -f /run/latencies; echo 3 > /proc/sys/vm/drop_caches")
    with loads:
        loads.start("web", "serve /var/tmp/cached /var/tmp/uncached")
        eventually(lambda: lab.ssh("test -s /run/latencies"))
        loads.throttle_disk("root", DISK_IOPS)
        for name, load in hogs.items():
            loads.start(name, load)
        if hogs:
            eventually(
                lambda: lab.ssh(f"grep '^pgsteal [1-9]' {loads.pods['memory']}/memory.stat"), 400
            )
        script = _LOOK.format(**loads.pods, settle=SETTLE if hogs else 2, seconds=SECONDS)
        first, last, *latencies = lab.ssh(script).splitlines()
        loads.throttle_disk("root", 0)
    gains = [float(b) - float(a) for a, b in zip(first.split(), last.split(), strict=True)]
    seconds, queued, memory, disk, cpu, pages, reads = gains
    times = sorted(float(each) * 1000 for each in latencies)
    waits = [each / len(times) for each in (queued / 1e6, memory / 1e3, disk / 1e3)]
    cells = [f"{each:.2f}" for each in waits]
    cells += [f"{statistics.median(times):.1f} / {times[len(times) * 99 // 100]:.0f}"]
    cells += [
        f"{cpu / 1e6 / seconds:.1f}",
        f"{pages / 256 / seconds:.0f}",
        f"{reads / seconds:.0f}",
    ]
    # A read of what was reclaimed is a stall for memory and for the disk at once.
    return waits[0] + max(waits[1:]), cells


def main():
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(Path(home))
        try:
            lab.start_afresh(CORES="2")
            lab.start_pods(web=SERVICE, **{name: {} for name in HOGS})
            lab.ssh(_FILES)
            loads = Loads(lab)
            rows = {"Alone": measure(lab, loads, {}), "Untuned": measure(lab, loads, HOGS)}
            profile = (REPOSITORY / "profiles/colocation.yaml").read_text()
            lab.nodetune("apply", profile, exits=None)
            eventually(lambda: lab.assert_verified(profile))
            rows["`colocation.yaml`"] = measure(lab, loads, HOGS)
        finally:
            lab.script("down.sh")
    print("| | Run queue | Memory stall | I/O stall | Latency, median / p99 ", end="")
    print("| Batch: CPUs | MiB/s through the cache | Disk reads/s |\n|---|" + "--:|" * 7)
    for name, (_, cells) in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
    alone, untuned, tuned = (wait for wait, _ in rows.values())
    removed = (untuned - tuned) / (untuned - alone)
    print(
        f"\nThe service's times are ms a request. Of the added wait, {removed:.0%} is removed: ",
        end="",
    )
    print("met." if removed >= TARGET else f"MISSED, against {TARGET:.0%}.")


if __name__ == "__main__":
    main()
