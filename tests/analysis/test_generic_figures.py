"""The figures that every cube gets, on any kind of grid."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toy_cubes import bowl, grid

from lampost.status import Status
from lampost_analysis import figures
from lampost_analysis.sections import Needs
from lampost_analysis.sections.bayesian_network.truth import joined

HOSTILE = r"<script>alert(1)</script> $\bad{ `x`"


def new_axes():
    return matplotlib.figure.Figure().add_subplot()


@pytest.mark.parametrize(
    "axes",
    [
        {
            "width": xr.DataArray([100, 10, 10], dims="pair"),
            "x": xr.DataArray([1.0, 3, 2], dims="pair"),
            "kind": ["a", "b"],
        },
        {"width": [10, 100], "x": 0.3, "kind": [HOSTILE, "_b", "c"]},
        {"width": [10, 100], "x": [-1e200, 0.0, 1.0, 1.3e154]},
    ],
    ids=["zip", "text", "infinite"],
)
@pytest.mark.parametrize("name", ["slice_curves", "heat_map", "method_difference"])
def test_figures_draw_only_finished_cells_of_any_grid(axes, name):
    cube = grid(methods=["exact", "conjecture"], **axes)
    cube["status_exact"].values.flat[-1] = Status.PENDING
    cube["loss"].values.flat[-1] = 12345.0
    ax = new_axes()
    data = getattr(figures, name)(cube, ax)
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() and ax.get_ylabel()
    assert set(data["loss"].dropna()) == set(cube["loss"].values.flat[:-1])


def test_a_figure_takes_its_axes_by_name_and_finds_the_filled_slice():
    cube = bowl(kind=["a", "b", "c"])
    cube["status_exact"].loc[{"kind": ["a", "b"]}] = Status.PENDING
    ax = new_axes()
    figures.slice_curves(cube, ax, along="width", by="x")
    assert ax.get_title() == "kind = c" and ax.get_xscale() == "log"
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[10, 0.14], [100, 0.05], [1000, 0.041]])


@pytest.mark.parametrize("name", ["slice_curves", "method_difference"])
def test_no_line_joins_zip_rows_that_share_a_value(name):
    rows = {"width": [10, 100, 10, 100], "x": [0.1, 0.1, 0.9, 0.9]}
    cube = grid(**{name: xr.DataArray(values, dims="row") for name, values in rows.items()})
    getattr(figures, name)(cube, ax := new_axes(), along="width")
    drawn = [line for line in ax.lines if len(line.get_xdata())]
    assert drawn and all(line.get_linestyle() == "None" and line.get_marker() != "None" for line in drawn)


def test_a_heat_map_tells_the_rows_of_a_zip_apart():
    rows = {"x": [0.9, 0.1, 0.9], "kind": ["a", "a", "b"]}
    cube = grid(width=[10, 100], **{name: xr.DataArray(values, dims="row") for name, values in rows.items()})
    figures.heat_map(cube, ax := new_axes(), x="width", y="x")
    assert ax.get_ylabel() == "x,  kind"
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["$0.9$, a", "$0.1$, a", "$0.9$, b"]
    np.testing.assert_allclose(ax.collections[0].get_array()[:, 0], [0.46, 0.14, 0.46])


def test_figures_avoid_an_axis_that_the_variable_ignores():
    ax = new_axes()
    figures.heat_map(bowl(kind=list("abcdefgh"), x=[0.1, 0.2]), ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width  $N$", "x")
    with pytest.raises(Needs, match="varies"):
        figures.heat_map(bowl(), new_axes(), variable="loss_conjecture")


def test_a_network_report_draws_every_depth_however_many():
    table = pd.DataFrame({"depth": range(12), "gain": 1.0, "gain_se": 0.1})
    assert [each.label for each in joined(table, "gain", "depth", str)] == list(map(str, range(12)))
