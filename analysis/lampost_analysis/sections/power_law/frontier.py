"""The best split of a compute budget, read off the grid with no formula."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from lampost_analysis.sections import (
    Figure,
    Needs,
    Part,
    Table,
    cached,
    describe,
    figure,
    section,
    series,
    spread,
)
from lampost_analysis.sections.power_law.results import SIZES, errors, is_limited, other_axes

_FEWEST = 6  # points of a frontier
_MOST_CURVES, _MOST_ROWS = 6, 40


def _frontier(rows: pd.DataFrame) -> pd.DataFrame:
    """The cells that beat every cheaper one, up to the budget at which the grid's edge cuts them off."""
    rows = rows[is_limited(rows.n_data) & is_limited(rows.width)]
    rows = rows.assign(compute=rows.n_data.astype(float) * rows.width).sort_values(["compute", "limit"])
    best = rows[rows.limit < rows.limit.cummin().shift(fill_value=np.inf)]
    is_first, is_last = (
        (best.n_data == edge(rows.n_data)) | (best.width == edge(rows.width)) for edge in (np.min, np.max)
    )
    start = best.compute[is_first].max() if is_first.any() else 0
    return best[(best.compute > start) & ~is_last.cummax() & (best.limit > 0)]


@cached
def _frontiers(cube: xr.Dataset) -> list[tuple[dict[str, object], pd.DataFrame]]:
    table, names = errors(cube, "test_error", "limit"), other_axes(cube, *SIZES)
    groups = list(table.groupby(names)) if names else [((), table)]
    found = [
        (dict(zip(names, key, strict=True)), _frontier(rows)) for key, rows in spread(groups, _MOST_ROWS)
    ]
    found = [(key, rows) for key, rows in found if len(rows) >= _FEWEST]
    if not found:
        raise Needs("axes of `n_data` and `width` that hold the best split of several budgets")
    varying = [name for name in names if len({key[name] for key, _ in found}) > 1]
    return [({name: key[name] for name in varying}, rows) for key, rows in found]


@figure
def compute_frontier(cube: xr.Dataset, ax: Axes) -> pd.DataFrame:
    """The least test error on the grid against the compute, width × samples."""
    drawn = spread(_frontiers(cube), _MOST_CURVES)
    for index, (key, rows) in enumerate(drawn):
        ax.plot(rows.compute, rows.limit, label=describe(cube, key), markersize=3, **series(index))
    ax.set(xscale="log", yscale="log", xlabel="compute  $C = NP$", ylabel="least test error")
    if len(drawn) > 1:
        ax.legend()
    return pd.concat([rows[[*key, *SIZES, "compute", "limit"]] for key, rows in drawn])


def _slopes(rows: pd.DataFrame) -> dict[str, float]:
    rows = rows.tail(max(2 * len(rows) // 3, _FEWEST))
    columns = {"error": rows.limit, "best $N$": rows.width, "best $P$": rows.n_data}
    return {name: np.polyfit(np.log(rows.compute), np.log(values), 1)[0] for name, values in columns.items()}


@section("The compute-optimal frontier")
def frontier(cube: xr.Dataset) -> Iterator[Part]:
    """The section that draws the compute-optimal cells, and measures their exponents."""
    found = _frontiers(cube)
    yield (
        r"For source $r \le 1/2$, without ridge or noise, the best split of a budget $C = NP$ has $N$ and $P$ grow "
        r"as $C^{1/2}$, and the error fall as $C^{-ar}$. Above $r = 1/2$ it favours width, and no exponent is "
        "claimed. These slopes are measured on the grid's own best cells, and are as coarse as its spacing."
    )
    yield Figure(compute_frontier, "The cells whose test error is below that of every cheaper cell.")
    yield Table(
        "frontier_exponents",
        "The power of the compute that each follows, over the upper two thirds of a frontier.",
        pd.DataFrame([key | _slopes(rows) for key, rows in found]),
        digits=3,
    )
