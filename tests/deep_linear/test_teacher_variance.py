import json
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import lampost

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/deep_linear_series.json").read_text())
OUTPUTS = ("test_error", "bias", "variance")


def evaluate(*methods, **parameters):
    return lampost.evaluate("deep_linear_teacher", methods=["exact", *methods], **parameters)


@pytest.mark.parametrize("case", REFERENCE["teacher"])
def test_reference_values(case):
    found = evaluate(**{name: value for name, value in case.items() if name not in OUTPUTS})
    for name in OUTPUTS:
        assert found[name] == pytest.approx(case[name], rel=1e-6)


@pytest.mark.parametrize(("n_data", "n_input", "noise"), [(1, 9, 2.0), (6, 15, 0.4), (5, 6, 0), (14, 5, 0.7)])
def test_against_real_data_sets(n_data, n_input, noise):
    point = {"layers": "6x2+3x1", "n_data": n_data, "n_input": n_input, "label_noise": noise, "sigma2": 0.8}
    found = evaluate("data_matrices", monte_carlo={"samples": 10_000}, **point)
    for name in OUTPUTS:
        assert abs(found[name] - found[f"{name}_data_matrices"]) <= 4 * found[f"{name}_data_matrices_se"]


@pytest.mark.parametrize(
    ("n_input", "noise", "width"), [(2, 1.0, 1), (2, 0.01, 6), (3, 5.0, 2), (14, 0.3, 3)]
)
def test_one_sample_and_one_layer_against_bessel_functions(n_input, noise, width):
    """With P = 1, θ* is x y/‖x‖² and c is a ratio of Bessel functions. At N0 = 2 the bias is infinite."""

    def scaled_variance(nu):
        z, order = np.sqrt(nu * width), (width - 1) / 2
        return z / width * np.divide(*special.kve([[order + 1], [order]], np.minimum(z, 1e9)))

    def over_labels(radius, angle):
        # Given ‖x‖ and its angle to the teacher, y is normal. The rule is in log |y|, for the kink at 0.
        y = np.exp(np.arange(-28, 3.5, 0.012))
        density = sum(stats.norm.pdf(sign * y, radius * np.cos(angle), np.sqrt(noise)) for sign in (1, -1))
        return 0.012 * (density * y) @ scaled_variance(n_input * (y / radius) ** 2)

    angles = (np.arange(40)[:, None] + 0.5) * np.pi / 80
    weights = np.sin(angles[:, 0]) ** (n_input - 2)
    if n_input == 3:  # the midpoint rule needs a smooth periodic weight
        cosines, weights = special.roots_sh_legendre(20)
        angles = np.arccos(cosines)[:, None]
    radii = np.exp(np.arange(-24 / (n_input - 1), 2.3, 0.25 / np.sqrt(n_input)))
    means = [over_labels(radius, angles) @ weights / weights.sum() for radius in radii]
    expected = integrate.trapezoid(means * stats.chi.pdf(radii, n_input) * radii, np.log(radii))
    found = evaluate(depth=1, width=width, n_data=1, n_input=n_input, label_noise=noise)
    assert found.variance == pytest.approx((1 - 1 / n_input) * expected, rel=1e-7)


def test_the_first_order_error_falls_as_the_square():
    size = np.array([100, 300, 1000])
    found = evaluate("asymptotic", depth=2, width=size, n_data=size, alpha0=0.4, label_noise=0.5, sigma2=1.3)
    gap = ((found.test_error - found.test_error_first_order) * size**2).values
    np.testing.assert_allclose(gap, gap[1], rtol=0.05)


def test_at_and_past_the_threshold():
    found = evaluate(
        depth=2, width=20, n_data=[8, 9, 10, 11, 12], n_input=10, label_noise=1.0, sigma2="optimal"
    )
    assert np.isinf(found.test_error).values.tolist() == [False, True, True, True, False]
    assert np.isfinite(found.variance).all() and found.variance.values[2:].tolist() == [0, 0, 0]


def test_a_cell_does_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    points = {name: np.rint(np.exp(rng.uniform(0, 6, 12))) for name in ("depth", "width", "n_data")}
    points |= {
        "n_input": points["n_data"] + rng.integers(1, 30, 12),
        "label_noise": rng.choice([0, 0.3, 9], 12),
    }
    alone = [evaluate(**{name: values[k] for name, values in points.items()}).variance for k in range(12)]
    np.testing.assert_array_equal(evaluate(**points).variance, alone)
