"""A kernel run as plain Python gives the compiled kernel's bits."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from lampost.theory import deep_linear, launching
from lampost.theory.deep_linear import evidence

RANGES = {
    "large": [(1, 1e3), (30, 1e5), (30, 1e5), (0.1, 10), (1, 1)],
    "near a pole": [(1, 3), (1e3, 1e4), (24, 100), (0.5, 1.2), (1, 1)],
    "small": [(0.3, 30), (1, 100), (1, 100), (0.01, 100), (0.5, 2)],
    "anywhere": [(0.3, 1e9), (1, 1e15), (1, 1e9), (1e-100, 1e100), (1e-100, 1e100)],
}


@pytest.mark.parametrize("ranges", RANGES.values(), ids=RANGES)
def test_the_same_bits_either_way(ranges, monkeypatch):
    rng = np.random.default_rng(0)
    *sizes, nu, sigma2 = (np.exp(rng.uniform(*np.log(ends), 6)) for ends in ranges)
    depth, width, n_data = np.rint(sizes)
    layers = [(width, depth), (3 * width, 1)]
    few = [(width[:2], depth[:2]), (3 * width[:2], 1)]  # the optimum takes several integrals a cell

    def everything():
        return [
            *deep_linear.exact(layers, n_data, 1e12, nu, sigma2),
            *deep_linear.asymptotic(layers, n_data, 1e12, nu, sigma2),
            *evidence.saddle(layers, n_data, np.log(nu), 1),
            np.resize(deep_linear.optimal_sigma2(few, n_data[:2], nu[:2]), 6),
            deep_linear.log_prior_density(layers, np.log(nu)),
        ]

    monkeypatch.setattr(launching, "is_ready", lambda kernel: True)
    compiled = everything()
    monkeypatch.setattr(launching, "is_ready", lambda kernel: False)
    monkeypatch.setattr(launching, "_PATIENCE_SECONDS", math.inf)
    monkeypatch.setattr(Dispatcher, "__call__", lambda *_: pytest.fail("it fell back on the compiler"))
    np.testing.assert_array_equal(everything(), compiled)


@pytest.mark.slow
def test_one_point_compiles_nothing(tmp_path):
    point = ["depth=100", "width=100", "n_data=200", "alpha0=0.5", "nu=2"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "lampost", "eval", "deep_linear", *point]
    output = subprocess.check_output(command, env=environment, text=True)
    assert str(deep_linear.exact([(100, 100)], 200, 400, 2).variance_ratio) in output
    assert not list(tmp_path.rglob("*.nbc"))
