"""Sweeps of 10⁹ and 10¹⁰ exact points, storing one output: do the memory and the rate stay as they are?

python benchmarks/billion.py [BILLIONS]
"""

import shutil
import sys

from harness import Result, Run, lampost_command, scratch, show
from pipeline import EXACT_GRID, write_study

_BYTES_A_BILLION = 6.6e9


def _sweep(billions: int) -> Run:
    axes = {"depth": {"range": [1, 991, 10]}, "nu": {"log": [0.135, 7.39, 1000 * billions]}}
    write_study("deep_linear", EXACT_GRID | axes, outputs=["variance_ratio"])
    run = lampost_command("run", "study.yaml", watch_memory=True)
    assert f"{billions * 10**9:,} done" in run.output
    return run


def measure(most: int = 10) -> list[Result]:
    """The larger sweep is as large as the temporary folder's disk allows."""
    with scratch():
        if not (billions := min(most, int(shutil.disk_usage(".").free / _BYTES_A_BILLION))):
            print("Skipped: the temporary folder has less than 7 GB free.")
            return []
        write_study("deep_linear", EXACT_GRID)
        lampost_command("run", "study.yaml")  # compiles the kernel
        runs = {size: _sweep(size) for size in sorted({1, billions})}
    sweep = "`deep_linear` over depth, width, data size and ν, storing `variance_ratio`: the whole command"
    memory = "That sweep: resident memory of all processes, summed"
    results = []
    for size, run in runs.items():
        results += [
            Result(f"{size * 10**9:,} exact points", run.seconds, "s", sweep),
            Result(f"Peak memory at {size * 10**9:,} points", run.peak_gb, "GB", memory, at_most=1),
        ]
    ratio = billions * runs[1].seconds / runs[billions].seconds
    rate = Result("The larger sweep's rate over the smaller's", ratio, "×", "Points a second", at_least=0.9)
    return results + [rate] * (billions > 1)


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:])))
