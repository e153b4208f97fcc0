"""The look of figures, and what every figure function shares."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps, rcParams, ticker
from matplotlib.axes import Axes

from lampost_analysis.cube_view import CubeLike, reading
from lampost_analysis.labels import number

STYLE = Path(__file__).with_name("lampost.mplstyle")
_MARKERS = "osD^v<>P"


def figure(draw: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """Make `draw(cube, ax, ...)` public: `cube` may then be a path, and `ax` defaults to the current axes."""

    @functools.wraps(draw)
    def wrapper(cube: CubeLike, ax: Axes | None = None, **options: Any) -> pd.DataFrame:
        axes = _current_axes() if ax is None else ax
        theirs = {*axes.get_children(), *map(id, axes.containers)}

        def afresh(dataset: xr.Dataset) -> pd.DataFrame:
            """If the cube was extended midway, what had been drawn of it goes."""
            for artist in {*axes.lines, *axes.collections, *axes.patches, *axes.texts} - theirs:
                artist.remove()
            axes.containers[:] = [each for each in axes.containers if id(each) in theirs]
            return draw(dataset, axes, **options)

        data = reading(cube, afresh)
        bars = [each.colorbar.ax for each in axes.collections if each.colorbar]
        for each in (axes, *bars):
            _label_short_log_axes(each)
        return data

    return wrapper


def _current_axes() -> Axes:
    from matplotlib import pyplot  # a report never needs it, nor the backend that it picks

    return pyplot.gca()


def _label_short_log_axes(ax: Axes) -> None:
    """Over a decade or two, matplotlib's labels either collide or are too few. Use round numbers."""
    for axis, limits in ((ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim())):
        low, high = sorted(limits)
        is_default = isinstance(axis.get_major_formatter(), ticker.LogFormatter)
        if axis.get_scale() == "log" and is_default and high < 100 * low:
            even = ticker.MaxNLocator(6, steps=(1, 2, 5, 10))
            axis.set_major_locator(even if high <= 6 * low else ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(lambda value, _: f"${number(value, 10 if abs(value) < 1e5 else 5)}$")
            axis.set_minor_formatter(ticker.NullFormatter())


def series(index: int) -> dict[str, Any]:
    """The colour and marker of the index-th series, so that colour alone never tells two apart."""
    return {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)]}


def shades(count: int) -> list[Any]:
    """Colours for an ordered family of curves, from the style's colour map."""
    return list(colormaps[rcParams["image.cmap"]](np.linspace(0.0, 0.85, count)))


def drawable(values: Any) -> Any:
    """A series or data frame with NaN for infinities, and for numbers that would overflow an axis."""
    return values.where(values.abs() < 1e150)


def scale(values: Any) -> str:
    """The axis scale that suits these values: "log" if they are positive and span decades, else "linear"."""
    finite = np.asarray(values, dtype=float)
    finite = finite[np.isfinite(finite)]
    if not finite.size or finite.min() <= 0 or finite.max() < 10 * finite.min():
        return "linear"
    return "log" if np.median(np.unique(finite)) < 0.4 * finite.max() else "linear"
