import mpmath
import numpy as np
import pytest
import xarray as xr

import lampost
from lampost.errors import InputError
from lampost.models.deep_linear import DeepLinear
from lampost.theory import deep_linear

POINT = {"depth": 3, "width": 20, "n_data": 10, "n_input": 20, "nu": 2.0}


def evaluate(**parameters):
    return lampost.evaluate("deep_linear", **parameters)


def test_every_method_reaches_its_variables():
    found = evaluate(methods=["exact", "asymptotic", "monte_carlo"], **POINT)
    for name, value in deep_linear.exact([(20, 3)], 10, 20, 2.0)._asdict().items():
        assert found[name] == value
        assert abs(found[f"{name}_mc"] - value) < 4 * found[f"{name}_mc_se"] < 0.3
    limits = deep_linear.asymptotic([(20, 3)], 10, 20, 2.0)
    assert found.variance_ratio_limit == limits.variance_ratio
    assert found.variance_ratio_first_order == limits.variance_ratio_first_order
    assert found.effective_samples > 2000
    assert "sigma2_realised" not in found.coords


def test_an_axis_of_architectures():
    labels = ["20x3", "100x20+3x1", "none", "20x3"]
    found = evaluate(
        layers=xr.DataArray(labels, dims="net"), n_data=10, n_input=20, nu=xr.DataArray([0.5, 2], dims="k")
    )
    for index, layers in enumerate([[(20, 3)], [(100, 20), (3, 1)], [], [(20, 3)]]):
        expected = deep_linear.exact(layers, 10, 20, [0.5, 2])
        np.testing.assert_array_equal(found.variance_ratio.isel(net=index), expected.variance_ratio)


@pytest.mark.parametrize("architecture", [{"depth": 3, "width": 20}, {"layers": "20x3"}])
def test_optimal_beside_numbers(architecture):
    found = evaluate(**architecture, n_data=10, n_input=20, nu=2.0, sigma2=[1.24, "optimal", 1.25])
    np.testing.assert_allclose(found.sigma2_realised, [1.24, 1.2444635, 1.25], rtol=1e-7)
    assert found.log_evidence.values.argmax() == 1


def test_more_data_than_inputs_points_to_the_other_models():
    with pytest.raises(InputError, match="deep_linear_teacher"):
        evaluate(**POINT | {"n_data": 21})


def test_missing_nu():
    with pytest.raises(InputError, match="needs a value for nu"):
        evaluate(depth=3, width=20, n_data=10, n_input=20)


def test_digits():
    found = evaluate(digits=40, **POINT).variance_ratio.item()
    assert isinstance(found, mpmath.mpf)
    assert found == deep_linear.precise([(20, 3)], 10, 20, 2.0, digits=40).variance_ratio


def test_the_random_stream_follows_the_point_and_not_its_spelling():
    by_ratios = evaluate(methods=["monte_carlo"], depth=3, lambda_post=1.51, n_data=10, alpha0=0.5, nu=2.0)
    assert by_ratios.variance_ratio_mc == evaluate(methods=["monte_carlo"], **POINT).variance_ratio_mc


def test_monte_carlo_costs_grow_with_depth_and_are_infinite_where_it_would_collapse():
    cells = {
        name: np.full(3, float(value)) for name, value in (POINT | {"sigma2": 1, "n_input": 1e9}).items()
    }
    cells |= {"depth": np.array([3.0, 300, 300]), "n_data": np.array([10, 10, 1e9])}
    shallow, deep, collapsed = DeepLinear().seconds(cells, "monte_carlo", 4000)
    assert shallow < deep < collapsed == np.inf
