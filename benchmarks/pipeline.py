"""Whole sweeps on two cores: throughput against the kernel and against other tools, memory, and planning."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import xarray as xr
from harness import Result, best_of, show

import lampost
import lampost.execution.dispatch  # not part of any timing

TRIVIAL = """
import lampost

@lampost.model(vectorised=True)
def trivial(a, b, c, d):
    return a * b + c / (d + 1)
"""
MULTIRUN = """
import hydra

@hydra.main(version_base=None)
def main(config):
    a, b, c, d = config.values()
    print(a * b + c / (d + 1), file=open(f"{a}-{b}-{c}-{d}", "w"))

main()
"""
EXACT_GRID = {
    "depth": {"log": [1, 1000, 20]},
    "width": {"log": [30, 1e5, 100]},
    "n_data": {"log": [30, 1e5, 100]},
    "nu": {"log": [0.135, 7.39, 106]},
    "alpha0": 0.5,
}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    output: str


def lampost_command(*arguments: str, watch_memory: bool = False) -> Run:
    """Memory is the sum of the resident sets of the command and all its children."""
    peak, start = 0, time.perf_counter()
    command = [sys.executable, "-m", "lampost", *arguments]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                )
            time.sleep(0.05)
        output = process.communicate()[0]
    assert process.returncode == 0, output
    return Run(time.perf_counter() - start, peak / 1e9, output)


@contextlib.contextmanager
def scratch() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("trivial.py").write_text(TRIVIAL)
        yield


def write_study(model: str, grid: dict, **more: object) -> None:
    study = {"model": model, "grid": grid, "methods": ["exact"], "store": "cube.zarr", "report": False}
    Path("study.yaml").write_text(json.dumps(study | {"cluster": {"workers": 2}} | more))
    shutil.rmtree("cube.zarr", ignore_errors=True)
    os.sync()


def write_trivial(*sizes: int, **more: object) -> None:
    write_study(
        "trivial.py:trivial",
        {name: {"linear": [1, 2, size]} for name, size in zip("abcd", sizes, strict=True)},
        **more,
    )


def sweep_seconds() -> float:
    """Of the last run, as the cube records it: all but the start and stop of processes."""
    return json.loads(lampost.open_cube("cube.zarr").timings)["seconds"]


def planned() -> tuple[Run, float]:
    run = lampost_command("plan", "study.yaml", "--format", "json")
    return run, json.loads(run.output)["seconds"]


def _exact() -> list[Result]:
    write_study("deep_linear", EXACT_GRID)
    estimate = planned()[1]
    run = lampost_command("run", "study.yaml")
    cube = lampost.open_cube("cube.zarr").isel(nu=slice(0, None, 20), width=slice(0, None, 2))
    points = {name: cube[name].reset_coords(drop=True) for name in EXACT_GRID}
    kernel = (
        best_of(lambda: lampost.evaluate("deep_linear", methods="exact", **points), 4)
        / cube.status_exact.size
    )
    size = lampost.open_cube("cube.zarr").status_exact.size
    rate = size / sweep_seconds()
    method = (
        f"{size:,} points, four outputs, synced to disk: {rate / 1e6:.2f} million a second, against "
        f"{1e-6 / kernel:.2f} million for `lampost.evaluate` on one core over the same ranges"
    )
    plan = f"That sweep: {estimate:.1f} s planned, {run.seconds:.1f} s for the whole command"
    return [
        Result("Exact sweep over twice the one-core rate", rate * kernel / 2, "×", method, at_least=0.7),
        Result(
            "Error of `plan`, exact sweep",
            max(estimate / run.seconds, run.seconds / estimate),
            "×",
            plan,
            at_most=2,
        ),
    ]


def _hand_tuned(synced: bool) -> float:
    from zarr.codecs import BloscCodec, Crc32cCodec

    shutil.rmtree("rival.zarr", ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    chunks = {"a": 1, "b": 50, "c": 100, "d": 100}
    axes = [xr.DataArray(np.linspace(1, 2, 100), dims=name).chunk(size) for name, size in chunks.items()]
    values = xr.apply_ufunc(
        lambda a, b, c, d: a * b + c / (d + 1), *axes, dask="parallelized", output_dtypes=[float]
    )
    codecs = [BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()]
    with warnings.catch_warnings(action="ignore"):
        written = values.to_dataset(name="y").to_zarr(
            "rival.zarr", encoding={"y": {"compressors": codecs}}, compute=False
        )
        written.compute(scheduler="threads", num_workers=2)
    if synced:
        os.sync()
    return time.perf_counter() - start


def _trivial() -> list[Result]:
    ours, theirs, synced = [], [], []
    for _ in range(3):
        theirs.append(_hand_tuned(synced=False))
        synced.append(_hand_tuned(synced=True))
        write_trivial(100, 100, 100, 100)
        estimate = planned()[1]
        whole = lampost_command("run", "study.yaml").seconds
        ours.append(sweep_seconds())
    rerun = best_of(lambda: lampost_command("run", "study.yaml"))
    method = (
        f"`a*b + c/(d+1)` on 100⁴ points, best of 3, start-up excluded. "
        f"lampost, which syncs every chunk: {min(ours):.2f} s. Threaded "
        f"`apply_ufunc` and `to_zarr` with the same codec and chunk size: "
        f"{min(theirs):.2f} s, or {min(synced):.2f} s with a final sync"
    )
    plan = f"That sweep: {estimate:.1f} s planned, {whole:.1f} s for the whole command"
    return [
        Result("Trivial sweep against hand-tuned xarray", min(theirs) / min(ours), "×", method, at_least=1),
        Result("Trivial sweep, lampost", 1e8 / min(ours), "/s", "Points a second in that sweep"),
        *_other_tools(),
        Result(
            "Error of `plan`, trivial sweep", max(estimate / whole, whole / estimate), "×", plan, at_most=2
        ),
        Result(
            "Rerun of a finished cube",
            rerun,
            "s",
            "That cube of 10⁸ points: the whole command, with every checksum read, and no report",
            at_most=5,
        ),
    ]


def _other_tools() -> list[Result]:
    import xyzpy

    runner = xyzpy.Runner(lambda a, b, c, d: a * b + c / (d + 1), var_names="y")
    combos = dict.fromkeys("abcd", np.linspace(1, 2, 22))
    with warnings.catch_warnings(action="ignore"):
        serial = best_of(lambda: runner.run_combos(combos, verbosity=0).to_zarr("xyz.zarr", mode="w"), 1)
    Path("multirun.py").write_text(MULTIRUN)
    command = [sys.executable, "multirun.py", "--multirun", *(f"+{name}=1,2,3" for name in "abcd")]
    hydra = best_of(lambda: subprocess.run(command, check=True, capture_output=True), 1)
    return [
        Result(
            "Trivial sweep, xyzpy",
            22**4 / serial,
            "/s",
            "The same formula on 22⁴ points, one call a point, saved to Zarr",
        ),
        Result(
            "Trivial sweep, Hydra `--multirun`",
            81 / hydra,
            "/s",
            "The same on 3⁴ points: the whole command, with a text file a point",
        ),
    ]


def _memory() -> list[Result]:
    peaks = []
    for size in (10, 100):
        write_trivial(size, 100, 100, 100)
        peaks.append(lampost_command("run", "study.yaml", watch_memory=True).peak_gb)
    return [
        Result(
            "Peak memory at 10⁸ points",
            peaks[1],
            "GB",
            "The trivial sweep: resident memory of the driver and both workers, summed",
            at_most=1.5,
        ),
        Result(
            "Peak memory, 10⁸ over 10⁷ points",
            peaks[1] / peaks[0],
            "×",
            f"{peaks[0]:.2f} GB at 10⁷",
            at_most=1.2,
        ),
    ]


def _planning() -> Result:
    write_study("deep_linear", EXACT_GRID | {"sigma2": {"log": [0.9, 1.1, 500]}})
    return Result(
        "`plan` for 10¹⁰ points",
        planned()[0].seconds,
        "s",
        "`deep_linear` on five axes: the whole command",
        at_most=5,
    )


def _task_cost() -> Result:
    """The workers' share is left out: only the driver's does not shrink with more workers."""
    Path("slow.py").write_text(
        "import time\ndef slow(a): time.sleep(0.13); return a"
    )  # too slow to be bundled
    write_study("slow.py:slow", {"a": {"range": [1, 1000, 1]}}, chunk_size=1, cluster={"workers": 8})
    start = time.process_time()
    lampost.sweep("study.yaml")
    method = "CPU time of the driver and its scheduler, over 1,000 tasks on 8 workers, start-up included"
    return Result("Driver's cost of a task", (time.process_time() - start), "ms", method)


def measure() -> list[Result]:
    with scratch():
        return [*_exact(), *_trivial(), *_memory(), _planning(), _task_cost()]


if __name__ == "__main__":
    show(measure())
