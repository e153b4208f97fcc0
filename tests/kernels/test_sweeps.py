"""The kernel models through the pipeline."""

import numpy as np
import pytest

import lampost
import lampost_analysis

GRID = {"kernel": "ntk", "teacher": "tanh", "label_noise": 0.1, "phi": 0.5, "psi": 0.5, "readout_std": 1}


def test_a_chunked_and_extended_descent_has_the_bits_of_one_evaluation(tmp_path, client):
    grid = GRID | {"activation": "relu", "learning_rate": [0.05, 5]}
    study = {"model": "kernel_descent", "store": tmp_path / "c.zarr", "chunk_size": 2}
    lampost.sweep(study | {"grid": grid | {"steps": [1, 1000, 10**7]}}, client=client)
    cube = lampost.sweep(study | {"grid": grid | {"steps": [0, 30]}}, client=client)
    stable = cube.sel(learning_rate=0.05)
    direct = lampost.evaluate("kernel_descent", steps=cube.steps.values, **grid | {"learning_rate": 0.05})
    assert np.array_equal(stable.test_error_limit, direct.test_error_limit)
    assert (cube.status_asymptotic.sel(learning_rate=5) == 3).all()


@pytest.mark.slow
def test_a_python_function_is_swept_simulated_and_reported(tmp_path, client):
    grid = GRID | {
        "activation": ["abs", lambda u: np.sqrt(u**2)],
        "n_data": [40, 80],
        "gamma": [0.01, 0.1, 1],
    }
    study = {"model": "kernel_ridge", "grid": grid, "methods": ["asymptotic", "monte_carlo"]}
    cube = lampost.sweep(
        study | {"store": tmp_path / "c.zarr", "monte_carlo": {"points": "all"}}, client=client
    )
    limits = cube.test_error_limit
    np.testing.assert_allclose(limits.isel(activation=0), limits.isel(activation=1), rtol=1e-11)
    report = lampost_analysis.report(cube, tmp_path / "report")
    assert report.passed
    assert any("shrinks" in check.name for check in report.checks)
