"""An error along one axis, for several values of another: the limit as lines, the simulation as points."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from lampost_analysis.sections import Figure, Needs, axes, describe, figure, label, scale, series, spread
from lampost_analysis.sections.kernel_shared.results import (
    OUTPUTS,
    at_largest_size,
    free_dimensions,
    simulated,
    theory,
)

_PREFERRED = ("psi", "width", "phi", "n_data", "n_input", "gamma", "learning_rate")
_MOST_CURVES = 5


def free_axes(cube: xr.Dataset) -> dict[str, str]:
    """The parameters that vary along a free dimension, each with that dimension."""
    return {name: dimension for name, dimension in axes(cube).items() if dimension in free_dimensions(cube)}


def main_axis(cube: xr.Dataset) -> str:
    """Time if it varies, and else the longest numeric axis."""
    numeric = [name for name in free_axes(cube) if cube[name].dtype.kind in "iuf"]
    if not numeric:
        raise Needs("a numeric axis, such as `psi`, `phi` or `gamma`")
    order = [*_PREFERRED, *numeric]
    return max(numeric, key=lambda name: (name == "steps", cube[name].size, -order.index(name)))


def _tables(cube: xr.Dataset, output: str, along: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    limits = points = None
    with contextlib.suppress(Needs):
        limits = at_largest_size(cube, theory(cube, output, along))
    with contextlib.suppress(Needs):
        points = at_largest_size(cube, simulated(cube, output, False))
    some = limits if limits is not None else points
    if some is None or some.empty:
        raise Needs(f"finished cells of `{output}`")
    none = some.head(0).assign(limit=0.0, mc=0.0, mc_se=0.0)
    return none if limits is None else limits, none if points is None else points


def _anchor(table: pd.DataFrame, fixed: list[str]) -> pd.Series:
    """A row of the slice with the most and largest cells; of those, a middle one with the least ridge."""
    if fixed:
        sizes = table.n_data if "mc" in table else 1
        counts = table.assign(size=sizes).groupby(fixed)["size"].transform("sum")
        table = table[counts == counts.max()]
        table = table[table.gamma == table.gamma.min()].drop_duplicates(fixed).sort_values(fixed)
    return table.iloc[len(table) // 2]


def _abscissa(cube: xr.Dataset, rows: pd.DataFrame, along: str) -> tuple[pd.Series, str]:
    if along in ("psi", "width") and "psi" in cube.coords and axes(cube)[along] not in cube.phi.dims:
        return rows.true_phi / rows.true_psi, r"hidden units per sample  $n_1/m = \phi/\psi$"
    return rows[along], "gradient steps  $t$" if along == "steps" else label(cube, along)


@figure
def kernel_error_curves(
    cube: xr.Dataset, ax: Axes, *, output: str = "test_error", along: str | None = None, by: str | None = None
) -> pd.DataFrame:
    """`output` along an axis, with a curve for some values of `by`. Other axes are fixed as the title says."""
    along, homes = along or main_axis(cube), axes(cube)
    if missing := [name for name in (along, by) if name and name not in homes]:
        raise Needs(f"an axis of `{missing[0]}`")
    limits, points = _tables(cube, output, along)
    fixed = [name for name in free_dimensions(cube) if name not in (homes[along], homes.get(by or ""))]
    anchor = _anchor(points if len(points) else limits, fixed)
    limits, points = (rows[(rows[fixed] == anchor[fixed]).all(axis=1)] for rows in (limits, points))
    family = homes[by] if by else "kernel"
    chosen = spread(sorted(set(points[family])), _MOST_CURVES)
    chosen += spread(sorted(set(limits[family]) - set(chosen)), _MOST_CURVES - len(chosen))
    limits, points = (rows[rows[family].isin(chosen)].sort_values(along) for rows in (limits, points))
    both = pd.concat([limits, points])
    for index, value in enumerate(sorted(chosen)):
        line, dots, rows = (table[table[family] == value] for table in (limits, points, both))
        members = {name: rows[name].iloc[0] for name, home in homes.items() if by and home == family}
        text = describe(cube, members) or None
        ax.plot(
            _abscissa(cube, line, along)[0], line.limit, color=f"C{index}", label=text if len(line) else None
        )
        if len(dots):
            x, legend = _abscissa(cube, dots, along)[0], None if len(line) else text
            ax.errorbar(
                x, dots.mc, dots.mc_se.replace(np.inf, 0), linestyle="", label=legend, **series(index)
            )
    x, name = _abscissa(cube, both, along)
    if scale(x[x > 0]) == "log":
        ax.set_xscale("log") if (x > 0).all() else ax.set_xscale("symlog", linthresh=x[x > 0].min())
    if x.max() > 10 * x.min():
        ax.xaxis.set_minor_formatter(NullFormatter())
    _frame(ax, pd.concat([limits.limit, points.mc]))
    title = describe(cube, {name: anchor[name] for name, home in homes.items() if home in fixed})
    ax.set(
        xlabel=name,
        ylabel=f"{OUTPUTS[output]}  {label(cube, _variable(cube, output)).split('  ')[-1]}",
        title=title,
    )
    if by:
        ax.legend()
    return both[[name for name in (*homes, "limit", "mc", "mc_se") if name in both]]


def _variable(cube: xr.Dataset, output: str) -> str:
    return f"{output}_limit" if f"{output}_limit" in cube else f"{output}_mc"


def _frame(ax: Axes, values: pd.Series) -> None:
    """A logarithmic scale where errors span decades, cut so that an exponential tail does not crush the rest."""
    shown = values[np.isfinite(values) & (values > 0)]
    if len(shown) and shown.max() > 8 * shown.min():
        ax.set(yscale="log", ylim=(max(shown.min() / 1.5, 1e-6 * shown.max()), 1.5 * shown.max()))


def curve_figures(cube: xr.Dataset, output: str, most: int, without: str = "") -> Iterator[Figure]:
    """A figure along the main axis for each of up to `most` other axes."""
    along, homes = main_axis(cube), free_axes(cube)
    others = {
        home: name for name, home in reversed(homes.items()) if home not in (homes[along], homes.get(without))
    }
    names: list[str | None] = [*sorted(others.values(), key=lambda name: (name != "gamma", name))]
    if not names and without in homes:
        names = [] if output == "test_error" else [without]  # the section on `without` draws the test error
    elif not names:
        names = [None]
    for by in names[:most]:
        yield curve_figure(output, along, by)


def curve_figure(output: str, along: str, by: str | None) -> Figure:
    """The figure of one error along an axis, with its caption and its file's name."""
    caption = (
        f"The {OUTPUTS[output]} along `{along}`{f', by `{by}`' if by else ''}. Lines are the limit, and any "
    )
    caption += "points are means over real matrices of the largest simulated size, with standard errors."
    options = {"output": output, "along": along} | ({"by": by} if by else {})
    return Figure(
        kernel_error_curves, caption, options, "_".join([output, "along", along, *(["by", by] if by else [])])
    )
