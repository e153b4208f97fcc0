"""The kinds `series` and `collapse`, on functions whose expansions are known."""

import math

import numpy as np
import pandas as pd
import pytest
from simulated_laws import grid

from lampost.errors import InputError
from lampost_analysis import fit_law
from lampost_analysis.fits import fit_collapse, fit_finite_size

N = 2.0 ** np.arange(4, 13)
SIZES = grid(**{name: np.geomspace(10, 1000, 5) for name in "LPN"})


def series(values, sizes=N, **keys):
    return fit_law(pd.DataFrame({"N": sizes, "y": values}), series="y", size="N", **keys).groups[0]


def collapse(values, table=SIZES, **keys):
    return fit_law(table.assign(y=values), collapse="y", of=["L", "P", "N"], **keys).groups[0]


@pytest.mark.parametrize(
    ("values", "truth"),
    [
        (np.exp(N * np.log1p(1 / N)), [math.e, 1, -math.e / 2, 11 * math.e / 24]),
        (np.cos(1 / N), [1, 2, -0.5, 0]),
        (1 / (1 + N**-0.5), [1, 0.5, -1, 1]),
        (2 + 3 * N**-0.7 / (1 + 1 / N), [2, 0.7, 3, -3]),
        (np.exp(N**-0.7), [1, 0.7, 1, 0.5]),
    ],
    ids=["e", "no first term", "half powers", "0.7, 1.7, ...", "0.7, 1.4, ..."],
)
def test_noise_free_series_are_sharp_and_cover_the_truth(values, truth):
    found = series(values)
    for name, true, widest in zip(
        ["limit", "power", "c1", "c2"], truth, [1e-6, 1e-3, 1e-2, 0.2], strict=True
    ):
        interval = found.constants[name]
        assert interval.covers(true) and interval.upper - interval.lower < widest, name
    assert ("not a whole number" in " ".join(found.notes)) == bool(truth[1] % 1)


def test_the_order_follows_the_noise():
    rng, clean = np.random.default_rng(0), np.exp(N * np.log1p(1 / N))
    rough, fine = (series(clean + noise * rng.normal(size=len(N))) for noise in (1e-3, 1e-7))
    assert "c3" not in rough.constants and "c4" in fine.constants
    assert rough.constants["limit"].covers(math.e) and fine.constants["limit"].covers(math.e)


def test_a_noisy_power_that_is_no_integer_is_recognised():
    found = series(1 + N**-0.6 + 1e-4 * np.random.default_rng(0).normal(size=len(N)), expect={"power": 1})
    assert found.verdict == "does not hold" and found.constants["power"].covers(0.6)


@pytest.mark.parametrize(
    ("values", "of_log", "plain"),
    [
        (1 + np.log(N) / N, 1, 0),
        (1 + (1 + 0.005 * np.log(N)) / N + 2 / N**2, 0.005, 1),
        (1 + (2 - 3 * np.log(N)) / (N + 1), -3, 2),
        (1 + np.log(N) / N + 1e-6 * np.random.default_rng(0).normal(size=len(N)), 1, 0),
    ],
    ids=["plain", "faint", "in every order", "noisy"],
)
def test_a_log_is_told_from_a_power(values, of_log, plain):
    found = series(values, expect={"power": 1})
    assert found.verdict == "does not hold" == fit_finite_size(values, N).verdict
    assert "c1_log * log(N) / N + c1 / N" in found.formula
    for name, true in {"limit": 1, "power": 1, "c1_log": of_log, "c1": plain}.items():
        assert found.constants[name].covers(true), name
    assert series(values, expect={"power": 1, "c1_log": of_log}).verdict == "holds"


def test_no_log_is_found_in_pure_powers():
    rng = np.random.default_rng(0)
    for _ in range(20):
        power, noise = rng.choice([0.5, 0.85, 0.97, 1, 1, 2]), rng.choice([0, 0, 1e-7, 1e-4])
        values = 1 + N**-power * (2 + rng.normal() * 5 / (N + 1)) + noise * rng.normal(size=len(N))
        assert "log" not in series(values, expect={"power": 1}).formula


def test_a_stated_power_that_the_values_refute_does_not_hold():
    assert series(1 + N**-0.5, power=1).verdict == "does not hold"


@pytest.mark.parametrize("values", [np.log(N), N, 1 + N**0.2], ids=["log", "line", "root"])
def test_values_without_a_limit_do_not_hold(values):
    found = series(values)
    assert found.verdict == "does not hold" and "limit" in found.unidentified


def test_a_series_predicts_and_is_tested_on_its_largest_sizes():
    found = series(1 / (1 + 2 / N), predict={"N": 1e5}, expect=1)
    assert found.verdict == "holds" and found.predictions[0][1].covers(1 / (1 + 2e-5))
    assert found.holdout.points == 2 and found.holdout.mean_relative_error < 1e-8


def test_the_fits_of_arrays_give_the_laws_numbers():
    noisy = 1 + N**-0.85 + 1e-4 * np.random.default_rng(0).normal(size=len(N))
    for values in (noisy, 1 / (1 + 2 / N)):
        found, fit = series(values, expect={"power": 1}), fit_finite_size(values, N)
        assert (found.verdict, found.constants["power"]) == (fit.verdict, fit.exponent)
    assert series(values, power=1).constants["c1"].value == fit_finite_size(values, N).coefficient.value
    values = 1 / (1 + SIZES.eval("L * P / N"))
    of_arrays = fit_collapse(values, dict(SIZES.items())).exponents["L"].value
    assert collapse(values).constants["L"].value == pytest.approx(of_arrays, abs=1e-5)


def test_too_few_sizes_are_refused():
    with pytest.raises(InputError, match="needs 4 values of N"):
        series(1 / N[:3], N[:3])


@pytest.mark.parametrize("curve", [np.tanh, lambda x: np.exp(-(np.log(x) ** 2) / 10), np.square])
@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, -1.3), (2, 0)])
def test_a_collapse_finds_the_planted_product(curve, a, b):
    x = SIZES.L**a * SIZES.P**b / SIZES.N
    found = collapse(curve(x / x.median()), expect=[a, b])
    assert found.verdict == "holds" and found.constants["N"].value == -1
    assert [found.constants[name].value for name in "LP"] == pytest.approx([a, b], abs=2e-3)


@pytest.mark.parametrize(
    "values",
    [SIZES.eval("L / N + P / N"), np.random.default_rng(0).normal(size=len(SIZES))],
    ids=["two variables", "noise"],
)
def test_what_has_no_collapse_gets_no_exponents(values):
    found = collapse(values)
    assert found.verdict == "does not hold" and found.unidentified == ["L", "P"]


def test_heavy_noise_is_no_failed_collapse():
    values = 1 / (1 + SIZES.eval("L * P / N / 100")) + 0.1 * np.random.default_rng(0).normal(size=len(SIZES))
    found = collapse(values)
    assert found.verdict is None and min(found.scatters.values()) > 0.2


def test_curves_share_their_exponents_and_rivals_scatter_more():
    table = pd.concat([SIZES.assign(k=1), SIZES.assign(k=30)])
    values = np.tanh(table.eval("L * P / N / k")) * table.k
    assert collapse(values, table).verdict == "does not hold"
    found = collapse(values, table, curves="k", rivals=[[1, 0]], expect={"L": 1, "P": 1})
    own, rival = found.scatters.values()
    assert found.verdict == "holds" and rival > 100 * own


def test_normalised_curves_are_compared_with_the_noise_between_seeds():
    table = grid(width=[1, 2, 4, 8], seed=range(25), share=np.linspace(0.1, 1, 19))
    rng = np.random.default_rng(0)
    shared, own = np.repeat(rng.normal(0, 0.02, 100), 19), rng.normal(0, 0.002, len(table))
    table["compute"] = table.share * table.width**2
    table["loss"] = 3 + (1 + table.share**-0.5) / table.width * (1 + shared + own)
    define = {"x": "compute / last(compute)", "y": "(loss - 3) / (last(loss) - 3)"}
    (found,) = fit_law(table.drop(columns="share"), define=define, collapse="y", of="x", run="width").groups
    assert found.verdict is None and found.seeds.at == pytest.approx(0.5)
    assert found.seeds.between_runs == pytest.approx(0.002 * 2**0.5, rel=0.2)
    assert found.seeds.between_seeds == pytest.approx(0.02, rel=0.2)


@pytest.mark.slow
def test_a_collapse_of_one_name_has_a_report(tmp_path):
    table = grid(x=np.geomspace(1, 100, 20), seed=range(3))
    noise = np.random.default_rng(0).normal(0, 0.01, len(table))
    fit_law(table.assign(y=np.tanh(table.x / 20) + noise), collapse="y", of="x", out=tmp_path / "report")
    assert (tmp_path / "report/figures/law_fit.png").exists()
    assert "noise between seeds" in (tmp_path / "report/index.html").read_text()


def test_five_exact_sizes_decide_the_power():
    assert fit_finite_size(1 / (1 + 2 / N[3:8]), N[3:8]).verdict == "holds"


def test_a_collapse_names_the_curves_that_are_too_short():
    table = grid(a=2.0 ** np.arange(5), b=2.0 ** np.arange(5), kind=["long", "short"])
    table = table.query("kind == 'long' or a == 1").eval("y = log(1 + a / b)")
    (found,) = fit_law(table, collapse="y", of=["a", "b"], curves="kind").groups
    assert [each.at["kind"] for each in found.left_out] == ["short"] * 5


def test_a_collapse_that_is_thinned_says_so(monkeypatch):
    monkeypatch.setattr("lampost_analysis.laws.collapse.fit.MOST_POINTS", 40)
    table = pd.DataFrame({"x": np.geomspace(1, 100, 60)}).eval("y = log(x)")
    assert "a random 40 of the 60 points" in str(fit_law(table, collapse="y", of="x"))
