"""Which of a table's rows are one run: curves, restarts, repeats and forgotten axes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from importing_helpers import from_text, imported

import lampost
import lampost_analysis
from lampost_analysis import runs


def rows(*curves):
    """Text for curves, each given as its other labels, its steps and its loss."""
    return (
        " ".join(f"{labels},{step},{loss + 1 / step}" for labels, steps, loss in curves for step in steps)
        + " "
    )


def test_duplicates_become_repeats():
    cube = from_text("n,opt,y 1,adam,10 2,adam,20 1,sgd,11", "n", ignore="opt")
    np.testing.assert_array_equal(cube.y, [[10, 11], [20, np.nan]])
    cube = from_text("n,id,y,time 1,a,10,5.1 1,b,11,5.2 2,c,20,6.3 2,d,21,6.1", "n")
    assert cube.time.shape == (2, 2) and "--axes" not in str(cube.notes)
    assert from_text("step,run,y 1,1,10 2,2,11", "step").y.dims == ("step",)
    assert from_text("n,seed,y 1,5,10 2,5,11", "n").repeat.values.tolist() == 5
    cube = from_text("n,seed,y 1,7,10 1,3,11 2,7,20", "n")
    assert cube.repeat.values.tolist() == [3, 7] and list(cube.data_vars) == ["y", "status_measured"]
    np.testing.assert_array_equal(cube.y, [[11, 10], [np.nan, 20]])
    assert from_text("n,seed,y 1,7,10 1,3,11 2,8,20 2,9,21", "n").y.values.tolist() == [[11, 10], [20, 21]]
    assert from_text("n,y 0.30000000000000004,1 0.3,2", "n").n.values.tolist() == [0.3]


def test_a_curve_that_ends_early_is_not_spliced_to_the_next():
    expected = [[[1, np.nan, np.nan], [2, 3, 4]]]
    cube = from_text("n,step,y 5,1,1 5,1,2 5,2,3 5,3,4", "n,step", whole="step", duplicates="repeat")
    np.testing.assert_array_equal(cube.y, expected)
    assert cube.y.dims == ("n", "repeat", "step") and cube.step.whole
    cube = from_text("n,step,run_id,y 5,3,b,4 5,1,b,2 5,2,b,3 5,1,a,1", "n,step", whole="step")
    np.testing.assert_array_equal(cube.y, expected)


def test_rows_that_each_hold_part_of_a_step_are_one_cell():
    cube = from_text("step,train,val 1,1.5, 1,,2.5 2,0.5,", "step")
    np.testing.assert_array_equal([cube.train, cube.val], [[1.5, 0.5], [2.5, np.nan]])


def test_a_step_that_a_seed_logged_twice_makes_no_repeat():
    table = pd.DataFrame(
        {
            "w": 1,
            "seed": [0, 0, 0, 0, 1, 1, 1],
            "step": [1, 2, 2, 3, 1, 2, 3],
            "loss": [10, 7, 9, 8, 20, 19, 18],
        }
    )
    assert imported(table, "w,step").loss.sel(w=1).values.tolist() == [[10, 9, 8], [20, 19, 18]]


@pytest.mark.parametrize(
    ("values", "steps", "seed", "other"),
    [
        (None, range(1, 3), "seed", "3.0"),
        (None, range(1, 13), "constant", "3.0"),
        ("loss", range(1, 3), "constant", "sgd"),
        ("loss", range(1, 13), "seed", "3.0"),
    ],
)
def test_a_forgotten_column_is_named_wherever_it_shows(values, steps, seed, other):
    curves = [(f"{width},0.1,0", steps, width) for width in 2 ** np.arange(9)] + [
        (f"256,{other},0", steps, 9)
    ]
    with pytest.raises(lampost.InputError, match=r"differ in lr .* --ignore"):
        from_text(f"width,lr,{seed},t,loss {rows(*curves)}", "width,t", values)
    cube = imported("t.csv", "width,t", values, ignore="lr")
    assert cube.loss.sel(width=256, t=1).values.tolist() == [257, 10]


def test_a_forgotten_size_with_many_values_but_no_measurement_that_ties():
    sizes = [10, 20, 20, 50, 50, 70, 100, 100, 200, 200, 500, 900]
    table = pd.DataFrame({"n": np.arange(12) // 2, "size": sizes, "y": np.arange(12) / 7})
    with pytest.raises(lampost.InputError, match="differ in size"):
        imported(table, "n")
    assert imported(table.assign(size=[1, 0.98, *[1] * 9, 0.97]), "n")["size"].shape == (6, 2)


def test_a_forgotten_column_after_many_rows_or_between_steps():
    table = pd.DataFrame({"n": np.arange(30_000) // 2, "opt": "adam", "y": np.arange(30_000) / 7})
    table.loc[29_999, "opt"] = "sgd"
    with pytest.raises(lampost.InputError, match=r"row 29998 and row 29999: .* differ in opt"):
        imported(table, "n", whole="")
    with pytest.raises(lampost.InputError, match="differ in batch"):
        from_text("batch,t,loss " + rows((2, range(2, 30, 2), 0), (4, range(1, 30, 2), 1)), "t")


@pytest.mark.parametrize("name", ["step", "tokens", "width"])
def test_a_restart_is_one_curve_under_any_name(name):
    cube = from_text(
        f"n,{name},loss " + rows((1, range(1, 8), 99), (1, range(4, 10), 0), (2, range(1, 10), 0)),
        f"n,{name}",
    )
    assert cube[name].whole and cube.loss.values.tolist()[0] == [99 * (t < 4) + 1 / t for t in range(1, 10)]
    assert "4 rows logged again" in str(cube.notes)


@pytest.mark.parametrize(
    "text",
    [
        "n,t,loss " + rows((1, range(1, 9), 9), (1, range(1, 15), 0)),  # it began again, or another run did
        "n,seed,t,loss " + rows(("1,0", range(1, 15), 9), ("1,0", range(1, 15), 0)),
        "n,t,loss " + rows((1, [1, 2, 3], 9), (1, [3, 4], 0)),  # these may be depths
    ],
)
def test_what_may_be_a_restart_or_a_repeat_is_refused(text):
    with pytest.raises(
        lampost.InputError, match=r"row 2 and row \d+ .*--duplicates restart .*--duplicates repeat"
    ):
        from_text(text, "n,t")
    assert imported("t.csv", "n,t", duplicates="restart").loss.sel(t=3).item() == 1 / 3
    assert imported("t.csv", "n,t", duplicates="repeat").loss.count() == text.strip().count(" ")


@pytest.mark.parametrize(
    ("word", "state"), [("nan", 5), ("diverged", 5), ("inf", 5), ("OOM", 4), ("#DIV/0!", 4)]
)
def test_a_step_logged_again_as_a_word_loses_its_number(word, state):
    cube = from_text(
        f"n,seed,t,loss {rows(('1,0', [1, 2, 3, 4], 0), ('2,0', [1, 2, 3], 0))}2,0,3,{word} ", "n,t"
    )
    assert not np.isfinite(cube.loss[1, 2]) and cube.loss[1, 1] == 0.5
    assert cube.status_measured.values.tolist() == [[1] * 4, [5] * 4 if state == 5 else [1, 1, 4, 2]]


def test_a_nan_is_a_divergence_unless_a_number_follows():
    assert from_text("t,y 1,2 2,nan 3,1 4,", "t", whole="t").status_measured.values.tolist() == [1, 2, 1, 2]
    assert from_text("n,y 1,2 2,nan 3,inf 4,", "n").status_measured.values.tolist() == [1, 5, 1, 2]
    assert imported(pd.DataFrame({"n": [1, 2], "y": [2, np.nan]}), "n").status_measured.values.tolist() == [
        1,
        5,
    ]


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(2, 11), max_size=2), min_size=1, max_size=3))
def test_restarts_anywhere_leave_each_steps_last_number(tmp_path_factory, restarts):
    steps = [(n, t) for n, starts in enumerate(restarts) for start in [0, *starts] for t in range(start, 12)]
    table = pd.DataFrame(steps, columns=["n", "t"]).assign(y=np.arange(len(steps)) + 0.5)
    cube = lampost.import_runs(table, "n,t", store=tmp_path_factory.mktemp("cube"))
    np.testing.assert_array_equal(cube.y, table.groupby(["n", "t"]).y.last().unstack())


def test_a_forgotten_rate_that_is_new_in_every_run():
    rates = [(width, each / width) for width in (10, 17) for each in (1, 3)]
    table = pd.DataFrame([(*each, sum(each)) for each in rates], columns=["n", "lr", "loss"])
    with pytest.raises(lampost.InputError, match="differ in lr"):
        imported(table, "n", "loss")
    with pytest.raises(lampost.InputError, match="differ in lr"):
        from_text("n,lr,t,loss " + rows(*((f"{n},{lr}", range(1, 13), lr) for n, lr in rates)), "n,t")
    assert imported(table.assign(seed=[0, 1, 0, 1]), "n", "loss").loss.shape == (2, 2)
    with pytest.raises(lampost.InputError, match="differ in lr"):
        imported(table.assign(lr=table.lr**3), "n")


def test_rounded_measurements_that_tie_are_no_forgotten_setting():
    table = pd.DataFrame({"n": np.arange(12) // 4, "seed": np.arange(12) % 4, "loss": np.arange(12) / 7})
    accuracy = np.array([1, 2, 2, 3, 3, 1, 2, 2, 3, 3, 1, 2]) / 100 + 0.9
    assert imported(table.assign(accuracy=accuracy), "n").accuracy.shape == (3, 4)
    with pytest.raises(lampost.InputError, match="differ in lr"):
        imported(table.assign(lr=np.where(table.seed < 2, 0.1, 0.2)), "n")


def test_a_short_curve_with_a_name_of_its_own_is_one_run(cli):
    cube = from_text("run,n,t,y a,1,1,3 a,1,10,2 a,1,100,nan b,2,1,3 b,2,10,2 b,2,100,1 ", "n,t")
    assert cube.t.whole and cube.status_measured.values.tolist() == [[5] * 3, [1] * 3]
    out = cli("status", "c.zarr")[1]
    assert "1 done, 1 diverged (each a curve along t)" in out and "at n=1: y is not finite from t=100" in out


@pytest.mark.parametrize("values", [np.arange(1, 13), np.arange(8, 400, 8), np.geomspace(1e-4, 1, 25)])
@pytest.mark.parametrize("place", [4, -1])
def test_a_nan_in_a_sweep_that_looks_like_a_curve_costs_only_its_own_setting(values, place):
    table = pd.MultiIndex.from_product([[0, 1], values], names=["seed", "x"]).to_frame(index=False)
    is_lost = (table.x == values[place]) & (table.seed == 1)
    table.assign(y=(3 / table.x).mask(is_lost)).to_csv("t.csv", index=False, na_rep="nan")
    cube = imported("t.csv", "x")
    assert cube.status_measured.values.T.ravel().tolist() == np.where(is_lost, 5, 1).tolist()
    for source in ("t.csv", pd.read_csv("t.csv"), cube):
        (found,) = lampost_analysis.fit_law(source, fit="y ~ a / x", bootstrap=0).groups
        assert [each.reason for each in found.left_out] == ["diverged (1 of 2)"]
        assert found.left_out[0].at["x"] == pytest.approx(values[place])


def test_a_nan_in_a_sweep_over_several_files_costs_only_its_own_run():
    for name in "ab":
        Path(f"{name}.csv").write_text("depth,y\n1,4.5\n2,3.5\n3,2.5\n4,nan\n")
    assert imported("*.csv").status_measured.values.tolist() == [[1, 1, 1, 5]] * 2


@pytest.mark.parametrize(("steps", "last"), [(100, 100), (12, 7)])
def test_a_long_curve_and_one_that_stops_at_its_nan_diverge_whole(steps, last):
    text = rows((1, range(1, steps + 1), 0), (2, range(1, last), 0))
    cube = from_text(f"n,t,y {text}2,{last},nan ", "n,t")
    assert cube.t.whole and cube.status_measured.values.tolist() == [[1] * steps, [5] * steps]


@pytest.mark.parametrize("steps", [12, 14, 104])
def test_steps_between_validations_and_after_the_last_are_no_divergence(steps):
    table = pd.DataFrame({"t": range(1, steps + 1), "train": 2.5})
    table["val"] = (3 / table.t).where(table.t % 3 == 0)
    cube = imported(table, "t")
    assert cube.t.whole and (cube.status_measured == 1).all()
    table.to_csv("t.csv", index=False, na_rep="nan")
    (found,) = lampost_analysis.fit_law("t.csv", fit="val ~ a / t", bootstrap=0).groups
    assert len(found.points) == steps // 3
    table.loc[steps // 3 * 3 - 1, "val"] = np.nan
    assert (imported(table, "t", whole="t").status_measured == 5).all()


def test_a_name_for_each_run_hides_no_forgotten_rate():
    rates = [(f"run{at},{at // 2},{lr}", range(1, 13), lr) for at, lr in enumerate([0.11, 0.12, 0.13, 0.14])]
    with pytest.raises(lampost.InputError, match="differ in lr"):
        from_text("run,n,lr,t,loss " + rows(*rates), "n,t")
    with pytest.raises(lampost.InputError, match="differ in lr"):
        from_text("seed,n,lr,loss 71,1,0.002,3 24,1,0.3,4 93,2,0.04,5 18,2,0.05,6 ", "n")


def test_short_curves_beside_a_nan_still_share_their_noise_and_the_diverged_one_has_no_end():
    text = rows(*((n, range(1, 13), 8 / n) for n in (1, 2, 4)), (8, range(1, 12), 9))
    cube = from_text(f"n,t,y {text}8,12,nan ", "n,t")
    for source in ("t.csv", cube):
        (found,) = lampost_analysis.fit_law(source, fit="last(y) ~ E + A / n + 0 * t", bootstrap=0).groups
        assert found.constants["A"].value == pytest.approx(8)
    tabled = runs.table_runs(pd.read_csv("t.csv"), ["y"], ["n", "t"])
    for found in (tabled, runs.cube_runs(cube, ["y"])):
        assert found.run.tolist() == np.repeat(range(4), 12).tolist() and found.is_usable.sum() == 47
