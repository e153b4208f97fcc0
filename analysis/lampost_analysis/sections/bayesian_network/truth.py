"""Each cell's results by every method side by side, and which of them is the true posterior."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import number
from lampost_analysis.plotting.chart import Chart, Dots, Guide, Layer
from lampost_analysis.plotting.style import MARKERS
from lampost_analysis.runs import cells, realised, variables
from lampost_analysis.sections import Needs, axes, cached, plain

EVIDENCE = "log_marginal_likelihood"
LAMBDA_POST = r"$\lambda_\mathrm{post} = LP/N$"
GAIN = "log evidence over infinite width, a label"
_LIMIT = 50_000


@cached
def results(cube: xr.Dataset) -> pd.DataFrame:
    """A row a cell. Each output's own name holds its true value, where that is exact or was sampled.

    `activation` is prose, with any slope, and `coupling` is the true λ_post.
    """
    found, frames, keys = variables(cube), [], sorted(set(axes(cube).values()))
    for method in sorted({each.method for each in found.values()}):
        frame = cells(cube, [name for name, each in found.items() if each.method == method], limit=_LIMIT)
        frames += [frame] * bool(len(frame))
    if not frames:
        raise Needs("finished cells")
    table = pd.concat(frames).groupby(keys or (lambda _: 0), as_index=False).first()
    is_linear = table["activation"] == "identity"
    for output in sorted({each.estimates for each in found.values()} - {""}):
        for ending in ("", "_se"):
            both = table.reindex(columns=[f"{output}_renormalised{ending}", f"{output}_mc{ending}"])
            table[output + ending] = both.iloc[:, 0].where(is_linear).fillna(both.iloc[:, 1])
    return table.assign(activation=_units(cube, table), coupling=realised(table, "lambda_post"))


def gains(cube: xr.Dataset) -> pd.DataFrame:
    """The cells whose true evidence is known, with its `gain` over infinite width for each label."""
    table = results(cube)
    if f"{EVIDENCE}_infinite_width" in table:
        labels = table["n_data"] * table["n_outputs"]
        gain = (table[EVIDENCE] - table[f"{EVIDENCE}_infinite_width"]) / labels
        table = table.assign(gain=gain, gain_se=table[f"{EVIDENCE}_se"] / labels)
        if len(table := table[gain.notna() & (table["depth"] > 0)]):
            return table
    raise Needs("the evidence by `infinite_width`, and by `monte_carlo` or, for identity, by `renormalised`")


def axes_of(cube: xr.Dataset, *names: str) -> set[str]:
    """The axes along which any of these parameters varies."""
    dims = {dim for name in names if name in cube.coords for dim in cube[name].dims}
    return {name for name, dim in axes(cube).items() if dim in dims}


def other_axes(cube: xr.Dataset, *used: str) -> list[str]:
    """The axes besides these and those that choose the activation."""
    return [name for name in axes(cube) if name not in {*used, *_unit_axes(cube)}]


def strongest(table: pd.DataFrame, names: list[str], column: str) -> tuple[pd.DataFrame, dict[str, object]]:
    """The rows at those values of some axes where a column is largest in size, and the values."""
    if not names:
        return table, {}
    values, rows = max(table.groupby(names), key=lambda group: group[1][column].abs().mean())
    return rows, dict(zip(names, values, strict=True))


def joined(table: pd.DataFrame, name: str, along: str, title: Callable[[Any], str]) -> list[Dots]:
    """A column with its errors, with a marker for each value of another."""
    groups = zip(itertools.cycle(MARKERS), table.groupby(along, sort=False), strict=False)
    return [
        Dots(name, rows, error=f"{name}_se", marker=mark, is_joined=True, label=title(key))
        for mark, (key, rows) in groups
    ]


def against_coupling(
    table: pd.DataFrame, layers: Sequence[Layer | Guide], ylabel: str, by: str = ""
) -> Chart:
    """The chart of these layers against λ_post, with a colour for each activation or each value of `by`."""
    chart = Chart(table, "coupling", layers, xlabel=LAMBDA_POST, ylabel=ylabel, yscale="linear")
    return replace(chart, by=by, symbols={"n_outputs": "D"}) if by else replace(chart, named="activation")


def rms(values: pd.Series, errors: pd.Series) -> float:
    """The root mean square, less what the sampling errors add to it."""
    return float(np.sqrt(max(np.mean(values**2 - errors**2), 0)))


def _unit_axes(cube: xr.Dataset) -> set[str]:
    return axes_of(cube, "activation") | axes_of(cube, "slope") - axes_of(cube, "depth", "width")


def _units(cube: xr.Dataset, table: pd.DataFrame) -> pd.Series:
    words = table["activation"].astype(str).str.replace("_", " ")
    for name in sorted(_unit_axes(cube) & axes_of(cube, "slope") - {"activation"}):
        values = table[name].map(
            lambda value: plain(value) if isinstance(value, str) else f"${number(value)}$"
        )
        words = words.mask(table["activation"] == "leaky_relu", words + f", {plain(name)} " + values)
    return words
