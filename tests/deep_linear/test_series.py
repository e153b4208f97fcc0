import json
from pathlib import Path

import mpmath
import numpy as np
import pytest

import lampost
from lampost.errors import InputError, NotConverged
from lampost.theory import deep_linear

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/deep_linear_series.json").read_text())
LIMITS = ("log_evidence_limit", "log_density_limit", "variance_ratio_limit", "variance_ratio_first_order")


@pytest.mark.parametrize("case", REFERENCE["series"], ids=lambda case: case["regime"])
def test_reference_coefficients(case):
    given = {name: value for name, value in case.items() if name not in ("variance_ratio", "log_density")}
    found = deep_linear.series(**given, order=4)
    np.testing.assert_allclose(found.variance_ratio, case["variance_ratio"], rtol=1e-13)
    size, log_size, powers = found.log_density
    expected = case["log_density"]
    np.testing.assert_allclose(
        [size, log_size, *powers[:4]],
        [expected["size"], expected["log_size"], *expected["inverse_powers"]],
        1e-13,
    )


@pytest.mark.parametrize(
    ("regime", "given", "layers", "n_data"),
    [
        ("finite_depth", {"depth": 3, "alpha": 0.25, "sigma2": 1.25}, [(2**14, 3)], 2**12),
        ("fixed_lambda_prior", {"lambda_prior": 0.5, "alpha": 2}, [(2**14, 2**13)], 2**15),
        ("fixed_lambda_post", {"lambda_post": 2, "depth_over_n_data": 0.5}, [(2**26, 2**13)], 2**14),
    ],
)
def test_the_last_of_eight_terms_is_what_the_contour_integral_leaves(regime, given, layers, n_data):
    found = deep_linear.series(regime, order=8, digits=50, nu=0.75, **given)
    exact = deep_linear.precise(layers, n_data, n_data, 0.75, given.get("sigma2", 1), digits=45)
    with mpmath.workdps(60):
        n = mpmath.mpf(2**14)
        size, log_size, powers = found.log_density
        rest = exact.log_density - size * n - log_size * mpmath.log(n)
        for value, terms in ((exact.variance_ratio, found.variance_ratio), (rest, powers)):
            left = (value - sum(term / n**k for k, term in enumerate(terms[:-1]))) * n**8
            assert float(left) == pytest.approx(float(terms[-1]), rel=0.02)


def test_depth_zero_is_stirlings_series():
    found = deep_linear.series("finite_depth", order=5, depth=0, alpha=2, nu=4, sigma2=3)
    assert found.variance_ratio.tolist() == [0.75, 0, 0, 0, 0, 0]
    assert found.log_density.inverse_powers[1:].tolist() == [-1 / 12, 0, 1 / 360, 0, -1 / 1260]


@pytest.mark.parametrize("seed", range(6))
def test_the_first_two_terms_are_the_closed_forms_at_any_scale(seed):
    first, second, nu = 10 ** np.random.default_rng(seed).uniform(-12, 12, 3)
    depth = deep_linear.finite_depth(7, first, nu)
    prior = deep_linear.fixed_lambda_prior(first, second, nu)
    post = deep_linear.fixed_lambda_post(first, nu)
    for regime, given, limit, correction in [
        ("finite_depth", {"depth": 7, "alpha": first}, depth, depth.correction),
        ("fixed_lambda_prior", {"lambda_prior": first, "alpha": second}, prior, prior.correction),
        (
            "fixed_lambda_post",
            {"lambda_post": first, "depth_over_n_data": second},
            post,
            post.data_correction + post.depth_correction / second,
        ),
    ]:
        found = deep_linear.series(regime, order=1, nu=nu, **given).variance_ratio
        np.testing.assert_allclose(found, limit.variance_ratio * np.array([1, correction]), rtol=1e-10)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"regime": "fixed_lambda"}, "fixed_lambda_p"),
        ({"order": -1}, "order"),
        ({"order": 10**6}, "order"),
        ({"digits": 2.5}, "digits"),
        ({"sigma2": 2}, "takes lambda_prior, alpha, nu"),
        ({"nu": [1, 2]}, "one number"),
        ({"lambda_prior": 0}, "lambda_prior"),
        ({"alpha": float("nan")}, "alpha"),
    ],
)
def test_bad_input(change, words):
    with pytest.raises(InputError, match=words):
        deep_linear.series(
            **{"regime": "fixed_lambda_prior", "lambda_prior": 1, "alpha": 1, "nu": 2} | change
        )


def test_a_saddle_on_a_pole_has_no_series():
    with pytest.raises(NotConverged, match="pole"):
        deep_linear.series("finite_depth", depth=10**6, alpha=0.5, nu=1, sigma2=4)


@pytest.mark.parametrize(
    "ranges",
    [
        [(1, 1e3), (30, 1e5), (30, 1e5), (0.1, 10), (1, 1)],
        [(0.3, 30), (1, 100), (1, 100), (0.01, 100), (1, 1)],
        [(1, 1e3), (2, 1e5), (1, 1e5), (0.05, 20), (0.5, 2)],
        [(0.3, 1e9), (1, 1e15), (1, 1e9), (1e-10, 1e10), (1, 1)],
    ],
    ids=["large", "small", "badly scaled", "all sizes"],
)
def test_limit_errors_are_within_a_factor_of_three(ranges):
    rng = np.random.default_rng(1)
    *sizes, nu, sigma2 = (np.exp(rng.uniform(*np.log(ends), 3000)) for ends in ranges)
    given = dict(zip(("depth", "width", "n_data"), np.rint(sizes), strict=True))
    outputs = ["log_evidence", "log_density", "variance_ratio", *(f"{name}_error" for name in LIMITS)]
    found = lampost.evaluate("deep_linear", outputs=outputs, **given, alpha0=0.5, nu=nu, sigma2=sigma2)
    for name in LIMITS:
        exact = found[name.removesuffix("_limit").removesuffix("_first_order")]
        true = abs(exact - found[name])
        above_rounding = np.isfinite(true) & (true > 1e-12 * (abs(exact) + name.startswith("log")))
        ratio = (found[f"{name}_error"] / true)[above_rounding]
        assert ratio.size > 1000 and ((ratio > 1 / 3) & (ratio < 3)).mean() > 0.97


def test_limit_errors_with_unequal_widths():
    point = ([(3000, 2), (800, 1), (10**5, 40)], 1200, 2000, 3.0, 1.01)
    exact, limits = deep_linear.exact(*point), deep_linear.asymptotic(*point)
    true = np.abs(np.subtract(limits, [*exact[:3], exact.variance_ratio]))
    np.testing.assert_allclose(deep_linear.asymptotic_error(*point), true, rtol=0.02)


def test_limit_errors_come_only_on_request():
    point = {"depth": 3, "width": 20, "n_data": 10, "n_input": 20, "nu": 2.0}
    for outputs in (None, ["log_density"]):
        assert not any("error" in name for name in lampost.evaluate("deep_linear", outputs=outputs, **point))
