"""The figure of any slice, on a user's axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from lampost_analysis.plotting.drawing import draw
from lampost_analysis.plotting.picture import picture, require_something
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.plotting.style import figure
from lampost_analysis.plotting.view import Limits, View


@figure
def plot(
    cube: xr.Dataset,
    ax: Axes,
    *,
    y: str = "",
    x: str = "",
    by: str | Sequence[str] = (),
    map: str = "",
    along: str = "",
    sel: Mapping[str, Any] | None = None,
    where: str = "",
    reduce: str = "",
    alone: bool = False,
    xscale: str = "auto",
    yscale: str = "auto",
    xlim: Limits = (None, None),
    ylim: Limits = (None, None),
    label: str = "",
) -> pd.DataFrame:
    """`y` against `x`, with a line for each value of `by`, or as a heat map over `x` and `map`.

    The options are those of `lampost plot`. Another call on the same axes adds lines in other colours.
    `attrs["notes"]` of the table returned says what is not drawn.
    """
    by = (by,) if by and isinstance(by, str) else tuple(by or ())
    shown = picture(
        Reader(cube), View(y, x, along, by, map, sel or {}, where, reduce, alone, xscale, yscale, xlim, ylim)
    )
    require_something(shown)
    draw(shown, ax, label)
    return shown.table()
