"""A service beside CPU, memory and disk hogs: alone, untuned, and with profiles/colocation.yaml.

python -m tests.benchmarks.colocation
"""

import functools
import statistics
import tempfile
from pathlib import Path

from tests.lab.harness import REPOSITORY, Lab, eventually
from tests.lab.loads import Loads

SECONDS, SETTLE, TARGET = 30, 20, 0.9
USUAL, SLOW = 3000, 400  # requests a second: a cloud volume's baseline, and a disk that spins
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


def measure(lab, loads, hogs, iops):
    lab.ssh("rm -f /run/latencies; echo 3 > /proc/sys/vm/drop_caches")
    with loads:
        loads.start("web", "serve /var/tmp/cached /var/tmp/uncached")
        eventually(lambda: lab.ssh("test -s /run/latencies"))
        loads.throttle_disk("root", iops)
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


def calibrated(lab, loads, profile):
    """The example, with what `calibrate` prints for the slow disk."""
    loads.throttle_disk("root", SLOW)
    lines = lab.ask("calibrate", "/var/lib/containerd", "-y", "--size=48Mi", "--seconds=3")
    loads.throttle_disk("root", 0)
    return profile + lines[lines.index("    vrate:") :]


def compare(lab):
    lab.start_afresh(CORES="2")
    lab.start_pods(web=SERVICE, **{name: {} for name in HOGS})
    lab.ssh(_FILES)
    loads, example = Loads(lab), (REPOSITORY / "profiles/colocation.yaml").read_text()
    rows = {(USUAL, "Alone"): measure(lab, loads, {}, USUAL)}
    for name, profile, disks in (
        ("Untuned", None, (USUAL, SLOW)),
        ("`colocation.yaml`", example, (USUAL, SLOW)),
        ("The same, calibrated", calibrated(lab, loads, example), (SLOW,)),
        ("With `control: bfq`", example.replace("control: iocost", "control: bfq"), (SLOW,)),
    ):
        if profile:
            lab.nodetune("apply", profile, exits=None)
            eventually(functools.partial(lab.assert_verified, profile))
        rows.update({(iops, name): measure(lab, loads, HOGS, iops) for iops in disks})
    return rows


def main():
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(Path(home))
        try:
            rows = compare(lab)
        finally:
            lab.script("down.sh")
    print(f"The service's times are ms a request. The aim is to remove {TARGET:.0%}.\n")
    waits = "Run queue | Memory stall | I/O stall | Latency, median / p99"
    work = "Batch: CPUs | MiB/s of cache | Reads/s"
    print(f"| Disk | | {waits} | {work} | Added wait removed |\n|--:|---|{'--:|' * 8}")
    alone = rows[USUAL, "Alone"][0]
    for (iops, name), (wait, cells) in sorted(rows.items(), key=lambda each: -each[0][0]):
        untuned = rows[iops, "Untuned"][0]
        removed = (untuned - wait) / (untuned - alone)
        verdict = f"{removed:.0%}{'' if removed >= TARGET else ': **missed**'}"
        cells += ["" if name in ("Alone", "Untuned") else verdict]
        print(f"| {iops} | {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
