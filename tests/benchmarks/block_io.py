"""What weights achieve under each control, and what each costs, with fio in the lab's pods.

python -m tests.benchmarks.block_io
"""

import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.lab.disk_load import DISK, DISK_IOPS, DiskLoad
from tests.lab.harness import Lab

PAIRS = (("web", "job"), ("db", "big-job"), ("db", "job"))
HEAD, WEIGHTS = "version: 1\nagent: {period: 2s}\n", "weights: {shared: 200, reclaimed: 20}"
CALIBRATED = "iocost, as `calibrate` prints it"


class Row(NamedTuple):
    ratios: list[float]
    together: float
    alone: float
    unthrottled: float


def measure(lab, load, profile):
    if profile:
        lab.nodetune("apply", profile)
    load.throttle(DISK_IOPS)
    pairs = [load.iops(*pair, settle=6) for pair in PAIRS]
    (alone,) = load.iops("job", seconds=5)
    load.throttle(0)
    (fast,) = load.iops("web", settle=1, seconds=5)
    ratios = sorted(shared / max(1, reclaimed) for shared, reclaimed in pairs)
    return Row(ratios, statistics.median(map(sum, pairs)), alone, fast)


def compare(lab):
    with DiskLoad(lab) as load:
        model = load.calibrate()
        modes = {"Untuned": None, CALIBRATED: f"{HEAD}{model}    {WEIGHTS}\n"}
        for control in ("iocost", "bfq"):
            modes[control] = f"{HEAD}blkio: [{{device: {DISK}, control: {control}, {WEIGHTS}}}]\n"
        rows = {mode: measure(lab, load, profile) for mode, profile in modes.items()}
        lab.nodetune("remove")
    print(f"{model}\nReads a second. Weights are 10 to 1.\n")
    print("| Control | Ratio in each pair | Both together | Reclaimed alone | No throttle |")
    print("|---|---|---|---|---|")
    for mode, (ratios, *rates) in rows.items():
        cells = [mode, " / ".join(f"{each:.1f}" for each in ratios), *map(str, rates)]
        print(f"| {' | '.join(cells)} |")
    return rows


def main():
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(Path(home))
        try:
            lab.start_afresh()
            compare(lab)
        finally:
            lab.script("down.sh")


if __name__ == "__main__":
    main()
