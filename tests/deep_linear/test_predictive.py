import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from lampost.errors import InputError
from lampost.theory import deep_linear
from lampost.theory.deep_linear import (
    characteristic_function,
    perpendicular_norm2,
    predictive_density,
    predictive_quantile,
)
from lampost.theory.deep_linear.weight_matrices import sample_networks

SHARES = np.array([1e-200, 1e-12, 0.01, 0.3, 0.5, 0.9, 1 - 1e-9])


def test_depth_zero_is_gaussian():
    point, deviation = ([], 5, 12, 3.0, 1.7), 2 * math.sqrt(1.7 / 12)
    law, f = stats.norm(0.4, deviation), np.array([0.4, 0.0, 1.0, 25.0])
    np.testing.assert_allclose(predictive_density(f, *point, mean=0.4, perp_norm=2), law.pdf(f), rtol=1e-9)
    np.testing.assert_allclose(
        predictive_quantile(SHARES, *point, mean=0.4, perp_norm=2), law.ppf(SHARES), 1e-9
    )
    expected = np.exp(-0.4j - deviation**2 / 2)
    np.testing.assert_allclose(characteristic_function(2, *point, mean=0.4), expected, rtol=1e-10)

    norm, chi2 = perpendicular_norm2(*point), stats.chi2(7, scale=1.7 / 12)
    x = np.array([-1, 0, 1e-30, 0.1, 1, 150, np.inf])
    np.testing.assert_allclose(norm.density(x[:-1]), chi2.pdf(x[:-1]), rtol=1e-9)
    np.testing.assert_allclose(norm.cdf(x), chi2.cdf(x), rtol=1e-9)
    np.testing.assert_allclose(norm.survival(x), chi2.sf(x), rtol=1e-9)
    np.testing.assert_allclose(norm.quantile([0, *SHARES, 1]), chi2.ppf([0, *SHARES, 1]), rtol=1e-9)


@pytest.mark.parametrize(
    ("width", "n_data", "n_input", "nu"),
    [
        (1, 1, 2, 1.0),
        (7, 4, 9, 2.0),
        (2, 40, 41, 1e-8),
        (30, 3, 50, 1e6),
        (3, 3, 10, 1e-12),
        (100, 200, 400, 0.1),
    ],
)
def test_one_hidden_layer_is_generalised_hyperbolic(width, n_data, n_input, nu):
    """There s has the density s^(k−1) exp(−a s/2 − b/(2s)), whose integrals are Bessel functions."""
    point = ([(width, 1)], n_data, n_input, nu, 1.3)
    k, a, b = (width - n_data) / 2, width * n_input / 1.3**2, nu * n_data / n_input

    def integral(k, a, b):
        return (mpmath.mpf(b) / a) ** (k / 2) * mpmath.besselk(k, mpmath.sqrt(mpmath.mpf(a) * b))

    whole = integral(k, a, b)
    deviation = float(mpmath.sqrt(integral(k + 1, a, b) / whole))
    for z in (0.0, 1e-9, 0.5, 3.0, 20.0):
        f, t = z * deviation, z / deviation
        density = integral(k - 0.5, a, b + f**2) / whole / math.sqrt(2 * math.pi)
        assert predictive_density(f, *point) == pytest.approx(float(density), rel=1e-8, abs=0)
        expected = float(integral(k, a + t**2, b) / whole)
        assert characteristic_function(t, *point) == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize(
    "point",
    [
        ([(4, 3)], 4, 8, 0.2, 1.0),
        ([(100, 20), (3, 1)], 50, 200, 2.0, 1.1),
        ([(10**9, 10**9)], 10**9, 10**12, 2.0, 1.0),
        ([(10**9, 1)], 10**9, 10**9 + 1, 1e12, 1.0),
        ([(10**9, 2)], 10**8, 10**12, 1e-12, 1.0),
        ([(10**9, 3)], 1, 10**12, 1e12, 1e-3),
        ([(10, 10**9)], 100, 10**12, 3.0, 1.0),
        ([(1, 5)], 10**9, 10**12, 0.01, 1.0),
    ],
)
def test_moments_match_the_exact_kernel_at_every_size(point):
    _, n_data, n_input, nu, _ = point
    exact = deep_linear.exact(*point)
    scale = float(exact.variance_ratio) * nu / n_input
    z = np.exp(np.arange(-40, 12, 0.05))
    mass = 2 * 0.05 * z * math.sqrt(scale) * predictive_density(z * math.sqrt(scale), *point)
    expected = [1, 1, 3 + float(exact.excess_kurtosis)]
    np.testing.assert_allclose([mass.sum(), mass @ z**2, mass @ z**4], expected, rtol=1e-8)

    law = perpendicular_norm2(*point)
    logs, step = np.linspace(*np.log(law.quantile([1e-15, 1 - 1e-15])), 2000, retstep=True)
    mean = step * np.sum(np.exp(2 * logs) * law.density(np.exp(logs)))
    assert mean == pytest.approx((n_input - n_data) * scale, rel=1e-8)
    np.testing.assert_allclose(law.cdf(law.quantile(SHARES[1:])), SHARES[1:], rtol=1e-7)


def test_quantiles_invert_the_density():
    point = ([(3, 6)], 2, 5, 2.0)
    for share in (1e-6, 0.2):
        end = math.log(-predictive_quantile(share, *point))
        tail = integrate.quad(lambda u: math.exp(u) * predictive_density(-math.exp(u), *point), end, end + 30)
        assert tail[0] == pytest.approx(share, rel=1e-7)


def test_laws_match_real_weight_matrices():
    rng = np.random.default_rng(0)
    x, y, probe = rng.normal(size=(3, 7)), rng.normal(size=3), rng.normal(size=7)
    layers, sigma2 = [(8, 2), (10, 1)], 1.2
    networks = sample_networks(x, y, layers=layers, sigma2=sigma2, x_test=np.eye(7), samples=30_000, rng=rng)
    networks.require_effective()
    interpolant, projector = np.linalg.pinv(x) @ y, np.eye(7) - np.linalg.pinv(x) @ x
    point = (layers, 3, 7, interpolant @ interpolant * 7 / 3, sigma2)
    mean, perp_norm = interpolant @ probe, np.linalg.norm(projector @ probe)
    f, norm2 = networks.draws @ probe, np.sum((networks.draws @ projector) ** 2, axis=1)

    def assert_mean(values, expected):
        value, error = networks.average(values.astype(float))
        assert np.all(np.abs(value - expected) < 4 * error) and np.all(error < 0.02)

    shares, t = np.array([0.01, 0.2, 0.6, 0.95]), np.array([0.3, 1.0, 3.0])
    assert_mean(f[:, None] < predictive_quantile(shares, *point, mean=mean, perp_norm=perp_norm), shares)
    assert_mean(norm2[:, None] < perpendicular_norm2(*point).quantile(shares), shares)
    transform = characteristic_function(t * perp_norm, *point, mean=t * mean)
    assert_mean(np.cos(f[:, None] * t), transform.real)
    assert_mean(-np.sin(f[:, None] * t), transform.imag)
    grid = np.array([-1.5, 0.2, 0.9])
    conditional = stats.norm(networks.means[:, :1], np.sqrt(networks.variances[:, :1])).pdf(grid)
    first_axis = {"mean": interpolant[0], "perp_norm": math.sqrt(projector[0, 0])}
    assert_mean(conditional, predictive_density(grid, *point, **first_axis))


def test_an_input_in_the_span_of_the_data_is_predicted_with_certainty():
    point = ([(5, 2)], 3, 7, 1.0)
    assert predictive_quantile([0, 0.3, 1], *point, mean=2, perp_norm=0).tolist() == [2, 2, 2]
    assert predictive_density([2, 3], *point, mean=2, perp_norm=0).tolist() == [math.inf, 0]
    assert characteristic_function(0, *point) == pytest.approx(1, abs=1e-15)
    assert predictive_quantile([0, 0.5, 1], *point).tolist() == [-math.inf, 0, math.inf]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"layers": "5x2"}, "pairs"),
        ({"layers": [(-2, 1)]}, "width"),
        ({"n_data": 9}, "n_data"),
        ({"nu": [1, 2]}, "one point"),
        ({"sigma2": math.nan}, "sigma2"),
        ({"perp_norm": -1}, "perp_norm"),
        ({"probability": 95}, "probability"),
    ],
)
def test_bad_input_is_named(change, named):
    good = {"probability": 0.5, "layers": [(5, 2)], "n_data": 3, "n_input": 7, "nu": 1.0}
    with pytest.raises(InputError, match=named):
        predictive_quantile(**good | change)
