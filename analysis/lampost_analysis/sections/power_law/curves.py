"""The error along one axis: the theory as lines, real matrices as points."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from lampost_analysis.sections import (
    Figure,
    Needs,
    Part,
    axes,
    describe,
    figure,
    label,
    scale,
    section,
    series,
    spread,
)
from lampost_analysis.sections.power_law.results import SIZES, errors, is_limited, leading_output, other_axes

_MOST_CURVES = 5


def _cells(cube: xr.Dataset, output: str, simulated: bool) -> pd.DataFrame:
    if simulated or f"{output}_limit" not in cube:
        with contextlib.suppress(Needs):
            return errors(cube, output, "mc", "mc_se", "limit")
        return errors(cube, output, "mc", "mc_se").assign(limit=np.nan)
    return errors(cube, output, "limit").assign(mc=np.nan, mc_se=np.nan)


@figure
def power_law_curves(
    cube: xr.Dataset,
    ax: Axes,
    *,
    output: str = "test_error",
    along: str = "n_data",
    by: str | None = None,
    simulated: bool = False,
) -> pd.DataFrame:
    """`output` along an axis, for some values of `by`, in the cells that have theory or that were `simulated`.

    The other axes are fixed as the title says: sizes at their largest, and the rest at their first value.
    """
    if missing := [name for name in (along, by) if name and name not in axes(cube)]:
        raise Needs(f"an axis of `{missing[0]}`")
    rows, fixed = _cells(cube, output, simulated), {}
    for name in other_axes(cube, along, by or ""):
        fixed[name] = rows[name].max() if name in (*SIZES, "n_modes") else rows[name].iloc[0]
        rows = rows[rows[name] == fixed[name]]
    rows = rows[is_limited(rows[along])].sort_values(along)
    families = rows[by] if by else pd.Series(0, rows.index)
    chosen = spread(sorted(set(families)), _MOST_CURVES)
    for index, value in enumerate(chosen):
        line, text = rows[families == value], describe(cube, {by: value}) if by else None
        ax.plot(
            line[along],
            line.limit,
            color=f"C{index}",
            label=text,
            marker="_" if simulated else "",
            markersize=14,
        )
        if line.mc.notna().any():
            ax.errorbar(line[along], line.mc, line.mc_se.replace(np.inf, 0), linestyle="", **series(index))
    rows = rows[families.isin(chosen)]
    values = pd.concat([rows.limit, rows.mc])
    ax.set(xscale=scale(rows[along]), yscale="log" if values.between(1e-300, 1e300).any() else "linear")
    ax.set(xlabel=label(cube, along), ylabel=output.replace("_", " "), title=describe(cube, fixed))
    if by:
        ax.legend()
    return rows[[*axes(cube), "limit", "mc", "mc_se"]].dropna(axis="columns", how="all")


def numeric_axes(cube: xr.Dataset) -> list[str]:
    """The sizes first, and then the longest."""
    names = [name for name in axes(cube) if cube[name].dtype.kind in "iuf"]
    return sorted(names, key=lambda name: (cube[name].size < 4, name not in SIZES, -cube[name].size))


def curve_figure(cube: xr.Dataset, output: str, along: str, by: str, simulated: bool = False) -> Figure:
    """The figure of one error along an axis, with its caption and its file's name."""
    shown = (
        "Lines are the theory" + ", and points are means over real matrices with standard errors" * simulated
    )
    caption = f"The {output.replace('_', ' ')} along `{along}`{f', by `{by}`' if by else ''}. {shown}."
    options = {"output": output, "along": along, "by": by, "simulated": simulated}
    name = "_".join([output, *["simulated"] * simulated, "along", along, *(["by", by] if by else [])])
    return Figure(power_law_curves, caption, options, name)


@section("Learning curves")
def learning_curves(cube: xr.Dataset) -> Iterator[Part]:
    """The section that draws the error along the grid's numeric axes."""
    if not (numeric := numeric_axes(cube)):
        raise Needs("a numeric axis, such as `n_data` or `width`")
    yield (
        r"Ridge regression on $P$ Gaussian samples, through $N$ random linear features if `width` is given. In a "
        r"power law, mode $k$ has the variance $k^{-a}$ and carries $k^{-1-2ar}$ of the labels' variance, for "
        r"capacity $a$ and source $r$. Without ridge or noise the test error then falls as $P^{-2a\min(r, 1)}$ when "
        r"data are the limit, and as $N^{-2a\min(r, 1/2)}$ when width is. A line breaks off where the error is "
        r"infinite, as at $N = P$ without a ridge, or zero."
    )
    output = leading_output(cube)
    for along in [name for name in numeric if name in SIZES or name == numeric[0]]:
        others = sorted(other_axes(cube, along), key=lambda name: (name != "source", name not in SIZES))
        for by in others[: 2 if along == numeric[0] else 1] or [""]:
            yield curve_figure(cube, output, along, by)
