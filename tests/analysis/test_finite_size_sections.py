"""Higher orders, the limits' errors and the exact teacher: right numbers pass, and wrong ones fail."""

import numpy as np
import pytest
import xarray as xr
from judging import checks_of

import lampost
from lampost_analysis.sections.deep_linear import higher_orders, validity
from lampost_analysis.sections.deep_linear_teacher import exact_means

SIZES = xr.DataArray(2.0 ** np.arange(4, 15), dims="size")
REGIMES = {
    "fixed lambda_prior": {"width": SIZES, "lambda_prior": 1, "alpha": 1},
    "fixed depth": {"width": SIZES, "depth": 2, "alpha": 0.5, "sigma2": 1.1},
    "fixed lambda_post": {"n_data": SIZES, "depth": SIZES, "lambda_post": 1},
}


def failing(cube, section, count, **changes):
    changed = cube.assign({name: cube[name].copy(data=values.values) for name, values in changes.items()})
    found = checks_of(changed, [section], draw=not changes)
    assert len(found) == count
    return [name for name, check in found.items() if not check.passed]


@pytest.mark.parametrize("grid", REGIMES.values(), ids=REGIMES)
def test_a_wrong_second_order_is_found_in_each_regime(grid):
    cube = lampost.evaluate("deep_linear", methods=["exact"], alpha0=0.5, nu=2.0, **grid)
    assert not failing(cube, higher_orders, 4)
    for output, symbol in (("variance_ratio", "$c$"), ("log_density", r"$\log D$")):
        wrong = failing(cube, higher_orders, 4, **{output: cube[output] + 1e-3 / SIZES**2})
        assert len(wrong) == 2 and all(symbol in name for name in wrong)


def test_error_estimates_that_are_too_small_are_found():
    grid = {"width": SIZES, "sigma2": xr.DataArray([0.5, 1, 2, 100, 1e20], dims="sigma2")}
    outputs = ["log_density", "variance_ratio", "log_density_limit_error"]
    cube = lampost.evaluate("deep_linear", outputs=outputs, depth=5, alpha=2, alpha0=0.5, nu=2.0, **grid)
    assert not failing(cube, validity, 1)
    assert failing(cube, validity, 1, log_density_limit_error=cube.log_density_limit_error / 4)


@pytest.mark.slow
def test_the_limit_in_place_of_the_exact_variance_is_found():
    point = {"depth": 3, "width": 20, "n_input": 16, "label_noise": 0.25, "n_data": [2, 4, 8, 24]}
    methods = ["exact", "asymptotic", "monte_carlo", "data_matrices"]
    cube = lampost.evaluate("deep_linear_teacher", methods=methods, **point)
    assert not failing(cube, exact_means, 4)
    wrong = failing(cube, exact_means, 4, variance=cube.variance_limit)
    assert len(wrong) == 2 and all("variance" in name for name in wrong)
