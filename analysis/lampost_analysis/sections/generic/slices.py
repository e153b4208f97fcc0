"""Each output along an axis, with every method that gives it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from lampost_analysis.blocks import dimensions, load
from lampost_analysis.cube_view import estimates, is_packaged
from lampost_analysis.cube_view import variable as meaning
from lampost_analysis.querying.query import query
from lampost_analysis.sections import (
    Figure,
    Needs,
    Part,
    Table,
    axes,
    cells,
    describe,
    drawable,
    figure,
    label,
    plain,
    scale,
    section,
    series,
    spread,
)
from lampost_analysis.sections.generic.planes import (
    check_variable,
    has_repeats,
    leading,
    plane,
    ranked_axes,
    with_peers,
)
from lampost_analysis.tables import readable

_MOST_CURVES = 6
_MOST_POINTS = 1000  # a curve
_MOST_LISTED = 12
_DASHES = ("-", "--", ":", "-.")
_SAMPLED_MARKERS = "ox+"


def family(
    cube: xr.Dataset, variable: str, along: str | None, by: str | None
) -> tuple[str, str, list[tuple[str, xr.Dataset]]]:
    """A few lines through the cube: the axis along them, where they lie, and each with its legend label."""
    ranked = ranked_axes(cube, variable, [along])
    if not ranked:
        raise Needs("an axis with two values or more")
    free = ranked_axes(cube, variable, [ranked[0], by])[:2]
    cut, title = plane(cube, variable, free)
    home = axes(cube)[free[0]]
    cut = cut.isel({home: spread(range(cut.sizes[home]), _MOST_POINTS)})
    if len(free) == 1:
        return free[0], title, [("", load(cut))]
    across = axes(cube)[free[1]]
    members = [name for name, own in axes(cube).items() if own == across]
    filled = np.flatnonzero(cut[variable].notnull().any(home).values).tolist()
    cut = load(cut.isel({across: spread(filled, _MOST_CURVES)}))
    lines = [cut.isel({across: row}) for row in range(cut.sizes[across])]
    points = [{name: line[name].values.tolist() for name in members} for line in lines]
    labels = [describe(cube, point, most=2) for point in points]
    return free[0], title, list(zip(labels, lines, strict=True))


def positions(line: xr.Dataset, table: pd.DataFrame, along: str) -> Any:
    """A column as matplotlib takes it: numbers, or else text that is never read as a formula."""
    return table[along] if line[along].dtype.kind in "iuf" else table[along].map(plain)


def finish(ax: Axes, cube: xr.Dataset, along: str, title: str) -> None:
    ax.set(xlabel=label(cube, along), title=title)
    if cube[along].dtype.kind in "iuf":
        ax.set_xscale(scale(cube[along].values))
    if ax.get_legend_handles_labels()[1]:
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.6, borderaxespad=0.2)


def _method_style(order: int, among_sampled: int | None, is_scattered: bool) -> dict[str, Any]:
    if among_sampled is not None:
        marker = _SAMPLED_MARKERS[among_sampled % len(_SAMPLED_MARKERS)]
        return {"linestyle": "none", "marker": marker, "markerfacecolor": "none"}
    if is_scattered:
        return {"linestyle": "none", "marker": "_" if order else "o"}
    return {"linestyle": _DASHES[order % len(_DASHES)], "marker": None}


@figure
def slice_curves(
    cube: xr.Dataset,
    ax: Axes,
    *,
    variable: str | None = None,
    along: str | None = None,
    by: str | None = None,
) -> pd.DataFrame:
    """`variable` along one axis, for a few values of the axis `by`, with the other methods beside it."""
    variable = check_variable(cube, variable)
    along, title, lines = family(cube, variable, along, by)
    peers = with_peers(cube, variable)
    names, sampled = [each.name for each in peers], [each.name for each in peers if each.standard_error]
    drawn: list[pd.DataFrame] = []
    for order, name in enumerate(names):
        key = _method_style(order, sampled.index(name) if name in sampled else None, has_repeats(cube, along))
        count = len(drawn)
        for index, (text, line) in enumerate(lines):
            errors = list(filter(None, [meaning(line, name).standard_error]))
            rows = cells(line, [name, *errors])
            if rows.empty:
                continue
            drawn.append(rows.assign(method=peers[order].method))
            style: dict[str, Any] = series(index) | key | {"label": text if order == 0 else None}
            if (
                key["marker"] == "o" and len(sampled) < 2
            ):  # the method needs no shape, so the curve keeps its own
                style["marker"] = series(index)["marker"]
            if name in sampled:
                bars = drawable(rows[errors[0]].abs())
                ax.errorbar(positions(line, rows, along), drawable(rows[name]), bars, **style)
                continue
            rows = with_gaps(line, rows, along)
            if not order and key["marker"] is None and (len(rows) <= 30 or rows[name].isna().any()):
                style["marker"] = series(index)["marker"]
            x, y = positions(line, rows, along), drawable(rows[name])
            ax.plot(x, y, **style)
            if errors:  # of a mean over repeats
                ax.errorbar(x, y, drawable(rows[errors[0]]), fmt="none", color=style["color"], alpha=0.6)
        if len(names) > 1 and len(drawn) > count:
            method = plain(peers[order].method or name)
            ax.plot([], [], color="0.3", label=method, **key)
    if not drawn:
        raise Needs(f"finished cells of `{variable}`")
    table = pd.concat(drawn, ignore_index=True)
    shown = table[[name for name in names if name in table]]
    if infinite := int(shown.count().sum() - drawable(shown).count().sum()):
        title = f"{title}\nNot drawn: {infinite} infinite or huge values".strip()
    ax.set(ylabel=label(cube, variable), yscale=scale(drawable(shown)))
    finish(ax, cube, along, title)
    return table


def with_gaps(line: xr.Dataset, rows: pd.DataFrame, along: str) -> pd.DataFrame:
    """A line's rows in order, with a blank one for each unfinished cell, so that no curve crosses it."""
    (home,) = line[along].dims
    complete = rows.set_index(home).reindex(line[home].values.tolist()).reset_index(drop=True)
    complete[along] = line[along].values.tolist()
    return complete.sort_values(along, kind="stable") if line[along].dtype.kind in "iuf" else complete


@section("Slices")
def slices(cube: xr.Dataset) -> Iterator[Part]:
    if not axes(cube):
        raise Needs("an axis with two values or more")
    variables = leading(cube)
    is_alone = len(variables) == 1 and not is_packaged(cube)
    for variable in variables:
        for along in ranked_axes(cube, variable)[: 2 if is_alone else 1]:
            words = plain(cube[variable].attrs.get("long_name", variable)).rstrip(".")
            caption = f"`{variable}` along `{along}`" + ("." if words == variable else f": {words}.")
            yield Figure(
                slice_curves, caption, {"variable": variable, "along": along}, f"{variable}_along_{along}"
            )


@section("Values")
def values(cube: xr.Dataset) -> Iterator[Part]:
    """A cube of a few cells is best shown whole."""
    if np.prod(list(dimensions(cube).values()), dtype=float) > _MOST_LISTED:
        return
    found = [each for group in estimates(cube).values() for each in group]
    names = [name for each in found for name in (each.name, each.standard_error) if name]
    table = readable(query(cube, variables=names))
    if len(table) == 1:
        table = pd.DataFrame({"name": table.columns, "value": table.iloc[0].tolist()})
    yield Table("values", "Every cell of the cube.", table, digits=10)
