"""Diverged runs, several reductions in a row, and scattered runs, against pandas."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lampost
from lampost.status import Status
from lampost_analysis import query, runs, write_table
from lampost_analysis.querying.query import Query


def cube_of(loss, coords, states=Status.DONE):
    dims = list(coords) if "run" not in coords else ["run"]
    labels = {name: (name, each, {"whole": int(name == "step")}) for name, each in coords.items()}
    if "run" in coords:
        labels = {name: ("run", each) for name, each in coords["run"].items()}
    attrs = {"method": "exact", "output": "loss", "estimates": "loss"}
    status = np.broadcast_to(np.asarray(states, dtype=np.uint8), np.shape(loss))
    return xr.Dataset({"loss": (dims, loss, attrs), "status_exact": (dims, status)}, labels)


def one_survivor(lost=Status.DIVERGED):
    loss = np.array([[2, 2.1, 1.9, 2], [1, 1.01, 0.99, 1], [0.9, np.nan, np.nan, np.nan]])
    return cube_of(loss, {"lr": [0.01, 0.1, 1], "repeat": range(4)}, np.where(np.isnan(loss), lost, 1))


def test_a_setting_with_a_diverged_repeat_has_no_mean_and_is_never_best(capsys):
    means = query(one_survivor(), reduce="mean,se:repeat")
    assert means["status_exact"].tolist() == ["done", "done", "diverged (3 of 4)"]
    assert means["loss_mean"].isna().tolist() == [False, False, True]
    write_table(means)
    assert "diverged (3 of 4)" in capsys.readouterr().out
    for reduce in (["mean:repeat", "argmin:lr"], "argmin:lr,repeat", "argmin"):
        (best,) = query(one_survivor(), reduce=reduce).to_dict("records")
        assert (best["lr_at_min_loss"], best["loss_count"], best["loss_on_edge"]) == (0.1, 4, False)
        assert best["loss"] == pytest.approx(1)
    survivors = query(one_survivor(), where="status_exact == 'done'", reduce="mean:repeat")
    assert survivors[["loss", "loss_count"]].iloc[-1].tolist() == [0.9, 1]


def test_a_diverged_run_is_the_worst_either_way():
    assert query(one_survivor(), reduce="argmin:lr")["lr_at_min_loss"].tolist() == [1, 0.1, 0.1, 0.1]
    assert query(one_survivor(), reduce="argmax:lr")["lr_at_max_loss"].tolist() == [0.01] * 4
    alone = query(one_survivor(), {"lr": 1, "repeat": 1}, reduce="argmin:lr")
    assert alone["status_exact"][0] == "diverged" and alone["lr_at_min_loss"].isna().all()


def test_a_mean_that_lacks_failed_repeats_carries_its_count():
    means = query(one_survivor(Status.FAILED), reduce="mean:repeat")
    assert means.iloc[-1][["loss", "loss_count", "status_exact"]].tolist() == [0.9, 1, "done"]
    assert "lack a pending or failed repeat: 1" in means.attrs["notes"][0]
    optima = query(one_survivor(Status.FAILED), reduce="argmin:lr")
    assert optima["status_exact"].tolist() == ["done", "failed", "failed", "failed"]
    assert "lr=1.0, repeat=1; " in optima.attrs["notes"][-1]


def test_a_median_exists_if_most_repeats_are_done():
    loss = np.array([[1, 2, 3, 0.5], [1, 2, 0.5, 0.5]])  # a diverged run's early numbers are finite
    cube = cube_of(loss, {"lr": [1, 2], "repeat": range(4)}, np.where(loss == 0.5, Status.DIVERGED, 1))
    table = query(cube, reduce="median:repeat")
    np.testing.assert_equal(table["loss"].to_numpy(), [2.5, np.nan])
    assert table["status_exact"].tolist() == ["diverged (1 of 4)", "diverged (2 of 4)"]


@pytest.mark.parametrize("block", [2**21, 6])
def test_steps_are_taken_in_order(block, monkeypatch):
    monkeypatch.setattr("lampost_analysis.runs.blocks._BLOCK_CELLS", block)
    loss = np.random.default_rng(0).random((2, 5, 3, 4))
    loss[0, 1, 2, 3] = np.nan  # a run that stopped early
    coords = {"width": [8, 16], "lr": np.arange(1.0, 6), "repeat": range(3), "step": [1, 2, 4, 8]}
    cube = cube_of(loss, coords, np.where(np.isnan(loss), Status.SKIPPED, 1))
    rows = cube["loss"].to_dataframe().dropna().groupby(["width", "lr", "repeat"])["loss"]
    for name in ("first", "last", "min"):
        means = rows.agg(name).groupby(["width", "lr"]).agg(["mean", "sem"])
        best = means.loc[means.groupby("width")["mean"].idxmin()].reset_index()
        table = query(cube, reduce=[f"{name}:step", "mean,se:repeat", "argmin:lr"])
        found = table[["width", "lr_at_min_loss_mean", "loss_mean", "loss_se"]]
        np.testing.assert_allclose(found.astype(float), best.astype(float))
        (drawn,) = Query(cube, {}, None, None, [f"{name}:step", "argmin:lr"], False, average=True).pieces()
        found = drawn[["width", "lr_at_min_loss", "loss", "loss_se"]]
        np.testing.assert_allclose(found.astype(float), best.astype(float))
    assert query(cube, reduce="last")["step_at_last_loss"].value_counts().to_dict() == {8: 29, 4: 1}


def test_the_end_of_a_diverged_run_is_not_its_last_finite_number():
    cube = cube_of([[3, 2, 1.0], [3, 0.5, np.nan]], {"lr": [1, 2], "step": [1, 2, 3]}, [[1], [5]])
    assert query(cube)["loss"].count() == 5
    for name in ("last", "min"):
        assert query(cube, reduce=f"{name}:step")["status_exact"].tolist() == ["done", "diverged"]
        assert query(cube, reduce=[f"{name}:step", "argmin:lr"])["lr_at_min_loss"][0] == 1


def test_scattered_runs_are_grouped_by_their_other_parameters():
    random = np.random.default_rng(1)
    table = pd.DataFrame({"N": random.choice([1, 2, 4], 90), "kind": random.choice(["a", "b"], 90)})
    table = table.assign(lr=random.random(90), bs=random.choice([8, 16, 32], 90))
    table["steps"], loss = 1024 // table["bs"], random.random(90)
    cube = cube_of(loss, {"run": {name: each.to_numpy() for name, each in table.items()}})
    groups = table.assign(loss=loss).groupby(["N", "kind"], sort=False)
    best = table.assign(loss=loss).loc[groups["loss"].idxmin()]
    found = query(cube.chunk(7), reduce="argmin:lr,bs")
    assert found[["N", "kind", "lr_at_min_loss", "bs_at_min_loss", "loss"]].values.tolist() == (
        best[["N", "kind", "lr", "bs", "loss"]].values.tolist()
    )
    assert (found["loss_on_edge"] | (found["bs_at_min_loss"] == 16)).all()
    assert "steps cannot be held fixed" in found.attrs["notes"][0]
    nested = query(cube, reduce=["argmin:lr", "argmin:bs"])
    assert nested["loss"].tolist() == best["loss"].tolist()
    assert nested.attrs["notes"][-1].endswith(f"beyond: {nested['loss_on_edge'].sum()}.")
    twice = query(cube, reduce=["min:lr,bs", "mean:kind"])
    np.testing.assert_allclose(twice["loss"], best.groupby("N", sort=False)["loss"].mean())
    assert len(query(cube, reduce="argmin:run")) == 1


def test_a_scattered_optimum_is_on_the_edge_of_its_own_line():
    lr, bs = np.array([[1, 2, 3, 1, 2, 3, 4, 1, 2, 3], [2, 2, 2, 1, 1, 1, 1, 3, 3, 3]])
    runs_of = {"N": np.repeat([1, 2], 10), "lr": np.tile(lr, 2), "bs": np.tile(bs, 2)}
    loss = np.abs(runs_of["lr"] - 1 - runs_of["N"]) + np.abs(runs_of["bs"] - 2.0)
    assert query(cube_of(loss, {"run": runs_of}), reduce="argmin:lr,bs")["loss_on_edge"].tolist() == [
        False,
        True,
    ]


def test_a_later_step_is_checked_before_anything_is_read():
    with pytest.raises(lampost.InputError, match="unknown axis 'lr'"):
        Query(one_survivor(), {}, None, None, ["min:lr", "max:lr"], False)


def test_tables_and_cubes_give_the_same_runs():
    cube = one_survivor()
    table = cube["loss"].to_dataframe().reset_index().rename(columns={"repeat": "seed"})
    for found in (runs.cube_runs(cube, ["loss"]), runs.table_runs(table, ["loss"], ["lr"])):
        assert found.is_usable.tolist() == [True] * 8 + [False] * 4
        assert found.left_out() == [{"lr": 1, "reason": "diverged (3 of 4)"}]
        assert found[found.state == Status.DONE].is_usable.all()


@pytest.mark.parametrize("name", ["step", "tokens", "Step", "x"])
def test_curves_are_read_from_the_data(name):
    rows = [(n, t, 1 / n + 1 / t) for n in (1, 2, 4) for t in range(1, 101)]
    table = pd.DataFrame(rows, columns=["N", name, "loss"])
    table.loc[[5, 299], "loss"] = [np.nan, np.inf]  # a gap, and a divergence
    found = runs.table_runs(table, ["loss"], ["N", name])
    assert found.along == [name] and found.run.tolist() == np.repeat([0, 1, 2], 100).tolist()
    assert found.left_out() == [{"N": 4, "reason": "diverged"}]
