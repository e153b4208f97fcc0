"""`lampost fit` on a large file, and the rate of a sweep over architectures."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Result, best_of, show
from threadpoolctl import threadpool_limits

import lampost

ROWS, COLUMNS = 10_000, 1_000
ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# The peak that a child inherits at its fork is no part of it, so it reads its own.
FIT = """
import atexit, re, sys
from lampost.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
main()
"""


def planted(rows: int, columns: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    return np.column_stack(
        [x, 2 * x @ rng.standard_normal(columns) / columns**0.5 + rng.standard_normal(rows)]
    )


def run_fit(path: Path) -> tuple[float, float]:
    """The CPU seconds and the peak bytes of the whole command."""
    before = sum(os.times()[2:4])
    command = [
        sys.executable,
        "-c",
        FIT,
        "fit",
        str(path),
        "--target",
        "-1" if path.suffix == ".npy" else "y",
    ]
    done = subprocess.run(command, env=os.environ | ONE_CORE, capture_output=True, text=True, check=True)
    return sum(os.times()[2:4]) - before, 1024 * float(done.stderr.split()[-1])


def measure_fit(folder: Path) -> list[Result]:
    values = planted(ROWS, COLUMNS)
    frame = pd.DataFrame(values, columns=[*(f"x{n}" for n in range(COLUMNS)), "y"])
    np.save(folder / "small.npy", planted(20, 3))
    np.save(folder / "large.npy", values)
    frame.to_parquet(folder / "large.parquet")
    np.savetxt(folder / "large.csv", values, "%.17g", ",", header=",".join(frame.columns), comments="")
    run_fit(folder / "small.npy")  # compiles the kernel if need be
    _, idle = run_fit(folder / "small.npy")
    svd = best_of(lambda: np.linalg.svd(values[:, :-1], full_matrices=False), 2, time.process_time)
    results = []
    for suffix, read in [("csv", pd.read_csv), ("parquet", pd.read_parquet), ("npy", np.load)]:
        path = folder / f"large.{suffix}"
        reading = best_of(lambda read=read, path=path: read(path), 2, time.process_time)
        seconds, peak = run_fit(path)
        name = f"`fit` on {ROWS:,} × {COLUMNS:,}, {suffix.upper()}"
        method = (
            f"the whole command, {seconds:.1f} s of CPU; `{read.__name__}` {reading:.2f} s, SVD {svd:.1f} s"
        )
        results.append(
            Result(f"{name}, against reading and one SVD", seconds / (reading + svd), "×", method, at_most=3)
        )
        method = f"peak {peak / 1e6:.0f} MB, against {idle / 1e6:.0f} MB on a tiny file; the array is 80 MB"
        results.append(
            Result(f"{name}, memory over the array's", (peak - idle) / values.nbytes, "×", method, at_most=4)
        )
    return results


def sweep_rate(folder: Path, noise_variance: float, count: int = 2000) -> float:
    np.save(folder / "rank100.npy", planted(1000, 100))
    rng = np.random.default_rng(1)
    depth, width = np.rint(np.exp(rng.uniform(np.log([1, 30]), np.log([1e3, 1e5]), (count, 2)))).T

    def sweep() -> None:
        data = {"data": folder / "rank100.npy", "target": -1, "noise_variance": noise_variance}
        lampost.evaluate("deep_linear_data", depth=depth, width=width, **data)

    return count / best_of(sweep, 2, time.process_time)


def measure_sweep(folder: Path) -> list[Result]:
    name = "`deep_linear_data` architectures a core, at rank 100"
    method = "`evaluate` with every output; 800 rows, 200 held out; log-uniform L in 1..1e3 and N in 30..1e5"
    outliers = (
        "the same with a noise 100 times too small, so that most held-out rows need a search for other modes"
    )
    return [
        Result(name, sweep_rate(folder, 1.0), "/s", method, at_least=1000),
        Result(f"{name}, badly calibrated", sweep_rate(folder, 0.01), "/s", outliers),
    ]


def measure() -> list[Result]:
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        return [*measure_fit(Path(folder)), *measure_sweep(Path(folder))]


if __name__ == "__main__":
    show(measure())
