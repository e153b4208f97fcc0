"""Writes the format-1 fixtures, with whichever lampost is installed: `python format_1_cubes.py FOLDER`.

format_1.zip holds what the release wrote, and `.ci/released` checks that it still does.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

import lampost

INPUTS = Path(__file__).with_name("format_1_inputs")
DeepLinear, Teacher = map(lampost.bundled_model, ("deep_linear", "deep_linear_teacher"))


class Ball(lampost.Model):
    parameters = (lampost.Parameter("n", "dimension", kind="integer", low=1), lampost.Parameter("scale"))
    outputs = (lampost.Output("norm2", "E ‖x‖²"),)
    methods = (lampost.Method("exact"), lampost.Method("monte_carlo", samples=200))

    def exact(self, cells):
        return {"norm2": cells["n"] * cells["scale"]}

    def monte_carlo(self, cell, samples, rng):
        draws = cell["scale"] * np.sum(rng.standard_normal((samples, cell["n"])) ** 2, axis=1)
        return {"norm2_mc": draws.mean(), "norm2_mc_se": draws.std() / np.sqrt(samples)}


class Hunch(DeepLinear):
    methods = (*DeepLinear.methods, lampost.Method("hunch", outputs=["variance_ratio"]))

    def hunch(self, cells):
        return {"variance_ratio_hunch": 1 / cells["nu"]}


class TeacherHunch(Teacher):
    methods = (*Teacher.methods, lampost.Method("hunch", outputs=["bias"]))

    def hunch(self, cells):
        return {"bias_hunch": 1 - cells["alpha0"]}


@lampost.model(outputs=["total", "gap"], seconds=1e-4)
def pair(a: int, b: float = 2.0, clip: float | None = None):
    return a + b, a - b


POINT = {"depth": 3, "n_data": 6, "alpha0": 0.5}
SAMPLED = {"methods": ["exact", "monte_carlo"], "monte_carlo": {"samples": 500, "points": 4}}
PRODUCT = {"model": "conjecture.py:product", "grid": {"a": [1, 2, 3, 4], "b": [0.5, 1.5]}}
# name -> the studies that fill it, in order, and an override that extends it.
CUBES = {
    "bundled": ([{"model": "deep_linear", "grid": POINT | {"width": [8, 16], "nu": [0.5, 2]}}], "grid.nu=[1]"),
    "monte_carlo": (
        [
            {
                "model": "deep_linear",
                "grid": {"layers": ["100x2", "20x3", "8x1"], "n_data": 6, "alpha0": 0.5, "nu": [0.5, 2]}
                | {"sigma2": [1, "optimal"]},
            }
            | SAMPLED
        ],
        "grid.nu=[1]",
    ),
    "zipped": (
        [
            {
                "model": "deep_linear",
                "grid": {"depth": [1, 2], "width": [8, 16], "n_data": 6, "alpha0": 0.5, "nu": [0.5, 2]},
                "zip": {"size": ["depth", "width"]},
            }
        ],
        "grid.nu=[1]",
    ),
    "users_file": (
        [{"model": "conjecture.py:Guess", "grid": POINT | {"width": [8, 16], "nu": 2}, "methods": ["exact", "guess"]}],
        "grid.width=[12]",
    ),
    "extended": ([PRODUCT, PRODUCT | {"grid": {"a": [0, 9], "b": [0.5, 1.5], "word": ["x", "é"]}}], "grid.a=[5]"),
    "unfinished": ([PRODUCT | {"chunk_size": 2}], "grid.a=[5]"),
    "object": ([{"model": Ball, "grid": {"n": [2, 3, 30], "scale": [1, 2]}} | SAMPLED], "grid.n=[5]"),
    "function": ([{"model": pair, "grid": {"a": [1, 2]}}], "grid.a=[5]"),
    "subclass": (
        [{"model": Hunch, "grid": POINT | {"width": 8, "nu": [0.5, 2]}, "methods": ["asymptotic", "hunch"]}],
        "grid.nu=[1]",
    ),
    "teacher": (
        [
            {
                "model": TeacherHunch,
                "grid": POINT | {"width": [8, 16], "label_noise": 0.25},
                "methods": ["asymptotic", "hunch"],
            }
        ],
        "grid.width=[12]",
    ),
}  # fmt: skip


def write(folder):
    from distributed import Client

    shutil.copytree(INPUTS, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    os.chdir(folder)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        for name, (studies, _) in CUBES.items():
            for study in studies:
                lampost.sweep(study | {"name": name, "store": f"{name}.zarr"}, client=client)
    _leave_unfinished("unfinished.zarr")
    os.remove("conjecture.py")


def _leave_unfinished(store):
    """As a kill leaves it: the last chunk has its pending status and no data."""
    from lampost.cube.chunks import load_cube

    cube = load_cube(store)
    status = cube.layout.status_array("exact")
    *_, last = status.indices()
    cube.write(status, last, np.zeros(status.extent(last), np.uint8))
    cube.storage.delete(cube.layout.arrays["y"].key(last))


if __name__ == "__main__":
    write(sys.argv[1])
