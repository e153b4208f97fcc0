"""Figures of any slice: the numbers that are drawn, and what is said of the rest."""

import numpy as np
import pandas as pd
import pytest
from drawing import curves, measured, new_axes, plot, training
from toy_cubes import bowl, grid

import lampost
from lampost import InputError
from lampost.status import Status
from lampost_analysis import explore, figures, query
from lampost_analysis.plotting.picture import picture
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.plotting.view import View


def test_an_expression_or_a_derived_coordinate_is_either_axis():
    table = figures.plot(bowl(), ax := new_axes(), y="loss", x="1 / width", by="x", sel={"x": [0.1, 0.3]})
    exact = [line.get_xydata() for line in curves(ax) if line.get_linestyle() == "-"]
    inverse = np.array([0.1, 0.01, 0.001])
    np.testing.assert_allclose(exact, [np.c_[inverse, inverse + 0.04], np.c_[inverse, inverse]])
    assert (ax.get_xlabel(), ax.get_xscale()) == ("$1/N$", "log") and len(ax.containers) == 2
    assert {"loss_conjecture", "loss_mc_se", "product", "status_exact"} <= {*table}

    figures.slice_curves(bowl(), ax := new_axes(), variable="product", along="width", by="x")
    np.testing.assert_allclose(curves(ax)[1].get_xydata(), [[10, 2], [100, 20], [1000, 200]])
    table = figures.slice_curves(bowl(), ax := new_axes(), along="product", by="width")
    np.testing.assert_allclose(curves(ax)[2].get_xdata(), [10, 20, 30, 40, 50])


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("1 / (width * x)", r"$1/\left(N\,x\right)$"),
        ("(width - (x + 1)) ** 2", r"$\left(N - \left(x + 1\right)\right)^{2}$"),
        ("abs(loss - loss_mc)", r"$\left|\mathcal{L} - {\mathcal{L}}^{\mathrm{mc}}\right|$"),
        ("width % 3", r"$N\ \mathrm{mod}\ 3$"),
    ],
)
def test_an_expression_is_labelled_in_symbols_with_its_brackets(text, label):
    figures.plot(bowl(), ax := new_axes(), y=text, x="width")
    assert ax.get_ylabel() == label


def test_a_heat_map_over_a_derived_coordinate_puts_each_row_at_its_own_places():
    figures.heat_map(bowl(), ax := new_axes(), x="product", y="width")
    mesh = ax.collections[0]
    edges = mesh.get_coordinates()[::2, :, 0]
    products = np.outer([10, 100, 1000], [0.1, 0.2, 0.3, 0.4, 0.5])
    assert (edges[:, :-1] < products).all() and (products < edges[:, 1:]).all()
    np.testing.assert_allclose(mesh.get_array()[::2], bowl()["loss"].transpose("width", "x"))


def test_an_optimum_is_drawn_and_one_on_the_edge_is_ringed():
    places, centres = np.arange(5.0), np.array([1.0, 3, 9])
    cube = measured(("c", "p"), (places - centres[:, None]) ** 2, c=centres, p=places)
    table = figures.plot(cube, ax := new_axes(), y="p_at_min_loss", x="c", reduce="argmin:p")
    assert curves(ax)[0].get_ydata().tolist() == [1, 3, 4] and ax.get_ylabel() == "p at min loss"
    assert ax.lines[1].get_xydata().tolist() == [[9, 4]] and "edge" in table.attrs["notes"][0]


def imported(tmp_path, rows, axes):
    return lampost.import_runs(pd.DataFrame(rows), axes=axes, store=tmp_path / "runs.zarr")


def test_an_optimum_is_that_of_the_means_and_not_of_a_lucky_seed(tmp_path):
    losses = {0.001: [1.0, 3], 0.01: [1.1, 1.1], 0.1: [3, 1.0]}
    rows = [
        {"width": width, "lr": lr, "seed": seed, "loss": loss}
        for width in (64, 128)
        for lr, pair in losses.items()
        for seed, loss in enumerate(pair)
    ]
    cube = imported(tmp_path, rows, ["width", "lr"])
    for y, best in (("lr_at_min_loss", 0.01), ("loss", 1.1)):
        figures.plot(cube, ax := new_axes(), y=y, x="width", reduce="argmin:lr")
        assert curves(ax)[0].get_ydata().tolist() == [best, best] and "2 repeats" in ax.get_title()


def test_reductions_are_taken_in_order_and_scattered_runs_in_groups(tmp_path):
    rows = [
        {"N": n, "lr": lr / n, "step": step, "loss": (lr - 2) ** 2 + 1 / n + (step == 1) * -lr}
        for n in (1, 10, 100)
        for lr in (1, 2, 3.5)
        for step in (1, 2)
    ]
    imported(tmp_path, rows, ["N", "lr", "step"])
    cube = tmp_path / "runs.zarr"
    plot(
        cube,
        "--y",
        "loss",
        "--x",
        "N",
        "--reduce",
        "last:step",
        "--reduce",
        "argmin:lr",
        "--out",
        tmp_path / "a.csv",
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")["loss"], [1, 0.1, 0.01])
    runs = measured("run", [4.0, 3, 2, 1], N=("run", [20, 10, 10, 20]), lr=("run", [1, 2, 3, 4]))
    figures.plot(runs, ax := new_axes(), y="lr_at_min_loss", x="N", reduce="argmin:lr")
    assert ax.lines[0].get_xydata().tolist() == [[10, 3], [20, 4]]


def test_a_setting_with_a_diverged_repeat_is_no_healthy_point():
    cube = training(np.r_[10.0 ** np.arange(1, 33), [np.nan] * 3])
    table = figures.plot(cube, ax := new_axes(), x="step", by="lr")
    assert len(curves(ax)) == 2 and ax.get_ylim()[1] < 4
    assert "lr = $1$: diverged (1 of 2)" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert table.query("lr == 1")["loss"].isna().all()
    figures.plot(cube, ax := new_axes(), x="lr", sel={"step": 2})
    (mark,) = (line for line in ax.lines if line.get_gid() == "diverged")
    assert mark.get_xdata().tolist() == [1] and np.isnan(curves(ax)[0].get_ydata()[-1])


@pytest.mark.parametrize("state", [Status.DIVERGED, Status.DONE])
def test_a_curve_that_blows_up_does_not_squash_the_others(state):
    table = figures.plot(
        training(10.0 ** np.arange(1, 36), state).isel(repeat=1), ax := new_axes(), x="step", by="lr"
    )
    assert len(curves(ax)) == 3 and 3.3 < ax.get_ylim()[1] < 4 and table["loss"].max() == 1e35
    assert (curves(ax)[2].get_linestyle() == ":") == (state == Status.DIVERGED)


def test_curves_that_only_differ_in_size_are_all_shown():
    sizes = np.geomspace(1, 1e4, 20)
    for values in ([sizes**-power for power in (0.5, 1, 4)], [sizes * 0 + 1, sizes * 0 + 1e9, sizes**0.5]):
        figures.plot(measured(("k", "n"), values, k=[1, 2, 3], n=sizes), ax := new_axes(), x="n", by="k")
        assert ax.get_ylim()[0] < np.min(values) and np.max(values) < ax.get_ylim()[1]


def test_a_whole_runs_variable_is_reduced_along_the_steps_too():
    cube = training(1.0, Status.DONE)
    cube["sharpness"] = (("lr", "repeat"), np.ones((3, 2)), {"method": "measured", "estimates": "sharpness"})
    table = figures.plot(cube, new_axes(), y="sharpness", x="step", reduce="mean:lr")
    assert table["sharpness"].tolist() == [1] * 40


def test_a_variable_computed_from_another_is_not_taken_for_it():
    cube = measured("a", [1.0, 2], a=[1, 2])
    cube["excess"] = (cube.loss - 0.5).assign_attrs(cube.loss.attrs)
    for name, values in (("excess", [0.5, 1.5]), ("loss", [1, 2])):
        figures.plot(cube, ax := new_axes(), y=name)
        assert ax.get_ylabel() == name and [each.get_ydata().tolist() for each in curves(ax)] == [values]


def test_a_data_array_is_drawn_and_an_empty_selection_refused():
    cube = measured("a", [1.0, 2], a=[1, 2])
    assert figures.plot(cube.loss, new_axes())["loss"].tolist() == [1, 2]
    for show in (lambda part: figures.plot(part, new_axes()), explore):
        with pytest.raises(InputError, match="no value of a"):
            show(cube.sel(a=slice(5, 9)))


@pytest.mark.parametrize("labels", [[0.9, 0.99999, 0.999999], [0.5, 0.99999], [1.23451, 1.23452, 2.5]])
def test_labels_have_the_digits_that_tell_them_apart(labels):
    cube = measured(("b", "n"), np.ones((len(labels), 2)), b=labels, n=[1, 2])
    assert picture(Reader(cube), View(x="n", by=("b",))).chart.names == [f"b = ${each}$" for each in labels]
    assert picture(Reader(cube), View(x="n", map="b")).chart.yticks == [f"${each}$" for each in labels]


def test_the_best_prior_variance_is_drawn_against_nu():
    nus = np.array([0.5, 2, 4])
    cube = grid(
        "deep_linear", ["exact"], nu=nus, sigma2="optimal", depth=1, width=10_000, n_data=10_000, alpha0=0.5
    )
    figures.plot(cube, ax := new_axes(), y="sigma2_realised", x="nu")
    np.testing.assert_allclose(curves(ax)[0].get_xydata(), np.c_[nus, nus**0.5], rtol=1e-3)


def test_repeats_are_a_mean_and_a_band_and_a_failed_one_is_told():
    cube = measured(("a", "repeat"), [[1.0, 3, 5], [2, 4, 99]], a=[1, 2], repeat=[0, 1, 2])
    cube["status_measured"][1, 2] = Status.FAILED
    table = figures.plot(cube, ax := new_axes())
    np.testing.assert_allclose(table[["loss", "loss_se", "loss_count"]], [[3, 2 / 3**0.5, 3], [3, 1, 2]])
    assert {2, 4} <= {*ax.collections[0].get_paths()[0].vertices[:, 1]} and "lack" in table.attrs["notes"][0]
    assert figures.plot(cube, new_axes(), x="a", by="repeat")["loss"].count() == 5


def test_a_variable_of_a_whole_run_gets_no_step():
    cube = measured(("a", "step"), np.ones((2, 3)), a=[1, 2], step=[1, 10, 100])
    cube["last"] = ("a", [5.0, 6.0], {"method": "measured", "output": "last", "estimates": "last"})
    table = figures.plot(cube, ax := new_axes(), y="last")
    assert table["last"].tolist() == [5, 6] and "step" not in table and not ax.get_title()


def test_scattered_runs_are_points_or_lines_by_a_coordinate():
    cube = measured("run", [4.0, 3, 2, 1], N=("run", [20, 10, 10, 20]), D=("run", [5, 5, 50, 50]))
    figures.plot(cube, ax := new_axes(), x="N", by="D")
    assert [line.get_xydata().tolist() for line in curves(ax)] == [[[10, 3], [20, 4]], [[10, 2], [20, 1]]]
    for x in ("N", "N * D"):
        figures.plot(cube, ax := new_axes(), x=x)
        assert not curves(ax) and len(ax.lines[0].get_xdata()) == 4
    figures.plot(cube, ax := new_axes(), x="N", map="D")
    assert np.argsort(ax.collections[0].get_facecolors()[:, 1]).tolist() == [3, 2, 1, 0]


def test_what_is_not_drawn_is_counted_by_cause_and_breaks_the_line():
    cube = measured("a", [1, 10, np.inf, -1, np.nan, 7, 7, 7, 100], a=np.arange(9))
    cube["status_measured"][5:8] = [Status.PENDING, Status.FAILED, Status.SKIPPED]
    table = figures.plot(cube, ax := new_axes(), yscale="log")
    np.testing.assert_array_equal(curves(ax)[0].get_ydata(), [1, 10, *[np.nan] * 5, 100])
    assert table.attrs["notes"] == [
        "Not drawn of loss: 1 pending, 1 failed, 1 NaN, 1 infinite or huge, 1 not positive on a log scale."
    ]
    cube["status_measured"][:] = Status.PENDING
    with pytest.raises(InputError, match=r"nothing to draw.*9 pending"):
        figures.plot(cube, new_axes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "los"}, "Did you mean 'loss'"),
        ({"x": "width ^ 2"}, r"with \*\*"),
        ({"y": "kind"}, "is text"),
        ({"by": "product"}, "depends on"),
        ({"by": "kind"}, "one value"),
        ({"x": "x", "by": "x"}, "different axes"),
        ({"x": "x", "along": "width"}, "does not vary"),
        ({"by": "x", "map": "width"}, "one of them"),
        ({"y": "x_at_min_loss"}, "needs a reduction"),
        ({"x": "product", "reduce": "min:x"}, "takes away x"),
        ({"sel": {"width": 11}}, "Nearest: 10 and 100"),
        ({"where": "width > 5000"}, "leaves none"),
        ({"x": "width", "xlim": (0, 10), "xscale": "log"}, "positive"),
    ],
)
def test_a_bad_request_is_refused_by_cause(options, message):
    with pytest.raises(InputError, match=message):
        figures.plot(bowl(), new_axes(), **options)


def test_scales_start_sensibly():
    cube = measured("step", [9.0, 5, 0.5, 0.05, 0.005], step=[0, 1, 10, 100, 1000])
    figures.slice_curves(cube, ax := new_axes())
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_title()) == ("log", "log", "Not drawn: step = 0")
    table = figures.plot(cube, ax := new_axes(), xlim=(0, 100), ylim=(0, None))
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "linear") and not table.attrs["notes"]


@pytest.mark.parametrize(("zeros", "scale"), [(1, "log"), (30, "linear")])
def test_a_rare_zero_does_not_flatten_a_power_law(zeros, scale):
    size = np.arange(1, 101)
    cube = measured("size", np.where(size > 100 - zeros, 0, size**-2.0), size=size)
    table = figures.plot(cube, ax := new_axes())
    assert ax.get_yscale() == scale and ("1 not positive" in str(table.attrs["notes"])) == (scale == "log")


def test_an_axis_is_not_held_at_zero_unless_only_that_is_finished():
    cube = measured(("noise", "a"), np.ones((2, 3)), noise=[0, 0.25], a=[1, 2, 3])
    assert picture(Reader(cube), View(x="a")).cut.view.sel == {"noise": "0.25"}
    cube["status_measured"][1, 0] = Status.PENDING
    assert picture(Reader(cube), View(x="a")).cut.view.sel == {"noise": "0"}


def test_one_point_is_drawn():
    figures.plot(bowl(width=10, x=0.3), ax := new_axes(), alone=True)
    assert ax.lines[0].get_xydata().tolist() == [[10, 0.1]] and ax.lines[0].get_marker() != "None"


def test_an_expression_of_two_methods_has_the_state_that_a_query_gives_it():
    cube = measured(("lr",), [1.0, 2.0, 3.0], lr=[1, 2, 3])
    cube["other"] = (
        "lr",
        [1.0, np.nan, np.nan],
        {"method": "second", "output": "other", "estimates": "other"},
    )
    cube["status_second"] = ("lr", np.array([Status.DONE, Status.FAILED, Status.PENDING], np.uint8))
    cube["status_measured"][1:] = Status.DIVERGED
    drawn = figures.plot(cube, new_axes(), y="loss - other", x="lr")
    asked = query(cube, compute="gap = loss - other", variables="gap")
    assert drawn["status"].tolist() == asked.iloc[:, -1].tolist() == ["done", "failed", "pending"]
