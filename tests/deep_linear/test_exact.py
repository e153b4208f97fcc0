import json
import math
from pathlib import Path

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from lampost.errors import InputError
from lampost.theory.deep_linear import exact, log_prior_density, optimal_sigma2, precise

CASES = json.loads((Path(__file__).parents[1] / "reference" / "deep_linear.json").read_text())["cases"]


def assert_agrees(found, expected):
    log_evidence, log_density, ratio, kurtosis = map(float, expected)
    assert found.log_evidence == pytest.approx(log_evidence, rel=1e-11, abs=1e-11)
    assert found.log_density == pytest.approx(log_density, rel=1e-11, abs=1e-11)
    assert found.variance_ratio == pytest.approx(ratio, rel=1e-10, abs=0)
    assert found.excess_kurtosis == pytest.approx(kurtosis, rel=1e-8, abs=0)


def log_uniform(low, high):
    return st.floats(math.log(low), math.log(high)).map(math.exp)


sizes = st.one_of(st.integers(1, 6), log_uniform(1, 1e3).map(round), log_uniform(1, 1e9).map(round))


@st.composite
def points(draw):
    layers = draw(st.lists(st.tuples(sizes, sizes), max_size=3))
    depth, n_data = sum(count for _, count in layers), draw(sizes)
    sigma2 = draw(
        st.one_of(log_uniform(1e-3, 1e3), st.floats(-5, 5).map(lambda x: math.exp(x / (depth + 1))))
    )
    return layers, n_data, n_data * draw(st.integers(1, 1000)), draw(log_uniform(1e-12, 1e12)), sigma2


def test_every_reference_case():
    assert len(CASES) == 240
    for case in CASES:
        found = exact(case["layers"], case["n_data"], case["n_input"], case["nu"], case["sigma2"])
        assert_agrees(found, [case[name] for name in found._fields])


@given(points())
def test_agrees_with_mpmath(point):
    assert_agrees(exact(*point), precise(*point, digits=13))


@pytest.mark.slow
@settings(max_examples=250)
@given(points())
@pytest.mark.exhaustive
def test_agrees_with_mpmath_widely(point):
    assert_agrees(exact(*point), precise(*point, digits=13))


@pytest.mark.parametrize(
    "point",
    [
        pytest.param(([(1e9, 1)], 1, 2, 2.0), id="kurtosis 1e-9, moments on their own saddles"),
        pytest.param(([(1e15, 3)], 1000, 2000, 2.0), id="kurtosis 1e-14"),
        pytest.param(([(1.1e8, 1)], 1000, 2000, 1.0), id="just inside the narrow-prior expansion"),
        pytest.param(([(4e7, 1)], 1000, 2000, 1.0), id="just outside it"),
        pytest.param(([(10, 10**9)], 30, 60, 1.0, 2.0), id="a pole of order 1e9"),
        pytest.param(([(1, 1), (1000, 10**9)], 30, 60, 1.0, 2.0), id="a simple pole 1e-9 away"),
        pytest.param(([(1, 1), (1000, 10**9)], 5, 60, 1.0, 2.0), id="the second moment's pole on top of it"),
        pytest.param(([(4, 3), (1e8, 10**9)], 4, 8, 1.0, 1e6), id="P ties with a bottleneck, at ρ = −1e10"),
        pytest.param(([(1000, 10**9)], 3, 6, 1.0, 2.0), id="variance beyond float64"),
        pytest.param(([(2, 10**9)], 1, 1, 1e12, 1e-3), id="far right of the poles"),
        pytest.param(([(1, 1)], 1e9, 1e12, 1e-12), id="P far above N"),
        pytest.param(([(1e9, 1)], 1e9, 1e12, 1e100, 1e-100), id="a saddle narrower than rounding"),
        pytest.param(([(5, 2)], 1, 1, 1e-100, 1e100), id="the least ρ"),
        pytest.param(([(width, 1) for width in range(3, 40)], 9, 20, 0.5), id="many widths"),
    ],
)
def test_hard_corners(point):
    assert_agrees(exact(*point), precise(*point, digits=13))


@pytest.mark.slow
def test_the_kurtosis_where_it_is_least_accurate():
    """It is a small difference at small λ_post, until the expansion for a narrow prior takes over."""
    rng = np.random.default_rng(0)
    for depth, n_data, lambda_post, nu in np.exp(
        rng.uniform(np.log([1, 1, 1e-5, 0.1]), np.log([100, 1e5, 1e-2, 10]), (60, 4))
    ):
        point = [(round(depth * n_data / lambda_post), round(depth))], round(n_data), 1e6, nu
        assert_agrees(exact(*point), precise(*point, digits=13))


@pytest.mark.parametrize("distance", [9.5, 10.5, 15.3, 22.5, 31, 61, 203])
@pytest.mark.parametrize("width", [1e4, 1e6])
def test_each_rule_where_it_starts(distance, width):
    """The data's pole is about √p saddle widths away. Each Gauss-Hermite rule is worst where it starts."""
    point = [(width, 1)], round(2 * distance**2), 1e6, 1 + 0.1 / distance
    found, expected = exact(*point), np.array(precise(*point, digits=15), float)
    np.testing.assert_allclose(found[:3], expected[:3], rtol=1e-13, atol=1e-13)
    np.testing.assert_allclose(found[3], expected[3], rtol=1e-9)


@pytest.mark.parametrize(
    ("layers", "n_data"), [([(1e5, 2)], 40), ([(40, 1), (1e4, 3)], 1e4), ([(40, 5)], 1e4), ([(130, 1)], 40)]
)
def test_the_vertical_line_at_its_smallest_gap(layers, n_data):
    """It serves down to 8, with a longer Stirling series than the height has."""
    shapes = [(n_data / 2, 1), *((width / 2, count) for width, count in layers)]
    nu = math.exp(sum(count * (special.digamma(a - 20 + 8.4) - math.log(a)) for a, count in shapes))
    found, expected = (
        exact(layers, n_data, 1e4, nu),
        np.array(precise(layers, n_data, 1e4, nu, digits=15), float),
    )
    np.testing.assert_allclose(found[:3], expected[:3], rtol=1e-14)
    np.testing.assert_allclose(found[3], expected[3], rtol=1e-10)


def test_depth_zero_is_gaussian():
    n_data, nu = np.array([[1], [2], [5], [1000], [1e9]]), np.array([1e-12, 0.3, 2.0, 1e12])
    found = exact([], n_data, 1e9, nu, 1.5)
    norm2, variance = nu * n_data / 1e9, 1.5 / 1e9
    np.testing.assert_allclose(
        found.log_evidence, n_data / 2 * np.log(2 * np.pi / variance) - norm2 / (2 * variance), rtol=1e-12
    )
    np.testing.assert_allclose(found.variance_ratio * nu, 1.5, rtol=1e-12)
    assert (found.excess_kurtosis == 0).all()


@pytest.mark.parametrize(("width", "n_data"), [(1, 1), (3, 8), (40, 7), (400, 380)])
def test_depth_one_is_a_bessel_function(width, n_data):
    a, p, nu = width / 2, n_data / 2, np.geomspace(1e-3, 1e3, 13)
    argument = 2 * np.sqrt(a * p * nu)
    k0, k1, k2 = (special.kve(a - p + k, argument) for k in range(3))
    log_density = (
        np.log(2 * k0) - argument + (a + p) * np.log(argument / 2) - special.gammaln(a) - special.gammaln(p)
    )
    found = exact([(width, 1)], n_data, 1000, nu)
    np.testing.assert_allclose(found.log_density, log_density, rtol=1e-12, atol=1e-11)
    np.testing.assert_allclose(found.variance_ratio, 2 * p / argument * k1 / k0, rtol=1e-12)
    np.testing.assert_allclose(found.excess_kurtosis, 3 * (k2 * k0 / k1**2 - 1), rtol=1e-9)


def wide_batch(size):
    rng = np.random.default_rng(0)
    width, depth, n_data = np.rint(np.exp(rng.uniform(0, 1, (3, size)) ** 2 * np.log(1e9)))
    sigma2 = np.exp(rng.normal(size=size) / np.where(rng.random(size) < 0.5, 1, depth))
    return width, depth - 1, n_data, 10 ** (12 * rng.uniform(-1, 1, size) ** 3), sigma2


def test_the_whole_domain_converges():
    width, depth, n_data, nu, sigma2 = wide_batch(50_000)
    found = exact([(width, depth)], n_data, 1e12, nu, sigma2)
    assert np.isfinite(found[:2]).all()
    assert (found.variance_ratio > 0).all()
    assert (found.excess_kurtosis[depth > 0] > 0).all()


def test_bits_do_not_depend_on_the_batch():
    batch = np.array(wide_batch(9000))

    def run(width, depth, n_data, nu, sigma2):
        return np.array(exact([(width, depth)], n_data, 1e12, nu, sigma2))

    whole = run(*batch)
    order = np.random.default_rng(1).permutation(9000)
    np.testing.assert_array_equal(run(*batch[:, order]), whole[:, order])
    for cell in range(0, 9000, 97):
        np.testing.assert_array_equal(run(*batch[:, cell]), whole[:, cell])


def test_groups_may_be_split_reordered_or_empty():
    assert_agrees(exact([(3, 1), (50, 4), (7, 0), (50, 2)], 9, 20, 2.0), exact([(50, 6), (3, 1)], 9, 20, 2.0))


def test_outside_the_domain_is_nan_and_spares_its_neighbours():
    found = exact([([20, 20, 20, 0, 20, 20], 3)], [10, 30, 10, 10, np.nan, 10], 20, [2, 2, -1, 2, 2, 1e-320])
    assert np.isnan(np.array(found)[:, 1:]).all()
    assert found.variance_ratio[0] == exact([(20, 3)], 10, 20, 2).variance_ratio
    assert np.isnan(exact([(20, 3)], 30, 20, 2)).all()
    assert exact([(20, 3)], [], 20, 2).log_density.shape == (0,)


@pytest.mark.parametrize("layers", [[(20, 2.5)], [20, 3], "20x3"])
def test_bad_layers_are_refused(layers):
    with pytest.raises(InputError, match="layers"):
        exact(layers, 10, 20, 2.0)


@pytest.mark.parametrize("width", [1, 7, 2000])
def test_prior_of_one_layer_far_into_the_tails(width):
    log_q = np.array([-1e100, -1e12, -1e4, -30, -1, 0, 0.01, 2, 30, 590])
    with mpmath.workdps(40):
        a = mpmath.mpf(width) / 2
        expected = [float(a * (x + mpmath.log(a) - mpmath.exp(x)) - mpmath.loggamma(a)) for x in log_q]
    np.testing.assert_allclose(log_prior_density([(width, 1)], log_q), expected, rtol=1e-12, atol=1e-12)
    assert (log_prior_density([(width, 1)], [-np.inf, 1e4, np.inf]) == -np.inf).all()


@pytest.mark.parametrize("layers", [[(2, 3)], [(100, 20), (3, 1)], [(1e6, 1e6)]])
def test_prior_has_unit_mass_and_unit_mean(layers):
    log_q, step = np.linspace(-70, 25, 1901, retstep=True)
    density = np.exp(log_prior_density(layers, log_q))
    np.testing.assert_allclose([density.sum() * step, density @ np.exp(log_q) * step], 1, rtol=1e-11)


def test_optimal_sigma2_at_a_known_point_and_at_depth_zero():
    assert optimal_sigma2([(20, 3)], 10, 2.0) == pytest.approx(1.244, abs=5e-4)
    np.testing.assert_allclose(optimal_sigma2([], [1, 10, 1e9], 2.0), 2.0, rtol=1e-13)


@pytest.mark.parametrize(("width", "depth", "n_data"), [(1, 1, 1), (20, 3, 10), (2, 500, 3), (1e4, 1e3, 1e5)])
def test_optimal_sigma2_is_the_maximum(width, depth, n_data):
    best = float(optimal_sigma2([(width, depth)], n_data, 3.0))
    step = 1e-5 / (depth + 1)
    below, at, above = (
        precise([(width, depth)], n_data, 1e6, 3.0, sigma2, digits=25).log_density
        for sigma2 in (best * math.exp(-step), best, best * math.exp(step))
    )
    assert at > max(below, above)
    assert abs(above - below) < 1e-3 * (2 * at - above - below)


def test_optimal_sigma2_converges_everywhere_and_ignores_its_neighbours():
    width, depth, n_data, nu, _ = (np.repeat(values, 2) for values in wide_batch(3000))
    best = optimal_sigma2([(width, depth)], n_data, nu)
    assert np.isfinite(best).all()
    np.testing.assert_array_equal(
        best[1::2], optimal_sigma2([(width[::2], depth[::2])], n_data[::2], nu[::2])
    )
