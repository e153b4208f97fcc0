"""Each output over two axes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm

from lampost_analysis.sections import (
    Figure,
    Needs,
    Part,
    axes,
    cells,
    drawable,
    figure,
    label,
    number,
    plain,
    scale,
    section,
    spread,
)
from lampost_analysis.sections.generic.planes import (
    check_variable,
    has_repeats,
    leading,
    naming,
    plane,
    ranked_axes,
)
from lampost_analysis.tables import is_number

_MOST_PIXELS = 200  # along an axis
_MOST_TICKS = 8


@figure
def heat_map(
    cube: xr.Dataset, ax: Axes, *, variable: str | None = None, x: str | None = None, y: str | None = None
) -> pd.DataFrame:
    """`variable` over the axes `x` and `y`. Cells without a finite result are left hatched."""
    variable = check_variable(cube, variable)
    x, y = _two_axes(cube, variable, x, y)
    cut, title = plane(cube, variable, [x, y])
    homes = [axes(cube)[name] for name in (y, x)]
    for name, home in zip((y, x), homes, strict=True):
        is_sorted = cut[name].dtype.kind in "iuf" and not has_repeats(cube, name)
        order = np.argsort(cut[name].values, kind="stable") if is_sorted else range(cut.sizes[home])
        cut = cut.assign_coords({home: cut[home]}).isel({home: spread(list(order), _MOST_PIXELS)})
    table = cells(cut, [variable])
    finite = table[drawable(table[variable]).notna()]
    if finite.empty:
        raise Needs(f"finished, finite cells of `{variable}`")
    grid = finite.pivot(index=homes[0], columns=homes[1], values=variable)
    grid = grid.reindex(index=cut[homes[0]].values.tolist(), columns=cut[homes[1]].values.tolist())
    mesh = ax.pcolormesh(
        _edges(ax.xaxis, cut, naming(cube, x)),
        _edges(ax.yaxis, cut, naming(cube, y)),
        grid.to_numpy(dtype=float),
        norm=LogNorm() if scale(finite[variable]) == "log" else None,
        rasterized=True,
    )
    ax.figure.colorbar(mesh, ax=ax, label=label(cube, variable))
    ax.set_title(title)
    ax.grid(False)
    if len(finite) < grid.size:
        ax.patch.set(hatch="////", edgecolor="0.8")
    return table


def _two_axes(cube: xr.Dataset, variable: str, x: str | None, y: str | None) -> tuple[str, str]:
    ranked = ranked_axes(cube, variable, [x, y])
    if len(ranked) < 2:
        raise Needs(f"two axes along which `{variable}` varies")
    return (ranked[1], ranked[0]) if y and not x else (ranked[0], ranked[1])


def _edges(axis: Axis, cut: xr.Dataset, names: list[str]) -> np.ndarray:
    """Label an axis, and give the borders of its cells. Many numbers are drawn to scale, and others evenly."""
    axis.set_label_text(",  ".join(label(cut, name) for name in names))
    labels = cut[names[0]].values
    if len(names) == 1 and labels.dtype.kind in "iuf" and len(labels) > _MOST_TICKS:
        is_log = scale(labels) == "log"
        axis.axes.set(**{f"{axis.axis_name}scale": scale(labels)})  # type: ignore[attr-defined]
        centres = np.log(labels) if is_log else labels.astype(float)
        padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
        edges = (padded[1:] + padded[:-1]) / 2
        return np.exp(edges) if is_log else edges
    is_across = axis is axis.axes.xaxis
    ticks = spread(range(len(labels)), _MOST_TICKS if is_across else 2 * _MOST_TICKS)
    columns = [[_tick(each) for each in cut[name].values[ticks].tolist()] for name in names]
    texts = [("\n" if is_across else ", ").join(each) for each in zip(*columns, strict=True)]
    axis.set_ticks(ticks, texts)
    return np.arange(len(labels) + 1) - 0.5


def _tick(value: Any) -> str:
    return f"${number(value, 3)}$" if is_number(value) else plain(value)


@section("Heat maps")
def heat_maps(cube: xr.Dataset) -> Iterator[Part]:
    for variable in leading(cube):
        try:
            x, y = _two_axes(cube, variable, None, None)
        except Needs as needs:
            yield needs
            continue
        across, up = (" with ".join(f"`{name}`" for name in naming(cube, axis)) for axis in (x, y))
        caption = f"`{variable}` over {across} and {up}. Any cell without a finite result is hatched."
        yield Figure(heat_map, caption, {"variable": variable, "x": x, "y": y}, f"{variable}_map")
