"""The runs to do next."""

import numpy as np
import pandas as pd
import pytest
from simulated_forecasts import curve_promises, loss_curves, suggestion_trials
from simulated_laws import COMPUTE, grid, training_runs

import lampost
from lampost.errors import InputError
from lampost_analysis import fit_law, suggest
from lampost_analysis.laws.suggesting.choice import Places, _Design
from lampost_analysis.laws.suggesting.curves import Curves

RUNS = training_runs(np.random.default_rng(0), 30)
KEYS = {
    "fit": COMPUTE,
    "cost": "6 * N * D",
    "budget": 1e22,
    "target": {"N": 7e10, "D": 1.4e12},
    "bootstrap": 100,
}


@pytest.mark.parametrize("as_curves", [False, True])
def test_a_gain_is_the_fall_in_the_error_of_least_squares(as_curves):
    rng = np.random.default_rng(0)
    done, offered, targets = (
        Places(rng.normal(size=(2, count, 3)), rng.normal(size=(count, 2))) for count in (8, 5, 2)
    )

    def error(rows):
        slopes = np.concatenate([done.slopes, offered.slopes[:, rows]], axis=1)
        places = np.vstack([done.positions, offered.positions[rows], targets.positions])
        shared = np.exp(-np.sum((places[:, None] - places) ** 2, axis=2) / 2)
        noise, logs = np.diag(np.arange(len(places)) < slopes.shape[1]), []
        for own, wanted, misfit in zip(slopes, targets.slopes, (0, 9), strict=True):
            weights = np.c_[wanted @ np.linalg.pinv(own), -np.eye(2)]
            logs.append(np.log(np.trace(weights @ (noise + misfit * shared) @ weights.T) / 2))
        return np.mean(logs)

    if as_curves:
        offered = Places(offered.slopes, offered.positions, *offered.matrices())
    design = _Design(done, offered, targets, np.ones(2), 3)
    design.add(np.array([2, 0, 0, 1, 0]))
    assert design.error == pytest.approx(error([0, 0, 3]))
    assert design.gains(np.arange(5)) == pytest.approx(
        [design.error - error([0, 0, 3, row]) for row in range(5)]
    )


@pytest.mark.slow
def test_suggested_runs_beat_random_ones_and_keep_their_promise():
    found = suggestion_trials("alpha", 7, bootstrap=100).median()
    assert found["over random"] < 0.8 and 0.7 < found["over promised"] < 1.3


def test_the_runs_fit_the_budget_and_come_from_the_list():
    offered = grid(N=np.geomspace(1e8, 3e10, 8), D=np.geomspace(2e9, 6e11, 8)).assign(queue="long")
    found = suggest(RUNS, candidates=offered, **KEYS).to_dict()
    chosen = pd.DataFrame(found["runs"])
    assert found["cost"] == pytest.approx((6 * chosen.N * chosen.D).sum()) and 5e21 < found["cost"] <= 1e22
    assert len(chosen.merge(offered)) == len(chosen) == len(chosen.drop_duplicates())
    assert found["width_after"] < found["width_now"] and found["law_width_after"] < found["law_width_now"]


def test_runs_at_one_ratio_are_told_to_leave_it():
    table = RUNS.assign(D=20 * RUNS.N)
    table["loss"] = (1.8 + 480 / table.N**0.35 + 2100 / table.D**0.37) * np.random.default_rng(1).lognormal(
        0, 0.005, 30
    )
    ratios = suggest(table, **KEYS | {"target": "alpha"}).runs.eval("D / N")
    assert ratios.min() < 10 and ratios.max() > 40


def test_a_budget_that_helps_nothing_is_said():
    found = suggest(training_runs(np.random.default_rng(0), 300), **KEYS | {"budget": 1e18})
    assert (
        found.runs.empty and found.width_after == found.width_now and "No run within the budget" in str(found)
    )


def test_a_law_that_cannot_be_fitted_gets_a_first_design():
    found = suggest(RUNS.head(3), **KEYS)
    assert "cannot be fitted yet" in str(found) and found.to_dict()["width_now"] is None
    assert len(found.runs) >= 10 and found.runs.nunique().min() >= 3 and found.cost <= 1e22


def test_a_law_of_an_optimum_gets_whole_valleys():
    table = grid(width=[32, 64, 128, 256, 512], lr=2.0 ** np.arange(-12, -3), seed=range(2))
    noise = 0.01 * np.random.default_rng(0).normal(size=len(table))
    table["loss"] = 1 + 0.1 * np.log(table.lr * table.width**0.5 / 0.05) ** 2 + noise
    law = {"minimise": "loss", "over": "lr", "fit": "lr ~ A * width**b"}
    found = suggest(table, **law, cost="width", budget=25_000, target="b")
    assert found.width_after < 0.8 * found.width_now and found.runs.width.max() > 512
    for width, rows in found.runs.groupby("width"):
        assert rows.lr.min() < 0.05 / width**0.5 < rows.lr.max() and len(rows) == 10


def test_two_axes_of_an_optimum_and_a_single_valley_get_runs_near_it():
    table = grid(N=[1e8], D=[1e9], lr=2.0 ** np.arange(-16, 0), batch=2 ** np.arange(16))
    table["loss"] = 1 + 0.1 * np.log(table.lr / 0.004) ** 2 + 0.1 * np.log(table.batch / 200) ** 2
    law = {"minimise": "loss", "over": ["lr", "batch"], "fit": "lr ~ A * N**a * D**b"}
    chosen = suggest(table, **law, cost="N * D", budget=1e21, target="a").runs
    assert chosen.N.nunique() > 2 and chosen.lr.nunique() == chosen.batch.nunique() == 5
    assert chosen.lr.min() < 0.004 < chosen.lr.max() and chosen.batch.min() < 200 < chosen.batch.max()


@pytest.mark.parametrize(
    ("target", "trials", "logging", "noise"),
    [("beta", 9, "pace", "wandering"), (KEYS["target"], 5, "shares", "white")],
)
def test_curves_of_new_lengths_keep_their_promise(target, trials, logging, noise):
    ratios = curve_promises(target, trials, logging, noise, bootstrap=100)
    assert len(ratios) > trials / 2 and 0.7 < np.median(ratios) < 1.3


def test_a_new_curve_ends_where_an_old_one_does_and_too_few_promise_nothing():
    rng = np.random.default_rng(0)
    done = loss_curves(grid(N=[1e7, 3e7, 1e8, 3e8, 1e9], D=[3e10]), rng, 0, "shares", "white")
    assert set(suggest(done, **KEYS | {"target": "beta"}).runs.D) == {3e10}
    keys = KEYS | {"fit": "loss ~ E + B / D**beta", "cost": "D", "target": "beta", "run": "run"}
    alone = suggest(done[done.run == 0], **keys)
    assert "curves are too few" in str(alone) and np.isnan(alone.width_after) and len(alone.runs)


def test_a_new_curve_is_logged_as_the_old_ones_are():
    ends, new = grid(N=[1e7, 1e8, 1e9], D=[1e10, 3e10]), grid(N=[1e9], D=[1e11])
    for logging in ("shares", "pace"):
        done, wanted = (
            loss_curves(each, np.random.default_rng(0), 0, logging, "white") for each in (ends, new)
        )
        curves = Curves(fit_law(done, fit=COMPUTE, run="run", bootstrap=20).groups[0].solution, None)
        assert curves.points(new, 1000)[0].D.tolist() == pytest.approx(wanted.D.tolist())


def test_listed_runs_are_printed_whole():
    offered = pd.DataFrame({"N": [1234567891], "D": [1e12], "runs": [None]})
    assert "1234567891" in str(suggest(RUNS.head(12), candidates=offered, **KEYS))


def test_the_target_picks_among_rivals():
    found = suggest(RUNS, **KEYS | {"fit": [COMPUTE, "loss ~ K + A / (N * D)**z"], "target": "z"})
    assert found.width_after < found.width_now


def test_a_table_without_results_is_explained():
    with pytest.raises(InputError, match="For a first design"):
        suggest(RUNS.assign(loss=np.nan), **KEYS)


def test_the_written_study_keeps_a_command(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.sh").write_text('echo "{\\"loss\\": $((9000 / $1 + $2 % 7))}" > "$3/out.json"')
    (tmp_path / "first.yaml").write_text(
        "model: {command: [sh, t.sh, '{width}', '{seed}', '{workdir}'], results: out.json}\n"
        "grid: {width: [8, 16, 32, 64]}\nrepeats: 2\nstore: cube.zarr\n"
    )
    lampost.sweep("first.yaml", client=client)
    keys = {"fit": "loss ~ A / width**a", "cost": "width", "budget": 60, "target": "a", "bootstrap": 50}
    with pytest.raises(InputError, match="must lie in"):
        suggest("cube.zarr", **keys, out="elsewhere/next.yaml")
    found = suggest("cube.zarr", **keys, out="next.yaml")
    assert lampost.sweep("next.yaml", client=client).loss.count() == 8 + len(found.runs) > 8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"budget": 1e10}, "less than the cheapest run"),
        ({"budget": -1}, "budget must be a positive"),
        ({"budget": "soon"}, "budget must look like"),
        ({"budget": "8h"}, "no known unit"),
        ({"target": {"N": 0, "D": 1e9}}, "no finite value"),
        ({"candidates": pd.DataFrame({"N": ["1B"], "D": [1e9]})}, "N must be a number in each row"),
        ({"cost": "N - 1e9"}, "cost must be positive for every run"),
        ({"cost": 0}, "cost must be positive for every run"),
        ({"cost": "6 * N * tokens"}, "tokens"),
        ({"cost": None}, "give their cost as a formula"),
        ({"target": "alpah"}, "Did you mean 'alpha'"),
        ({"target": {"N": 1e9}}, "target must be a value for each of N, D"),
        ({"target": None}, "needs a target"),
        ({"candidates": pd.DataFrame({"N": [1e9]})}, "needs a column D"),
        ({"out": "next.yaml"}, "needs a cube"),
    ],
)
def test_bad_input_is_explained(keys, message):
    with pytest.raises(InputError, match=message):
        suggest(RUNS, **KEYS | keys)


TRAINING = """
import time
import numpy as np

def loss(width: int, n_data: int, act: str, rng: np.random.Generator):
    time.sleep(0.011 + 2e-4 * width)
    return (0.1 + 3 / width**0.5 + 8 / n_data**0.4) * rng.lognormal(0, 0.01)
"""


def test_the_written_study_computes_just_the_suggested_runs(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(TRAINING)
    (tmp_path / "code/first.yaml").write_text(
        "model: train.py:loss\ngrid: {width: [16, 32, 64, 128], n_data: [100, 400, 1600], act: [it's, relu]}\n"
        "repeats: 2\nwhere: width < n_data\nstore: cube.zarr\n"
    )
    before = lampost.sweep("code/first.yaml", client=client).load()
    law = {"fit": "loss ~ E + A / width**a + B / n_data**b", "where": "act == 'relu'", "bootstrap": 100}
    found = suggest("cube.zarr", **law, budget="1s", target="a", out="next.yaml")
    assert (
        0.5 < found.cost <= 1
        and found.runs.width.max() > 128
        and (found.runs.width < found.runs.n_data).all()
    )

    after = lampost.sweep("next.yaml", client=client)
    done, earlier = (each.loss.to_series().dropna() for each in (after, before))
    assert done.loc[earlier.index].equals(earlier)
    new = done.drop(earlier.index).reset_index()[[*found.runs]]
    assert new.value_counts().to_dict() == found.runs.value_counts().to_dict()
    with pytest.raises(InputError, match="would overwrite"):
        suggest("cube.zarr", **law, budget="1s", target="a", out="code/first.yaml")
