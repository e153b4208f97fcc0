"""The curves in a table of cells."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import describe
from lampost_analysis.plotting.chart import Chart
from lampost_analysis.runs import axes
from lampost_analysis.runs.blocks import dimensions, spread


def curves(
    cube: xr.Dataset, table: pd.DataFrame, along: str, *, most: int | None = None, least: int = 2
) -> list[tuple[str, pd.DataFrame]]:
    """Split a table of `cells` into curves along an axis or zip member: (legend label, sorted rows).

    Curves of fewer than `least` points are dropped, and `most` picks that many, evenly spread. A label names
    the parameters that differ between the curves returned.
    """
    dimension = axes(cube).get(along, along)
    others = [name for name in dimensions(cube) if name != dimension and name in table]
    groups = list(table.groupby(others).indices.values()) if others else [np.arange(len(table))]
    groups = [rows for rows in groups if len(rows) >= least]
    picked = [table.iloc[rows].sort_values(along) for rows in spread(groups, most or len(groups))]
    differing = [
        name
        for name, own in axes(cube).items()
        if own in others and len({rows[name].iloc[0] for rows in picked}) > 1
    ]
    return [(describe(cube, {name: rows[name].iloc[0] for name in differing}), rows) for rows in picked]


def stacked(lines: Iterable[tuple[str, pd.DataFrame]]) -> pd.DataFrame:
    """Labelled curves as one table, with each label in the column `curve`."""
    return pd.concat((rows.assign(curve=text) for text, rows in lines), ignore_index=True)


def thinned(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most so many rows, evenly spread."""
    return rows.iloc[spread(range(len(rows)), most)]


def headed(rows: pd.DataFrame, headers: Mapping[str, str]) -> pd.DataFrame:
    """Those of these columns that there are, under their headers."""
    return rows.filter(headers).rename(columns=headers)


def logarithmic(chart: Chart, xlabel: str, ylabel: str, is_y_too: bool = True) -> Chart:
    """A chart with these labels, on log scales."""
    return replace(chart, xlabel=xlabel, ylabel=ylabel, xscale="log", yscale="log" if is_y_too else "linear")
