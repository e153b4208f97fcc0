"""Each output over two axes."""

from collections.abc import Iterator

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from lampost_analysis.plotting.choosing import check_variable, leading, naming, ranked_axes
from lampost_analysis.plotting.drawing import draw
from lampost_analysis.plotting.picture import picture
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.plotting.view import View
from lampost_analysis.sections import Figure, Needs, Part, figure, section
from lampost_analysis.sections.generic.slices import finished_rows


@figure
def heat_map(
    cube: xr.Dataset, ax: Axes, *, variable: str | None = None, x: str | None = None, y: str | None = None
) -> pd.DataFrame:
    """`variable` over the axes `x` and `y`. Cells without a finite result are left hatched."""
    variable = variable if variable and variable in cube.coords else check_variable(cube, variable)
    if not (x and y):
        x, y = _two_axes(cube, variable, x, y)
    shown = picture(Reader(cube), View(variable, x, map=y))
    if shown.is_empty:
        raise Needs(f"finished, finite cells of `{variable}`")
    draw(shown, ax)
    return finished_rows(shown).drop(columns="method")


def _two_axes(cube: xr.Dataset, variable: str, x: str | None, y: str | None) -> tuple[str, str]:
    ranked = ranked_axes(cube, variable, [x, y])
    if len(ranked) < 2:
        raise Needs(f"two axes along which `{variable}` varies")
    return (ranked[1], ranked[0]) if y and not x else (ranked[0], ranked[1])


@section("Heat maps")
def heat_maps(cube: xr.Dataset) -> Iterator[Part]:
    """The section with a map of each leading variable."""
    for variable in leading(cube):
        try:
            x, y = _two_axes(cube, variable, None, None)
        except Needs as needs:
            yield needs
            continue
        across, up = (" with ".join(f"`{name}`" for name in naming(cube, axis)) for axis in (x, y))
        caption = f"`{variable}` over {across} and {up}. Any cell without a finite result is hatched."
        yield Figure(heat_map, caption, {"variable": variable, "x": x, "y": y}, f"{variable}_map")
