"""The look of figures, and what every figure function shares."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes

from lampost_analysis.blocks import CubeLike, as_cube

STYLE = Path(__file__).with_name("lampost.mplstyle")
_MARKERS = "osD^v<>P"


def figure(draw: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """Make `draw(cube, ax, ...)` public: `cube` may then be a path, and `ax` defaults to the current axes."""

    @functools.wraps(draw)
    def wrapper(cube: CubeLike, ax: Axes | None = None, **options: Any) -> pd.DataFrame:
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.gca()
        return draw(as_cube(cube), ax, **options)

    return wrapper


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
