"""A solver run as plain Python gives the compiled one's bits."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from kernels.rivals import as_arrays, random_setting
from numba.core.dispatcher import Dispatcher

import lampost
from lampost.theory import launching

NETWORK = {"kernel": "ntk", "activation": "tanh", "phi": 0.5, "psi": 0.3, "readout_std": 0.5}
POINTS = {
    "kernel_ridge": NETWORK | {"teacher": "relu"},
    "kernel_descent": NETWORK | {"teacher": "relu", "learning_rate": 0.1, "steps": 100},
    "kernel_spectrum": NETWORK,
    "power_law": {"n_data": 1000, "width": 300, "capacity": 1.5, "source": 0.4},
}


def cells(model, count):
    rng = np.random.default_rng(0)
    if model == "power_law":
        sizes = dict(
            zip(("n_data", "width", "n_modes"), np.rint(10 ** rng.uniform(0, 9, (3, count))), strict=True)
        )
        return sizes | {
            "capacity": rng.uniform(1, 4, count),
            "source": rng.random(count),
            "ridge": 1e-9,
            "label_noise": 0.1,
        }
    given = as_arrays([random_setting(rng, decades=1) for _ in range(count)])
    if model == "kernel_spectrum":
        return {name: given[name] for name in NETWORK} | {"eigenvalue": rng.uniform(0, 2, count)}
    given["gamma"] = rng.choice([0, 1e-8, 0.1], count)
    return given | ({"learning_rate": 1e-3, "steps": [[7], [10**5]]} if model == "kernel_descent" else {})


@pytest.mark.parametrize(
    ("model", "count"),
    [
        ("kernel_ridge", 200),
        ("kernel_spectrum", 30),
        ("power_law", 30),
        pytest.param("kernel_descent", 4, marks=pytest.mark.slow),
    ],
)
def test_the_same_bits_either_way(model, count, monkeypatch):
    given = cells(model, count)
    monkeypatch.setattr(launching, "is_ready", lambda function: True)
    compiled = lampost.evaluate(model, invalid="flag", **given)
    monkeypatch.setattr(launching, "is_ready", lambda function: False)
    monkeypatch.setattr(launching, "_PATIENCE_SECONDS", math.inf)
    monkeypatch.setattr(Dispatcher, "__call__", lambda *_: pytest.fail("it fell back on the compiler"))
    assert lampost.evaluate(model, invalid="flag", **given).equals(compiled)


@pytest.mark.slow
@pytest.mark.parametrize("model", POINTS)
def test_one_point_compiles_nothing(model, tmp_path):
    words = [f"{name}={value}" for name, value in POINTS[model].items()]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-m", "lampost", "eval", model, *words], env=environment, text=True
    )
    found = lampost.evaluate(model, **POINTS[model])
    assert all(str(found[name].item()) in output for name in found.data_vars if name.endswith("_limit"))
    assert not list(tmp_path.rglob("*.nbc"))
