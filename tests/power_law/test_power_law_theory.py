"""The deterministic equivalents, against reference values, mpmath, closed forms and real matrices."""

import itertools
import json
from pathlib import Path

import mpmath
import numpy as np
import pytest

import lampost
from lampost.errors import InputError

CASES = json.loads((Path(__file__).parents[1] / "reference/power_law.json").read_text())["cases"]
NAMES = ("n_data", "width", "n_modes", "capacity", "source", "ridge", "label_noise")


def errors(**point):
    found = lampost.evaluate(
        "power_law", **{name: value for name, value in point.items() if value is not None}
    )
    return found.test_error_limit.values, found.train_error_limit.values


def by_mpmath(n_data, width, n_modes, capacity, source, ridge, label_noise):
    """The formulas as published. Past 300 modes, sums are a hypergeometric integral and Bernoulli terms."""
    mp = mpmath.mp
    a, b = mp.mpf(capacity), 1 + 2 * mp.mpf(capacity) * source
    p, n, last = mp.mpf(n_data), mp.mpf(width or mp.inf), mp.mpf(n_modes or 10**400)

    def total(power, order, kappa):
        def term(k):
            return k**-power / (1 + kappa * k**a) ** order

        def end(k):
            c = (1 - power) / a
            integral = k ** (1 - power) / (1 - power) * mp.hyp2f1(order, c, 1 + c, -kappa * k**a)
            slopes = mp.taylor(lambda x: term(k * (1 + x)), 0, 7)
            return integral + sum(mp.bernoulli(j + 1) / (j + 1) * slopes[j] / k**j for j in (1, 3, 5, 7))

        head = mp.fsum(term(mp.mpf(k)) for k in range(1, int(min(last, 300)) + 1))
        return head + (
            end(last) - end(mp.mpf(300)) + (term(last) - term(mp.mpf(300))) / 2 if last > 300 else 0
        )

    def defect(log_kappa):
        df1 = total(0, 1, mp.exp(log_kappa))
        # The smaller root in df1 of the equation for kappa.
        middle, constant = 1 / p + 1 / n, 1 - ridge / mp.exp(log_kappa)
        return (df1 - 2 * constant / (middle + mp.sqrt(middle**2 - 4 * constant / p / n))) / (
            df1 + 1 + min(p, n)
        )

    low, high = mp.log(ridge or 1e-140), mp.mpf(30)
    for _ in range(14):
        low, high = ((low + high) / 2, high) if defect((low + high) / 2) > 0 else (low, (low + high) / 2)
    kappa = mp.exp(mp.findroot(defect, (low, high), solver="anderson", tol=1e-50))
    df1, df2 = total(0, 1, kappa), total(0, 2, kappa)
    gamma = (df1**2 / n + (1 - df1 / n) ** 2 * df2 / (1 - df2 / n)) / p
    chi = (df1 - df2) / (kappa * (n - df2))
    bias = kappa**2 * (total(b - 2 * a, 2, kappa) + chi * total(b - a, 2, kappa))
    test = (bias + label_noise * gamma) / (1 - gamma)
    return float(test), float((1 - df1 / p) ** 2 * (test + label_noise))


@pytest.mark.parametrize("case", CASES)
def test_reference_values(case):
    test, train = errors(**{name: case[name] for name in NAMES})
    assert test == pytest.approx(case["test_error"], rel=1e-11)
    assert train == pytest.approx(case["train_error"], rel=1e-11, abs=1e-30)


@pytest.mark.slow
@pytest.mark.parametrize(
    "point",
    [
        (10**6, None, 10**15, 1.37, 0.41, 0, 0),
        (10**12, 10**9, None, 2.13, 0.77, 1e-21, 1e-9),
        (130, 10**4, None, 9.7, 1.13, 0, 0),
        (1000, 1000, 10**7, 1.013, 0.033, 1e-18, 0.3),
        (9999, 10**6, 10**4, 3.3, 2.7, 0, 1e-20),
        (5000, 4000, 257, 1.7, 0.23, 1e-14, 0),
        (3, 2, 10**9, 1.21, 9.1, 100.0, 1),
    ],
)
def test_any_number_of_modes_against_mpmath(point):
    with mpmath.workdps(80):
        expected = by_mpmath(*point)
    np.testing.assert_allclose(
        errors(**dict(zip(NAMES, point, strict=True))), expected, rtol=2e-12, atol=1e-45 * expected[0]
    )


def test_thresholds_without_a_ridge():
    law = {"capacity": 1.5, "source": 0.4, "n_modes": 300}
    assert errors(n_data=100, width=100, **law) == (np.inf, 0)
    assert errors(n_data=300, label_noise=0.1, **law) == (np.inf, 0)
    assert errors(n_data=300, width=300, **law) == (0, 0)
    for width in (300, 400, 500, None):  # least squares on every mode
        np.testing.assert_allclose(errors(n_data=400, width=width, label_noise=0.1, **law), (0.3, 0.025))
        near = errors(n_data=400, width=width, label_noise=0.1, ridge=1e-40, **law)
        np.testing.assert_allclose(near, (0.3, 0.025), rtol=1e-12)


@pytest.mark.parametrize("case", CASES[:6], ids=range(6))
def test_real_matrices_agree(case):
    point = {name: case[name] for name in NAMES if case[name] is not None}
    found = lampost.evaluate(
        "power_law", methods=["asymptotic", "monte_carlo"], monte_carlo={"samples": 16}, **point
    )
    for name in ("test_error", "train_error"):
        limit, mean, error = (found[f"{name}_{suffix}"].item() for suffix in ("limit", "mc", "mc_se"))
        assert error <= 0.05 * limit
        assert abs(mean - limit) <= 3.5 * error + 0.02 * limit


def test_a_draw_is_the_fit_that_it_claims_to_be():
    from lampost.theory.power_law.modes import power_law_modes
    from lampost.theory.power_law.simulation import draw_errors

    modes, ridge = power_law_modes(12, 1.5, 0.4), 0.01
    found = draw_errors(modes, 9, 5, ridge, 0.2, np.random.default_rng(0))
    rng = np.random.default_rng(0)
    x, f = rng.standard_normal((9, 12)) * modes.eigenvalue**0.5, rng.standard_normal((12, 5)) / 5**0.5
    w = np.sqrt(modes.signal / modes.eigenvalue)[:, None]
    y = x @ w + 0.2**0.5 * rng.standard_normal((9, 100_000))
    v = np.linalg.solve(f.T @ x.T @ x @ f / 9 + ridge * np.eye(5), f.T @ x.T @ y / 9)
    literal = np.mean((y - x @ f @ v) ** 2), np.mean(modes.eigenvalue @ (f @ v - w) ** 2)
    np.testing.assert_allclose(found, literal, rtol=0.01)


def test_a_singular_draw_is_flagged():
    with pytest.warns(RuntimeWarning, match="singular"):
        found = lampost.evaluate(
            "power_law", methods="monte_carlo", n_data=300, n_modes=400, capacity=10, source=1
        )
    assert np.isnan(found.test_error_mc)


def corners_and_between(count):
    rng = np.random.default_rng(0)
    sizes = [1, 2, 256, 257, 10**12, 10**15]
    corners = itertools.product(
        sizes, sizes, sizes, [1, 1 + 1e-15, 10], [0, 1e-12, 0.5, 10], [0, 1e-100, 1, 1e50], [0, 1e50]
    )
    between = [
        *np.rint(10 ** rng.uniform(0, 15, (3, count))),
        10 ** rng.uniform(0, 1, count),
        10 ** rng.uniform(-3, 1, count),
        *(10 ** rng.uniform(-100, 50, (2, count)) * (rng.random((2, count)) < 0.7)),
    ]
    return dict(zip(NAMES, np.concatenate([np.transpose(list(corners)), between], axis=1), strict=True))


@pytest.mark.parametrize("left_out", [(), ("width",), ("n_modes",)])
def test_invariants_over_the_whole_domain(left_out):
    cells = {name: values for name, values in corners_and_between(5000).items() if name not in left_out}
    if "n_modes" in left_out:
        cells = {
            name: values[(cells["capacity"] > 1) & (cells["source"] > 0)] for name, values in cells.items()
        }
    test, train = errors(**cells)
    assert (test >= 0).all()
    assert (train >= 0).all()
    assert (train <= (test + cells["label_noise"]) * (1 + 1e-12)).all()
    on_threshold = cells["n_data"] == np.minimum(cells.get("width", np.inf), cells.get("n_modes", np.inf))
    assert (np.isfinite(test) | (on_threshold & (cells["ridge"] == 0))).all()
    # More ridge cannot fit the samples better, and an infinite one learns nothing.
    untrained = errors(**cells | {"ridge": 1e50, "label_noise": 0})[0]
    assert (train <= (untrained + cells["label_noise"]) * (1 + 1e-11)).all()
    stiffer = errors(**cells | {"ridge": np.clip(3 * cells["ridge"], 1e-100, 1e50)})[1]
    assert (train <= stiffer * (1 + 1e-11)).all()
    for cell in range(0, test.size, test.size // 25):
        last = cells["n_modes"][cell] if "n_modes" in cells else 0
        with mpmath.workdps(40):
            power = 1 + 2 * mpmath.mpf(cells["capacity"][cell]) * cells["source"][cell] + mpmath.mpf(1e-20)
            labels = mpmath.zeta(power) - (mpmath.zeta(power, mpmath.mpf(last) + 1) if last else 0)
        assert untrained[cell] == pytest.approx(float(labels), rel=1e-8 if not last else 1e-12)
        assert errors(**{name: values[cell] for name, values in cells.items()}) == (test[cell], train[cell])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"capacity": None}, "needs a value for capacity. Or give spectrum"),
        ({"capacity": 1}, "Add n_modes"),
        ({"methods": "monte_carlo"}, "Add n_modes"),
        ({"ridge": 1e-200}, "too small"),
        ({"spectrum": "a.csv"}, "capacity has no meaning"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(InputError, match=message):
        errors(**{"n_data": 10, "capacity": 2, "source": 0.5} | change)
