"""Forecasts for a new run."""

import json

import numpy as np
import pandas as pd
import pytest
from simulated_forecasts import forecast_trials
from simulated_laws import COMPUTE, grid, training_runs

from lampost.errors import InputError
from lampost_analysis import fit_law

PLACE = {"N": 7e10, "D": 1.4e12}


def runs(count=60):
    return training_runs(np.random.default_rng(0), count)


def test_a_true_law_holds_new_runs_in_nearly_the_ideal_interval():
    found = forecast_trials(60, 20, bootstrap=100)
    assert 0.9 < found["held"].mean() < 0.995 and 0.9 < found["over ideal"].median() < 1.5
    assert found["held by the law's"].mean() < 0.9


def test_a_law_that_bends_away_is_held_only_with_the_backtest():
    x, rng, held = np.geomspace(1e2, 1e6, 40), np.random.default_rng(0), []

    def truth(x):
        return 3 * x**-0.2 * np.exp(0.004 * np.log(x) ** 2)

    for _ in range(5):
        law = fit_law(pd.DataFrame({"x": x, "y": truth(x) * rng.lognormal(0, 0.003, 40)}), fit="y ~ a / x**b")
        found = law.predict(x=[1e7, 1e8])
        held += [*(found.lower < truth(found.x)) & (truth(found.x) < found.upper)]
        assert (found.law_upper < truth(found.x)).all()
        assert (np.log(found.upper / found.value) < 6 * np.log(truth(found.x) / found.value)).all()
    assert all(held)


def test_the_results_say_how_far_a_forecast_goes():
    table = runs()
    law = fit_law(table, fit=COMPUTE, predict=[PLACE, {"N": 1e9, "D": 2e10}], optimal="6 * N * D")
    (entry,) = law.to_dict()["laws"]
    far, near = entry["predict"]
    assert far["beyond"] == pytest.approx(
        {"N": 7e10 / table.N.max(), "D": 1.4e12 / table.D.max(), "N * D": 9.8e22 / (table.N * table.D).max()}
    )
    assert far["backtested"] and not near["beyond"] and "within the data" in str(law)
    for each in (far, near, *(split["value"] for split in entry["splits"])):
        assert each["lower"] < each["law_lower"] < each["value"] < each["law_upper"] < each["upper"]
    assert (near["upper"] - near["lower"]) / near["value"] == pytest.approx(2 * 1.96 * 0.007, rel=0.3)
    assert law.predict(**PLACE).upper[0] == pytest.approx(far["upper"])


def test_too_few_runs_for_a_backtest_is_said():
    table = pd.DataFrame({"x": [1, 2, 4, 8.0], "y": [1.01, 0.7, 0.51, 0.35]})
    law = fit_law(table, fit="y ~ a / x**b", predict={"x": 100})
    assert (
        "too few runs for a backtest" in str(law) and not law.to_dict()["laws"][0]["predict"][0]["backtested"]
    )


def test_a_formula_without_constants_forecasts_a_run_with_its_noise():
    law = fit_law(runs(200), fit="loss ~ 1.8 + 480 / N**0.35 + 2100 / D**0.37", predict=PLACE)
    found = law.predict(**PLACE).iloc[0]
    assert (found.upper - found.lower) / found.value == pytest.approx(2 * 1.96 * 0.007, rel=0.25)
    assert found.law_lower == pytest.approx(found.law_upper) and "for a new run" in str(law)


def test_units_change_no_forecast():
    table = runs()
    plain = fit_law(table, fit=COMPUTE, objective="log_squares").predict(**PLACE)
    scaled = fit_law(table.assign(N=table.N / 1e6), fit=COMPUTE, objective="log_squares")
    assert scaled.predict(N=7e4, D=1.4e12).upper[0] == pytest.approx(plain.upper[0], rel=1e-3)


def test_a_noisy_series_forecasts_a_run_with_its_noise():
    table = grid(N=2.0 ** np.arange(3, 12), seed=range(5))
    table["y"] = 1 + 2 / table.N + 0.01 * np.random.default_rng(0).normal(size=len(table))
    found = fit_law(table, series="y", size="N").predict(N=1e5).iloc[0]
    assert found.upper - found.lower == pytest.approx(2 * 1.96 * 0.01, rel=0.35)
    assert found.law_upper - found.law_lower < 0.5 * (found.upper - found.lower)


@pytest.mark.slow
def test_the_report_draws_the_backtest_and_the_widening_band(tmp_path):
    fit_law(runs(), fit=COMPUTE, predict=PLACE, out=tmp_path / "report")
    backtest, band = (
        pd.read_csv(tmp_path / f"report/figures/law_{name}.csv") for name in ("backtest", "forecast")
    )
    assert (backtest["size"] > backtest["cut_off"]).all() and backtest["cut_off"].nunique() > 3
    width = band.upper / band.lower
    assert width.iloc[-1] > 1.005 * width.iloc[0]
    (entry,) = json.loads((tmp_path / "report/results.json").read_text())["laws"]
    assert band.upper.iloc[-1] == pytest.approx(entry["predict"][0]["upper"])


def test_a_variable_with_two_values_can_be_exceeded():
    table = grid(N=np.geomspace(1e7, 1e9, 8), D=[1e9, 3e9])
    table["loss"] = (
        2 + 480 / table.N**0.35 + 2100 / table.D**0.37 + np.random.default_rng(0).normal(0, 0.01, 16)
    )
    law = fit_law(table, fit="loss ~ E + A / N**a + B / D**0.37", bootstrap=50)
    found = law.predict(N=1e8, D=3e12).iloc[0]
    assert "times the largest D" in found.beyond and not found.backtested
    for bad in ("7B", [], np.nan, [1e8, 1e9, 1e10]):
        with pytest.raises(InputError, match="a finite number for each"):
            law.predict(N=bad, D=[1e9, 1e10])


def test_a_series_forecast_follows_a_limit_that_changes_with_size():
    table = grid(width=2.0 ** np.arange(4, 11)).eval("known = width**0.1").eval("y = known + 3 / width")
    for limit, far in (("width**0.1", 1e5**0.1 + 3e-5), ("known", np.nan)):
        found = fit_law(table, series="y", limit=limit).predict(width=[16, 1e5])
        assert found.value.tolist() == pytest.approx([table.y[0], far], nan_ok=True)


def test_a_misspelt_word_is_not_forecast_as_another():
    table = pd.concat(
        [runs().assign(opt="adam"), runs().assign(opt="sgd", loss=lambda rows: rows.loss + 0.1)]
    )
    keys = {"fit": f"{COMPUTE} + gap * (opt == 'sgd')", "bootstrap": 20}
    with pytest.raises(InputError, match="Did you mean 'sgd'"):
        fit_law(table, **keys, predict=PLACE | {"opt": "sdg"})
    with pytest.raises(InputError, match="Did you mean 'sgd'"):
        fit_law(table, **keys).predict(**PLACE, opt=["adam", "sdg"])
