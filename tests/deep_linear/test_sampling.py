import numpy as np
import pytest
from scipy import stats

from lampost.errors import NotConverged
from lampost.theory.deep_linear import exact, monte_carlo
from lampost.theory.deep_linear.evidence import saddle
from lampost.theory.deep_linear.sampling import is_sound


def z_scores(point, samples, seed):
    estimate = monte_carlo(*point, samples=samples, rng=seed)
    return (np.array(estimate.value) - exact(*point)) / estimate.error


def test_z_scores_are_standard_normal_where_the_check_is_called_sound():
    rng = np.random.default_rng(0)
    scores = []
    while len(scores) < 500:
        widths = np.rint(np.exp(rng.uniform(0, 1, 3) ** 2 * np.log(1e9)))
        layers = [(widths[0], rng.integers(1, 20)), (widths[1], rng.integers(0, 2))]
        n_data, nu, sigma2 = widths[2], np.exp(rng.normal(0, 3)), np.exp(rng.normal(0, 0.1))
        if is_sound(layers, n_data, nu, sigma2, 2000):
            scores.append(z_scores((layers, n_data, 2 * n_data, nu, sigma2), 2000, len(scores)))
    for column in np.transpose(scores):
        assert stats.kstest(column, "norm").pvalue > 1e-3
        assert column.std() == pytest.approx(1, abs=0.12)
        assert np.abs(column).max() < 5


def test_the_tilt_keeps_most_of_the_samples():
    estimate = monte_carlo([(1000, 2)], 1000, 2000, 5.0, samples=20_000)
    assert estimate.effective_samples / 20_000 == pytest.approx(0.75, abs=0.02)


def test_a_collapse_is_foreseen_and_flagged():
    layers = [(2, 50)]
    assert not is_sound(layers, 1e8, 2.0, 1.0, 4000)
    with pytest.raises(NotConverged, match="collapsed"):
        monte_carlo(layers, 1e8, 1e9, 2.0)


@pytest.mark.parametrize(
    "point",
    [
        ([(1, 2)], 1, 1, 1e-3),
        ([(1e9, 1)], 1e9, 1e12, 1e12),
        ([(1e15, 2)], 3, 5, 2.0),
        ([(5000, 3000)], 10, 20, 2.0),
    ],
)
def test_corners(point):
    assert np.abs(z_scores(point, 1000, 0)).max() < 4


def test_depth_zero_has_no_noise():
    estimate = monte_carlo([], 10, 20, 2.0)
    np.testing.assert_allclose(estimate.value, exact([], 10, 20, 2.0), rtol=1e-13)
    assert max(estimate.error) < 1e-12


def test_the_tilt_keeps_its_bits():
    """Stored Monte Carlo results are recomputed from the same tilt. These values are those of version 0.1.0."""
    found = saddle([([20, 1000, 7], [3, 2, 400])], [10, 1000, 5000], [0.7, 1.6, -3.0])[0]
    assert found.tolist() == [2.040563378911947, 352.6998498935839, 0.4619584296816726]
