import mpmath
import numpy as np
import pytest

from lampost.theory import deep_linear
from lampost.theory.deep_linear import asymptotic, exact, finite_depth, fixed_lambda_post, fixed_lambda_prior


def order(sizes, errors):
    return np.polyfit(np.log(sizes), np.log(np.abs(errors)), 1)[0]


def test_limits_are_the_stated_formulas():
    groups, rho = [(6.0, 1), (50.0, 20), (1.5, 1)], np.log(3.0) - 22 * np.log(1.1)
    tau = float(
        mpmath.findroot(
            lambda t: sum(m * mpmath.log1p(t / a) for a, m in groups) - rho, (-1.4, 0), "anderson"
        )
    )
    a1, a2 = (sum(m / (a + tau) ** k for a, m in groups) for k in (1, 2))
    x = 6 + tau
    exponent = sum(m * (a * np.log1p(tau / a) - tau) for a, m in groups)
    log_density = exponent - rho / 2 - a1 / 8 - np.log(2 * np.pi * a1) / 2
    prefactor = 6 * np.log(4 * np.pi * 40 / (3 * 12)) + np.log(120)
    first_order = 6 / x * (1 + 1 / (2 * x) - 1 / (x * x * a1) + a2 / (2 * x * a1**2))
    np.testing.assert_allclose(
        asymptotic([(100, 20), (3, 1)], 12, 40, 3.0, 1.1),
        [prefactor + log_density, log_density, 6 / x, first_order],
        rtol=1e-13,
    )


@pytest.mark.parametrize("nu", [0.3, 4.0])
def test_errors_fall_at_the_stated_orders(nu):
    size = np.geomspace(1e3, 1e5, 5).round(-1)
    point = [(size, 3), (size / 10, 1)], size / 2, size, nu, 1.2
    truth, limits = exact(*point), asymptotic(*point)
    assert order(size, truth.variance_ratio - limits.variance_ratio) == pytest.approx(-1, abs=0.02)
    assert order(size, truth.variance_ratio - limits.variance_ratio_first_order) == pytest.approx(
        -2, abs=0.02
    )
    assert order(size, truth.log_density - limits.log_density) == pytest.approx(-1, abs=0.02)
    assert order(size, truth.log_evidence - limits.log_evidence) == pytest.approx(-1, abs=0.02)


def test_limits_are_never_nan_and_ignore_their_neighbours():
    rng = np.random.default_rng(0)
    width, depth, n_data = np.rint(np.exp(rng.uniform(0, 1, (3, 100_000)) ** 2 * np.log(1e9)))
    nu, sigma2 = 10 ** (rng.uniform(-1, 1, (2, 100_000)) ** 5 * 100)
    whole = np.array(asymptotic([(width, depth - 1)], n_data, 1e12, nu, sigma2))
    assert not np.isnan(whole).any()
    some = slice(None, None, -7)
    part = asymptotic([(width[some], depth[some] - 1)], n_data[some], 1e12, nu[some], sigma2[some])
    np.testing.assert_array_equal(part, whole[:, some])


@pytest.mark.parametrize(("counts", "widths"), [([3], [1]), ([5, 1], [1, 0.1])])
def test_finite_depth(counts, widths):
    size, regime = 1e7, finite_depth(counts, 0.5, 2.0, 1.05, relative_widths=widths)
    found = exact([(size * w, m) for w, m in zip(widths, counts, strict=True)], size / 2, size, 2.0, 1.05)
    assert size * (found.variance_ratio / regime.variance_ratio - 1) == pytest.approx(
        regime.correction, rel=1e-5
    )
    assert -found.log_density / size == pytest.approx(regime.penalty, abs=1e-6)
    assert regime.variance_ratio == pytest.approx(1 / (1 + regime.z / 0.5), rel=1e-14)


def test_finite_depth_broadcasts_and_is_exact_at_depth_zero():
    regime = finite_depth([[0], [3]], [0.5, 2.0], 4.0)
    np.testing.assert_allclose(regime.variance_ratio[0], 0.25, rtol=1e-15)
    assert (regime.correction[0] == 0).all()
    np.testing.assert_allclose((1 + regime.z[1] / [0.5, 2.0]) * (1 + regime.z[1]) ** 3, 4.0, rtol=1e-14)


@pytest.mark.parametrize(("ratio", "alpha", "nu"), [(1, 1, 2.0), (0.25, 2, 0.5)])
def test_fixed_lambda_prior(ratio, alpha, nu):
    size, regime = 1e6, fixed_lambda_prior(ratio, alpha, nu)
    found = exact([(size, ratio * size)], alpha * size, 1e7, nu)
    assert size * (found.variance_ratio - 1) == pytest.approx(regime.correction, rel=1e-4)
    assert found.log_density == pytest.approx(regime.log_density, abs=1e-4)


def test_the_printed_constant_is_kept_apart():
    assert fixed_lambda_prior(1, 1, 2).printed_correction == pytest.approx(1.239, abs=1e-3)


@pytest.mark.parametrize(("lam", "nu"), [(0.5, 4.0), (4.0, 0.25)])
def test_fixed_lambda_post(lam, nu):
    regime = fixed_lambda_post(lam, nu)

    def at(depth, n_data, lam=lam):
        return exact([(depth * n_data / lam, depth)], n_data, 1e10, nu)

    assert 1e4 * (at(1e9, 1e4).variance_ratio / regime.variance_ratio - 1) == pytest.approx(
        regime.data_correction, rel=1e-3
    )
    assert 1e4 * (at(1e4, 1e9).variance_ratio / regime.variance_ratio - 1) == pytest.approx(
        regime.depth_correction, rel=1e-3
    )
    slope = (at(1e6, 1e7, lam + 1e-3).log_density - at(1e6, 1e7, lam - 1e-3).log_density) / 2e-3
    assert slope / 1e7 == pytest.approx(regime.evidence_slope, rel=1e-4)


def test_fixed_lambda_post_at_the_extremes():
    lam, nu = np.array([[0], [1e-200], [1e-9], [1], [1e3], [1e18]]), np.array([1e-12, 0.999999, 1, 1e12])
    regime = fixed_lambda_post(lam, nu)
    np.testing.assert_allclose(
        lam * regime.t - np.log(regime.variance_ratio), np.log(nu) + 0 * lam, 1e-13, 1e-15
    )


def test_large_size_optima_are_the_maxima_of_the_exact_evidence():
    size, nu = 1e7, 5.0
    assert deep_linear.optimal_sigma2([(size, 4)], size, nu) == pytest.approx(
        deep_linear.best_sigma2(4, nu), 1e-6
    )
    depths = np.arange(30)
    found = exact([(size, depths)], size, size, nu, nu ** (1 / 12)).log_density
    assert depths[found.argmax()] == pytest.approx(deep_linear.best_depth(nu ** (1 / 12), nu))
    ratios = np.linspace(0.5, 1.5, 1001)
    found = exact([(size, np.rint(ratios * size))], size, size, nu).log_density
    assert ratios[found.argmax()] == pytest.approx(deep_linear.best_lambda_prior(nu), abs=1e-3)
