import numpy as np
import pytest
import xarray as xr
from judging import checks_of
from matplotlib.figure import Figure as Canvas

import lampost
from lampost_analysis import figures

SAMPLED = {"methods": ["asymptotic", "monte_carlo"], "monte_carlo": {"samples": 12}}
GAP, PENCIL = "The gap", "The density"


def evaluate(**grid):
    axes = {name: xr.DataArray(v, dims=name) for name, v in grid.items() if np.ndim(v) and name != "methods"}
    return lampost.evaluate("kernel_spectrum", **grid | axes)


def verdicts(cube, draw=False):
    return {" ".join(name.split()[:2]): check.passed for name, check in checks_of(cube, draw=draw).items()}


@pytest.fixture(scope="module")
def cube():
    network = {"activation": "tanh", "phi": 0.5, "psi": 0.5, "readout_std": 0.5}
    eigenvalue = np.linspace(-0.25, 6.25, 27)
    return evaluate(kernel=["linear", "ntk"], n_data=[48, 192], eigenvalue=eigenvalue, **network, **SAMPLED)


def test_right_numbers_pass(cube):
    assert verdicts(cube, draw=True) == {GAP: True, PENCIL: True}


@pytest.mark.parametrize(
    ("variable", "factor", "failing"),
    [
        ("cumulative_limit", 0.96, GAP),
        ("cumulative_mc", 1.04, GAP),
        ("cumulative_mc", np.nan, GAP),
        ("density_limit", 1.0001, PENCIL),
        ("density_limit", 0, PENCIL),
        ("density_limit", np.nan, PENCIL),
    ],
)
def test_altered_numbers_fail(cube, variable, factor, failing):
    altered = cube.assign({variable: cube[variable].copy(data=cube[variable].values * factor)})
    assert verdicts(altered) == {GAP: True, PENCIL: True} | {failing: False}


def test_the_histogram_leaves_out_the_atom(cube):
    drawn = figures.kernel_spectrum_density(cube, ax=Canvas().subplots(), setting=0)
    assert (drawn.histogram * (drawn.bin_end - drawn.eigenvalue)).sum() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("grid", "checks"),
    [
        ({"kernel": "linear", "phi": 1}, [PENCIL]),
        ({"kernel": "linear", "phi": [0.5, 1, 1e9], "eigenvalue": [-1, 0, 1, 4, 50]}, [PENCIL]),
        (
            {"kernel": "linear", "phi": 2, "eigenvalue": [100, 200], "n_data": [20, 40], **SAMPLED},
            [GAP, PENCIL],
        ),
        ({"kernel": "linear", "n_input": 30, "n_data": [3, 60], "eigenvalue": [1, 2], **SAMPLED}, [PENCIL]),
        ({"kernel": "linear", "phi": 2, "n_data": 20, "eigenvalue": [1, 2], "methods": ["monte_carlo"]}, []),
        ({"kernel": "second_layer", "activation": np.sin, "phi": 1, "psi": 2, "eigenvalue": [0.1, 1]}, []),
        (  # All the mass is one atom, which finite size smears.
            {"kernel": "first_layer", "activation": "abs", "phi": 1, "psi": 1, "readout_std": [0, 1]}
            | {"n_data": [32, 64], "eigenvalue": [0, 0.1, 0.999, 1, 1.001, 3], **SAMPLED},
            [GAP, PENCIL],
        ),
    ],
)
def test_users_grids_get_only_the_checks_that_suit_them(grid, checks):
    assert verdicts(evaluate(**grid), draw=True) == dict.fromkeys(checks, True)
