"""One sweep of 10⁹ exact points, storing one output."""

import shutil

from harness import Result, lampost_command, scratch, show
from pipeline import EXACT_GRID, write_study

NEEDED_BYTES = 12e9


def measure() -> list[Result]:
    with scratch():
        if shutil.disk_usage(".").free < NEEDED_BYTES:
            print("Skipped: the temporary folder has less than 12 GB free.")
            return []
        axes = {"depth": {"range": [1, 991, 10]}, "nu": {"log": [0.135, 7.39, 1000]}}
        write_study("deep_linear", EXACT_GRID | axes, outputs=["variance_ratio"])
        run = lampost_command("run", "study.yaml", watch_memory=True)
        assert "1,000,000,000 done" in run.output
    method = "`deep_linear` over depth, width, data size and ν, storing `variance_ratio`: the whole command"
    return [
        Result("10⁹ exact points", run.seconds, "s", method),
        Result(
            "Peak memory at 10⁹ points",
            run.peak_gb,
            "GB",
            "That sweep: resident memory of all processes, summed",
        ),
    ]


if __name__ == "__main__":
    show(measure())
