import math
from itertools import pairwise

import mpmath
import numpy as np
import pytest
from scipy import integrate

import lampost
from lampost.theory.deep_linear.prior import log_singular_value
from lampost.theory.deep_linear.prior_matrices import graded_log_singular_value, graded_product


def evaluate(**parameters):
    return lampost.evaluate("deep_linear_prior", **parameters)


def spectral_moment(layers, n_input, order):
    nodes, weights = np.polynomial.legendre.leggauss(200)
    angle = (nodes + 1) * np.pi / 4
    values = np.exp(2 * order * log_singular_value(layers, n_input, 1.0, np.sin(angle) ** 2))
    return (weights * np.sin(2 * angle)) @ values * np.pi / 4


@pytest.mark.parametrize("depth", [1, 2, 7])
def test_square_products_have_fuss_catalan_moments_and_edges(depth):
    for order in (1, 2, 3):
        number = math.comb((depth + 1) * order, order) / (depth * order + 1)
        assert spectral_moment([(50, depth)], 50, order) == pytest.approx(number, rel=1e-6)
    edges = evaluate(depth=depth, width=50, n_input=50, quantile=[0, 1]).singular_value_limit.values
    np.testing.assert_allclose(edges**2, [0, (depth + 1) ** (depth + 1) / depth**depth], rtol=1e-12)


@pytest.mark.parametrize(("width", "n_input"), [(40, 10), (10, 40), (10, 10**12)])
def test_one_rectangular_matrix_is_marchenko_pastur(width, n_input):
    ratio, scale = min(width, n_input) / max(width, n_input), max(width, n_input) / n_input
    low, high = (1 - ratio**0.5) ** 2, (1 + ratio**0.5) ** 2
    shares = [0, 0.001, 0.4, 0.9, 1]
    squares = np.exp(2 * log_singular_value([(width, 1)], n_input, 1.0, shares)) / scale
    np.testing.assert_allclose(squares[[0, -1]], [low, high], rtol=1e-12)
    for share, square in zip(shares[1:-1], squares[1:-1], strict=True):
        mass = integrate.quad(
            lambda x: math.sqrt((high - x) * (x - low)) / (2 * math.pi * ratio * x), low, square
        )
        assert mass[0] == pytest.approx(share, abs=1e-8)


def test_gains_become_uniform_with_depth():
    shares = np.array([0.01, 0.3, 0.8])
    result = evaluate(depth=10**9, width=10**9, n_input=10**9, sigma2=2.0, quantile=shares)
    np.testing.assert_allclose(result.singular_gain_limit, 2 * shares, rtol=1e-6)
    assert result.singular_value_limit.values.tolist() == [0, 0, math.inf]


@pytest.mark.parametrize(
    ("layers", "n_input"), [("60x2+30x1", 45), ("80x3", 40), ("40x2", 120), ("40x3", 40)]
)
def test_real_matrices_lie_within_one_level_of_the_spectrum(layers, n_input):
    level = 1 / 40
    result = lampost.evaluate(
        "deep_linear_prior",
        methods=["asymptotic", "monte_carlo"],
        monte_carlo={"samples": 32},
        layers=layers,
        n_input=n_input,
        sigma2=1.5,
        quantile=[0.3 - level, 0.3, 0.3 + level, 0.8 - level, 0.8, 0.8 + level],
    )
    limit, measured = result.singular_gain_limit.values, result.singular_gain_mc.values
    assert np.all(limit[0::3] < measured[1::3]) and np.all(measured[1::3] < limit[2::3])


@pytest.mark.parametrize("sizes", [[4] * 201, [6, 5, 3, 4, 7], [3, 9, 9], [2] * 2001])
def test_deep_products_keep_their_small_singular_values(sizes):
    rng = np.random.default_rng(0)
    matrices = [rng.normal(size=(1, m, n)) for n, m in pairwise(sizes)]
    log_scales, rows = graded_product(iter(matrices))
    found = [graded_log_singular_value(log_scales[0], rows[0], k) for k in range(min(sizes))]
    with mpmath.workdps(700):
        product = mpmath.eye(sizes[0])
        for matrix in matrices:
            product = mpmath.matrix(matrix[0].tolist()) * product
        true = sorted(mpmath.svd_r(product, compute_uv=False))[-min(sizes) :]
        np.testing.assert_allclose(found, [float(mpmath.log(value)) for value in true], atol=1e-9)


@pytest.mark.parametrize("layers", ["none", "1x3", "9x4+2x1"])
def test_norm_matches_real_matrices(layers):
    result = evaluate(methods=["exact", "monte_carlo"], layers=layers, n_input=5, sigma2=1.3)
    for name in ("log_norm2_mean", "log_norm2_variance"):
        assert abs(result[name] - result[f"{name}_mc"]) < 4 * result[f"{name}_mc_se"]


def test_norm_tends_to_the_log_normal_law():
    result = evaluate(lambda_prior=0.5, width=10**8, n_input=10**8, quantile=0.975)
    for suffix in ("", "_limit"):
        assert result[f"log_norm2_mean{suffix}"] == pytest.approx(-0.5, rel=1e-7)
        assert result[f"log_norm2_variance{suffix}"] == pytest.approx(1.0, rel=1e-7)
    assert result.log_norm2_quantile_limit == pytest.approx(1.459964, rel=1e-6)


def test_a_cell_does_not_depend_on_its_batch():
    depths, widths = np.array([0, 1, 3, 40, 2]), np.array([5, 2, 9, 30, 11])
    batch = evaluate(depth=depths, width=widths, n_input=9, quantile=0.2).singular_value_limit.values
    for depth, width, value in zip(depths, widths, batch, strict=True):
        assert evaluate(depth=depth, width=width, n_input=9, quantile=0.2).singular_value_limit == value
