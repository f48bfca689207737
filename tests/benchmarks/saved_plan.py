"""`nodetune plan --offline` with and without --out, on the fleet of `offline_fleet`.

python -m tests.benchmarks.saved_plan [--hosts 500 5000] [--trials 3]
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from tests.benchmarks.offline_fleet import build, measure, verdict

COMMANDS = {"plan": [], "plan --out": ["--out", "plan.json"]}
MAX_RATIO, MAX_MB = 3, 250


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    print(f"Medians of {arguments.trials}. {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}.")
    with tempfile.TemporaryDirectory() as scratch:
        bytecode, first = Path(scratch, "bytecode"), Path(scratch, "first")
        build(first, 1, False)
        measure(first, [], 1, bytecode)
        for count in arguments.hosts:
            home = Path(scratch, str(count))
            build(home, count, False)
            trials = [
                [measure(home, options, count, bytecode) for options in COMMANDS.values()]
                for _ in range(arguments.trials)
            ]
            with (home / "plan.json").open() as saved:
                assert len({line for line in saved if '"found"' in line}) == count
            report(count, [list(map(statistics.median, zip(*runs))) for runs in zip(*trials)])


def report(count, results):
    print(f"\n{f'{count} hosts':<12}{'wall s':>9}{'CPU s':>8}{'MiB':>6}")
    for label, (wall, cpu, mib) in zip(COMMANDS, results):
        print(f"{label:<12}{wall:>9.2f}{cpu:>8.2f}{mib:>6.0f}")
    (_, plain_cpu, plain_mib), (_, cpu, mib) = results
    ratios = cpu / plain_cpu, mib / plain_mib
    print(
        f"  {ratios[0]:.1f}× the CPU time, {ratios[1]:.1f}× the memory. "
        f"Within {MAX_RATIO}×: {verdict(max(ratios) <= MAX_RATIO)}. "
        f"Under {MAX_MB} MB: {verdict(mib * 2**20 < MAX_MB * 10**6)}.",
        flush=True,
    )


if __name__ == "__main__":
    main()
