"""Right numbers pass every check and draw every figure, and altered numbers fail each check."""

import functools

import numpy as np
import pytest
from judging import checks_of
from kernels.cubes import cube_of

pytestmark = pytest.mark.slow

NOISY = {"activation": "tanh", "teacher": "identity", "label_noise": 0.5}
NETWORK = {"kernel": "ntk", "activation": "relu", "teacher": "identity"}
GRIDS = {
    "features": (
        "kernel_ridge",
        0,
        NOISY
        | {
            "kernel": ["linear", "second_layer"],
            "phi": [0.5, 1, 2],
            "psi": [0.5, 1, 2],
            "gamma": [0, 1e-9, 1e-7],
        },
    ),
    "descent": (
        "kernel_descent",
        10,
        NOISY
        | {
            "kernel": "linear",
            "phi": 0.8,
            "learning_rate": 0.1,
            "steps": [1, 3, 8, 20, 10**5],
            "n_data": [50, 100],
        },
    ),
    "wide": (
        "kernel_ridge",
        20,
        NETWORK
        | {
            "readout_std": 2,
            "phi": 1,
            "psi": [0.5, 4],
            "n_input": 256,
            "centred": [False, True],
            "gamma": 1e-4,
        },
    ),
    "triple": (
        "kernel_ridge",
        6,
        NETWORK
        | {
            "readout_std": 0.1,
            "label_noise": 0.25,
            "gamma": 1e-6,
            "n_data": 300,
            "n_input": 50,
            "width": [2, 6, 24, 100, 300, 600],
        },
    ),
}


@functools.cache
def cube(name):
    model, samples, grid = GRIDS[name]
    return cube_of(model, samples, **grid)


def scaled(factor):
    return lambda values: values * factor


def flattened(values):
    return values * 0 + values.mean()


ALTERATIONS = [
    ("features", "test_error_limit", lambda values: values.clip(max=1e9), "infinite just on"),
    ("features", "train_error_limit", lambda values: values + 1e-9, "zero just from"),
    ("features", "test_error_limit", lambda values: values**1.05, "Exponent"),
    ("descent", "test_error_limit", scaled(1 + 1e-6), "ends at the test"),
    ("descent", "train_error_limit", scaled(1 + 1e-6), "ends at the training"),
    ("descent", "train_error_limit", lambda values: values.where(values.steps != 8, 1.0), "never rises"),
    ("descent", "test_error_mc", flattened, "overfits"),
    ("descent", "test_error_mc", scaled(1.5), "test error shrinks with size"),
    ("descent", "train_error_limit", scaled(0.6), "training error shrinks with size"),
    (
        "descent",
        "test_error_mc",
        lambda values: values.where((values.steps != 3) | (values.n_data < 99), 1.0),
        "test error shrinks in every",
    ),
    (
        "descent",
        "train_error_mc",
        lambda values: values.where(values.steps != 3),
        "training error shrinks in every",
    ),
    ("descent", "test_error_mc", scaled(1.25), "test error extrapolates"),
    ("descent", "train_error_mc", scaled(0.8), "training error extrapolates"),
    ("wide", "test_error_limit", lambda values: values.where(~values.centred, 10.0), "Centring never"),
    ("wide", "test_error_mc", flattened, "pay for"),
    ("wide", "test_error_mc", flattened, "too wide"),
    ("triple", "test_error_mc_median", flattened, "First peak"),
    ("triple", "test_error_mc_median", scaled(2), "both flanks"),
    ("triple", "test_error_mc", flattened, "rise to it"),
    ("triple", "test_error_mc", flattened, "descend from it"),
]


@pytest.mark.parametrize("name", GRIDS)
def test_right_numbers_pass(name):
    checks = checks_of(cube(name), draw=True)
    assert checks
    assert [check for check in checks.values() if not check.passed] == []
    assert [each for each in checks if not any(words in each for *_, words in ALTERATIONS)] == []


@pytest.mark.parametrize(
    ("name", "variable", "alter", "words"), ALTERATIONS, ids=[each[-1] for each in ALTERATIONS]
)
def test_altered_numbers_fail(name, variable, alter, words):
    altered = cube(name).copy()
    altered[variable] = altered[variable].copy(data=alter(altered[variable]).values)
    (check,) = (check for check in checks_of(altered).values() if words in check.name)
    assert not check.passed


@pytest.mark.parametrize(
    ("model", "samples", "grid"),
    [
        ("kernel_ridge", 0, {"kernel": "linear", "phi": 1, "teacher": "none"}),
        (
            "kernel_ridge",
            0,
            NOISY
            | {
                "kernel": "second_layer",
                "phi": 1,
                "psi": 1,
                "activation": ["erf", "tanh", "softplus"],
                "input_scale": 0.5,
                "label_noise": 0.01,
                "gamma": [9e-7, 1e-6],
            },
        ),
        ("kernel_ridge", 0, NOISY | {"kernel": ["linear", "ntk"], "phi": 1, "psi": 1, "readout_std": 0}),
        ("kernel_ridge", 6, NOISY | {"kernel": "linear", "phi": [0.5, 1], "n_data": [4, 20, 60]}),
        (
            "kernel_ridge",
            2,
            NOISY | {"kernel": "second_layer", "n_data": [5, 10, 20], "n_input": 5, "width": 10},
        ),
        (
            "kernel_ridge",
            6,
            NOISY
            | {
                "kernel": "ntk",
                "activation": np.sin,
                "phi": 1,
                "psi": 1,
                "readout_std": 1,
                "centred": [False, True],
                "n_data": [20, 40],
            },
        ),
        (
            "kernel_descent",
            0,
            NOISY | {"kernel": "linear", "phi": 1, "learning_rate": [0.1, 9], "steps": [0, 1, 2]},
        ),
        (
            "kernel_descent",
            6,
            NOISY
            | {
                "kernel": "second_layer",
                "activation": "abs",
                "phi": 0.25,
                "psi": 0.25,
                "learning_rate": 0.68,
                "steps": [1, 500, 10**7],
                "n_data": [20, 40],
            },
        ),
    ],
)
def test_an_awkward_grid_fails_no_check(model, samples, grid):
    found = cube_of(model, samples, **grid)
    assert (found.status_asymptotic == 1).any()
    assert [check for check in checks_of(found, draw=True).values() if not check.passed] == []
