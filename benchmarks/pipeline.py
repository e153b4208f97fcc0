"""Whole sweeps on two cores: throughput against the kernel and against other tools, memory, and planning."""

import json
import os
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xarray as xr
from distributed import Client
from harness import Result, Run, best_of, lampost_command, middle_round, scratch, show

import lampost
from lampost.clusters.connect import connect
from lampost.clusters.settings import check_cluster
from lampost.cube.storage import LocalStorage
from lampost.execution.own_process import settle_in

REPEATS = 5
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


def write_study(model: str, grid: dict, **more: object) -> None:
    study = {"model": model, "grid": grid, "methods": ["exact"], "store": "cube.zarr", "report": False}
    Path("study.yaml").write_text(json.dumps(study | {"cluster": {"workers": 2}} | more))
    shutil.rmtree("cube.zarr", ignore_errors=True)
    os.sync()


def write_trivial(*sizes: int, **more: object) -> None:
    Path("trivial.py").write_text(TRIVIAL)
    write_study(
        "trivial.py:trivial",
        {name: {"linear": [1, 2, size]} for name, size in zip("abcd", sizes, strict=True)},
        **more,
    )


def warm_sweep(client: Client) -> float:
    """The seconds of a whole `lampost.sweep` into an empty store, on workers that are running already."""
    shutil.rmtree("cube.zarr", ignore_errors=True)
    os.sync()
    return best_of(lambda: lampost.sweep("study.yaml", client=client), 1)


def planned() -> tuple[Run, float]:
    run = lampost_command("plan", "study.yaml", "--format", "json")
    return run, json.loads(run.output)["seconds"]


def _plan_error(name: str) -> Result:
    shutil.rmtree("cube.zarr", ignore_errors=True)
    estimate, whole = planned()[1], lampost_command("run", "study.yaml").seconds
    method = f"{estimate:.1f} s planned, {whole:.1f} s for the whole command"
    return Result(
        f"Error of `plan`, {name} sweep", max(estimate / whole, whole / estimate), "×", method, at_most=2
    )


def _exact(client: Client) -> list[Result]:
    write_study("deep_linear", EXACT_GRID)
    warm_sweep(client)
    cube = lampost.open_cube("cube.zarr")
    axes = {name: cube[name].reset_coords(drop=True).load() for name in EXACT_GRID}

    def on_one_core() -> None:
        for depth in axes["depth"].values:
            lampost.evaluate("deep_linear", methods="exact", **axes | {"depth": depth})

    times = [(best_of(on_one_core, 1), warm_sweep(client)) for _ in range(REPEATS)]
    alone, swept = middle_round(times)
    method = (
        f"{cube.status_exact.size:,} points and four outputs, synced to disk, in {swept:.2f} s. "
        f"`lampost.evaluate` takes {alone:.2f} s for the same points on one core"
    )
    short = Result("Short exact sweep over twice the one-core rate", alone / swept / 2, "×", method)
    planning = _plan_error("exact")

    write_study("deep_linear", EXACT_GRID | {"alpha0": {"linear": [0.45, 0.55, 8]}})
    before, swept, after = best_of(on_one_core, 1), warm_sweep(client), best_of(on_one_core, 1)
    method = f"Eight times those points, in {swept:.1f} s, against the rate on one core just before and after"
    ratio = 8 * (before + after) / 2 / swept / 2
    alone, together = middle_round(
        (best_of(on_one_core, 1), best_of(lambda: client.run(on_one_core), 1)) for _ in range(3)
    )
    bare = "`lampost.evaluate` on both workers at once, storing nothing: what the machine allows"
    return [
        Result("Exact sweep over twice the one-core rate", ratio, "×", method, at_least=0.85),
        short,
        Result("Both cores over twice the one-core rate", alone / together, "×", bare),
        planning,
    ]


def _hand_tuned() -> float:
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
    return time.perf_counter() - start


def _trivial(client: Client) -> list[Result]:
    write_trivial(100, 100, 100, 100)
    theirs, ours = middle_round((_hand_tuned(), warm_sweep(client)) for _ in range(REPEATS))
    rerun = best_of(lambda: lampost_command("run", "study.yaml"))
    method = (
        f"`a*b + c/(d+1)` on 100⁴ points. lampost, which syncs every chunk and its status, takes {ours:.2f} s. "
        f"Threaded `apply_ufunc` and `to_zarr` with the same codec, which sync nothing, take {theirs:.2f} s"
    )
    return [
        Result("Trivial sweep against hand-tuned xarray", theirs / ours, "×", method, at_least=1.2),
        Result("Trivial sweep, lampost", 1e8 / ours, "/s", "Points a second in that sweep"),
        _disk(ours),
        *_other_tools(),
        _plan_error("trivial"),
        Result(
            "Rerun of a finished cube",
            rerun,
            "s",
            "That cube of 10⁸ points: the whole command, with every checksum read, and no report",
            at_most=5,
        ),
    ]


def _disk(seconds: float) -> Result:
    """What no sweep that syncs can beat."""
    files = [path.read_bytes() for path in Path("cube.zarr").glob("*/c/**/*") if path.is_file()]

    def once() -> float:
        shutil.rmtree("copy", ignore_errors=True)
        os.sync()
        storage = LocalStorage("copy")
        with ThreadPoolExecutor(6) as pool:
            return best_of(lambda: list(pool.map(storage.put, map(str, range(len(files))), files)), 1)

    floor = min(once() for _ in range(3))
    method = (
        f"Writing and syncing its {sum(map(len, files)) / 1e6:.0f} MB alone, from memory, takes {floor:.2f} s"
    )
    return Result("Trivial sweep, the disk's share", 100 * floor / seconds, "%", method)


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


def measure() -> list[Result]:
    with scratch():
        with connect(check_cluster({"workers": 2}), None, tasks=2) as cluster:
            write_trivial(100, 100, 100, 100)
            untuned = min(warm_sweep(cluster.client) for _ in range(3))
            cluster.client.run(settle_in)  # as a sweep does on the workers that it starts itself
            throughput = [*_exact(cluster.client), *_trivial(cluster.client)]
        method = "The same through `client=`, where lampost leaves the workers' `malloc` as Dask sets it"
        throughput.append(Result("Trivial sweep, on a user's own workers", 1e8 / untuned, "/s", method))
        return [*throughput, *_memory(), _planning()]


if __name__ == "__main__":
    show(measure())
