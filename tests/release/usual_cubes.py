"""Writes a cube of each usual kind, with the installed lampost: `python usual_cubes.py FOLDER`.

usual_17fb617.zip holds what that release wrote, in formats 1 and 2, and usual_aa0994d.zip holds format 3.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import lampost
from lampost.cube.layout import FORMAT

FILES = {
    "train.py": """
import numpy as np
import lampost

@lampost.model(outputs={"loss": ["step"], "sharpness": []}, whole=["step"])
def train(lr: float, step: int, rng: np.random.Generator, data: str, clip: float | None = None):
    floor = float(open(data).read())
    return {"loss": floor + rng.random() / np.where(step * lr < 8, step, np.nan), "sharpness": 2 * lr}
""",
    "floor.txt": "1.5",
    "script.sh": r'printf "epoch,loss\n1,$1.5\n2,$1.25\n" > "$2/metrics.csv"',
}
STUDIES = {
    "bundled": {
        "model": "deep_linear",
        "grid": {"depth": [1, 2], "width": [8, 16], "n_data": 6, "alpha0": 0.5, "nu": [0.5, 2]}
        | {"sigma2": [1, "optimal"]},
        "zip": {"size": ["depth", "width"]},
        "methods": ["asymptotic", "monte_carlo"],
        "monte_carlo": {"samples": 200, "points": 4},
    },
    "curves": {
        "model": "train.py:train",
        "grid": {"lr": [0.5, 1], "step": [1, 2, 3, 4], "data": "floor.txt"},
        "repeats": 2,
    },
}
if FORMAT >= 3:
    STUDIES["diverged"] = STUDIES["curves"] | {"grid": STUDIES["curves"]["grid"] | {"lr": [1, 3, 9]}}
    STUDIES["command"] = {
        "model": {"command": ["sh", "script.sh", "{width}", "{workdir}"], "results": "metrics.csv"},
        "grid": {"width": [1, 2]},
    }
SIZES = np.arange(1, 41)
SCATTERED = pd.DataFrame({"N": 10 * SIZES, "D": SIZES * 7 % 41, "loss": 1 / SIZES})


def write(folder):
    from distributed import Client

    os.makedirs(folder)
    os.chdir(folder)
    for name, text in FILES.items():
        Path(name).write_text(text)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        for name, study in STUDIES.items():
            lampost.sweep(study | {"name": name, "store": f"{name}.zarr"}, client=client)
    lampost.import_runs(SCATTERED, axes=["N", "D"], store="scattered.zarr")


if __name__ == "__main__":
    write(sys.argv[1])
